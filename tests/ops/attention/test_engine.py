import numpy as np
import pytest

import ortops
from tests.support.routes import ROUTES, assert_same, parse, run
from tests.support.samples import constant, example, held, normal, refused, softmax

i32, i64 = np.int32, np.int64
MASK = i32([[1] * n + [0] * (32 - n) for n in (1, 20, 0, 32, 16)])
X, LENGTHS = normal(3, 4, 2), i32([2, 0, 3])
QKV = [normal(48, 128, seed=seed) for seed in range(3)]
TABLE = constant(np.zeros((16, 16)), np.float16)
ORDER = i64([np.random.default_rng(seed).permutation(27) for seed in range(2)])
TARGET = np.random.default_rng(2).integers(0, 9, (2, 27))
PLACES = i64([np.random.default_rng(seed).permutation(36) for seed in (3, 4)])
SMALL = [i64([[2, 0, 1]]), i64([[0, 0, 0]])]


def padded(x, lengths, batch, length, width):
    y = np.zeros((batch, length, width))
    for b, rows in enumerate(np.split(x, np.cumsum(lengths)[:-1])):
        y[b, : len(rows)] = rows
    return y


def packed_attention(q, k, v, lengths, *_):
    y, start = np.zeros(q.shape), 0
    for length in filter(None, lengths):
        rows, keys = slice(start, start + -(-length // 16) * 16), slice(start, start + length)
        for head in (slice(at, at + 64) for at in range(0, q.shape[1], 64)):
            y[rows, head] = softmax(q[rows, head] @ k[keys, head].T / 8) @ v[keys, head]
        start = rows.stop
    return y


def mix(q, k, v):
    weights = softmax(np.einsum("bsnd,btnd->bnst", q, k) / np.sqrt(q.shape[-1]))
    return np.einsum("bnst,btnd->bsnd", weights, v)


def merged(r):
    def oracle(a, b, order, target):
        sums, counts = np.zeros((len(a), 8, *b.shape[1:])), np.zeros((len(a), 8, b.shape[1]))
        sums[:, 0], counts[:, 0] = b, 1
        for n, i in np.ndindex(len(a), r):
            place = n, min(i // (r // 8), 7) if r >= 8 else 7, target[n, order[n, i]]
            sums[place] += a[n, order[n, i]]
            counts[place] += 1
        return [np.stack([a[n, order[n, r:]] for n in range(len(a))]), sums, np.float32(counts)]

    return oracle


def unmerged(x, index_a, index_b, order, target):
    y, kept = np.zeros((len(x), 36, x.shape[2])), x.shape[1] - index_b.shape[1]
    for n in range(len(x)):
        y[n, index_b[n]] = x[n, kept:]
        y[n, index_a[n, order[n, -kept:]]] = x[n, :kept]
        for source in order[n, :-kept]:
            y[n, index_a[n, source]] = x[n, kept + target[n, source]]
    return y


def ends(*numbers):
    return [np.array(number) for number in numbers]


TOKENS = [normal(2, 27, 3), normal(2, 9, 3), ORDER, TARGET]
UNMERGE = [normal(2, 18, 3), PLACES[:, :27], PLACES[:, 27:], ORDER, TARGET]
SAMPLES = [
    example("GenSeqLen", [MASK], [i32([16, 32, 0, 32, 16]), i32([1, 20, 0, 32, 16])]),
    held("ragged", "UnpadInput", [X, LENGTHS, i32([5])], lambda x, *_: np.r_[x[0, :2], x[2, :3]]),
    held("ragged", "PadInput", [normal(5, 2), LENGTHS, *ends(3, 4, 2)], padded),
    held("ragged", "FlashAttention", [*QKV, i32([3, 0, 17]), *ends(3), TABLE], packed_attention),
    held(
        "more keys",
        "UnpadFlashAttentionMix",
        [normal(2, 3, 5, 4), normal(2, 6, 5, 4), normal(2, 6, 5, 4, seed=1)],
        mix,
    ),
    held("random", "FindMax", [X], lambda x: [x.max(-1), x.argmax(-1)]),
    example(
        "FindMax",
        [[[1, 5, 2, 5], [np.inf, np.nan, 0, np.nan], [-np.inf] * 4]],
        [[5, np.nan, -np.inf], i64([1, 1, 0])],
    ),
    held("half", "TomeMerged", TOKENS, merged(18)),
    held("a quarter", "TomeMerged", TOKENS, merged(9), topRRate=0.25),
    example(
        "TomeMerged",
        [[[[1], [2], [3]]], [[[10]]], *SMALL],
        [
            [[[2]]],
            np.float32([10, 0, 0, 0, 0, 0, 0, 4]).reshape(1, 8, 1, 1),
            np.float32([1, 0, 0, 0, 0, 0, 0, 2]).reshape(1, 8, 1),
        ],
    ),
    held("random", "TomeUnmerge", UNMERGE, unmerged),
    example(
        "TomeUnmerged",
        [[[[7], [9]]], i64([[0, 1, 3]]), i64([[2]]), *SMALL],
        [[[[9], [7], [9], [9]]]],
    ),
]

INVALID = [
    refused("GenSeqLen", [i32([[1, 0, 1]])], "not ones and then zeros", in_run=True),
    refused(
        "UnpadInput", [X, i32([2, 0, 5]), i32([7])], "aligned holds a value that is", in_run=True
    ),
    refused("UnpadInput", [X, LENGTHS, i32([6])], "ntokens is not the sum", in_run=True),
    refused(
        "PadInput", [normal(4, 2), LENGTHS, *ends(3, 4, 2)], "not the number of rows", in_run=True
    ),
    refused(
        "FlashAttention", [*QKV, i32([3, 0, 16]), *ends(3), TABLE], "do not add up", in_run=True
    ),
    refused("FlashAttention", [*[normal(16, 96)] * 3, i32([3]), *ends(1)], "q has width 96"),
    refused("UnpadFlashAttentionMix", [normal(1, 2, 1, 2)] * 4, "found a mask"),
    refused("UnpadFlashAttentionMix", [normal(1, 2, 1, 2)] * 3, "output 1 is read", outputs=2),
    refused("FindMax", [normal(2, 0)], "extent 0, expected 1 or more"),
    refused("TomeMerged", TOKENS, "would merge 27 sources", topRRate=0.75),
    refused("TomeMerged", [*TOKENS[:3], TARGET + 1], "target holds a value", in_run=True),
    refused(
        "TomeUnmerge",
        [*UNMERGE[:2], PLACES[:, :9], *UNMERGE[3:]],
        "holds a value twice",
        in_run=True,
    ),
]


@pytest.mark.parametrize("route", ROUTES)
def test_scratch_outputs_that_nothing_reads_are_dropped(route):
    model = parse("""g (float[1, 2, 1, 4] x) => (float[1, 2, 1, 4] y) {
        y, a, b, c = UnpadFlashAttentionMix(x, x, x) }""")
    x = normal(1, 2, 1, 4)
    assert_same(run(route, model, {"x": x}), [np.float32(mix(x, x, x))], 1e-6)


def test_the_zoo_writes_the_factors_of_gemm_as_integers():
    model = parse("""g (float[2, 3] x) => (float[2] y) {
        z = Gemm<alpha = 1, beta = 1, transB = 1>(x, x)
        y = FindMax(z) }""")
    x = normal(2, 3)
    assert_same(run("lowered", model, {"x": x}), [(x @ x.T).max(1)], 1e-6)
    model.graph.node[0].attribute[0].i = 2  # The parser would drop that.
    with pytest.raises(ortops.OrtOpsError, match="alpha"):
        run("auto", model, {"x": x})
