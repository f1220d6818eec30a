import numpy as np

from tests.support.samples import example, held, normal, refused

i32 = np.int32


def boxes(count, seed):
    low = normal(count, 2, seed=seed) * 3 + 20
    return np.hstack([low, low + abs(normal(count, 2, seed=seed + 9)) * 8 + 2])


A, B, DELTAS = boxes(6, 0), boxes(6, 1), normal(6, 4) * 3
MEANS, STDS = [0.125, 0.0, -0.25, 0.5], [0.125, 0.25, 0.5, 1.0]
NUMBERED = {f"{name}{i}": x[i] for name, x in (("means", MEANS), ("stds", STDS)) for i in range(4)}
TURNED = [np.stack([np.c_[x, normal(6, seed=s) * 30].T] * 2) for s, x in enumerate((A, B))]
WEIGHT = np.float32([1, 2, 0.5, 4, 3])


def shared(a, b):
    return np.prod([max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1)])


def iou(mode):
    def one(a, b):
        areas = [np.prod(x[2:] - x[:2] + 0.01) for x in (a, b)]
        return shared(a, b) / (areas[1] if mode else sum(areas) - shared(a, b))

    return lambda columns, rows: np.array([[one(a, b) for a in columns] for b in rows])


def paired(op, trans=0, mode=0):
    def one(a, b):
        a, b = (np.r_[x[:2] - x[2:] / 2, x[:2] + x[2:] / 2] if trans else x for x in (a, b))
        (wa, ha), (wb, hb) = a[2:] - a[:2], b[2:] - b[:2]
        union = wb * hb if mode else wa * ha + wb * hb - shared(a, b)
        ratio, hull = shared(a, b) / union, np.maximum(a, b)[2:] - np.minimum(a, b)[:2]
        if op == "NPUGiou":
            return ratio - 1 + union / hull.prod()
        distance = ratio - (((a - b)[:2] + (a - b)[2:]) ** 2).sum() / 4 / (hull**2).sum()
        v = 4 / np.pi**2 * (np.arctan(wb / hb) - np.arctan(wa / ha)) ** 2
        return distance if op == "NPUDiou" else distance - v * v / (1 - ratio + v)

    def oracle(a, b):
        return np.reshape(list(map(one, a.T, b.T)), (-1, 1) if op == "NPUGiou" else (1, -1))

    inputs = [A.T.copy(), B.T.copy()]
    return held(
        f"trans {trans}, mode {mode}", op, inputs, oracle, trans=trans, mode=mode, is_cross=0
    )


def decoded(rois, deltas):
    d, size = deltas * STDS + MEANS, rois[:, 2:] - rois[:, :2] + 1
    centre = (rois[:, 2:] + rois[:, :2]) / 2 + size * d[:, :2]
    size = size * np.exp(d[:, 2:].clip(-np.log(4), np.log(4)))
    return np.c_[centre - size / 2 + 0.5, centre + size / 2 - 0.5].clip(0, [39, 29, 39, 29])


def encoded(a, b):
    (ca, sa), (cb, sb) = (((x[:, 2:] + x[:, :2]) / 2, x[:, 2:] - x[:, :2] + 1) for x in (a, b))
    return (np.c_[(cb - ca) / sa, np.log(sb / sa)] - MEANS) / STDS


def yolo(a, b, stride):
    places = ((b - a)[:, :2] + (b - a)[:, 2:]) / 2 / stride[:, None] + 0.5
    return np.c_[places.clip(1e-6, 1 - 1e-6), np.log((b[:, 2:] - b[:, :2]) / (a[:, 2:] - a[:, :2]))]


def parts(x):
    size = np.maximum(x[:, 2:4] - x[:, :2], 1)
    return x[:, :2] + size / 2, size, np.tan(np.radians(x[:, 4:]))


def turned_deltas(a, b, weight):
    (ca, sa, ta), (cb, sb, tb) = parts(a), parts(b)
    return np.hstack([(cb - ca) / sa, np.log(sb / sa), tb - ta]) * weight[:, None]


def turned_boxes(a, deltas, weight):
    (centre, size, slope), d = parts(a), deltas / weight[:, None]
    centre, size = centre + d[:, :2] * size, size * np.exp(d[:, 2:4])
    return np.hstack(
        [centre - size / 2, centre + size / 2, np.degrees(np.arctan(slope + d[:, 4:]))]
    )


def column(*numbers):
    return np.float32(numbers).reshape(1, 5, 1)


