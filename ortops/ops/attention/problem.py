"""What every attention operator comes down to."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from ortops.definition import Dim
from ortops.ops.checks import at_least

_FAR = 2**40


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
