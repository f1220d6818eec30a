import itertools
import math

import numpy as np
import pytest

import ortops
from tests.support.findings import assert_findings
from tests.support.routes import ROUTES, assert_same, lower_quietly, open_session, parse, run
from tests.support.samples import (
    HALF_OR_SINGLE,
    NON_FINITE,
    Constant,
    Invalid,
    Sample,
    constant,
    normal,
    spoilt,
)

X, OTHER, GAMMA, BETA = normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(4), normal(4, seed=1)
WIDE = np.float32([[-200, -9, -3, -0.5, 0, 0.7, 3, 9, 100, 1000]])
ANGLES, SCORES = normal(1, 3, 4), normal(2, 1, 3, 4)
MASK = np.array([[0, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 0]], bool)


def case(name, op, inputs, formula, single=(), graph="", **attributes):
    """`formula` works in float64. The outputs listed in `single` stay float32."""

    def expected(*arrays):
        wide = [x if x is None or x.dtype == bool else x.astype(np.float64) for x in arrays]
        with np.errstate(over="ignore", invalid="ignore"):
            return [
                y.astype(np.float32 if i in single else arrays[0].dtype)
                for i, y in enumerate(formula(*wide))
            ]

    domain = "npu" * op.startswith("NPU")
    return Sample(
        name,
        op,
        inputs,
        attributes,
        domain,
        expected=expected,
        tolerance=3e-6,
        dtypes=HALF_OR_SINGLE,
        graph=graph,
    )


def rms(x, gamma, epsilon=1e-6):
    rstd = ((x * x).mean(tuple(range(-gamma.ndim, 0)), keepdims=True) + epsilon) ** -0.5
    return [x * rstd * gamma, rstd]


def deep(x, gx, beta, gamma):
    u = 0.25 * x + gx
    mean, rstd = u.mean(-1, keepdims=True), (u.var(-1, keepdims=True) + 1e-6) ** -0.5
    return [mean, rstd, (u - mean) * rstd * gamma + beta]


