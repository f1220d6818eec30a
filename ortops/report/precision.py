"""A plan for precision."""

import dataclasses
import math
import shlex
from collections.abc import Iterator
from pathlib import Path

from ortops.analysis.accuracy.outputs import Errors, largest, passes
from ortops.analysis.check.check import Finding
from ortops.analysis.precision.error_by_node import ErrorByNode
from ortops.analysis.precision.misreadings import MisreadingCost
from ortops.analysis.precision.plan import Planned, PrecisionPlan
from ortops.cann.command import fix_command
from ortops.cann.options import Options
from ortops.cann.precision.files import keep_text
from ortops.cann.releases import format_releases
from ortops.report.comparison import TensorParts, point
from ortops.report.drawing import Plot, Series
from ortops.report.findings import as_data, by_rule, passed_on
from ortops.report.report import DRAWN, Attachment, Figure, Line, Listing, Part, Report, Table
from ortops.report.text import counted_names, one_line, percent

_SHOWN = 12
_RESHAPED = "another shape"


def precision_report(found: Planned, model: Path, along: ErrorByNode | None, *flags: str) -> Report:
    """The report of `precision`. Only a page shows the error `along` the graph. `flags` go to `fix`."""
    plan, keep_file, options = found.plan, found.keep_file, found.options
    verdict = _verdict(plan, options, found.trials.goal.metric)
    data = dataclasses.asdict(plan) | {"overflows": plan.overflows, "verdict": verdict}
    data["options"] = as_data(options)
    data["keep_file"] = str(keep_file) if plan.keep_dtype else None
    parts: list[Part] = [
        _errors(plan),
        *plan_tables(plan, options),
        "\n".join([*caveats(plan, keep_file), *_next_step(found, model, *flags)]),
        Attachment(keep_file.name, keep_text(plan.keep_dtype)),
    ]
    report = Report(data, parts, verdict, plan.passed, "precision")
    if along is None:
        return report
    tensors = TensorParts(along.rows)
    remark = "Only the outputs decide. A tensor inside the model may fail and do no harm."
    table = tensors.table()._replace(summary="", footer=remark)
    plot = Plot(
        f"Relative error along the graph, on {Path(along.sample).name}",
        Series("with the plan", "other ring", [point(*each) for each in enumerate(along.planned)]),
        *tensors.series(),
        along="tensors in graph order",
    )
    return report._replace(parts=[*parts, table], plot=plot, details=list(tensors.details()))


def plan_tables(plan: PrecisionPlan, options: Options) -> list[Table]:
    kept = Listing("Nodes to keep in float32", plan.keep_dtype, 0).as_table("node")
    return [_misreadings(plan, options), _faults(plan), _refusals(plan), kept._replace(summary="")]


def _refusals(plan: PrecisionPlan) -> Table:
    lines = [Line((x.rule, x.node, x.operator, x.message, x.advice), True) for x in plan.refusals]
    headings = ("rule", "node", "operator", "cause", "what to do")
    return Table("Refusals", headings, lines, summary=by_rule(plan.refusals) if lines else "")


def size(errors: Errors) -> str:
    """The largest of the errors, in words if it is no number."""
    is_reshaped = any("shape" in each.failures for each in errors)
    return Figure(_RESHAPED, math.nan) if is_reshaped else percent(largest(errors))


def _errors(plan: PrecisionPlan) -> Table:
    """The outputs, those that fail first."""
    after = {each.name: size([each]) for each in plan.planned_errors}
    lines = [
        Line((x.name, size([x]), ", ".join(x.failures), after.get(x.name)), bool(x.failures))
        for x in sorted(plan.errors, key=lambda each: not each.failures)
    ]
    planned, hidden = f"with {_nodes(len(plan.keep_dtype))} kept", ["fails on"]
    if plan.planned_errors == plan.errors:
        hidden = [planned, *hidden] if passes(plan.errors) else [planned]
    headings = ("output", "error", "fails on", planned)
    failing = [each.detail for each in plan.errors if each.failures]
    footer = f"What fails: {one_line('; '.join(failing[:3]))}." if failing else ""
    return Table("Outputs", headings, lines, ("error", planned), hidden, _SHOWN, footer=footer)


