import numpy as np

from tests.support.samples import Constant, example, held, normal, refused, sigmoid, softmax

i32, i64 = np.int32, np.int64
BAG, LOSS = "EmbeddingBag", "NPUSoftmaxCrossEntropyWithLogits"
TABLE, IDS, STARTS = normal(5, 3), i64([4, 0, 0, 2, 1, 3]), i64([0, 2, 2, 5])
FRAMES, LENGTHS = normal(2, 3, 5), i32([5, 2])
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "max": np.max}


def bags(name, inputs, mode="mean", **attributes):
    def oracle(weight, ids, offsets=None, factors=None):
        rows = weight[ids] * (1 if factors is None else factors[..., None])
        groups = rows if offsets is None else np.split(rows, offsets)[1:]
        groups = groups[:-1] if attributes.get("include_last_offset") else groups
        return np.stack([REDUCTIONS[mode](x, 0) if len(x) else np.zeros(3) for x in groups])

    return held(name, BAG, [TABLE, *inputs], oracle, mode=mode, **attributes)


def normalised(axes):
    def oracle(x, lengths):
        own = [sample[:, :length] for sample, length in zip(x, lengths, strict=True)]
        means = np.stack([each.mean(axes, keepdims=True) for each in own])
        return (x - means) / np.stack(
            [each.std(axes, ddof=1, keepdims=True) + 1e-5 for each in own]
        )

    return oracle


def outer(x1, x2, m, n):
    pairs = zip(np.split(x1, np.cumsum(m)), np.split(x2, np.cumsum(n)), strict=True)
    return np.stack([a + b for first, second in pairs for b in second for a in first])


def moving(alpha, energy, offset):
    rows, columns = offset.reshape(2, -1)
    y, at, top, left = np.zeros((rows.sum(), columns.sum())), 0, 0, 0
    for height, width in zip(rows, columns, strict=True):
        a, e = (x.ravel()[at : at + height * width].reshape(height, width) for x in (alpha, energy))
        for i, j in np.ndindex(height, width):
            y[top + i, left + j] = sigmoid(e[i, j]) * a[i, j : j + 3].sum()
        at, top, left = at + height * width, top + height, left + width
    return y


def add_and_norm(x1, x2, gamma):
    total = x1 * 2 + x2
    rstd = 1 / np.sqrt((total**2).mean(-1, keepdims=True) + 0.5)
    return [total * rstd * gamma, np.float32(rstd), total]


def group_norm(x, gamma, beta):
    groups = x.reshape(2, 2, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / groups.std(2, keepdims=True)
    return np.maximum(unit.reshape(x.shape) * gamma[:, None] + beta[:, None], 0)


def loss(features, labels):
    return [-(labels * np.log(softmax(features))).sum(1), softmax(features) - labels]


GROUPED = [normal(2, 4, 3), normal(4), normal(4, seed=1)]
RAGGED = [TABLE, normal(4, 3), i32([2, 0, 3]), i32([2, 1, 1])]
BLOCKS = [normal(14), normal(14, seed=1), i32([2, 1, 2, 5, 0, 2])]

SAMPLES = [
    held("broadcast", "BatchMatMul", [normal(2, 1, 3, 4), normal(5, 4, 6)], np.matmul),
    held("bias", "NPULinear", [TABLE, normal(4, 3), normal(4)], lambda x, w, b: x @ w.T + b),
    held("soft labels", LOSS, [TABLE * 30, abs(normal(5, 3, seed=1))], loss),
    bags("mean", [IDS, STARTS]),
    bags("weighted", [IDS, STARTS, normal(6)], "sum", include_last_offset=1),
    bags("maximum", [i32(IDS), i32(STARTS)], "max"),
    bags("matrix", [IDS.reshape(2, 3)], "sum"),
    example(BAG, [[[1], [2], [6]], i64([0, 2, 1]), i64([0, 2])], [[[3.5], [2]]]),
    held("by channel", "NPUNormalizeBatch", [FRAMES, LENGTHS], normalised(1)),
    held("by sample", "NPUNormalizeBatch", [FRAMES, LENGTHS], normalised((0, 1)), normalize_type=1),
    held("ragged", "DynSeqOuter", RAGGED, outer),
    held("ragged", "MovingSumWithSigmoid", BLOCKS, moving, ksize=3),
    example(
        "MovingSumWithSigmoid",
        [[1, 2, 3, 4], [0] * 4, i32([1, 1, 3, 1])],
        [[[1.5, 2.5, 1.5, 0], [0, 0, 0, 2]]],
        ksize=2,
    ),
    held(
        "scaled",
        "NPUFusedAddRmsNorm",
        [TABLE, normal(5, 3, seed=1), Constant(normal(3))],
        add_and_norm,
        scale=2.0,
        epsilon=0.5,
    ),
    held("two groups", "GroupNormRelu", GROUPED, group_norm, num_groups=2),
]

INVALID = [
    refused("BatchMatMul", [TABLE, TABLE], "depth of a is 3, expected 5"),
    refused("NPULinear", [TABLE, normal(3, 5)], r"expected \[3, 3\]"),
    refused(LOSS, [TABLE, normal(5, 1)], r"expected \[5, 3\]"),
    refused(BAG, [TABLE, IDS + 1, STARTS], "indices holds a value", in_run=True),
    refused(BAG, [TABLE, IDS, i64([0, 3, 2])], "offsets must rise", in_run=True),
    refused(BAG, [TABLE, IDS, STARTS, normal(6)], "needs the mode 'sum'"),
    refused("NPUNormalizeBatch", [FRAMES, LENGTHS + 1], "seq_len holds a value", in_run=True),
    refused("DynSeqOuter", [*RAGGED[:3], i32([2, 1, 0])], "n does not add up", in_run=True),
    refused(
        "MovingSumWithSigmoid", [*BLOCKS[:2], i32([2, 5])], "does not add up", in_run=True, ksize=2
    ),
    refused("NPUFusedAddRmsNorm", [TABLE, TABLE, Constant(normal(2))], r"expected \[3\]"),
    refused("GroupNormRelu", GROUPED, "x has 4 channels", num_groups=3),
]
