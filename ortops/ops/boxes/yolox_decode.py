"""YOLOX's box decoding."""

from ortops.definition import Builder, Formula, Value, operator
from ortops.definition.notes import opsets


@operator()
class YoloxBoundingBoxDecode(Formula):
    """Turn YOLOX's predictions into corner boxes.

    `priors` is [N, 4] as (x, y, stride x, stride y), and `bboxes` is [B, N, 4] as (dx, dy, dw, dh).
    Nothing is clipped.
    """

    source = "CANN `ops-cv`, `objdetect/yolox_bounding_box_decode`"
    cann_opsets = {"": opsets(8, 16)}
    adopts_declared_types = True
    signature = "float[n, 4], float[b, n, 4] -> float[b, n, 4]"

    def decompose(self, g: Builder, priors: Value, bboxes: Value) -> Value:
        (origin, stride), (shift, growth) = g.split(priors, 1, [2, 2]), g.split(bboxes, 2, [2, 2])
        centre, half = shift * stride + origin, g.Exp(growth) * stride / 2.0
        return g.Concat(centre - half, centre + half, axis=2)
