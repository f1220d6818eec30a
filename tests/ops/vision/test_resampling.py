import itertools
import math

import numpy as np
from onnx.reference import ReferenceEvaluator

from tests.support.routes import parse
from tests.support.samples import example, held, normal, refused

IMAGE, VOLUME, GRID = normal(2, 3, 4, 5), normal(1, 2, 3, 2, 4), normal(2, 2, 6, 2) * 1.5
ROIS = np.float32([[1, 4, 3, 7, 5, 0.7], [0, 9, 1, 0.5, 6, -2], [1, 2, 2, -3, 2, 0]])
OFFSETS = normal(2, 36, 2, 5) * 1.5
WINDOW = {"ksize": [2, 2], "strides": [1, 1, 2, 1], "dilations": [1, 1, 1, 2], "pads": [1, 0, 0, 2]}


def sampled(op, x, grid, **attributes):
    """The answer is onnx's reference for the standard operator."""
    settings = {"mode": "bilinear", "padding_mode": "zeros", "align_corners": 0} | attributes
    settings["mode"] = settings["mode"].removeprefix("bi")
    last = settings.pop("channel_last", 0)
    text = ", ".join(f"{k} = {v!r}".replace("'", '"') for k, v in settings.items())
    model = parse(f"g (double[] x, double[] p) => (y) {{ y = GridSample <{text}> (x, p) }}", 20, "")

    def oracle(x, grid):
        return ReferenceEvaluator(model).run(
            None, {"x": np.moveaxis(x, -1, 1) if last else x, "p": grid}
        )

    return held(
        " ".join(map(str, attributes.values())) or "plain", op, [x, grid], oracle, **attributes
    )


def bicubic(x, size):
    def kernel(d):
        return (1.25 * d - 2.25) * d * d + 1 if d <= 1 else -0.75 * (d**3 - 5 * d * d + 8 * d - 4)

    for axis, new in enumerate(size, 2):
        matrix = np.zeros((new, x.shape[axis]))
        for i, tap in itertools.product(range(new), range(-1, 3)):
            low, fraction = divmod(i * x.shape[axis] / new, 1)
            cell = np.clip(int(low) + tap, 0, x.shape[axis] - 1)
            matrix[i, cell] += kernel(abs(tap - round(fraction * 1024) / 1024))
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return np.float32(x)


def bilinear(planes, row, column):
    """A cell outside counts as 0."""
    rows, columns = np.ogrid[: planes.shape[-2], : planes.shape[-1]]
    return (planes * (1 - abs(rows - row)).clip(0) * (1 - abs(columns - column)).clip(0)).sum(
        (-2, -1)
    )


def deformed(x, offsets):
    y, offsets = np.zeros((2, 3, 2, 2, 5, 2)), offsets.reshape(2, 3, 3, 2, 2, 2, 5)
    for n, c, a, i, b, j in np.ndindex(y.shape):
        dx, dy, mask = offsets[n, :, c, i, j, a, b]
        y[n, c, a, i, b, j] = mask * bilinear(x[n, c], 2 * a - 1 + i + dy, b + 2 * j + dx)
    return y.reshape(2, 3, 4, 10)


def rotated(name, aligned=1, clockwise=0, sampling_ratio=0):
    def oracle(x, rois):
        y = np.zeros((len(rois), 3, 2, 3))
        for r, (image, *box, angle) in enumerate(rois):
            (cx, cy), sides = np.multiply(box[:2], 0.5) - 0.5 * aligned, np.multiply(box[2:], 0.5)
            (w, h), angle = sides if aligned else sides.clip(1), -angle if clockwise else angle
            gh, gw = (max(sampling_ratio or math.ceil(part), 0) for part in (h / 2, w / 3))
            for i, j, p, q in np.ndindex(2, 3, gh, gw):
                v, u = h * ((i + (p + 0.5) / gh) / 2 - 0.5), w * ((j + (q + 0.5) / gw) / 3 - 0.5)
                row = cy + v * np.cos(angle) - u * np.sin(angle)
                column = cx + v * np.sin(angle) + u * np.cos(angle)
                if -1 <= row <= 4 and -1 <= column <= 5:
                    y[r, :, i, j] += (
                        bilinear(x[int(image)], row.clip(0, 3), column.clip(0, 4)) / gh / gw
                    )
        return y

    settings = {"aligned": aligned, "clockwise": clockwise, "sampling_ratio": sampling_ratio}
    return held(name, "RoiAlignRotated", [IMAGE, ROIS], oracle, **BINS, **settings)


BINS = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
SAMPLES = [
    sampled("GridSampleV2", IMAGE, GRID),
    sampled("GridSampleV2", IMAGE, GRID, mode="nearest", padding_mode="border", align_corners=1),
    sampled("GridSampleV2", IMAGE, GRID, padding_mode="reflection", channel_last=1),
    sampled("GridSampleV2", IMAGE, GRID / 2, mode="bicubic"),
    sampled(
        "GridSample3D", VOLUME, normal(1, 2, 3, 2, 3), padding_mode="reflection", align_corners=1
    ),
    held("up and down", "ResizeBicubic", [IMAGE, np.int32([7, 3])], bicubic),
    example(
        "ResizeBicubic",
        [np.uint8([[[[0, 1, 4, 9]]]]), np.int32([1, 8])],
        [[[[[0, 0.21875, 1, 2.125, 4, 6.78125, 9, 9.46875]]]]],
    ),
    held("groups", "DeformableOffsets", [IMAGE, OFFSETS], deformed, deformable_groups=3, **WINDOW),
    rotated("adaptive"),
    rotated("fixed, clockwise", aligned=0, clockwise=1, sampling_ratio=2),
    example(
        "RoiAlignRotated",
        [[[[[1, 2], [3, 4]]]], [[0, 0.5, 0.5, 1, 1, 0], [0, 0.5, 0.5, 1, 1, np.pi / 2]]],
        [[[[[1, 1.25], [1.5, 1.75]]], [[[1.5, 1], [1.75, 1.25]]]]],
        output_height=2,
        output_width=2,
        spatial_scale=1.0,
        sampling_ratio=2,
    ),
]

INVALID = [
    refused("GridSampleV2", [IMAGE, GRID[:1]], r"expected \[2, 2, 6, 2\]"),
    refused("GridSample3D", [VOLUME, normal(1, 1, 1, 1, 3)], "mode is 'bicubic'", mode="bicubic"),
    refused("ResizeBicubic", [IMAGE, np.int32([0, 3])], "extent 0"),
    refused("ResizeBicubic", [IMAGE, np.int32([3, 3])], "align_corners is 1", align_corners=1),
    refused("DeformableOffsets", [IMAGE, OFFSETS], r"expected \[2, 12, 2, 5\]", **WINDOW),
    refused("DeformableOffsets", [IMAGE, OFFSETS], "is 'NHWC'", data_format="NHWC", **WINDOW),
    refused("RoiAlignRotated", [IMAGE, ROIS + 1], "the image of a RoI", in_run=True, **BINS),
    refused(
        "RoiAlignRotated", [IMAGE, [[0, 0, 0, 1e9, 1e9, 0]]], "is the limit", in_run=True, **BINS
    ),
]
