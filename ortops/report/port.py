"""A port: one verdict, the next steps, and what each step has found."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from ortops.analysis.accuracy.outputs import largest
from ortops.analysis.port import folder as files
from ortops.analysis.port.steps import Port
from ortops.analysis.precision.criteria import Goal
from ortops.cann.command import operand
from ortops.cann.options import GEAR_OPTIONS, format_shapes
from ortops.report import fixed as fixing
from ortops.report import precision
from ortops.report.findings import as_data, basis, by_rule, counts, findings_tables, outlook
from ortops.report.report import Line, Listing, Part, Report, Table
from ortops.report.speed import slow_summary, speed_parts, speed_verdict

_AIS_BENCH = dict(zip(GEAR_OPTIONS, ("--dymBatch", "--dymHW", "--dymDims"), strict=True))


def port_report(port: Port, folder: Path, *flags: str) -> Report:
    """The report of `port`. Its commands work from where the port's folder is `folder`."""
    plan, verdict = port.planned.plan if port.planned else None, _verdict(port)
    goal = _goal(port)
    if goal.metric is None and goal.max_error:
        flags = (*flags, f"--max-error={goal.max_error}")
    compare = files.compare_command(
        folder, f"{port.name}.onnx", port.options, bool(port.input_shapes), *flags
    )
    data = {
        "passed": port.passed,
        "failed": port.failed,
        "folder": str(port.folder),
        "model": str(port.folder / f"{port.name}.onnx"),
        "command": port.command,
        "compare": compare,
        "options": as_data(port.options),
        "findings": port.findings,
        "changes": dict(port.fixed.changes),
        "not_mended": port.fixed.left,
        "keep_dtype": list(port.options.keep.entries),
        "error_before": None if port.before is None else largest(port.before),
        "error_after": None if port.after is None else largest(port.after),
        "slow_nodes": port.speed,
        "verdict": verdict,
    }
    steps = Listing("The steps", [f"{name}: {result}" for name, result in _steps(port)], 4)
    left = by_rule(port.fixed.left)._replace(title="Still to see to", header="Still to see to:")
    on_the_page = [
        *findings_tables(port.findings, "What check found in the original"),
        fixing.changes_table(port.fixed)._replace(title="What fix did"),
        fixing.float_layers_table(port.fixed.float_layers)._replace(title="Layers in float"),
        *(precision.plan_tables(plan, port.options) if plan else ()),
        *speed_parts(port.speed),
    ]
    parts: list[Part] = [
        steps.as_table("what each has found")._replace(summary="\n".join(steps.texts)),
        left,
        _errors(port),
        slow_summary(port.speed)._replace(title="", header="Still slow:"),
        *(each._replace(summary="") for each in on_the_page),
        "\n".join(
            [*_notes(port), *_compile_step(port, folder), *_board_step(port), f"  {compare}"]
        ),
    ]
    is_open = not (port.passed or port.failed)
    return Report(data, parts, verdict, not port.failed, "port", is_open=is_open)


def _goal(port: Port) -> Goal:
    return port.planned.trials.goal if port.planned else Goal()


def _steps(port: Port) -> Iterator[tuple[str, str]]:
    fixed, kept = port.fixed, len(port.options.keep.entries)
    rules = ", ".join(dict.fromkeys(each.rule for each in port.findings if each.effect))
    which = f" ({rules})" if rules else ""
    yield "check", f"{counts(port.findings)}{which}. {outlook(port.findings)}"
    changes = f"rewrites: {sum(fixed.changes.values())}, not mended: {len(fixed.left)}"
    yield "fix", f"{changes}. {fixing.compared(fixed.equivalence).rstrip('.')}."
    yield "precision", f"nodes kept in float32: {kept}." if port.planned else "not judged."
    yield "speed", speed_verdict(port.speed)


def _errors(port: Port) -> Table:
    before = {each.name: precision.size([each]) for each in port.before or ()}
    worst_first = sorted(port.after or (), key=lambda each: (not each.failures, -each.error))
    lines = [
        Line((x.name, before.get(x.name, "unknown"), precision.size([x])), bool(x.failures))
        for x in worst_first
    ]
    headings = "output", "error as it was", "error now"
    return Table("The error to expect on the chip", headings, lines, headings[1:], shown=8)


