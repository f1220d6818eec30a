import numpy as np
import pytest

from tests.support.detection import greedy, iou, polygon_overlap
from tests.support.routes import run
from tests.support.samples import example, held, normal, refused

i32 = np.int32


def turned(*shape, seed=0, angles=90):
    centres, sides = normal(*shape, 2, seed=seed) * 3, abs(normal(*shape, 2, seed=seed + 7)) * 6 + 1
    return np.concatenate([centres, sides, normal(*shape, 1, seed=seed) * angles], -1)


def overlaps(measure, trans=False):
    def one(a, b):
        a, b = (np.r_[(x[:2] + x[2:4]) / 2, x[2:4] - x[:2], x[4]] if trans else x for x in (a, b))
        shared = polygon_overlap(*(x * [1, 1, 1, 1, np.pi / 180] for x in (a, b)))
        return measure(shared, a[2] * a[3], b[2] * b[3])

    return lambda x, y: np.array(
        [[[one(a, b) for b in ys] for a in xs] for xs, ys in zip(x, y, strict=True)]
    )


def area(shared, *_):
    return shared


def rotated_nms(boxes, scores, labels=None):
    def clash(i, j):
        shared = polygon_overlap(boxes[i], boxes[j])
        same = labels is None or labels[i] == labels[j]
        return same and shared / (boxes[[i, j], 2:4].prod(1).sum() - shared) > 0.125

    kept = greedy(np.argsort(-scores, kind="stable"), clash)
    return [boxes[kept] * [1, 1, 1, 1, 57.29578], i32(kept)]


def version_4(most, pads):
    def oracle(boxes, scores, overlap, least):
        boxes = np.sort(boxes.reshape(-1, 2, 2), 1).reshape(-1, 4)
        order = [i for i in np.argsort(-scores, kind="stable") if scores[i] > least]
        kept = greedy(order, lambda i, j: iou(boxes[i], boxes[j]) > overlap)[:most]
        return [i32(kept + [0] * (most - len(kept)) * pads), np.array(len(kept), i32)]

    inputs = [normal(12, 4), SCORES, np.float32([0.125]).reshape(()), np.float32([-1])]
    settings = {"max_output_size": most, "pad_to_max_output_size": pads}
    return held(f"{most}, padded {pads}", "NPUNmsV4", inputs, oracle, **settings)


def masked(rows):
    kept = greedy(range(len(rows)), lambda i, j: iou(rows[i], rows[j]) > 0.125)
    return [rows[:, :5], np.arange(len(rows), dtype=i32), np.uint8(np.isin(range(len(rows)), kept))]


PAIR, SCORES, BOXES = [turned(2, 3), turned(2, 4, seed=1)], normal(12).round(), turned(12, angles=2)
CORNERS = [np.concatenate([x[..., :2], x[..., :2] + x[..., 2:4], x[..., 4:]], -1) for x in PAIR]
ROWS = np.c_[BOXES[:, :2], BOXES[:, :2] + BOXES[:, 2:4], normal(12, 4)]
QUARTER = np.pi / 2

SAMPLES = [
    held("random", "NPURotatedOverlaps", PAIR, overlaps(area), tolerance=5e-5),
    example(
        "NPURotatedOverlaps",
        [[[[35.75, 48.65625, 12, 13, 66]]], [[[38.71875, 37.40625, 12, 12, -99]]]],
        [[[[13.27]]]],
        tolerance=1e-3,
    ),
    example(
        "NPURotatedOverlaps",
        [
            [[[0, 0, 4, 2, 0]]],
            [
                [
                    [0, 0, 4, 2, 0],
                    [0, 0, 2, 4, 90],
                    [4, 0, 4, 2, 0],
                    [0, 0, 0, 2, 0],
                    [0, 0, -4, 2, 0],
                ]
            ],
        ],
        [[[[8, 8, 0, 0, 0]]]],
        name="equal, touching, flat",
    ),
    held("IoU", "NPURotatedIou", PAIR, overlaps(lambda s, a, b: s / (a + b - s)), is_cross=1),
    held(
        "corners, over the first",
        "NPURotatedIou",
        CORNERS,
        overlaps(lambda s, a, _: s / a, trans=True),
        is_cross=1,
        trans=1,
        mode=1,
    ),
    version_4(20, 1),
    version_4(3, 0),
    held("eight columns", "NPUNmsWithMask", [ROWS], masked, iou_threshold=0.125),
    held("ties", "NMSRotated", [BOXES, SCORES], rotated_nms, iou_threshold=0.125),
    held(
        "labels", "NMSRotated", [BOXES, SCORES, i32([0, 1] * 6)], rotated_nms, iou_threshold=0.125
    ),
    example(
        "NMSRotated",
        [[[0, 0, 4, 2, 0], [0, 0, 4, 2, QUARTER], [0, 0, 2, 4, QUARTER]], [0.5, 0.7, 0.9]],
        [[[0, 0, 2, 4, 90], [0, 0, 4, 2, 90]], i32([2, 1])],
        iou_threshold=0.5,
    ),
]

INVALID = [
    refused("NPURotatedOverlaps", [PAIR[0], PAIR[1][:1]], r"expected \[2, 4, 5\]"),
    refused("NPURotatedIou", PAIR, "is_cross is 0"),
    refused("NPUNmsV4", [normal(12, 4), SCORES, [1.5], [0]], "not between 0 and 1", in_run=True),
    refused("NPUNmsWithMask", [normal(3, 6)], "width 6, expected 5 or 8"),
    refused("NMSRotated", [PAIR[0], normal(2, 1, 3)], "batched form", iou_threshold=0.5),
]


@pytest.mark.parametrize("route", ["python", "lowered"])
def test_many_rotated_pairs_far_from_the_origin_and_at_right_angles(route):
    boxes = turned(1, 40, seed=3) + np.float32([1000, -500, 0, 0, 0])
    boxes[:, ::2] = (boxes[:, ::2] / [1, 1, 1, 1, 45]).round() * [1, 1, 1, 1, 45]
    sample = held("", "NPURotatedOverlaps", [boxes, boxes], overlaps(area))
    (found,), (expected,) = run(route, sample.model(), sample.feeds()), sample.outputs()
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-5)
