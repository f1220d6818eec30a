"""The attention that torch_npu has for training."""

from typing import Literal

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import exact_div, require
from ortops.definition.dtypes import INDICES
from ortops.definition.notes import NPU_OPSETS, Notes, error, misparsed
from ortops.ops.attention.core import attend
from ortops.ops.attention.problem import Attention, Sizes, band_of
from ortops.ops.checks import at_least, divided, one_float_type, positive, supported
from ortops.ops.indices import count_to, wide
from ortops.ops.reshaping import join_heads, split_heads

_NO_LIMIT = 2**31 - 1


@operator(domain="npu")
class NPUFlashAttention(Formula):
    """`softmax(scale * (q @ k.T + pse)) @ v`. Unlike in NPUPromptFlashAttention, the shift is scaled.

    `input_layout` is BSH, SBH, BNSD or BSND, and `key` may have fewer heads. `sparse_mode` 0 to 4 are
    those of NPUPromptFlashAttention, with a mask that broadcasts to the scores. Mode 5 is mode 3 and
    the first `prefix[b]` keys. A row that sees no key gives 0. Refused are other modes, a `keep_prob`
    below 1, `padding_mask` and the lengths.
    """

    source = "CANN `ops-transformer`, `attention/flash_attention_score`"
    cann_opsets = NPU_OPSETS

    head_num: int
    input_layout: Literal["BSH", "SBH", "BNSD", "BSND"]
    scale: float = 1.0
    keep_prob: float = 1.0
    pre_tockens: int = _NO_LIMIT
    next_tockens: int = _NO_LIMIT
    sparse_mode: Literal[0, 1, 2, 3, 4, 5] = 0
    inner_precise: int = 0
    gen_mask_parallel: bool = True
    sync: bool = False

    def _sizes(self, query: TensorType, key: TensorType) -> Sizes:
        layout, heads = self.input_layout, self.head_num
        q, k = (dict(zip(layout, x.dims(len(layout)), strict=True)) for x in (query, key))
        if "H" in layout:
            q["D"] = divided(q["H"], "query has width {}", head_num=heads)
            at_least(1, q["H"], "query has width {}")
            message = "key has width {}, expected a multiple of {}"
            exact_div(k["H"] * heads, q["H"], message, k["H"], q["D"])
            k["N"] = k["H"] * heads // q["H"]
        at_least(1, k["N"], "key has {} heads")
        exact_div(heads, k["N"], "key has {} heads, expected a divisor of head_num", k["N"])
        return Sizes(q["B"], heads, k["N"], q["S"], k["S"], q["D"])

    def infer(
        self,
        query: TensorType,
        key: TensorType,
        value: TensorType,
        pse: TensorType | None = None,
        padding_mask: TensorType | None = None,
        atten_mask: TensorType | None = None,
        prefix: TensorType | None = None,
        query_lengths: TensorType | None = None,
        key_lengths: TensorType | None = None,
    ) -> TensorType:
        message = f"keep_prob is {self.keep_prob:g}, but dropout is not supported"
        supported(self.keep_prob == 1, message)
        for each in filter(None, (padding_mask, query_lengths, key_lengths)):
            supported(False, f"found {each.name}, which is not supported")
        positive(head_num=self.head_num)
        batch, heads, kv_heads, queries, keys, depth = sizes = self._sizes(query, key)
        sizes.validate()
        for x, count, length in (
            (query, heads, queries),
            (key, kv_heads, keys),
            (value, kv_heads, keys),
        ):
            extents = {"B": batch, "S": length, "N": count, "D": depth, "H": count * depth}
            x.require_shape([extents[axis] for axis in self.input_layout])
        for each in filter(None, (pse, atten_mask if self.sparse_mode < 2 else None)):
            each.require_broadcast_to([batch, heads, queries, keys])
        if atten_mask:
            atten_mask.require_dtype([DataType.BOOL, DataType.UINT8])
        require(self.sparse_mode != 1 or atten_mask is not None, "sparse_mode 1 needs a mask")
        require(self.sparse_mode != 5 or prefix is not None, "sparse_mode 5 needs prefix")
        if prefix and self.sparse_mode == 5:
            prefix.require_dtype(INDICES)
            prefix.require_shape([batch])
        dtype = one_float_type(query, key, value, pse)
        return TensorType(dtype, query.dims(len(self.input_layout)))

    def on_cann(self, *inputs: TensorType | None) -> Notes:
        if len(self.input_layout) == 4:
            yield error(f"the parser takes BSH and SBH, but not {self.input_layout}", "lower it")
        if self.sparse_mode == 4 or (self.sparse_mode == 0 and any(inputs[5:6])):
            for name in sorted({"pre_tockens", "next_tockens"} - self.site.attributes):
                cause = f"without {name}, the parser takes 0 where PyTorch has no limit"
                yield misparsed(cause, f"set it to {_NO_LIMIT}", "", **{name: 0})

    def decompose(self, g: Builder, *inputs: Value) -> Value:
        query, key, value, pse, _, mask, prefix = (*inputs, *[None] * 4)[:7]
        assert query is not None and key is not None and value is not None
        _, heads, kv_heads, queries, keys, depth = sizes = self._sizes(query, key)
        q, k, v = (
            split_heads(g, x, count, depth, self.input_layout)
            for x, count in ((query, heads), (key, kv_heads), (value, kv_heads))
        )
        excluded = None
        if self.sparse_mode == 5 and prefix:
            columns, last = count_to(g, keys), count_to(g, queries)[:, None] + (keys - queries)
            excluded = (columns > last) & ~(columns < wide(g, prefix)[:, None, None, None])
        elif self.sparse_mode < 2 and mask:
            excluded = g.Expand(g.cast(mask, DataType.BOOL), [1, 1, queries, keys])
        band = band_of(self.sparse_mode, self.pre_tockens, self.next_tockens, masked=bool(mask))
        shift = pse * self.scale if pse else None
        y = attend(g, Attention(q, k, v, sizes, self.scale, shift, excluded, band))
        return join_heads(g, y, heads * depth, self.input_layout)
