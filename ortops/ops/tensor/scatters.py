"""Operators that write into a copy of a tensor. No index wraps."""

import math

from ortops.definition import Builder, DataType, Dim, Formula, TensorType, Value, operator
from ortops.definition.dims import agree, equal, is_equal, known, require
from ortops.definition.dtypes import INDICES, NUMBERS
from ortops.definition.notes import NPU_OPSETS, opsets
from ortops.ops.checks import at_least, has_shape, not_empty, rank_within, result
from ortops.ops.indices import choice, comparable, count_to, in_range, wide
from ortops.ops.reshaping import reshaped

_TYPES = (*NUMBERS, DataType.BOOL)


def _written(g: Builder, x: Value, places: Value, updates: Value) -> Value:
    """ScatterND, unless two updates disagree on a place. Which would win on the chip is unknown."""
    y = g.ScatterND(x, places, updates)
    found, wanted = comparable(g, g.GatherND(y, places)), comparable(g, updates)
    same = (found == wanted) | ((found != found) & (wanted != wanted))
    g.check(same, "indices names a place twice with different values, and which wins is unknown")
    return y


@operator(domain="npu", also=["NPUScatterOP"])
class NPUScatter(Formula):
    """`x` with one element replaced in each line along `dim`. This is not `torch.scatter`.

    `indices` and `updates` have the shape of `x` without that axis.
    """

    source = "CANN `ops-nn`, `npu_scatter_onnx_plugin.cpp`"
    confidence = "likely"
    cann_opsets = NPU_OPSETS
    unparsed_spellings = ("NPUScatterOP",)

    dim: int

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        x.require_dtype(_TYPES)
        x.extent(self.dim)
        indices.require_dtype(INDICES)
        updates.require_like(TensorType(x.dtype, indices.shape, name=indices.name))
        if x.shape is not None:
            axis = self.dim % len(x.shape)
            indices.require_shape([*x.shape[:axis], *x.shape[axis + 1 :]])
        return TensorType(x.dtype, x.shape)

    def decompose(self, g: Builder, x: Value, indices: Value, updates: Value) -> Value:
        if x.shape is None:
            axis = self.dim + x.rank * int(self.dim < 0)
            fits = has_shape(g, indices, [g.Shape(x)[:axis], g.Shape(x)[axis + 1 :]])
            g.check(g.tensor(fits), "indices does not have the shape of x without the axis dim")
        places = g.Unsqueeze(in_range(g, indices, x.extent(self.dim)), axes=[self.dim])
        return g.ScatterElements(x, places, g.Unsqueeze(updates, axes=[self.dim]), axis=self.dim)


@operator(domain="npu")
class NPUScatterNdUpdate(Formula):
    """ScatterND. An index that comes twice with different updates is refused."""

    source = "CANN `ops-nn`, `index/scatter_nd_update`"

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        x.require_dtype(_TYPES)
        updates.require_dtype([x.dtype])
        indices.require_dtype(INDICES)
        at_least(2, indices.rank, "indices has rank {}")
        depth, message = indices.extent(-1), "an index has {} entries, expected 1 to {}"
        require((depth > 0) & (depth <= x.rank), message, depth, x.rank)
        if x.shape is not None and indices.shape is not None and known(depth):
            updates.require_shape([*indices.shape[:-1], *x.shape[depth:]])
        return TensorType(x.dtype, x.shape)

    def decompose(self, g: Builder, x: Value, indices: Value, updates: Value) -> Value:
        depth = indices.extent(-1)
        if not known(x.rank, indices.rank, depth):
            fits = has_shape(g, updates, [g.Shape(indices)[:-1], g.Shape(x)[depth:]])
            g.check(g.tensor(fits), "updates does not have a slice of x for each index")
        return _written(g, x, in_range(g, indices, g.Shape(x)[:depth]), updates)


