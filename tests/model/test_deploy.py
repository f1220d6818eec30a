"""Whole deploy models, with the traits of the files that Huawei's quantisers write."""

import numpy as np
import pytest
from onnx import numpy_helper

import ortops
from tests.support import integers
from tests.support.findings import assert_findings
from tests.support.integers import int8, pack
from tests.support.routes import ROUTES, assert_same, lower_quietly, parse, run

every_route = pytest.mark.parametrize("route", ROUTES)
STEPS = np.float32([0.5, 0.25, 2, 1])
BIAS = np.int32([5, -70_000, 0, 2**30])


def deploy(x, body, offset=-128, outputs="acc, y", declared="", kind="float", **stored):
    """`x` is what AscendQuant should give. Nodes come in reverse, and the offset is an INT."""
    quant = f"[quant] q = AscendQuant <scale = 4.0, offset = {offset}, quant_bit = 8> (x)"
    shape = ["n", *x.shape[1:]]
    model = parse(
        f"g ({kind}[{', '.join(map(str, shape))}] x) => ({outputs}) {declared} {{ {quant} {body} }}",
        11,
        "",
    )
    nodes = list(model.graph.node)[::-1]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    stored.setdefault("s", pack(STEPS))
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in stored.items())
    floats = (x.astype(np.float32) - offset) / 4
    return model, {"x": floats.astype(np.float16) if kind == "float16" else floats}


def scaled(acc, axis):
    return np.moveaxis(np.moveaxis(acc, axis, -1).astype(np.float32) * STEPS, -1, axis)


X, W, ROWS, COLUMNS = int8(2, 4, 4, 4), int8(4, 2, 3, 3), int8(2, 4, 6), int8(6, 4)
PADDED = np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 1)], constant_values=-128)
WINDOW = {"pads": [1, 1, 1, 1], "group": 2}
CHAINS = {
    "Conv": (
        X,
        "acc = Conv <pads = [1, 1, 1, 1], group = 2> (q, w, b)",
        W,
        integers.conv(X, W, BIAS, -128, **WINDOW),
        1,
    ),
    "ConvTranspose": (
        X,
        "acc = ConvTranspose <pads = [1, 1, 1, 1], group = 2> (q, w, b)",
        W,
        integers.conv_transpose(X, W, BIAS, -128, **WINDOW),
        1,
    ),
    "Pad and Conv": (
        X,
        "p = Pad(q, pads) acc = Conv <group = 2> (p, w)",
        W,
        integers.conv(PADDED, W, None, -128, group=2),
        1,
    ),
    "Gemm": (
        ROWS[0],
        "acc = Gemm <alpha = 1.0> (q, w, b)",
        COLUMNS,
        integers.matmul(ROWS[0], COLUMNS, BIAS, -128),
        -1,
    ),
    "MatMul": (
        X,
        "t = Transpose(w) acc = MatMul(q, t)",
        COLUMNS[:4].T,
        integers.matmul(X, COLUMNS[:4], 0, -128),
        -1,
    ),
    "MatMul and Add": (
        ROWS,
        "m = MatMul(q, w) acc = Add(m, b)",
        COLUMNS,
        integers.matmul(ROWS, COLUMNS, BIAS, -128),
        -1,
    ),
    "Pad and AveragePool": (
        X,
        "p = Pad(q, pads) acc = AveragePool <kernel_shape = [2, 2], strides = [3, 3]> (p)",
        W,
        np.float32(
            [[PADDED[..., i : i + 2, j : j + 2].mean((2, 3)) + 128 for j in (0, 3)] for i in (0, 3)]
        ).transpose(2, 3, 0, 1),
        1,
    ),
}


@every_route
@pytest.mark.parametrize("chain", CHAINS)
def test_each_chain_is_exact_and_keeps_its_tensors(chain, route):
    x, layer, w, acc, axis = CHAINS[chain]
    model, feeds = deploy(
        x,
        f"{layer} y = AscendDequant(acc, s)",
        outputs="float[] q, acc, y",
        w=w,
        b=BIAS,
        pads=np.array([0, 0, 1, 0, 0, 0, 0, 1]),
    )
    assert_same(run(route, model, feeds), [x, acc, scaled(acc, axis)])


@every_route
@pytest.mark.parametrize(
    ("value", "weight", "offset"),
    [(127, -128, -128), (127, 127, -128), (-128, -128, 127), (-128, 127, 0)],
)
@pytest.mark.parametrize("layer", ["Conv", "ConvTranspose", "MatMul"])
def test_extreme_values_neither_saturate_nor_round(route, layer, value, weight, offset):
    depth, tail = 4099, () if layer == "MatMul" else (1, 1)
    w = np.full((4, depth, *tail) if layer == "Conv" else (depth, 4, *tail), weight, np.int8)
    w[0] //= 3
    x = np.full((2, depth, *tail), value, np.int8)
    model, feeds = deploy(x, f"acc = {layer}(q, w) y = AscendDequant(acc, s)", offset, w=w)
    sums = w.sum(1 if layer == "Conv" else 0, dtype=np.int64) * (value - offset)
    assert abs(sums).max() > 2**24
    assert_same(run(route, model, feeds)[:1], [np.stack([sums] * 2).astype(np.int32)])


