"""Huge negative numbers that stand for minus infinity, as those of an attention mask do."""

import numpy as np

from ortops.definition.dtypes import Array

MASK = -1e30
"""At or below this, a number stands for minus infinity, and may as well be clamped."""
_CLAMPED = -60000.0  # float16's lowest number, with room for a score that is added to it.


def without_clamped_masks(reference: Array, other: Array) -> tuple[Array, Array]:
    """Both with minus infinity where `reference` has a mask, and `other` float16's form of it."""
    if {reference.dtype.kind, other.dtype.kind} != {"f"}:
        return reference, other
    with np.errstate(all="ignore"):
        if not (is_mask := reference <= np.float32(MASK)).any():
            return reference, other
        is_mask &= other <= _CLAMPED
    return np.where(is_mask, -np.inf, reference), np.where(is_mask, -np.inf, other)
