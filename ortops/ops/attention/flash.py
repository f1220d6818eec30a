"""torch_npu's attention for a prompt and for one decoding step."""

import dataclasses
from typing import Any, Literal, NamedTuple

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import Dim, agree, equal, require
from ortops.definition.dtypes import HALVES
from ortops.definition.notes import Notes, error, misparsed, opsets
from ortops.ops.attention.core import attend
from ortops.ops.attention.problem import Attention, Band, Sizes, band_of
from ortops.ops.checks import (
    divided,
    ignored_by_parser,
    one_float_type,
    one_or,
    positive,
    rank_within,
    supported,
)
from ortops.ops.indices import leading
from ortops.ops.reshaping import join_heads, split_heads

_MASK_TYPES = (DataType.BOOL, DataType.INT8, DataType.UINT8)


class Extras(NamedTuple):
    """The optional inputs, as types or Values."""

    shift: Any = None
    mask: Any = None
    query_lengths: Any = None
    key_lengths: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flash(Formula):
    """The attributes and shape rules that the prompt and the decoding step share."""

    cann_opsets = {"npu": opsets(1, 1), "": (*opsets(11, 16), 19)}

    num_heads: int
    input_layout: str = "BSH"
    scale_value: float = 1.0
    num_key_value_heads: int = 0

    def _extras(self, *optional: Any) -> Extras:
        return Extras(**dict(zip(("shift", "mask", "key_lengths"), optional, strict=False)))

    def _band(self, *, masked: bool) -> Band | None:
        return None

    def _mask_rows(self, mask: TensorType) -> Dim:
        return mask.extent(-2)

    def _sizes(self, query: TensorType, key: TensorType, value: TensorType) -> Sizes:
        layout, heads = self.input_layout, self.num_heads
        kv_heads = self.num_key_value_heads or heads
        positive(num_heads=heads, num_key_value_heads=kv_heads)
        divided(heads, "num_heads is {}", num_key_value_heads=kv_heads)
        if layout == "BSH":
            (batch, queries, width), keys = query.dims(3), key.dims(3)[1]
            depth = divided(width, "query has width {}", num_heads=heads)
            shape = [batch, keys, kv_heads * depth]
        else:
            (batch, _, _, depth), axis = query.dims(4), 1 if layout == "BSND" else 2
            queries, keys = query.extent(axis), key.dims(4)[axis]
            agree(query.extent(3 - axis), heads, "the number of heads of query")
            shape = [batch, *(keys, kv_heads)[:: 1 if axis == 1 else -1], depth]
        value.require_shape(key.require_shape(shape))
        return Sizes(batch, heads, kv_heads, queries, keys, depth)

    def _infer(
        self, query: TensorType, key: TensorType, value: TensorType, extras: Extras
    ) -> TensorType:
        dtype = one_float_type(query, key, value, extras.shift)
        sizes = self._sizes(query, key, value)
        sizes.validate()
        batches = {}
        if shift := extras.shift:
            batches[shift.name] = shift.dims(4)[0]
            agree(shift.extent(1), sizes.heads, f"the number of heads of {shift.name}")
            _require_cover(shift, shift.extent(2), sizes)
        if mask := extras.mask:
            mask.require_dtype(_MASK_TYPES)
            rank_within(2, 4, mask)
            _require_cover(mask, rows := self._mask_rows(mask), sizes)
            batches[mask.name] = images = mask.size // (rows * mask.extent(-1))
            message = f"{mask.name} must be the same for all heads"
            require(equal(images, 1) | equal(images, mask.extent(0)), message)
        for lengths in filter(None, extras[2:]):
            lengths.require_dtype([DataType.INT64])
            (batches[lengths.name],) = lengths.dims(1)
        for name, batch in batches.items():
            one_or(batch, sizes.batch, f"{name} is for a batch of {{}}")
        if self.input_layout == "BNSD_BSND":
            return TensorType(dtype, [query.extent(axis) for axis in (0, 2, 1, 3)])
        return TensorType(dtype, query.dims(3 if self.input_layout == "BSH" else 4))

    def on_cann(self, query: TensorType, *inputs: TensorType | None) -> Notes:
        if "input_layout" not in self.site.attributes:
            yield error("the parser needs input_layout", "set it")
        if query.dtype == DataType.FLOAT:
            yield error("the kernel has no float32", "cast to float16 or bfloat16")

    def decompose(
        self, g: Builder, query: Value, key: Value, value: Value, *optional: Value | None
    ) -> Value:
        sizes, (shift, mask, *lengths) = self._sizes(query, key, value), self._extras(*optional)
        # BNSD_BSND names the layout of the inputs, and then that of the result.
        layout, _, result_layout = self.input_layout.partition("_")
        if lengths[1] is not None and not g.options.static:  # A cache may be mostly unused.
            axis = layout.index("S")
            longest = g.ReduceMax(g.Concat(lengths[1], [1], axis=0), keepdims=0)
            key, value = (_first(g, x, axis, longest) for x in (key, value))
            sizes = sizes._replace(keys=key.extent(axis))
        q, k, v = (
            split_heads(g, x, heads, sizes.depth, layout)
            for x, heads in ((query, sizes.heads), (key, sizes.kv_heads), (value, sizes.kv_heads))
        )
        if mask is not None:
            mask = g.Reshape(mask, [-1, 1, self._mask_rows(mask), mask.extent(-1)])
            mask = g.cast(mask, DataType.BOOL)
        shift, mask = (None if x is None else _corner(g, x, sizes) for x in (shift, mask))
        band = self._band(masked=mask is not None)
        y = attend(g, Attention(q, k, v, sizes, self.scale_value, shift, mask, band, *lengths))
        return join_heads(g, y, sizes.heads * sizes.depth, result_layout or layout)


