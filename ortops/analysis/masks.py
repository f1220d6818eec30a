"""Huge negative numbers that stand for minus infinity, as those of an attention mask do."""

import numpy as np

from ortops.definition.dtypes import Array

LARGEST = 65504.0
"""Of float16."""
MASK = -1e30
"""At or below this, a number stands for minus infinity, and may as well be clamped."""
_CLAMPED = -60000.0  # float16's lowest number, with room for a score that is added to it.
_ROOM = 512.0  # Numbers this near differ by less than the default `rtol`.


def without_clamped_masks(reference: Array, other: Array) -> tuple[Array, Array]:
    """Both with minus infinity where `reference` has a mask, and `other` float16's form of it.

    A reference that was computed from a chip's tensors has its mask in that form too.
    """
    if {reference.dtype.kind, other.dtype.kind} != {"f"}:
        return reference, other
    with np.errstate(all="ignore"):
        if not (reference <= _CLAMPED).any():
            return reference, other
        is_mask = (reference <= np.float32(MASK)) & (other <= _CLAMPED)
        is_mask |= (abs(reference + LARGEST) <= _ROOM) & (abs(other + LARGEST) <= _ROOM)
    return np.where(is_mask, -np.inf, reference), np.where(is_mask, -np.inf, other)
