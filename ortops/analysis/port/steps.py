"""The steps of a port, each of which is another command's."""

import itertools
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from ortops.analysis.accuracy.metrics import LARGEST
from ortops.analysis.accuracy.outputs import Errors, passes
from ortops.analysis.check.check import Finding, about, check_for_atc, quietly
from ortops.analysis.fix.equivalence import has_sizes
from ortops.analysis.fix.fix import FixResult, fix_model
from ortops.analysis.out_nodes import up_to_out_nodes
from ortops.analysis.port import folder as files
from ortops.analysis.precision.criteria import Goal
from ortops.analysis.precision.line import SampleReader, as_on_line, chip_inputs, sized_samples
from ortops.analysis.precision.plan import Planned, planned
from ortops.analysis.precision.trials import Trials, results_of
from ortops.analysis.samples import Feeds, Samples, file_samples
from ortops.analysis.speed.speed import SlowNodes, speed_of
from ortops.cann.command import atc_words, model_file_stem, warn_of_folder
from ortops.cann.compilation import Compilation
from ortops.cann.line.inputs import half_inputs, has_dynamic_aipp, in_halves
from ortops.cann.line.outputs import in_output_types, output_names
from ortops.cann.line.table import NOT_SIMULATED
from ortops.cann.opening import original
from ortops.cann.options import InputSizes, Options, fed_inputs
from ortops.cann.recorded import with_recorded
from ortops.definition.nesting import all_nodes
from ortops.errors import InputError, warn
from ortops.model.collector import collector_paused
from ortops.model.io.load import ModelSource, ReadModel, path_of, read_once
from ortops.model.io.save import save
from ortops.progress import stage
from ortops.runtime.stepping.executor import Executor, Policy, pin_seeds

_KEEP = Path("keep_dtype.cfg")


@dataclass(frozen=True)
class Port:
    """What each step has found."""

    folder: Path
    name: str
    """Of the model in it, without a suffix."""
    model: onnx.ModelProto
    """The fixed one."""
    options: Options
    command: str
    """The `atc` line, to be run in the folder."""
    findings: list[Finding]
    """Those of `check` on the original."""
    fixed: FixResult
    speed: SlowNodes
    planned: Planned | None
    """None without real samples of a size that the compiled model takes."""
    before: Errors | None
    """Of the original, compiled with the given options. None if it does not run here."""
    after: Errors | None
    """Of the result, compiled with the final ones, against the original."""
    input_shapes: InputSizes
    """Of those that the folder has for the board, if it has any."""
    unjudged_gears: list[str]
    """Those that no sample has."""

    @property
    def failed(self) -> bool:
        return bool(self.fixed.left) or (self.planned is not None and not self.passed)

    @property
    def passed(self) -> bool:
        """Whether the result is within the limit on real samples.

        Without real samples, a port neither passes nor need fail.
        """
        if self.planned is None or self.after is None:
            return False
        return not self.fixed.left and self.planned.plan.passed and passes(self.after)


def port_name(source: ModelSource, output: str | None) -> str:
    """What ATC's `--output` calls the model. Its folders are left out, as all goes into one."""
    return model_file_stem(
        Path(output).name.removesuffix(".om") if output else (path_of(source) or Path()).stem
    )


@collector_paused()
def ported(
    source: ModelSource,
    read: SampleReader,
    options: Options,
    goal: Goal,
    name: str,
    into: Path,
    scratch: Path,
) -> Port:
    """Write all but the report into `scratch`, which will become the folder `into`."""
    warn_of_folder(into)
    files.option_texts(options)  # A missing file is refused before the work.
    stage("Checking")
    with quietly():
        source = up_to_out_nodes(read_once(source), options.further)
        whole = original(source, Options())
    samples, options = _samples(whole, read, options)
    chip = chip_inputs(whole, options, options.sizes)
    findings, _ = check_for_atc(source, options)

    stage("Fixing")
    fitting, unjudged = _fitting(options, samples.through(chip.fed))
    if is_real := not samples.drawn and bool(fitting):
        samples = samples.only(fitting)
    fixed = fix_model(
        source,
        replace(options, fast=True),
        lambda _: samples.read(0) if is_real else {},
        others=lambda: itertools.islice(samples.each(), 1, None),
    )
    keep = fixed.options.keep._replace(path=_KEEP if options.keep.entries else None)
    final = replace(fixed.options, keep=keep)
    _warn_of_lost_names(options, whole, fixed.model)
    path = into / f"{name}.onnx"
    result = ReadModel(save(fixed.model, scratch / path.name), path, scratch)
    fixed = replace(fixed, findings=about(path, fixed.findings))

    def line(options: Options, _: Path, model: ir.Model) -> str:
        return shlex.join(atc_words(options, Path(path.name), model, files.file_names(options)))

    plan = trials = after = None
    if is_real:
        stage("Planning the precision")
        plan = planned(
            result, lambda *_: samples, final, goal, into / _KEEP, writes=False, line=line
        )
        keep = plan.options.keep._replace(entries=tuple(plan.plan.keep_dtype))
        final = replace(plan.options, keep=keep)
        stage("Running it against the original")
        trials = _as_it_was(source, options, samples.through(chip.fed), goal)
        after = plan.plan.planned_errors
        # Random numbers that are drawn anew cannot be held against the original's.
        if trials and not fixed.equivalence.random and trials.draws == plan.trials.draws:
            after = plan.trials.against(trials, plan.kept)

    stage("Looking for slow nodes")
    speed = speed_of(result, final)

    stage("Writing")
    files.write_for_atc(scratch, final, command := line(final, path, fixed.model))
    inputs, expected = _first_run(source, whole, options, samples, trials)
    before = trials.errors if trials else None
    files.write_for_board(
        scratch, name, inputs, expected, output_names(final.further, fixed.model.graph)
    )
    return Port(
        into,
        name,
        result.proto,
        final,
        command,
        findings,
        fixed,
        speed,
        plan,
        before,
        after,
        {name: list(np.shape(x)) for name, x in inputs.items()},
        unjudged,
    )


