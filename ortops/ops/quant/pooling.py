"""Pad and AveragePool on int8 data."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ortops.definition import Array, Builder, DataType, TensorType, Value, operator
from ortops.definition.dims import Dim, ceil_div, known, maximum, minimum, require
from ortops.limits import MAX_POOL_PADS
from ortops.ops.checks import at_least, result
from ortops.ops.col2im.geometry import Axis
from ortops.ops.quant.layer import Layer, Windowed, taps
from ortops.ops.quant.packed import stored
from ortops.ops.quant.products import centred

_NOT_ZERO = "the value to pad with is not 0, and what the compiler makes of another is unknown"


@operator(domain="ortops")
class IntegerPad(Layer):
    """A deploy model's Pad, which pads with the offset: the integer that stands for 0."""

    attribute_names = {"old_pads": "pads", "old_value": "value"}

    mode: Literal["constant", "edge", "reflect"] = "constant"
    old_pads: tuple[int, ...] = ()
    old_value: float = 0.0

    def _pads(
        self, x: TensorType, pads: TensorType | None, axes: TensorType | None
    ) -> Sequence[Dim]:
        if pads and axes:
            fixed = axes.values is not None and known(x.rank, *axes.values)
            require(fixed, "needs constant axes and the rank of x")
            chosen, rank = axes.values or (), int(x.rank)
            place = {axis % rank: i for i, axis in enumerate(chosen) if -rank <= axis < rank}
            message = "axes is {}, expected different axes of rank {}"
            require(len(place) == len(chosen), message, chosen, rank)
            given, ends = pads.elements(2 * len(chosen)), (0, len(chosen))
            return [given[end + place[i]] if i in place else 0 for end in ends for i in range(rank)]
        count = pads.size if pads else len(self.old_pads)
        count = count if known(count) else 2 * x.rank
        require(known(count), "the rank of x is unknown; declare it")
        x.dims(count // 2)
        require(count % 2 == 0, "found {} pads, expected two for each axis", count)
        return pads.elements(count) if pads else self.old_pads

    def infer(
        self,
        x: TensorType,
        pads: TensorType | None = None,
        value: TensorType | None = None,
        axes: TensorType | None = None,
    ) -> TensorType:
        self._require_input(x)
        require(not self.old_value and not (value and np.any(stored(value))), _NOT_ZERO)
        if pads:
            pads.require_dtype([DataType.INT64])
        widths = self._pads(x, pads, axes)
        shape = x.dims(len(widths) // 2)
        for width, extent in zip(widths, shape * 2, strict=True):
            limits = {"reflect": maximum(extent - 1, 0), "edge": 2**31 * minimum(extent, 1)}
            most = limits.get(self.mode, 2**31)
            require((width >= 0) & (width <= most), "a pad is {}, expected 0 to {}", width, most)
        return result(x.dtype, [d + sum(widths[i :: len(shape)]) for i, d in enumerate(shape)])

    def decompose(
        self,
        g: Builder,
        x: Value,
        pads: Value | None = None,
        value: Value | None = None,
        axes: Value | None = None,
    ) -> Value:
        widths = self._pads(x, pads, axes)
        if value and value.constant is None:
            x = g.checked(x, g.cast(value, DataType.FLOAT) == 0.0, _NOT_ZERO)
        # onnx's reference refuses to reflect an empty tensor.
        mode = "constant" if x.size == 0 else self.mode
        wide = g.cast(x, DataType.INT32) if x.dtype == DataType.INT16 else x  # It has no kernel.
        return g.cast(g.Pad(wide, widths, int(self.offset), mode=mode), x.dtype)


@operator(domain="ortops")
class IntegerAveragePool(Windowed):
    """A deploy model's AveragePool: the mean of `x - offset`, as float32.

    This is AMCT's simulation. Whether the chip rounds the mean is unknown.
    """

    ceil_mode: bool = False
    count_include_pad: bool = False

    def _pool_axes(self, x: TensorType) -> list[tuple[Axis, Dim]]:
        """Each axis with its number of windows."""
        axes = self.axes(x.dims(len(self.kernel_shape) + 2)[2:], self.kernel_shape)
        require(set(self.dilations) <= {1}, "dilations is {}, expected none", self.dilations)
        for a in axes:
            most = a.block - 1 if self.auto_pad.startswith("SAME") else a.before + a.after
            require(most <= MAX_POOL_PADS, f"it pads by up to {most}; the limit is {MAX_POOL_PADS}")
            if self.auto_pad == "NOTSET":
                message = "pads is {}, expected less than the kernel"
                require(max(a.before, a.after) < a.block, message, self.pads)
            elif self.auto_pad != "VALID" and a.stride > a.block:
                # ONNX Runtime may then crop, and TensorFlow does not.
                message = "auto_pad asks for negative pads, on which runtimes disagree; give pads"
                require(a.slack % a.stride < 1, message)
        if not self.ceil_mode:
            return [(axis, axis.positions) for axis in axes]
        return [
            (a, minimum(ceil_div(a.slack, a.stride) + 1, ceil_div(a.image + a.before, a.stride)))
            for a in axes
        ]

    def infer(self, x: TensorType) -> TensorType:
        self._require_input(x)
        counts = [count for _, count in self._pool_axes(x)]
        at_least(1, x.extent(1), "x has {} channels")
        return TensorType(DataType.FLOAT, [x.extent(0), x.extent(1), *counts])

    def compute(self, x: Array) -> Array:
        axes, cells = [], np.ones(())
        for a, count in self._pool_axes(TensorType.of(x)):
            axes.append(a._replace(after=a.after + max((count - 1) * a.stride - a.slack, 0)))
            # The pads may count, but never what `ceil_mode` adds to them.
            bounds = (-a.before, a.image + a.after) if self.count_include_pad else (0, a.image)
            starts = np.arange(count) * a.stride - a.before
            cells = cells[..., None] * ((starts + a.block).clip(*bounds) - starts.clip(*bounds))
        return np.asarray(sum(taps(centred(x, self.offset), axes)) / cells, np.float32)

    def decompose(self, g: Builder, x: Value) -> Value:
        y = g.AveragePool(
            g.cast(x, DataType.FLOAT) - self.offset,
            kernel_shape=self.kernel_shape,
            strides=self.strides or None,
            pads=self.pads or None if self.auto_pad == "NOTSET" else None,
            auto_pad=self.auto_pad,
            ceil_mode=int(self.ceil_mode),
            count_include_pad=int(self.count_include_pad),
        )
        if not self.ceil_mode:
            return y
        # onnx's inference may count one window too many.
        return g.Reshape(y, [0, 0, *(count for _, count in self._pool_axes(x))])
