"""What will be slow on the chip."""

from collections.abc import Sequence

from ortops.analysis.speed.speed import SlowNode, SlowNodes
from ortops.analysis.speed.work import Work
from ortops.report.findings import as_data, basis, nodes_of, some
from ortops.report.report import Line, Part, Report, Table, grouped, plain_table

_OPERATORS = 8


def speed_report(found: SlowNodes, command: str) -> Report:
    """The report of `speed`. `command` is the line of `fix --fast` for this model and target."""
    verdict, mendable = speed_verdict(found), sum(each.mendable for each in found)
    data = {
        "findings": found,
        "suggestions": found.options,
        "work": found.work,
        "options": as_data(found.target),
        "verdict": verdict,
    }
    step = f"This rewrites {mendable} of the slow nodes:" if mendable else ""
    if found.obstacles:
        step = "ATC would refuse or misread the model as it is. Fix it, and ask again about the result:"
    parts: list[Part] = [*speed_parts(found), f"{step}\n  {command}" if step else ""]
    return Report(data, parts, f"{verdict} {basis(found.target)}", title="speed")


def speed_parts(found: SlowNodes) -> list[Table]:
    rows = [
        (x.rule, x.node, x.operator, x.elements, x.message, x.measured, x.advice) for x in found
    ]
    headings = "rule", "node", "operator", "elements", "cause", "measured by others", "what to do"
    nodes = Table("Slow nodes", headings, list(map(Line, rows)), numeric=["elements"])
    hints = [Line((x.rule, x.message, x.advice, _quoted(x))) for x in found.options]
    options = Table(
        "What else would help", ("would help", "cause", "what to do", "cost"), hints, prose=3
    )
    return [nodes._replace(summary=slow_summary(found)), options, _work_table(found.work)]


def slow_summary(found: Sequence[SlowNode]) -> Table:
    """One entry for the nodes of a rule and a cause. The costliest of each comes first."""
    groups, rows = grouped(found, lambda x: (x.rule, x.message if x.on_cpu else "", x.mendable)), []
    for (rule, *_), group in groups.items():
        causes = [*some(x.message for x in group), _quoted(group[0])]
        advice = some(x.advice for x in group)
        rows.append((rule, nodes_of(group), f"{group[0].elements:,}", causes, advice))
    return plain_table(("slow", "nodes", "elements", "cause", "what to do"), rows, prose=2)


def _quoted(finding: SlowNode) -> str:
    return f"measured by others: {finding.measured}" if finding.measured else ""


def _work_table(work: Work) -> Table:
    headings = "operator", "nodes", "multiplications", "bytes"
    rows = [
        Line((x.operator, x.nodes, f"{x.multiplications:,}", f"{x.bytes:,}"))
        for x in work.operators
    ]
    return Table("Work", headings, rows, numeric=headings[1:], shown=_OPERATORS)


def speed_verdict(found: SlowNodes) -> str:
    work, on_cpu = found.work, sum(each.on_cpu for each in found)
    counts = f"slow nodes: {len(found)}, on the AI CPU: {on_cpu}."
    if not work.operators:
        return (
            f"{counts} Sizes are open, so each such axis counts as 64, and the work is not counted."
        )
    total = f"Multiplications: {sum(each.multiplications for each in work.operators):,}"
    if work.uncounted:
        total += f", without those of {work.uncounted} nodes that cannot be counted"
    if not work.bound:
        return f"{counts} {total}."
    return f"{counts} {total}. At the chip's peak they take {work.bound * 1000:.3g} ms: a bound, not a forecast."
