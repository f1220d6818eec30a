"""Attention in standard nodes.

Many queries go through a Loop in blocks. Memory then grows with the length and not with its square,
and a block skips the keys that none of its queries sees.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ortops.definition import Array, Builder, DataType, Dim, Value, ceil_div, known, minimum
from ortops.definition.numpy_eval import ArrayBuilder
from ortops.ops.attention import short_causal
from ortops.ops.attention.kernel import compute
from ortops.ops.attention.problem import Attention, Band, bounded, hidden_keys
from ortops.ops.indices import at_most, count_to, leading
from ortops.ops.non_finite import Sums, redone_unless_finite, without_leaks

_BLOCK = 128
_FEW_SCORES = 2**21
_BAD_LENGTH = "an actual length is negative or exceeds its sequence"

Counts = tuple[Value | Dim, Value | Dim]
"""How many queries and keys each entry of the batch has."""


def attend(g: Builder, a: Attention) -> Value:
    batch, heads, _, queries, keys, _ = a.sizes
    counts = _lengths(g, a.query_lengths, queries), _lengths(g, a.key_lengths, keys)
    if isinstance(g, ArrayBuilder):
        tensors = {name: x for name, x in vars(a).items() if isinstance(x, Value)}

        def kernel(*arrays: Any) -> Array:
            return compute(replace(a, **dict(zip(tensors, arrays, strict=True))))

        return g.call(kernel, DataType.FLOAT, *tensors.values())
    scores = batch * heads * queries * keys
    if (
        g.options.static
        or (known(queries) and queries <= _BLOCK)
        or (known(scores) and scores <= _FEW_SCORES)
    ):
        return _at_once(g, a, count_to(g, queries), count_to(g, keys), counts, whole=True)
    if short_causal.suits(g, a):
        return short_causal.or_else(g, a, lambda: _in_blocks(g, a, counts))
    return _in_blocks(g, a, counts)


def _lengths(g: Builder, given: Value | None, most: Dim) -> Value | Dim:
    """The checked lengths of the sequences. The check stays even where only the kernel reads the lengths."""
    if given is None:
        return most
    return g.Reshape(g.checked(given, (given > -1) & ~(given > most), _BAD_LENGTH), [-1, 1, 1, 1])


def _in_blocks(g: Builder, a: Attention, counts: Counts) -> Value:
    batch, heads, _, queries, keys, depth = a.sizes
    trips, size = ceil_div(queries, _BLOCK), minimum(queries, _BLOCK)
    first_rows, columns, last = count_to(g, size), count_to(g, keys), g.tensor(queries - 1)
    counts = g.tensor(counts[0]), g.tensor(counts[1])
    bias = a.bias if a.bias is None or len(a.bias.shape or ()) > 1 else g.Expand(a.bias, [1, 1])

    def block(trip: Value) -> list[Value]:
        start = trip * _BLOCK
        rows, seen = at_most(g, first_rows + start, last), _span(g, a, start)

        def part(x: Value | None, span: Dim) -> Value | None:
            """Of a tensor that broadcasts to the scores."""
            if x is None:
                return None
            x = g.Gather(x, at_most(g, rows, g.Shape(x)[-2] - 1), axis=-2)
            start = None if seen.start is None else at_most(g, seen.start, g.Shape(x)[-1] - 1)
            cut = x[..., start : seen.stop]
            if g.options.guards:
                return cut
            # It has one column or `span`, which the tools that a lean file goes to cannot prove.
            return g.Gather(cut, at_most(g, count_to(g, span), g.Shape(cut)[-1] - 1), axis=-1)

        q, k = a.q[:, :, rows], a.k[:, :, seen]
        span = keys if k is a.k else k.extent(2)
        sizes = a.sizes._replace(queries=q.extent(2), keys=span)
        v = g.restated(a.v[:, :, seen], [batch, sizes.kv_heads, span, depth])
        tensors = {"bias": part(bias, span), "excluded": part(a.excluded, span)}
        own = replace(a, q=q, k=k, v=v, sizes=sizes, **tensors)  # type: ignore[arg-type]
        return [_at_once(g, own, rows, g.restated(columns[seen], [span]), counts, whole=False)]

    y = g.Transpose(g.loop(trips, block)[0], perm=[1, 2, 0, 3, 4])
    y = leading(g, g.reshape(y, [batch, heads, trips * size, depth]), queries, 2)
    return g.reshape(y, [batch, heads, queries, depth])


def _span(g: Builder, a: Attention, start: Value) -> slice:
    """The keys that a block from this query on may see. It is never empty."""
    ragged = a.query_lengths is not None or a.key_lengths is not None
    if a.band is None or (a.band.from_the_end and ragged):
        return slice(None)
    centre = start + (a.sizes.keys - a.sizes.queries if a.band.from_the_end else 0)
    stop = centre + (_BLOCK + bounded(a.band.after))
    if a.band.from_the_end or a.band.after < 0:
        stop = g.Where(stop < 1, 1, stop)
    if a.band.before is None:
        return slice(stop)
    first = at_most(g, centre - bounded(a.band.before), at_most(g, stop, a.sizes.keys) - 1)
    return slice(g.Where(first < 0, 0, first), stop)


def _at_once(
    g: Builder, a: Attention, rows: Value, columns: Value, counts: Counts, *, whole: bool
) -> Value:
    """Attention on one block.

    `rows` and `columns` are the numbers that its queries and keys have among all.
    """
    batch, heads, kv_heads, queries, keys, depth = a.sizes
    hidden, blind = hidden_keys(a, rows[:, None], columns, *counts, a.excluded), None
    limits = (a.excluded, a.query_lengths, a.key_lengths)
    if hidden is not None and not (a.band == Band(None, 0) and all(x is None for x in limits)):
        blind = g.ReduceSum(g.cast(~hidden, DataType.FLOAT), axes=[-1]) < 0.5

    def product(x: Value, shared: Value, inner: Dim, outer: Dim) -> Value:
        """The heads that share keys become more rows, so that no key is copied."""
        if heads == kv_heads:
            return x @ shared
        stacked = g.reshape(x, [batch, kv_heads, heads // kv_heads * queries, inner])
        return g.reshape(stacked @ shared, [batch, heads, queries, outer])

    def scores() -> Value:
        k = g.Transpose(a.k, perm=[0, 1, 3, 2])
        y = product(a.q if a.scale == 1 else a.q * a.scale, k, depth, keys)
        return y if a.bias is None else y + a.bias

    def mix(weights: Value) -> Sums:
        return lambda v: product(weights, v, keys, depth)

    def finished(y: Value) -> Value:
        return y if blind is None else g.Where(blind, 0.0, y)

    def carefully() -> Value:
        unseen = g.constant(False) if hidden is None else hidden
        unseen = unseen if a.bias is None else unseen | (a.bias == -np.inf)
        weights = g.Softmax(g.Where(unseen, -np.inf, scores()))
        seen = g.Expand(g.cast(~unseen, DataType.FLOAT), [batch, heads, queries, keys])
        return finished(without_leaks(g, a.v, mix(weights), mix(seen)))

    # The standard node gives 0 for a row whose bias is the lowest float, where a softmax does not.
    if whole and g.opset >= 23 and a.key_lengths is None and a.bias is None and a.scale > 0:
        mask = None
        if hidden is not None:
            mask = g.Expand(g.Where(hidden, -np.inf, 0.0), [1, 1, queries, keys])
        y = g.either(
            batch > 0 if g.options.guards else True,  # ONNX Runtime refuses an empty batch.
            lambda: g.Attention(a.q, a.k, a.v, mask, scale=a.scale),
            lambda: g.Identity(a.q),
        )
    else:
        shown = scores()
        if hidden is not None:  # Several times as fast as a Where on all the scores.
            shown = g.Min(shown, g.Where(hidden, -np.inf, np.inf))
        y = mix(g.Softmax(shown))(a.v)
    return redone_unless_finite(g, finished(y), carefully)