def _corner(g: Builder, x: Value, sizes: Sizes) -> Value:
    return leading(g, leading(g, x, sizes.queries, 2), sizes.keys, 3)


def _first(g: Builder, x: Value, axis: int, count: Value) -> Value:
    """Of a half, only that part is widened."""
    stored = g.tensors[x.name]
    source = stored if stored.dtype in HALVES else x
    return g.cast(source[*[slice(None)] * axis, :count], x.dtype)


def _require_cover(x: TensorType, rows: Dim, sizes: Sizes) -> None:
    """Requires that a mask or a shift covers the scores. It may be larger than they are."""
    for noun, found in (("queries", rows), ("keys", x.extent(-1))):
        message = f"{x.name} covers {{}} {noun}, expected {{}} or more"
        require(found >= getattr(sizes, noun), message, found, getattr(sizes, noun))


@operator(domain="npu")
class NPUPromptFlashAttention(_Flash):
    """Attention over a whole prompt, with grouped heads.

    `input_layout` is BSH, BNSD, BSND or BNSD_BSND. `scale_value` defaults to 1, and `pse_shift` is
    added after it. A non-zero mask entry excludes a key; a bool or 8-bit fourth input is the mask.
    With query i, key j and d = keys - queries, `sparse_mode` shows:

    | Mode | Keys that a query sees |
    |---|---|
    | 0 | Without a mask, all. With one, those it allows from `i - pre_tokens` to `i + next_tokens` |
    | 1 | Those that the mask allows |
    | 2 | `j <= i` |
    | 3 | `j <= i + d` |
    | 4 | From `i + d - pre_tokens` to `i + d + next_tokens` |

    A row beyond its actual length, or that sees no key, gives 0. A NaN or an infinity in a key or
    value reaches only the queries that see it, and whose shift for it is not -inf. A row whose
    scores are all -inf is NaN. int8 attention is refused.
    """

    source = "CANN `ops-transformer`, `attention/prompt_flash_attention`"
    confidence = "certain; likely for mode 4, the band in mode 0, and the rows of 0"

    input_layout: Literal["BSH", "BNSD", "BSND", "BNSD_BSND"] = "BSH"
    pre_tokens: int = 2**31 - 1
    next_tokens: int = 0
    sparse_mode: Literal[0, 1, 2, 3, 4] = 0
    inner_precise: int = 1

    def infer(
        self,
        query: TensorType,
        key: TensorType,
        value: TensorType,
        pse_shift: TensorType | None = None,
        atten_mask: TensorType | None = None,
        actual_seq_lengths: TensorType | None = None,
        actual_seq_lengths_kv: TensorType | None = None,
        deq_scale1: TensorType | None = None,
        quant_scale1: TensorType | None = None,
        deq_scale2: TensorType | None = None,
        quant_scale2: TensorType | None = None,
        quant_offset2: TensorType | None = None,
    ) -> TensorType:
        quantised = any((deq_scale1, quant_scale1, deq_scale2, quant_scale2, quant_offset2))
        supported(not quantised, "found quantisation scales, but int8 attention is not supported")
        extras = self._extras(pse_shift, atten_mask, actual_seq_lengths, actual_seq_lengths_kv)
        require(self.sparse_mode != 1 or extras.mask is not None, "sparse_mode 1 needs a mask")
        return self._infer(query, key, value, extras)

    def _extras(self, *optional: Any) -> Extras:
        # One public export function leaves no gap for an absent shift.
        if optional and optional[0] is not None and self.site.input_types[3] in _MASK_TYPES:
            require(all(x is None for x in optional[3:]), "found too many inputs after the mask")
            optional = (None, *optional)
        extras = Extras(*optional[:4])
        # From mode 2 on, the mask is a fixed triangle that only the chip needs.
        return extras._replace(mask=None) if self.sparse_mode > 1 else extras

    def _band(self, *, masked: bool) -> Band | None:
        return band_of(self.sparse_mode, self.pre_tokens, self.next_tokens, masked=masked)

    def on_cann(self, query: TensorType, *inputs: TensorType | None) -> Notes:
        yield from super().on_cann(query)
        band = self._band(masked=self._extras(*inputs[2:]).mask is not None)
        if band and band.before is not None and "pre_tokens" not in self.site.attributes:
            cause = "without pre_tokens, the parser takes 0 where PyTorch has no limit"
            yield misparsed(cause, "set it to 2147483647", pre_tokens=0)


@operator(domain="npu")
class NPUIncreFlashAttention(_Flash):
    """NPUPromptFlashAttention for a single query, with no band.

    The mask is [B or 1, ..., keys], and `actual_seq_lengths` counts keys. Lists of several keys and
    values are refused.
    """

    source = "CANN `ops-transformer`, `attention/incre_flash_attention`"
    confidence = "certain; likely that the shift is not scaled"

    input_layout: Literal["BSH", "BNSD", "BSND"] = "BSH"

    def infer(
        self,
        query: TensorType,
        key: TensorType,
        value: TensorType,
        pse_shift: TensorType | None = None,
        atten_mask: TensorType | None = None,
        actual_seq_lengths: TensorType | None = None,
    ) -> TensorType:
        agree(self._sizes(query, key, value).queries, 1, "the number of queries")
        extras = self._extras(pse_shift, atten_mask, actual_seq_lengths)
        return self._infer(query, key, value, extras)

    def _mask_rows(self, mask: TensorType) -> Dim:
        return 1

    def on_cann(self, query: TensorType, *inputs: TensorType | None) -> Notes:
        yield from super().on_cann(query)
        kv_heads = self.num_key_value_heads or self.num_heads
        yield from ignored_by_parser(num_key_value_heads=(kv_heads, self.num_heads))
