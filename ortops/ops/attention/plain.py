"""The attention operators that have no groups, bands or lengths."""

import numpy as np

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import agree, known, require
from ortops.definition.dtypes import INDICES
from ortops.definition.notes import NPU_OPSETS, Notes, remark
from ortops.ops.attention.core import attend
from ortops.ops.attention.problem import Attention, Sizes
from ortops.ops.checks import ENGINE, at_least, one_float_type, rank_within, supported

_TRANSPOSES = ("query_transpose", "key_transpose", "bmm_score_transpose_a", "bmm_score_transpose_b")


@operator(domain="npu")
class NPUFusedAttentionScore(Formula):
    """`softmax(scale * q @ k.T + attention_mask) @ v` on [B, N, S, D], returned as [B·S, N·D].

    A mask entry of -inf hides its key and value, even if they are not finite; a whole row of -inf
    gives NaN. A `keep_prob` below 1, and the flags that transpose the forward pass, are refused.
    """

    source = "CANN `ops-transformer`, `npu_fused_attention_score_onnx_plugin.cpp`"
    cann_opsets = NPU_OPSETS

    scale: float
    keep_prob: float = 1.0
    query_transpose: bool = False
    key_transpose: bool = False
    bmm_score_transpose_a: bool = False
    bmm_score_transpose_b: bool = False
    value_transpose: bool = False
    dx_transpose: bool = False

    def _sizes(self, query: TensorType, key: TensorType) -> Sizes:
        batch, heads, queries, depth = query.dims(4)
        return Sizes(batch, heads, heads, queries, key.dims(4)[2], depth)

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, attention_mask: TensorType
    ) -> list[TensorType]:
        message = "keep_prob is {}, expected 1: what the chip does otherwise is unknown"
        require(self.keep_prob == 1, message, self.keep_prob)
        for flag in _TRANSPOSES:
            require(not getattr(self, flag), f"{flag} is 1, expected 0: its meaning is unknown")
        batch, heads, _, queries, keys, depth = sizes = self._sizes(query, key)
        sizes.validate()
        value.require_shape(key.require_shape([batch, heads, keys, depth]))
        attention_mask.require_broadcast_to([batch, heads, queries, keys])
        dtype = one_float_type(query, key, value, attention_mask)
        return [TensorType(dtype, [batch * queries, heads * depth])]

    def on_cann(self, *inputs: TensorType) -> Notes:
        with np.errstate(over="ignore"):
            rounded = float(np.float16(self.scale))
        if rounded != self.scale:
            cause = f"the parser rounds scale from {self.scale:.8g} to {rounded:.8g}"
            yield remark(cause, "expect that much error")

    def decompose(self, g: Builder, q: Value, k: Value, v: Value, mask: Value) -> list[Value]:
        y = attend(g, Attention(q, k, v, self._sizes(q, k), self.scale, mask))
        return [g.Flatten(g.Transpose(y, perm=[0, 2, 1, 3]), axis=2)]


@operator(domain="npu")
class NPUFusedAttentionScoreFwd(NPUFusedAttentionScore):
    """NPUFusedAttentionScore, with its softmax and a dropout mask of ones as further outputs."""

    source = "CANN `ops-transformer`, `npu_fused_attention_score_fwd_onnx_plugin.cpp`"
    outputs = ("y", "softmax", "mask")

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, attention_mask: TensorType
    ) -> list[TensorType]:
        (y,) = super().infer(query, key, value, attention_mask)
        scores = [*query.dims(4)[:3], key.extent(2)]
        return [y, TensorType(y.dtype, scores), TensorType(DataType.UINT8, scores)]

    def decompose(self, g: Builder, q: Value, k: Value, v: Value, mask: Value) -> list[Value]:
        scores = q @ g.Transpose(k, perm=[0, 1, 3, 2]) * self.scale + mask
        shares = g.Softmax(g.Where(mask == -np.inf, mask, scores))
        ones = g.Expand(g.constant(1, DataType.UINT8), [*q.dims(4)[:3], k.extent(2)])
        return [*super().decompose(g, q, k, v, mask), shares, ones]


