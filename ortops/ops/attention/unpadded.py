"""The model zoo's BERT without padding: a batch as one matrix of tokens."""

from ortops.definition import Builder, DataType, Formula, TensorType, Value, agree, operator
from ortops.definition.dtypes import INDICES
from ortops.ops.attention.core import attend
from ortops.ops.attention.problem import Attention, Sizes
from ortops.ops.checks import ENGINE, at_least, divided, one_float_type, result
from ortops.ops.indices import (
    at_most,
    count_to,
    in_range,
    places_in_runs,
    scalar,
    starts_of,
    total,
    wide,
)

_BLOCK, _DEPTH = 16, 64


def _aligned(lengths: Value) -> Value:
    return (lengths + (_BLOCK - 1)) // _BLOCK * _BLOCK


@operator()
class GenSeqLen(Formula):
    """The number of ones in each row of an attention mask: rounded up to 16, and as it is.

    A row must be ones and then zeros. The chip's result for any other is undefined, so it is refused.
    """

    source = ENGINE
    signature = "index[b, s] -> int32[b], int32[b]"
    outputs = ("aligned", "lengths")

    def decompose(self, g: Builder, mask: Value) -> list[Value]:
        ones = wide(g, mask)
        lengths = g.CumSum(g.Concat(ones, g.Expand([0], [mask.extent(0), 1]), axis=1), 1)[:, -1]
        expected = wide(g, count_to(g, mask.extent(1)) < lengths[:, None])
        g.check(ones == expected, "a row of mask is not ones and then zeros")
        return [g.cast(each, DataType.INT32) for each in (_aligned(lengths), lengths)]


@operator()
class UnpadInput(Formula):
    """The first `aligned[b]` rows of each `x[b]`, as one matrix of `ntokens` rows."""

    source = ENGINE

    def infer(self, x: TensorType, aligned: TensorType, ntokens: TensorType) -> TensorType:
        batch, _, width = x.dims(3)
        aligned.require_dtype(INDICES)
        aligned.require_shape([batch])
        at_least(0, scalar(ntokens), "ntokens is {}")
        return TensorType(one_float_type(x), [scalar(ntokens), width])

    def decompose(self, g: Builder, x: Value, aligned: Value, ntokens: Value) -> Value:
        lengths = in_range(g, aligned, x.extent(1) + 1)
        g.check(total(g, lengths) == scalar(ntokens), "ntokens is not the sum of aligned")
        sequences, places = places_in_runs(g, g.shapes.gate(lengths))
        return g.Flatten(x, axis=2)[sequences * x.extent(1) + places]


@operator()
class PadInput(Formula):
    """The inverse of UnpadInput, as [batch, length, width]. The padding is 0."""

    source = ENGINE

    def infer(
        self,
        x: TensorType,
        aligned: TensorType,
        batch: TensorType,
        length: TensorType,
        width: TensorType,
    ) -> TensorType:
        aligned.require_dtype(INDICES)
        at_least(0, scalar(length), "length is {}")
        shape = [
            agree(scalar(batch), aligned.dims(1)[0], "batch"),
            scalar(length),
            agree(scalar(width), x.dims(2)[1], "width"),
        ]
        return result(one_float_type(x), shape)

    def decompose(self, g: Builder, x: Value, aligned: Value, *sizes: Value) -> Value:
        (rows, width), length = x.dims(2), scalar(sizes[1])
        lengths, places = in_range(g, aligned, length + 1), count_to(g, length)
        g.check(total(g, lengths) == rows, "the sum of aligned is not the number of rows of x")
        sources = g.Where(places < lengths[:, None], starts_of(g, lengths)[:, None] + places, rows)
        return g.Concat(x, g.Expand([0.0], [1, width]), axis=0)[g.shapes.gate(sources)]


@operator()
class FlashAttention(Formula):
    """Attention within each sequence of a matrix of tokens, in heads of 64 columns.

    A sequence owns its length rounded up to 16 rows. All of them see its first `lengths[b]` keys, and
    the scores are divided by 8. The last input is a fixed table that only the chip needs.
    """

    source = ENGINE
    confidence = (
        "likely: the width of a head and the scale are those of the layers that it replaces"
    )

    def infer(
        self,
        q: TensorType,
        k: TensorType,
        v: TensorType,
        lengths: TensorType,
        batch: TensorType,
        table: TensorType | None = None,
    ) -> TensorType:
        rows, width = shape = v.require_shape(k.require_shape(q.dims(2)))
        at_least(1, divided(width, "q has width {}", head=_DEPTH), "found {} heads")
        at_least(1, rows, "q has {} rows")
        lengths.require_dtype(INDICES)
        agree(scalar(batch), lengths.dims(1)[0], "batch")
        return TensorType(one_float_type(q, k, v), shape)

    def decompose(self, g: Builder, q: Value, k: Value, v: Value, *others: Value) -> Value:
        rows, heads = q.extent(0), q.extent(1) // _DEPTH
        lengths = in_range(g, others[0], rows + 1)
        message = "the lengths, rounded up to 16, do not add up to the number of rows"
        spans = g.checked(_aligned(lengths), total(g, _aligned(lengths)) == rows, message)
        longest, head = g.ReduceMax(spans, keepdims=0), count_to(g, heads)
        # One Gather pads the sequences to the longest and puts the heads first.
        tokens = at_most(g, starts_of(g, spans)[:, None] + count_to(g, longest), rows - 1)
        sources = (tokens * heads)[:, None] + head[:, None]
        padded = [g.Reshape(x, [-1, _DEPTH])[sources] for x in (q, k, v)]
        length = padded[0].extent(2)
        sizes = Sizes(others[0].extent(0), heads, heads, length, length, _DEPTH)
        y = attend(g, Attention(padded[0], padded[1], padded[2], sizes, 0.125, key_lengths=lengths))
        sequences, places = places_in_runs(g, spans)
        own = ((sequences * heads)[:, None] + head) * longest + places[:, None]
        return g.Flatten(g.Reshape(y, [-1, _DEPTH])[own], axis=1)
