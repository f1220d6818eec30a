"""Operators that read a whole image at other places."""

import dataclasses
import math
from typing import ClassVar, Literal

from ortops.definition import Builder, DataType, Dim, Formula, TensorType, Value, operator, require
from ortops.definition.dtypes import INDICES, NUMBERS
from ortops.definition.notes import Notes, opsets, warning
from ortops.ops.checks import (
    at_least,
    divided,
    one_float_type,
    per_axis,
    positive,
    require_finite,
    result,
    supported,
)
from ortops.ops.col2im.geometry import Axis
from ortops.ops.indices import clamped, count_to, wide
from ortops.ops.vision.sampling import Images, Taps, cubic_taps, linear_taps


@dataclasses.dataclass(frozen=True, kw_only=True)
class _GridSample(Formula):
    """GridSample over any number of axes."""

    source = "CANN `ops-cv`, `image/grid_sample`"
    cann_opsets = {"": (11, 16, 17, 18)}
    axes: ClassVar[int]

    mode: str = "bilinear"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False
    channel_last: bool = dataclasses.field(default=False, init=False)

    def _dims(self, x: TensorType) -> tuple[Dim, Dim, list[Dim]]:
        batch, *others = x.dims(self.axes + 2)
        channels = others.pop(-1 if self.channel_last else 0)
        return batch, channels, others

    def infer(self, x: TensorType, grid: TensorType) -> TensorType:
        (batch, channels, image), size = self._dims(x), grid.dims(self.axes + 2)[1:-1]
        at_least(1, channels * math.prod(image), "an image of x has {} elements")
        batch, *_ = grid.require_shape([batch, *size, self.axes])
        return TensorType(one_float_type(x, grid), [batch, channels, *size])

    def _padded(self, g: Builder, place: Value, extent: Dim) -> Value:
        if self.padding_mode == "reflection":
            margin = 0.0 if self.align_corners else 0.5
            span = g.Max(g.tensor(extent - int(self.align_corners), place.dtype), 1.0)
            away = abs(place + margin)
            place = span - abs(away - g.Floor(away / (2.0 * span)) * (2.0 * span) - span) - margin
        return place if self.padding_mode == "zeros" else clamped(g, place, 0.0, extent - 1)

    def _taps(self, g: Builder, unit: Value, extent: Dim) -> Taps:
        place = (unit + 1.0) / 2.0 * (extent - int(self.align_corners))
        place = place if self.align_corners else place - 0.5
        if self.mode == "bicubic":
            taps = cubic_taps(g.Floor(place), place - g.Floor(place))
            return [(self._padded(g, cell, extent), weight) for cell, weight in taps]
        place = self._padded(g, place, extent)
        return [(g.Round(place), 1)] if self.mode == "nearest" else linear_taps(g, place)

    def decompose(self, g: Builder, x: Value, grid: Value) -> Value:
        """Gathers each tap.

        Not the standard GridSample, which needs a later opset and differs from PyTorch at edges.
        """
        (batch, channels, image), inner = self._dims(x), range(1, self.axes + 1)
        x = x if self.channel_last else g.Transpose(x, perm=[0, *(i + 1 for i in inner), 1])
        taps = [self._taps(g, grid[..., self.axes - i], image[i - 1]) for i in inner]
        own = g.Unsqueeze(count_to(g, batch), axes=list(inner))
        y = Images(g, x, image, channels).sample(g, own, taps)
        require_finite(g, grid, "grid")
        return g.Transpose(y, perm=[0, self.axes + 1, *inner])


@operator()
class GridSampleV2(_GridSample):
    """PyTorch's `grid_sample` on images. A grid that is not finite is refused.

    With `channel_last`, `x` is [N, H, W, C], but the result is still [N, C, Ho, Wo].
    """

    axes = 2

    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear"
    channel_last: bool = False
    scheduler_mode: int = 0


@operator()
class GridSample3D(_GridSample):
    """PyTorch's `grid_sample` on volumes. A grid that is not finite is refused."""

    axes = 3

    mode: Literal["bilinear", "nearest"] = "bilinear"


