"""Col2Im in standard nodes: each pixel gathers the entries that land on it, and sums them.

The shorter ways are wrong. ScatterND's additions race on several threads. ConvTranspose multiplies
by zero, so that one infinite entry turns its neighbours into NaN.
"""

import math
from typing import Any

import numpy as np

from ortops.definition import Builder, DataType, Dim, Value, ceil_div, known, minimum
from ortops.definition.dtypes import INTEGERS
from ortops.ops.col2im.geometry import Axis

_MAX_STORED_TABLE = 2**22


def fold(g: Builder, x: Value, batch: Dim, channels: Dim, axes: list[Axis]) -> Value:
    """[N, C·taps, L] to [N, C, *image]. N and C, which may be 0, stay on their axes throughout."""
    dtype, rank, lead = x.dtype, len(axes), [batch, channels]
    x = g.cast(x, DataType.INT64) if dtype in INTEGERS else x
    x = g.reshape(x, [*lead, *(a.block for a in axes), *(a.positions for a in axes)])
    x = g.Transpose(x, perm=[0, 1, *(2 + i + half for i in range(rank) for half in (0, rank))])
    for index, axis in enumerate(axes):
        done = math.prod(each.image for each in axes[:index])
        rest = math.prod(each.block * each.positions for each in axes[index + 1 :])
        x = g.reshape(x, [*lead, done, axis.block * axis.positions, rest])
        zeros = g.Expand(g.constant(0, x.dtype), [*lead, done, 1, rest])
        x = _sum(g, g.Gather(g.Concat(x, zeros, axis=3), _sources(g, axis), axis=3), 3)
    return g.cast(g.reshape(x, [*lead, *(axis.image for axis in axes)]), dtype)


def _sources(g: Builder, axis: Axis) -> Any:
    """[terms, image]: tap·positions + position of each entry that lands on a pixel, or else -1."""
    common = math.gcd(axis.stride, axis.dilation)
    tap_step, position_step = axis.stride // common, axis.dilation // common
    terms = minimum(ceil_div(axis.block, tap_step), ceil_div(axis.positions, position_step))
    # NumPy makes the table if it can. Otherwise the same arithmetic becomes nodes.
    stored = known(axis.image, axis.block) and terms * axis.image <= _MAX_STORED_TABLE
    where: Any = np.where if stored else g.Where
    pixel: Any = np.arange(int(axis.image)) if stored else g.Range(0, axis.image, 1)
    term: Any = (
        np.arange(int(terms))[:, None] if stored else g.Unsqueeze(g.Range(0, terms, 1), axes=[1])
    )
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
    return where(lands, tap * axis.positions + position, -1)


def _sum(g: Builder, x: Value, axis: int) -> Value:
    if x.dtype in INTEGERS:  # ONNX Runtime's ReduceSum rounds and saturates large integers.
        return g.Gather(g.CumSum(x, axis), -1, axis=axis)
    return g.ReduceSum(x, axes=[axis], keepdims=0)
