"""YOLOX's box decoding."""

import numpy as np

from ortops.definition import Array, Builder, Operator, TensorType, Value, operator
from ortops.definition.notes import opsets
from ortops.ops.checks import one_float_type


@operator()
class YoloxBoundingBoxDecode(Operator):
    """Turn YOLOX's predictions into corner boxes.

    `priors` is [N, 4] as (x, y, stride x, stride y), and `bboxes` is [B, N, 4] as (dx, dy, dw, dh).
    Nothing is clipped.
    """

    source = "CANN `ops-cv`, `objdetect/yolox_bounding_box_decode`"
    confidence = "certain"
    cann_opsets = {"": opsets(8, 18)}
    adopts_declared_types = True

    def infer(self, priors: TensorType, bboxes: TensorType) -> TensorType:
        count, _ = priors.require_shape([priors.dims(2)[0], 4])
        return TensorType(
            one_float_type(priors, bboxes), bboxes.require_shape([bboxes.dims(3)[0], count, 4])
        )

    def compute(self, priors: Array, bboxes: Array) -> Array:
        centre = bboxes[..., :2] * priors[:, 2:] + priors[:, :2]
        half = np.exp(bboxes[..., 2:]) * priors[:, 2:] / 2
        return np.concatenate([centre - half, centre + half], -1)

    def decompose(self, g: Builder, priors: Value, bboxes: Value) -> Value:
        (origin, stride), (shift, growth) = g.split(priors, 1, [2, 2]), g.split(bboxes, 2, [2, 2])
        centre, half = shift * stride + origin, g.Exp(growth) * stride / 2.0
        return g.Concat(centre - half, centre + half, axis=2)
