import numpy as np
import pytest

from tests.support.routes import ROUTES, assert_same, parse, run
from tests.support.samples import FLOATS, example, held, normal, refused

OP, EDGES = "Bucketize", [-1.5, -0.5, 0.0, 0.0, 0.5, 1.0, 2.0, 2.5]
X = np.append(normal(40).round(1), np.float32([np.nan, np.inf, -np.inf, 2.5])).reshape(4, 11)

SAMPLES = [
    held(
        "random",
        OP,
        [X],
        lambda x: np.int32(np.searchsorted(EDGES, x, "right")),
        dtypes=FLOATS,
        boundaries=EDGES,
    ),
    example(OP, [np.int32([-5, 0, 7, 10])], [np.int32([0, 1, 1, 2])], boundaries=[0.0, 10.0]),
    example(
        OP, [np.int64([2**24 + 3])], [np.int32([0])], name="exact", boundaries=[float(2**24 + 4)]
    ),
    example(OP, [[1, np.nan]], [np.int32([0, 0])], name="no boundaries"),
]

INVALID = [refused(OP, [X], "has 0.0 after 1.0", boundaries=[1.0, 0.0])]


@pytest.mark.parametrize("route", ROUTES)
def test_the_zoo_declares_int64(route):
    model = parse("g (float[2] x) => (int64[2] y) { y = Bucketize<boundaries = [1.0]>(x) }", 11)
    assert_same(run(route, model, {"x": np.float32([0, 1])}), [np.int64([0, 1])])


@pytest.mark.parametrize("route", ROUTES)
def test_pytorch_traces_int64_and_declares_nothing(route):
    text = """g (float[2] x) => (float[2] y) { b = Bucketize<boundaries = [1.0]>(x)
        one = Constant <value = int64 {1}> () c = Add(b, one) y = Cast <to = 1> (c) }"""
    assert_same(run(route, parse(text, 11), {"x": np.float32([0, 1])}), [np.float32([1, 2])])
