"""The detection operators as plain loops, written from their definitions."""

import itertools
import math

import numpy as np


def iou(a, b):
    overlap = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return overlap / max(areas - overlap, 1e-12)


def nms(boxes, scores, window=None, valid=None, **a):
    dtype, total = scores.dtype, a["max_total_size"]
    boxes = boxes.transpose(0, 3, 1, 2) if a.get("transpose_box") else boxes
    boxes, scores = boxes.astype(float), scores.astype(float)
    rows, counts = np.zeros((len(scores), total, 6)), np.zeros(len(scores), np.int32)
    for image, label_count in enumerate([scores.shape[2]] * len(scores)):
        found = []
        for label in range(label_count):
            kept = []
            for n in sorted(
                range(scores.shape[1]), key=lambda n: -np.nan_to_num(scores[image, n, label])
            ):
                box, score = boxes[image, n, label % boxes.shape[2]], scores[image, n, label]
                if window is not None:
                    low, high = window[image].astype(float).reshape(2, 2)
                    box = np.r_[np.maximum(box[:2], low), np.minimum(box[2:], high)]
                    if a.get("change_coordinate_frame") and (high > low).all():
                        box = (box - np.r_[low, low]) / np.r_[high - low, high - low]
                if (
                    (valid is None or n < valid[image])
                    and score > np.float32(a["score_threshold"])
                    and (box[2:] > box[:2]).all()
                    and len(kept) < a["max_size_per_class"]
                    and not any(iou(box, other) > a["iou_threshold"] for other in kept)
                ):
                    kept.append(box)
                    found.append([*box, score, label])
        found = sorted(found, key=lambda row: -row[4])[:total]
        counts[image], rows[image, : len(found)] = len(found), np.reshape(found, (-1, 6))
    return [
        rows[..., :4].astype(dtype),
        rows[..., 4].astype(dtype),
        rows[..., 5].astype(dtype),
        counts,
    ]


def _clamped_sample(planes, y, x):
    height, width = planes.shape[1:]
    if y < -1 or y > height or x < -1 or x > width:
        return 0
    return _sample(planes, min(max(y, 0), height - 1), min(max(x, 0), width - 1))


def _sample(planes, y, x):
    total = np.zeros(len(planes))
    for row, column in itertools.product(
        (math.floor(y), math.floor(y) + 1), (math.floor(x), math.floor(x) + 1)
    ):
        weight = (1 - abs(y - row)) * (1 - abs(x - column))
        if weight and 0 <= row < planes.shape[1] and 0 <= column < planes.shape[2]:
            total += planes[:, row, column].astype(float) * weight
    return total


def _pool(x, roi, scale, shape, samples, mode, floor):
    image, box = int(roi[0]), roi[1:].astype(float) + np.array([0, 0, 1, 1]) * (mode == 1)
    left, top, right, bottom = box * scale - 0.5 * (mode > 1)
    extents = [max(each, 1) if floor else each for each in (bottom - top, right - left)]
    tall, wide = np.divide(extents, shape)
    down, across = (samples if samples > 0 else math.ceil(each) for each in (tall, wide))
    y = np.zeros((x.shape[1], *shape))
    for i, j, u, v in (
        itertools.product(*map(range, (*shape, down, across))) if 0 <= image < len(x) else ()
    ):
        at = top + (i + (u + 0.5) / down) * tall, left + (j + (v + 0.5) / across) * wide
        y[:, i, j] += _clamped_sample(x[image], *at) / (down * across)
    return y


def roi_align(x, rois, spatial_scale, pooled_height, pooled_width, sample_num=2, roi_end_mode=1):
    shape = (pooled_height, pooled_width)
    rows = [
        _pool(x, roi, spatial_scale, shape, sample_num, roi_end_mode, roi_end_mode < 2)
        for roi in rois
    ]
    return [np.reshape(rows, (len(rois), x.shape[1], *shape)).astype(x.dtype)]


