"""Which anchors answer for which ground-truth boxes, in training."""

import math

import numpy as np

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.notes import NPU_OPSETS
from ortops.ops.boxes.overlaps import centres_of
from ortops.ops.checks import height_and_width, one_float_type, positive, result
from ortops.ops.indices import clamped, count_to, filled, wide


@operator(domain="npu")
class NPUAnchorResponseFlags(Formula):
    """1 for the anchors of each cell that holds the centre of a box, and 0 for all others.

    A centre outside the grid counts for the nearest cell, and a coordinate that is not finite as 0.
    """

    source = "CANN `ops-cv`, `objdetect/anchor_response_flags`"
    cann_opsets = NPU_OPSETS

    featmap_sizes: tuple[int, ...]
    strides: tuple[int, ...]
    num_base_anchors: int

    def infer(self, gt_bboxes: TensorType) -> TensorType:
        one_float_type(gt_bboxes)
        gt_bboxes.require_shape([gt_bboxes.dims(2)[0], 4])
        positive(num_base_anchors=self.num_base_anchors)
        height_and_width("featmap_sizes", self.featmap_sizes)
        height_and_width("strides", self.strides)
        return result(DataType.UINT8, [math.prod(self.featmap_sizes) * self.num_base_anchors])

    def decompose(self, g: Builder, gt_bboxes: Value) -> Value:
        (height, width), places = self.featmap_sizes, g.Floor(centres_of(gt_bboxes) / self.strides)
        places = g.Where(abs(places) < np.inf, places, 0.0)
        places = clamped(g, places, 0.0, [width - 1, height - 1])
        cells = wide(g, places[:, 1]) * width + wide(g, places[:, 0])
        flags = g.ScatterElements(g.Expand([0], [height * width]), cells, cells * 0 + 1)
        by_anchor = g.Expand(flags[:, None], [1, self.num_base_anchors])
        return g.cast(g.Reshape(by_anchor, [-1]), DataType.UINT8)


@operator(domain="npu")
class NPUGridAssignPositive(Formula):
    """`assigned`, with the number of a box plus 1 at each flagged anchor that matches one.

    An anchor matches its best box if they overlap by more than `pos_iou_thr`. Then each of the first
    `num_gts` boxes whose best overlap is above `min_pos_iou` takes its best anchors: all of them, or
    with `gt_max_assign_all` 0 the one at `gt_argmax`.
    """

    source = "op-plugin, `test_grid_assign_positive.py`; CANN's kernel"
    signature = (
        "float[n], float[k, n], uint8|bool[n], float[n], index[n], float[k], index[k] -> float[n]"
    )
    cann_opsets = NPU_OPSETS

    num_gts: int = 128
    pos_iou_thr: float = 0.5
    min_pos_iou: float = 0.0
    gt_max_assign_all: bool = True

    def decompose(
        self,
        g: Builder,
        assigned: Value,
        overlaps: Value,
        flags: Value,
        max_overlaps: Value,
        argmax_overlaps: Value,
        gt_max: Value,
        gt_argmax: Value,
    ) -> Value:
        boxes, anchors = (count_to(g, extent) for extent in overlaps.dims(2))
        matches = max_overlaps > self.pos_iou_thr
        y = g.Where(matches, g.cast(argmax_overlaps, assigned.dtype) + 1.0, assigned)
        best = (
            overlaps == gt_max[:, None]
            if self.gt_max_assign_all
            else anchors == wide(g, gt_argmax)[:, None]
        )
        takes = best & ((boxes < self.num_gts) & (gt_max > self.min_pos_iou))[:, None]
        numbers = g.Where(takes, g.cast(boxes + 1, y.dtype)[:, None], 0.0)
        numbers = g.Concat(numbers, filled(g, 0, [1, overlaps.extent(1)], y), axis=0)
        last = g.ReduceMax(numbers, axes=[0], keepdims=0)
        return g.Where(wide(g, flags) == 1, g.Where(last > 0.0, last, y), assigned)
