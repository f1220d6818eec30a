"""`compare`: the first node at which a dump parts from the reference."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.metrics import NO_LIMITS, Thresholds
from ortops.analysis.accuracy.outputs import tolerance_of
from ortops.analysis.check.check import quietly
from ortops.analysis.compare import neighbours
from ortops.analysis.compare.advice import Advice, argument
from ortops.analysis.compare.causes import Cause
from ortops.analysis.compare.chip_run import (
    are_this_image,
    chip_feeds,
    chosen_run,
    dropped_images,
    had_input,
    unexpected_images,
)
from ortops.analysis.compare.comparator import Comparator
from ortops.analysis.compare.diagnosis import Diagnosis
from ortops.analysis.compare.folded import pair_folded_relus
from ortops.analysis.compare.reference import (
    Reference,
    aliases_of,
    as_handed_over,
    flattened,
    folder_reference,
    in_shape_of,
    model_reference,
    state_types,
)
from ortops.analysis.compare.request import Request
from ortops.analysis.compare.result import Comparison
from ortops.analysis.compare.rule import LocalRule
from ortops.analysis.tensor_keys import atc_names, key_of
from ortops.cann.line.inputs import ChipInputs, converts_colours
from ortops.cann.line.outputs import stated_types
from ortops.cann.options import Options
from ortops.cann.precision.options import Precision
from ortops.cann.recorded import with_recorded
from ortops.chip.dump.choice import Choice
from ortops.chip.dump.contents import FileError, Key, ShapeError
from ortops.chip.dump.manifest import MANIFEST
from ortops.chip.dump.matching import INPUT, Matching
from ortops.chip.om.compiled import CompiledModel, read_compiled
from ortops.definition import Array
from ortops.errors import InputError, NodeError
from ortops.model.collector import collector_paused
from ortops.model.graph import label
from ortops.model.io.byte_order import in_native_order
from ortops.model.io.load import ModelSource, load
from ortops.model.passes.inline import inline
from ortops.progress import counted
from ortops.runtime.feeds import declared_inputs
from ortops.runtime.stepping.executor import Executor, Policy

MAX_ERROR = float(Thresholds.euclidean)


def compare(
    golden: ModelSource,
    other: str | os.PathLike[str],
    *,
    model: ModelSource | None = None,
    isolate: bool = False,
    stand_ins: Collection[str] = (),
    thresholds: Thresholds | None = None,
    precision: Precision | None = None,
    inputs: Mapping[str, Array] | None = None,
    om: str | os.PathLike[str] | None = None,
    max_error: float | None = None,
) -> Comparison:
    """Hold a dump, a chip's or ours, against a model or against the folder that `dump` wrote.

    It passes if each node is right for its own inputs, and the outputs are good enough.

    Args:
        other: A folder with the dump at any depth, or one file.
        model: The model that `golden` is a dump of. Without one, only the plain measures apply.
        isolate: Measure each row against its own inputs, so that errors do not add up.
        stand_ins: Nodes or tensors to take from the other dump unjudged, such as random ones.
        thresholds: Further limits, for every tensor.
        precision: The chip and the options that the model was compiled for.
        inputs: For a `golden` that is a model. Any other input is taken from the dump.
        om: The compiled model or its JSON, which says what a converted file holds.
        max_error: The limit for the relative error of the outputs, by default 5%.
    """
    stand_ins = [stand_ins] if isinstance(stand_ins, str) else stand_ins
    limits = thresholds or NO_LIMITS
    given = model, isolate, stand_ins, limits, precision, inputs, Path(om) if om else None
    return compared(Request(golden, Path(other), *given, max_error))


@collector_paused()
def compared(request: Request) -> Comparison:
    found = _compared(request, rounds_down=False)
    # How AIPP rounds a converted colour is not known for all chips, so either way may explain a dump.
    if found.cause_kind in ("inputs", "node") and converts_colours(request.further):
        with quietly():
            other = _compared(request, rounds_down=True)
        if sum(row.gravity for row in other.rows) < sum(row.gravity for row in found.rows):
            note = "This chip's AIPP rounds converted colours down, and so does the reference here."
            return replace(other, notes=(*other.notes, note))
    return found


def _compared(request: Request, *, rounds_down: bool) -> Comparison:
    folder, executor = request.folder, _executor(request)
    graph = executor.model.graph if executor else None
    tolerance = tolerance_of(
        executor.inference if executor else None, request.max_error, request.limits, MAX_ERROR
    )
    if folder or graph is None:
        reference = folder_reference(folder or Path())
    else:
        reference = model_reference(graph, in_native_order(request.inputs or {}))
        reference = as_handed_over(reference, request.further)
    if graph is not None:
        ends = [y.name or "" for y in graph.outputs]
        reference = reference._replace(
            names=reference.names._replace(on_chip=atc_names(graph)),
            output_types=dict(zip(ends, stated_types(request.further, len(ends)), strict=True)),
        )
    compiled = read_compiled(request.om) if request.om else None
    choice = chosen_run(request.other, folder, reference, compiled)
    options, recorded = _options(request, compiled, executor), choice.matching.outputs
    trusted = {y for name in request.stand_ins if executor for y in executor.outputs_called(name)}
    rule, feeds, images, other_inputs = None, reference.inputs, list[str](), list[str]()
    if executor and (source := request.source) is not None:
        types = {key_of(y): executor.inference.dtype(y) for y in executor.model.graph.outputs}
        state_types(choice.matching, types, request.further)
        pair_folded_relus(executor.model.graph, choice.matching, trusted)
        chip = ChipInputs(request.further, declared_inputs(executor.model), rounds_down=rounds_down)
        given = chip_feeds(executor, chip.inputs, reference, choice)
        images = [*chip.images, *unexpected_images(given, choice)]
        dumped = {name: dropped_images(name, choice) for name in images}
        other_inputs = [x for x in chip.images if not are_this_image(dumped[x], given[x])]
        executor.require_fit(fed := chip.fed(given))
        rule = LocalRule(
            executor, partial(load, source), options, fed, choice.matching, isolate=request.isolate
        )
        feeds = {name: partial(fed.__getitem__, name) for name in fed}
    aliases = aliases_of(rule.graph, {*recorded, *rule.foldable.values()}) if rule else {}
    if rule:
        trusted |= {rule.values[y] for x in trusted for y in aliases.get(key_of(x), ())}
    with Comparator(reference, tolerance, rule) as comparator:
        for name, read in feeds.items():
            if (copies := recorded.get((name, INPUT))) and copies[0].kind != "ortops":
                comparator.add((name, INPUT), np.asarray(read()), copies)
            elif copies and not had_input(name, read(), choice):
                other_inputs.append(name)
        if rule and (trusted or not folder or rule.foldable.keys() - reference.stored.keys()):
            results = _computed(rule, trusted, choice.matching, comparator.skipped)
        else:
            results = _stored(reference, recorded)
        reached = _judge_all(
            comparator, results, choice.matching, aliases, may_refuse=bool(trusted)
        )
    found = _comparison(comparator, choice, reached, sorted(map(key_of, trusted)))
    if found.passed:
        return found
    is_dumped = not request.inputs or (
        other_inputs == [] and all((x, INPUT) in recorded for x in feeds)
    )
    advice = Advice(request, options, _sample(folder, choice, feeds) if folder or is_dumped else [])
    diagnosis = Diagnosis(comparator, advice, choice.contents, choice.matching, images)
    cause = (
        diagnosis.cause(other_inputs)
        if found.first_failure
        else diagnosis.lack(found.missing_outputs)
    )
    return _with_cause(found, comparator, cause)


def _executor(request: Request) -> Executor | None:
    """The executor of the model, if one is given.

    None also beside another chip's dump, which does not say what the model's inputs were.
    """
    source, folder = request.source, request.folder
    if source is None or (folder and not (folder / MANIFEST).exists()):
        return None
    model = load(source)
    if request.precision is not None:  # As in a dump with that precision.
        inline(model, model.functions.keys())
    return Executor(model, reused=True)


def _options(
    request: Request, compiled: CompiledModel | None, executor: Executor | None
) -> Options:
    options = request.options
    if compiled and compiled.soc and options.soc is None:
        with suppress(InputError):  # A chip that ortops does not know.
            options = replace(options, soc=compiled.soc)
    return with_recorded(options, executor.model) if executor else options


def _sample(folder: Path | None, choice: Choice, inputs: Collection[str]) -> list[str]:
    """What gives a dump's inputs to `--input`. A folder of NAME.npy files would pass for one of samples."""
    copies = {name: choice.matching.outputs.get((name, INPUT), []) for name in inputs}
    files = {
        name: x[0].file for name, x in copies.items() if x and x[0].kind in ("named", "result")
    }
    if folder or not files:
        return [argument(folder or choice.path)]
    return [f"{name}={file}" for name, file in files.items()]


