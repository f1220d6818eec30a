"""The attributes that convolutions and pools share."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ortops.definition import Array, Dim, ceil_div, maximum, require
from ortops.ops.col2im.geometry import Axis
from ortops.ops.quant.layer import Layer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Windowed(Layer):
    auto_pad: str = "NOTSET"
    dilations: tuple[int, ...] = ()
    kernel_shape: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    def _given_axes(self, image: Sequence[Dim], kernel: Sequence[Dim]) -> list[Axis]:
        """With the pads as the attribute has them."""
        rank, modes = len(image), ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        require(1 <= rank <= 3, "the image has {} axes, expected 1 to 3", rank)
        require(
            self.auto_pad in modes, "auto_pad is '{}', expected one of {}", self.auto_pad, modes
        )
        lists = {}
        for name, count, least in (
            ("strides", rank, 1),
            ("dilations", rank, 1),
            ("pads", 2 * rank, 0),
        ):
            lists[name] = values = getattr(self, name) or (least,) * count
            fits = len(values) == count and least <= min(values) and max(values) < 2**31
            require(fits, f"{name} is {{}}, expected {count} entries of {least} or more", values)
        for extent in (*image, *kernel):
            require(
                extent > 0, "the image or the kernel has the extent {}, expected 1 or more", extent
            )
        pads = lists["pads"] if self.auto_pad == "NOTSET" else (0,) * 2 * rank
        return list(
            map(Axis, image, kernel, lists["strides"], lists["dilations"], pads, pads[rank:])
        )

    def _first_pad(self, total: Dim) -> Dim:
        return total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2

    def _axes(self, image: Sequence[Dim], kernel: Sequence[Dim]) -> list[Axis]:
        axes = self._given_axes(image, kernel)
        for index, axis in enumerate(axes):
            if self.auto_pad.startswith("SAME"):
                total = maximum(
                    (ceil_div(axis.image, axis.stride) - 1) * axis.stride - axis.slack, 0
                )
                axes[index] = axis._replace(
                    before=self._first_pad(total), after=total - self._first_pad(total)
                )
            else:
                require(
                    axis.slack >= 0, "the kernel is longer than the padded image by {}", -axis.slack
                )
        return axes


def taps(x: Array, axes: list[Axis]) -> Iterator[Array]:
    """For each tap of the kernel in turn, what it sees of the zero-padded [N, C, *image]."""
    padded = np.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)])
    views = (
        [
            slice(i * a.dilation, i * a.dilation + (a.positions - 1) * a.stride + 1, a.stride)
            for i in range(a.block)
        ]
        for a in axes
    )
    for view in itertools.product(*views):
        yield padded[:, :, *view]
