"""Which nodes meet numbers that float16 cannot hold."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.analysis.accuracy.metrics import LARGEST
from ortops.analysis.accuracy.outputs import MASK
from ortops.cann.kernels.fusion import Unit
from ortops.cann.precision.assign import Assignment, Chooser
from ortops.definition import Array
from ortops.definition.nesting import subgraphs

FaultKind = Literal["overflow", "underflow", "integers"]

_NORMAL, _VANISHING, _WHOLE = 2.0**-14, 2.0**-25, 2048.0
_DIVISORS = {"Div": 1, "Log": 0, "Reciprocal": 0, "Sqrt": 0}
# A fault follows only from one that is as grave: a rounded integer is off by 0.05% at the most.
_GRAVITY = {"integers": 1, "underflow": 2, "overflow": 2}


@dataclass(frozen=True)
class RangeFault:
    """A node whose numbers are too large or too small for float16."""

    node: str
    operator: str
    kind: FaultKind
    value: float
    """The largest magnitude in float32, or for a divisor the smallest."""
    what: str
    follows: bool
    """Whether it is the consequence of an earlier fault."""


@dataclass
class TensorStats:
    """The range of one tensor, over all samples."""

    largest: float = 0.0
    """Magnitude, leaving out masks and NaN."""
    smallest: float = np.inf
    """Magnitude other than 0, if the tensor is a divisor."""
    variance: float = 0.0
    """The largest that a LayerNormalization finds in it."""
    masks: bool = False
    loses_integers: bool = False

    def see(self, value: ir.Value, x: Array) -> None:
        x = x.astype(np.float32, copy=False)
        low, high = float(x.min()), float(x.max())
        if not (low > MASK and high == high):
            self.masks, ordinary = True, x[x > MASK]
            low, high = float(ordinary.min(initial=0)), float(ordinary.max(initial=0))
        self.largest = max(self.largest, -low, high)
        if _WHOLE < max(-low, high) <= LARGEST and high.is_integer() and (x == np.rint(x)).all():
            self.loses_integers |= bool((x != x.astype(np.float16)).any())
        for node, place in value.uses():
            if _DIVISORS.get(node.op_type) == place:
                self.smallest = min(self.smallest, float(np.abs(x[x != 0]).min(initial=np.inf)))
            elif (node.op_type, place) == ("LayerNormalization", 0):
                axes = tuple(range((node.attributes.get_int("axis", -1) or 0) % x.ndim, x.ndim))
                self.variance = max(self.variance, float(x.var(axes, np.float64).max()))


class StatsByTensor(defaultdict[ir.Value, TensorStats]):
    """The extremes of each tensor over all samples."""

    def __init__(self, chooser: Chooser) -> None:
        super().__init__(TensorStats)
        self._chooser = chooser

    def see(self, value: ir.Value, array: Any) -> None:
        if self._chooser.declared_dtype(value) and np.size(array):
            with np.errstate(all="ignore"):
                self[value].see(value, np.asarray(array))


class RangeFaults:
    """The nodes whose numbers leave the narrow type, found from the ranges in float32 and in a simulation."""

    def __init__(
        self, chooser: Chooser, choice: Assignment, true: StatsByTensor, simulated: StatsByTensor
    ) -> None:
        self._chooser, self._true, self._simulated = chooser, true, simulated
        self.found: list[RangeFault] = []
        self.touching: dict[FaultKind, dict[ir.Value, list[Unit]]] = defaultdict(
            lambda: defaultdict(list)
        )
        """Each troubled tensor, with the units that narrow it."""
        self.clamping: set[Unit] = set()
        """The units that read a constant which is too large."""
        self._tainted: dict[ir.Value | None, int] = {}
        for node, unit in chooser.units.items():
            types = choice.types.get(unit)
            if node.op_type == "Cast" and chooser.declared_dtype(node.outputs[0]):
                types = (DataType.FLOAT, chooser.declared_dtype(node.outputs[0]) or DataType.FLOAT)
            found = list(self._of(node, unit, types)) if types else []
            self.found += {each.kind: each for each in reversed(found)}.values()
            harms = [*(_GRAVITY[each.kind] for each in found), *map(self._harm, node.inputs)]
            self._tainted |= dict.fromkeys(node.outputs, max(harms, default=0))

    def _harm(self, value: ir.Value | None) -> int:
        """The gravity of the worst fault before it. The result of an If is that of its branches."""
        node, harm = value.producer() if value else None, self._tainted.get(value, 0)
        if value is None or node is None or node.op_type != "If":
            return harm
        ends = (body.outputs[value.index() or 0] for body in subgraphs(node))
        return max([harm, *map(self._harm, ends)])

    def _of(
        self, node: ir.Node, unit: Unit, types: tuple[DataType, DataType]
    ) -> Iterator[RangeFault]:
        ports = [
            (x, types[0], "input") for x in node.inputs if node.op_type not in ("Shape", "Size")
        ]
        ports += [(y, types[1], "result") for y in node.outputs]
        fault = functools.partial(RangeFault, self._chooser.names[node], node.op_type)
        inherited = 0
        for value, dtype, side in ports:
            if value is None or value not in self._true:
                continue
            if value in unit.wide or dtype != DataType.FLOAT16:  # bfloat16 has float32's range.
                continue
            for kind, number, what in self._out_of_range(node, value):
                known = value in self.touching[kind]
                self.touching[kind][value].append(unit)
                if kind == "overflow" and self._chooser.is_constant(value):
                    self.clamping.add(unit)
                if not known:
                    harm = inherited if side == "result" else self._harm(value)
                    subject = "its result" if side == "result" else self._called(value)
                    yield fault(kind, number, f"{subject} {what}", harm >= _GRAVITY[kind])
                if known or side == "input":
                    inherited = max(inherited, _GRAVITY[kind])
        for y in node.outputs:
            true, seen = self._true.get(y), self._simulated.get(y)
            if true and seen and not true.masks and true.largest < LARGEST and y not in unit.wide:
                narrowed = types[1] == DataType.FLOAT16
                if narrowed and (seen.largest >= LARGEST or seen.masks):
                    follows = any(map(self._harm, node.inputs))
                    what = "its result overflows, though it fits in the float32 run"
                    yield fault("overflow", true.largest, what, follows)

    def _out_of_range(
        self, node: ir.Node, value: ir.Value
    ) -> Iterator[tuple[FaultKind, float, str]]:
        span, constant = self._span(node, value), self._chooser.is_constant(value)
        is_normalised = node.op_type == "LayerNormalization" and value is node.inputs[0]
        if span.largest > LARGEST:
            yield "overflow", span.largest, "is clamped" if constant else "overflows"
        elif span.variance > LARGEST and is_normalised:
            yield "overflow", span.variance, "has a variance that overflows"
        if 0 < span.largest < (_VANISHING if constant else _NORMAL):
            what = "becomes 0" if span.largest < _VANISHING else "is subnormal throughout"
            yield "underflow", span.largest, what
        elif span.smallest < _NORMAL:
            what = "is subnormal or 0 in places, and is divided by or rooted"
            yield "underflow", span.smallest, what
        if span.loses_integers and not constant:
            yield "integers", span.largest, "holds integers above 2048"

    def _span(self, node: ir.Node, value: ir.Value) -> TensorStats:
        """The range of a tensor. That of a Conv's weights has the norm after it folded in."""
        scales = self._chooser.units[node].weight_scales
        folded = scales and node.op_type == "Conv" and value is node.inputs[1]
        if not folded or (weights := self._chooser.constants.of(value)) is None:
            return self._true[value]
        sizes = np.abs(weights).reshape(len(weights), -1).max(1, initial=0)
        return TensorStats(float(np.abs(sizes * np.array(scales)).max()))

    def _called(self, value: ir.Value) -> str:
        kind = "the constant" if self._chooser.is_constant(value) else "its input"
        return f"{kind} '{value.name}'"