def _notes(port: Port) -> Iterator[str]:
    if port.fixed.growth:
        yield f"Note: {port.fixed.growth}."
    if port.planned:
        yield from precision.caveats(port.planned.plan)
    if port.after and any(node.op_type == "AscendQuant" for node in port.model.graph.node):
        yield (
            "In int8, a changed last bit tips some roundings, and later layers amplify that. So this error may "
            "reach that of the quantisation itself without adding to it; if it does, allow that with --max-error."
        )
    if _goal(port).metric is not None:
        yield "`ortops compare` has no metric, and may fail outputs that yours accepts; it takes --max-error."
    if precision.has_open_axes(port.command, port.options):
        yield "Each -1 in the atc line is an open axis. If you know its size, give --input_shape."


def _compile_step(port: Port, folder: Path) -> Iterator[str]:
    place = "this report's folder" if folder == Path() else operand(folder)
    yield f"{'Once that is seen to, compile' if port.failed else 'Compile'} it on a machine with CANN:"
    yield f"  {shlex.join(['sh', operand(folder / files.SCRIPT)])}"
    yield f"That runs, in {place}:\n  {port.command}"


def _board_step(port: Port) -> Iterator[str]:
    inputs = f"the files in {files.INPUTS}/" if port.input_shapes else "an input of yours"
    options, name = port.options, f"{port.name}.om"
    if is_dynamic := options.is_dynamic or precision.has_open_axes(port.command, options):
        name = f"{port.name}_linux_CPU.om"
        yield (
            f"A dynamic model is tied to one kind of host, so it is called {name}, where CPU is "
            "aarch64 or x86_64. To compile for the other, add --host_env_os=linux and --host_env_cpu."
        )
    if (given := port.input_shapes) and (is_dynamic or options.gears):
        shapes = {x: given[x] for x in (*options.ranges, *given) if x in given}
        flag = (
            _AIS_BENCH[options.gear_options[0]] if options.gears else "--dymShape and --outputSize"
        )
        inputs += f" ({format_shapes(shapes)}; ais_bench needs {flag})"
    yield f"There, run {name} once on {inputs}, with {files.ACL} given to aclInit or ais_bench. Then:"


def _verdict(port: Port) -> str:
    options, plan = port.options, port.planned.plan if port.planned else None
    errors = [*(port.after or ()), *(plan.planned_errors if plan else ())]
    if port.fixed.left:
        outcome = f"FAIL: {outlook(port.fixed.left)} Not mended: {len(port.fixed.left)}."
    elif plan and plan.refusals:
        outcome = f"FAIL: {outlook(plan.refusals)} {plan.refusals[0].message}."
    elif port.failed and plan and plan.passed and port.fixed.equivalence.unheld_error:
        outcome = (
            "FAIL: the fixed model rounds otherwise than the original. Against the fixed model, "
            f"the chip errs by {precision.size(plan.planned_errors)}. If that model's results are good "
            "enough, port it in the original's place."
        )
    elif failing := next((x for x in errors if x.failures), None):
        outcome = f"FAIL: {failing.detail}, and keeping nodes in float32 does not mend that."
        if narrowing := [x for x in ("input_fp16_nodes", "output_type") if x in options.further]:
            outcome += f" Try it without --{' and --'.join(narrowing)}."
    else:
        outcome = "PASS: it is ready to compile." if port.passed else "READY to compile."
    if port.after is None:
        outcome += (
            " Precision was not judged: give real samples with --input, at a size that is compiled."
        )
    else:
        before = "" if port.before is None else f", and was {precision.size(port.before)}"
        if any("shape" in each.failures for each in port.before or ()):
            before = "; unfixed, ATC's misreadings would change or break an output's shape"
        outcome += f" The error to expect on the chip is {precision.size(port.after)}{before}."
        if _goal(port).metric is not None:
            outcome += " That is by your metric."
        if gears := port.unjudged_gears:
            outcome += (
                f" Gears that no sample has, and whose precision was not judged: {';'.join(gears)}."
            )
    outcome += fixing.gaps(port.fixed.equivalence)
    if unchecked := sum(each.rule == "unchecked" for each in port.fixed.findings):
        outcome += f" Nodes that could not be checked: {unchecked}."
    if plan and plan.not_simulated:
        outcome += f" Nodes not fully simulated: {sum(plan.not_simulated.values())}."
    return f"{outcome} {basis(options)}"
