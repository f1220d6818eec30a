"""What `fix` did, and what to do next."""

from collections.abc import Mapping
from pathlib import Path

from ortops.analysis.fix.equivalence import Equivalence
from ortops.analysis.fix.fix import NOT_ASKED, FixResult, is_open_input
from ortops.cann.rule import RULES
from ortops.report.findings import as_data, basis, by_rule, outlook
from ortops.report.report import Report, Table, grouped, plain_table
from ortops.report.speed import slow_summary
from ortops.report.text import counted_names, one_line, percent

_NOTABLE = 0.05


def fix_report(result: FixResult, output: Path, command: str) -> Report:
    (before, after), verdict = result.opsets, _verdict(result)
    data = {
        "output": str(output),
        "opset": after,
        "changes": dict(result.changes),
        "findings": result.findings,
        "comparison": result.equivalence,
        "float_layers": dict(result.float_layers),
        "slow_nodes": result.slow,
        "command": command,
        "options": as_data(result.options),
        "verdict": verdict,
    }
    unchanged = "Nothing could be mended." if result.left else "Nothing needed mending."
    listed = [each for each in result.findings if not is_open_input(each)]
    opset = f"opset {after}" if before == after else f"opset {after} (was {before})"
    steps = [
        f"wrote {output}: {len(result.model.graph)} nodes, {opset}",
        compared(result.equivalence),
        f"{'Once that is seen to, compile' if result.left else 'Compile'} it with:\n  {command}",
    ]
    if len(listed) < len(result.findings):
        steps.append("Each -1 there is an open axis. If you know its size, give fix --input_shape.")
    parts = [
        changes_table(result) if result.changes else unchanged,
        float_layers_table(result.float_layers),
        f"Note: {result.growth}." if result.growth else "",
        slow_summary(result.slow)._replace(
            header="Still slow:" if result.options.fast else "These slow nodes had to be added:"
        ),
        by_rule(listed)._replace(header="Still to see to:"),
        "\n".join(steps),
    ]
    return Report(data, parts, verdict, not result.left)


def changes_table(result: FixResult) -> Table:
    rows = ((name, n, RULES[name].fix.replace("`", "")) for name, n in result.changes.items())
    return plain_table(("rule", "times", "what fix does"), rows)


def float_layers_table(reasons: Mapping[str, str]) -> Table:
    """The layers by their reason. `--json` names each."""
    groups = grouped(reasons, reasons.__getitem__)
    rows = ((counted_names(names, "layers"), why) for why, names in groups.items())
    return plain_table(("in float", "because"), rows, prose=1)


def compared(equivalence: Equivalence) -> str:
    if equivalence.not_compared:
        return f"It was not compared with the original, as {one_line(equivalence.not_compared)}"
    runs = "one run" if equivalence.runs == 1 else f"{equivalence.runs} runs"
    difference = f"the largest difference is {equivalence.max_error:.2g}"
    if equivalence.unheld_error is not None:
        return (
            f"Step by step it gives the original's results in {runs}, but for rounding. "
            f"Through the whole model, that rounding makes a difference of {percent(equivalence.unheld_error)}."
        )
    return f"It gives the original's results in {runs}; {difference}."


def _verdict(result: FixResult) -> str:
    judged = result.left + [each for each in result.findings if not each.effect]
    return f"not mended: {len(result.left)}. {outlook(judged)}{gaps(result.equivalence)} {basis(result.options)}"


def gaps(equivalence: Equivalence) -> str:
    """What the comparison has left open, as sentences with a space before each."""
    gaps = ""
    if why := equivalence.not_compared:
        remedy = "leave out --no-compare" if why == NOT_ASKED else "give real inputs with --input"
        gaps = (
            f" Its results were not compared with the original's, so nothing proves them: {remedy}."
        )
    if (drift := equivalence.unheld_error or 0) >= _NOTABLE:
        gaps += f" Rounding otherwise, its outputs differ from the original's by {percent(drift)}."
    if count := equivalence.random:
        gaps += f" Outputs that are drawn anew, and were compared by type only: {count}."
    if count := equivalence.blank:
        gaps += f" Outputs that were empty or all NaN, so try --input: {count}."
    return gaps
