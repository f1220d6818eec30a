"""Attention and rotary embeddings, as products and a Softmax."""

from collections.abc import Sequence
from typing import NamedTuple

from ortops.definition import Builder, DataType, Dim, Value, known
from ortops.ops.reshaping import join_heads, split_heads
from ortops.rewrite.contrib.layers import plus
from ortops.rewrite.contrib.quantised import integer_product
from ortops.rewrite.contrib.table import contrib, rank_of, refuse
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import CannotRewrite

_FILTER = -10000.0


def _number(extent: Dim, what: str) -> int:
    if not known(extent):
        raise CannotRewrite(f"{what} is open; declare it")
    return int(extent)


def _scores(g: Builder, q: Value, k: Value, scale: float, width: int) -> Value:
    return (q * (scale or width**-0.5)) @ g.Transpose(k, perm=[0, 1, 3, 2])


def _masked(g: Builder, scores: Value, visible: Value) -> Value:
    return g.Where(visible, scores, float(scores.dtype.min))


def _padding(g: Builder, mask: Value, batch: Dim, keys: Dim) -> Value:
    """Which keys count, from a mask of ones, or from their ends and perhaps their starts."""
    if (rank := rank_of(mask, "mask")) > 1:
        refuse(rank > 3, "a mask of four axes")
        return g.Unsqueeze(mask > 0, axes=[1, 2] if rank == 2 else [1])
    refuse(mask.extent(0) == 3 * batch + 2, "a mask of running sums")
    place, bounds = g.Range(0, keys, 1), g.cast(mask, DataType.INT64)
    visible = place < g.Reshape(bounds[:batch], [-1, 1, 1, 1])
    if mask.extent(0) == batch:
        return visible
    starts = g.Concat(bounds[batch:], bounds * 0, axis=0)[:batch]
    return visible & (place >= g.Reshape(starts, [-1, 1, 1, 1]))


class _Settings(NamedTuple):
    """The attributes that Attention, QAttention and MultiHeadAttention share."""

    heads: int
    scale: float
    fill: float
    """What a mask adds to the scores that it hides."""
    causal: int


def _attended(
    g: Builder, scores: Value, v: Value, x: Value, keys: Dim, mask: Value | None, how: _Settings
) -> Value:
    """The result of the attention. `x` is [batch, queries, ...], and the queries are the last keys."""
    if mask is not None:
        visible = _padding(g, mask, x.extent(0), keys)
        # The fill may be infinite in this type, and 0 times that is NaN.
        if how.fill <= float(scores.dtype.min):
            scores = _masked(g, scores, visible)
        else:
            scores = scores + g.cast(~visible, scores.dtype) * how.fill
    if how.causal:
        own = g.Range(keys - x.extent(1), keys, 1)[:, None]
        scores = _masked(g, scores, g.Range(0, keys, 1) <= own)
    return g.Softmax(scores, axis=3) @ v


