"""Attention in NumPy."""

import numpy as np

from ortops.definition import Array
from ortops.definition.numpy_ops import softmax
from ortops.ops.attention.problem import Attention, hidden_keys

_BLOCK = 2**23  # Scores that it holds at a time.


def compute(a: Attention) -> Array:
    """Attention in NumPy, in blocks of queries, so that memory does not grow with the square of the length."""
    (batch, heads, queries, _), (_, kv_heads, keys, _) = a.q.shape, a.k.shape
    given = (a.query_lengths, queries), (a.key_lengths, keys)
    lengths = [np.resize(most if own is None else own, batch) for own, most in given]
    biases = None if a.bias is None else np.broadcast_to(a.bias, (batch, heads, queries, keys))
    y, step = np.zeros(a.q.shape, np.float32), max(1, _BLOCK // (heads * keys))
    for image, (rows, count) in enumerate(zip(*lengths, strict=True)):
        k, v = a.k[image, :, None, :count], a.v[image, :, None, :count]
        finite = np.isfinite(v).all()
        for start in range(0, rows if count else 0, step):
            block = np.s_[start : min(start + step, rows)]
            bias, excluded = (
                None if t is None else t[image % len(t), :, block, :count]
                for t in (biases, a.excluded)
            )
            q = a.q[image, :, block].reshape(kv_heads, heads // kv_heads, -1, a.q.shape[-1])
            scores = (q @ k.swapaxes(-1, -2)).reshape(heads, -1, count)
            scores *= a.scale
            places = np.ogrid[block, :count]
            hidden = hidden_keys(a, places[0], places[1], rows, count, excluded)
            unseen = np.False_ if hidden is None else hidden
            if bias is not None:
                scores += bias
                unseen = unseen | (bias == -np.inf)
            if unseen.any():
                np.copyto(scores, -np.inf, where=unseen)
            weights = softmax(scores, out=scores).reshape(*q.shape[:3], count)
            unseen = np.broadcast_to(unseen, scores.shape)
            mixed = weights @ v if finite else _mixed(weights, v, unseen.reshape(weights.shape))
            y[image, :, block] = mixed.reshape(heads, -1, v.shape[-1])
            if hidden is not None:
                np.copyto(y[image, :, block], 0, where=hidden.all(-1, keepdims=True))
    return y


def _mixed(weights: Array, v: Array, unseen: Array) -> Array:
    """`weights @ v`. A value that is not finite reaches all rows that see it, and no others."""
    below, above = v < np.inf, v > -np.inf
    y, seen = weights @ np.where(below & above, v, 0), (~unseen).astype(np.float32)
    for bounded, infinity in ((below, np.inf), (above, -np.inf)):  # A NaN counts as both.
        y[seen @ ~bounded > 0] += infinity
    return np.asarray(y)
