"""Non-maximum suppression over a batch and many classes."""

import dataclasses

import numpy as np

from ortops.definition import Array, Builder, DataType, Operator, TensorType, Value, operator
from ortops.definition.dims import INT64_MAX, Dim, require
from ortops.definition.dtypes import INDICES
from ortops.definition.notes import NPU_OPSETS, Notes, opsets, remark
from ortops.ops.checks import one_float_type, one_or, positive, result, within

_LEAST_UNION = 1e-12


@operator()
class BatchMultiClassNMS(Operator):
    """Keep each image's best boxes, after suppressing overlaps within each class.

    `boxes` is [B, N, q, 4] as (min, min, max, max), with q = 1 or one box for each class; `scores`
    is [B, N, C]. Boxes are clipped to the window, and those without area are dropped, as on the
    Ascend 950 (older chips keep inverted boxes). Both thresholds are strict. Ties go to the lower
    class, then the lower box. Rows from `count` on are 0. The union of two boxes counts as 1e-12 at
    least. The decomposition lacks that floor for two boxes whose areas both lie between
    `iou_threshold * 1e-12` and 1e-12, and may suppress one of them where the kernel does not.
    """

    source = "CANN `ops-cv`, `objdetect/batch_multi_class_non_max_suppression`"
    confidence = "certain for the Ascend 950; upstream does not promise the order of ties"
    outputs = ("boxes", "scores", "classes", "count")
    cann_opsets = {"": opsets(8, 16)}
    adopts_declared_types = True

    score_threshold: float
    iou_threshold: float
    max_size_per_class: int
    max_total_size: int
    image_size: tuple[int, ...] = ()
    change_coordinate_frame: bool = dataclasses.field(default=False, init=False)
    transpose_box: bool = dataclasses.field(default=False, init=False)

    def infer(
        self,
        boxes: TensorType,
        scores: TensorType,
        clip_window: TensorType | None = None,
        num_valid_boxes: TensorType | None = None,
    ) -> list[TensorType]:
        dtype, total = one_float_type(boxes, scores, clip_window), self.max_total_size
        within(0, 1, iou_threshold=self.iou_threshold)
        within(1, INT64_MAX, max_size_per_class=self.max_size_per_class)
        positive(max_total_size=total)
        batch, count, classes = scores.dims(3)
        q = self._boxes_per_anchor(boxes)
        shape = [batch, q, 4, count] if self.transpose_box else [batch, count, q, 4]
        batch = boxes.require_shape(shape)[0]
        one_or(q, classes, "found {} boxes for each of N")
        if clip_window:
            clip_window.require_shape([batch, 4])
        else:
            require(not self.change_coordinate_frame, "change_coordinate_frame needs a clip_window")
        if num_valid_boxes:
            num_valid_boxes.require_dtype(INDICES)
            num_valid_boxes.require_shape([batch])
        rows = TensorType(dtype, [batch, total])
        return [result(dtype, [batch, total, 4]), rows, rows, TensorType(DataType.INT32, [batch])]

    def _boxes_per_anchor(self, boxes: TensorType) -> Dim:
        return boxes.dims(4)[1 if self.transpose_box else 2]

    def on_cann(self, *inputs: TensorType | None) -> Notes:
        for name in ("max_size_per_class", "max_total_size"):
            if (size := getattr(self, name)) > 1000:
                yield remark(f"{name} is {size}; the Ascend 950 takes 1000 at most", "lower it")

    def compute(
        self,
        boxes: Array,
        scores: Array,
        clip_window: Array | None = None,
        num_valid_boxes: Array | None = None,
    ) -> list[Array]:
        boxes = boxes.transpose(0, 3, 1, 2) if self.transpose_box else boxes
        rows = np.zeros((len(scores), self.max_total_size, 6), np.float32)
        counts = np.zeros(len(scores), np.int32)
        for image, own in enumerate(boxes):
            stop = len(own) if num_valid_boxes is None else max(num_valid_boxes[image], 0)
            low, high = own[:stop, :, :2], own[:stop, :, 2:]
            if clip_window is not None:
                start, end = clip_window[image].reshape(2, 2)
                if not (end > start).all():
                    continue
                low, high = np.maximum(low, start), np.minimum(high, end)
                if self.change_coordinate_frame:
                    low, high = (low - start) / (end - start), (high - start) / (end - start)
            counts[image] = self._select(low, high, scores[image, :stop], rows[image])
        return [rows[..., :4], rows[..., 4], rows[..., 5], counts]

    def _select(self, low: Array, high: Array, scores: Array, rows: Array) -> int:
        """Take the best box left of any class, again and again: one step for each row."""
        candidate = (scores > np.float32(self.score_threshold)) & (high > low).all(-1)
        if not candidate.any():
            return 0
        alive = np.where(candidate, scores, -np.inf).T
        best, kept = alive.max(1), np.zeros(len(alive), np.int64)
        for count, row in enumerate(rows):
            label = best.argmax()
            if best[label] == -np.inf:
                return count
            rivals = np.flatnonzero(alive[label] > -np.inf)
            first = alive[label, rivals].argmax()
            lo, hi = (corner[rivals, label % low.shape[1]] for corner in (low, high))
            row[:] = (*lo[first], *hi[first], best[label], label)
            overlap = np.maximum(np.minimum(hi, hi[first]) - np.maximum(lo, lo[first]), 0).prod(1)
            areas = (hi - lo).prod(1)
            union = np.maximum(areas + areas[first] - overlap, _LEAST_UNION)
            gone = overlap / union > np.float32(self.iou_threshold)
            gone[first] = True
            kept[label] += 1
            alive[label, rivals[gone | (kept[label] == self.max_size_per_class)]] = -np.inf
            best[label] = alive[label, rivals].max()
        return len(rows)

    def decompose(
        self,
        g: Builder,
        boxes: Value,
        scores: Value,
        clip_window: Value | None = None,
        num_valid_boxes: Value | None = None,
    ) -> list[Value]:
        batch, total = scores.extent(0), self.max_total_size

        def rows() -> Value:
            candidates = self._candidates(g, boxes, scores, clip_window, num_valid_boxes)
            return self._merged(g, *candidates, scores, boxes)

        table = g.either(scores.size > 0, rows, lambda: g.Expand(0.0, [batch, total, 7]))
        corners, score, label, filled = g.split(table, 2, [4, 1, 1, 1])
        count = g.cast(g.ReduceSum(filled, axes=[1, 2], keepdims=0), DataType.INT32)
        return [corners, g.Squeeze(score, axes=[2]), g.Squeeze(label, axes=[2]), count]

    def _candidates(
        self, g: Builder, boxes: Value, scores: Value, window: Value | None, valid: Value | None
    ) -> tuple[Value, Value]:
        """Boxes [B, n, q, 4] and scores [B, n, C], which are -inf where a box is out of the race."""
        # Most boxes pass the threshold in no class. Dropping them first makes the rest cheap.
        passes = g.ReduceMax(scores, axes=[2], keepdims=0) > self.score_threshold
        passes |= g.IsNaN(g.ReduceSum(scores, axes=[2], keepdims=0))  # A NaN may hide the maximum.
        anywhere = g.ReduceMax(g.cast(passes, DataType.FLOAT), axes=[0], keepdims=0) > 0.0
        index = g.Reshape(g.NonZero(anywhere | (g.Range(0, scores.extent(1), 1) < 1)), [-1])
        boxes = g.Transpose(boxes, perm=[0, 3, 1, 2]) if self.transpose_box else boxes
        boxes = g.Gather(boxes, index, axis=1)
        low, high = g.split(boxes, 3, [2, 2])
        if window:
            start, end = g.split(g.Unsqueeze(window, axes=[1, 2]), 3, [2, 2])
            low, high = g.Max(low, start), g.Min(high, end)
            if self.change_coordinate_frame:
                extent = g.Relu(end - start)  # An empty window then gives no box with an area.
                low, high = (g.Where(extent > 0.0, (v - start) / extent, 0.0) for v in (low, high))
            boxes = g.Concat(low, high, axis=3)
        wide, tall = g.split(high > low, 3, [1, 1])
        eligible = g.Squeeze(wide & tall, axes=[3])
        if valid:
            limit = g.Unsqueeze(g.cast(valid, DataType.INT64), axes=[1, 2])
            eligible &= g.Unsqueeze(index, axes=[1]) < limit
        return boxes, g.Where(eligible, g.Gather(scores, index, axis=1), -np.inf)

    def _merged(
        self, g: Builder, boxes: Value, scores: Value, all_scores: Value, all_boxes: Value
    ) -> Value:
        """[B, M, 7]: the box, score and class of each row, and 1 where it is filled."""
        (batch, _, classes), q = all_scores.dims(3), self._boxes_per_anchor(all_boxes)
        total = self.max_total_size
        # Classes with boxes of their own count as images.
        boxes = g.Reshape(g.Transpose(boxes, perm=[0, 2, 1, 3]), [batch * q, -1, 4])
        scores = g.Reshape(g.Transpose(scores, perm=[0, 2, 1]), [batch * q, classes // q, -1])
        limits = [min(self.max_size_per_class, total)], [self.iou_threshold], [self.score_threshold]
        # The standard node has no floor under the union. A box too small to pass the threshold
        # over that floor goes in as a point, which overlaps nothing.
        low, high = g.split(boxes, 2, [2, 2])
        matters = g.Mul(*g.split(high - low, 2, [1, 1])) / _LEAST_UNION > self.iou_threshold
        chosen = g.NonMaxSuppression(g.Where(matters, boxes, 0.0), scores, *limits)
        # A spare row keeps every tensor below from being empty.
        chosen = g.Concat(chosen, np.zeros((1, 3), np.int64), axis=0)
        group, label, anchor = g.split(chosen, 1, [1, 1, 1])
        score = g.Unsqueeze(g.GatherND(scores, chosen), axes=[1])
        corners = g.GatherND(boxes, g.Concat(group, anchor, axis=1))
        label = g.cast(label + group % q, DataType.FLOAT)
        table = g.Concat(corners, score, label, g.Expand(1.0, g.Shape(label)), axis=1)
        table = g.Concat(g.Slice(table, [0], [-1]), np.zeros((1, 7), np.float32), axis=0)
        # `chosen` is ordered by class and then by rank, and TopK breaks ties by position.
        own = g.Equal(g.Div(group, q), g.Range(0, batch, 1))
        ranked = g.Slice(g.Transpose(g.Where(own, score, -np.inf), perm=[1, 0]), [0], [-1], [1])
        best, row = g.several("TopK", 2, g.Pad(ranked, [0, 0, 0, total], -np.inf), [total], axis=1)
        return g.Gather(table, g.Where(best > -np.inf, row, -1))


@operator(domain="npu")
class NPUBatchNms(BatchMultiClassNMS):
    """BatchMultiClassNMS as torch_npu exports it, with two more attributes.

    `transpose_box` makes `boxes` [B, q, 4, N]. `change_coordinate_frame` gives the boxes relative to
    the window.
    """

    alias_of = "BatchMultiClassNMS"
    cann_opsets = NPU_OPSETS

    change_coordinate_frame: bool = False
    transpose_box: bool = False
