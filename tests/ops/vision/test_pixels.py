import numpy as np

from tests.support.integers import int8
from tests.support.samples import example, held, normal, refused

BLEND = "BlendFaceBgPartTwo"
PLANES = [normal(2, 3, 1), normal(2, 3, 1, seed=1), normal(2, 3, 1, seed=2)]
X, FILTERS = normal(2, 3, 5, 6), normal(2, 3, 2, 4)
BLOCKS = [normal(2, 40, 3), normal(2, 20, 3)]
OFFSETS = {"offset1": 1.0, "offset2": 0.5, "c1_len": 2}


def correlated(x, filters):
    windows = np.lib.stride_tricks.sliding_window_view(x, filters.shape[2:], (2, 3))
    return np.einsum("ncijpq,ncpq->ncij", windows, filters)


def added(x1, x2):
    first, second = (np.pad(x, [(0, 0), (0, 16), (0, 0)]) for x in (x1, x2))
    return first[:, 16:48] + second[:, :32]


SAMPLES = [
    held(
        "bytes",
        BLEND,
        [*PLANES, np.uint8(PLANES[0] * 9 + 99)],
        lambda face, weight, mask, back: face / weight * mask + back * (1 - mask),
        dtypes=(np.float32,),
    ),
    example(BLEND, [[[[6]]], [[[2]]], [[[0.25]]], [[[100]]]], [[[[75.75]]]]),
    example("AdaCast", [np.uint16([0, 255, 510])], [np.float16([0, 1, 2])], pixel=255),
    example("AdaCast", [np.uint16([65535])], [np.float16([65504])], name="largest", pixel=1),
    example("AdaCast", [np.uint16([65535])], [np.float16([1])], name="no pixel", pixel=0),
    held(
        "rounded",
        "TransArgb",
        [np.append(normal(22) * 2e4, np.float32([2.5, -3.7])).reshape(1, 2, 3, 1, 4)],
        lambda x: np.int16(x.transpose(0, 3, 4, 2, 1).round().clip(-32768, 32767)),
    ),
    held("short blocks", "NPUStrideAdd", BLOCKS, added, **OFFSETS),
    held("depthwise", "Corr", [X, FILTERS], correlated, groups=3),
    held(
        "int8",
        "Corr",
        [int8(*X.shape), int8(*FILTERS.shape)],
        lambda x, f: np.int32(correlated(np.int64(x), f).sum(1, keepdims=True)),
        dtypes=(np.float32,),
    ),
]

INVALID = [
    refused(BLEND, [*PLANES, normal(2, 3, 2)], r"expected \[2, 3, 1\]"),
    refused("AdaCast", [[1]], "expected uint16"),
    refused("TransArgb", [X], "rank of x is 4, expected 5"),
    refused("NPUStrideAdd", BLOCKS, "x2 has 2 blocks", **OFFSETS | {"offset2": 1.0}),
    refused("NPUStrideAdd", [BLOCKS[0], normal(2, 20, 1)], r"expected \[2, 20, 3\]", **OFFSETS),
    refused("Corr", [X, FILTERS], "groups is 2", groups=2),
]
