"""Attention layers that torch_npu fuses with their projections."""

from ortops.definition import Builder, DataType, Dim, Formula, TensorType, Value, operator
from ortops.definition.notes import NPU_OPSETS
from ortops.ops.checks import at_least, divided, one_float_type, positive, supported
from ortops.ops.nn.functions import standardised

_SWAP = [0, 2, 1, 3]


def _by_head(g: Builder, x: Value, length: int, heads: int, depth: Dim) -> Value:
    return g.Transpose(g.Reshape(x, [-1, length, heads, depth]), perm=_SWAP)


@operator(domain="npu")
class NPUMultiHeadAttention(Formula):
    """A whole attention layer on [B·S, E]: three projections, attention, and a fourth projection.

    The weights are stored output by input, and `attn_mask` is added to the scores. The outputs after
    `y` serve the backward pass: `mask` is all 255, `q` is scaled already, and `softmax` is float32
    with `softmax_use_float`. A `dropout_prob` above 0 is refused.
    """

    source = "CANN `ops-transformer`, `multi_head_attention_onnx_plugin.cpp`"
    confidence = "certain for `y`; likely for the other outputs"
    outputs = ("y", "mask", "q", "k", "v", "softmax", "weights", "context")
    cann_opsets = NPU_OPSETS

    attn_head_num: int
    attn_dim_per_head: int
    tgt_len: int
    src_len: int
    softmax_use_float: bool
    dropout_prob: float

    def infer(
        self,
        query: TensorType,
        key: TensorType,
        value: TensorType,
        query_weight: TensorType,
        key_weight: TensorType,
        value_weight: TensorType,
        attn_mask: TensorType,
        out_weight: TensorType,
        query_bias: TensorType | None = None,
        key_bias: TensorType | None = None,
        value_bias: TensorType | None = None,
        out_bias: TensorType | None = None,
        dropout_mask: TensorType | None = None,
    ) -> list[TensorType]:
        message = f"dropout_prob is {self.dropout_prob:g}, but dropout is not supported"
        supported(self.dropout_prob == 0, message)
        heads, depth = self.attn_head_num, self.attn_dim_per_head
        positive(attn_head_num=heads, attn_dim_per_head=depth)
        positive(tgt_len=self.tgt_len, src_len=self.src_len)
        rows, width = query.require_shape([query.dims(2)[0], heads * depth])
        batch = divided(rows, "query has {} rows", tgt_len=self.tgt_len)
        value.require_shape(key.require_shape([batch * self.src_len, width]))
        weights = (query_weight, key_weight, value_weight, out_weight)
        biases = (query_bias, key_bias, value_bias, out_bias)
        for weight, bias in zip(weights, biases, strict=True):
            weight.require_shape([width, width])
            if bias:
                bias.require_shape([width])
        attn_mask.require_broadcast_to(scores := [batch, heads, self.tgt_len, self.src_len])
        dtype = one_float_type(query, key, value, attn_mask, *weights, *biases)
        y, keys = TensorType(dtype, [rows, width]), [batch, heads, self.src_len, depth]
        return [
            y,
            TensorType(DataType.UINT8, [rows * heads * self.src_len // 8]),
            TensorType(dtype, [batch, heads, self.tgt_len, depth]),
            *[TensorType(dtype, keys)] * 2,
            TensorType(DataType.FLOAT if self.softmax_use_float else dtype, scores),
            TensorType(dtype, scores),
            y,
        ]

    def decompose(self, g: Builder, *inputs: Value) -> list[Value]:
        heads, depth = self.attn_head_num, self.attn_dim_per_head
        weights, biases = (*inputs[3:6], inputs[7]), (*inputs[8:], *[None] * 4)

        def projected(x: Value, index: int) -> Value:
            return x @ g.Transpose(weights[index]) + (biases[index] or 0)

        q, k, v = (
            _by_head(g, projected(inputs[index], index), length, heads, depth)
            for index, length in enumerate((self.tgt_len, self.src_len, self.src_len))
        )
        k, v = (g.restated(x, [q.extent(0), heads, self.src_len, depth]) for x in (k, v))
        q *= depth**-0.5
        shares = g.Softmax(q @ g.Transpose(k, perm=[0, 1, 3, 2]) + inputs[6])
        context = g.Reshape(g.Transpose(shares @ v, perm=_SWAP), [-1, heads * depth])
        bits = inputs[0].extent(0) * heads * self.src_len
        mask = g.Expand(g.constant(255, DataType.UINT8), [bits // 8])
        return [projected(context, 3), mask, q, k, v, shares, g.Identity(shares), context]


@operator(domain="npu")
class NPUFusedAttentionLayernormQkvFwd(Formula):
    """Layer normalisation of [B·S, E], and its three projections as [B, heads, S, E / heads].

    The kernels are stored input by output. `variance` is the biased one.
    """

    source = "torch_npu 5.0, `test_npu_fused_attention_layernorm_qkv_fwd.py`"
    confidence = "certain; likely for `variance`"
    signature = (
        "float[b * seq_len, e], float[e, e], float[e, e], float[e, e], float[e], float[e], "
        "float[e], float[e], float[e] -> float[b * seq_len, e], "
        + "float[b, num_heads, seq_len, e // num_heads], " * 3
        + "float[b * seq_len], float[b * seq_len]"
    )
    outputs = ("norm", "q", "k", "v", "mean", "variance")

    seq_len: int
    num_heads: int
    eps: float = 1e-5

    def infer(self, x: TensorType, *others: TensorType) -> list[TensorType]:
        positive(seq_len=self.seq_len, num_heads=self.num_heads)
        depth = divided(x.dims(2)[1], "x has width {}", num_heads=self.num_heads)
        at_least(1, depth, "a head has width {}")
        return list(super().infer(x, *others))

    def decompose(
        self,
        g: Builder,
        x: Value,
        query_kernel: Value,
        key_kernel: Value,
        value_kernel: Value,
        gamma: Value,
        beta: Value,
        query_bias: Value | None = None,
        key_bias: Value | None = None,
        value_bias: Value | None = None,
    ) -> list[Value]:
        mean, variance, _, unit = standardised(g, x, [1], self.eps)
        norm, depth = unit * gamma + beta, x.extent(1) // self.num_heads
        pairs = (query_kernel, query_bias), (key_kernel, key_bias), (value_kernel, value_bias)
        heads = (
            _by_head(g, norm @ kernel + (bias or 0), self.seq_len, self.num_heads, depth)
            for kernel, bias in pairs
        )
        return [norm, *heads, mean[:, 0], variance[:, 0]]
