import numpy as np
import onnx
import pytest

import ortops
from tests.support.detection import greedy, iou
from tests.support.routes import ROUTES, assert_same, parse, run
from tests.support.samples import example, held, normal, refused, sigmoid, softmax

PRE, V3, V5 = "YoloPreDetection", "YoloV3DetectionOutputV2", "YoloV5DetectionOutput"
HEADS = [normal(2, 16, 3, 5), normal(2, 16, 2, 2)]
INFO = np.float32([[48, 80, 100, 120], [48, 80, 30, 90]])
BIASES = [20.0, 24.0, 32.0, 18.0, 40.0, 30.0, 28.0, 36.0]
SIZES = {"boxes": 2, "classes": 3}
LIMITS = {"obj_threshold": 0.25, "score_threshold": 0.3125, "iou_threshold": 0.375}


def pad(x):
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 16 + 16)])


def split_head(x, size=sigmoid, scores=sigmoid):
    fields = x.reshape(len(x), 2, 8, -1).swapaxes(1, 2)
    coords = np.hstack(
        [sigmoid(fields[:, 0]), sigmoid(fields[:, 1]), size(fields[:, 3]), size(fields[:, 2])]
    )
    activated = scores(fields[:, 4:]).reshape(len(x), 4, -1)
    return [pad(coords), pad(activated[:, 0]), pad(activated[:, 1:])]


def candidates(op, image, levels, info, stretched):
    net, own = info[1::-1], info[:1:-1]
    k = np.ones(2) if stretched else net / ((net / own).min() * own)
    for level, (coords, present, classes, head) in enumerate(levels):
        height, width = head.shape[2:]
        for index, (anchor, row, column) in enumerate(np.ndindex(2, height, width)):
            tx, ty, th, tw = coords[image, anchor::2, row * width + column]
            shift, size = np.array([tx, ty]), np.array([tw, th])
            shift, size = (2 * shift - 0.5, (2 * size) ** 2) if op == V5 else (shift, np.exp(size))
            centre = (shift + np.array([column, row])) / [width, height] * k + (1 - k) / 2
            half = size * np.reshape(BIASES, (2, 2, 2))[level, anchor] / net * k / 2
            if present[image, index] > 0.25:
                yield (
                    np.r_[centre - half, centre + half],
                    present[image, index] * classes[image, :, index],
                )


def detections(op, before=512, after=512, stretched=False):
    def oracle(*inputs):
        levels = [(*inputs[i:6:2], inputs[7 + i]) for i in range(2)]
        out, counts = np.zeros((len(inputs[6]), 6 * after)), np.zeros((len(inputs[6]), 8), np.int32)
        for image, info in enumerate(inputs[6]):
            found = list(candidates(op, image, levels, info, stretched))[:1024]
            boxes, scores = map(np.array, zip(*found, strict=True))
            rows = []
            for label, own in enumerate(scores.T):
                order = [i for i in np.argsort(-own, kind="stable") if own[i] > 0.3125][:before]
                for i in greedy(order, lambda i, j, b=boxes: iou(b[i], b[j]) > 0.375):
                    low, high = boxes[i].reshape(2, 2) * info[:1:-1]
                    rows.append(
                        [*np.maximum(low, 0), *np.minimum(high, info[:1:-1] - 1), own[i], label]
                    )
            counts[image, 0] = len(rows[:after])
            out[image, : 6 * len(rows[:after])] = np.transpose(rows[:after]).ravel()
        return [out.reshape(-1, 6, after), counts]

    return oracle


def linked(op, heads, info=INFO):
    parts = [split_head(x, sigmoid if op == V5 else np.array) for x in heads]
    return [*(level[part] for part in range(3) for level in parts), info, *heads]


def last(name, op, before=512, after=512, **attributes):
    oracle = detections(op, before, after, "resize_origin_img_to_net" in attributes)
    settings = {"pre_nms_topn": before, "post_nms_topn": after, "biases": BIASES, "linked_heads": 2}
    settings |= SIZES | LIMITS | attributes
    return held(
        name, op, linked(op, HEADS), oracle, tolerance=5e-5, dtypes=(np.float32,), **settings
    )


def version_2(name, scores, **attributes):
    def oracle(x):
        return split_head(x, scores=scores)

    return held(name, PRE, HEADS[:1], oracle, yolo_version="v2", **SIZES, **attributes)


ONE_CELL = [
    pad(np.float32([[[0.5], [0.5], [0], [0]]])),
    pad(np.float32([[0.9]])),
    pad(np.float32([[[0.8]]])),
    [[32] * 4],
]
ONE = {"biases": [16.0, 8.0], "boxes": 1, "classes": 1, "post_nms_topn": 2, "out_box_dim": 2}

SAMPLES = [
    held("V5", PRE, HEADS[:1], split_head, **SIZES),
    version_2("one softmax", lambda s: softmax(s, 1), softmax=1, background=1),
    version_2("classes", lambda s: np.hstack([sigmoid(s[:, :1]), softmax(s[:, 1:], 1)]), softmax=1),
    version_2("background", lambda s: np.hstack([s[:, :1], sigmoid(s[:, 1:])]), background=1),
    held("V3", "Yolo", HEADS[:1], lambda x: split_head(x, np.array), softmax=1, **SIZES),
    last("two levels", V5, after=64),
    last("few, stretched", V5, before=4, after=7, resize_origin_img_to_net=1),
    last("two levels", V3, after=64),
    example(
        V3,
        [*ONE_CELL, np.zeros((1, 6, 1, 1), np.float32)],
        [[[8, 12, 24, 20, 0.72, 0] + [0] * 6], np.int32([[1] + [0] * 7])],
        linked_heads=1,
        **ONE,
    ),
]

INVALID = [
    refused(PRE, HEADS[:1], r"expected \[2, 255, 3, 5\]"),
    refused("Yolo", HEADS[:1], "yolo_version is 'V5'", yolo_version="V5", **SIZES),
    refused(V5, ONE_CELL, "relative is 0", relative=0, **ONE),
    refused(V5, ONE_CELL[:3], "found 3 inputs", **ONE),
    refused(V3, ONE_CELL, "straight from a Yolo node", **ONE),
]


def chain(op):
    head = f"{PRE if op == V5 else 'Yolo'} <boxes = 2, classes = 3>"
    settings = ", ".join(
        f"{name} = {x}" for name, x in (SIZES | LIMITS | {"biases": BIASES}).items()
    )
    text = f"""g (float[n, 16, h, w] x0, float[n, 16, i, j] x1, float[n, 4] info) => (out, counts) {{
        a0, b0, c0 = {head} (x0) a1, b1, c1 = {head} (x1)
        out, counts = {op} <{settings}> (a0, a1, b0, b1, c0, c1, info) }}"""
    return parse(text, 11, "")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("op", [V3, V5])
def test_the_grid_sizes_come_from_the_heads_and_only_1024_anchors_count(route, op):
    heads = [normal(1, 16, 25, 26), normal(1, 16, 2, 2)]
    heads[0][:, 5:8] -= 3
    heads[0][:, 13:] -= 3
    out, counts = detections(op)(*linked(op, heads, INFO[:1]))
    found = run(route, chain(op), {"x0": heads[0], "x1": heads[1], "info": INFO[:1]})
    assert counts[0, 0] > 0
    assert_same(found, [np.float32(out), counts], 5e-5)


def test_a_written_model_has_the_node_as_it_was():
    def nodes(model):
        return [onnx.printer.to_text(node) for node in model.graph.node]

    assert nodes(ortops.infer_shapes(chain(V5))) == nodes(chain(V5))
