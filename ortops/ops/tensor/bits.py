"""Signs as bits, least significant first."""

from typing import Literal

from ortops.definition import Builder, DataType, Formula, TensorType, Value, ceil_div, operator
from ortops.definition.notes import NPU_OPSETS, Notes, remark
from ortops.ops.checks import divided, one_float_type, positive
from ortops.ops.quant.rounding import cann_type

_WORTH = [2**bit for bit in range(8)]


@operator(domain="npu")
class NPUSignBitsPack(Formula):
    """A bit for each element of a vector, 1 where it is 0 or more, in `size` rows of bytes.

    The padding is 0. A NaN is refused.
    """

    source = "CANN `ops-math`, `math/sign_bits_pack`"
    confidence = "certain for chips before the Ascend 950"
    cann_opsets = NPU_OPSETS

    size: int

    def infer(self, x: TensorType) -> TensorType:
        one_float_type(x)
        positive(size=self.size)
        columns = divided(ceil_div(x.dims(1)[0], 8), "x fills {} bytes", size=self.size)
        return TensorType(DataType.UINT8, [self.size, columns])

    def on_cann(self, x: TensorType) -> Notes:
        cause = "the Ascend 950's kernel sets a bit where x is negative, most significant first"
        yield remark(cause, "expect other bytes from that chip")

    def decompose(self, g: Builder, x: Value) -> Value:
        bits = g.Concat(g.cast(~(x < 0.0), x.dtype), [0] * 7, axis=0)[: ceil_div(x.size, 8) * 8]
        y = g.Reshape(g.ReduceSum(g.Reshape(bits, [-1, 8]) * _WORTH, axes=[1]), [self.size, -1])
        g.check(~g.IsNaN(x), "x holds a NaN, and which bit the chip makes of one is unknown")
        return g.cast(y, DataType.UINT8)


@operator(domain="npu")
class NPUSignBitsUnpack(Formula):
    """1 for each bit that is set and -1 for each other, in `size` rows.

    `dtype` is 0 for float32 and 1 for float16.
    """

    source = "CANN `ops-math`, `math/sign_bits_unpack`"
    cann_opsets = NPU_OPSETS

    size: int
    dtype: Literal[0, 1]

    def infer(self, x: TensorType) -> TensorType:
        x.require_dtype([DataType.UINT8])
        positive(size=self.size)
        columns = divided(8 * x.dims(1)[0], "x has {} bits", size=self.size)
        return TensorType(cann_type("dtype", self.dtype, 0, 1), [self.size, columns])

    def decompose(self, g: Builder, x: Value) -> Value:
        bits = g.Div(g.cast(x, DataType.INT32)[:, None], _WORTH) % 2
        return g.Reshape(g.cast(bits * 2 - 1, DataType.FLOAT), [self.size, -1])