class _HeadsAsBatch(Formula):
    """All axes before the last two count as the batch."""

    source = ENGINE

    def _sizes(self, q: TensorType, k: TensorType) -> Sizes:
        queries, depth = q.extent(-2), q.extent(-1)
        batch = q.size // (queries * depth) if queries * depth != 0 else 0
        return Sizes(batch, 1, 1, queries, k.extent(-2), depth)

    def _infer(self, q: TensorType, k: TensorType, v: TensorType) -> TensorType:
        self._sizes(q, k).validate()
        at_least(1, q.extent(1), "found {} for the number of heads")
        agree(k.rank, q.rank, "the rank of k")
        for axis in (0, -3, -1):
            agree(k.extent(axis), q.extent(axis), f"axis {axis} of k")
        v.require_like(k)
        return TensorType(one_float_type(q, k, v), q.shape)

    def _attend(self, g: Builder, qkv: list[Value], scale: float, mask: Value | None) -> Value:
        q, k, v = (g.Reshape(x, [-1, 1, x.extent(-2), x.extent(-1)]) for x in qkv)
        y = attend(g, Attention(q, k, v, self._sizes(*qkv[:2]), scale, mask))
        return g.reshape(y, [g.Shape(qkv[0])])


@operator()
class FlashAttentionTik(_HeadsAsBatch):
    """`softmax(q @ k.T) @ v` on [B·N, S, D] or [B, N, S, D], with no scaling."""

    def infer(self, q: TensorType, k: TensorType, v: TensorType) -> TensorType:
        rank_within(3, 4, q)
        return self._infer(q, k, v)

    def decompose(self, g: Builder, q: Value, k: Value, v: Value) -> Value:
        return self._attend(g, [q, k, v], 1.0, None)


@operator()
class FlashAttentionSoftmaxFp32(_HeadsAsBatch):
    """`softmax(tor * q @ k.T + mask) @ v` on [B·N, S, D], with a mask of [B·N, 1, queries, keys].

    A mask entry of -inf hides its key and value, even if they are not finite; a whole row of -inf
    gives NaN. Lengths other than those of the tensors are refused.
    """

    tor: float = 0.125
    embedSize: int = 64

    def infer(
        self,
        q: TensorType,
        k: TensorType,
        v: TensorType,
        q_length: TensorType,
        kv_length: TensorType,
        mask: TensorType | None = None,
    ) -> TensorType:
        (batch, queries, depth), keys = q.dims(3), k.dims(3)[1]
        agree(depth, self.embedSize, "the depth of q, which embedSize gives,")
        for length, extent in ((q_length, queries), (kv_length, keys)):
            length.require_dtype(INDICES)
            agree(length.elements(1)[0], extent, length.name)
        if mask:
            one_float_type(q, mask)
            mask.require_shape([batch, 1, queries, keys])
        return self._infer(q, k, v)

    def decompose(self, g: Builder, q: Value, k: Value, v: Value, *others: Value) -> Value:
        mask = others[2] if len(others) > 2 else None
        return self._attend(g, [q, k, v], self.tor, mask)


@operator()
class UnpadFlashAttentionMix(Formula):
    """`softmax(q @ k.T / sqrt(D)) @ v` on [B, S, N, D].

    A mask is refused, and so is a node whose three outputs of scratch space are read.
    """

    source = ENGINE
    confidence = "certain; likely for the scale"
    signature = "float[b, s, n, d], float[b, t, n, d], float[b, t, n, d], any -> float[b, s, n, d]"
    spare_outputs = 3

    def _sizes(self, q: TensorType, k: TensorType) -> Sizes:
        batch, queries, heads, depth = q.dims(4)
        return Sizes(batch, heads, heads, queries, k.extent(1), depth)

    def infer(
        self, q: TensorType, k: TensorType, v: TensorType, mask: TensorType | None = None
    ) -> list[TensorType]:
        supported(mask is None, "found a mask, which is not supported: no source gives its meaning")
        types = super().infer(q, k, v)
        self._sizes(q, k).validate()
        return list(types)

    def decompose(self, g: Builder, q: Value, k: Value, v: Value, mask: None = None) -> Value:
        sizes, scale = self._sizes(q, k), 1.0
        if known(sizes.depth):
            scale = float(sizes.depth) ** -0.5
        else:
            q /= g.Sqrt(g.tensor(sizes.depth, q.dtype))
        q, k, v = (g.Transpose(x, perm=[0, 2, 1, 3]) for x in (q, k, v))
        return g.Transpose(attend(g, Attention(q, k, v, sizes, scale)), perm=[0, 2, 1, 3])
