"""PyTorch's adaptive pools."""

import dataclasses
from collections.abc import Sequence

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import ceil_div, known
from ortops.definition.dtypes import FLOATS
from ortops.definition.notes import opsets
from ortops.definition.numpy_eval import ArrayBuilder
from ortops.ops.checks import at_least, height_and_width, rank_within, result
from ortops.ops.indices import count_to, first_maximum
from ortops.ops.reshaping import shape_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Adaptive(Formula):
    """A pool whose windows follow from the size of its result."""

    cann_opsets = {"": opsets(8, 16)}

    output_size: tuple[int, ...]

    def infer(self, x: TensorType) -> Sequence[TensorType]:
        x.require_dtype(FLOATS)
        size = height_and_width("output_size", self.output_size)
        rank_within(3, 4, x)
        at_least(1, x.extent(-3) * x.extent(-2) * x.extent(-1), "an image of x has {} elements")
        return [TensorType(x.dtype) if x.shape is None else result(x.dtype, [*x.shape[:-2], *size])]

    def _windows(self, g: Builder, x: TensorType, axis: int) -> tuple[Value, Value]:
        """For each bin its cells, with the last repeated up to one length, and which are its own."""
        extent, bins = x.extent(axis), self.output_size[axis]
        edges = (count_to(g, bins) * extent)[:, None]
        cells = edges // bins + count_to(g, ceil_div(extent, bins) + 1)
        last = (edges + (extent - 1)) // bins
        return g.Where(cells > last, last, cells), ~(cells > last)


@operator()
class AdaptiveAvgPool2d(_Adaptive):
    """The mean of each of `output_size` bins of the last two axes, as in PyTorch."""

    source = "CANN `ops-nn`, `pooling/adaptive_avg_pool2d`"

    def decompose(self, g: Builder, x: Value) -> Value:
        extents = x.extent(-2), x.extent(-1)
        plain = known(x.size) and x.size and x.rank == 4 and x.dtype == DataType.FLOAT
        if plain and not isinstance(g, ArrayBuilder):  # onnx's reference would skip a NaN.
            window, rests = zip(*map(divmod, extents, self.output_size), strict=True)
            if not any(rests):
                return g.AveragePool(x, kernel_shape=window, strides=window)
        y = x
        for axis in (-2, -1):
            cells, own = self._windows(g, x, axis)
            own = own[..., None] if axis == -2 else own
            sums = _sum(g, g.Where(own, g.Gather(y, cells, axis=axis), 0.0), x, axis)
            y = sums / g.ReduceSum(g.cast(own, x.dtype), axes=[1], keepdims=0)
        return y


def _sum(g: Builder, taps: Value, x: TensorType, axis: int) -> Value:
    """The sum over one axis. ONNX Runtime does not reduce a negative axis of an empty tensor."""
    axis = axis + int(x.rank) + 1 if known(x.rank) else axis
    return g.ReduceSum(taps, axes=[axis], keepdims=0)


@operator()
class AdaptiveMaxPool2d(_Adaptive):
    """The maximum of each such bin, and its place `row * W + column`.

    The first of equals wins, and so does a NaN. The places are int64 unless declared otherwise.
    """

    source = "CANN `ops-nn`, `pooling/adaptive_max_pool2d`"
    confidence = "certain, except for the type of `argmax`"
    outputs = ("y", "argmax")
    adopts_declared_types = True

    def infer(self, x: TensorType) -> Sequence[TensorType]:
        (y,) = super().infer(x)
        return [y, TensorType(DataType.INT64, y.shape)]

    def decompose(self, g: Builder, x: Value) -> list[Value]:
        y = g.Reshape(x, [-1, x.extent(-2), x.extent(-1)])
        plane = g.Reshape(count_to(g, x.extent(-2) * x.extent(-1)), [x.extent(-2), x.extent(-1)])
        places = g.Expand(plane, g.Shape(y))
        for axis in (2, 1):  # Within rows first, so that an earlier row wins.
            cells, _ = self._windows(g, x, axis - 3)
            taps = [g.Gather(each, cells, axis=axis) for each in (y, places)]
            best = first_maximum(g, taps[0], axis + 1)
            picked = (g.GatherElements(each, best, axis=axis + 1) for each in taps)
            y, places = (g.Squeeze(each, axes=[axis + 1]) for each in picked)
        return [g.reshape(each, [*shape_of(g, x, -2), *self.output_size]) for each in (y, places)]
