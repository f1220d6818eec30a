"""torch_npu's static quantisers."""

import dataclasses

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import Dim, equal, is_equal, require
from ortops.definition.dtypes import INTEGERS, SINGLE_OR_HALF
from ortops.definition.notes import NPU_OPSETS, Notes
from ortops.ops.checks import ignored_by_parser, one_float_type, require_per_channel, supported
from ortops.ops.quant.rounding import cann_type, saturated


@operator(domain="npu")
class NPUQuantize(Formula):
    """`x / scales + zero_points`, rounded and clamped. With `div_mode` 0, `x * scales`.

    Unlike in QuantizeLinear, the zero point is added before rounding. `scales` has one element, or
    lies along `axis`, or has the rank of `x`. With `div_mode` 0, any `axis` from -1 up means the last,
    as in PyTorch. `dtype` is 2 (int8), 3 (int32) or 4 (uint8).
    """

    source = "CANN `ops-nn`, `quant/quantize`"
    cann_opsets = NPU_OPSETS

    dtype: int
    axis: int = 1
    div_mode: bool = True

    def _type(self) -> DataType:
        return cann_type("dtype", self.dtype, 2, 3, 4)

    def _axis(self) -> int:
        return self.axis if self.div_mode else min(self.axis, -1)

    def _later_axes(self, x: TensorType, scales: TensorType) -> Dim:
        """How many axes of 1 the parameters need at their end."""
        vector = is_equal(scales.rank, 1) * (1 - is_equal(scales.size, 1))
        return vector * ((x.rank if self._axis() >= 0 else 0) - 1 - self._axis())

    def infer(
        self, x: TensorType, scales: TensorType, zero_points: TensorType | None = None
    ) -> TensorType:
        one_float_type(x)
        scales.require_dtype(SINGLE_OR_HALF)
        if zero_points:
            zero_points.require_dtype([*SINGLE_OR_HALF, *INTEGERS])
            dataclasses.replace(zero_points, dtype=scales.dtype).require_like(scales)
        if scales.size != 1:
            single, vector = equal(scales.size, 1), equal(scales.rank, 1)
            message = "scales has rank {}, expected 1 or that of x, {}"
            require(single | vector | equal(scales.rank, x.rank), message, scales.rank, x.rank)
            valid = (self._axis() < x.rank) & (self._axis() >= -x.rank)
            valid |= single | equal(is_equal(scales.rank, 1), 0)
            require(valid, "axis {} is out of range for x of rank {}", self._axis(), x.rank)
            if scales.rank == 1:
                require_per_channel(scales, x.extent(-1 - self._later_axes(x, scales)))
            elif scales.shape is not None and x.shape is not None:
                scales.require_broadcast_to(x.shape)
        return TensorType(self._type(), x.shape)

    def on_cann(self, *inputs: TensorType | None) -> Notes:
        return ignored_by_parser(div_mode=(int(self.div_mode), 0 if self.alias_of else 1))

    def decompose(
        self, g: Builder, x: Value, scales: Value, zero_points: Value | None = None
    ) -> Value:
        ones = g.Expand([1], [self._later_axes(x, scales)])
        shape = [] if scales.size == 1 else [g.Shape(scales), ones]
        y = x / g.reshape(scales, shape) if self.div_mode else x * g.reshape(scales, shape)
        if zero_points:
            y += g.reshape(g.cast(zero_points, DataType.FLOAT), shape)
        if x.shape is None or scales.shape is None:
            y = g.reshape(y, [g.Shape(x)])  # This fails if the scales made the result larger.
        return saturated(g, y, self._type())


@operator(domain="npu")
class NPUAscendQuantV2(NPUQuantize):
    """NPUQuantize that always multiplies, along `axis`, and always gives int8."""

    source = "CANN `ops-nn`, `quant/ascend_quant_v2`"
    alias_of = "NPUQuantize"

    dtype: int = 2
    axis: int = -1
    div_mode: bool = dataclasses.field(default=False, init=False)

    def _type(self) -> DataType:
        supported(self.dtype != 29, "dtype is 29 (INT4), which is not supported")
        return DataType.INT8

    def _axis(self) -> int:
        return self.axis


@operator(domain="npu")
class NPUAntiQuant(Formula):
    """`(x + offset) * scale` along the last axis, from int8 to float16 (1) or bfloat16 (27)."""

    source = "CANN `ops-nn`, `quant/ascend_anti_quant_v2`"
    cann_opsets = NPU_OPSETS

    dst_dtype: int = 1
    src_dtype: int = 2

    def infer(
        self, x: TensorType, scale: TensorType, offset: TensorType | None = None
    ) -> TensorType:
        x.require_dtype([cann_type("src_dtype", self.src_dtype, 2)])
        for parameter in filter(None, (scale, offset)):
            one_float_type(parameter)
            parameter.dims(1)
            require_per_channel(parameter, x.extent(-1))
        return TensorType(cann_type("dst_dtype", self.dst_dtype, 1, 27), x.shape)

    def decompose(self, g: Builder, x: Value, scale: Value, offset: Value | None = None) -> Value:
        return (g.cast(x, DataType.FLOAT) + (offset or 0)) * scale
