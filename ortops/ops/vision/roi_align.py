"""NPURoiAlign, and RoiExtractor on top of it."""

from typing import Literal

import numpy as np

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import agree, require
from ortops.definition.notes import NPU_OPSETS, Notes, opsets, warning
from ortops.ops.checks import at_least, finite, one_float_type, result
from ortops.ops.vision.pooling import Pooling


def _pooled_type(pooling: Pooling, rois: TensorType, *maps: TensorType) -> TensorType:
    pooling.validate()
    dtype, (batch, channels, _, _) = one_float_type(*maps, rois), maps[0].dims(4)
    for each in maps:
        images, depth, height, width = each.dims(4)
        agree(images, batch, f"the batch of {each.name}")
        channels = agree(depth, channels, f"the channel count of {each.name}")
        at_least(1, images * height * width, f"{each.name} has {{}} cells")
    count, _ = rois.require_shape([rois.dims(2)[0], 5])
    return result(dtype, [count, channels, pooling.height, pooling.width])


@operator(domain="npu")
class NPURoiAlign(Formula):
    """Pool each region of a feature map into a fixed grid of bilinear averages.

    `rois` is [K, 5] as (image, x1, y1, x2, y2). `roi_end_mode` 0 is ONNX's `output_half_pixel`; 1
    adds a pixel to x2 and y2 first; 2 and 3 are `half_pixel`. A RoI whose image does not exist gives
    zeros, and one that is not finite is refused. A NaN or an infinity in `x` reaches only the bins
    in which its cell has a weight above 0.
    """

    source = "CANN `ops-cv`, `objdetect/roi_align`"
    cann_opsets = NPU_OPSETS
    adopts_declared_types = True

    spatial_scale: float
    pooled_height: int
    pooled_width: int
    sample_num: int = 2
    roi_end_mode: Literal[0, 1, 2, 3] = 1

    @property
    def _pooling(self) -> Pooling:
        half_pixel = self.roi_end_mode > 1
        return Pooling(self.pooled_height, self.pooled_width, self.sample_num, half_pixel)

    def infer(self, x: TensorType, rois: TensorType) -> TensorType:
        return _pooled_type(self._pooling, rois, x)

    def decompose(self, g: Builder, x: Value, rois: Value) -> Value:
        images, boxes = g.split(rois, 1, [1, 4])
        shift = np.array([0, 0, 1, 1]) * (self.roi_end_mode == 1)
        boxes = finite(g, (boxes + shift) * self.spatial_scale, "rois")
        return self._pooling.pool(g, [x], g.constant(0), images, boxes)


@operator()
class RoiExtractor(Formula):
    """Pool each RoI from the level of a feature pyramid that suits its size, as NPURoiAlign does.

    The inputs are the levels, finest first, and then `rois`. The level is the number of k from 1 on
    for which `sqrt(width * height) > finest_scale * 2**k`. This follows Ascend's kernels where they
    differ from mmdetection: a size on a boundary goes to the finer level, and a RoI spans at least
    one cell even if `aligned`. A `roi_scale_factor` other than 0 or 1 is refused.
    """

    source = "CANN `ops-cv`, `roi_extractor_onnx_plugin.cpp`; the TBE kernel `roi_extractor.py`"
    confidence = "likely: read from kernel source, with no published numbers"
    cann_opsets = {"": opsets(8, 16)}
    adopts_declared_types = True

    finest_scale: int = 56
    spatial_scale: tuple[float, ...] = (1 / 4, 1 / 8, 1 / 16, 1 / 32)
    pooled_height: int = 7
    pooled_width: int = 7
    sample_num: int = 0
    pool_mode: Literal["avg"] = "avg"
    aligned: bool = True
    roi_scale_factor: float = 0.0

    @property
    def _pooling(self) -> Pooling:
        return Pooling(self.pooled_height, self.pooled_width, self.sample_num)

    def infer(self, *inputs: TensorType) -> TensorType:
        *maps, rois = inputs
        message = "found {} feature maps before rois, expected 1 to 32"
        require(1 <= len(maps) <= 32, message, len(maps))
        message = "spatial_scale is {}, expected one for each of the {} levels"
        require(len(self.spatial_scale) >= len(maps), message, self.spatial_scale, len(maps))
        message = "roi_scale_factor is {}, expected 0 or 1: the kernels ignore it, but mmdetection does not"
        require(self.roi_scale_factor in (0, 1), message, self.roi_scale_factor)
        return _pooled_type(self._pooling, rois, *maps)

    def on_cann(self, *inputs: TensorType) -> Notes:
        if self.pooled_height != self.pooled_width:
            yield warning("the static kernel takes pooled_height for both axes", "pool to a square")

    def decompose(self, g: Builder, *inputs: Value) -> Value:
        *maps, rois = inputs
        images, boxes = g.split(rois, 1, [1, 4])
        left, top, right, bottom = g.split(boxes, 1, [1] * 4)
        size = g.Sqrt((right - left) * (bottom - top))  # NaN, if negative, passes no boundary.
        passed = (size > self.finest_scale * 2.0**k for k in range(1, len(maps)))
        levels = g.tensor(sum(g.cast(each, DataType.INT64) for each in passed))
        scales = g.Gather(np.array(self.spatial_scale, np.float32), levels)
        boxes = finite(g, boxes * scales - 0.5 * self.aligned, "rois")
        return self._pooling.pool(g, maps, levels, images, boxes)
