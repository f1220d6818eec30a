import ml_dtypes
import numpy as np

from tests.support.integers import int8, matmul, pack
from tests.support.samples import HALF_OR_SINGLE, Constant, Invalid, Sample, constant

f32 = np.float32
X, W, NOTHING = f32(int8(3, 5) // 16), int8(5, 4), constant([], f32)
STEP, SHIFT, BIAS = f32([0.5, 0.25, 1, 0.125]), f32([1, -2, 0, 3]), f32([4, -8, 0.5, 0])
GROUPS = np.stack([STEP, 2 * STEP, -STEP])
OP = "NPUWeightQuantBatchMatmulV2"
WITH_OFFSETS = pack([1 / 64] * 4) | np.uint64(
    [1 << 46 | (offset % 512) << 37 for offset in (-256, -3, 0, 255)]
)


def weighted(name, inputs, expected, op=OP, group=0, **rest):
    return Sample(
        name, op, [X, W, *inputs], {"antiquant_group_size": group}, "npu", expected=expected, **rest
    )


def rounded_weights(x, w, scale, offset, *_):
    w = ((w + offset.astype(f32)) * scale.astype(f32)).astype(x.dtype)
    return [(x.astype(float) @ w.astype(float) + BIAS).astype(x.dtype)]


def to_int8(y):
    return np.int8(np.rint(y).clip(-128, 127))


A, B, WHOLE = int8(2, 1, 3, 5), int8(2, 5, 4), np.int32([100, -7, 0, 2**20])
ACC, TOKENS = matmul(A, B), f32([1, 2, 0.5])


def batch(name, inputs, expected, **attributes):
    return Sample(name, "QuantBatchMatMul", inputs, attributes, expected=[expected])


SAMPLES = [
    weighted(
        "as exported",
        [STEP * f32(1.1), SHIFT, NOTHING, NOTHING, BIAS],
        rounded_weights,
        dtypes=HALF_OR_SINGLE,
        tolerance=1e-4,
        graph=OP,
    ),
    weighted("groups", [GROUPS], [X @ (W * GROUPS[[0, 0, 1, 1, 2]])], group=2),
    weighted(
        "int8", [STEP[None], None, f32([0.125]), SHIFT], [to_int8(X @ (W * STEP) / 8 + SHIFT)]
    ),
    weighted(
        "packed",
        [f32([1]), None, WITH_OFFSETS],
        [to_int8(X @ W / 64 + [-256, -3, 0, 255])],
        "WeightQuantBatchMatmulV2",
    ),
    batch("no depth", [A[..., :0], B[:, :0], STEP, None, WHOLE], ACC * 0 + WHOLE, dtype=3),
    batch("float16", [A, B, Constant(pack(STEP / 64))], np.float16(ACC * STEP / 64)),
    batch(
        "tokens",
        [A, B, STEP, None, BIAS, TOKENS],
        f32(ACC * STEP * TOKENS[:, None] + BIAS),
        dtype=0,
    ),
    batch(
        "bfloat16",
        [A, B, STEP, None, WHOLE],
        ((ACC + WHOLE) * STEP).astype(ml_dtypes.bfloat16),
        dtype=27,
    ),
    batch(
        "int32",
        [A.swapaxes(2, 3), B.swapaxes(1, 2), STEP],
        ACC,
        dtype=3,
        transpose_x1=1,
        transpose_x2=1,
    ),
    batch(
        "int8",
        [A, B, f32([1 / 64]), f32([-300.5])],
        to_int8(np.rint(ACC / 64).clip(-256, 255) - 256),
        dtype=2,
    ),
    batch(
        "packed",
        [A, B, WITH_OFFSETS],
        to_int8(np.rint(ACC / 64).clip(-256, 255) + np.array([-256, -3, 0, 255])),
        dtype=2,
    ),
]

INVALID = [
    Invalid("INT4", OP, [X, np.int32(W), STEP], says="packed INT4"),
    Invalid("packed scale", OP, [X, W, pack(STEP)], says="uint64, expected float32"),
    Invalid("groups", OP, [X, W, GROUPS], {"antiquant_group_size": 3}, says=r"expected \[2, 4\]"),
    Invalid(
        "depth", "WeightQuantBatchMatmulV2", [X, W.T, STEP], says="depth of x is 5, expected 4"
    ),
    Invalid("scales", "QuantBatchMatMul", [A, B, TOKENS], says="3 entries, expected 1 or 4"),
    Invalid("offset", "QuantBatchMatMul", [A, B, STEP, STEP], says="needs an int8 result"),
]