def _stored(reference: Reference, recorded: Collection[Key]) -> Iterator[tuple[Key, Array | None]]:
    for key in counted(reference.stored, "tensors"):
        yield key, reference.stored[key]() if key in recorded else None


def _computed(
    rule: LocalRule, stand_ins: Collection[ir.Value], matching: Matching, skipped: dict[Key, str]
) -> Iterator[tuple[Key, Array | None]]:
    """The model's own tensors. A stand-in of another length is left out, since that length is itself a fault."""

    def recorded(node: ir.Node, place: int, computed: Any) -> Any:
        if (value := node.outputs[place]) not in stand_ins:
            return computed
        for tensor in (
            matching.outputs.get(key_of(value), ()) if isinstance(computed, np.ndarray) else ()
        ):
            with suppress(FileError, ValueError), np.errstate(all="ignore"):
                try:
                    return in_shape_of(tensor, computed).astype(computed.dtype)
                except ShapeError as error:
                    if error.is_other_tensor:
                        return computed
        raise InputError(f"the other dump has no tensor that can stand in for '{label(node)}'")

    policy = Policy(stand_in=recorded, enters_branches=True)
    for node, place, array, _ in rule.executor.run(rule.recorded.feeds, policy):
        if not isinstance(array, np.ndarray):
            skipped[key_of(node.outputs[place])] = (
                "it is a sequence or an optional, which no dump holds"
            )
        is_judged = isinstance(array, np.ndarray) and node.outputs[place] not in stand_ins
        yield key_of(node.outputs[place]), array if is_judged else None