def flags(gt):
    grid = np.zeros((3, 8, 2), np.uint8)
    for x1, y1, x2, y2 in gt:
        grid[min(int((y1 + y2) / 2 // 9), 2), min(int((x1 + x2) / 2 // 4), 7)] = 1
    return grid.ravel()


def assignment(overlaps, flagged):
    by_anchor = overlaps.max(0), i32(overlaps.argmax(0))
    start = np.full(overlaps.shape[1], -1, np.float32)
    return [
        start,
        overlaps,
        np.uint8(flagged),
        *by_anchor,
        overlaps.max(1),
        i32(overlaps.argmax(1)),
    ]


def assigned(every):
    def oracle(y, overlaps, flagged, best, best_box, gt_max, gt_argmax):
        y = np.where((best > 0.5) & (flagged == 1), best_box + 1, y)
        for k in np.flatnonzero(gt_max[:3] > 0.25):
            mine = overlaps[k] == gt_max[k] if every else np.arange(len(y)) == gt_argmax[k]
            y[mine & (flagged == 1)] = k + 1
        return y

    inputs = assignment((abs(normal(4, 9)) * 2).round() / 8, normal(9) > -0.8)
    settings = {"num_gts": 3, "min_pos_iou": 0.25, "gt_max_assign_all": every}
    return held(f"all {every}", "NPUGridAssignPositive", inputs, oracle, **settings)


GRID = {"featmap_sizes": [3, 8], "strides": [4, 9], "num_base_anchors": 2}
PLAIN = {"means": MEANS, "stds": STDS, "max_shape": [30, 40], "wh_ratio_clip": 0.25}
SAMPLES = [
    held("IoU", "NPUIou", [A, B[:5]], iou(0)),
    held("IoF", "NPUIou", [A, B[:5]], iou(1), mode=1),
    example(
        "NPUIou",
        [
            [[0, 0, 10, 10], [10, 10, 20, 20], [32, 32, 38, 42]],
            [[0, 0, 10, 20], [0, 10, 10, 10], [10, 10, 20, 20]],
        ],
        [[[0.4985, 0, 0], [0, 0, 0], [0, 0.9961, 0]]],
        tolerance=1e-3,  # The chip computed them in float16.
    ),
    paired("NPUGiou"),
    paired("NPUGiou", trans=1, mode=1),
    paired("NPUDiou"),
    paired("NPUCiou", trans=1),
    example("NPUCiou", [[[1], [2], [4], [8]]] * 2, [[[1]]], name="equal", is_cross=0),
    held("clipped", "BoundingBoxDecode", [A, DELTAS], decoded, **PLAIN),
    held(
        "clipped",
        "NPUBoundingBoxDecode",
        [A, DELTAS],
        decoded,
        max_shapes=[30, 40],
        wh_ratio_clip=0.25,
        **NUMBERED,
    ),
    example(
        "NPUBoundingBoxDecode",
        [[[1, 2, 3, 4], [3, 4, 5, 6]], [[5, 6, 7, 8], [7, 8, 9, 6]]],
        [[[2.5, 6.5, 9, 9], [9, 9, 9, 9]]],
        max_shapes=[10, 10],
        wh_ratio_clip=0.1,
    ),
    held("random", "NPUBoundingBoxEncode", [A, B], encoded, **NUMBERED),
    held(
        "random",
        "NPUYoloBoxesEncode",
        [A, B, i32([8, 8, 16, 16, 32, 32])],
        yolo,
        performance_mode=1,
    ),
    example(
        "NPUYoloBoxesEncode",
        [[[0, 0, 8, 8]] * 2, [[1, 0, 5, 24], [5, 0, 1, 8]], i32([8, 8])],
        [[[0.375, 0.999999, -0.6931, 1.0986], [0.375, 0.5, -13.8155, 0]]],
    ),
    held("weighted", "NPURotatedBoxEncode", [*TURNED, WEIGHT], turned_deltas),
    example(
        "NPURotatedBoxEncode",
        [
            column(44.2877, 9.1412, 88.7575, 25.8879, 64.8047),
            column(39.1763, 0.9838, 78.1028, 29.5997, 51.5907),
            [1] * 5,
        ],
        [column(-0.1773, -0.1327, -0.1331, 0.5358, -0.8643)],
    ),
    held("weighted", "NPURotatedBoxDecode", [TURNED[0], normal(2, 5, 6), WEIGHT], turned_boxes),
    example(
        "NPURotatedBoxDecode",
        [
            column(32.1855, 41.9922, 64.1435, 62.5325, 34.607),
            column(1.8725, -1.8915, 0.2395, -0.4622, -34.6539),
            [1] * 5,
        ],
        [column(87.70, 6.941, 128.31, 19.879, -88.314)],
    ),
    held("random", "NPUAnchorResponseFlags", [A], flags, **GRID),
    assigned(1),
    assigned(0),
    example(
        "NPUGridAssignPositive",
        assignment(np.float32([[0.6, 0.1, 0.2], [0.3, 0.4, 0.1]]), [1, 1, 1]),
        [[1, 2, -1]],
    ),
]

INVALID = [
    refused("NPUIou", [A, B.T], r"expected \[4, 4\]"),
    refused("NPUGiou", [A, B], r"expected \[4, 4\]"),
    refused("NPUDiou", [A.T, B.T], "is_cross is 1", is_cross=1),
    refused("NPUCiou", [A.T, B.T], "is_cross is 1"),
    refused("BoundingBoxDecode", [A, B], "expected 4 entries", **PLAIN | {"stds": [1.0]}),
    refused(
        "NPUBoundingBoxDecode", [A, B], "wh_ratio_clip is 0", max_shapes=[1, 1], wh_ratio_clip=0.0
    ),
    refused("NPUBoundingBoxEncode", [A, B], "none to be 0", stds2=0.0),
    refused("NPUYoloBoxesEncode", [A, B, i32([8])], r"expected \[6\]"),
    refused("NPURotatedBoxEncode", [*TURNED, WEIGHT[:4]], r"expected \[5\]"),
    refused("NPURotatedBoxDecode", [TURNED[0], TURNED[1][:1], WEIGHT], r"expected \[2, 5, 6\]"),
    refused("NPUAnchorResponseFlags", [A], r"strides is \[0, 1\]", **GRID | {"strides": [0, 1]}),
    refused("NPUGridAssignPositive", [[0], *assignment(A, [1] * 4)[1:]], r"expected \[6, 1\]"),
]