@operator()
class SparseToDense(Formula):
    """TensorFlow's operator: `default_value`, but `values` at `indices`.

    `validate_indices` requires them to rise strictly. An index that comes twice with different values
    is always refused.
    """

    source = "CANN `ops-nn`, `index/sparse_to_dense`"
    cann_opsets = {"": opsets(8, 18)}

    validate_indices: bool = False

    def _extents(self, output_shape: TensorType) -> tuple[Dim, ...]:
        (rank,) = output_shape.dims(1)
        require(known(rank), "the length of output_shape is unknown; declare it")
        at_least(1, rank, "output_shape has {} entries")
        return output_shape.elements(int(rank))

    def infer(
        self,
        indices: TensorType,
        output_shape: TensorType,
        values: TensorType,
        default_value: TensorType,
    ) -> TensorType:
        indices.require_dtype(INDICES)
        output_shape.require_dtype(INDICES)
        values.require_dtype(_TYPES)
        default_value.require_dtype([values.dtype])
        agree(default_value.size, 1, "the size of default_value")
        for extent in (shape := self._extents(output_shape)):
            at_least(0, extent, "output_shape has the entry {}")
        require((indices.rank <= 2) & (values.rank <= 1), "indices or values has too many axes")
        if len(shape) > 1 or indices.rank == 2:
            agree(indices.dims(2)[1], len(shape), "the length of an index")
        count, message = indices.size // len(shape), "found {} values, expected a scalar or {}"
        require(equal(values.rank, 0) | equal(values.size, count), message, values.size, count)
        return result(values.dtype, shape)

    def decompose(
        self, g: Builder, indices: Value, output_shape: Value, values: Value, default_value: Value
    ) -> Value:
        shape = self._extents(output_shape)
        places = g.Reshape(wide(g, indices), [-1, len(shape)])
        places = in_range(g, places, g.tensor(list(shape)), "indices")
        flat = sum(places[:, axis] * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        assert isinstance(flat, Value)
        if self.validate_indices:
            message = "indices does not rise strictly, as validate_indices asks"
            g.check(flat[:-1] < flat[1:], message)
        start = g.Expand(g.Reshape(default_value, [1]), [math.prod(shape)])
        y = _written(g, start, flat[:, None], g.Expand(values, g.Shape(flat)))
        return reshaped(g, y, shape)


@operator(domain="npu")
class NPUMaskedFillRange(Formula):
    """For each round r in turn, sets `x[b, ..., start[r, b] : end[r, b]]` to `value[r]`.

    Rows beyond the columns of `start` stay as they are. Huawei's sources disagree on axes other than
    the last, and on several columns for a vector, so those are refused.
    """

    source = "op-plugin, `test_masked_fill_range.py`"
    signature = "number[...], index[r, b], index[r, b], number[r] -> number[...]"

    axis: int = -1

    def infer(self, x: TensorType, start: TensorType, *others: TensorType) -> list[TensorType]:
        rank_within(1, 3, x)
        message = "axis is {}, expected the last: Huawei's sources disagree on the others"
        require(equal(self.axis, -1) | equal(self.axis, x.rank - 1), message, self.axis)
        message = "start has {} columns, expected 1 for a vector"
        require((x.rank > 1) | equal(start.dims(2)[1], 1), message, start.extent(1))
        not_empty(x)
        return list(super().infer(x, start, *others))

    def decompose(self, g: Builder, x: Value, start: Value, end: Value, value: Value) -> Value:
        rows = x.extent(0) + (1 - x.extent(0)) * is_equal(x.rank, 1)
        places = count_to(g, x.extent(-1))
        nothing = g.Expand([0], [start.extent(0), rows])
        low, high = (
            g.Concat(wide(g, each), nothing, axis=1)[:, :rows, None, None] for each in (start, end)
        )

        def step(trip: Value, y: Value) -> list[Value]:
            return [choice(g, ~(places < low[trip]) & (places < high[trip]), value[trip], y)]

        (y,) = g.loop(start.extent(0), step, g.Reshape(x, [rows, -1, x.extent(-1)]))
        return g.Reshape(y, g.Shape(x))
