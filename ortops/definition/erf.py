"""The error function, which NumPy lacks."""

import functools
import math

import numpy as np

from ortops.definition.dtypes import Array

_END = 6.0  # Beyond this, erf is 1 in float64.


def erf(x: Array) -> Array:
    """In float64, to 1e-11."""
    z = np.abs(x.astype(np.float64))
    tail = np.exp(-z * z) * _scaled_erfc()(1 / (2 + np.minimum(z, _END)))
    # Near 0 the difference cancels, and the series' first term is exact enough.
    return np.asarray(np.copysign(np.where(z < 1e-4, z * (2 / math.sqrt(math.pi)), 1 - tail), x))


@functools.cache
def _scaled_erfc() -> np.polynomial.Chebyshev:
    """exp(z²)·erfc(z) is smooth in t = 1/(2 + z), so a short series fits it."""

    def exact(t: Array) -> Array:
        return np.array([math.exp(z * z) * math.erfc(z) for z in 1 / t - 2])

    return np.polynomial.Chebyshev.interpolate(exact, 14, (1 / (2 + _END), 0.5))