@every_route
def test_one_quantiser_feeds_several_layers_and_stale_types_are_dropped(route):
    body = """a = Conv <pads = [1, 1, 1, 1], group = 2> (q, w, b) u = AscendDequant(a, s)
        m = MatMul(q, v) t = AscendDequant(m, s)
        f = AscendAntiQuant <scale = 0.25, offset = 5.0> (q) y = Sum(u, t, f)"""
    declared = "<float[n, 4, 4, 4] q, float[n, 4, 4, 4] a, float[n, 4, 4, 4] m>"
    model, feeds = deploy(X, body, 5, "y", declared, w=W, v=COLUMNS[:4], b=BIAS)
    expected = (
        scaled(integers.conv(X, W, BIAS, 5, **WINDOW), 1)
        + scaled(integers.matmul(X, COLUMNS[:4], 0, 5), -1)
        + feeds["x"]
    )
    assert_same(run(route, model, feeds), [expected], 1e-6)
    assert {"q", "a", "m"} <= {
        name for node in lower_quietly(model).graph.node for name in node.output
    }
    assert ortops.infer_ranges(model, {"x": [(1, 8), 4, 4, 4]})["a"][0] == (1, 8)
    assert "Conv" in [node.op_type for node in ortops.infer_shapes(model).graph.node]
    assert [each for each in ortops.check(model) if each.severity == "error"] == []
    findings = ortops.check(model, "cann", input_shape="x:-1,4,4,4")
    assert_findings(findings, "warning.*'quant'.*'offset' is INT")


@every_route
@pytest.mark.parametrize("attributes", ["", "<dtype = 0>"])
@pytest.mark.parametrize(
    ("kind", "tail", "outputs"),
    [
        ("float16", "Relu(d)", "y"),
        ("float", "Relu(d)", "float16[n, 4] y"),
        ("float", "Max(d, zero)", "y"),
    ],
)
def test_a_float16_model_gets_float16(route, attributes, kind, tail, outputs):
    body = f"acc = MatMul(q, w) d = AscendDequant {attributes} (acc, s) y = {tail}"
    model, feeds = deploy(
        ROWS[0], body, 3, outputs, kind=kind, w=COLUMNS, s=pack([0.01]), zero=np.float16([0])
    )
    expected = integers.matmul(ROWS[0], COLUMNS, 0, 3).astype(np.float32) * np.float32(0.01)
    assert_same(run(route, model, feeds), [np.maximum(expected, 0).astype(np.float16)])


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (
            "[it] acc = MatMul(q, q) y = AscendDequant(acc, s)",
            "only AscendQuant on the first input",
        ),
        (
            "o = NPUAscendQuantV2(x, one, one) [it] acc = MatMul(o, w) y = AscendDequant(acc, s)",
            "unknown",
        ),
    ],
)
def test_what_the_sources_leave_open_is_refused_by_name(body, says):
    model, feeds = deploy(COLUMNS[:4], body, w=COLUMNS[:4], one=np.float32([1]))
    for route in ("auto", "python", "lowered"):
        with pytest.raises(ortops.OrtOpsError, match=f"'it'.*{says}"):
            run(route, model, feeds)


def test_a_pad_that_leads_to_no_layer_is_an_ordinary_one():
    model = parse(
        """g (float[2] x) => (y) <float[1] scale = {0.5}, int64[2] pads = {1, 0}> {
        q = npu.NPUQuantize <dtype = 4> (x, scale) y = Pad(q, pads) }"""
    )
    assert run("auto", model, {"x": np.float32([1, 100])})[0].tolist() == [0, 2, 200]


@every_route
def test_a_pad_with_axes(route):
    model = parse(
        """g (float[1, 2] x) => (y) <int64[2] pads = {1, 2}, int64[1] axes = {-1}> {
        q = AscendQuant <scale = 1.0, offset = -3.0> (x) y = Pad(q, pads, "", axes) }"""
    )
    assert run(route, model, {"x": np.float32([[4, 5]])})[0].tolist() == [[-3, 1, 2, -3, -3]]


@pytest.mark.parametrize("route", ["auto", "graph", "python"])
def test_a_pool_that_would_need_negative_pads_is_refused(route):
    model = parse(
        """g (int8[1, 1, n] x) => (y) { y = ortops.IntegerAveragePool
        <kernel_shape = [2], strides = [5], auto_pad = "SAME_UPPER", offset = 0.0> (x) }"""
    )
    assert run(route, model, {"x": np.int8([[[1, 3]]])})[0].tolist() == [[[2]]]
    with pytest.raises(ortops.OrtOpsError, match="negative pads"):
        run(route, model, {"x": np.int8([[[1, 3, 9, 9, 9]]])})
