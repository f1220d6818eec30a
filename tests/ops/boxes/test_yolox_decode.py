import math

import numpy as np

from tests.support.samples import HALF_OR_SINGLE, Invalid, Sample, normal

OP = "YoloxBoundingBoxDecode"
PRIORS, DELTAS = np.float32([[0, 0, 8, 8], [8, 0, 8, 8], [16, 32, 16, 32]]), normal(2, 3, 4)


def loop(priors, deltas):
    boxes = np.zeros(deltas.shape)
    for b, n, axis in np.ndindex(len(deltas), len(priors), 2):
        (origin, stride), (shift, growth) = (
            priors[n, axis::2].astype(float),
            deltas[b, n, axis::2].astype(float),
        )
        half = math.exp(growth) * stride / 2
        boxes[b, n, axis::2] = shift * stride + origin - half, shift * stride + origin + half
    return [boxes.astype(deltas.dtype)]


SAMPLES = [
    Sample(
        "batch",
        OP,
        [PRIORS, DELTAS],
        expected=loop,
        tolerance=1e-5,
        dtypes=HALF_OR_SINGLE,
        graph=OP,
    ),
    Sample(
        "by hand",
        OP,
        [PRIORS[2:], np.float32([[[0.5, -1, 0, 0]]])],
        expected=[np.float32([[[16, -16, 32, 16]]])],
    ),
    Sample("no priors", OP, [PRIORS[:0], DELTAS[:, :0]], expected=loop),
]

INVALID = [
    Invalid("one prior", OP, [PRIORS[:1], DELTAS], says=r"\[2, 3, 4\], expected \[2, 1, 4\]"),
    Invalid("types", OP, [PRIORS, DELTAS.astype(np.float16)], says="float16, expected float32"),
]