@operator()
class ResizeBicubic(Formula):
    """TensorFlow's operator on NCHW, in float32. Cell i reads at `i * in / out`, rounded to 1/1024.

    The parser reads no attribute, so `align_corners` and `half_pixel_centers` are refused.
    """

    source = "CANN `ops-math`, `similar_opp_onnx_plugin.cpp`"
    confidence = "likely"
    cann_opsets = {"": opsets(17, 17)}

    align_corners: bool = False
    half_pixel_centers: bool = False

    def infer(self, images: TensorType, size: TensorType) -> TensorType:
        for name in ("align_corners", "half_pixel_centers"):
            require(not getattr(self, name), f"{name} is 1, but the parser always uses 0")
        images.require_dtype(NUMBERS)
        size.require_dtype(INDICES)
        for extent in (*images.dims(4)[2:], *size.elements(2)):
            at_least(1, extent, "the image or its new size has the extent {}")
        return result(DataType.FLOAT, [*images.dims(4)[:2], *size.elements(2)])

    def decompose(self, g: Builder, images: Value, size: Value) -> Value:
        y = g.cast(images, DataType.FLOAT)
        for axis in (3, 2):
            old, new = images.extent(axis), size.elements(2)[axis - 2]
            places = g.cast(count_to(g, new), y.dtype) * (g.tensor(old, y.dtype) / new)
            fraction = g.Round((places - g.Floor(places)) * 1024.0) / 1024.0
            taps = cubic_taps(g.Floor(places), fraction)
            first, *others = (
                g.Gather(y, wide(g, clamped(g, cell, 0.0, old - 1)), axis=axis)
                * g.Reshape(weight, [-1] + [1] * (3 - axis))
                for cell, weight in taps
            )
            y = sum(others, first)
        return y


@operator()
class DeformableOffsets(Formula):
    """The samples of DeformableConv2D, as [N, C, Ho·kH, Wo·kW].

    `strides` and `dilations` are [1, 1, h, w], and `pads` is top, bottom, left, right. As in the
    parser, a single entry v means [1, 1, v, v], even for `pads`. NHWC and `modulated` 0 are refused.
    """

    source = "CANN `ops-nn`, `conv/deformable_offsets`"
    confidence = "certain for the Ascend 950"
    cann_opsets = {"": opsets(9, 16)}

    ksize: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    dilations: tuple[int, ...] = ()
    data_format: Literal["NCHW"] = "NCHW"
    deformable_groups: int = 1
    modulated: bool = True

    def _four(self, name: str, least: int) -> tuple[int, ...]:
        given = getattr(self, name)
        return per_axis(name, (1, 1, *given * 2) if len(given) == 1 else given, 4, least)

    def _axes(self, x: TensorType) -> list[Axis]:
        strides, dilations = self._four("strides", 1), self._four("dilations", 1)
        pads, message = self._four("pads", 0), "strides and dilations must start with 1, 1"
        require(strides[:2] == dilations[:2] == (1, 1), message)
        kernel, image = per_axis("ksize", self.ksize, 2, 1), x.dims(4)[2:]
        return list(map(Axis, image, kernel, strides[2:], dilations[2:], pads[::2], pads[1::2]))

    def infer(self, x: TensorType, offsets: TensorType) -> TensorType:
        supported(self.modulated, "modulated is 0, which CANN does not support")
        positive(deformable_groups=self.deformable_groups)
        (batch, channels, height, width), axes = x.dims(4), self._axes(x)
        at_least(1, channels * height * width, "an image of x has {} elements")
        divided(channels, "x has {} channels", deformable_groups=self.deformable_groups)
        for a in axes:
            require(a.slack >= 0, "the kernel is longer than the padded image by {}", -a.slack)
        planes = 3 * self.deformable_groups * axes[0].block * axes[1].block
        batch, _, *size = offsets.require_shape([batch, planes, *(each.positions for each in axes)])
        size = [extent * each.block for extent, each in zip(size, axes, strict=True)]
        return TensorType(one_float_type(x, offsets), [batch, channels, *size])

    def on_cann(self, *inputs: TensorType) -> Notes:
        if len(self.pads) == 1 and self.pads != (1,):
            cause = f"the parser pads the top and the bottom by 1, not by {self.pads[0]}"
            yield warning(cause, "give all four pads")

    def decompose(self, g: Builder, x: Value, offsets: Value) -> Value:
        (batch, channels, *image), groups, axes = x.dims(4), self.deformable_groups, self._axes(x)
        kernel, size = [each.block for each in axes], offsets.dims(4)[2:]
        planes = g.Reshape(offsets, [0, 3, groups, *kernel, *size])
        planes = g.Transpose(planes, perm=[1, 0, 2, 5, 3, 6, 4])  # [3, N, G, Ho, kH, Wo, kW]
        taps = []
        for index, a in enumerate(axes):
            starts = count_to(g, size[index]) * a.stride - a.before
            regular = starts[:, None] + count_to(g, a.block) * a.dilation
            regular = g.cast(regular if index else regular[..., None, None], x.dtype)
            taps.append(linear_taps(g, regular + planes[1 - index]))
        taps[0] = [(cell, weight * planes[2]) for cell, weight in taps[0]]
        grouped = g.Reshape(x, [0, groups, channels // groups, *image])
        grouped = g.Transpose(grouped, perm=[0, 1, 3, 4, 2])
        own = g.Reshape(count_to(g, batch * groups), [-1, groups, 1, 1, 1, 1])
        y = Images(g, grouped, image, channels // groups).sample(g, own, taps)
        y = g.Transpose(y, perm=[0, 1, 6, 2, 3, 4, 5])
        y = g.Reshape(y, [0, channels, size[0] * kernel[0], size[1] * kernel[1]])
        require_finite(g, planes[:2], "offsets")
        return y
