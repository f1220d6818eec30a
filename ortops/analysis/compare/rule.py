"""Judges each tensor of a dump against a rerun of its nodes from the chip's own inputs."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.causes import NanWeight, NanWeights
from ortops.analysis.accuracy.metrics import is_text
from ortops.analysis.accuracy.noise import is_within_floor, numbers_in
from ortops.analysis.check.check import quietly
from ortops.analysis.compare.as_compiled import AsCompiled
from ortops.analysis.compare.folded import foldable, holds_constant, holds_sums
from ortops.analysis.compare.local_error import Case, Explanation, is_copy
from ortops.analysis.compare.recorded import Recorded
from ortops.analysis.compare.reference import in_shape_of
from ortops.analysis.compare.reruns import Rerunner
from ortops.analysis.tensor_keys import key_of, results_by_key
from ortops.cann.options import Options
from ortops.chip.dump.contents import DumpTensor, FileError, Key
from ortops.chip.dump.matching import INPUT, Matching
from ortops.definition import Array
from ortops.definition.dtypes import HALVES
from ortops.errors import InputError
from ortops.model.graph import label
from ortops.runtime.simulation import UNROUNDED, AsDeclared
from ortops.runtime.stepping.executor import Executor, Policy

_SUMS = "its file holds the sums, which another node divides"


class Judgement(NamedTuple):
    """The verdict on one tensor, with the arrays that it rests on."""

    explanation: Explanation
    found: Array | None
    """The chip's tensor. None if no rerun has its shape."""
    exact: Array | None
    """What its own inputs give, if that was computed."""


class LocalRule:
    """Takes the tensors in graph order. With `isolate`, it reruns even those that agree with the reference."""

    def __init__(
        self,
        executor: Executor,
        reload: Callable[[], ir.Model],
        options: Options,
        feeds: Mapping[str, Any],
        matching: Matching,
        *,
        isolate: bool,
    ) -> None:
        self.graph, self.executor = executor.model.graph, executor
        self._reload, self._options, self.isolate = reload, options, isolate
        self.values = {key_of(x): x for x in self.graph.inputs} | results_by_key(self.graph)
        self._nan_weights = NanWeights(executor)
        self.spoilt_by: dict[Key, NanWeight] = {}
        """The outputs that a weight's NaN reaches."""
        self.rerunner = rerunner = Rerunner(executor)
        self.names = {key: rerunner.names[value] for key, value in self.values.items()}
        types = set(map(executor.inference.dtype, self.values.values()))
        self.has_halves = not types.isdisjoint(HALVES)
        if self.has_halves:  # A rerun must not round where a fused kernel would not.
            rerunner = Rerunner(Executor(reload(), precision=AsDeclared(), reused=True))
        self._matching, self.foldable = matching, foldable(self.graph, matching)
        self._from_readers = self._read_by_nodes(matching) if isolate else {}
        matching.outputs |= {key: [x] for key, x in self._from_readers.items()}
        tensors = {key: copies[0] for key, copies in matching.outputs.items() if key in self.names}
        self.recorded = Recorded(
            rerunner, feeds, {self.names[key]: x for key, x in tensors.items()}
        )
        self.recorded.in_bfloat16 = ir.DataType.BFLOAT16 in types or "bf16" in options.mode

    def _read_by_nodes(self, matching: Matching) -> dict[Key, DumpTensor]:
        """The results that only their readers have dumped. They are judged like any other."""
        found = (
            (key, matching.inputs.get((label(node), place)))
            for key, value in self.values.items()
            if key[1] != INPUT and key not in matching.outputs and value in self.rerunner.computed
            for node, place in value.uses()
        )
        return {key: tensor for key, tensor in found if tensor}

    def _is_earlier(self, name: str, found: Array | None) -> bool:
        """Whether a reader's input is another tensor, by its shape or its values, as a fused node's is."""
        group = self.recorded.rerunner.group(name, self.recorded)
        sources = (self.recorded.read(self.recorded.rerunner.names[x]) for x in group.sources)
        return found is None or any(
            np.shape(x) == found.shape and is_copy(x, found) for x in sources
        )

    @functools.cached_property
    def compiled(self) -> AsCompiled | None:
        """The model as compiled. None for a model that cannot be simulated."""
        try:
            with quietly():
                return AsCompiled(
                    self._reload(),
                    self._options,
                    self.recorded.feeds,
                    self.executor.inference.cache,
                )
        except InputError:
            return None

    @functools.cached_property
    def unrounded_outputs(self) -> dict[str, Any]:
        """Those of a model with 16-bit floats if it is computed in float32, as `precision` takes them."""
        recorded = self.recorded
        with suppress(InputError):
            return recorded.rerunner.executor.outputs(recorded.feeds, Policy(roundings=UNROUNDED))
        return {}

    def hands_on(self, key: Key, expected: Array) -> bool:
        """Give a product's files to the node behind it, if they hold that node's result."""
        files, name = self._matching.outputs, self.names.get(key, "")
        if (after := self.foldable.get(key)) is None or name not in self.recorded.rerunner.values:
            return False
        self.recorded.reach(name)
        with suppress(FileError):
            found = in_shape_of(files[key][0], expected)
            if holds_constant(self.recorded, name, self.names[after], found):
                if self._from_readers.pop(after, None):
                    del files[after]
                self._matching.put_first(after, files.pop(key))
                return True
        return False

    def judge(
        self, key: Key, tensor: DumpTensor, expected: Array, found: Array | None
    ) -> Judgement:
        """Finds what explains one tensor.

        `found` is the tensor in the shape of the reference, if it fits that.
        """
        name, recorded = self.names[key], self.recorded
        if name not in recorded.rerunner.values:
            return Judgement(Explanation("unjudged", why="it lies in a function"), found, None)
        recorded.reach(name)
        if key in self._from_readers and self._is_earlier(name, found):
            return Judgement(Explanation("unjudged", why="the other dump lacks it"), None, None)
        value = self.values[key]
        is_output = value.graph is self.graph and value.is_graph_output()
        if is_output and (weight := self._nan_weights.behind(value, expected, recorded.feeds)):
            self.spoilt_by[key] = weight
        numbers = numbers_in(expected, quantised=False)
        if key[1] == INPUT:
            is_same = found is not None and is_copy(expected, found)
            judged = Judgement(Explanation("right" if is_same else "unexplained"), found, None)
        elif not self.isolate and found is not None and is_within_floor(expected, found, numbers):
            judged = Judgement(Explanation("right"), found, None)
        else:
            case = Case(name, tensor, recorded, lambda: self.compiled, found)
            explanation = case.explained()
            exact = case.exact if explanation.nodes else None
            is_wrong = explanation.kind == "unexplained" and not is_output
            if is_wrong and found is not None and holds_sums(value.producer(), found, case.exact):
                return Judgement(Explanation("unjudged", why=_SUMS), None, None)
            judged = Judgement(explanation, case.found if explanation.nodes else found, exact)
        self._record(name, tensor, judged, expected)
        return judged

    def _record(self, name: str, tensor: DumpTensor, judged: Judgement, expected: Array) -> None:
        found = judged.found
        if found is None and tensor.kind != "result":  # Of another shape, which its readers share.
            found = tensor.array
        if found is not None and is_text(found) == is_text(expected):
            self.recorded.add(name, tensor, found, expected)
            if judged.explanation.kind in ("overflow", "misread", "unexplained", "unjudged"):
                self.recorded.spoil(name, found)
