"""Whether rounding explains an error: what is left of it above a floor, against what rounding leaves."""

import functools
import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from ortops.analysis.accuracy.metrics import (
    as_floats,
    blocks,
    float_pair,
    is_text,
    norm,
    not_finite,
)
from ortops.analysis.accuracy.parts import score_axes
from ortops.definition import Array

MARGIN = 3
"""An error may be this many times that of a simulated rounding."""
# The floor is for the chip's approximations of functions, and for the result's own rounding.
_SHARE_OF_ELEMENT, _SHARE_OF_TENSOR, _SUBNORMAL = 2.0**-8, 2.0**-10, 2.0**-24

_WILD = 0.02
_MOST_ROWS, _MOST_ELEMENTS = 1024, 2**17
"""Of a tensor whose rows are paired, which takes time for each pair."""

Numbers = Literal["floats", "steps", "sums", "indices"]
"""What a tensor holds. A quantiser's 8-bit results are steps, and an accumulator's are sums."""


class Excess(NamedTuple):
    """What is left of the errors of a tensor's elements above their floor."""

    norm: float = 0.0
    largest: float = 0.0
    unlike: int = 0
    """How many differ in kind: indices that are not equal, and floats that are not finite on one side."""
    above: int = 0
    """How many others lie above their floor."""

    def is_within(self, noise: "Excess") -> bool:
        return all(own <= MARGIN * other for own, other in zip(self[:3], noise[:3], strict=True))

    def joined(self, other: "Excess") -> "Excess":
        return Excess(*map(max, self, other))  # type: ignore[arg-type]


NO_EXCESS = Excess()


def numbers_in(x: Array, *, quantised: bool) -> Numbers:
    if not is_text(x) and x.dtype.kind not in "biu":
        return "floats"
    return "indices" if not quantised else "steps" if x.dtype.itemsize == 1 else "sums"


@np.errstate(all="ignore")
def excess(reference: Array, other: Array, numbers: Numbers, *, first_only: bool = False) -> Excess:
    """The excess of `other`. With `first_only`, it is only good for telling whether there is any."""
    if numbers == "indices" or is_text(other):
        a, b = (
            (x.astype(str) for x in (reference, other))
            if is_text(reference) or is_text(other)
            else (reference, other)
        )
        return Excess(unlike=int(np.sum(a != b)))
    a, b = (x.ravel() for x in float_pair(reference, other))
    share = _SHARE_OF_ELEMENT if numbers == "floats" else 0.0

    @functools.cache
    def floor() -> float:
        if numbers != "floats":
            return float(numbers == "steps")  # Older chips quantise in float16.
        typical = np.fmin(norm(a) / math.sqrt(a.size), 1)
        return float(_SHARE_OF_TENSOR * typical) + _SUBNORMAL

    norms, peak, unlike, count = [], 0.0, 0, 0
    for x, y in blocks(a, b):
        above, allowed = y - x, np.abs(x)
        np.subtract(np.abs(above, out=above), np.multiply(allowed, share, out=allowed), out=above)
        top = above.max()
        # No floor of floats is this high, and the true one takes a pass over the whole tensor.
        if first_only and numbers == "floats" and 2 * _SHARE_OF_TENSOR < top < np.inf:
            return Excess(largest=float(top))
        if top <= 0 or top <= (least := floor()):
            continue
        if not np.isfinite(top):
            unlike += int(not_finite(x, y).sum())
            above = np.where(np.isfinite(x) & np.isfinite(y), np.nan_to_num(above), 0)
        above = above[above > least] - least
        norms.append(norm(above))
        count += above.size
        peak = max(peak, float(above.max(initial=0)))
        if first_only and (peak or unlike):
            break
    return Excess(math.hypot(*norms), peak, unlike, count)


def is_within_floor(reference: Array, other: Array, numbers: Numbers) -> bool:
    return excess(reference, other, numbers, first_only=True) == NO_EXCESS


def is_explained(
    reference: Array, found: Array, rounded: Iterable[Array], numbers: Numbers
) -> bool:
    """Whether `found` is as near to the reference as its rounded forms are. It takes only as many as it needs."""
    if (own := excess(reference, found, numbers)) == NO_EXCESS:
        return True
    noise, seen, wild = NO_EXCESS, list[Array](), list[Array]()
    for each in (x for x in rounded if x.shape == reference.shape):
        noise = noise.joined(excess(reference, each, numbers))
        seen.append(each)
        wild.append(_wild_rows(reference, each) if numbers == "floats" else np.zeros(1, bool))
        if not own.is_within(noise) or (
            numbers == "floats" and _hides_scores(reference, found, seen)
        ):
            continue
        # Rows that every rounding ruins, as a fully masked one, must not excuse the others.
        calm = ~np.logical_or.reduce(wild)
        is_steady = np.logical_and.reduce(wild).sum() >= 0.9 * (~calm).sum()
        if calm.all():
            return True
        if not calm.any() or not is_steady:
            if _some_rows_fit(reference, found, seen):
                return True
            continue
        noises = (excess(reference[calm], x[calm], numbers) for x in seen)
        if excess(reference[calm], found[calm], numbers).is_within(
            functools.reduce(Excess.joined, noises)
        ):
            return True
    return False


@np.errstate(all="ignore")
def _wild_rows(reference: Array, rounded: Array) -> Array:
    """The rows along the last axis that rounding has changed by more than a few percent."""
    if reference.ndim < 2 or reference.dtype.kind == "c":
        return np.zeros(1, bool)
    a, b = float_pair(reference, rounded)
    apart, size = (np.einsum("...i,...i", x, x) for x in (b - a, a))
    return np.asarray(apart > _WILD**2 * size)


@np.errstate(all="ignore")
def _some_rows_fit(reference: Array, found: Array, rounded: list[Array]) -> bool:
    """Whether the best quarter of the rows is explained, in any order.

    Rounding reorders a detector's rows and swaps a few for others. It does not move them all.
    """
    rows = as_floats(reference).reshape(-1, reference.shape[-1])
    if len(rows) > _MOST_ROWS or rows.size > _MOST_ELEMENTS or not np.isfinite(rows).all():
        return True

    def paired(x: Array) -> tuple[Array, Array]:
        own = as_floats(x).reshape(rows.shape)
        return rows[[np.square(rows - each).sum(1).argmin() for each in own]], own

    noise = NO_EXCESS
    for a, b in map(paired, rounded):
        if (wild := _wild_rows(a, b)).mean() > 1 / (MARGIN + 1):
            return True
        noise = noise.joined(excess(a[~wild], b[~wild], "floats"))
    a, b = paired(found)
    best = np.argsort(np.square(b - a).sum(1))[: len(rows) // (MARGIN + 1)]
    return excess(a[best], b[best], "floats").is_within(noise)


def _hides_scores(reference: Array, found: Array, rounded: list[Array]) -> bool:
    """Whether slices of scores are off, and only the noise of the boxes beside them excuses that."""
    if reference.ndim < 2 or reference.dtype.kind == "c":
        return False
    for axis, scores in score_axes(as_floats(reference)):
        a, b, *others = (
            as_floats(x).compress(scores, axis).ravel() for x in (reference, found, *rounded)
        )
        noise = max(norm(x - a) for x in others)
        if norm(b - a) > MARGIN * max(noise, _SHARE_OF_ELEMENT * max(norm(a), 1)):
            return True
    return False
