import numpy as np
import pytest

from tests.support.routes import assert_same, run
from tests.support.samples import EVERY_TYPE, Invalid, Sample, counting

X = counting(3, 4, 5)
MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def encoded(index):
    """The attributes for a NumPy index."""
    attributes = {"begins": [], "ends": [], "strides": []} | dict.fromkeys(MASKS, 0)
    for bit, item in enumerate(index):
        cut = item if isinstance(item, slice) else slice(item if isinstance(item, int) else 9, 9)
        flags = (
            cut.start is None,
            cut.stop is None,
            item is ...,
            item is None,
            isinstance(item, int),
        )
        for mask, flag in zip(MASKS, flags, strict=True):
            attributes[mask] |= flag << bit
        for name, value in zip(
            ("begins", "ends", "strides"),
            (cut.start or 0, cut.stop or 0, cut.step or 1),
            strict=True,
        ):
            attributes[name].append(value)
    return attributes


def indexing(name, index, **rest):
    return Sample(
        name, "NPUIndexing", [X], encoded(index), "npu", expected=[np.asarray(X[index])], **rest
    )


def one_hot(name, indices, expected, **attributes):
    return Sample(name, "NPUOneHot", [indices], attributes, "npu", expected=[np.float32(expected)])


SAMPLES = [
    indexing("everything", np.s_[1:, None, ..., -1, ::-2], dtypes=EVERY_TYPE, graph="NPUIndexing"),
    indexing("identity", ()),
    indexing("scalar", (2, -4, 0)),
    indexing("backward from before the start", np.s_[-9::-1, 9:-9:-1, :99:2]),
    Sample(
        "identity", "NPUFormatCast", [X], {"acl_format": 29}, "npu", expected=[X], dtypes=EVERY_TYPE
    ),
    one_hot("published", np.array([5, 3, 2, 1]), np.eye(6)[[5, 3, 2, 1], :5], depth=5),
    one_hot(
        "axis 0",
        np.int32([[1, -1]]),
        [[[-2, -2]], [[7, -2]]],
        depth=2,
        num_classes=0,
        on_value=7,
        off_value=-2,
    ),
    one_hot("floats", np.float16([[0.9], [1]]), [[[1]], [[0]]], depth=1, num_classes=1),
]

INVALID = [
    Invalid(
        "index",
        "NPUIndexing",
        [X],
        encoded((..., 5)),
        says="index 5 is out of range for the extent 5",
    ),
    Invalid(
        "too many",
        "NPUIndexing",
        [X],
        encoded((0, ..., 0, 0, 0)),
        says="4 indices, but x has rank 3",
    ),
    Invalid("ellipses", "NPUIndexing", [X], encoded((..., ...)), says="2 ellipses"),
    Invalid(
        "stride", "NPUIndexing", [X], encoded((slice(1),)) | {"strides": [0]}, says="stride 0 is 0"
    ),
    Invalid("inputs", "NPUFormatCast", [X, X], says="found 2 inputs, expected 1"),
    Invalid(
        "axis",
        "NPUOneHot",
        [np.array([1])],
        {"depth": 2, "num_classes": 2},
        says="is 2, expected -1 to 1",
    ),
    Invalid("depth", "NPUOneHot", [np.array([1])], {"depth": -1}, says="depth is -1"),
]


@pytest.mark.parametrize("seed", range(60))
def test_random_indices_against_numpy(seed):
    rng = np.random.default_rng(seed)

    def item():
        start, stop = (None if rng.random() < 0.3 else int(rng.integers(-7, 7)) for _ in range(2))
        return (
            int(rng.integers(-3, 3))
            if rng.random() < 0.25
            else slice(start, stop, int(rng.choice([1, 2, -1, -3])))
        )

    index = [item() for _ in range(rng.integers(4))]
    for extra in (..., None, None)[: rng.integers(4)]:
        index.insert(rng.integers(len(index) + 1), extra)
    case = indexing("", tuple(index))
    for route in ("graph", "python"):
        model = case.model(11, ("static", "symbolic", "unranked")[seed % 3])
        assert_same(run(route, model, case.feeds()), case.outputs())
