"""`compare`: the first node at which two dumps part."""

import math
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops.analysis.closer_look import CloserLook, closer_look
from ortops.analysis.metrics import UNMEASURED, Metrics, Thresholds, measure
from ortops.cann.precision import Precision
from ortops.chip.folders import Entry, Folder, read_folder, read_npy
from ortops.chip.layouts import guessed
from ortops.chip.matching import Matching, match
from ortops.definition.dtypes import Array
from ortops.definition.tensor_type import TensorType
from ortops.errors import NodeError, OrtOpsError
from ortops.model.nodes import label
from ortops.model.source import ModelSource
from ortops.report.plot import error_figure
from ortops.runtime.executor import Executor, Policy

_LOOKS = 20
_ACCUMULATING = ("Add", "AveragePool", "Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True)
class Row:
    node: str
    operator: str
    index: int
    metrics: Metrics
    failures: tuple[str, ...]
    """The measures that are beyond their thresholds."""
    look: CloserLook | None = None
    """Only for the first few rows that fail."""
    before: tuple[str, ...] = ()
    """The nearest compared nodes that feed this one. Empty if the model was not given."""
    after: tuple[str, ...] = ()
    """The nearest compared nodes that read it."""


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    """In graph order."""
    unmatched: list[str]
    """Each tensor that was not compared, with the reason."""

    @property
    def first_failure(self) -> Row | None:
        return next((row for row in self.rows if row.failures), None)

    @property
    def passed(self) -> bool:
        return bool(self.rows) and self.first_failure is None

    def figure(self) -> Any:
        """A matplotlib figure of the error along the graph."""
        errors = [(row.node, row.metrics.euclidean, bool(row.failures)) for row in self.rows]
        return error_figure(self.verdict(), errors)

    def verdict(self) -> str:
        if row := self.first_failure:
            return f"FAIL: the first failing node is '{row.node}' (output {row.index}): {', '.join(row.failures)}"
        counts = f"{len(self.rows)} tensors agree, and {len(self.unmatched)} were not compared"
        return f"PASS: {counts}" if self.rows else "FAIL: no tensor could be compared"


def compare(
    golden: str | os.PathLike[str],
    other: str | os.PathLike[str],
    *,
    model: ModelSource | None = None,
    isolate: bool = False,
    stand_ins: Collection[str] = (),
    thresholds: Thresholds | None = None,
    precision: Precision | None = None,
) -> Comparison:
    """Hold a dump, ours or a chip's, against the reference that `dump` wrote.

    Args:
        model: The model that was dumped, for `isolate` and `stand_ins`.
        isolate: Compute each node anew from the other dump's inputs, so that errors do not add up.
        stand_ins: Nodes or tensors to take from the other dump unjudged, such as random ones.
        precision: Round the nodes that are computed anew as that chip would.
    """
    limits, reference = thresholds or Thresholds(), read_folder(Path(golden))
    reference = reference._replace(
        entries=[each for each in reference.entries if not each.is_input]
    )
    matching = match(reference, theirs := read_folder(Path(other)))
    if isolate or stand_ins:
        if model is None or not reference.exact_names:
            raise OrtOpsError(
                "isolating and stand-ins need the model, and a reference from `ortops dump`"
            )
        names = [stand_ins] if isinstance(stand_ins, str) else stand_ins
        executor = Executor(model, precision=precision)
        pairs = _recomputed(executor, reference, matching, names, isolate=isolate)
    elif precision is not None:
        raise OrtOpsError(
            "precision is for nodes that are computed anew; give it to `dump` instead"
        )
    else:
        pairs = ((each, each.read()) for each in reference.entries if each[:2] in matching.outputs)
    rows, looks = list[Row](), 0
    lacking = (each for each in reference.entries if each[:2] not in matching.outputs)
    left = [f"'{each.node}' (output {each.place}): the other dump lacks it" for each in lacking]
    try:
        for entry, expected in pairs:
            partner = matching.outputs[entry.node, entry.place]
            found = partner.read()
            if (fitted := guessed(found, expected.shape)) is not None:
                row = _judged(entry, expected, fitted, limits)
                if row.failures and (looks := looks + 1) <= _LOOKS:
                    row = replace(row, look=closer_look(expected, fitted))
                rows.append(row)
                continue
            shapes = f"its shape {list(found.shape)} is no layout of {list(expected.shape)}"
            left.append(f"{partner.path.name}: {shapes}")
            # A layout that is unknown here would at least keep the size or change the rank.
            if theirs.exact_names or (found.ndim == expected.ndim and found.size != expected.size):
                rows.append(Row(entry.node, entry.operator, entry.place, UNMEASURED, ("shape",)))
    except NodeError as refusal:
        if not any(row.failures for row in rows):
            raise
        left.append(
            f"all after '{refusal.node}', which refuses the other dump's values: {refusal.cause}"
        )
    return Comparison(rows, left + matching.unmatched)


def _judged(entry: Entry, expected: Array, found: Array, limits: Thresholds) -> Row:
    if expected.dtype == np.int32 and entry.operator in _ACCUMULATING:
        # One input that rounds the other way moves an accumulator by a whole weight.
        limits = replace(limits, rmse=math.inf)
    metrics = measure(expected, found, limits)
    return Row(entry.node, entry.operator, entry.place, metrics, metrics.failures(limits))


def _recomputed(
    executor: Executor,
    reference: Folder,
    matching: Matching,
    stand_ins: Collection[str],
    *,
    isolate: bool,
) -> Iterator[tuple[Entry, Array]]:
    entries = {(entry.node, entry.place): entry for entry in reference.entries}
    if strangers := entries.keys() - executor.keys():
        node_name, place = min(strangers)
        raise OrtOpsError(
            f"the model is not the dumped one: it lacks output {place} of '{node_name}'"
        )
    trusted = {value for name in stand_ins for value in executor.outputs_called(name)}
    recorded: set[ir.Value | None] = set()

    def fitted(entry: Entry | None, like: Any) -> Any:
        found = (
            guessed(entry.read(), like.shape) if entry and isinstance(like, np.ndarray) else None
        )
        with np.errstate(all="ignore"):
            return like if found is None else found.astype(like.dtype)

    def output(node: ir.Node, place: int, computed: Any) -> Any:
        value, entry = node.outputs[place], matching.outputs.get((label(node), place))
        used = fitted(entry, computed) if isolate or value in trusted else computed
        if used is not computed:
            recorded.add(value)
        elif value in trusted:
            raise OrtOpsError(f"the other dump has no tensor that can stand in for '{label(node)}'")
        return used

    def unrecorded_input(node: ir.Node, place: int, array: Any) -> Any:
        missing = isolate and node.inputs[place] not in recorded
        return fitted(matching.inputs.get((label(node), place)), array) if missing else array

    types = {
        value.name: executor.inference.types.get(value) for value in executor.model.graph.inputs
    }
    feeds = {name: read_npy(path) for name, path in reference.inputs.items()}
    for name, array in feeds.items():
        if isinstance(wanted := types.get(name), TensorType):
            feeds[name] = array.astype(wanted.dtype.numpy())
    policy = Policy(input_stand_in=unrecorded_input, stand_in=output)
    for node, place, array, _ in executor.run(feeds, policy):
        key = label(node), place
        if key in entries and key in matching.outputs and node.outputs[place] not in trusted:
            yield entries[key], array
