"""The findings of `check`."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ortops.analysis.check.check import Finding
from ortops.cann.line.inputs import not_simulated
from ortops.cann.options import SHAPE_OPTIONS, Options, format_shapes
from ortops.cann.precision.modes import DEFAULT_MODE
from ortops.cann.releases import span
from ortops.report.report import Line, Part, Report, Table, grouped

_SHOWN, _WARNINGS = 4, 8


def findings_report(findings: Sequence[Finding], options: Options | None, fix: str = "") -> Report:
    """The report of `check`. Without `options`, it is for ONNX Runtime. `fix` is the line that mends the model."""
    target = "cann" if options else "onnxruntime"
    data: dict[str, object] = {"target": target, "findings": findings}
    errors, verdict = sum(each.severity == "error" for each in findings), counts(findings)
    of_rules, table = findings_tables(findings, "Findings by rule")
    parts: list[Part] = [table._replace(shown=errors + _WARNINGS)]
    if options:
        step = f"Mend it with:\n  {fix}" if any(each.mendable for each in findings) else ""
        parts = [of_rules, table._replace(summary=""), step]
        verdict = f"{verdict}. {outlook(findings)}{_mended(findings)} {basis(options)}"
        data |= {"options": as_data(options), "verdict": verdict}
    return Report(data, parts, verdict, not errors, f"check --target {target}", compact=True)


def counts(findings: Sequence[Finding]) -> str:
    errors = sum(each.severity == "error" for each in findings)
    return f"errors: {errors}, warnings: {len(findings) - errors}"


def findings_tables(findings: Sequence[Finding], title: str) -> tuple[Table, Table]:
    """By rule, and node by node. What `fix` cannot mend comes first."""
    lines = [
        Line(
            (x.severity, x.rule, x.node or "the model", x.operator, x.message, x.advice),
            x.severity == "error",
        )
        for x in sorted(findings, key=lambda each: (each.severity, each.mendable))
    ]
    headings = ("severity", "rule", "node", "operator", "cause", "what to do")
    table = Table("Findings", headings, lines, hidden=["rule"], prose=2)
    return by_rule(findings)._replace(title=title), table


def by_rule(findings: Sequence[Finding]) -> Table:
    """One line for the findings of a rule that are alike in severity and in what `fix` can do."""
    groups, lines = grouped(findings, lambda x: (x.severity, x.rule, x.mendable)), []
    for (severity, rule, _), group in sorted(groups.items(), key=lambda item: item[0][::2]):
        causes, advice = some(x.message for x in group), some(x.advice for x in group)
        lines.append(Line((severity, rule, nodes_of(group), causes, advice), severity == "error"))
    return Table("", ("severity", "rule", "nodes", "cause", "what to do"), lines, prose=2)


def nodes_of(group: Sequence[Finding]) -> str:
    first, operators = group[0], list(Counter(each.operator for each in group if each.node))
    if not operators:
        return "the model"
    kinds = ", ".join(operators[:_SHOWN] + (["..."] if len(operators) > _SHOWN else []))
    if (count := len({each.node for each in group})) == 1:
        return f"{first.node} ({kinds})"
    return f"{count} nodes ({kinds}), first {first.node}"


def some(texts: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(texts))
    more = [f"and {len(distinct) - _SHOWN} more; --json has all"] if len(distinct) > _SHOWN else []
    return distinct[:_SHOWN] + more


def outlook(findings: Sequence[Finding]) -> str:
    """What ATC would do with the model, and how much of it could not be judged."""
    effects = {(each.severity, each.effect) for each in findings}
    outcomes = {
        ("error", "refused"): "ATC would refuse this model",
        ("error", "misread"): "ATC would compute something else than this model means",
        ("warning", "refused"): "ATC may refuse this model",
        ("warning", "misread"): "ATC may compute something else than this model means",
    }
    clean = "ATC should take this model and read it rightly"
    outcome = next((text for key, text in outcomes.items() if key in effects), clean)
    if unchecked := sum(each.rule == "unchecked" for each in findings):
        outcome += f"; nodes that could not be checked: {unchecked}"
    return f"{outcome}."


def _mended(findings: Sequence[Finding]) -> str:
    mendable = Counter(each.severity for each in findings if each.mendable)
    shares = " and ".join(
        f"{count} of the {severity}s" for severity, count in sorted(mendable.items())
    )
    share = "all of them" if mendable.total() == len(findings) else shares
    return f" `ortops fix` mends {share}." if mendable else ""


def passed_on(options: Options) -> str:
    names = not_simulated(options.further)
    return f" Passed on and not simulated: {', '.join(names)}." if names else ""


def basis(options: Options) -> str:
    """What a verdict is about, and what it rests on."""
    shapes = {"input_shape": format_shapes(options.ranges)}
    shapes |= {name: getattr(options, name) for name in options.gear_options}
    gears = "".join(f", --{name} {_shortened(str(text))}" for name, text in shapes.items() if text)
    mode = f", in {options.precision_mode}" if options.precision_mode else ""
    is_old = options.releases[0] not in span("8.0")
    thin = " Little is known of releases before 8.0." if is_old else ""
    source = "rests on Huawei's sources, not on running ATC"
    return f"This is for {options}{gears}{mode}, and {source}.{thin}{passed_on(options)}"


def _shortened(shapes: str) -> str:
    parts = shapes.split(";")
    return shapes if len(parts) <= _SHOWN else f"{';'.join(parts[:2])} and {len(parts) - 2} more"


def as_data(options: Options) -> dict[str, object]:
    shapes = {name: getattr(options, name) for name in SHAPE_OPTIONS}
    shapes["input_shape"] = format_shapes(options.ranges) or None
    mode = options.precision_mode or DEFAULT_MODE
    target = {"soc": options.chip.soc, "releases": options.releases, "precision_mode": mode}
    return {**target, **shapes, **options.further}
