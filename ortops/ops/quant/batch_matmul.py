"""An int8 MatMul with its own dequantisation."""

import numpy as np

from ortops.definition import (
    Array,
    Builder,
    DataType,
    Operator,
    TensorType,
    Value,
    known,
    operator,
    require,
)
from ortops.definition.notes import opsets
from ortops.ops.channels import require_per_channel
from ortops.ops.checks import SINGLE_OR_HALF
from ortops.ops.quant import packed, products
from ortops.ops.quant.rounding import cann_type, saturate, saturated


@operator()
class QuantBatchMatMul(Operator):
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
            require(
                dtype == DataType.INT8 and scale.dtype not in packed.PACKED,
                "offset needs an int8 result and a float scale",
            )
        if bias:
            bias.require_dtype(
                [DataType.INT32, *(SINGLE_OR_HALF if dtype.is_floating_point() else ())]
            )
            bias.require_shape([columns])
        if pertoken_scale:
            require(dtype.is_floating_point(), "pertoken_scale needs a float result")
            pertoken_scale.require_dtype([DataType.FLOAT])
            pertoken_scale.require_shape([rows])
        return TensorType(dtype, None if batch is None else [*batch, rows, columns])

    def compute(
        self,
        x1: Array,
        x2: Array,
        scale: Array,
        offset: Array | None = None,
        bias: Array | None = None,
        pertoken_scale: Array | None = None,
    ) -> Array:
        a, b = (
            x.swapaxes(-1, -2) if swap else x
            for x, swap in ((x1, self.transpose_x1), (x2, self.transpose_x2))
        )
        exact = bias is not None and bias.dtype == np.int32
        acc = products.wrapped(
            a.astype(np.float64) @ b + (bias if bias is not None and exact else 0)
        )
        if self._type() == DataType.INT32:
            return acc
        if scale.dtype.kind != "f":
            scale, offset = packed.scales(scale), packed.output_offsets(scale)
        y: Array = acc.astype(np.float32) * scale
        if self._type() == DataType.INT8:
            parts = (np.clip(np.rint(each), -256, 255) for each in (y, offset) if each is not None)
            return saturate(np.asarray(sum(parts)), DataType.INT8)
        y = y if pertoken_scale is None else y * pertoken_scale[:, None]
        return y if bias is None or exact else y + bias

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
        a, b = (
            _swapped(g, x) if swap else x
            for x, swap in ((x1, self.transpose_x1), (x2, self.transpose_x2))
        )
        exact = bias is not None and bias.dtype == DataType.INT32
        depth = x2.extent(-1 if self.transpose_x2 else -2)
        acc = products.matmul_nodes(g, a, b, depth) + (bias if exact else 0)
        if self._type() == DataType.INT32:
            return acc
        if scale.dtype in packed.PACKED:
            scale, offset = packed.scale_nodes(g, scale), packed.output_offset_nodes(g, scale)
        y = g.cast(acc, DataType.FLOAT) * scale
        if self._type() == DataType.INT8:
            parts = (
                g.Clip(g.Round(each), -256.0, 255.0) for each in (y, offset) if each is not None
            )
            return saturated(g, g.tensor(sum(parts)), DataType.INT8)
        y = y * g.Unsqueeze(pertoken_scale, axes=[1]) if pertoken_scale else y
        return y + bias if bias and not exact else y


def _swapped(g: Builder, x: Value) -> Value:
    if known(x.rank):
        return g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    rows, columns, batch = x.extent(-2), x.extent(-1), g.Slice(g.Shape(x), [0], [-2])
    shape = g.tensor([batch, columns, rows])
    return g.either(
        x.size > 0,  # Reshape takes an extent of 0 to mean "as before".
        lambda: g.Reshape(g.Transpose(g.Reshape(x, [-1, rows, columns]), perm=[0, 2, 1]), shape),
        lambda: g.Expand(g.constant(0, x.dtype), shape),
    )
