"""Rotary position embedding."""

from typing import Literal

from ortops.definition import Builder, Formula, TensorType, Value, agree, operator
from ortops.definition.notes import NPU_OPSETS, Notes
from ortops.ops.checks import ignored_by_parser, one_float_type
from ortops.ops.tensor.split import piece_length, pieces


@operator(domain="npu")
class NPURotaryMul(Formula):
    """`x * r1 + rotate(x) * r2`, with cosines `r1` and sines `r2` that broadcast to `x`.

    `rotary_mode` "half" pairs the two halves of the last axis, and "interleave" neighbours. It is not
    lowered to RotaryEmbedding, which needs both members of a pair to share their angle.
    """

    source = "CANN `ops-math`, `npu_rotary_mul_onnx_plugin.cpp`"
    cann_opsets = NPU_OPSETS

    rotary_mode: Literal["half", "interleave"] = "half"

    def infer(self, x: TensorType, r1: TensorType, r2: TensorType) -> TensorType:
        piece_length(x, -1, 2)
        for table in (r1, r2):
            agree(table.extent(-1), x.extent(-1), f"the last axis of {table.name}")
            table.require_broadcast_like(x)
        return TensorType(one_float_type(x, r1, r2), x.shape)

    def on_cann(self, *inputs: TensorType) -> Notes:
        return ignored_by_parser(rotary_mode=(self.rotary_mode, "half"))

    def decompose(self, g: Builder, x: Value, r1: Value, r2: Value) -> Value:
        if self.rotary_mode == "half":
            first, second = pieces(g, x, -1, 2)
            return x * r1 + g.Concat(-second, first, axis=-1) * r2
        index = g.Range(0, x.extent(-1), 1)
        sign = index % 2 * 2 - 1
        return x * r1 + g.Gather(x, index - sign, axis=-1) * g.cast(sign, x.dtype) * r2
