"""Conv and ConvTranspose on int8 data."""

import dataclasses
import math

import numpy as np

from ortops.definition import Array, Builder, DataType, TensorType, Value, operator
from ortops.definition.dims import Dim, known, maximum, require
from ortops.definition.numpy_eval import ArrayBuilder
from ortops.ops.checks import at_least, divided, positive, result
from ortops.ops.col2im.fold import fold
from ortops.ops.col2im.geometry import Axis
from ortops.ops.quant import products
from ortops.ops.quant.layer import Weighted, Windowed, taps
from ortops.ops.reshaping import along


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Convolution(Windowed, Weighted):
    """The shape rules and sums that both directions share."""

    group: int = 1

    def _dims(self, x: TensorType, weight: TensorType) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
        positive(group=self.group)
        listed = (len(each) + 2 for each in (self.kernel_shape, self.strides) if each)
        rank = next(filter(known, (weight.rank, x.rank, *listed)), None)
        message = "the rank of the weights is unknown; declare it, or give kernel_shape"
        require(rank is not None, message)
        rank = max(int(rank or 0), 3)
        if self.kernel_shape:
            weight.require_shape([*weight.dims(rank)[:2], *self.kernel_shape])
        at_least(1, weight.size, "the weights have {} elements")
        return x.dims(rank), weight.dims(rank)

    def _result(self, shape: list[Dim], bias: TensorType | None) -> TensorType:
        if bias:
            bias.require_shape([shape[1]])
        return result(DataType.INT32, shape)


@operator(domain="ortops")
class IntegerConv(_Convolution):
    """A deploy model's Conv: `conv(x - offset, weight) + bias`, exactly, in int32.

    The padding is 0 after the offset is removed.
    """

    _summed_axis = 1

    def _depth(self, x: TensorType) -> Dim:
        return x.extent(1) // max(self.group, 1)

    def infer(
        self, x: TensorType, weight: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        weight = self._weight_type(x, weight, bias)
        (batch, channels, *image), (filters, depth, *block) = self._dims(x, weight)
        products.require_depth(channels, depth * self.group, "x")
        divided(filters, "found {} filters", group=self.group)
        return self._result([batch, filters, *(a.positions for a in self.axes(image, block))], bias)

    def _sums(self, x: Array, weight: Array) -> Array:
        axes, (filters, depth) = self.axes(x.shape[2:], weight.shape[2:]), weight.shape[:2]
        image = [axis.positions for axis in axes]
        by_tap = weight.reshape(self.group, filters // self.group, depth, -1).transpose(3, 0, 1, 2)
        y = np.zeros((len(x), self.group, filters // self.group, math.prod(image)))
        for own, seen in zip(by_tap, taps(products.centred(x, self.offset), axes), strict=True):
            y += own.astype(np.float64, order="C") @ seen.reshape(*y.shape[:2], depth, y.shape[3])
        return products.wrapped(y.reshape(len(x), filters, *image))

    def decompose(self, g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
        weight = self.weights(g, weight)
        (_, _, *image), (_, _, *block) = self._dims(x, weight)
        _, _, strides, dilations, before, after = zip(*self.axes(image, block), strict=True)

        def convolved(byte: Value, offset: int) -> Value:
            byte, filters = products.unsigned(g, byte), products.unsigned(g, weight)
            zero, pads = products.zero_point(g, offset), before + after
            if not known(*pads):
                byte, pads = g.Pad(byte, [0, 0, *before, 0, 0, *after], zero), (0,) * len(pads)
            window = {"strides": strides, "dilations": dilations, "pads": list(map(int, pads))}
            zeros = zero, products.zero_point(g)
            return g.ConvInteger(byte, filters, *zeros, group=self.group, **window)

        if isinstance(g, ArrayBuilder):
            y = g.call(self._sums, DataType.INT32, x, weight)
        else:
            y = products.bytewise(g, x, int(self.offset), convolved)
        return y + along(g, bias, len(image)) if bias else y


@operator(domain="ortops")
class IntegerConvTranspose(_Convolution):
    """A deploy model's ConvTranspose, exact in the same way: an integer product, then a Col2Im."""

    _summed_axis = 0

    output_padding: tuple[int, ...] = ()
    output_shape: tuple[int, ...] = ()

    def _depth(self, x: TensorType) -> Dim:
        return x.extent(1)

    def _output_axes(self, image: list[Dim], block: list[Dim]) -> list[Axis]:
        """The axes of the Col2Im that gives the output.

        Each pixel of the input is one position of a block on the output.
        """
        rank, axes = len(image), []
        extra, fixed = self.output_padding or (0,) * rank, self.output_shape[-rank:]
        for name, values in (("output_padding", extra), ("output_shape", fixed or extra)):
            fits = len(values) == rank and min(values) >= 0
            require(fits, f"{name} is {{}}, expected {rank} extents", values)
        for index, axis in enumerate(self._given_axes(image, block)):
            full = (axis.image - 1) * axis.stride + axis.dilation * (axis.block - 1) + 1
            before, size = axis.before, full + extra[index] - axis.before - axis.after
            if fixed or self.auto_pad.startswith("SAME"):
                size = fixed[index] if fixed else axis.image * axis.stride
                before = self._first_pad(maximum(full + extra[index] - size, 0))
            at_least(1, size, "the output has the extent {}")
            axes.append(axis._replace(image=size, before=before, after=full - before - size))
        return axes

    def infer(
        self, x: TensorType, weight: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        weight = self._weight_type(x, weight, bias)
        (batch, channels, *image), (depth, filters, *block) = self._dims(x, weight)
        products.require_depth(channels, depth, "x")
        divided(depth, "found {} channels", group=self.group)
        size = [axis.image for axis in self._output_axes(image, block)]
        return self._result([batch, filters * self.group, *size], bias)

    def decompose(self, g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
        weight = self.weights(g, weight)
        (batch, _, *image), (depth, filters, *block) = self._dims(x, weight)
        depth, axes = depth // self.group, self._output_axes(image, block)
        grouped = g.Transpose(g.Reshape(weight, [self.group, depth, -1]), perm=[0, 2, 1])

        def spread(byte: Value, offset: int) -> Value:
            rows = g.reshape(byte, [batch, self.group, depth, math.prod(image)])
            return products.matmul(g, grouped, rows, depth, (0, offset))

        columns = products.bytewise(g, x, int(self.offset), spread)
        y = fold(g, columns, batch, self.group * filters, axes, self.site.threads)
        return y + along(g, bias, len(image)) if bias else y