def _self_attention(
    g: Builder,
    x: Value,
    projected: Value,
    widths: Sequence[int],
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    how: _Settings,
) -> Results:
    parts = zip(g.split(projected, 2, widths), widths, strict=True)
    q, k, v = (split_heads(g, each, how.heads, n // how.heads) for each, n in parts)
    keys = x.extent(1)
    if past is not None:
        k, v = g.Concat(past[0], k, axis=2), g.Concat(past[1], v, axis=2)
        keys += past.extent(3)
    scores = plus(_scores(g, q, k, how.scale, widths[0] // how.heads), bias)
    y = _attended(g, scores, v, x, keys, mask, how)
    return [join_heads(g, y, widths[2]), g.Concat(k[None], v[None], axis=0)]


def _widths(weights: Value, given: Sequence[int] = ()) -> list[int]:
    return list(given) or [_number(weights.extent(1), "the width of its weights") // 3] * 3


@contrib("Attention")
def _attention(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    added: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
) -> Results:
    widths = _widths(weights, qkv_hidden_sizes)
    how = _Settings(num_heads, scale, mask_filter_value, unidirectional)
    return _self_attention(g, x, plus(x @ weights, bias), widths, mask, past, added, how)


@contrib("QAttention")
def _quantised_attention(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
) -> Results:
    projected = integer_product(g, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    how = _Settings(num_heads, scale, mask_filter_value, unidirectional)
    return _self_attention(g, x, projected, _widths(weights), mask, past, None, how)


@contrib("MultiHeadAttention")
def _multi_head(
    g: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    added: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0,
    mask_filter_value: float = _FILTER,
    unidirectional: int = 0,
) -> Results:
    if key is None or value is None or rank_of(query, "query") != 3:
        raise CannotRewrite("ortops has no rewrite for it with packed queries, keys or values")
    width, is_split = _number(query.extent(2), "the width of its query"), rank_of(key, "key") == 4
    inner = _number(value.extent(-1), "the width of its value") * (num_heads if is_split else 1)
    biases = [None] * 3 if bias is None else g.split(bias, 0, [width, width, inner])
    q, k, v = split_heads(g, plus(query, biases[0]), num_heads, width // num_heads), key, value
    if not is_split:  # Keys that are split into heads have had their bias.
        k = split_heads(g, plus(key, biases[1]), num_heads, width // num_heads)
        v = split_heads(g, plus(value, biases[2]), num_heads, inner // num_heads)
    keys, before = key.extent(-2), 0
    if past_key is not None and past_value is not None:
        k, v = g.Concat(past_key, k, axis=2), g.Concat(past_value, v, axis=2)
        before = past_key.extent(2)
    scores = plus(_scores(g, q, k, scale, width // num_heads), added)
    if unidirectional and keys != query.extent(1):
        # The kernel counts the queries from the end of the past, and masks nothing for the last.
        place = g.Range(0, query.extent(1), 1)
        last = before + place + g.cast(g.Equal(place, query.extent(1) - 1), DataType.INT64) * keys
        scores = _masked(g, scores, g.Range(0, before + keys, 1) <= last[:, None])
        unidirectional = 0
    how = _Settings(num_heads, scale, mask_filter_value, unidirectional)
    y = _attended(g, scores, v, query, before + keys, mask, how)
    return [join_heads(g, y, inner), k, v]


def _rotated(
    g: Builder, x: Value, width: int, cos: Value, sin: Value, positions: Value, interleaved: int
) -> Value:
    """`x` is split into heads, and `positions` is [batch or 1, length]. The tables say how much of a head turns."""
    half = _number(cos.extent(1), "the width of its cos_cache")
    cos, sin = (g.Gather(each, positions)[:, None] for each in (cos, sin))
    if interleaved:
        a, b = x[..., 0 : 2 * half : 2], x[..., 1 : 2 * half : 2]
    else:
        a, b = x[..., :half], x[..., half : 2 * half]
    pieces = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        pairs = g.Concat(*(each[..., None] for each in pieces), axis=4)
        pieces = [g.Reshape(pairs, [0, 0, 0, 2 * half])]
    return g.Concat(*pieces, *([x[..., 2 * half :]] if 2 * half < width else []), axis=3)


@contrib("RotaryEmbedding")
def _rotary(
    g: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Results:
    half = _number(cos.extent(1), "the width of its cos_cache")
    last = _number(x.extent(-1), "its width")
    refuse(0 < rotary_embedding_dim < 2 * half, "tables that are wider than rotary_embedding_dim")
    if rank_of(positions, "position_ids") < 2:  # The first position.
        positions = (g.Range(0, x.extent(-2), 1) + positions)[None]
    if rank_of(x, "input") == 4:
        return _rotated(g, x, last, cos, sin, positions, interleaved)
    width = last // num_heads if rotary_embedding_dim else 2 * half
    x = split_heads(g, x, last // width, width)
    return join_heads(g, _rotated(g, x, width, cos, sin, positions, interleaved), last)


@contrib("GroupQueryAttention")
def _grouped(
    g: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    lengths: Value,
    total: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    added: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    causal: int = 1,
) -> Results:
    refuse(smooth_softmax == 1 or not causal, "a smooth softmax, or without its causal mask")
    counts = num_heads, kv_num_heads, kv_num_heads
    batch, queries = query.extent(0), query.extent(1)
    heads_in_query = sum(counts) if key is None else num_heads
    width = _number(query.extent(2), "the width of its query") // heads_in_query
    parts = [query, key, value] if key and value else g.split(query, 2, [n * width for n in counts])
    q, k, v = (split_heads(g, x, n, width) for x, n in zip(parts, counts, strict=True))
    # Each row of the batch has its own length. A first prompt has no past, and is padded at its end.
    room = g.cast(g.Reshape(total, []), DataType.INT64)
    ends = g.Reshape(g.cast(lengths, DataType.INT64), [-1, 1]) + 1
    starts = (ends - queries) * g.cast(room > queries, DataType.INT64)
    own = starts + g.Range(0, queries, 1)
    if do_rotary and cos and sin:
        positions = position_ids or own
        q, k = (_rotated(g, x, width, cos, sin, positions, rotary_interleaved) for x in (q, k))
    place = g.Range(0, g.Max(room, past_key.extent(2)) if past_key else room, 1)
    k = _with_past(g, k, past_key, place, starts, queries)
    v = _with_past(g, v, past_value, place, starts, queries)
    # The heads that share keys stand side by side as more queries, so the keys are not repeated.
    shared = g.Reshape(q, [0, kv_num_heads, -1, width])
    scores = g.Reshape(_scores(g, shared, k, scale, width), [batch, num_heads, queries, -1])
    if softcap > 0:
        scores = g.Tanh(scores / softcap) * softcap
    if added is not None:
        scores = scores + g.Gather(added, g.Min(place, added.extent(3) - 1), axis=3)
    visible = (place <= own[..., None]) & (place < ends[..., None])
    if local_window_size >= 0:
        visible = visible & (place > own[..., None] - local_window_size)
    weights = g.Softmax(_masked(g, scores, visible[:, None]), axis=3)
    if local_window_size >= 0:  # A window may lie wholly in the padding.
        weights = weights * g.cast(visible[:, None], weights.dtype)
    y = g.Reshape(weights, [batch, kv_num_heads, queries * (num_heads // kv_num_heads), -1]) @ v
    return [join_heads(g, g.Reshape(y, [0, num_heads, -1, width]), num_heads * width), k, v]


def _with_past(
    g: Builder, x: Value, past: Value | None, place: Value, starts: Value, count: Dim
) -> Value:
    """The cache: each row's past up to its start, then its `count` new entries, and then zeros."""
    before = past.extent(2) if past else 0
    stock = g.Pad(g.Concat(past, x, axis=2) if past else x, [0, 0, 0, 0, 0, 0, 1, 0])
    source = g.Where(place < starts, place, g.Min(place - starts, count) + before)
    rows = g.GatherND(g.Transpose(stock, perm=[0, 2, 1, 3]), source[..., None], batch_dims=1)
    return g.Transpose(rows, perm=[0, 2, 1, 3])
