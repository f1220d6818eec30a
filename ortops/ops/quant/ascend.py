"""The operators that AMCT and msModelSlim put around a quantised layer."""

import dataclasses
from typing import Literal

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import Dim, is_equal, minimum
from ortops.definition.dtypes import FLOATS
from ortops.definition.notes import Notes, opsets, remark, warning
from ortops.ops.checks import one_float_type, require_per_channel, supported
from ortops.ops.quant import packed
from ortops.ops.quant.rounding import cann_type, saturated, scaled
from ortops.ops.reshaping import along

_OPSETS = {"": opsets(8, 22)}
_WEIGHT_OFFSET = "found a non-zero weight offset, which is not supported"


@operator()
class AscendQuant(Formula):
    """`x * scale + offset`, rounded and clamped to int8.

    The arithmetic is float32; chips before the Ascend 950 use float16 and can differ by 1.
    `sqrt_mode` multiplies twice. `round_mode` is Round (ties to even), Floor, Ceil or Trunc.
    `dst_type` may be INT16; INT4, and a NaN in `x`, are refused. [Deploy models](quantised.md)
    says how a layer reads the result, and when that is `unsigned`.
    """

    source = "CANN `ops-nn`, `quant/ascend_quant`"
    cann_opsets = _OPSETS

    scale: float
    offset: float = 0.0
    sqrt_mode: bool = False
    round_mode: Literal["Round", "Floor", "Ceil", "Trunc"] = "Round"
    dst_type: str = "INT8"
    quant_bit: int = 8
    unsigned: bool = False

    def _type(self) -> DataType:
        name = self.dst_type.rstrip()
        message = "INT4 is not supported, expected INT8 or INT16"
        supported(name != "INT4" and self.quant_bit != 4, message)
        if name == "INT16":
            return DataType.INT16
        return DataType.UINT8 if self.unsigned else DataType.INT8

    def infer(self, x: TensorType) -> TensorType:
        one_float_type(x)
        return TensorType(self._type(), x.shape)

    def on_cann(self, x: TensorType) -> Notes:
        if self.quant_bit != self._type().bitwidth and "quant_bit" in self.site.attributes:
            cause = f"the parser ignores quant_bit = {self.quant_bit}, as ortops does"
            yield remark(cause, "set dst_type")
        if self.unsigned:
            cause = (
                "it was calibrated for uint8, but the chip clamps to int8 and loses half the range"
            )
            yield warning(cause, "quantise again with is_signed_quant=True")

    def decompose(self, g: Builder, x: Value) -> Value:
        y = scaled(g, x, self.scale)
        y = (y * self.scale if self.sqrt_mode else y) + (self.offset or 0)
        if self.round_mode == "Trunc":
            y = g.Where(y < 0.0, g.Ceil(y), g.Floor(y))
        elif self.round_mode != "Round":
            y = getattr(g, self.round_mode)(y)
        return saturated(g, y, self._type())


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Rescaling(Formula):
    """An operator that scales a layer's integer sums."""

    reads_sums = True
    cann_opsets = _OPSETS

    relu_flag: bool = False
    channel_axis: int | None = None

    def _later_axes(self, x: TensorType, count: Dim) -> Dim:
        """How many axes follow the channel axis."""
        if count == 1:
            return 0
        if self.channel_axis is not None:
            x.extent(self.channel_axis)
            return (x.rank if self.channel_axis >= 0 else 0) - 1 - self.channel_axis
        second = minimum(1, x.rank - 1)
        last_fits, second_fits = is_equal(x.extent(-1), count), is_equal(x.extent(second), count)
        prefers = is_equal(x.rank, 4) + is_equal(x.rank, 5)
        return (x.rank - 1 - second) * (prefers * second_fits + (1 - prefers) * (1 - last_fits))

    def _require_fit(self, x: TensorType, scale: TensorType) -> None:
        # Only an integer AveragePool gives floats.
        floats = [] if self.channel_axis is None else [DataType.FLOAT]
        x.require_dtype([DataType.INT32, *floats])
        if scale.size != 1:
            require_per_channel(scale, x.extent(-1 - self._later_axes(x, scale.size)))

    def _along(self, g: Builder, entries: Value, x: Value, scale: Value) -> Value:
        return along(g, entries, self._later_axes(x, scale.size), scale.size)


