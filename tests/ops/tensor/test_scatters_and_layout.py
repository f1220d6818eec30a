import numpy as np
import pytest

import ortops
from tests.support.routes import ROUTES, assert_same, parse, run
from tests.support.samples import FLOATS, INTEGERS, Sample, counting, example, held, normal, refused

i32, i64 = np.int32, np.int64
X, PLACES = counting(2, 3, 4), i32([[0, 2, 1, 1], [2, 0, 0, 1]])
SIGNS = [5, 4, 3, 2, 0, -1, -2, 4, 3, 2, 1, -0.0, -1, -2]
TYPES = (*FLOATS, *INTEGERS, np.bool_)
RANGES = [i32([[0, 1, 5], [-2, 3, 0]]), i32([[3, 9, 6], [1, 4, 0]]), np.float32([50, 60])]


def moved(name, op, inputs, oracle, dtypes=TYPES, **attributes):
    """`oracle` only copies elements, so it works in every type."""
    domain = "npu" * op.startswith("NPU")
    return Sample(
        name, op, inputs, attributes, domain, expected=lambda *x: [oracle(*x)], dtypes=dtypes
    )


def assigned(x, places, values):
    y = x.copy()
    y[places] = values
    return y


def scattered(x, indices, updates):
    first, last = np.indices(indices.shape)
    return assigned(x, (first, indices, last), updates)


def repeated(capacity, axis):
    def oracle(x, repeats, pad):
        tail = np.broadcast_to(pad, x.shape).take([0] * capacity, axis)
        return np.concatenate([x.repeat(repeats, axis), tail], axis).take(range(capacity), axis)

    return oracle


def fill(x, start, end, value):
    y = x.copy()
    for r, b in np.ndindex(len(start), len(x)):
        y[b, ..., max(start[r, b], 0) : max(end[r, b], 0)] = value[r]
    return y


SAMPLES = [
    moved("middle", "NPUScatter", [X, PLACES, counting(2, 4, start=50)], scattered, dim=-2),
    example(
        "NPUScatterOP",
        [[[1.6279, 0.1226], [0.9041, 1.098]], i32([0, 1]), [-1.1993, -1.5247]],
        [[[-1.1993, 0.1226], [0.9041, -1.5247]]],
        dim=0,
    ),
    moved(
        "rows",
        "NPUScatterNdUpdate",
        [X, i32([[[1, 0]], [[0, 2]]]), counting(2, 1, 4, start=50)],
        lambda x, at, rows: assigned(x, (at[..., 0], at[..., 1]), rows),
    ),
    example(
        "NPUScatterNdUpdate",
        [[0, 0, 0], i64([[2], [0], [2]]), [np.nan, 1, np.nan]],
        [[1, 0, np.nan]],
        name="twice the same",
    ),
    moved(
        "matrix",
        "SparseToDense",
        [i64([[0, 2], [1, 0]]), i64([2, 3]), np.float32([4, 5]), np.float32([1])],
        lambda at, shape, values, rest: assigned(np.broadcast_to(rest, shape), tuple(at.T), values),
        validate_indices=1,
    ),
    example("SparseToDense", [i32([2, 0]), i32([4]), np.array(7, "f4"), [1]], [[7, 1, 7, 1]]),
    moved("rank 3", "NPUMaskedFillRange", [X, *RANGES], fill, TYPES[:-1], axis=2),
    example(
        "NPUMaskedFillRange",
        [[[0, 0], [0, 0], [0, 0]], i32([[0, 1]]), i32([[1, 2]]), [1]],
        [[[1, 0], [0, 1], [0, 0]]],
    ),
    example(
        "NPUMaskedFillRange", [[0, 0, 0], i32([[1]]), i32([[2]]), [7]], [[0, 7, 0]], name="vector"
    ),
    moved("turned", "NPUTranspose", [X], lambda x: x.transpose(2, 0, 1), perms=[-1, 0, 1]),
    moved(
        "wider",
        "NPUBroadcast",
        [counting(3, 1)],
        lambda x: np.broadcast_to(x, (2, 3, 4)),
        sizes=[2, 3, 4],
    ),
    moved("wide", "Triu", [X + 1], np.triu),
    moved(
        "padded",
        "RepeatWithPad",
        [X, np.int8([2, 0, 1]), np.float32([9])],
        repeated(5, 1),
        capacity=5,
        axis=-2,
    ),
    moved("cut", "RepeatWithPad", [X, np.array(3), np.float32([9])], repeated(4, 0), capacity=4),
    example("NPUSignBitsPack", [SIGNS], [np.uint8([[159], [15]])], size=2),
    held(
        "many",
        "NPUSignBitsPack",
        [normal(45)],
        lambda x: np.packbits(x >= 0, bitorder="little").reshape(3, 2),
        size=3,
    ),
    example(
        "NPUSignBitsUnpack",
        [np.uint8([159, 15])],
        [np.float16([[1, 1, 1, 1, 1, -1, -1, 1], [1, 1, 1, 1, -1, -1, -1, -1]])],
        size=2,
        dtype=1,
    ),
    Sample(
        "published",
        "NPUDtypeCast",
        [np.float32([0, 0.5, -1])],
        domain="npu",
        expected=[np.float16([0, 0.5, -1])],
        declares=True,
    ),
]

