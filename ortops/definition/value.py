"""A tensor inside a decomposition. Python's operators on it add nodes."""

from __future__ import annotations

from dataclasses import dataclass
from types import EllipsisType, NoneType
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from ortops.definition.dims import INT64_MAX
from ortops.definition.tensor_type import TensorType
from ortops.errors import DefinitionError

if TYPE_CHECKING:
    from ortops.definition.builder import Builder

_TWO_STEPS = (
    "an index has two tensors, or a tensor and a number apart; index in two steps, as in x[0][:, i]"
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Value(TensorType):
    """A tensor in a graph that a Builder is making."""

    graph: Builder
    handle: ir.Value
    optional: bool = False
    """Whether this is an input that a node may leave out."""

    # NumPy and SymPy on the left of an operator then leave the work to the methods below.
    __array_ufunc__ = None
    _op_priority = 100.0

    @property
    def known_as(self) -> TensorType:
        return TensorType(self.dtype, self.shape, self.values, self.constant, self.name)

    def __bool__(self) -> bool:
        if self.optional:
            return True
        raise TypeError(
            "a value has no truth before the run; choose elements with g.Where, or test `is None`"
        )

    def __getitem__(self, key: Any) -> Value:
        """Index as in NumPy, with numbers, extents, slices, None, `...` and one tensor of indices."""
        entries = key if isinstance(key, tuple) else (key,)
        _require_plain_indexing(self.graph, entries)
        cut = next((i for i, each in enumerate(entries) if each is ...), len(entries))
        y, g = self, self.graph
        # From the inside out, so that no step moves an axis that a later one names.
        for side, own in ((1, entries[:cut]), (-1, entries[:cut:-1])):
            for place, entry in reversed(list(enumerate(own))):
                before = sum(each is not None for each in own[:place])
                axis = before if side == 1 else -1 - before
                if entry is None:
                    y = g.Unsqueeze(y, axes=[axis])
                elif not isinstance(entry, slice):
                    y = g.Gather(y, entry, axis=axis)
                elif any(each is not None for each in (entry.start, entry.stop, entry.step)):
                    y = y._sliced(entry, axis)
        return y

    def _sliced(self, part: slice, axis: int) -> Value:
        start, stop, step = part.start, part.stop, part.step or 1
        if step < 0 and not (start is None or (isinstance(start, int) and start >= -1)):
            # Going backward from before the first element, ONNX would take that element.
            mirrored = slice(-1 - start, None if stop is None else -1 - stop, -step)
            return self._sliced(slice(None, None, -1), axis)._sliced(mirrored, axis)
        far = (0, INT64_MAX) if step > 0 else (-1, -INT64_MAX)
        start, stop = (
            self.graph.Reshape(end, [1])
            if isinstance(end, Value)
            else [usual if end is None else end]
            for end, usual in zip((start, stop), far, strict=True)
        )
        steps = part.step and [part.step]
        return self.graph.Slice(self, starts=start, ends=stop, axes=[axis], steps=steps)

    def __abs__(self) -> Value:
        return self.graph.Abs(self)

    def __add__(self, other: Any) -> Value:
        return self if _is(other, 0) else self.graph.Add(self, other)

    def __sub__(self, other: Any) -> Value:
        return self if _is(other, 0) else self.graph.Sub(self, other)

    def __rsub__(self, other: Any) -> Value:
        return self.graph.Sub(other, self)

    def __mul__(self, other: Any) -> Value:
        return self if _is(other, 1) else self.graph.Mul(self, other)

    def __truediv__(self, other: Any) -> Value:
        return self.graph.Div(self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return self.graph.Div(other, self)

    def __floordiv__(self, other: Any) -> Value:
        if _is(other, 1):
            return self
        # ONNX's integer Div rounds toward zero, but its Mod takes the sign of the divisor.
        rest, g = self % other, self.graph
        # Shape rules follow the short form, but in a narrower type its difference may overflow.
        if self.dtype == ir.DataType.INT64:
            return g.Div(self - rest, other)
        quotient = g.Div(self, other)
        return quotient - abs(g.Div(self - quotient * other - rest, other))

    def __rfloordiv__(self, other: Any) -> Value:
        return self.graph.tensor(other, self.dtype) // self

    def __mod__(self, other: Any) -> Value:
        return self.graph.Mod(self, other)

    def __rmod__(self, other: Any) -> Value:
        return self.graph.Mod(other, self)

    def __neg__(self) -> Value:
        return self.graph.Neg(self)

    def __matmul__(self, other: Any) -> Value:
        return self.graph.MatMul(self, other)

    def __lt__(self, other: Any) -> Value:
        return self.graph.Less(self, other)

    def __gt__(self, other: Any) -> Value:
        return self.graph.Greater(self, other)

    def __le__(self, other: Any) -> Value:
        g = self.graph
        return g.LessOrEqual(self, other) if g.opset >= 12 else (self < other) | (self == other)

    def __ge__(self, other: Any) -> Value:
        g = self.graph
        return g.GreaterOrEqual(self, other) if g.opset >= 12 else (self > other) | (self == other)

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else self.graph.Equal(self, other)

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else ~(self == other)

    def __and__(self, other: Any) -> Value:
        return self.graph.And(self, other)

    def __or__(self, other: Any) -> Value:
        return self.graph.Or(self, other)

    def __invert__(self) -> Value:
        return self.graph.Not(self)

    __hash__ = object.__hash__
    __iter__ = None  # Indexing never ends, so Python must not iterate by it.
    __radd__ = __add__
    __rmul__ = __mul__
    __rand__ = __and__
    __ror__ = __or__


def _require_plain_indexing(g: Builder, entries: tuple[Any, ...]) -> None:
    """Refuse the keys for which NumPy pairs indices, or moves their axes. The run may have to tell a scalar."""
    picks = [
        at for at, x in enumerate(entries) if not isinstance(x, slice | NoneType | EllipsisType)
    ]
    certain, possible = 0, list[tuple[Value, int]]()
    for count, at in enumerate(picks):
        # One tensor is fine if the numbers stand beside it, or if nothing but numbers comes before it.
        weight = 1 if count == at or picks[-1] - picks[0] < len(picks) else 2
        if not isinstance(x := entries[at], Value):
            certain += weight * (np.ndim(x) > 0)
        elif (tensor := ir.convenience.get_const_tensor(x.handle)) is not None:
            certain += weight * bool(len(tensor.shape))
        elif x.shape is None:
            possible.append((x, weight))
        else:
            certain += weight * bool(x.shape)
    if certain > 1:
        raise DefinitionError(_TWO_STEPS)
    if certain + sum(weight for _, weight in possible) > 1:
        counts = (g.Where(g.Size(g.Shape(x)) > 0, g.constant(n), 0) for x, n in possible)
        g.check(sum(counts, g.constant(certain)) < 2, _TWO_STEPS)


def _is(operand: object, number: int) -> bool:
    return type(operand) is int and operand == number
