"""Col2Im in standard nodes, and on arrays.

In nodes, each pixel gathers the entries that land on it, and sums them. The shorter ways are wrong.
ScatterND's additions race on several threads. ConvTranspose multiplies by zero, so that one infinite
entry turns its neighbours into NaN.

Gather is fast only on whole rows, so the data is laid out to make rows long. N and C, which may be
0, never change axes in a Reshape.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ortops.definition import Array, Builder, DataType, Dim, Value, ceil_div, known, minimum
from ortops.definition.dtypes import INTEGERS
from ortops.definition.numpy_eval import ArrayBuilder
from ortops.ops import fast
from ortops.ops.col2im.geometry import Axis

_MANY_CHANNELS = 16
_MAX_STORED_TABLE = 2**22
_NOWHERE = -(2**56)  # Stays negative whatever index is added to it.

Move = tuple[int | slice, int | slice, slice]
"""The taps, the positions, and the pixels that they are added to."""


class Sources(NamedTuple):
    """Which rows to add up for each pixel."""

    rows: Value
    """[terms, ...]. Negative where a pixel has fewer terms than others."""
    terms: Dim
    gaps: bool


def fold(g: Builder, x: Value, batch: Dim, channels: Dim, axes: list[Axis], threads: int) -> Value:
    """[N, C·taps, L] to [N, C, *image]. Only the Python op uses `threads`."""
    if isinstance(g, ArrayBuilder):
        return g.call(lambda array: _fold_arrays(array, batch, channels, axes, threads), x.dtype, x)
    dtype, lead = x.dtype, [batch, channels]
    if channels == 0:  # ONNX Runtime would fold an open batch into a -1 beside the 0, and fail.
        return g.Expand(g.constant(0, dtype), [*lead, *(axis.image for axis in axes)])
    x = g.cast(x, DataType.INT64) if dtype in INTEGERS else x
    by_channels = len(axes) == 1 or (known(channels) and channels >= _MANY_CHANNELS)
    y = (_channels_as_rows if by_channels else _axis_by_axis)(g, x, lead, axes)
    return g.cast(g.reshape(y, [*lead, *(axis.image for axis in axes)]), dtype)


def _channels_as_rows(g: Builder, x: Value, lead: list[Dim], axes: list[Axis]) -> Value:
    rank, length = len(axes), math.prod(axis.positions for axis in axes)
    tables, parts = [], []
    for i, axis in enumerate(axes):
        tap_step = length * math.prod(each.block for each in axes[i + 1 :])
        tables.append(_sources(g, axis, tap_step, math.prod(a.positions for a in axes[i + 1 :])))
        others = [each for each in range(2 * rank) if each % rank != i]
        parts.append(g.Unsqueeze(tables[-1].rows, axes=others) if others else tables[-1].rows)
    index = g.Flatten(sum(parts), axis=rank)
    sources = Sources(index, math.prod(t.terms for t in tables), any(t.gaps for t in tables))
    entries = length * math.prod(axis.block for axis in axes)
    x = g.Transpose(g.reshape(x, [*lead, entries]), perm=[0, 2, 1])
    return g.Transpose(_add_rows(g, x, sources, lead[:1], lead[1]), perm=[0, 2, 1])


def _axis_by_axis(g: Builder, x: Value, lead: list[Dim], axes: list[Axis]) -> Value:
    done: Dim = 1
    for i, axis in enumerate(axes[:-1]):
        taps = math.prod(later.block for later in axes[i + 1 :])
        row = math.prod(later.positions for later in axes[i + 1 :])
        sources = _sources(g, axis, taps * axis.positions, 1)
        index = g.Unsqueeze(sources.rows, axes=[2]) + g.Range(0, taps, 1) * axis.positions
        x = g.reshape(x, [*lead, done, axis.block * taps * axis.positions, row])
        x = _add_rows(g, x, sources._replace(rows=index), [*lead, done], row)
        done *= axis.image
    # The last axis has no rows of its own, so the finished axes become them.
    last, swap = axes[-1], [0, 1, 3, 2]
    x = g.Transpose(g.reshape(x, [*lead, done, last.block * last.positions]), perm=swap)
    return g.Transpose(_add_rows(g, x, _sources(g, last, last.positions, 1), lead, done), perm=swap)


def _add_rows(g: Builder, x: Value, sources: Sources, outer: list[Dim], row: Dim) -> Value:
    """Adds overlapping rows. `x` is [*outer, rows, row]."""
    index, axis = sources.rows, len(outer)
    if sources.gaps:
        x = g.Concat(x, g.Expand(g.constant(0, x.dtype), [*outer, 1, row]), axis=axis)
        index = g.Where(index < 0, -1, index)
    if sources.terms == 1:
        return g.Gather(x, g.Squeeze(index, axes=[0]), axis=axis)
    terms = g.Gather(x, index, axis=axis)
    if x.dtype in INTEGERS:  # ONNX Runtime's ReduceSum rounds and saturates large integers.
        return g.Gather(g.CumSum(terms, axis), -1, axis=axis)
    return g.ReduceSum(terms, axes=[axis], keepdims=0)


def _sources(g: Builder, axis: Axis, per_tap: Dim, per_position: Dim) -> Sources:
    """[terms, image]: tap·per_tap + position·per_position of the entries that land on each pixel."""
    common = math.gcd(axis.stride, axis.dilation)
    tap_step, position_step = axis.stride // common, axis.dilation // common
    terms = minimum(ceil_div(axis.block, tap_step), ceil_div(axis.positions, position_step))
    # NumPy makes the table if it can. Otherwise the same arithmetic becomes nodes.
    stored = known(*axis, per_tap, per_position) and terms * axis.image <= _MAX_STORED_TABLE
    where: Any = np.where if stored else g.Where
    pixel: Any = np.arange(axis.image) if stored else _after_guards(g, axis.image)
    term: Any = np.arange(terms)[:, None] if stored else g.Unsqueeze(g.Range(0, terms, 1), axes=[1])
    # Solve position·stride + tap·dilation = pixel for the least tap, then step through the others.
    pixel = pixel + axis.before
    tap = pixel // common % tap_step * pow(position_step, -1, tap_step) % tap_step
    position = (pixel - tap * axis.dilation) // axis.stride
    beyond = (position - axis.positions) // position_step + 1
    term = term + where(beyond > 0, beyond, 0)
    tap, position = tap + term * tap_step, position - term * position_step
    lands = (tap < axis.block) & (position > -1)
    if common > 1:
        lands = lands & (pixel % common < 1)
    index = where(lands, tap * per_tap + position * per_position, _NOWHERE)
    return Sources(g.tensor(index), terms, not (stored and lands.all()))


def _after_guards(g: Builder, count: Dim) -> Value:
    """A Range. Without the wait, opening a session would build a huge table for an unchecked size."""
    return g.Range(0, g.Squeeze(g.shapes.vector([count]), axes=[0]), 1)


def _fold_arrays(x: Array, batch: int, channels: int, axes: list[Axis], threads: int) -> Array:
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