def roi_extractor(
    *inputs, finest_scale=56, spatial_scale=(1 / 4, 1 / 8, 1 / 16, 1 / 32), aligned=1, **a
):
    *maps, rois = inputs
    shape, rows = (a.get("pooled_height", 7), a.get("pooled_width", 7)), []
    for roi in rois:
        size = math.sqrt(max((float(roi[3]) - float(roi[1])) * (float(roi[4]) - float(roi[2])), 0))
        n = sum(size > finest_scale * 2**k for k in range(1, len(maps)))
        rows.append(
            _pool(maps[n], roi, spatial_scale[n], shape, a.get("sample_num", 0), 2 * aligned, True)
        )
    return [np.reshape(rows, (len(rois), maps[0].shape[1], *shape)).astype(rois.dtype)]


def ps_roi_pooling(x, rois, spatial_scale, group_size, output_dim, **_):
    rois, g = rois.transpose(0, 2, 1).reshape(-1, 5).astype(np.float32), group_size
    y = np.zeros((len(rois), output_dim, g, g))
    for r, d, i, j in np.ndindex(y.shape):
        spans = []
        for low, high, cell, size in (
            (*rois[r, 2::2], i, x.shape[2]),
            (*rois[r, 1::2], j, x.shape[3]),
        ):
            start, end = (
                np.floor(low + 0.5) * spatial_scale,
                (np.floor(high + 0.5) + 1) * spatial_scale,
            )
            step = max(end - start, np.float32(0.1)) / g
            spans.append(
                slice(
                    *np.clip(
                        [math.floor(start + cell * step), math.ceil(start + (cell + 1) * step)],
                        0,
                        size,
                    )
                )
            )
        if 0 <= int(rois[r, 0]) < len(x):
            cell = x[int(rois[r, 0]), (d * g + i) * g + j, *spans].astype(float)
            y[r, d, i, j] = cell.mean() if cell.size else 0
    return [y.astype(x.dtype)]


def deformable_conv(
    x, weight, offsets, bias, strides, corner, dilations=(1, 1), groups=1, deformable=1
):
    filters, depth, height, width = weight.shape
    count, moves = deformable * height * width, offsets.astype(float)
    y = np.zeros((len(x), filters, *offsets.shape[2:]))
    for n, p, q, c, i, j in np.ndindex(len(x), *y.shape[2:], x.shape[1], height, width):
        t = c // (x.shape[1] // deformable) * height * width + i * width + j
        column = q * strides[1] - corner[1] + j * dilations[1] + moves[n, t, p, q]
        row = p * strides[0] - corner[0] + i * dilations[0] + moves[n, count + t, p, q]
        mask = moves[n, 2 * count + t, p, q] if moves.shape[1] > 2 * count else 1
        own = slice(c // depth * (filters // groups), (c // depth + 1) * (filters // groups))
        y[n, own, p, q] += (
            weight[own, c % depth, i, j].astype(float)
            * mask
            * (_sample(x[n, c : c + 1], row, column) if mask else 0)
        )
    return (y if bias is None else y + bias.astype(float)[:, None, None]).astype(x.dtype)


def greedy(order, clash):
    kept = []
    for index in order:
        if not any(clash(other, index) for other in kept):
            kept.append(index)
    return kept


def polygon_overlap(a, b):
    """Of two (cx, cy, w, h, radians), by cutting one outline with each edge of the other."""

    def corners(cx, cy, w, h, angle):
        signs = ((1, 1), (-1, 1), (-1, -1), (1, -1))
        return [complex(cx, cy) + complex(u * w, v * h) / 2 * np.exp(1j * angle) for u, v in signs]

    def edges(points):
        return zip(points, points[1:] + points[:1], strict=True)

    outline = corners(*a)
    for start, end in edges(corners(*b)):
        cut = []
        for p, q in edges(outline):
            left_p, left_q = (((x - start) / (end - start)).imag for x in (p, q))
            cut += [p] * int(left_p >= 0)
            if left_p * left_q < 0:
                cut.append(p + (q - p) * left_p / (left_p - left_q))
        outline = cut
    return sum((p.conjugate() * q).imag for p, q in edges(outline)) / 2
