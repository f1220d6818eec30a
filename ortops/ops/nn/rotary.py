"""Rotary position embedding."""

from collections.abc import Iterator

import numpy as np

from ortops.definition import (
    Array,
    Builder,
    Note,
    Operator,
    TensorType,
    Value,
    agree,
    operator,
    require,
)
from ortops.definition.notes import NPU_OPSETS
from ortops.ops.checks import ignored_by_parser, one_float_type
from ortops.ops.tensor.split import piece_length


@operator(domain="npu")
class NPURotaryMul(Operator):
    """`x * r1 + rotate(x) * r2`, with cosines `r1` and sines `r2` that broadcast to `x`.

    `rotary_mode` "half" pairs the two halves of the last axis, and "interleave" neighbours. It is not
    lowered to RotaryEmbedding, which needs both members of a pair to share their angle.
    """

    source = "CANN `ops-math`, `npu_rotary_mul_onnx_plugin.cpp`"
    confidence = "certain"
    cann_opsets = NPU_OPSETS

    rotary_mode: str = "half"

    def infer(self, x: TensorType, r1: TensorType, r2: TensorType) -> TensorType:
        message = "rotary_mode is '{}', expected 'half' or 'interleave'"
        require(self.rotary_mode in ("half", "interleave"), message, self.rotary_mode)
        piece_length(x, -1, 2)
        for table in (r1, r2):
            agree(table.extent(-1), x.extent(-1), f"the last axis of {table.name}")
            table.require_broadcast_like(x)
        return TensorType(one_float_type(x, r1, r2), x.shape)

    def on_cann(self, *inputs: TensorType) -> Iterator[Note]:
        return ignored_by_parser(rotary_mode=(self.rotary_mode, "half"))

    def compute(self, x: Array, r1: Array, r2: Array) -> Array:
        half, rotated = x.shape[-1] // 2, np.empty_like(x)
        first, second = (
            (np.s_[:half], np.s_[half:])
            if self.rotary_mode == "half"
            else (np.s_[::2], np.s_[1::2])
        )
        rotated[..., first], rotated[..., second] = -x[..., second], x[..., first]
        return np.asarray(x * r1 + rotated * r2)

    def decompose(self, g: Builder, x: Value, r1: Value, r2: Value) -> Value:
        if self.rotary_mode == "half":
            first, second = g.split(x, -1, [piece_length(x, -1, 2)] * 2)
            return x * r1 + g.Concat(-second, first, axis=-1) * r2
        index = g.Range(0, x.extent(-1), 1)
        sign = index % 2 * 2 - 1
        return x * r1 + g.Gather(x, index - sign, axis=-1) * g.cast(sign, x.dtype) * r2