def group_norm(x, gamma=None, beta=None):
    groups = x.reshape(len(x), 2, math.prod(x.shape[1:]) // 2)
    mean, rstd = groups.mean(2), (groups.var(2) + 1e-5) ** -0.5
    z = ((groups - mean[..., None]) * rstd[..., None]).reshape(x.shape)
    z = z if gamma is None else z * gamma[:, None] + beta[:, None]
    return [z / (1 + np.exp(-z)), mean, rstd]


def erf_gelu(x):
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def tanh_gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def quick(x):
    return x / (1 + np.exp(-1.702 * x))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return [powers / powers.sum(-1, keepdims=True)]


def add_rms(a, b, gamma):
    return [*rms(a + b, gamma), a + b]


SAMPLES = [
    case(
        "last axis",
        "NPURmsNorm",
        [X, Constant(GAMMA)],
        lambda x, g: rms(x, g, 0.25),
        [1],
        "NPURmsNorm",
        epsilon=0.25,
    ),
    case("two axes, y alone", "NPURmsNorm", [X, Constant(OTHER[0])], lambda x, g: rms(x, g)[:1]),
    case("no rows", "NPURmsNorm", [X[:0], Constant(GAMMA)], rms, [1]),
    case("three inputs", "NPURmsNorm", [X, OTHER, Constant(GAMMA)], add_rms, [1]),
    case("sum", "NPUAddRmsNorm", [X, OTHER, Constant(GAMMA)], add_rms, [1]),
    case(
        "y last",
        "NPUDeepNorm",
        [X, OTHER, BETA, Constant(GAMMA)],
        deep,
        [0, 1],
        "NPUDeepNorm",
        alpha=0.25,
    ),
    case(
        "affine",
        "NPUGroupNormSilu",
        [normal(2, 4, 3), GAMMA, BETA],
        group_norm,
        graph="NPUGroupNormSilu",
        group=2,
    ),
    case("rank 2", "NPUGroupNormSilu", [normal(3, 6)], group_norm, num_groups=2),
    case("range", "NPUFastGelu", [WIDE], lambda x: [quick(x)]),
    Sample(
        "published",
        "NPUFastGelu",
        [np.float32([0.5991, 0.4094])],
        expected=[np.float32([0.4403, 0.2733])],
        tolerance=1e-4,
    ),
    case("erf", "NPUGeluV2", [WIDE], lambda x: [erf_gelu(x)]),
    case("tanh", "NPUGeluV2", [WIDE], lambda x: [tanh_gelu(x)], approximate="tanh"),
    case("range", "NPUMish", [WIDE], lambda x: [x * np.tanh(np.log1p(np.exp(x)))]),
    case(
        "defaults",
        "NPUGeGlu",
        [X],
        lambda x: [x[..., :2] * tanh_gelu(x[..., 2:]), tanh_gelu(x[..., 2:])],
        graph="NPUGeGlu",
    ),
    case(
        "left",
        "NPUGeglu",
        [X],
        lambda x: [x[1:] * erf_gelu(x[:1])],
        dim=0,
        approximate=0,
        activate_left=1,
    ),
    case("halves", "SliceTransGeluMul", [X], lambda x: [x[..., :2] * quick(x[..., 2:])]),
    case(
        "half",
        "NPURotaryMul",
        [X, ANGLES, GAMMA],
        lambda x, c, s: [x * c + x[..., [2, 3, 0, 1]] * [-1, -1, 1, 1] * s],
        graph="NPURotaryMul",
    ),
    case(
        "interleave",
        "NPURotaryMul",
        [X, ANGLES, OTHER],
        lambda x, c, s: [x * c + x[..., [1, 0, 3, 2]] * [-1, 1, -1, 1] * s],
        rotary_mode="interleave",
    ),
    case(
        "mask",
        "NPUScaledMaskedSoftmax",
        [SCORES, MASK],
        lambda x, m: softmax(np.where(m, -1e4, x / 2)),
        scale=0.5,
    ),
    case(
        "triangle",
        "NPUScaledMaskedSoftmax",
        [SCORES, MASK],
        lambda x, _: softmax(np.where(np.tri(3, 4), x, -1e4)),
        fixed_triu_mask=1,
    ),
]

INVALID = [
    Invalid("gamma", "NPURmsNorm", [X, constant([1], np.float32)], says=r"\[1\], expected \[4\]"),
    Invalid(
        "third output",
        "NPURmsNorm",
        [X, Constant(GAMMA)],
        output_count=3,
        says="3 outputs, expected 2",
    ),
    Invalid(
        "broadcast", "NPUAddRmsNorm", [X, ANGLES, Constant(GAMMA)], says=r"expected \[2, 3, 4\]"
    ),
    Invalid("beta", "NPUDeepNorm", [X, X, BETA[:1], Constant(GAMMA)], says=r"beta has shape \[1\]"),
    Invalid("no group", "NPUGroupNormSilu", [X], says="expected one count"),
    Invalid(
        "uneven",
        "NPUGroupNormSilu",
        [X],
        {"group": 2},
        says="3 channels, expected a multiple of group = 2",
    ),
    Invalid("integers", "NPUFastGelu", [np.int32([1])], says="int32, expected float32"),
    Invalid("double", "NPUMish", [np.float64([1])], says="float64, expected float32"),
    Invalid("mode", "NPUGeluV2", [X], {"approximate": "fast"}, says="approximate is 'fast'"),
    Invalid("odd", "NPUGeGlu", [X], {"dim": 1}, says="extent 3, expected a multiple of 2"),
    Invalid("odd", "SliceTransGeluMul", [X[..., :3]], says="extent 3"),
    Invalid("growth", "NPURotaryMul", [ANGLES, X, X], says="axis -3 of r1 is 2, expected 1$"),
    Invalid(
        "mode",
        "NPURotaryMul",
        [X, X, X],
        {"rotary_mode": "quarter"},
        says="rotary_mode is 'quarter'",
    ),
    Invalid(
        "growth",
        "NPUScaledMaskedSoftmax",
        [SCORES, np.stack([MASK] * 2)],
        says="mask is 2, expected 1$",
    ),
]


def sample(op, name):
    return next(each for each in SAMPLES if (each.op, each.name) == (op, name))


@pytest.mark.parametrize(
    ("op", "name", "opset", "fused"),
    [
        ("NPURmsNorm", "last axis", 23, "RMSNormalization"),
        ("NPUDeepNorm", "y last", 17, "LayerNormalization"),
        ("NPUGeluV2", "tanh", 20, "Gelu"),
        ("NPUMish", "range", 18, "Mish"),
    ],
)
def test_lowering_uses_the_fused_operator_where_the_opset_has_it(op, name, opset, fused):
    for version in (opset - 1, opset):
        lowered = ortops.lower(sample(op, name).model(version))
        assert (fused in [node.op_type for node in lowered.graph.node]) == (version == opset)


@pytest.mark.parametrize(
    "case",
    [each for each in SAMPLES if callable(each.expected) and each.name != "no rows"],
    ids=str,
)
def test_nan_and_infinity_go_where_the_plain_formula_puts_them(case):
    """`test_corners.py` holds the other routes against this one."""
    session, feeds = open_session("python", case.model()), case.feeds()
    floats = [name for name, x in feeds.items() if x.dtype.kind == "f" and x.size]
    for name, value, place in itertools.product(floats, NON_FINITE, (0, -1)):
        given = feeds | {name: spoilt(feeds[name], place, value)}
        inputs = [given.get(f"x{index}", x) for index, x in enumerate(case.arrays())]
        assert_same(session.run(None, given), case.expected(*inputs), case.tolerance)


def test_outputs_that_nobody_reads_cost_nothing():
    model = parse("g (float[2, 4] x, float[4] w) => (y) { y, rstd = npu.NPURmsNorm(x, w) }", 23)
    assert [node.op_type for node in lower_quietly(model).graph.node] == ["RMSNormalization"]


@pytest.mark.parametrize(
    ("op", "name", "expected"),
    [
        ("NPUAddRmsNorm", "sum", []),
        ("NPURmsNorm", "last axis", ["warning.*ignores epsilon = 0.25 and always uses 1e-06"]),
        ("NPURmsNorm", "three inputs", ["error.*NPUAddRmsNorm"]),
        ("NPUGeGlu", "defaults", ["error.*knows only NPUGeglu"]),
        (
            "NPUGeglu",
            "left",
            ["ignores dim = 0", "ignores approximate = 0", "ignores activate_left = 1"],
        ),
        ("NPURotaryMul", "interleave", ["ignores rotary_mode = interleave"]),
    ],
)
def test_mismatches_are_cann_findings(op, name, expected):
    assert_findings(ortops.check(sample(op, name).model(11), "cann"), *expected)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "op", ["SliceTransGeluMul", "npu.NPUGeGlu", "npu.NPUGeGlu <approximate = 0>"]
)
def test_an_infinity_passes_a_gate_that_is_all_but_shut(op, route):
    x = np.float32([[np.inf, -6], [np.inf, -20], [-np.inf, -200], [np.inf, 0], [np.inf, np.nan]])
    (y,) = run(route, parse(f"g (float[5, 2] x) => (y) {{ y = {op} (x) }}"), {"x": x})
    np.testing.assert_array_equal(y.ravel(), [-np.inf, -np.inf, np.inf, np.nan, np.nan])
