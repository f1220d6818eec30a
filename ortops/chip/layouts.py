"""Undoes the memory layouts of Ascend chips."""

import math

from ortops.definition.dtypes import Array

_BLOCKS = (8, 16, 32)


def restored(array: Array, shape: tuple[int, ...]) -> Array | None:
    """`array` in the reference's shape, or None if no known layout explains its own."""
    if array.shape == shape:
        return array
    if (
        len(shape) >= 2
        and array.ndim >= 4
        and _without_ones(array.shape[:-4]) == _without_ones(shape[:-2])
    ):
        across, down, height, width = array.shape[-4:]  # FRACTAL_NZ
        if height == 16 and _covers(down, height, shape[-2]) and _covers(across, width, shape[-1]):
            whole = array.reshape(-1, across, down * height, width).transpose(0, 2, 1, 3)
            return whole.reshape(-1, down * height, across * width)[
                :, : shape[-2], : shape[-1]
            ].reshape(shape)
    if 2 <= len(shape) <= 4 and array.ndim == 5:
        batch, blocks, *image, block = array.shape  # NC1HWC0
        fits = batch == shape[0] and tuple(image) == (*shape[2:], 1, 1)[:2]
        if fits and _covers(blocks, block, shape[1]):
            whole = array.transpose(0, 1, 4, 2, 3).reshape(batch, blocks * block, *image)
            return whole[:, : shape[1]].reshape(shape)
    # Last, since [1, 1, 16, 16, 16] is NC1HWC0 and no mere reshape of [1, 16, 16, 16].
    if _without_ones(array.shape) == _without_ones(shape) or array.shape == (math.prod(shape),):
        return array.reshape(shape)
    return None


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent != 1]


def _covers(count: int, block: int, extent: int) -> bool:
    return block in _BLOCKS and count == -(-extent // block) > 0
