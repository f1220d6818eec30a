"""Non-maximum suppression of one list of boxes."""

from collections.abc import Callable

import numpy as np

from ortops.definition import Builder, DataType, Dim, Formula, TensorType, Value, operator
from ortops.definition.dims import agree, between, equal, minimum, require
from ortops.definition.dtypes import SINGLE_OR_HALF
from ortops.definition.notes import NPU_OPSETS, opsets
from ortops.ops.boxes.overlaps import area, intersection, sides_of
from ortops.ops.boxes.rotated import rotated_iou
from ortops.ops.checks import finite, one_float_type, within
from ortops.ops.indices import count_to, wide


def _survivors(g: Builder, count: Dim, clashes: Callable[[Value], Value]) -> Value:
    """Which boxes stay if each that does removes the later ones that it clashes with."""
    places = count_to(g, count)

    def step(box: Value, alive: Value) -> list[Value]:
        return [
            g.either(alive[box], lambda: alive & ~((places > box) & clashes(box)), lambda: alive)
        ]

    return g.loop(count, step, places > -1)[0]


@operator(domain="npu")
class NPUNmsV4(Formula):
    """TensorFlow's NonMaxSuppressionV4: the indices of the kept boxes, and their number.

    Both thresholds are strict, and ties go to the lower index. With `pad_to_max_output_size` the
    indices are followed by zeros. A box that is not finite is refused.
    """

    source = "CANN `ops-cv`, `image/non_max_suppression_v3`"
    confidence = "likely"
    outputs = ("selected_indices", "valid_outputs")
    cann_opsets = NPU_OPSETS
    adopts_declared_types = True

    max_output_size: int = 0
    pad_to_max_output_size: bool = False

    def infer(
        self,
        boxes: TensorType,
        scores: TensorType,
        iou_threshold: TensorType,
        score_threshold: TensorType,
    ) -> list[TensorType]:
        one_float_type(boxes, scores)
        within(0, 2**31 - 1, max_output_size=self.max_output_size)
        count, _ = boxes.require_shape([*scores.dims(1), 4])
        for each in (iou_threshold, score_threshold):
            each.require_dtype([*SINGLE_OR_HALF, DataType.DOUBLE])
            agree(each.size, 1, f"the size of {each.name}")
        most = self.max_output_size
        length = most if self.pad_to_max_output_size else between(0, minimum(most, count))
        return [TensorType(DataType.INT32, [length]), TensorType(DataType.INT32, [])]

    def decompose(self, g: Builder, boxes: Value, scores: Value, *thresholds: Value) -> list[Value]:
        overlap, least = (g.Reshape(g.cast(each, DataType.FLOAT), [1]) for each in thresholds)
        valid = (overlap >= 0.0) & (overlap <= 1.0)
        overlap = g.checked(overlap, valid, "iou_threshold is not between 0 and 1")
        # A spare box that cannot be chosen keeps the tensors from being empty.
        boxes = g.Concat(finite(g, boxes, "boxes"), np.zeros((1, 4), np.float32), axis=0)
        scores = g.Concat(g.Where(scores > least, scores, -np.inf), [-np.inf], axis=0)
        limits = [self.max_output_size], overlap, [-np.inf]
        chosen = g.NonMaxSuppression(boxes[None], scores[None, None], *limits)[:, 2]
        count = g.cast(g.Size(chosen), DataType.INT32)
        if self.pad_to_max_output_size:
            zeros = g.Expand([0], [self.max_output_size])
            chosen = g.Concat(chosen, zeros, axis=0)[: self.max_output_size]
        return [g.cast(chosen, DataType.INT32), count]


@operator(domain="npu")
class NPUNmsWithMask(Formula):
    """The rows (x1, y1, x2, y2, score) as they are, their indices, and 1 for each that is kept.

    It does not sort: an earlier row suppresses a later one. Rows may have three more columns.
    """

    source = "CANN `ops-cv`, `image/nms_with_mask`"
    confidence = "likely"
    signature = "float[n, w] -> float[n, 5], int32[n], uint8[n]"
    outputs = ("boxes", "indices", "mask")
    cann_opsets = NPU_OPSETS
    adopts_declared_types = True

    iou_threshold: float = 0.5

    def infer(self, rows: TensorType) -> list[TensorType]:
        width = rows.dims(2)[1]
        require(equal(width, 5) | equal(width, 8), "rows has width {}, expected 5 or 8", width)
        return list(super().infer(rows))

    def decompose(self, g: Builder, rows: Value) -> list[Value]:
        boxes = finite(g, rows[:, :4], "rows")
        areas = area(sides_of(boxes))

        def clashes(box: Value) -> Value:
            shared = intersection(g, boxes[box], boxes)
            return shared > (areas[box] + areas - shared) * self.iou_threshold

        kept, places = _survivors(g, rows.extent(0), clashes), count_to(g, rows.extent(0))
        return [rows[:, :5], g.cast(places, DataType.INT32), g.cast(kept, DataType.UINT8)]


@operator(domain="mmdeploy")
class NMSRotated(Formula):
    """The kept boxes of (cx, cy, w, h, angle in radians), by falling score, and their indices.

    With `labels`, only boxes of one label suppress each other. The angles come out in degrees, as
    from the parser. mmdeploy's own node of this name, which has a batch axis, is refused.
    """

    source = "CANN `ops-cv`, `nms_rotated_onnx_plugin.cpp`"
    confidence = "certain for the indices; likely for the boxes and for labels"
    signature = "float[n, 5], float[n], index[n] -> float[n, 5], int32[n]"
    outputs = ("boxes", "indices")
    cann_opsets = {"mmdeploy": opsets(1, 1), "": opsets(11, 18)}
    adopts_declared_types = True

    iou_threshold: float

    def infer(self, boxes: TensorType, *others: TensorType) -> list[TensorType]:
        message = "boxes has rank {}, expected 2: the parser cannot serve mmdeploy's batched form"
        require(equal(boxes.rank, 2), message, boxes.rank)
        count = between(minimum(1, boxes.extent(0)), boxes.extent(0))
        return [each.with_extent(0, count) for each in super().infer(boxes, *others)]

    def decompose(
        self, g: Builder, boxes: Value, scores: Value, labels: Value | None = None
    ) -> list[Value]:
        count, spare = scores.extent(0), [-np.inf]  # K cannot be 0.
        scores = g.Concat(g.checked(scores, ~g.IsNaN(scores), "scores holds a NaN"), spare, axis=0)
        order = g.several("TopK", 2, scores, [count + 1], axis=0)[1][:-1]
        ranked, kinds = finite(g, boxes, "boxes")[order], wide(g, labels)[order] if labels else None

        def clashes(box: Value) -> Value:
            close = rotated_iou(g, ranked[box], ranked, 1.0) > self.iou_threshold
            return close if kinds is None else close & (kinds == kinds[box])

        kept = g.NonZero(_survivors(g, count, clashes))[0]
        return [ranked[kept] * [1, 1, 1, 1, 57.29578], g.cast(order[kept], DataType.INT32)]
