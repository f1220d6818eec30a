"""Rotary position embedding."""

from typing import Literal

from ortops.definition import Builder, Formula, TensorType, Value, agree, operator
from ortops.definition.notes import NPU_OPSETS, Notes
from ortops.ops.checks import at_least, ignored_by_parser, one_float_type
from ortops.ops.tensor.split import piece_length, pieces


def _result(x: TensorType, *tables: TensorType, parts: int) -> TensorType:
    piece_length(x, -1, parts)
    for table in tables:
        agree(table.extent(-1), x.extent(-1), f"the last axis of {table.name}")
        table.require_broadcast_like(x)
    return TensorType(one_float_type(x, *tables), x.shape)


def _turned_pieces(g: Builder, x: Value, count: int) -> Value:
    parts = pieces(g, x, -1, count)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return g.Concat(*(each for first, second in pairs for each in (-second, first)), axis=-1)


def _turned_pairs(g: Builder, x: Value) -> Value:
    index = g.Range(0, x.extent(-1), 1)
    sign = index % 2 * 2 - 1
    return g.Gather(x, index - sign, axis=-1) * g.cast(sign, x.dtype)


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
        return _result(x, r1, r2, parts=2)

    def on_cann(self, *inputs: TensorType) -> Notes:
        return ignored_by_parser(rotary_mode=(self.rotary_mode, "half"))

    def decompose(self, g: Builder, x: Value, r1: Value, r2: Value) -> Value:
        turned = _turned_pieces(g, x, 2) if self.rotary_mode == "half" else _turned_pairs(g, x)
        return x * r1 + turned * r2


@operator(domain="npu")
class NPURotaryPositionEmbedding(Formula):
    """NPURotaryMul with more ways to pair the last axis.

    `mode` 0 pairs its halves and 1 its neighbours. 2 pairs the quarters within each half. 3 first puts
    the even positions before the odd ones, in both terms, and then is mode 0. With the matrix `rotate`,
    `x @ rotate` takes the place of any mode.
    """

    source = "CANN `ops-transformer`, `posembedding/rotary_position_embedding`"
    cann_opsets = NPU_OPSETS

    mode: Literal[0, 1, 2, 3]

    def infer(
        self, x: TensorType, cos: TensorType, sin: TensorType, rotate: TensorType | None = None
    ) -> TensorType:
        if rotate:
            one_float_type(x, rotate)
            at_least(1, rotate.require_shape([x.extent(-1)] * 2)[0], "rotate has {} rows")
        return _result(x, cos, sin, parts=4 if self.mode == 2 else 2)

    def decompose(
        self, g: Builder, x: Value, cos: Value, sin: Value, rotate: Value | None = None
    ) -> Value:
        if rotate:
            turned = x @ rotate
        elif self.mode == 3:
            even, odd = x[..., ::2], x[..., 1::2]
            x, turned = g.Concat(even, odd, axis=-1), g.Concat(-odd, even, axis=-1)
        else:
            turned = _turned_pairs(g, x) if self.mode == 1 else _turned_pieces(g, x, self.mode + 2)
        return x * cos + turned * sin