def _samples(model: ir.Model, read: SampleReader, given: Options) -> tuple[Samples, Options]:
    samples, options = sized_samples(model, read, given)
    if samples.drawn and (
        unsized := options.ranges.keys() - with_recorded(given, model).ranges.keys()
    ):
        raise InputError(
            f"the input '{min(unsized)}' has an open axis, but this chip or AIPP needs sizes; "
            "give --input_shape, --dim or a sample"
        )
    stored = model.graph.initializers.keys()

    def without_constants(feeds: Feeds) -> Feeds:
        if names := feeds.keys() & stored:
            warn(f"'{min(names)}' of the samples is ignored, as ATC takes the model's own value")
        return {name: x for name, x in feeds.items() if name not in stored}

    if options.ranges and not options.gear_options:
        options = as_on_line(options, model.graph)
    return samples.through(without_constants), options


def _fitting(options: Options, samples: Samples) -> tuple[list[int], list[str]]:
    """The places of the samples that the compiled model takes, and the gears that none has."""
    names = (",".join(map(str, row)) for row in options.gear_numbers)
    gears = dict(zip(names, options.gears, strict=True))
    fitting = []
    for place, feeds in enumerate(samples.each()):
        fitting += [place] if _takes(options, feeds) else []
        gears = {row: sizes for row, sizes in gears.items() if not has_sizes(feeds, sizes)}
    if fitting and (left := [x for at, x in enumerate(samples.names) if at not in fitting]):
        warn(f"samples of a size that is not compiled are left out: {len(left)}, first {left[0]}")
    return fitting, list(gears)


def _warn_of_lost_names(options: Options, before: ir.Model, after: ir.Model) -> None:
    """The files that are only passed on may name nodes that `fix` has replaced."""
    old, new = ({node.name or "" for node in all_nodes(x.graph)} for x in (before, after))
    for option, text in files.option_texts(options).items():
        if option in NOT_SIMULATED and (lost := (old - new) & {*re.findall(r"[^\s=:]+", text)}):
            warn(
                f"the file of --{option} names the node '{min(lost)}', which the fixed model lacks"
            )


def _as_it_was(
    source: ModelSource, options: Options, samples: Samples, goal: Goal
) -> Trials | None:
    """The original, exact and as the given options would compile it."""
    try:
        with quietly():
            compilation = Compilation(model := original(source, options), options, samples.each())
            executor = Executor(model, precision=compilation, reused=True)
            return Trials(executor, compilation, samples, goal)
    except InputError as error:
        warn(f"the original cannot be simulated, so errors are against the fixed model: {error}")
        return None


def _first_run(
    source: ModelSource, whole: ir.Model, options: Options, samples: Samples, trials: Trials | None
) -> tuple[Feeds, Feeds]:
    """Inputs that the compiled model takes, in its order, and the original's results for them."""
    if has_dynamic_aipp(options.further):
        warn("the folder has no inputs for the board, as dynamic AIPP gets its settings in the run")
        return {}, {}
    for name in ("is_input_adjust_hw_layout", "is_output_adjust_hw_layout"):
        if "true" in options.further.get(name, "").lower():
            warn(f"the folder's raw files are in the model's layout, but --{name} asks for NC1HWC0")
    chip = chip_inputs(whole, options, options.sizes)
    fitting = ((at, x) for at, x in enumerate(samples.each()) if _takes(options, chip.fed(x)))
    try:
        place, feeds = next(fitting, None) or (None, _drawn(whole, options))
        if trials and place is not None:
            results = trials.in_own_types(trials.reference(place * max(trials.draws, 1)))
        else:
            with quietly():
                pin_seeds(model := original(source, options))
                results = results_of(Executor(model), chip.fed(feeds), Policy(looks_ahead=True))
    except InputError as error:
        warn(f"the folder has no inputs for the board, as the original does not run: {error}")
        return {}, {}
    halves = half_inputs(options.further)
    # A mask of float32's lowest number must not become infinite, for which the model may give NaN.
    finite = {
        k: np.where(np.isinf(x), x, np.clip(x, -LARGEST, LARGEST))
        for k, x in feeds.items()
        if k in halves
    }
    narrowed = in_halves(halves, {**feeds, **finite})
    names = (x.name or "" for x in fed_inputs(whole.graph))
    return {name: narrowed[name] for name in names}, in_output_types(options.further, results)


def _drawn(model: ir.Model, options: Options) -> Feeds:
    warn("no sample has sizes that the compiled model takes, so none is used")
    sizes = options.gears[0] if options.gears else options.ranges
    return file_samples((), chip_inputs(model, options, sizes).inputs, 0).read(0)


def _takes(options: Options, feeds: Feeds) -> bool:
    if options.gears:
        return any(has_sizes(feeds, gear) for gear in options.gears)
    shapes = {name: np.shape(feeds[name]) for name in options.ranges if name in feeds}
    sizes = (
        x for name, shape in shapes.items() for x in zip(shape, options.ranges[name], strict=False)
    )
    return all(low <= size and (size <= high or high < 0) for size, (low, high) in sizes)
