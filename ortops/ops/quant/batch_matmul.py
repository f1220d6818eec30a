"""An int8 MatMul with its own dequantisation."""

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator, require
from ortops.definition.dtypes import SINGLE_OR_HALF
from ortops.definition.notes import opsets
from ortops.ops.channels import require_per_channel
from ortops.ops.quant import packed, products
from ortops.ops.quant.rounding import cann_type, saturated


@operator()
class QuantBatchMatMul(Formula):
    """`x1 @ x2` in int32, plus an int32 `bias`, then scaled. No activation offset is removed.

    A float result is `acc * scale * pertoken_scale`, plus a float `bias`. An int8 one is
    `rint(acc * scale) + rint(offset)`, each clamped to 9 bits first; a packed `scale` carries that
    offset. An int32 one is the accumulator. An input for which the result type has no use is refused.
    """

    source = "CANN `ops-nn`, `matmul/quant_batch_matmul_v3`"
    confidence = "certain; likely for an int32 result and for the packed offset"
    cann_opsets = {"": opsets(8, 16)}

    dtype: int = 1
    transpose_x1: bool = False
    transpose_x2: bool = False

    def _type(self) -> DataType:
        return cann_type("dtype", self.dtype, 0, 1, 2, 3, 27)

    def infer(
        self,
        x1: TensorType,
        x2: TensorType,
        scale: TensorType,
        offset: TensorType | None = None,
        bias: TensorType | None = None,
        pertoken_scale: TensorType | None = None,
    ) -> TensorType:
        dtype = self._type()
        for x in (x1, x2):
            x.require_dtype([DataType.INT8])
        rows, columns, batch = products.matmul_shape(x1, x2, (self.transpose_x1, self.transpose_x2))
        scale.require_dtype([*packed.PACKED, DataType.FLOAT, DataType.BFLOAT16])
        for parameter in filter(None, (scale, offset)):
            parameter.dims(1)
            require_per_channel(parameter, columns)
        if offset:
            offset.require_dtype([DataType.FLOAT])
            plain = dtype == DataType.INT8 and scale.dtype not in packed.PACKED
            require(plain, "offset needs an int8 result and a float scale")
        if bias:
            bias.require_dtype([DataType.INT32, *SINGLE_OR_HALF * dtype.is_floating_point()])
            bias.require_shape([columns])
        if pertoken_scale:
            require(dtype.is_floating_point(), "pertoken_scale needs a float result")
            pertoken_scale.require_dtype([DataType.FLOAT])
            pertoken_scale.require_shape([rows])
        return TensorType(dtype, None if batch is None else [*batch, rows, columns])

    def decompose(
        self,
        g: Builder,
        x1: Value,
        x2: Value,
        scale: Value,
        offset: Value | None = None,
        bias: Value | None = None,
        pertoken_scale: Value | None = None,
    ) -> Value:
        a = products.swapped(g, x1) if self.transpose_x1 else x1
        b = products.swapped(g, x2) if self.transpose_x2 else x2
        exact = bias is not None and bias.dtype == DataType.INT32
        depth = x2.extent(-1 if self.transpose_x2 else -2)
        acc = products.matmul(g, a, b, depth) + (bias if exact else 0)
        if self._type() == DataType.INT32:
            return acc
        if scale.dtype in packed.PACKED:
            scale, offset = packed.scales(g, scale), packed.output_offsets(g, scale)
        y = g.cast(acc, DataType.FLOAT) * scale
        if self._type() == DataType.INT8:
            parts = (g.Clip(g.Round(x), -256.0, 255.0) for x in (y, offset) if x is not None)
            return saturated(g, g.tensor(sum(parts)), DataType.INT8)
        y = y * g.Unsqueeze(pertoken_scale, axes=[1]) if pertoken_scale else y
        return y + bias if bias and not exact else y
