"""Runs a rewritten model beside its original, and holds it to that at each anchor."""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.outputs import Tolerance
from ortops.analysis.samples import Feeds
from ortops.cann.anchors import Anchor
from ortops.definition import Array
from ortops.errors import InputError
from ortops.runtime.stepping.executor import Executor, Policy, pin_seeds

_NEAR_TIE = 0.02
_SUMS = Tolerance(1e-3, 1e-3, unit=0)
_RESULT = Tolerance(0.05, 0.5)
"""A kernel of ONNX Runtime may round its input where its formula does not."""


class Deviation(InputError):
    """The rewritten model differs by more than rounding, or at an anchor a tie, explains."""


class AnchoredRuns:
    """A rewritten model and its original, run node by node."""

    def __init__(self, original: ir.Model, fixed: ir.Model, anchors: list[Anchor]) -> None:
        for model in (original, fixed):
            pin_seeds(model)
        self._original, self._fixed = Executor(original, reused=True), Executor(fixed, reused=True)
        self._anchors = defaultdict(list)
        for each in anchors:
            self._anchors[each.name].append(each)

    def outputs(self, feeds: Feeds) -> tuple[list[Any], list[Any]]:
        """Those of the original, and of the rewritten model."""
        anchors = [each for own in self._anchors.values() for each in own]
        wanted, sources = {each.original for each in anchors}, {each.source for each in anchors}
        true, floats = dict(feeds), dict(feeds)

        def note(node: ir.Node, place: int, y: Any) -> Any:
            if (name := node.outputs[place].name or "") in wanted:
                true[name] = y
            return y

        def hold(node: ir.Node, place: int, y: Any) -> Any:
            for anchor in self._anchors.get(name := node.outputs[place].name or "", ()):
                if anchor.kind == "dynamic":
                    y = _by_own_range(y)
                elif anchor.original in true:
                    y = _held(anchor, y, true[anchor.original], floats.get(anchor.source))
            if name in sources:
                floats[name] = y
            return y

        return _outputs(self._original, feeds, note), _outputs(self._fixed, feeds, hold)


def _outputs(executor: Executor, feeds: Feeds, swap: Any) -> list[Any]:
    ends = list(executor.model.graph.outputs)
    run = executor.run(feeds, Policy(stand_in=swap, keep=set(ends), enters_branches=True))
    return list(map(run.finished().array, ends))


def _by_own_range(x: Array) -> Array:
    """The tensor as DynamicQuantizeLinear rounds it."""
    low, high = x.min(initial=0), x.max(initial=0)
    step = (high - low) / np.float32(255) if high > low else np.float32(1)
    zero = np.rint(np.clip(-low / step, 0, 255))
    return np.asarray((np.clip(np.rint(x / step) + zero, 0, 255) - zero) * step)


def _held(anchor: Anchor, found: Array, true: Array, source: Array | None) -> Array:
    """The original's value in the form of `found`, if that is as near to it as it must be."""
    if (grid := anchor.grid) is None or found.shape != true.shape:
        tolerance = _SUMS if anchor.kind == "sums" else _RESULT
        if (error := tolerance.error(anchor.original, true, found)).failures:
            raise Deviation(error.detail)
        return true
    steps = true.astype(np.float32) - grid.zero
    if anchor.kind == "unrounded":
        ends = (grid.dtype.min - grid.zero, grid.dtype.max - grid.zero)
        wrong = np.abs((found / np.float32(grid.step)).clip(*ends) - steps) > 0.5 + _slack(found)
        result = (steps * grid.step).astype(found.dtype)
    else:
        shift = grid.shift if found.dtype != true.dtype else 0
        result = (true.astype(np.int16) + shift).astype(found.dtype)
        apart = np.abs(found.astype(np.int16) - result)
        wrong = apart > 1
        if source is not None:
            off_tie = np.abs(source / np.float32(grid.step) - steps) > 0.5 + _slack(source)
            wrong |= (apart > 0) & off_tie
    if wrong.any():
        raise Deviation(
            f"'{anchor.original}' is off in {wrong.sum():,} of {wrong.size:,} elements that lie on no tie"
        )
    return np.asarray(result)


def _slack(x: Array) -> float:
    """How far from a tie, in steps, the errors of a float type reach."""
    return max(_NEAR_TIE, 512 * float(np.finfo(x.dtype).eps))
