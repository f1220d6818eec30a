import numpy as np

from tests.support.samples import EVERY_TYPE, Invalid, Sample, constant, counting


def valid(name, axis, x, count, expected, **rest):
    return Sample(
        name, "Split", [axis, x], {"num_split": count}, "ortops", expected=expected, **rest
    )


def invalid(name, axis, x, count, says, outputs=None):
    attributes = {"num_split": count}
    outputs = outputs or count
    return Invalid(name, "Split", [axis, x], attributes, "ortops", says=says, output_count=outputs)


X = counting(4, 6)
THIRDS, HALVES = [X[:, :2], X[:, 2:4], X[:, 4:]], [X[:2], X[2:]]

SAMPLES = [
    valid("constant axis", constant(1, np.int32), X, 3, THIRDS, dtypes=EVERY_TYPE, graph="Split"),
    valid("negative axis", constant([-2]), X, 2, HALVES),
    valid(
        "fed axis", np.array(-1, np.int32), X, 3, THIRDS, dtypes=EVERY_TYPE, graph="Split_fed_axis"
    ),
    valid("fed axis of shape [1]", np.array([0]), X, 2, HALVES),
    valid("one piece", constant(0), counting(10), 1, [counting(10)]),
    valid("empty axis", constant(0), counting(0, 3), 2, [counting(0, 3)] * 2),
    valid("empty, fed axis", np.array(1), counting(0, 4), 2, [counting(0, 2)] * 2),
]

INVALID = [
    invalid("uneven", constant(1), X, 4, "axis 1 of x has extent 6, expected a multiple of 4"),
    invalid("uneven, fed axis", np.array(1), X, 4, "axis 1 of x has extent 6, .*multiple of 4"),
    invalid("axis too large", constant(2), X, 2, "axis 2 is out of range for x of rank 2"),
    invalid("fed axis too small", np.array(-3), X, 2, "axis -3 is out of range for x of rank 2"),
    invalid("huge fed axis", np.array(2**40), X, 2, r"axis (1099511627776|\d+ or beyond) is out"),
    invalid("scalar", constant(0), counting(), 1, "rank 0"),
    invalid("two axes", constant([0, 1]), X, 2, "length of split_dim is 2, expected 1"),
    invalid("float axis", constant(1, np.float64), X, 2, "float64, expected int32 or int64"),
    invalid("no pieces", constant(0), X, 0, "num_split is 0, expected 1 or more", outputs=1),
    invalid("outputs", constant(0), X, 2**31, "found 2 outputs, expected num_split", outputs=2),
]
