from functools import partial

import numpy as np
import pytest

from tests.support.routes import ROUTES, assert_same, run
from tests.support.samples import EVERY_TYPE, Invalid, Sample, counting


def atb(kind, name, x, offsets, size, **rest):
    return kind(name, "Slice", [x], {"offsets": offsets, "size": size}, "ortops", **rest)


def npu(kind, name, x, offsets, size, **rest):
    return kind(name, "NPUSlice", [x], {"offsetss": offsets, "sizes": size}, "npu", **rest)


X, CUBE, WIDE = counting(3, 6, start=1), counting(32, 32, 128), counting(32, 128)
PAIR = counting(2, 5, start=1)
valid, invalid = partial(atb, Sample), partial(atb, Invalid)

SAMPLES = [
    valid(
        "demo",
        X,
        [1, 2],
        [2, 4],
        expected=[np.float32([[9, 10, 11, 12], [15, 16, 17, 18]])],
        dtypes=EVERY_TYPE,
        graph="Slice",
    ),
    valid("from the end", CUBE, [-10, 2, 8], [10, 10, 100], expected=[CUBE[22:, 2:12, 8:108]]),
    valid("to the end", CUBE, [0, -1, 24], [-1, 1, -1], expected=[CUBE[:, 31:, 24:]]),
    valid("negative, short", X, [-3, -4], [1, -1], expected=[X[:1, 2:]]),
    valid("nothing", X, [3, -2], [-1, 0], expected=[X[3:, :0]], dtypes=(np.float32, object)),
    valid("empty input", counting(0, 4), [0, 1], [-1, 2], expected=[counting(0, 2)]),
    valid("scalar", counting(), [], [], expected=[counting()]),
    npu(Sample, "example", PAIR, [0, 0], [2, 2], expected=[np.float32([[1, 2], [6, 7]])]),
]

INVALID = [
    invalid("too few offsets", WIDE, [8], [10, 100], says="1 offsets and 2 sizes"),
    invalid("wrong rank", WIDE, [8], [10], says="1 offsets, but x has rank 2"),
    invalid("past the end", WIDE, [-9, 8], [10, 100], says="offset -9 and size 10.*extent 32"),
    invalid("before the start", WIDE, [-40, 8], [10, 100], says="offset -40.*extent 32"),
    invalid("overflow", WIDE, [2**63 - 1, 8], [10, 100], says="overflows int64"),
    invalid("least offset", WIDE, [-(2**63), 8], [10, 100], says="extent 32"),
    invalid("size below -1", WIDE, [0, 0], [-2, -1], says="size is -2, expected -1 or more"),
    invalid("too long", WIDE, [0, 1], [1, 128], says="axis 1.*size 128.*extent 128"),
    invalid("rest after the end", WIDE, [33, 0], [-1, 1], says="offset 33.*extent 32"),
    Invalid(
        "no size", "Slice", [X], {"offsets": [0, 0]}, "ortops", says="'size' .INTS. is missing"
    ),
    npu(Invalid, "negative offset", PAIR, [-1, 0], [1, 1], says=r"\[-1, 0\], expected 0 or more"),
]


@pytest.mark.parametrize("route", ROUTES)
def test_extreme_values_survive(route):
    for x in (
        np.array([2**64 - 1, 2**63 + 1], np.uint64),
        np.array([np.inf, -0.0, np.nan, 6e-8], np.float16),
        np.array(["", "a\0b", "昇腾"], object),
    ):
        sample = valid("", x, [0], [-1], expected=[x])
        (y,) = run(route, sample.model(), sample.feeds())
        assert_same([y], [x])
        assert x.dtype == object or y.tobytes() == x.tobytes()
