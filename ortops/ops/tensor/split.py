"""GE's Split."""

import numpy as np

from ortops.definition import Array, Builder, DataType, Operator, TensorType, Value, operator
from ortops.definition.dims import Dim, between, ceil_div, exact_div, known, require
from ortops.definition.dtypes import INDICES
from ortops.definition.notes import Notes, error, warning
from ortops.ops.checks import at_least, rank_within


@operator(domain="ortops")
class Split(Operator):
    """Cut `x` into `num_split` equal pieces along the axis that the first input names.

    This is TensorFlow's Split. The axis is an int32 or int64 scalar, or has shape [1], and need not
    be constant. Unlike in the standard Split, uneven pieces are an error.
    """

    source = "CANN `ops-math`, `conversion/split`"
    outputs = ("*pieces",)
    moves_data = True

    num_split: int

    def infer(self, split_dim: TensorType, x: TensorType) -> list[TensorType]:
        count, listed = self.num_split, len(self.site.declared)
        at_least(1, count, "num_split is {}")
        require(listed == count, "found {} outputs, expected num_split = {}", listed, count)
        split_dim.require_dtype(INDICES)
        rank_within(0, 1, split_dim)
        (axis,) = split_dim.elements(1)
        length = piece_length(x, axis, count)
        if x.shape is None or known(axis):
            return [x.with_extent(axis, length)] * count
        # Any axis may be the one that is cut. If there is just one, it must be.
        shape = [between(ceil_div(d, count), d // count if x.rank == 1 else d) for d in x.shape]
        return [TensorType(x.dtype, shape)] * count

    def on_cann(self, split_dim: TensorType, x: TensorType) -> Notes:
        if split_dim.dtype == DataType.INT64:
            yield warning("only the Ascend 950 takes an int64 split_dim", "make it int32")
        if x.dtype == DataType.STRING:
            yield error("x has type string; GE takes numbers and bool", "use the standard Split")

    def compute(self, split_dim: Array, x: Array) -> list[Array]:
        return np.split(x, self.num_split, split_dim.item())

    def decompose(self, g: Builder, split_dim: Value, x: Value) -> list[Value]:
        (axis,) = split_dim.elements(1)
        return pieces(g, x, axis, self.num_split)


def pieces(g: Builder, x: Value, axis: Dim, count: int) -> list[Value]:
    length = piece_length(x, axis, count)
    if known(axis):
        return g.split(x, axis, [length] * count)
    return [g.Slice(x, [i * length], [(i + 1) * length], [axis]) for i in range(count)]


def piece_length(x: TensorType, axis: Dim, count: Dim) -> Dim:
    """The extent of each of `count` equal pieces of an axis."""
    extent = x.extent(axis)
    message = f"axis {{}} of {x.name} has extent {{}}, expected a multiple of {{}}"
    return exact_div(extent, count, message, axis, extent, count)
