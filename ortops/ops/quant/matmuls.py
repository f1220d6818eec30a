"""MatMuls with int8 operands that carry their own scales."""

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import agree, ceil_div, require
from ortops.definition.dtypes import SINGLE_OR_HALF
from ortops.definition.notes import opsets
from ortops.ops.checks import at_least, one_float_type, require_per_channel, supported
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


@operator(domain="npu")
class NPUWeightQuantBatchMatmulV2(Formula):
    """`x @ ((weight + antiquant_offset) * antiquant_scale) + bias`, summed in float32.

    The weights are rounded to the type of `x`, as in the reference. With `antiquant_group_size`, each
    group of rows has its own scales. With `quant_scale` the result is quantised to int8; a uint64 one
    carries its own offset. Packed INT4 weights are refused.
    """

    source = "CANN `ops-nn`, `matmul/weight_quant_batch_matmul_v2`"
    confidence = "certain for a float result; likely for the rounding of an int8 one"
    cann_opsets = {"": opsets(11, 19)}

    antiquant_group_size: int = 0
    dtype: int = -1

    def infer(
        self,
        x: TensorType,
        weight: TensorType,
        antiquant_scale: TensorType,
        antiquant_offset: TensorType | None = None,
        quant_scale: TensorType | None = None,
        quant_offset: TensorType | None = None,
        bias: TensorType | None = None,
    ) -> TensorType:
        message = "int32 weights are packed INT4, which is not supported"
        supported(weight.dtype != DataType.INT32, message)
        weight.require_dtype([DataType.INT8])
        dtype = one_float_type(x, antiquant_scale, antiquant_offset)
        (rows, inner), (depth, columns) = x.dims(2), weight.dims(2)
        agree(inner, depth, "the depth of x")
        at_least(0, group := self.antiquant_group_size, "antiquant_group_size is {}")
        for parameter in filter(None, (antiquant_scale, antiquant_offset)):
            if group and parameter.size != 1:
                parameter.require_shape([ceil_div(depth, group), columns])
            else:
                parameter.require_broadcast_to([1, columns])
        if bias:
            bias.require_dtype({dtype, DataType.FLOAT})
            bias.require_broadcast_to([1, columns])
            agree(bias.size, columns, "the length of bias")
        has_own_offset = not quant_scale or quant_scale.dtype in packed.PACKED
        require(not (quant_offset and has_own_offset), "quant_offset needs a float quant_scale")
        for parameter in filter(None, (quant_scale, quant_offset)):
            parameter.require_dtype([DataType.FLOAT, *packed.PACKED * (parameter is quant_scale)])
            require_per_channel(parameter, columns)
        return TensorType(DataType.INT8 if quant_scale else dtype, [rows, columns])

    def decompose(
        self,
        g: Builder,
        x: Value,
        weight: Value,
        antiquant_scale: Value,
        antiquant_offset: Value | None = None,
        quant_scale: Value | None = None,
        quant_offset: Value | None = None,
        bias: Value | None = None,
    ) -> Value:
        def by_row(parameter: Value) -> Value:
            if self.antiquant_group_size and parameter.size != 1:
                rows = g.Range(0, weight.extent(0), 1)
                return g.Gather(parameter, g.Div(rows, self.antiquant_group_size))
            return g.Reshape(parameter, [-1])

        w = g.cast(weight, DataType.FLOAT) + (by_row(antiquant_offset) if antiquant_offset else 0)
        w = g.cast(g.cast(w * by_row(antiquant_scale), self.site.input_types[0]), DataType.FLOAT)
        y = x @ w + (bias or 0)
        if not quant_scale:
            return y
        if quant_scale.dtype in packed.PACKED:
            quant_offset = packed.output_offsets(g, quant_scale)
            quant_scale = packed.scales(g, quant_scale)
        y *= g.Reshape(quant_scale, [-1])
        y += 0 if quant_offset is None else g.Reshape(quant_offset, [-1])
        return saturated(g, y, DataType.INT8)


@operator(domain="npu")
class WeightQuantBatchMatmulV2(NPUWeightQuantBatchMatmulV2):
    """NPUWeightQuantBatchMatmulV2 under the name that Huawei's parser wants in the domain `npu`."""

    alias_of = "NPUWeightQuantBatchMatmulV2"
    cann_opsets = {"npu": opsets(1, 1)}