INVALID = [
    refused(
        "NPUScatter", [X, -PLACES, counting(2, 4)], "indices holds a value", in_run=True, dim=1
    ),
    refused("NPUScatter", [X, PLACES[:1], counting(1, 4)], r"expected \[2, 4\]", dim=1),
    refused("NPUScatterNdUpdate", [[0, 0], i32([[-1]]), [1]], "indices holds a value", in_run=True),
    refused("NPUScatterNdUpdate", [[0, 0], i32([[1], [1]]), [1, 2]], "a place twice", in_run=True),
    refused("NPUScatterNdUpdate", [X, i32([[1, 1]]), [[1]]], r"expected \[1, 4\]"),
    refused("SparseToDense", [i32([4]), i32([4]), [7], [1]], "indices holds a value", in_run=True),
    refused(
        "SparseToDense",
        [i32([2, 0]), i32([4]), [7, 7], [1]],
        "not rise",
        in_run=True,
        validate_indices=1,
    ),
    refused("NPUMaskedFillRange", [X, *RANGES], "sources disagree", axis=1),
    refused("NPUTranspose", [X], "each axis once", perms=[0, 0, 1]),
    refused("NPUBroadcast", [X], "axis -1 of x is 4", sizes=[2, 3, 5]),
    refused("Triu", [X], "diagonal is 1", diagonal=1),
    refused(
        "RepeatWithPad", [X, i32([1, -1]), [0]], "repeats holds a value", in_run=True, capacity=3
    ),
    refused("RepeatWithPad", [X, i32([1]), [0]], "capacity is 0"),
    refused("NPUSignBitsPack", [SIGNS], "x fills 2 bytes", size=3),
    refused("NPUSignBitsPack", [[np.nan]], "holds a NaN", in_run=True, size=1),
    refused("NPUSignBitsUnpack", [np.uint8([1])], "dtype is 10", size=1, dtype=10),
    refused("NPUDtypeCast", [X], "declare its output"),
]


@pytest.mark.parametrize("route", ROUTES)
def test_a_declared_cast_to_integers_truncates(route):
    model = parse("g (float[3] x) => (int32[3] y) { y = npu.NPUDtypeCast(x) }")
    assert_same(run(route, model, {"x": np.float32([0, 0.5, -1.5])}), [i32([0, 0, -1])])


def test_the_parser_lacks_the_earlier_name_of_the_scatter():
    model = parse("""g (float[2, 2] x, int32[2] i, float[2] u) => (float[2, 2] y) {
        y = npu.NPUScatterOP <dim = 0> (x, i, u) }""")
    assert [each.rule for each in ortops.check(model, target="cann")] == ["dialect-no-plugin"]