def _misreadings(plan: PrecisionPlan, options: Options) -> Table:
    def line(each: MisreadingCost) -> Line:
        nodes, in_all = counted_names(each.nodes, "nodes"), each.releases == options.releases
        some = "" if in_all else f"in CANN {format_releases(each.releases)}, "
        remedy = f"; `ortops fix` cannot mend it: {each.obstacle}" if each.obstacle else ""
        error = _RESHAPED if each.reshapes else percent(each.error)
        cells = each.rule, nodes, each.operator, error, f"{some}{each.what}{remedy}"
        return Line(cells, each.spoils)

    headings = ("misreading", "node", "operator", "error", "what the chip does")
    return Table("Misreadings", headings, list(map(line, plan.misreadings)), ("error",), prose=1)


def _faults(plan: PrecisionPlan) -> Table:
    """The range faults in graph order. A terminal shows all causes before any consequence."""
    faults, kept = plan.troubles, set(plan.keep_dtype)
    # Rounded integers are often harmless, and so is a node that need not be kept.
    causes = (each for each in faults if not each.follows)
    first = min(causes, key=lambda x: (x.node not in kept, x.kind == "integers"), default=None)
    roles = ["first cause" if x is first else "follows" if x.follows else "cause" for x in faults]
    lines = [
        Line((at + 1, roles[at], x.node, x.operator, x.what, x.value), not x.follows)
        for at, x in enumerate(faults)
    ]
    order = sorted(range(len(faults)), key=lambda at: (faults[at].follows, faults[at] is not first))
    headings = ("#", "role", "node", "operator", "when narrow", "value")
    footer = "On these samples, none of this spoils the outputs." if passes(plan.errors) else ""
    shown = sorted(order[:_SHOWN])
    return Table("Range faults", headings, lines, ("#", "value"), ["#"], shown, footer=footer)


def caveats(plan: PrecisionPlan, keep_file: Path | None = None) -> Iterator[str]:
    for gap, count in plan.not_simulated.items():
        yield f"Not simulated, at {_nodes(count)}: {gap}."
    if plan.decides_length:
        yield f"Rounding changes the result of '{plan.decides_length}', which decides a length."
    if plan.keep_dtype and keep_file:
        yield f"Wrote {keep_file}, which keeps {len(plan.keep_dtype)} of {plan.nodes} nodes in float32."
    if plan.off_core:
        yield (
            f"This chip has no float32 kernel on its AI Core for {_nodes(len(plan.off_core))} of those, "
            f"first '{plan.off_core[0]}'. No list without them passes. "
            "Such a node runs on the slow AI CPU, or off the cube: on a 310P, one float32 product "
            "was measured at 23 times the time of float16."
        )
    if plan.unkeepable:
        yield (
            f"This chip has no float32 kernel at all for {_nodes(len(plan.unkeepable))}, first "
            f"'{plan.unkeepable[0]}', so those cannot be kept."
        )
    if plan.plain_mode:
        also = " too, without that file" if plan.passed else ""
        is_slow = "origin" in plan.plain_mode
        slow = ", though its products are slow on a 310, 310P or 910" if is_slow else ""
        yield f"--precision_mode={plan.plain_mode} passes{also}{slow}."


def _blocking(plan: PrecisionPlan) -> list[Finding]:
    """The refusals that `fix` does away with."""
    return [x for x in plan.findings if (x.effect, x.severity) == ("refused", "error")]


