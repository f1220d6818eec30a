import numpy as np

from tests.support.integers import pack
from tests.support.samples import Constant, example, held, normal, refused

i32 = np.int32
GROUPS = [(normal(5, 3) * 8).round(), normal(3, 3).round() * 4, i32([2, 2, 5]), np.float32([0.25])]
SUMS = i32([[5, -700], [3, 700], [-1, 10]])
FEW = [0.3, -0.91, -0.96, 0.68]
DATA = normal(6, 50) ** 3
CUMSUM = i32(np.histogram(DATA, 16)[0].cumsum())
HISTOGRAM = [DATA, DATA.min(keepdims=True)[0], DATA.max(keepdims=True)[0], CUMSUM]
SEARCH = {"min_percentile": 0.999999, "max_percentile": 0.999999}
SEARCH |= {"search_start": 0.5, "search_end": 1.25, "search_step": 0.125}


def requant(scales, offsets=0):
    return pack(scales, 1 << 46) | np.uint64(np.int64(offsets) % 512) << np.uint64(37)


def searched(with_offset):
    def oracle(data, low, high, cumsum):
        lo, hi = (low + (high - low) * (cumsum / data.size < p).mean() for p in (1e-6, 0.999999))
        tried = []
        for s in np.arange(0.5, 1.25, 0.125):
            scale = (hi * s - lo) / 255 if with_offset else np.maximum(-lo, hi) * s / 127
            offset = (-128 - np.rint(lo / scale)) * with_offset
            back = (np.clip(np.rint(data / scale) + offset, -128, 127) - offset) * scale
            tried.append((((back - data) ** 2).sum(), s, np.float32(scale), np.float32(offset)))
        return list(min(tried)[2:])

    name = "with an offset" if with_offset else "symmetric"
    return held(name, "NPUIfmr", HISTOGRAM, oracle, with_offset=with_offset, **SEARCH)


SAMPLES = [
    held(
        "an empty group",
        "NPUGroupQuant",
        GROUPS,
        lambda x, scale, _, offset: np.int8(
            np.rint(x * scale[[0, 0, 2, 2, 2]] + offset).clip(-128, 127)
        ),
    ),
    example(
        "NPUGroupQuant",
        [
            [[-0.877, -1.8828, 2.1777, -0.005]],
            [[-1.5433, -0.9129, -2.2095, 1.7371]],
            i32([1]),
            [-1.1658],
        ],
        [np.int8([[0, 1, -6, -1]])],
    ),
    example(
        "AscendRequant",
        [SUMS, Constant(requant([0.5, 0.25], [1, -20]))],
        [np.int8([[3, -128], [3, 127], [1, -18]])],
        name="by channel",
    ),
    example(
        "AscendRequant",
        [SUMS, requant([0.5])],
        [np.int8([[2, 0], [2, 127], [0, 5]])],
        name="ReLU",
        relu_flag=1,
    ),
    searched(1),
    searched(0),
    example(
        "NPUIfmr",
        [FEW, [-0.96], [0.68], i32(np.histogram(np.float32(FEW), 128)[0].cumsum())],
        [[0.007166], [6]],  # From the reference function of op-plugin's test.
        name="the end itself",
        tolerance=1e-6,
        with_offset=1,
        **SEARCH | {"search_start": 0.7, "search_end": 1.3, "search_step": 0.01},
    ),
    example(
        "NPUIfmr",
        [[-1, 0, 0.3, 2], [-1], [2], i32([1, 3, 3, 4])],
        [[0.011765], [-43]],
        tolerance=1e-6,
        with_offset=1,
        **SEARCH | {"search_start": 1.0, "search_end": 1.7, "search_step": 0.2},
    ),
]

INVALID = [
    refused(
        "NPUGroupQuant", [*GROUPS[:2], i32([2, 2, 4])], "group_index must not fall", in_run=True
    ),
    refused("NPUGroupQuant", GROUPS, "INT4", dst_type=29),
    refused("AscendRequant", [SUMS, requant([1], 3)], "before or after the offset", relu_flag=1),
    refused("AscendRequant", [SUMS, Constant(pack([1], 1 << 33))], "bits 36 to 32"),
    refused("NPUIfmr", HISTOGRAM, "a rising range", with_offset=1, **SEARCH | {"search_step": 0.0}),
]