@operator()
class AscendDequant(_Rescaling):
    """An int32 accumulator times its scale.

    `deq_scale` is float16, or uint64 with a float32 in the low 32 bits, all of which count. The shift
    in bits 39 to 32 is ignored, and a weight offset is refused. In a deploy model the layer decides
    `channel_axis`. Otherwise it is axis 1 for rank 4 and 5 and else the last, or the other one if only
    that fits. The result is cast to the float type that its readers need.
    """

    source = "CANN `ops-nn`, `quant/ascend_dequant`; AMCT"
    confidence = "certain; likely for sqrt_mode, the shift, and the axis without a layer"
    adopts_declared_types, types_from_readers = True, FLOATS

    dtype: int = 0
    sqrt_mode: bool = False

    def infer(self, x: TensorType, deq_scale: TensorType) -> TensorType:
        deq_scale.require_dtype([*packed.PACKED, DataType.FLOAT16])
        self._require_fit(x, deq_scale)
        if deq_scale.dtype in packed.PACKED and (stored := packed.stored(deq_scale)) is not None:
            packed.require_no_weight_offset(stored)
        return TensorType(cann_type("dtype", self.dtype, 0, 1), x.shape)

    def decompose(self, g: Builder, x: Value, deq_scale: Value) -> Value:
        scale = deq_scale
        if scale.dtype in packed.PACKED:
            scale = packed.scales(g, packed.without_weight_offset(g, scale))
        scale = self._along(g, scale, x, deq_scale)
        y = g.cast(x, DataType.FLOAT) * scale
        y = y * scale if self.sqrt_mode else y
        return g.Relu(y) if self.relu_flag else y


@operator()
class AscendRequant(_Rescaling):
    """An int32 accumulator as the int8 input of the next layer: `round(x * scale) + offset`, clamped.

    Each uint64 of `req_scale` has a float32 in its low 32 bits and the offset in bits 45 to 37. The
    channel axis is that of AscendDequant. Refused are a `relu_flag` with an offset other than 0,
    whose order is unknown, and bits 36 to 32, whose meaning is.
    """

    source = "CANN `ops-nn`, `ascend_requant_onnx_plugin.cpp`"
    confidence = "likely"

    def infer(self, x: TensorType, req_scale: TensorType) -> TensorType:
        req_scale.require_dtype(packed.PACKED)
        self._require_fit(x, req_scale)
        if (stored := packed.stored(req_scale)) is not None:
            for (first, count), message in self._zero_fields.items():
                supported(not ((stored >> first) % 2**count).any(), message)
        return TensorType(DataType.INT8, x.shape)

    @property
    def _zero_fields(self) -> dict[tuple[int, int], str]:
        """The first bit and the length of each field that must be 0."""
        fields = {(32, 5): "bits 36 to 32 of req_scale are not supported, and must be 0"}
        if self.relu_flag:
            fields[37, 9] = "ReLU is not supported: it may come before or after the offset"
        return fields

    def decompose(self, g: Builder, x: Value, req_scale: Value) -> Value:
        if req_scale.constant is None:
            for field, message in self._zero_fields.items():
                g.check(packed.bits(g, req_scale, *field) == 0, message)
        scale, offset = (
            self._along(g, each(g, req_scale), x, req_scale)
            for each in (packed.scales, packed.output_offsets)
        )
        y = g.Round(g.cast(x, DataType.FLOAT) * scale) + offset
        return saturated(g, g.Relu(y) if self.relu_flag else y, DataType.INT8)


@operator()
class AscendAntiQuant(Formula):
    """`(x - offset) * scale`, from integers to the float type that the readers need."""

    source = "CANN `ops-nn`, `quant/ascend_anti_quant`"
    cann_opsets = _OPSETS
    adopts_declared_types, types_from_readers = True, FLOATS

    scale: float
    offset: float = 0.0
    dtype: int = 0
    sqrt_mode: bool = False
    dst_type: str = "INT8"

    def infer(self, x: TensorType) -> TensorType:
        x.require_dtype([DataType.INT8, DataType.UINT8, DataType.INT16])
        return TensorType(cann_type("dtype", self.dtype, 0, 1), x.shape)

    def decompose(self, g: Builder, x: Value) -> Value:
        y = (g.cast(x, DataType.FLOAT) - self.offset) * self.scale
        return y * self.scale if self.sqrt_mode else y


@operator()
class AscendWeightQuant(Formula):
    """Passes int8 weights on. An offset other than 0 is refused."""

    source = "AMCT, `replace_weight_quant_pass.py`"
    confidence = "likely"

    def infer(self, weight: TensorType, offset: TensorType) -> TensorType:
        weight.require_dtype([DataType.INT8])
        if (stored := packed.stored(offset)) is not None:
            supported(not stored.any(), _WEIGHT_OFFSET)
        return TensorType(weight.dtype, weight.shape)

    def decompose(self, g: Builder, weight: Value, offset: Value) -> Value:
        if offset.constant is not None:
            return weight
        return g.checked(weight, g.cast(offset, DataType.FLOAT) == 0.0, _WEIGHT_OFFSET)
