"""Quantisation with scales that differ from row to row."""

from typing import ClassVar

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import Dim, agree, require
from ortops.definition.dtypes import INDICES
from ortops.definition.notes import NPU_OPSETS, Notes, error, opsets
from ortops.ops.checks import at_least, not_empty, one_float_type, supported
from ortops.ops.indices import count_to, wide
from ortops.ops.quant.rounding import cann_type, saturated

_BAD_GROUPS = "group_index must not fall, start below 0, or end anywhere but at the number of rows"


def _groups(g: Builder, group_index: Value, rows: Dim) -> Value:
    """The group of each row, from where each group ends."""
    ends = wide(g, group_index)
    bounds = g.Concat([0], ends, axis=0)
    rising, whole = ~(ends < g.Slice(bounds, [0], [-1])), g.Gather(bounds, [-1]) == rows
    ends = g.checked(ends, g.Concat(rising, whole, axis=0), _BAD_GROUPS)
    passed = ~(count_to(g, rows)[:, None] < ends)
    return g.ReduceSum(wide(g, passed), axes=[1], keepdims=0)


@operator(domain="npu")
class NPUDynamicQuant(Formula):
    """Quantise each row of `x * smooth_scales` to int8, with `scale = max|row| / 127`.

    With `group_index`, which holds where each group of rows ends, `smooth_scales` has a row for each
    group. A row whose scale is 0 gives 0; upstream divides by zero there. INT4 is refused.
    """

    source = "CANN `ops-nn`, `quant/dynamic_quant`"
    outputs: ClassVar[tuple[str, ...]] = ("y", "scale")
    cann_opsets = NPU_OPSETS

    dst_type: int = 2

    def infer(
        self,
        x: TensorType,
        smooth_scales: TensorType | None = None,
        group_index: TensorType | None = None,
    ) -> list[TensorType]:
        one_float_type(x, smooth_scales)
        message = f"dst_type is {self.dst_type}, expected 2 (int8): INT4 is not supported"
        supported(self.dst_type == 2, message)
        at_least(2, x.rank, "x has rank {}")
        at_least(1, x.extent(-1), "a row of x has {} elements")
        require(bool(smooth_scales or not group_index), "group_index needs smooth_scales")
        if group_index:
            group_index.require_dtype(INDICES)
        if smooth_scales:
            groups = group_index.dims(1) if group_index else ()
            smooth_scales.require_shape([*groups, x.extent(-1)])
        by_row = TensorType(DataType.FLOAT, x.shape and x.shape[:-1])
        return [TensorType(DataType.INT8, x.shape), *[by_row] * (len(self.outputs) - 1)]

    def decompose(
        self,
        g: Builder,
        x: Value,
        smooth_scales: Value | None = None,
        group_index: Value | None = None,
    ) -> list[Value]:
        if smooth_scales and group_index:
            groups = _groups(g, group_index, x.size // x.extent(-1))
            smooth_scales = g.reshape(g.Gather(smooth_scales, groups), [g.Shape(x)])
        u = x if smooth_scales is None else x * smooth_scales
        scale, *offset = self._range(g, u)
        flat = scale == 0.0
        # `u * 0` is 0, but keeps a NaN that the reduction may have passed over.
        y = saturated(g, g.Where(flat, u * 0.0, u / scale + sum(offset)), DataType.INT8)
        by_row = (scale, *(g.Where(flat, 0.0, each) for each in offset))
        return [y, *(g.Squeeze(each, axes=[-1]) for each in by_row)]

    def _range(self, g: Builder, u: Value) -> list[Value]:
        return [g.ReduceMax(g.Abs(u), axes=[-1]) / 127.0]


@operator(domain="npu")
class NPUDynamicQuantV2(NPUDynamicQuant):
    """NPUDynamicQuant over the whole range of each row.

    `scale = (max - min) / 255` and `offset = 127 - max / scale`, which is not rounded.
    """

    source = "CANN `ops-nn`, `quant/dynamic_quant_v2`"
    outputs = ("y", "scale", "offset")

    def _range(self, g: Builder, u: Value) -> list[Value]:
        most = g.ReduceMax(u, axes=[-1])
        scale = (most - g.ReduceMin(u, axes=[-1])) / 255.0
        return [scale, 127.0 - most / scale]


@operator(domain="npu")
class NPUGroupQuant(Formula):
    """`x * scale[group] + offset`, rounded and clamped to int8, or with `dst_type` 4 to uint8.

    `group_index` holds where each group of rows ends. INT4 is refused.
    """

    source = "CANN `ops-nn`, `quant/group_quant`"
    cann_opsets = {"npu": opsets(1, 1), "": opsets(8, 18)}

    dst_type: int = 2

    def infer(
        self,
        x: TensorType,
        scale: TensorType,
        group_index: TensorType,
        offset: TensorType | None = None,
    ) -> TensorType:
        one_float_type(x)
        one_float_type(scale, offset)
        group_index.require_dtype(INDICES)
        scale.require_shape([*group_index.dims(1), x.dims(2)[1]])
        not_empty(scale)
        if offset:
            agree(offset.size, 1, "the size of offset")
        return TensorType(cann_type("dst_type", self.dst_type, 2, 4), x.dims(2))

    def on_cann(self, *inputs: TensorType | None) -> Notes:
        if self.dst_type != 2:
            yield error(f"dst_type is {self.dst_type}, but the parser takes only 2", "lower it")

    def decompose(
        self, g: Builder, x: Value, scale: Value, group_index: Value, offset: Value | None = None
    ) -> Value:
        y = x * scale[_groups(g, group_index, x.extent(0))]
        y += g.Reshape(offset, [1]) if offset else 0
        return saturated(g, y, cann_type("dst_type", self.dst_type, 2, 4))