def _judge_all(
    comparator: Comparator,
    results: Iterator[tuple[Key, Array | None]],
    matching: Matching,
    aliases: Mapping[Key, list[Key]],
    *,
    may_refuse: bool,
) -> set[Key]:
    """Adds each tensor to the comparison.

    Returns the tensors that the reference has reached, which those of a branch may not be.
    """
    reached = set()
    try:
        for key, array in results:
            reached.add(key)
            if (copies := matching.outputs.get(key)) is None:
                continue
            if comparator.rule and array is not None and comparator.rule.hands_on(key, array):
                continue
            for output in aliases.get(key, ()):
                matching.outputs[output] = [
                    x if array is None else flattened(x, array) for x in copies
                ]
            if array is not None and key in comparator.reference.operators:
                comparator.add(key, array, copies)
    except NodeError as refusal:
        if not may_refuse:
            raise
        refuses = f"which refuses the other dump's values: {refusal.cause}"
        comparator.left.append(f"all after '{refusal.node}', {refuses}")
    comparator.collect()
    return reached


def _comparison(
    comparator: Comparator, choice: Choice, reached: set[Key], unjudged: list[Key]
) -> Comparison:
    reference, entries = comparator.reference, comparator.entries
    lacking = [x for x in reference.wanted if x in reached and x not in choice.matching.outputs]
    unread = [*choice.contents.unread, *reference.unread]
    left = [
        *(f"'{node}' (output {place}): the other dump lacks it" for node, place in lacking),
        *comparator.left,
        *(f"'{node}' (output {place}): it is a stand-in" for node, place in unjudged),
        *(
            f"'{x[0]}' (output {x[1]}): the reference takes the other branch"
            for x in reference.wanted
            if x not in reached and x in choice.matching.outputs
        ),
        *(f"{error.file.name}: {error.cause}" for error in unread),
        *choice.matching.unmatched,
    ]
    outputs = reference.names.outputs.values()
    if not entries.keys().isdisjoint(outputs):  # If no other output is compared, nothing is.
        settled = {*entries, *unjudged}
    else:
        settled = set(entries)
        comparator.skipped |= dict.fromkeys(
            unjudged, "it is a stand-in, and no other output is left"
        )
    settled |= {*(reference.operators.keys() - reference.wanted)}
    missing = [
        name
        for name, key in reference.names.outputs.items()
        if key not in settled and key[1] != INPUT
    ]
    overflows = [
        f"The chip reports an overflow in '{node or f'task {record.task}'}': {record.what}."
        for record, node in choice.contents.offenders()
    ]
    if nodes := [x.row.node for x in entries.values() if x.explanation.kind == "overflow"]:
        more = f" and {len(nodes) - 1} more" if nodes[1:] else ""
        overflows.append(f"Numbers leave the range of float16 at '{nodes[0]}'{more}.")
    return Comparison(
        [each.row for each in entries.values()],
        left,
        tuple(missing),
        tuple(filter(None, [choice.note, *overflows[:3]])),
        outputs=tuple(each.output for each in entries.values() if each.output),
        has_model=comparator.rule is not None,
    )


def _with_cause(found: Comparison, comparator: Comparator, cause: Cause) -> Comparison:
    rows = {key: each.row for key, each in comparator.entries.items()}
    if cause.key:
        failures = filter(None, (cause.failure, *rows[cause.key].failures))
        rows[cause.key] = replace(
            rows[cause.key], failures=tuple(dict.fromkeys(failures)), detail=cause.detail
        )
    rule = comparator.rule
    if rule and rule.isolate and any(row.gravity for row in rows.values()):
        # Isolating shows only causes, and a wrong output is then a consequence.
        for key, each in comparator.entries.items():
            if each.output and not rows[key].gravity:
                rows[key] = replace(
                    rows[key], failures=each.row.metrics.failures(comparator.tolerance.limits)
                )
    for key, row in rows.items():
        if row.failures and comparator.rule and (value := comparator.rule.values.get(key)):
            rows[key] = replace(
                row, before=neighbours.before(value, rows), after=neighbours.after(value, rows)
            )
    return replace(
        found,
        rows=list(rows.values()),
        cause=cause.sentence,
        cause_kind=cause.kind,
        advice=cause.advice,
        suspects=cause.suspects,
    )
