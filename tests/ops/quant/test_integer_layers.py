import numpy as np
import pytest

from tests.support import integers
from tests.support.integers import int8
from tests.support.routes import ROUTES, assert_same, parse, run, stock
from tests.support.samples import Constant, Invalid, Sample, constant

X, W, BIAS = int8(2, 4, 5, 6), int8(6, 2, 3, 2), np.int32([2**31 - 1, -(2**31), 0, 7, -9, 10**6])
ROWS, COLUMNS = int8(2, 3, 7), int8(7, 6)
WINDOW = {
    "offset": -128.0,
    "strides": [2, 1],
    "dilations": [1, 2],
    "pads": [1, 0, 2, 1],
    "group": 2,
}


def layer(name, op, x, w, bias, attributes, graph="", **meaning):
    oracle = {"IntegerConv": integers.conv, "IntegerConvTranspose": integers.conv_transpose}[op]
    settings = {
        k: v for k, v in attributes.items() if k not in ("auto_pad", "output_shape")
    } | meaning
    inputs = [x, Constant(w), *([] if bias is None else [Constant(bias)])]
    return Sample(
        name,
        op,
        inputs,
        attributes,
        "ortops",
        expected=[oracle(x, w, bias, **settings)],
        graph=graph,
    )


def pool(name, **attributes):
    """The answer is stock ONNX Runtime's float pool."""
    settings = ", ".join(f"{k} = {v!r}".replace("'", '"') for k, v in attributes.items())
    model = parse(
        f"g (float[n, c, h, w] x) => (y) {{ y = AveragePool <{settings}> (x) }}", imports=""
    )
    expected = stock(model).run(None, {"x": X.astype(np.float32) - 5})
    return Sample(
        name,
        "IntegerAveragePool",
        [X],
        attributes | {"offset": 5.0},
        "ortops",
        expected=expected,
        tolerance=1e-6,
    )


def other(name, op, inputs, attributes, expected):
    return Sample(name, op, inputs, attributes, "ortops", expected=[expected])