def _next_step(found: Planned, model: Path, *flags: str) -> Iterator[str]:
    plan, blocking = found.plan, _blocking(found.plan)
    by_values = any(each.by_values and not each.obstacle for each in plan.misreadings)
    inputs = found.trials.samples.arguments(found.trials.hard[0]) if by_values else []
    if by_values and not inputs:
        yield "`ortops fix` mends what depends on values only if you give it a sample with --input."
    if mends := bool(inputs) or any(each.mendable for each in plan.findings):
        why = "ATC would refuse the model as it is. " if blocking else ""
        samples = (f"--input={x}" for x in inputs)
        fix = fix_command(model, found.trials.compilation.options, *samples, *flags)
        yield (
            f"{why}Run `ortops fix` first, and then this command on its result, whose nodes may "
            f"have other names:\n  {fix}"
        )
    elif any(each.spoils and not each.by_values for each in plan.misreadings) and not plan.findings:
        yield "That holds only at some sizes. `ortops fix` mends it if you give them with --input_shape."
    if plan.passed and not blocking:
        yield f"{'Or compile it as it is' if mends else 'Compile it'} with:\n  {plan.command}"
        if has_open_axes(plan.command, found.options):
            yield "Each -1 there is an open axis. If you know its size, give --input_shape."


def has_open_axes(command: str, options: Options) -> bool:
    """Whether an `atc` line has a -1 that no gear fills."""
    shapes = (x for x in shlex.split(command) if x.startswith("--input_shape="))
    return any("-1" in each for each in shapes) and not options.gears


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"


def _verdict(plan: PrecisionPlan, options: Options, metric: object) -> str:
    where, before = f"in {options.precision_mode} on {options.chip.soc}", size(plan.errors)
    is_reshaped, failing = before == _RESHAPED, next((x for x in plan.errors if x.failures), None)
    effect, after = f"the error {where} is {before}", size(plan.planned_errors)
    if is_reshaped:
        decided = f", as '{plan.decides_length}' decides" if plan.decides_length else ""
        effect = f"{where}, an output has another shape{decided or ' or none'}"
    if plan.refusals:
        first = plan.refusals[0]
        sure = any(each.severity == "error" for each in plan.refusals)
        where += f", first at '{first.node}'" if first.node else ""
        outcome = f"FAIL: ATC {'would' if sure else 'may'} refuse this model {where}. "
        if after == _RESHAPED:
            outcome += "An output would have another shape."
        else:
            outcome += f"Its error would be {after}."
    elif failing is None:
        outcome = f"PASS: {effect}."
    elif plan.passed:
        outcome = f"PASS with {_nodes(len(plan.keep_dtype))} kept: the error {where} "
        if is_reshaped:
            outcome += f"is then {after}, and the outputs keep their shapes."
        else:
            outcome += f"falls from {before} to {after}."
        if failing.failures[0] in ("outliers", "differing"):  # Both figures may be small.
            outcome += f" Without them, {failing.detail}."
    elif spoiler := next((each for each in plan.misreadings if each.spoils), None):
        cause = f"ATC reads '{spoiler.nodes[0]}' differently ({spoiler.rule})"
        if is_reshaped or spoiler.error >= 0.9 * largest(plan.errors):
            outcome = f"FAIL: {effect}, as {cause}."
        else:
            outcome = f"FAIL: {effect}. {cause}, which alone gives {percent(spoiler.error)}."
    else:
        part = "" if is_reshaped else f" ({failing.detail})"
        outcome = f"FAIL: {effect}{part}, and keeping nodes does not mend that."
    outcome += f" The error is that of --metric {metric}." if isinstance(metric, str) else ""
    if plan.draws:
        outcome += (
            f" The model draws random numbers, so each sample was run with {plan.draws} draws."
        )
    if _blocking(plan):
        outcome += " ATC would refuse the model until you run `ortops fix`."
    elif doubts := sum(each.effect == "refused" for each in plan.findings):
        outcome += f" Warnings of `ortops check` that ATC may refuse it: {doubts}."
    outcome += DRAWN if plan.drawn else ""
    if plan.not_simulated:
        outcome += f" Nodes not fully simulated: {sum(plan.not_simulated.values())}."
    outcome += passed_on(options)
    releases = format_releases(options.releases)
    return f"{outcome} This is a simulation of CANN {releases} from Huawei's sources, not a run on a chip."
