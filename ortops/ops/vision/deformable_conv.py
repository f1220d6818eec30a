"""Modulated deformable convolution."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ortops.definition import Array, Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import Dim, agree, require
from ortops.definition.notes import Notes, error, opsets
from ortops.definition.numpy_eval import ArrayBuilder
from ortops.ops.checks import divided, entries, finite, not_empty, one_float_type, positive
from ortops.ops.col2im.geometry import Axis
from ortops.ops.indices import count_to
from ortops.ops.non_finite import redone_unless_finite, without_leaks
from ortops.versions import runs_deform_conv


class Window(NamedTuple):
    """How the kernel moves over the image."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]
    """Top, left, bottom, right."""

    def axes(self, image: Sequence[Dim], kernel: Sequence[Dim]) -> list[Axis]:
        return list(map(Axis, image, kernel, *self, self.pads[2:]))


@operator()
class DeformableConv2D(Formula):
    """Convolve samples that are moved by learnt offsets and weighted by a mask (DCNv2).

    Data is NCHW whatever `data_format` says. `offsets` is [N, 3·G·K, Ho, Wo] for G deformable groups
    and K taps: all x offsets, then all y offsets, then all masks, which `modulated` = 0 leaves out.
    Each list attribute has one entry or two. Offsets that are not finite are refused. A NaN or an
    infinity in `x` reaches only the samples in which its cell has a weight, and whose mask is not 0.
    """

    source = "CANN `ops-nn`, `deformable_conv2d_onnx_plugin.cpp` and `conv/deformable_conv2d`"
    confidence = "certain; likely for modulated = 0"
    cann_opsets = {"": opsets(9, 16)}
    adopts_declared_types = True

    strides: tuple[int, ...]
    pads: tuple[int, ...]
    dilations: tuple[int, ...] = ()
    groups: int = 1
    deformable_groups: int = 1
    modulated: bool = True
    data_format: str = "NHWC"

    def _window(self) -> Window:
        lists = {"strides": self.strides, "dilations": self.dilations or (1,), "pads": self.pads}
        for name, values in lists.items():
            require(len(values) in (1, 2), f"{name} is {{}}, expected 1 or 2 entries", values)
        strides, dilations, pads = ((values[0], values[-1]) for values in lists.values())
        return Window(strides, dilations, pads * 2)

    def infer(
        self, x: TensorType, weight: TensorType, offsets: TensorType, bias: TensorType | None = None
    ) -> list[TensorType]:
        dtype, window = one_float_type(x, weight, offsets, bias), self._window()
        positive(groups=self.groups, deformable_groups=self.deformable_groups)
        for name, values, least in zip(window._fields, window, (1, 1, 0), strict=True):
            message = f"the {name} are {{}}, expected {least} or more"
            require(least <= min(values) and max(values) < 2**31, message, values)
        batch, channels, *image = x.dims(4)
        filters, depth, *kernel = weight.dims(4)
        not_empty(weight)
        agree(channels, depth * self.groups, "the channel count of x")
        divided(filters, "weight has {} channels", groups=self.groups)
        divided(channels, "x has {} channels", deformable_groups=self.deformable_groups)
        size, message = [], "the kernel spans {}, but the padded image only {}"
        for a in window.axes(image, kernel):
            padded = a.image + a.before + a.after
            require((a.slack >= 0) & (a.image > 0), message, padded - a.slack, padded)
            size.append(a.positions)
        planes = (2 + self.modulated) * self.deformable_groups * kernel[0] * kernel[1]
        batch, _, *size = offsets.require_shape([batch, planes, *size])
        if bias:
            bias.require_shape([filters])
        types = [TensorType(dtype, [batch, filters, *size]), TensorType(DataType.FLOAT, [])]
        return types[: len(self.outputs)]

    def on_cann(self, *inputs: TensorType | None) -> Notes:
        if not self.modulated:
            cause = "CANN's graphs do not support modulated = 0"
            yield error(cause, "append a mask of ones to offsets")
        if "groups" not in self.site.attributes and not self.alias_of:
            yield error("without groups, the parser takes 0, which is unusable", "set groups to 1")

    def _compute(self, x: Array, weight: Array, offsets: Array, bias: Array | None) -> Array:
        (filters, _, *kernel), size = weight.shape, offsets.shape[2:]
        groups, taps, pixels = self.deformable_groups, kernel[0] * kernel[1], size[0] * size[1]
        offsets = offsets.reshape(len(x), 2 + self.modulated, groups, taps, *size)
        y = np.empty((len(x), self.groups, filters // self.groups, pixels), np.float32)
        columns = np.empty((groups, x.shape[1] // groups, taps, pixels), np.float32)
        for image, own in enumerate(offsets):
            planes = x[image].reshape(groups, -1, *x.shape[2:])
            for group in range(groups):
                self._sample(planes[group], own[:, group], kernel, columns[group])
            grouped = weight.reshape(*y.shape[1:3], -1)
            np.matmul(grouped, columns.reshape(self.groups, -1, pixels), out=y[image])
        y = y.reshape(len(x), filters, *size)
        if bias is not None:
            y += bias[:, None, None]
        return y

    def _sample(self, planes: Array, offsets: Array, kernel: list[int], columns: Array) -> None:
        """Fill `columns`, [channels, taps, pixels], for one deformable group."""
        (height, width), grid = planes.shape[1:], np.indices(offsets.shape[2:]).reshape(2, -1)
        axes = self._window().axes((height, width), kernel)
        # Every neighbour outside the image, or without weight, reads one extra cell that holds 0.
        flat = np.pad(planes.reshape(len(planes), -1), ((0, 0), (0, 1)))
        for tap, place in enumerate(np.ndindex(*kernel)):
            rows, cols = (
                (grid[i] * a.stride - a.before + place[i] * a.dilation).astype(np.float32)
                + offsets[1 - i, tap].ravel()
                for i, a in enumerate(axes)
            )
            top, left, columns[:, tap] = np.floor(rows), np.floor(cols), 0
            for down, across in itertools.product((0, 1), repeat=2):
                row, col = top + down, left + across
                weights = rows - top if down else 1 - (rows - top)
                weights *= cols - left if across else 1 - (cols - left)
                read = (row >= 0) & (row < height) & (col >= 0) & (col < width) & (weights > 0)
                if self.modulated:
                    read &= offsets[2, tap].ravel() != 0
                cell = np.where(read, row.astype(np.float64) * width + col, -1).astype(np.intp)
                columns[:, tap] += flat.take(cell, axis=1) * weights
            if self.modulated:
                columns[:, tap] *= offsets[2, tap].ravel()

    def decompose(
        self, g: Builder, x: Value, weight: Value, offsets: Value, bias: Value | None = None
    ) -> list[Value]:
        if g.options.python_op and not runs_deform_conv():
            return g.python_op(self, x, weight, offsets, bias)
        window, (_, _, height, width) = self._window(), weight.dims(4)
        count = self.deformable_groups * height * width
        # ONNX wants each tap's y offset and then its x offset.
        order = g.Reshape(count_to(g, count)[:, None] + g.tensor([count, 0]), [-1])
        moves = finite(g, g.Gather(offsets, order, axis=1), "offsets")
        if isinstance(g, ArrayBuilder):
            return [g.call(self._compute, x.dtype, x, weight, offsets, bias), g.constant(0.0)]
        mask = g.Slice(offsets, [2 * count], [3 * count], [1]) if self.modulated else None
        groups = {"group": self.groups, "offset_group": self.deformable_groups}
        y = g.DeformConv(x, weight, moves, bias, mask, **groups, **window._asdict())

        def carefully() -> Value:
            y = self._carefully(g, x, weight, moves, mask, offsets.dims(4)[2:])
            return y if bias is None else y + g.Reshape(bias, [-1, 1, 1])

        return [redone_unless_finite(g, y, carefully), g.constant(0.0)]

    def _carefully(
        self,
        g: Builder,
        x: Value,
        weight: Value,
        moves: Value,
        mask: Value | None,
        size: Sequence[Dim],
    ) -> Value:
        """First the samples alone, and then their product with the weights."""
        (batch, channels, *image), (filters, depth, *kernel) = x.dims(4), weight.dims(4)
        groups, taps = self.deformable_groups, kernel[0] * kernel[1]
        tap, pixels = count_to(g, taps), size[0] * size[1]
        # Each channel becomes an image, with one filter for each tap that picks its sample.
        picks = g.cast(tap[:, None] == tap, DataType.FLOAT)
        picks = g.Reshape(picks, [taps, 1, *kernel])
        moves = g.reshape(moves, [batch * groups, 1, 2 * taps * pixels])
        moves = g.Expand(moves, [1, channels // groups, 1])
        moves = g.reshape(moves, [batch * channels, 2 * taps, *size])
        columns = without_leaks(
            g,
            g.reshape(x, [batch * channels, 1, *image]),
            lambda planes: g.DeformConv(planes, picks, moves, **self._window()._asdict()),
        )
        if mask is not None:
            mask = g.reshape(mask, [batch, groups, 1, taps, pixels])
            columns = g.reshape(columns, [batch, groups, channels // groups, taps, pixels])
            columns = g.Where(g.Equal(mask, 0.0), 0.0, columns * mask)
        columns = g.reshape(columns, [batch, self.groups, depth * taps, pixels])
        y = g.Reshape(weight, [self.groups, filters // self.groups, depth * taps]) @ columns
        return g.reshape(y, [batch, filters, *size])


@operator(domain="npu")
class NPUDeformableConv2d(DeformableConv2D):
    """DeformableConv2D as torch_npu exports it.

    `strides` and `dilations` are [1, 1, h, w], and `paddings` is [top, bottom, left, right]. The
    second output is a float32 0, which is what Huawei's parser makes of it.
    """

    alias_of = "DeformableConv2D"
    outputs = ("y", "samples")
    cann_opsets = {"npu": opsets(1, 1), "": opsets(9, 16)}
    attribute_names = {"pads": "paddings"}

    def _window(self) -> Window:
        strides, dilations = self.strides, self.dilations or (1,) * 4
        for name, values in (("strides", strides), ("dilations", dilations)):
            fits = len(values) == 4 and values[:2] == (1, 1)
            require(fits, f"{name} is {{}}, expected [1, 1, h, w]", values)
        pads = entries("paddings", self.pads, 4)
        return Window(strides[2:], dilations[2:], pads[::2] + pads[1::2])
