"""Deploy models whose layers take other operands than int8."""

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import ortops
from tests.support import integers
from tests.support.findings import assert_findings
from tests.support.integers import int8, nibbles, pack
from tests.support.routes import ROUTES, assert_same, lower_quietly, parse, run

WINDOW = {"pads": [1, 1, 1, 1], "group": 2}
SETTINGS = "<pads = [1, 1, 1, 1], group = 2>"
# The node, the shapes of x and of the weights, the axis that is summed, and the oracle.
LAYERS = {
    "Conv": (f"Conv {SETTINGS}", (2, 4, 3, 3), (4, 2, 3, 3), 1, integers.conv),
    "ConvTranspose": (
        f"ConvTranspose {SETTINGS}",
        (2, 4, 3, 3),
        (4, 2, 3, 3),
        0,
        integers.conv_transpose,
    ),
    "MatMul": ("MatMul", (2, 3, 6), (6, 4), 0, integers.matmul),
    "Gemm": ("Gemm", (3, 6), (6, 4), 0, integers.matmul),
}
every_layer = pytest.mark.parametrize("layer", LAYERS)


def model_of(body, shape, outputs="acc", **stored):
    dims = ", ".join(map(str, ["n", *shape[1:]]))
    model = parse(f"g (float[{dims}] x) => ({outputs}) {{ {body} }}", 11, "")
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in stored.items())
    return model


def check(layer, q, offset, stored, meant, marks="", routes=ROUTES):
    node, shape, _, _, oracle = LAYERS[layer]
    body = f"q = AscendQuant <scale = 1.0, offset = {offset}.0 {marks}> (x) acc = {node} (q, w)"
    expected = oracle(q, meant, offset=offset, **WINDOW if "Conv" in layer else {})
    for route in routes:
        found = run(route, model_of(body, shape, "q, acc", w=stored), {"x": np.float32(q) - offset})
        assert_same(found, [q, expected])


@every_layer
@pytest.mark.parametrize("offset", [-32768, 2437])
def test_int16_activations(layer, offset):
    _, shape, kernel, _, _ = LAYERS[layer]
    q = np.int16(int8(*shape)) * 256 + np.uint8(int8(*shape, seed=1))
    check(layer, q, offset, int8(*kernel), int8(*kernel), ', dst_type = "INT16"')


@every_layer
def test_int4_weights_packed_or_in_their_own_type(layer):
    _, shape, kernel, axis, _ = LAYERS[layer]
    weights = int8(*kernel) // 16
    check(layer, int8(*shape), -13, nibbles(weights, axis), weights)
    check(layer, int8(*shape), -13, weights.astype(ml_dtypes.int4), weights)


def test_a_depth_that_only_the_run_knows_does_not_pass_for_int4():
    body = "q = AscendQuant <scale = 1.0> (x) acc = MatMul(q, w)"
    model = model_of(body, (2, "depth"), w=int8(3, 4))
    for route in ("auto", "python"):
        with pytest.raises(ortops.OrtOpsError, match="is 6, expected 3; for INT4 weights it must"):
            run(route, model, {"x": np.ones((2, 6), np.float32)})


@every_layer
def test_unsigned_activations_and_weights(layer):
    _, shape, kernel, _, _ = LAYERS[layer]
    q, weights = np.uint8(int8(*shape)), int8(*kernel)
    check(layer, q, 139, weights, weights, ", quant_bit = 8")
    with pytest.warns(ortops.OrtOpsWarning, match="zero points out of the file"):
        check(layer, q, 0, np.uint8(np.int16(weights) + 128), weights, ", quant_bit = 8")


@pytest.mark.parametrize(
    ("name", "first_offset", "most"),
    [("a", 139, 255), ("a", 100, 127), ("a_quant_quant", 100, 255), ("a_quant_quant", -3, 127)],
)
def test_what_shows_that_a_whole_model_is_unsigned(name, first_offset, most):
    body = f"""p = AscendQuant <scale = 1.0, offset = {first_offset}.0, quant_bit = 8> (x)
        first = MatMul(p, w) r = Relu(x)
        [{name}] q = AscendQuant <scale = 1.0, offset = 0.0, quant_bit = 8> (r) acc = MatMul(q, w)"""
    model = model_of(body, (1, 1), "acc, first", w=np.int8([[1]]))
    assert run("auto", model, {"x": np.float32([[999]])})[0].item() == most
    expected = ["calibrated for uint8"] * 2 * (most == 255)
    assert_findings(ortops.check(model, target="cann"), "open shape", *expected)


@pytest.mark.parametrize("route", ROUTES)
def test_a_requantiser_hands_its_offset_to_the_next_layer(route):
    body = """q = AscendQuant <scale = 1.0> (x) first = Conv(q, w)
        p = AscendRequant(first, s) acc = Conv <pads = [1, 1, 1, 1]> (p, w)"""
    x, weights, steps = int8(2, 3, 3, 3), int8(3, 3, 1, 1), np.float32([2**-8, 2**-9, 2**-7])
    model = model_of(body, x.shape, w=weights, s=pack(steps, 1 << 46 | (512 - 7) << 37))
    between = (np.rint(integers.conv(x, weights) * steps[:, None, None]) - 7).clip(-128, 127)
    expected = integers.conv(between, weights, offset=-7, pads=[1] * 4)
    assert_same(run(route, model, {"x": np.float32(x)}), [expected])


def test_int4_weights_keep_the_opset_and_are_ranked():
    weights, x = int8(6, 4) // 16, {"x": np.float32(int8(3, 6))}
    body = "q = AscendQuant <scale = 1.0> (x) [dense] acc = MatMul(q, w) y = AscendDequant(acc, s)"
    exact = model_of("[dense] y = MatMul(x, w)", (3, 6), "y", w=np.float32(weights) / 8)
    for stored in (nibbles(weights, 0), weights.astype(ml_dtypes.int4)):
        deploy = model_of(body, (3, 6), "y", w=stored, s=pack([1 / 8]))
        assert lower_quietly(deploy).opset_import[0].version == 11
        (row,) = ortops.rank_layers(exact, deploy, [x])
        assert (row.node, row.error, row.wraps) == ("dense", 0, False)


def test_a_second_activation_is_neither_packed_nor_unsigned_weights():
    body = """p = AscendQuant <scale = 1.0, offset = {}, quant_bit = 8> (x)
        q = AscendQuant <scale = 1.0, offset = 0.0, quant_bit = 8> (b) acc = MatMul(p, q)"""
    for offset, rows, says in ((0.0, 2, "depth of x is 4, expected 2"), (130.0, 4, "first input")):
        model = model_of(body.format(offset), (1, 4), b=np.ones((rows, 1), np.float32))
        with pytest.raises(ortops.OrtOpsError, match=says):
            run("auto", model, {"x": np.ones((1, 4), np.float32)})


def test_in_an_unsigned_model_a_quantiser_without_a_layer_is_unsigned_too():
    quantiser = "AscendQuant <scale = 1.0, offset = 130.0, quant_bit = 8> (x)"
    body = f"""p = {quantiser} acc = MatMul(p, w)
        q = {quantiser} y = AscendAntiQuant <scale = 1.0, offset = 130.0> (q)"""
    model, x = model_of(body, (1, 2), "y, acc", w=int8(2, 1)), np.float32([[1, 2]])
    assert_same(run("auto", model, {"x": x})[:1], [x])