PADS, WIDTHS = [0, 0, 1, 0, 0, 0, 2, 3], [(0, 0), (0, 0), (1, 2), (0, 3)]
TRANSPOSED = int8(4, 3, 3, 2)
SAMPLES = [
    layer("2-D", "IntegerConv", X, W, BIAS, WINDOW, "IntegerConv"),
    layer(
        "1-D", "IntegerConv", int8(1, 3, 9), int8(2, 3, 3), None, {"offset": 127.0, "pads": [2, 2]}
    ),
    layer(
        "3-D",
        "IntegerConv",
        int8(1, 2, 3, 4, 3),
        int8(2, 1, 2, 2, 2),
        BIAS[:2],
        {"offset": 5.0, "group": 2, "pads": [1] * 6},
    ),
    layer(
        "same",
        "IntegerConv",
        X,
        W,
        None,
        {"offset": 9.0, "group": 2, "strides": [3, 1], "auto_pad": "SAME_LOWER"},
        pads=[1, 1, 0, 0],
    ),
    layer("no images", "IntegerConv", X[:0], W, BIAS, WINDOW),
    layer("2-D", "IntegerConvTranspose", X, TRANSPOSED, BIAS, WINDOW | {"output_padding": [1, 0]}),
    layer(
        "1-D",
        "IntegerConvTranspose",
        int8(1, 3, 4),
        int8(3, 2, 4),
        None,
        {"offset": 3.0, "strides": [3]},
    ),
    layer(
        "same",
        "IntegerConvTranspose",
        X,
        TRANSPOSED,
        None,
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        pads=[0, 0, 1, 0],
    ),
    layer(
        "shape",
        "IntegerConvTranspose",
        X,
        TRANSPOSED,
        None,
        {"strides": [2, 2], "output_shape": [10, 13]},
        pads=[1, 0, 0, 0],
        output_padding=[0, 1],
    ),
    other(
        "batch",
        "IntegerMatMul",
        [ROWS, COLUMNS],
        {"offset": -128.0},
        integers.matmul(ROWS, COLUMNS, 0, -128),
    ),
    other(
        "vector", "IntegerMatMul", [ROWS[0, 0], COLUMNS], {}, integers.matmul(ROWS[0, 0], COLUMNS)
    ),
    other("no depth", "IntegerMatMul", [ROWS[..., :0], COLUMNS[:0]], {}, np.zeros((2, 3, 6), "i4")),
    other(
        "no depth", "IntegerGemm", [ROWS[0, :, :0], COLUMNS[:0], BIAS], {}, np.tile(BIAS, (3, 1))
    ),
    other(
        "bias",
        "IntegerGemm",
        [ROWS[0], COLUMNS, BIAS],
        {"offset": 127.0},
        integers.matmul(ROWS[0], COLUMNS, BIAS, 127),
    ),
    other(
        "transposed",
        "IntegerGemm",
        [ROWS[0].T, COLUMNS.T],
        {"transA": 1, "transB": 1},
        integers.matmul(ROWS[0], COLUMNS),
    ),
    other(
        "inputs",
        "IntegerPad",
        [X, constant(PADS), constant(0, np.float32)],
        {"offset": -7.0},
        np.pad(X, WIDTHS, constant_values=-7),
    ),
    other(
        "attributes",
        "IntegerPad",
        [X],
        {"pads": PADS, "mode": "reflect"},
        np.pad(X, WIDTHS, "reflect"),
    ),
    pool("pads left out", kernel_shape=[3, 2], pads=[1, 0, 1, 1], strides=[2, 1]),
    pool(
        "pads counted",
        kernel_shape=[2, 3],
        pads=[1, 1, 1, 1],
        strides=[2, 2],
        count_include_pad=1,
        ceil_mode=1,
    ),
    pool("ceiling", kernel_shape=[2, 3], pads=[0, 1, 0, 1], strides=[2, 2], ceil_mode=1),
    pool("same", kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
]


def invalid(name, op, inputs, says, **attributes):
    return Invalid(name, op, inputs, attributes, "ortops", says=says)


INVALID = [
    invalid("no channels", "IntegerAveragePool", [X[:, :0]], "has 0 channels", kernel_shape=[2, 2]),
    invalid(
        "endless pads",
        "IntegerAveragePool",
        [X],
        "the limit is 65536",
        kernel_shape=[2, 2**40],
        auto_pad="SAME_UPPER",
    ),
    invalid("channels", "IntegerConv", [X, Constant(W)], "depth of x is 4, expected 6", group=3),
    invalid(
        "float bias", "IntegerConv", [X, Constant(W), np.float32(BIAS)], "INT4 activations", group=2
    ),
    invalid(
        "fraction",
        "IntegerConv",
        [X, Constant(W)],
        "offset is 0.5, expected a whole int8",
        offset=0.5,
    ),
    invalid("bias", "IntegerConvTranspose", [X, Constant(TRANSPOSED), BIAS], r"expected \[3\]"),
    invalid("int32", "IntegerMatMul", [np.int32(ROWS), COLUMNS], "expected int8 or uint8 or int16"),
    invalid("depth", "IntegerMatMul", [ROWS, COLUMNS.T], "depth of x is 7, expected 6"),
    invalid("alpha", "IntegerGemm", [ROWS[0], COLUMNS], "alpha is 2.0", alpha=2.0),
    invalid(
        "bias",
        "IntegerGemm",
        [ROWS[0, :1], COLUMNS, np.tile(BIAS, (2, 1))],
        "bias is 2, expected 1$",
    ),
    invalid("value", "IntegerPad", [X, constant(PADS), np.float32([1])], "not 0"),
    invalid(
        "kernel",
        "IntegerAveragePool",
        [X],
        "longer than the padded image by 4",
        kernel_shape=[9, 1],
    ),
]


@pytest.mark.parametrize("route", ROUTES)
def test_pads_for_some_axes(route):
    """Not a sample, since `axes` needs the rank of `x`."""
    inputs = [X, constant([2, 0, 1, 3]), None, constant([-1, 1])]
    expected = np.pad(X, [(0, 0), (0, 3), (0, 0), (2, 1)], "edge")
    case = other("", "IntegerPad", inputs, {"mode": "edge"}, expected)
    assert_same(run(route, case.model(shapes="symbolic"), case.feeds()), [expected])
