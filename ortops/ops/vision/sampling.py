"""Reading an image between its cells, in nodes of any opset."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from ortops.definition import Builder, Dim, Value
from ortops.ops.indices import filled, wide

Taps = list[tuple[Value, Value | int]]
"""Along one axis, the cells that a sample mixes, as whole floats, each with its weight."""


def linear_taps(g: Builder, place: Value) -> Taps:
    low = g.Floor(place)
    return [(low, 1.0 - (place - low)), (low + 1.0, place - low)]


def cubic_taps(low: Value, fraction: Value) -> Taps:
    """The taps of cubic interpolation, with the coefficient -0.75."""
    rest = 1.0 - fraction
    near = [(1.25 * t - 2.25) * t * t + 1.0 for t in (fraction, rest)]
    far = -0.75 * fraction * rest
    weights = (far * rest, *near, far * fraction)
    return [(low + float(step), weight) for step, weight in enumerate(weights, -1)]


class Images:
    """A batch of images, laid out so that one Gather reads any cells."""

    def __init__(self, g: Builder, channels_last: Value, extents: Sequence[Dim], channels: Dim):
        rows, self.extents = g.Reshape(channels_last, [-1, channels]), extents
        self.rows = g.Concat(rows, filled(g, 0, [1, channels], rows), axis=0)
        """The channels of each cell of each image, and then a row of zeros."""

    def sample(self, g: Builder, image: Value, taps: Sequence[Taps]) -> Value:
        """The weighted sum of the taps, with the channels as a new last axis.

        A cell outside, or without weight, is not read."""
        axes = []
        for axis, extent in enumerate(self.extents):
            stride, own = math.prod(self.extents[axis + 1 :]), []
            for cell, weight in taps[axis]:
                inside = (cell > -1.0) & (cell < extent)
                own.append((inside, wide(g, g.Where(inside, cell, 0.0)) * stride, weight))
            axes.append(own)
        terms, first = [], image * math.prod(self.extents)
        for corner in itertools.product(*axes):
            insides, cells, weights = zip(*corner, strict=True)
            weight = g.tensor(math.prod(weights), self.rows.dtype)
            read = functools.reduce(operator.and_, insides, weight != 0.0)
            terms.append(self.rows[g.Where(read, sum(cells, first), -1)] * weight[..., None])
        return functools.reduce(operator.add, terms)
