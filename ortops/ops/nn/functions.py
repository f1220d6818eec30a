"""Activation functions that several operators share, in NumPy and as nodes."""

import functools
import math

import numpy as np

from ortops.definition import Array, Builder, Value
from ortops.ops.non_finite import surely_finite

QUICK = 1.702
_CUBIC, _SLOPE = 0.044715, math.sqrt(2 / math.pi)
_ERFC_END = 12.0  # Beyond this, erfc is 0 in float32.


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def gated(plain: Array, gate: Array, activated: Array) -> Array:
    """`plain * activated`. An infinity takes its sign from the gate itself.

    Far below 0 an activation rounds to 0, which would make a NaN of it, and each runtime has its
    own point at which it does.
    """
    infinite = np.isinf(plain)
    return np.asarray(
        plain * (np.where(infinite, gate, activated) if infinite.any() else activated)
    )


def gated_nodes(g: Builder, plain: Value, gate: Value, activated: Value) -> Value:
    return g.either(
        surely_finite(g, plain),
        lambda: plain * activated,
        lambda: plain * g.Where(g.Abs(plain) < np.inf, activated, gate),
    )


def softmax(x: Array) -> Array:
    """Along the last axis, in place."""
    x -= x.max(-1, keepdims=True, initial=-np.inf)
    np.exp(x, out=x)
    x /= x.sum(-1, keepdims=True)
    return x


@functools.cache
def _scaled_erfc() -> np.polynomial.Chebyshev:
    """exp(z²)·erfc(z) is smooth in t = 1/(2 + z), so a short series fits it to 1e-11."""

    def exact(t: Array) -> Array:
        return np.array([math.exp(z * z) * math.erfc(z) for z in 1 / t - 2])

    return np.polynomial.Chebyshev.interpolate(exact, 14, (1 / (2 + _ERFC_END), 0.5))


def gelu(x: Array, *, tanh: bool) -> Array:
    if tanh:
        return np.asarray(0.5 * x * (1 + np.tanh(_SLOPE * (x + _CUBIC * x * x * x))))
    # NumPy has no erf.
    z = np.abs(x.astype(np.float64)) / math.sqrt(2)
    tail = 0.5 * np.exp(-z * z) * _scaled_erfc()(1 / (2 + np.minimum(z, _ERFC_END)))
    return np.asarray(x * np.where(x < 0, tail, 1 - tail), np.float32)


def gelu_nodes(g: Builder, x: Value, *, tanh: bool) -> Value:
    if g.opset >= 20:
        return g.Gelu(x, approximate="tanh" if tanh else "none")
    return gelu_formula(g, x, tanh=tanh)


def gelu_formula(g: Builder, x: Value, *, tanh: bool) -> Value:
    inner = g.Tanh((x + x * x * x * _CUBIC) * _SLOPE) if tanh else g.Erf(x / math.sqrt(2))
    return x * 0.5 * (inner + 1.0)
