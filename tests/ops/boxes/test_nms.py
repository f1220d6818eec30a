import functools

import numpy as np
import pytest

from tests.support import detection
from tests.support.routes import ROUTES, assert_same, parse, run
from tests.support.samples import HALF_OR_SINGLE, Invalid, Sample, constant

LIMITS = {
    "score_threshold": 0.25,
    "iou_threshold": 0.5,
    "max_size_per_class": 3,
    "max_total_size": 8,
}


def scene(batch=2, count=12, q=1, classes=3, seed=0):
    """Coarse numbers, so that scores tie, overlaps hit the threshold and some boxes are inverted."""
    rng = np.random.default_rng(seed)
    low = rng.integers(0, 4, (batch, count, q, 2))
    boxes = np.concatenate([low, low + rng.integers(-1, 5, low.shape)], -1)
    return [np.float32(boxes), np.float32(rng.integers(0, 8, (batch, count, classes)) / 8)]


def sample(name, inputs, op="BatchMultiClassNMS", dtypes=(np.float32,), graph="", **changes):
    attributes = LIMITS | changes
    expected = functools.partial(detection.nms, **attributes)
    return Sample(name, op, inputs, attributes, expected=expected, dtypes=dtypes, graph=graph)


BOXES, SCORES = scene()
WINDOWS = np.float32([[1, 1, 5, 3], [4, 4, 2, 2]])
SAME = np.tile(np.float32([0, 0, 2, 2]), (1, 3, 1, 1))
HALF_OVERLAP = np.float32([[[[0, 0, 2, 2]], [[0, 0, 2, 1]], [[0, 0, 2, 1.5]]]])

SAMPLES = [
    sample("shared boxes", [BOXES, SCORES], dtypes=HALF_OR_SINGLE, graph="BatchMultiClassNMS"),
    sample("boxes by class", scene(q=3), max_total_size=20),
    sample("ties", [SAME, np.ones((1, 3, 2), np.float32)], iou_threshold=1.0),
    sample("overlap on the threshold", [HALF_OVERLAP, np.float32([[[0.9], [0.8], [0.7]]])]),
    sample("unions below the floor", [BOXES * 2.0**-23, SCORES]),
    sample("no detections", [BOXES, SCORES], score_threshold=0.875),
    sample("negative scores", [BOXES, SCORES - 2], score_threshold=-5.0),
    sample("NaN scores", [BOXES, np.where(SCORES < 0.3, np.nan, SCORES)]),
    sample("no boxes", scene(count=0)),
    sample("no images", scene(batch=0)),
    sample("window", [BOXES, SCORES, WINDOWS]),
    sample("valid counts", [BOXES, SCORES, None, np.int32([5, -1])], image_size=[8, 8]),
    sample(
        "relative",
        [BOXES, SCORES, WINDOWS, np.int32([99, 99])],
        "NPUBatchNms",
        change_coordinate_frame=1,
    ),
    sample(
        "transposed", [scene(q=3)[0].transpose(0, 2, 3, 1), SCORES], "NPUBatchNms", transpose_box=1
    ),
    Sample(
        "three outputs, empty constants",
        "BatchMultiClassNMS",
        [BOXES, SCORES, constant([], np.float32), constant([], np.float32)],
        LIMITS | {"transpose_box": 1},
        "mmdeploy",
        expected=detection.nms(BOXES, SCORES, **LIMITS)[:3],
    ),
]


def invalid(name, inputs, says, op="BatchMultiClassNMS", **changes):
    return Invalid(name, op, inputs, LIMITS | changes, says=says)


INVALID = [
    invalid("count", [BOXES[:, 1:], SCORES], r"shape \[2, 11, 1, 4\], expected \[2, 12, 1, 4\]"),
    invalid("rank", [BOXES[:, :, 0], SCORES], "rank of boxes is 3, expected 4"),
    invalid("q", scene(q=2), "found 2 boxes for each of N, expected 1 or 3"),
    invalid("types", [BOXES, SCORES.astype(np.float16)], "float16, expected float32"),
    invalid("overlap", [BOXES, SCORES], "iou_threshold is 1.5", iou_threshold=1.5),
    invalid("limit", [BOXES, SCORES], "max_total_size is 0", max_total_size=0),
    invalid(
        "frame", [BOXES, SCORES], "needs a clip_window", "NPUBatchNms", change_coordinate_frame=1
    ),
]


@pytest.mark.parametrize("seed", range(30))
def test_random_scenes(seed):
    inputs = scene(1 + seed % 3, 40, (1, 4)[seed % 2], 4, seed)
    case = sample(
        "",
        inputs,
        max_size_per_class=1 + seed % 7,
        max_total_size=1 + seed,
        iou_threshold=seed % 5 / 4,
    )
    for route in ("graph", "python"):
        assert_same(run(route, case.model(11), case.feeds()), case.outputs())


@pytest.mark.parametrize("route", ROUTES)
def test_the_types_and_shapes_that_export_stubs_fake(route):
    attributes = ", ".join(f"{name} = {value}" for name, value in LIMITS.items())
    model = parse(
        f"""g (float[2, 12, 1, 4] b, float[2, 12, 3] s) => (int64[8] labels, float[1] n, int64[1] size)
        <int64[8] classes, float[1] count, int64 one = {{1}}> {{
            boxes, scores, classes, count = BatchMultiClassNMS <{attributes}> (b, s)
            labels = Add(classes, one) n = Sqrt(count) size = Shape(classes) }}""",
        11,
    )
    *_, classes, count = detection.nms(BOXES, SCORES, **LIMITS)
    expected = [classes.astype(np.int64) + 1, np.sqrt(np.float32(count)), np.array([2, 8])]
    assert_same(run(route, model, {"b": BOXES, "s": SCORES}), expected)
