"""How much rotated boxes overlap. A box is (cx, cy, w, h, angle) along the last axis."""

import math

from ortops.definition import Builder, Formula, TensorType, Value, operator
from ortops.definition.notes import NPU_OPSETS
from ortops.ops.boxes.overlaps import area, centres_of, sides_of
from ortops.ops.checks import require_finite, supported
from ortops.ops.indices import clamped

DEGREE = math.pi / 180
_ALONG, _ACROSS = [1.0, -1.0, -1.0, 1.0, 1.0], [1.0, 1.0, -1.0, -1.0, 1.0]
_NOISE = 5e-7


def _share(g: Builder, part: Value, whole: Value) -> Value:
    return clamped(g, part / g.Where(whole == 0.0, 1.0, whole), 0.0, 1.0)


def _intersection(g: Builder, a: Value, b: Value, unit: float) -> Value:
    """The area inside the outline of `b`, once each of its points is clamped into `a`.

    That sum over four edges has no special case for edges that touch or run parallel.
    """
    (ax, ay, aw, ah, angle), (bx, by, bw, bh, other) = (
        [box[..., i : i + 1] for i in range(5)] for box in (a, b)
    )
    cos, sin, turn = g.Cos(angle * unit), g.Sin(angle * unit), (other - angle) * unit
    u, v = abs(bw) / 2.0 * _ALONG, abs(bh) / 2.0 * _ACROSS
    x = (bx - ax) * cos + (by - ay) * sin + (u * g.Cos(turn) - v * g.Sin(turn))
    y = (by - ay) * cos - (bx - ax) * sin + (u * g.Sin(turn) + v * g.Cos(turn))

    def into(place: Value, side: Value) -> Value:
        return clamped(g, place, abs(side) / -2.0, abs(side) / 2.0)

    (x0, x1), (y0, y1), (left, right) = ((t[..., :4], t[..., 1:]) for t in (x, y, into(x, aw)))
    start, end = (y0 + _share(g, edge - x0, x1 - x0) * (y1 - y0) for edge in (left, right))
    first, last = into(start, ah), into(end, ah)
    before, after = _share(g, first - start, end - start), _share(g, end - last, end - start)
    terms = (left - right) * (first + last + (before - after) * (first - last)) / 2.0
    shared, size = (sum((t[..., i] for i in (1, 2, 3)), t[..., 0]) for t in (terms, abs(terms)))
    solid = (area(a[..., 2:]) > 0.0) & (area(b[..., 2:]) > 0.0)
    return g.Where(solid & (shared > size * _NOISE), shared, 0.0)


def rotated_iou(g: Builder, a: Value, b: Value, unit: float, *, over_first: bool = False) -> Value:
    """The intersection over union of rotated boxes. `unit` is that of the angles, in radians."""
    shared, whole = _intersection(g, a, b, unit), area(a[..., 2:])
    whole = whole if over_first else whole + area(b[..., 2:]) - shared
    return g.Where(shared > 0.0, shared / (whole + 1e-6), 0.0)


@operator(domain="npu")
class NPURotatedOverlaps(Formula):
    """The area that each of `boxes` shares with each of `query_boxes`.

    A box is (cx, cy, w, h, angle in degrees), or with `trans` its corners before the rotation and the
    angle. One whose `w * h` is not above 0 shares nothing, and one that is not finite is refused.
    """

    source = "op-plugin, `test_rotated_overlaps.py`"
    confidence = "certain; likely for trans"
    signature = "float[b, n, 5], float[b, k, 5] -> float[b, n, k]"
    cann_opsets = NPU_OPSETS

    trans: bool = False

    def _measure(self, g: Builder, a: Value, b: Value) -> Value:
        return _intersection(g, a, b, DEGREE)

    def decompose(self, g: Builder, boxes: Value, query_boxes: Value) -> Value:
        a, b = boxes, query_boxes
        if self.trans:
            a, b = (g.Concat(centres_of(x), sides_of(x), x[..., 4:], axis=2) for x in (a, b))
        y = self._measure(g, a[:, :, None], b[:, None])
        for each in (boxes, query_boxes):
            require_finite(g, each, each.name)
        return y


@operator(domain="npu")
class NPURotatedIou(NPURotatedOverlaps):
    """NPURotatedOverlaps over the union plus 1e-6, or with `mode` 1 over the area of the first box.

    `is_cross` must be 1: the layout of the other result is unknown. The thresholds have no effect.
    """

    source = "op-plugin, `test_rotated_iou.py`"
    confidence = "certain; likely for trans and for mode 1"

    mode: int = 0
    is_cross: bool = False
    v_threshold: float = 0.0
    e_threshold: float = 0.0

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        supported(self.is_cross, "is_cross is 0, which is not supported: its layout is unknown")
        return list(super().infer(*inputs))

    def _measure(self, g: Builder, a: Value, b: Value) -> Value:
        return rotated_iou(g, a, b, DEGREE, over_first=self.mode == 1)
