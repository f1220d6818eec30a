"""Norms, activations, and layers with an activation fused into them."""

from collections.abc import Sequence
from typing import Any

from ortops.definition import Builder, DataType, Value
from ortops.rewrite.contrib.table import contrib, rank_of, refuse
from ortops.rewrite.draft import Results

_EPSILON = 1e-12
_PARAMETERS = {
    "Relu": (), "Sigmoid": (), "Tanh": (), "Softplus": (), "Softsign": (), "HardSwish": (),
    "LeakyRelu": ("alpha",), "Elu": ("alpha",), "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"), "Selu": ("alpha", "gamma"), "Clip": ("min", "max"),
}  # fmt: skip


def present(*inputs: Value | None) -> list[Value]:
    return [x for x in inputs if x is not None]


def plus(x: Value, *others: Value | None) -> Value:
    """The sum of those that are there."""
    return sum(present(*others), x)


@contrib("Gelu BiasGelu")
def _gelu(g: Builder, x: Value, bias: Value | None = None) -> Results:
    return g.Gelu(plus(x, bias))


@contrib("FastGelu")
def _fast_gelu(g: Builder, x: Value, bias: Value | None = None) -> Results:
    return g.Gelu(plus(x, bias), approximate="tanh")


@contrib("QuickGelu")
def _quick_gelu(g: Builder, x: Value, *, alpha: float = 1.702) -> Results:
    return x * g.Sigmoid(x if alpha == 1 else x * alpha)


@contrib("SimplifiedLayerNormalization", domain="")
def _rms_norm(
    g: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Results:
    return g.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)


@contrib("SkipLayerNormalization")
def _skip_norm(
    g: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> Results:
    total = plus(x, skip, bias)
    return [g.LayerNormalization(total, gamma, *present(beta), epsilon=epsilon), None, None, total]


@contrib("SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    g: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> Results:
    total = plus(x, skip, bias)
    return [g.RMSNormalization(total, gamma, epsilon=epsilon), None, None, total]


@contrib("EmbedLayerNormalization")
def embedding(
    g: Builder,
    ids: Value,
    segments: Value | None,
    words: Value,
    positions: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> Results:
    placed = (
        positions[: ids.extent(1)] if position_ids is None else g.Gather(positions, position_ids)
    )
    total = g.Gather(words, ids) + placed
    if segments is not None and segment_table is not None:
        total = total + g.Gather(segment_table, segments)
    counted = g.cast(g.Equal(mask, 1), DataType.INT32) if mask else ids * 0
    y = g.LayerNormalization(total, gamma, *present(beta), epsilon=epsilon)
    return [y, g.ReduceSum(counted, axes=[1], keepdims=0), total]


def _activated(g: Builder, x: Value, activation: str, parameters: Sequence[float | None]) -> Value:
    if activation in ("", "Identity"):
        return x
    refuse(activation not in _PARAMETERS, f"the activation {activation}")
    settings = dict(zip(_PARAMETERS[activation], parameters, strict=False))
    y: Value = getattr(g, activation)(x, **settings)
    return y


@contrib("FusedConv")
def _conv(
    g: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Results:
    y = g.Conv(x, weights, *present(bias), **window)
    return _activated(g, plus(y, addend), activation, activation_params)


@contrib("FusedGemm")
def _gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **settings: Any,
) -> Results:
    y = g.Gemm(a, b, *present(c), **settings)
    second = activation_gamma if activation == "Selu" else activation_beta
    return _activated(g, y, activation, (activation_alpha, second))


@contrib("FusedMatMul TransposeMatMul")
def _product(g: Builder, a: Value, b: Value, *, alpha: float = 1.0, **turns: int) -> Results:
    def turned(x: Value, side: str) -> Value:
        swaps, rolls = turns.get(f"trans{side}"), turns.get(f"transBatch{side}")
        if not (swaps or rolls) or (rank := rank_of(x, f"input {side}")) < 2:
            return x
        order = [*range(1, rank - 1), 0, rank - 1] if rolls else list(range(rank))
        return g.Transpose(x, perm=[*order[:-2], *order[-2:][:: -1 if swaps else 1]])

    y = turned(a, "A") @ turned(b, "B")
    return y if alpha == 1 else y * alpha
