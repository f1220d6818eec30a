"""From the levels of a YOLO head to each image's detections."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Literal, TypeVar

import numpy as np

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import minimum, require
from ortops.definition.notes import Notes, error, opsets
from ortops.ops.boxes.yolo_heads import padded
from ortops.ops.checks import at_least, finite, one_float_type, positive, within
from ortops.ops.indices import at_most, count_to, starts_of, wide

_MAX_CANDIDATES = 1024
Tensor = TypeVar("Tensor", bound=TensorType)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Detections(Formula):
    """The decoding and suppression that all versions of YOLO share."""

    source = "CANN's kernel, `yolo_v3_detection_output_v2d.py`"
    confidence = "likely"
    outputs = ("box_out", "box_out_num")
    cann_opsets = {"": opsets(8, 16)}
    adopts_declared_types = True
    head: ClassVar[str]

    biases: tuple[float, ...]
    boxes: int = 3
    coords: Literal[4] = 4
    classes: int = 80
    pre_nms_topn: int = 512
    post_nms_topn: int = 512
    out_box_dim: Literal[2, 3] = 3
    N: int = 10
    obj_threshold: float = 0.5
    score_threshold: float = 0.5
    iou_threshold: float = 0.45
    linked_heads: int = 0
    """How many raw heads follow `img_info`. Loading appends them, as only they have the grid sizes."""

    def _levels(self, inputs: Sequence[Tensor]) -> tuple[list[Sequence[Tensor]], Tensor]:
        """For each level its three tensors and any head, and then `img_info`."""
        count, rest = divmod(len(inputs) - self.linked_heads - 1, 3)
        message = "found {} inputs, expected three for each level and img_info"
        require(count > 0 and not rest and self.linked_heads in (0, count), message, len(inputs))
        tensors = [*inputs[: 3 * count], *inputs[3 * count + 1 :]]
        return [tensors[level::count] for level in range(count)], inputs[3 * count]

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        positive(boxes=self.boxes, classes=self.classes)
        within(1, 1024, pre_nms_topn=self.pre_nms_topn, post_nms_topn=self.post_nms_topn)
        within(0, 1, iou_threshold=self.iou_threshold)
        levels, info = self._levels(inputs)
        wanted = 2 * self.boxes * len(levels)
        require(len(self.biases) == wanted, f"found {len(self.biases)} biases, expected {wanted}")
        batch, _ = info.require_shape([info.dims(2)[0], 4])
        at_least(1, batch, "found {} images")
        for coords, present, classes, *head in levels:
            cells, anchors = coords.dims(3)[2], present.dims(2)[1]
            for x in head:
                size = x.dims(4)[2] * x.extent(3)
                at_least(1, size, "the grid has {} cells")
                cells, anchors = padded(size), padded(self.boxes * size)
            coords.require_shape([batch, 4 * self.boxes, cells])
            present.require_shape([batch, anchors])
            classes.require_shape([batch, self.classes, anchors])
        shape = [6, self.post_nms_topn] if self.out_box_dim == 3 else [6 * self.post_nms_topn]
        dtype = one_float_type(*(x for level in levels for x in level[:3]), info)
        return [TensorType(dtype, [batch, *shape]), TensorType(DataType.INT32, [batch, 8])]

    @property
    def _unlinked(self) -> str:
        return f"each level must come straight from a {self.head} node, which knows its grid"

    def on_cann(self, *inputs: TensorType) -> Notes:
        if not self.linked_heads:
            yield error(self._unlinked, "remove what lies between them")

    def _decoded(self, g: Builder, shifts: Value, sizes: Value) -> tuple[Value, Value]:
        """The centre within its cell, and the size in anchors."""
        return shifts, g.Exp(sizes)

    def _stretch(self, g: Builder, net: Value, image: Value) -> Value | int:
        """Undoes the letterbox."""
        ratios = net / image
        return net / (g.Min(ratios[..., :1], ratios[..., 1:]) * image)

    def _corners(self, g: Builder, level: int, coords: Value, head: Value, info: Value) -> Value:
        """[N, anchors, 4], as shares of the image."""
        height, width = head.dims(4)[2:]
        anchors = np.array(self.biases).reshape(-1, self.boxes, 1, 2)
        fields = g.Reshape(coords[..., : height * width], [0, 4, self.boxes, -1])
        fields = g.Transpose(fields, perm=[0, 2, 3, 1])
        shifts, sizes = self._decoded(g, fields[..., :2], fields[..., 3:1:-1])
        cell = count_to(g, height * width)[:, None]
        places = g.cast(g.Concat(cell % width, cell // width, axis=1), coords.dtype)
        net, image = info[:, None, None, 1::-1], info[:, None, None, 3:1:-1]
        stretch = self._stretch(g, net, image)
        centres = (shifts + places) / [width, height] * stretch + (1 - stretch) / 2
        half = sizes * anchors[level] / net * stretch / 2.0
        return g.Reshape(g.Concat(centres - half, centres + half, axis=3), [0, -1, 4])

    def decompose(self, g: Builder, *inputs: Value) -> list[Value]:
        require(self.linked_heads > 0, self._unlinked)
        levels, info = self._levels(inputs)
        counts = [self.boxes * head.extent(2) * head.extent(3) for *_, head in levels]
        by_level = (self._corners(g, i, x[0], x[3], info) for i, x in enumerate(levels))
        corners = g.Concat(*by_level, axis=1)
        present, classes = (
            g.Concat(*(x[part][..., :n] for x, n in zip(levels, counts, strict=True)), axis=-1)
            for part in (1, 2)
        )
        # TopK is stable, so this takes the first candidates, in their order.
        count = minimum(sum(counts), _MAX_CANDIDATES)
        passes = g.cast(present > self.obj_threshold, info.dtype)
        passes, first = g.several("TopK", 2, passes, [count], axis=1)
        corners = g.GatherElements(corners, g.Expand(first[..., None], [1, 1, 4]), axis=1)
        corners = finite(g, g.Where(passes[..., None] > 0.0, corners, 0.0), "a box")
        scores = g.GatherElements(classes, g.Expand(first[:, None], [1, self.classes, 1]), axis=2)
        scores *= g.GatherElements(present, first, axis=1)[:, None]
        scores = g.Where((passes[:, None] > 0.0) & (scores > self.score_threshold), scores, -np.inf)
        best, places = g.several("TopK", 2, scores, [minimum(count, self.pre_nms_topn)], axis=2)
        scores = g.ScatterElements(g.Expand([-np.inf], g.Shape(scores)), places, best, axis=2)
        limits = [self.post_nms_topn], [self.iou_threshold], [-np.inf]
        chosen = g.NonMaxSuppression(corners, scores, *limits)
        return self._packed(g, chosen, corners, scores, info)

    def _packed(
        self, g: Builder, chosen: Value, corners: Value, scores: Value, info: Value
    ) -> list[Value]:
        """The detections in the layout of the outputs.

        `chosen` has a row of image, class and box for each detection, in that order.
        """
        owners = g.Concat(chosen[:, 0], [-1], axis=0) == count_to(g, info.extent(0))[:, None]
        found = g.CumSum(wide(g, owners), 1)[:, -1]
        chosen = g.Concat(chosen, np.zeros((1, 3), np.int64), axis=0)  # So that none is empty.
        boxes, image = g.GatherND(corners, chosen[:, ::2]), info[:, 3:1:-1][chosen[:, 0]]
        low, high = g.Max(boxes[:, :2] * image, 0.0), g.Min(boxes[:, 2:] * image, image - 1.0)
        labels = g.GatherND(scores, chosen)[:, None], g.cast(chosen[:, 1:2], info.dtype)
        table = g.Reshape(g.Concat(low, high, *labels, axis=1), [-1])
        kept = at_most(g, found, self.post_nms_topn)[:, None]
        place = count_to(g, 6 * self.post_nms_topn)
        length, used = g.Where(kept > 0, kept, 1), place < 6 * kept
        cells = (starts_of(g, found)[:, None] + place % length) * 6 + place // length
        y = g.Where(used, table[g.Where(used, cells, 0)], 0.0)
        y = g.Reshape(y, [0, 6, -1]) if self.out_box_dim == 3 else y
        return [y, g.cast(kept * [1, 0, 0, 0, 0, 0, 0, 0], DataType.INT32)]


@operator()
class YoloV5DetectionOutput(_Detections):
    """Decodes the levels that YoloPreDetection nodes give, and suppresses overlaps in each class.

    The inputs are each level's coordinates, then each one's objectness, then each one's classes, and
    `img_info` as (net height, net width, image height, image width). Only the first 1024 anchors above
    `obj_threshold` count. An image with n detections has six runs of n values at the start of
    `box_out`: x1, y1, x2, y2, score and class, grouped by class. `box_out_num` has n in column 0. The
    rest of both is 0. `relative` 0 is refused.
    """

    head = "YoloPreDetection"

    relative: Literal[1] = 1
    resize_origin_img_to_net: bool = False
    alpha: float = 2.0

    def _decoded(self, g: Builder, shifts: Value, sizes: Value) -> tuple[Value, Value]:
        return 2.0 * shifts - 0.5, g.Pow(2.0 * sizes, self.alpha)

    def _stretch(self, g: Builder, net: Value, image: Value) -> Value | int:
        return 1 if self.resize_origin_img_to_net else super()._stretch(g, net, image)


@operator()
class YoloV3DetectionOutputV2(_Detections):
    """YoloV5DetectionOutput after Yolo nodes: sizes are exponentials, and the letterbox is always undone."""

    head = "Yolo"
    ignored_attributes = ("relative", "resize_origin_img_to_net")
