"""What every attention operator comes down to, and its kernel in NumPy."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ortops.definition import Array, Dim
from ortops.definition.numpy_ops import softmax
from ortops.ops.checks import at_least

_FAR = 2**40
_BLOCK = 2**23  # Scores that the kernel holds at a time.


class Sizes(NamedTuple):
    """The dimensions of one attention."""

    batch: Dim
    heads: Dim
    kv_heads: Dim
    queries: Dim
    keys: Dim
    depth: Dim

    def validate(self) -> None:
        for name in ("heads", "queries", "keys", "depth"):
            at_least(1, getattr(self, name), f"found {{}} for the number of {name}")


class Band(NamedTuple):
    """The keys that a query sees. Query i sees the keys from `i - before` to `i + after`. None is no limit."""

    before: int | None
    after: int
    from_the_end: bool = False
    """Whether i counts so that the last query meets the last key."""


def band_of(sparse_mode: int, before: int, after: int, *, masked: bool) -> Band | None:
    """What CANN's `sparse_mode` shows, beside a mask."""
    return {
        0: Band(before, after) if masked else None,
        2: Band(None, 0),
        3: Band(None, 0, from_the_end=True),
        4: Band(before, after, from_the_end=True),
    }.get(sparse_mode)


@dataclass(frozen=True)
class Attention:
    """`softmax(scale * q @ k.T + bias) @ v` on [B, heads, S, D]. A row that sees no key gives 0.

    Nothing of a key or value reaches a query from which it is hidden, or whose bias for it is -inf.
    A row that only its bias empties is NaN, as in any softmax. The tensors are Values, and in
    the kernel arrays.
    """

    q: Any
    k: Any
    v: Any
    sizes: Sizes
    scale: float
    bias: Any = None
    """Broadcasts to [B, heads, queries, keys]."""
    excluded: Any = None
    """[B or 1, heads or 1, queries, keys], bool."""
    band: Band | None = None
    query_lengths: Any = None
    """[B] or [1]."""
    key_lengths: Any = None


def bounded(reach: int) -> int:
    """A limit of a band, to which an index can be added without overflow."""
    return max(min(reach, _FAR), -_FAR)


def hidden_keys(
    a: Attention, rows: Any, columns: Any, queries: Any, keys: Any, excluded: Any
) -> Any:
    """Which keys each query does not see, if any. It takes arrays and Values alike."""
    reasons = [] if excluded is None else [excluded]
    if a.band:
        centre = rows + keys - queries if a.band.from_the_end else rows
        reasons.append(columns > centre + bounded(a.band.after))
        if a.band.before is not None:
            reasons.append(columns < centre - bounded(a.band.before))
    if a.query_lengths is not None:
        reasons.append(rows > queries - 1)
    if a.key_lengths is not None:
        reasons.append(columns > keys - 1)
    return functools.reduce(lambda one, other: one | other, reasons) if reasons else None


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
