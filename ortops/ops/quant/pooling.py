"""Pad and AveragePool on int8 data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ortops.definition import (
    Array,
    Builder,
    DataType,
    Dim,
    TensorType,
    Value,
    ceil_div,
    known,
    maximum,
    minimum,
    operator,
    require,
)
from ortops.ops.checks import result
from ortops.ops.col2im.geometry import Axis
from ortops.ops.quant.layer import Layer
from ortops.ops.quant.packed import stored
from ortops.ops.quant.windows import Windowed, taps

_NOT_ZERO = "the value to pad with is not 0, and what the compiler makes of another is unknown"


def _on_every_axis(pads: Sequence[Dim], axes: Sequence[int], rank: int) -> tuple[Dim, ...]:
    place = {axis % rank: index for index, axis in enumerate(axes) if -rank <= axis < rank}
    require(len(place) == len(axes), "axes is {}, expected different axes of rank {}", axes, rank)
    return tuple(
        pads[end + place[axis]] if axis in place else 0
        for end in (0, len(axes))
        for axis in range(rank)
    )


@operator(domain="ortops")
class IntegerPad(Layer):
    """A deploy model's Pad, which pads with the offset: the integer that stands for 0."""

    attribute_names = {"old_pads": "pads", "old_value": "value"}

    mode: str = "constant"
    old_pads: tuple[int, ...] = ()
    old_value: float = 0.0

    def _pads(
        self, x: TensorType, pads: TensorType | None, axes: TensorType | None
    ) -> Sequence[Dim]:
        if pads and axes:
            require(
                axes.values is not None and known(x.rank, *axes.values),
                "needs constant axes and the rank of x",
            )
            chosen = [int(axis) for axis in axes.values or ()]
            return _on_every_axis(pads.elements(2 * len(chosen)), chosen, int(x.rank))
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
        self._require_types(x)
        modes = ("constant", "edge", "reflect")
        require(self.mode in modes, "mode is '{}', expected one of {}", self.mode, modes)
        require(not self.old_value and not (value and np.any(stored(value))), _NOT_ZERO)
        if pads:
            pads.require_dtype([DataType.INT64])
        widths = self._pads(x, pads, axes)
        shape = x.dims(len(widths) // 2)
        for width, extent in zip(widths, shape * 2, strict=True):
            most = {"reflect": maximum(extent - 1, 0), "edge": 2**31 * minimum(extent, 1)}.get(
                self.mode, 2**31
            )
            require((width >= 0) & (width <= most), "a pad is {}, expected 0 to {}", width, most)
        return result(
            x.dtype,
            [d + a + b for d, a, b in zip(shape, widths, widths[len(shape) :], strict=False)],
        )

    def compute(
        self,
        x: Array,
        pads: Array | None = None,
        value: Array | None = None,
        axes: Array | None = None,
    ) -> Array:
        require(not np.any(value), _NOT_ZERO)
        given = self.old_pads if pads is None else pads.ravel().tolist()
        if pads is not None and axes is not None:
            given = _on_every_axis(given, axes.ravel().tolist(), x.ndim)
        widths = np.array(given).reshape(2, -1).T
        settings: Any = (
            {"constant_values": int(self.offset)}
            if self.mode == "constant"
            else {"mode": self.mode}
        )
        return np.asarray(np.pad(x, widths, **settings))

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
            x = g.checked(x, g.Equal(g.cast(value, DataType.FLOAT), 0.0), _NOT_ZERO)
        return g.Pad(x, widths, int(self.offset), mode=self.mode)


@operator(domain="ortops")
class IntegerAveragePool(Windowed):
    """A deploy model's AveragePool: the mean of `x - offset`, as float32.

    This is AMCT's simulation. Whether the chip rounds the mean is unknown.
    """

    ceil_mode: bool = False
    count_include_pad: bool = False

    def _pool_axes(self, x: TensorType) -> list[tuple[Axis, Dim]]:
        """Each axis with its number of windows."""
        axes = self._axes(x.dims(len(self.kernel_shape) + 2)[2:], self.kernel_shape)
        require(set(self.dilations) <= {1}, "dilations is {}, expected none", self.dilations)
        for axis in axes if self.auto_pad == "NOTSET" else ():
            require(
                max(axis.before, axis.after) < axis.block,
                "pads is {}, expected less than the kernel",
                self.pads,
            )
        for axis in axes if self.auto_pad.startswith("SAME") else ():
            if axis.stride > axis.block:  # ONNX Runtime may then crop, and TensorFlow does not.
                require(
                    axis.slack % axis.stride < 1,
                    "auto_pad asks for negative pads, on which runtimes disagree; give pads",
                )
        if not self.ceil_mode:
            return [(axis, axis.positions) for axis in axes]
        return [
            (a, minimum(ceil_div(a.slack, a.stride) + 1, ceil_div(a.image + a.before, a.stride)))
            for a in axes
        ]

    def infer(self, x: TensorType) -> TensorType:
        self._require_types(x)
        counts = [count for _, count in self._pool_axes(x)]
        require(x.extent(1) > 0, "x has {} channels, expected 1 or more", x.extent(1))
        return TensorType(DataType.FLOAT, [x.extent(0), x.extent(1), *counts])

    def compute(self, x: Array) -> Array:
        pairs = self._pool_axes(TensorType.of(x))
        axes = [
            a._replace(after=a.after + max((count - 1) * a.stride - a.slack, 0))
            for a, count in pairs
        ]
        ones, counted = np.ones((1, 1, *x.shape[2:])), axes
        if self.count_include_pad:  # The pads count, but not what `ceil_mode` adds to them.
            ones = np.pad(
                ones, [(0, 0)] * 2 + [(a.before, a.after) for a, _ in pairs], constant_values=1
            )
            counted = [
                a._replace(
                    image=a.image + a.before + given.after, before=0, after=a.after - given.after
                )
                for a, (given, _) in zip(axes, pairs, strict=True)
            ]
        return np.asarray(sum(taps(self._centred(x), axes)) / sum(taps(ones, counted)), np.float32)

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
