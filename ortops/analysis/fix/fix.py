"""`fix`: a model that ATC reads as its author meant it."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import onnx_ir as ir

from ortops.analysis.check.check import Finding, cann_findings, quietly
from ortops.analysis.fix.equivalence import Equivalence, require_equivalence
from ortops.analysis.out_nodes import up_to_out_nodes
from ortops.analysis.precision.misreadings import observed_misreadings
from ortops.analysis.samples import Feeds
from ortops.analysis.speed.speed import SlowNode, ranked
from ortops.cann.analysis import Analysis, Observed
from ortops.cann.anchors import drop_placeholders, record_of
from ortops.cann.compilation import Compilation
from ortops.cann.fixing import apply_fixes
from ortops.cann.line.inputs import ChipInputs
from ortops.cann.line.outputs import out_tensors, respelt
from ortops.cann.opening import opened, original, require_fitting_shapes
from ortops.cann.options import Options
from ortops.cann.precision.files import BY_TYPE, KeepList
from ortops.cann.recorded import REWRITTEN, record
from ortops.definition import Array
from ortops.definition.nesting import all_nodes
from ortops.errors import InputError, warn
from ortops.model.collector import collector_paused
from ortops.model.graph import is_bound, label
from ortops.model.io.load import ModelSource
from ortops.model.io.overwrite_guard import overwrite_guard, will_write
from ortops.model.io.save import save, to_proto
from ortops.model.metadata import ancestor, origin_of
from ortops.runtime.feeds import Input, completed, declared_inputs
from ortops.runtime.stepping.executor import Executor, pin_seeds
from ortops.shapes.annotate import drop_false_names, repair_declarations
from ortops.shapes.input_ranges import InputRanges
from ortops.shapes.named_sizes import Dims

NOT_ASKED = "that was not asked for"
_MANY_NODES = 1000


@dataclass(frozen=True)
class FixResult:
    """A fixed model, what was changed in it, and what is left."""

    model: ir.Model
    changes: Mapping[str, int]
    """How often each rule was applied."""
    opsets: tuple[int, int]
    """Before and after."""
    findings: list[Finding]
    """What `check` still finds."""
    equivalence: Equivalence
    options: Options
    """For the result. If it needs another keep list than the given one, that has no path."""
    float_layers: Mapping[str, str]
    """The quantised layers that now have float weights, each with the reason."""
    nodes: tuple[int, int]
    """How many there were before, and are now."""
    slow: list[SlowNode]
    """The slow nodes that are left: with `fast` all, and else those that a rewrite has had to add."""

    @property
    def left(self) -> list[Finding]:
        """What stands between the model and ATC. Its command line sees to open inputs."""
        return [each for each in self.findings if each.effect and not is_open_input(each)]

    @property
    def growth(self) -> str:
        """A warning if the model has grown tenfold, and to a size that matters."""
        before, after = self.nodes
        if after < max(10 * before, _MANY_NODES):
            return ""
        how = (
            "; `ortops cut --body LOOP` takes out one step of a Loop"
            if "loop" in self.changes
            else ""
        )
        return f"the model has grown from {before:,} to {after:,} nodes, which ATC may take long to compile{how}"


def is_open_input(finding: Finding) -> bool:
    return (finding.severity, finding.rule) == ("warning", "open-input")


@collector_paused()
def fix(
    model: ModelSource,
    *,
    soc: str | None = None,
    input_shape: str | InputRanges | None = None,
    output: str | os.PathLike[str] | None = None,
    input_format: str | None = None,
    dynamic_batch_size: str | None = None,
    dynamic_image_size: str | None = None,
    dynamic_dims: str | None = None,
    inputs: Mapping[str, Array] | None = None,
    compare: bool = True,
    cann: str | None = None,
    precision_mode: str | None = None,
    dims: Dims | None = None,
    dequantize: bool = False,
    fast: bool = False,
) -> onnx.ModelProto:
    """Rewrite what Huawei's compiler would refuse or misread. What cannot be mended is warned of.

    Args:
        model: A path, bytes or a ModelProto. It is not changed.
        input_shape: This, `dims`, `soc`, the gears, `cann` and `precision_mode` are as for `check`. The
            result records them. Fixed sizes become those of its inputs.
        output: Where to write the result as well, as for `lower`.
        inputs: What to run both models on. Inputs that are not given are drawn. What the chip would
            get wrong on just these values is mended too.
        compare: Whether to run them. If they differ, this raises and nothing is written.
        dequantize: Make every quantised layer a float one, and leave out all rounding.
        fast: Also apply the exact rewrites of what `slow_nodes` finds.
    """
    options = Options(
        soc=soc,
        input_shape=input_shape,
        input_format=input_format,
        dynamic_batch_size=dynamic_batch_size,
        dynamic_image_size=dynamic_image_size,
        dynamic_dims=dynamic_dims,
        cann=cann,
        precision_mode=precision_mode,
        dims=dims,
        dequantize=dequantize,
        fast=fast,
    )
    with overwrite_guard():
        if output is not None:
            will_write(Path(output), model=True)
        result = fix_model(model, options, (lambda _: inputs or {}) if compare else None)
        first = {each.rule: each for each in reversed(result.left)}
        for rule, count in Counter(each.rule for each in result.left).items():
            more = f" (and {count - 1} more of rule {rule})" if count > 1 else ""
            warn(f"{first[rule]}{more}")
        if growth := result.growth:
            warn(growth)
        if compare and result.equivalence.not_compared:
            warn(f"the models were not compared, as {result.equivalence.not_compared}")
        return to_proto(result.model) if output is None else save(result.model, Path(output))


@collector_paused()
def fix_model(
    source: ModelSource,
    options: Options,
    given: Callable[[dict[str, Input]], Feeds] | None,
    seed: int = 0,
    others: Callable[[], Iterable[Feeds]] = tuple,
) -> FixResult:
    """Fix a model. `given` supplies inputs for the comparison; without it, there is none.

    What the chip would get wrong on those, or on the `others`, is mended too.
    """
    with quietly():
        source = up_to_out_nodes(source, options.further)
        file = opened(source, options)
    model, options, opset = file.model, file.options, file.model.opset_imports[""]
    if is_bound(model):
        raise InputError("the model is the result of `bind`; fix the original instead")
    require_fitting_shapes(file)
    count = len(all_nodes(model.graph))
    further, chip = options.further, ChipInputs(options.further, declared_inputs(model))
    ends = out_tensors(further, model.graph) if "out_nodes" in further else {}
    feeds = given and chip.fed(given(chip.inputs))

    def observed_in(twin: ir.Model) -> set[Observed]:
        samples = itertools.chain([feeds or {}], map(chip.fed, others()))
        return _observed(twin, model, options, samples, seed)

    with quietly():
        observed = observed_in(original(source, options)) if feeds else ()
        first = Analysis(model, options, every_size=False, observed=observed)
        changes, analysis = apply_fixes(first)
        if feeds and "unfused-gelu" in changes:  # Once it is fused, the chip approximates it.
            observed = observed_in(model.clone())
            more, analysis = apply_fixes(Analysis(model, options, observed=observed))
            changes += more
        if changes.keys() - {"unnamed-node"}:
            model.metadata_props[REWRITTEN] = "1"
        slow = ranked(analysis, analysis.slow)
        on_file = cann_findings(file.found, analysis.obstacle, options)
        changes.update(each.rule for each in on_file if each.mendable)
        left = [each for each in on_file if not each.mendable]
        left += cann_findings(analysis.found, analysis.leftover, options)
        record(model, options)
        drop_false_names(analysis.context.inference)
        repair_declarations(analysis.context.inference, ())
        del first, analysis
        equivalence = Equivalence(not_compared=NOT_ASKED)
        if feeds is not None:
            try:
                equivalence = require_equivalence(
                    original(source, options), model, options, feeds, seed
                )
            except InputError as error:
                if not left:
                    raise
                raise InputError(
                    f"{error}. It also has what cannot be mended: {left[0]}"
                ) from error
    drop_placeholders(model)
    if options.keep.entries:
        options = replace(options, keep=_renamed(options.keep, model))
    if ends:
        options = replace(options, further=respelt(further, ends, model.graph))
    opsets, counts = (opset, model.opset_imports[""]), (count, len(all_nodes(model.graph)))
    in_float = record_of(model).float_layers
    return FixResult(model, changes, opsets, left, equivalence, options, in_float, counts, slow)


def _renamed(keep: KeepList, fixed: ir.Model) -> KeepList:
    """The same list for the fixed model, in which other nodes may stand for those."""
    origins = {
        x.name or "": origin_of(x).name for x in all_nodes(fixed.graph) if x.op_type != "Constant"
    }
    named = [name for name, origin in origins.items() if origin in keep.entries]
    others = [each for each in keep.entries if each not in origins.values()]
    if gone := [each for each in others if not each.startswith(BY_TYPE)]:
        warn(
            f"the fixed model has no node for '{gone[0]}' of the keep file; run `ortops precision` on it"
        )
    entries = (*named, *others)
    return keep if set(entries) == set(keep.entries) else KeepList(entries)


def _observed(
    twin: ir.Model, model: ir.Model, options: Options, samples: Iterable[Feeds], seed: int
) -> set[Observed]:
    """The places in `model` at which the chip would get these very inputs wrong. This changes its `twin`."""
    try:
        compilation = Compilation(twin, options)
        if not any(rule.by_values and rule.fix for rule, _ in compilation.matches):
            return set()
        executor = Executor(twin, precision=compilation, reused=True)
        pin_seeds(twin)
        runs = (completed(declared_inputs(twin), feeds, seed) for feeds in samples)
        found = {x for feeds in runs for x in observed_misreadings(compilation, executor, feeds)}
    except InputError:  # The comparison will say why the original does not run.
        return set()
    nodes = {(label(node), node.op_type): node for node in all_nodes(model.graph)}
    places = ((rule.name, nodes.get((label(node), node.op_type))) for rule, node in found)
    return {(name, node and ancestor(node)) for name, node in places}
