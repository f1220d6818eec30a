"""Boxes as differences from anchors, and back."""

import dataclasses
import math

from ortops.definition import Builder, Formula, TensorType, Value, operator, require
from ortops.definition.notes import NPU_OPSETS, Notes, opsets, remark
from ortops.ops.boxes.overlaps import centres_of, sides_of
from ortops.ops.boxes.rotated import DEGREE
from ortops.ops.checks import entries
from ortops.ops.indices import clamped

_PAIRS = "float[n, 4], float[n, 4] -> float[n, 4]"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Numbered(Formula):
    """A coder as torch_npu exports it: each mean and each deviation is an attribute of its own."""

    signature = _PAIRS
    cann_opsets = NPU_OPSETS

    means0: float = 0.0
    means1: float = 0.0
    means2: float = 0.0
    means3: float = 0.0
    stds0: float = 1.0
    stds1: float = 1.0
    stds2: float = 1.0
    stds3: float = 1.0

    @property
    def means(self) -> tuple[float, ...]:
        return self.means0, self.means1, self.means2, self.means3

    @property
    def stds(self) -> tuple[float, ...]:
        return self.stds0, self.stds1, self.stds2, self.stds3


@operator()
class BoundingBoxDecode(Formula):
    """mmdetection 1's decoding of `deltas * stds + means`, in which a side counts one pixel more.

    The growth is limited by `wh_ratio_clip`, and the corners are clipped to the image `max_shape`.
    """

    source = "op-plugin, `test_bounding_box_decode.py`; CANN's kernel"
    confidence = "certain for chips before the Ascend 950"
    signature = _PAIRS
    cann_opsets = {"": opsets(8, 18)}

    means: tuple[float, ...]
    stds: tuple[float, ...]
    max_shape: tuple[int, ...]
    wh_ratio_clip: float = 0.016

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        for name, count in (("means", 4), ("stds", 4), ("max_shape", 2)):
            entries(name, getattr(self, name), count)
        clip = self.wh_ratio_clip
        require(clip > 0, f"wh_ratio_clip is {clip}, expected more than 0")
        return list(super().infer(*inputs))

    def on_cann(self, *inputs: TensorType) -> Notes:
        cause = "the Ascend 950 does not limit the growth, and clips one pixel later"
        yield remark(cause, "expect other boxes from that chip")

    def decompose(self, g: Builder, rois: Value, deltas: Value) -> Value:
        shift, growth = g.split(deltas * self.stds + self.means, 1, [2, 2])
        limit, sides = abs(math.log(self.wh_ratio_clip)), sides_of(rois) + 1.0
        centres = centres_of(rois) + sides * shift
        half = sides * g.Exp(clamped(g, growth, -limit, limit)) / 2.0 - 0.5
        last = [extent - 1 for extent in self.max_shape[::-1]] * 2
        return clamped(g, g.Concat(centres - half, centres + half, axis=1), 0.0, last)


@operator(domain="npu")
class NPUBoundingBoxDecode(_Numbered):
    """BoundingBoxDecode as torch_npu exports it."""

    source, confidence = BoundingBoxDecode.source, BoundingBoxDecode.confidence
    alias_of = "BoundingBoxDecode"

    max_shapes: tuple[int, ...]
    wh_ratio_clip: float = 0.016

    @property
    def _plain(self) -> BoundingBoxDecode:
        settings = {"max_shape": self.max_shapes, "wh_ratio_clip": self.wh_ratio_clip}
        return BoundingBoxDecode(means=self.means, stds=self.stds, **settings)  # type: ignore[arg-type]

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        return self._plain.infer(*inputs)

    def on_cann(self, *inputs: TensorType) -> Notes:
        return self._plain.on_cann(*inputs)

    def decompose(self, g: Builder, rois: Value, deltas: Value) -> Value:
        return self._plain.decompose(g, rois, deltas)


@operator(domain="npu")
class NPUBoundingBoxEncode(_Numbered):
    """The inverse of NPUBoundingBoxDecode, without limits. A negative ratio of sides gives NaN."""

    source = "op-plugin, `test_bounding_box_encode.py`"

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        require(all(self.stds), "the stds are {}, expected none to be 0", self.stds)
        return list(super().infer(*inputs))

    def decompose(self, g: Builder, anchor_box: Value, ground_truth_box: Value) -> Value:
        sides = sides_of(anchor_box) + 1.0
        shift = (centres_of(ground_truth_box) - centres_of(anchor_box)) / sides
        growth = g.Log((sides_of(ground_truth_box) + 1.0) / sides)
        return (g.Concat(shift, growth, axis=1) - self.means) / self.stds


@operator(domain="npu")
class NPUYoloBoxesEncode(Formula):
    """YOLO's targets: each centre's place in its anchor's cell, and the logarithms of the size ratios.

    The places are clamped to [1e-6, 1 - 1e-6] and the ratios to [1e-6, 65504].
    """

    source = "op-plugin, `test_yolo_boxes_encode.py`"
    signature = "float[n, 4], float[n, 4], index[n] -> float[n, 4]"
    cann_opsets = NPU_OPSETS
    ignored_attributes = ("performance_mode",)

    def decompose(self, g: Builder, anchors: Value, gt: Value, stride: Value) -> Value:
        places = (centres_of(gt) - centres_of(anchors)) / g.cast(stride, gt.dtype)[:, None] + 0.5
        ratios = clamped(g, sides_of(gt) / sides_of(anchors), 1e-6, 65504.0)
        return g.Concat(clamped(g, places, 1e-6, 1 - 1e-6), g.Log(ratios), axis=1)


class _Rotated(Formula):
    """An operator on pairs of rotated boxes."""

    source = "op-plugin, `test_rotated_box.py`"
    signature = "float[b, 5, n], float[b, 5, n], float[5] -> float[b, 5, n]"


def _parts(g: Builder, boxes: Value) -> list[Value]:
    """The centres, the sides and the tangent of the angle."""
    low, high, angle = g.split(boxes, 1, [2, 2, 1])
    sides = g.Max(high - low, 1.0)
    return [low + sides / 2.0, sides, g.Tan(angle * DEGREE)]


@operator(domain="npu")
class NPURotatedBoxEncode(_Rotated):
    """`weight` times the shift, the growth and the change in the tangent from `anchors` to `gt`.

    Axis 1 is (x1, y1, x2, y2, angle in degrees), and a side counts as 1 at least.
    """

    def decompose(self, g: Builder, anchors: Value, gt: Value, weight: Value) -> Value:
        (centre, side, slope), (centres, sides, slopes) = _parts(g, anchors), _parts(g, gt)
        deltas = (centres - centre) / side, g.Log(sides / side), slopes - slope
        return g.Concat(*deltas, axis=1) * weight[:, None]


@operator(domain="npu")
class NPURotatedBoxDecode(_Rotated):
    """The inverse of NPURotatedBoxEncode."""

    def decompose(self, g: Builder, anchors: Value, deltas: Value, weight: Value) -> Value:
        shift, growth, turn = g.split(deltas / weight[:, None], 1, [2, 2, 1])
        centre, side, slope = _parts(g, anchors)
        centre, half = centre + shift * side, side * g.Exp(growth) / 2.0
        return g.Concat(centre - half, centre + half, g.Atan(slope + turn) / DEGREE, axis=1)
