import itertools

import numpy as np
import pytest

import ortops
from tests.support.detection import deformable_conv
from tests.support.findings import assert_findings
from tests.support.routes import ROUTES, assert_same, open_session, parse, run
from tests.support.samples import (
    HALF_OR_SINGLE,
    NON_FINITE,
    Invalid,
    Sample,
    constant,
    normal,
    spoilt,
)

X, WEIGHT, BIAS, OFFSETS = (
    normal(2, 4, 5, 4),
    normal(6, 4, 3, 2),
    normal(6),
    2 * normal(2, 18, 5, 5),
)
WHOLE = np.round(OFFSETS)
WHOLE[:, 3, 2] = 1e20
ZOO = {
    "strides": [1],
    "pads": [1],
    "groups": 1,
    "defomable_groups": 2,
    "bias": 0,
    "im2col_step": 32,
}
NPU = {
    "strides": [1, 1, 2, 1],
    "paddings": [2, 0, 0, 1],
    "dilations": [1, 1, 1, 2],
    "groups": 2,
    "deformable_groups": 4,
}


def zoo(name, inputs, **rest):
    def expected(x, weight, offsets, bias=None):
        return [deformable_conv(x, weight, offsets, bias, (1, 1), (1, 1))]

    attributes = ZOO | {"modulated": int(inputs[2].shape[1] == 18)}
    return Sample(
        name, "DeformableConv2D", inputs, attributes, expected=expected, tolerance=2e-5, **rest
    )


def npu(x, weight, offsets, _):
    return [
        deformable_conv(x, weight, offsets, None, (2, 1), (2, 0), (1, 2), 2, 4),
        np.zeros((), np.float32),
    ]


SAMPLES = [
    zoo("zoo", [X, WEIGHT, OFFSETS, BIAS], dtypes=HALF_OR_SINGLE, graph="DeformableConv2D"),
    zoo("on pixels and far outside", [X, WEIGHT, WHOLE]),
    zoo("not modulated", [X, WEIGHT, OFFSETS[:, :12]]),
    zoo("no images", [X[:0], WEIGHT, OFFSETS[:0]]),
    Sample(
        "groups",
        "NPUDeformableConv2d",
        [X, normal(6, 2, 3, 2), normal(2, 72, 3, 3), constant([], np.float32)],
        NPU | {"kernel_sizes": [3, 2]},
        "npu",
        expected=npu,
        tolerance=2e-5,
        dtypes=HALF_OR_SINGLE,
    ),
]


def invalid(name, inputs, says, **changes):
    return Invalid(name, "DeformableConv2D", inputs, ZOO | changes, says=says)


INVALID = [
    invalid("offsets", [X, WEIGHT, OFFSETS[..., 1:]], r"expected \[2, 18, 5, 5\]"),
    invalid("lists", [X, WEIGHT, OFFSETS], "expected 1 or 2 entries", pads=[1, 1, 1, 1]),
    invalid("groups", [X, WEIGHT, OFFSETS], "count of x is 4, expected 8", groups=2),
    invalid(
        "deformable groups",
        [X, WEIGHT, OFFSETS],
        "multiple of deformable_groups = 3",
        deformable_groups=3,
    ),
    invalid("bias", [X, WEIGHT, OFFSETS, BIAS[1:]], r"expected \[6\]"),
    Invalid(
        "strides",
        "NPUDeformableConv2d",
        [X, WEIGHT, OFFSETS],
        NPU | {"strides": [1, 2, 2, 1]},
        says="1, 1, h, w",
    ),
]


@pytest.mark.parametrize("route", ROUTES)
def test_raising_the_opset_leaves_the_other_nodes_their_meaning(route):
    body = """c = DeformableConv2D <strides = [1], pads = [1]> (x, w, o) s = Softmax(c)
        r = ReduceSum <axes = [2]> (s) y = Squeeze <axes = [2]> (r)"""
    model = parse(
        f"g (float[n, 4, 5, 4] x, float[6, 4, 3, 2] w, float[n, 18, 5, 5] o) => (y) {{ {body} }}",
        11,
    )
    powers = np.exp(deformable_conv(X, WEIGHT, OFFSETS, None, (1, 1), (1, 1)))
    expected = (powers / powers.sum((1, 2, 3), keepdims=True)).sum(2)
    assert_same(run(route, model, {"x": X, "w": WEIGHT, "o": OFFSETS}), [expected], 2e-5)


def test_cann_findings():
    model = Invalid(
        "",
        "DeformableConv2D",
        [X, WEIGHT, OFFSETS[:, :12]],
        {"strides": [1], "pads": [1], "modulated": 0},
        says="",
    ).model(11)
    assert_findings(ortops.check(model, "cann"), "error.*modulated = 0", "error.*without groups")
    assert "did you mean deformable_groups" in str(ortops.check(SAMPLES[0].model(11), "cann"))


@pytest.mark.parametrize("sample", [SAMPLES[0], SAMPLES[1], SAMPLES[-1]], ids=str)
@np.errstate(invalid="ignore")
def test_a_cell_that_is_not_finite_reaches_only_the_samples_that_read_it(sample):
    """Among the offsets are some far outside, some right on a pixel, and masks of 0."""
    sessions = [open_session(route, sample.model()) for route in ROUTES]
    for place, value in zip((0, [20, 29], -1, slice(None)), itertools.cycle(NON_FINITE)):
        x = spoilt(X, place, value)
        expected = sample.expected(x, *sample.arrays()[1:])
        for session in sessions:
            assert_same(session.run(None, sample.feeds() | {"x0": x}), expected, sample.tolerance)
