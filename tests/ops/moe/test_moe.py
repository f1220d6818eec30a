import numpy as np

from tests.support.samples import Constant, constant, example, held, normal, refused, softmax

i32 = np.int32
GATE, INIT, COUNT = "NPUMoeGatingTopKSoftmax", "NPUMoeInitRouting", "NPUMoeComputeExpertTokens"
V1, V2 = "NPUMoeFinalizeRouting", "NPUMoeFinalizeRoutingV2"
RNG = np.random.default_rng(0)
EXPERTS, ORDER = i32(RNG.integers(0, 4, (5, 2))), i32(RNG.permutation(10))
ROWS, SKIP, OTHER, BIAS, SCALES = (
    normal(*shape, seed=seed)
    for seed, shape in enumerate([(10, 3), (5, 3), (5, 3), (4, 3), (5, 2)])
)
DROPPED = np.where(ORDER % 3, ORDER, -1)


def gate(x, finished=None):
    p = softmax(x).reshape(-1, x.shape[-1])
    experts = np.argsort(-p, kind="stable")[:, :2]
    y = np.take_along_axis(p, experts, 1)
    if finished is not None:
        experts[finished.ravel()] = x.shape[-1]
    rows = np.arange(2 * len(p)).reshape(2, -1).T
    return [each.reshape(*x.shape[:-1], 2) for each in (y, i32(experts), i32(rows))]


def init(x, row_idx, expert_idx):
    order = np.argsort(expert_idx.ravel(), kind="stable")
    rows = row_idx.ravel()[order]
    return [x[rows % len(x)], i32(np.argsort(rows)), expert_idx.ravel()[order]]


def combined(rows, places, skip1=0, skip2=0, bias=None, scales=None, experts=None, mode=0):
    rows, count = rows.reshape(-1, rows.shape[-1]), 1 if scales is None else scales.shape[1]
    y = np.zeros((len(places) // count, rows.shape[1])) + skip1 + skip2
    for i, k in np.ndindex(len(y), count):
        if (p := places[i * count + k if mode > 1 else k * len(y) + i]) >= 0:
            term = rows[p] + (0 if bias is None else bias[experts[i, k]])
            y[i] += term * (1 if scales is None else scales[i, k])
    return y


def first_form(rows, skip1, skip2, bias, scales, places, experts):
    return combined(rows, places, skip1, skip2 if skip2.size else 0, bias, scales, experts)


ALL = [SKIP, OTHER, BIAS, SCALES, EXPERTS]
STAND_INS = [*[Constant(np.zeros((2, 5), np.float32))] * 2, Constant(np.zeros((1, 5), np.float32))]
STAND_INS += [Constant(np.ones((2, 1), np.float32)), constant(np.zeros((2, 1)), i32)]

SAMPLES = [
    held("ties", GATE, [normal(5, 4).round()], gate, k=2),
    held("rank 3", GATE, [normal(2, 3, 4), normal(2, 3) > 0], gate, k=2),
    example(
        GATE,
        [np.log(np.float32([[1, 4, 3], [2, 1, 1]])), np.array([False, True])],
        [[[0.5, 0.375], [0.5, 0.25]], i32([[1, 2], [3, 3]]), i32([[0, 2], [1, 3]])],
        k=2,
    ),
    held("all", INIT, [SKIP, ORDER.reshape(5, 2), EXPERTS], init, active_num=99),
    example(
        INIT,
        [[[10], [20], [30]], i32([[0, 3], [1, 4], [2, 5]]), i32([[1, 2], [0, 1], [2, 0]])],
        [[[20], [30], [10], [20]], i32([2, 0, 5, 4, 3, 1]), i32([0, 0, 1, 1, 2, 2])],
        active_num=2,
    ),
    example(COUNT, [i32([1, 1, 3, 3, 3, 5])], [i32([0, 2, 2, 5, 5])], num_experts=5),
    example(COUNT, [i32([])], [i32([0, 0])], name="no tokens", num_experts=2),
    held("all", V1, [ROWS, *ALL[:4], ORDER, EXPERTS], first_form),
    held(
        "one skip", V1, [ROWS, SKIP, constant([], "f4"), BIAS, SCALES, ORDER, EXPERTS], first_form
    ),
    held("all", V2, [ROWS, ORDER, *ALL], combined),
    held("bare", V2, [ROWS, ORDER], combined),
    held(
        "dropped, by token",
        V2,
        [ROWS.reshape(2, 5, 3), DROPPED, *ALL],
        lambda *x: combined(*x, mode=3),
        drop_pad_mode=3,
    ),
    held(
        "stand-ins",
        V2,
        [ROWS.reshape(2, 5, 3), DROPPED, *STAND_INS],
        lambda *x: combined(*x[:2]),
        drop_pad_mode=1,
    ),
    held(
        "a stand-in bias meets real experts",
        V2,
        [ROWS, ORDER, None, None, Constant(np.zeros((1, 3), "f4")), SCALES, EXPERTS],
        lambda *x: combined(*x[:2], scales=x[5]),
    ),
]

INVALID = [
    refused(GATE, [SKIP], "k is 4, expected 1 to 3", k=4),
    refused(
        INIT, [SKIP, EXPERTS, EXPERTS], "row_idx holds a value twice", in_run=True, active_num=5
    ),
    refused(COUNT, [i32([1, 0])], "must rise", in_run=True, num_experts=2),
    refused(COUNT, [i32([0, 2**30])], "num_experts or less", in_run=True, num_experts=2),
    refused(V1, [ROWS, *ALL[:4], DROPPED, EXPERTS], "row_idx holds a value", in_run=True),
    refused(V2, [ROWS, DROPPED], "row_idx holds a value", in_run=True),
    refused(V2, [ROWS, ORDER, SKIP], "skip1 does not have a row for each token", in_run=True),
    refused(V2, [ROWS, ORDER, None, None, BIAS], "bias needs expert_idx", in_run=True),
    refused(V2, [ROWS, ORDER, *ALL[:4], EXPERTS + 1], "expert_idx holds a value", in_run=True),
]
