"""A short causal prompt on ONNX Runtime's GroupQueryAttention, where that gives the same answers."""

from collections.abc import Callable
from typing import Any

from ortops.definition import Builder, DataType, Value, known
from ortops.definition.dims import equal
from ortops.ops.attention.problem import Attention, Sizes

_LONGEST = 128  # Some releases of the kernel hold all scores at once.
_SWAP = [0, 2, 1, 3]


def suits(g: Builder, a: Attention) -> bool:
    extras = (a.bias, a.excluded, a.query_lengths, a.key_lengths)
    is_causal = a.band is not None and a.band[:2] == (None, 0) and all(x is None for x in extras)
    _, heads, kv_heads, _, _, depth = a.sizes
    fits = all(map(known, (heads, kv_heads, depth))) and depth % 8 == 0 and a.scale > 0
    return g.options.tuned and is_causal and fits and _is_short(a.sizes) not in (False, True)


def _is_short(sizes: Sizes) -> Any:
    return equal(sizes.queries, sizes.keys) & (sizes.queries <= _LONGEST) & (sizes.batch > 0)


def or_else(g: Builder, a: Attention, otherwise: Callable[[], Value]) -> Value:
    batch, heads, kv_heads, _, keys, depth = a.sizes
    lengths = g.Expand(g.cast(g.tensor(keys - 1), DataType.INT32), [batch])
    total, shape = g.cast(g.tensor(keys), DataType.INT32), g.constant([0, 0, heads, depth])
    rows = g.constant([0, 0, -1])

    def fused() -> Value:
        q, k, v = (g.Reshape(g.Transpose(x, perm=_SWAP), rows) for x in (a.q, a.k, a.v))
        settings = {"num_heads": int(heads), "kv_num_heads": int(kv_heads), "scale": float(a.scale)}
        inputs = [q, k, v, None, None, lengths, total]
        y, _, _ = g.node("com.microsoft", "GroupQueryAttention", inputs, settings, [a.q.dtype] * 3)
        return g.Transpose(g.Reshape(y, shape), perm=_SWAP)

    # The kernel hides a NaN query, and spreads a masked one. Below this, no score overflows either.
    energy = g.Sum(*(g.ReduceSumSquare(x, keepdims=0) for x in (a.q, a.k, a.v)))
    is_short = g.shapes.evaluate(_is_short(a.sizes))
    return g.either(energy < g.Where(is_short, 1e30 / max(a.scale, 1), -1.0), fused, otherwise)
