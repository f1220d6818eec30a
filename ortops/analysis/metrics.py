"""How far two tensors are apart. The first five measures are msprobe's, corners included."""

import math
import sys
from dataclasses import dataclass, replace

import numpy as np

from ortops.definition.dtypes import Array
from ortops.errors import OrtOpsError

_TINY = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Thresholds:
    """A tensor passes if its cosine is above, and each other measure below, these."""

    cosine: float = 0.99
    euclidean: float = 0.05
    divergence: float = 0.005
    rmse: float = 1.0
    mean_relative: float = 1.0
    rtol: float = 0.02
    """Each element must lie within `atol + rtol * |reference|`."""
    atol: float | None = None
    """By default `rtol` times the reference's typical size, and 1 at the least for int8."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not limit >= (-1 if name == "cosine" else 0):
                raise OrtOpsError(f"the threshold {name} is {limit}, which no measure can have")


@dataclass(frozen=True)
class Metrics:
    """Over the elements that are finite on both sides."""

    cosine: float
    euclidean: float
    divergence: float
    rmse: float
    mean_relative: float
    max_error: float
    outliers: int
    """Elements outside the elementwise tolerance."""
    not_finite: int
    """Elements that are NaN or infinite on one side, and not the same on the other."""

    def failures(self, limits: Thresholds) -> tuple[str, ...]:
        if self.max_error <= _TINY and self.outliers == self.not_finite == 0:
            return ()
        below = ("euclidean", "divergence", "rmse", "mean_relative")
        passed = {
            "cosine": self.cosine > limits.cosine,
            **{name: getattr(self, name) < getattr(limits, name) for name in below},
            "outliers": not self.outliers,
            "not_finite": not self.not_finite,
        }
        failed = tuple(name for name, ok in passed.items() if not ok)
        return ("not_finite",) if self.not_finite and math.isnan(self.max_error) else failed


UNMEASURED = Metrics(math.nan, math.nan, math.nan, math.nan, math.nan, math.nan, 0, 0)


def measure(reference: Array, other: Array, limits: Thresholds, *, exact: bool = False) -> Metrics:
    """With `exact`, each element that differs is an outlier."""
    if {reference.dtype.kind, other.dtype.kind} & set("OSU"):
        return Metrics(1, 0, 0, 0, 0, 0, int((reference.astype(str) != other.astype(str)).sum()), 0)
    with np.errstate(invalid="ignore"):  # A chip's NaN may be a signalling one.
        a, b = reference.astype(np.float64).ravel(), other.astype(np.float64).ravel()
    finite, odd = np.isfinite(a) & np.isfinite(b), 0
    if not finite.all():
        odd = int((~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))).sum())
        a, b = a[finite], b[finite]
    if not a.size:
        return replace(UNMEASURED, not_finite=odd) if odd else Metrics(1, 0, 0, 0, 0, 0, 0, 0)
    with np.errstate(all="ignore"):
        error, sizes, atol = np.abs(b - a), np.abs(a), limits.atol
        if atol is None:  # Older chips quantise in float16, and can be one step off.
            atol = max(limits.rtol * _typical(sizes), reference.dtype == np.int8, _TINY)
        outliers = reference != other if exact else error > atol + limits.rtol * sizes
        distance, size, own_size = _norm(error), _norm(a), _norm(b)
        p, q = _distribution(b), _distribution(a)
        return Metrics(
            cosine=1.0
            if reference.size == 1 or max(size, own_size) <= _TINY
            else float(np.minimum(_dot(a / size, b / own_size), 1)),
            euclidean=distance / size if size > _TINY else 0.0,
            divergence=max(_dot(p, np.log(p / q)), 0.0),
            rmse=distance / math.sqrt(a.size),
            mean_relative=float(np.sum(error / sizes, where=sizes > _TINY)) / a.size,
            max_error=float(error.max()),
            outliers=int(np.sum(outliers)),
            not_finite=odd,
        )


def _norm(x: Array) -> float:
    """Also where the squares overflow, as those of a float64 mask do."""
    if math.isfinite(norm := math.sqrt(_dot(x, x))):
        return norm
    return min(math.sqrt(_dot(x * 2.0**-600, x * 2.0**-600)) * 2.0**600, sys.float_info.max)


def _dot(x: Array, y: Array) -> float:
    """Without BLAS, whose threads would spin against those of ONNX Runtime."""
    return float(np.einsum("i,i", x, y))


def _typical(sizes: Array) -> float:
    """The root mean square, unless a few huge elements, such as a mask's, make it up."""
    # Dead channels, and the tail of a softmax, lie below all that float16 holds.
    for least in (np.finfo(np.float16).smallest_normal, _TINY):
        if (live := sizes[sizes >= least]).size:
            live.partition(live.size // 4)
            return min(_norm(sizes) / math.sqrt(sizes.size), 16 * float(live[live.size // 4]))
    return 0


def _distribution(x: Array) -> Array:
    spread = np.ptp(x)
    weights = np.maximum((x - x.min()) / spread if spread else x, np.finfo(np.float32).eps)
    return np.asarray(weights / weights.sum())
