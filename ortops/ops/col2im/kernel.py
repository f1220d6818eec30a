"""Col2Im on arrays."""

import functools
import itertools

import numpy as np

from ortops.definition import Array
from ortops.ops import fast
from ortops.ops.col2im.geometry import Axis

Move = tuple[int | slice, int | slice, slice]
"""The taps, the positions, and the pixels that they are added to."""


def fold(x: Array, batch: int, channels: int, axes: list[Axis], threads: int) -> Array:
    """[N, C·taps, L] to [N, C, *image]."""
    rank, extents = len(axes), [axis.image for axis in axes]
    x = x.reshape(batch * channels, *(a.block for a in axes), *(a.positions for a in axes))
    if rank <= 3 and fast.worthwhile(x.size):
        return _fold_compiled(x, axes, threads).reshape(batch, channels, *extents)
    pairs = x.transpose(0, *(1 + index + half for index in range(rank) for half in (0, rank)))
    image = np.zeros((len(x), *extents), x.dtype)
    for moves in itertools.product(*map(_moves, axes)):
        source = (part for move in moves for part in move[:2])
        image[:, *(move[2] for move in moves)] += pairs[:, *source]
    return image.reshape(batch, channels, *extents)


def _fold_compiled(x: Array, axes: list[Axis], threads: int) -> Array:
    from ortops.ops.col2im.jit import fold_planes

    three = [Axis(1, 1, 1, 1, 0, 0)] * (3 - len(axes)) + axes
    x = x.reshape(len(x), *(axis.block for axis in three), *(axis.positions for axis in three))
    image = np.empty((len(x), *(axis.image for axis in three)), x.dtype)
    fast.in_parallel(functools.partial(fold_planes, x, image, np.array(three)), len(x), threads)
    return image


def _moves(axis: Axis) -> list[Move]:
    """One move for each tap or one for each position, whichever makes fewer."""
    by_tap = axis.block <= axis.positions
    outer, inner = (axis.block, axis.positions) if by_tap else (axis.positions, axis.block)
    jump, step = (axis.dilation, axis.stride) if by_tap else (axis.stride, axis.dilation)
    moves: list[Move] = []
    for index in range(outer):
        start = index * jump - axis.before
        first, stop = max(0, -(start // step)), min(inner, -((start - axis.image) // step))
        if first < stop:
            run, pixels = slice(first, stop), slice(start + first * step, start + stop * step, step)
            moves.append((index, run, pixels) if by_tap else (run, index, pixels))
    return moves
