"""`fix` on what ONNX Runtime's quantisers write. Its kernels are the oracle."""

import functools
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnxruntime import OrtValue, SessionOptions
from onnxruntime.quantization import QuantType

import ortops
from ortops.cann.int8 import writing
from ortops.rewrite.fuse_int8 import mixed_signs_are_exact
from tests.support.atc import found, model, stock_results, with_arrays
from tests.support.command import ortops_command
from tests.support.quantisers import (
    as_operators,
    dynamically,
    images,
    network,
    relative_error,
    statically,
)

LARGEST_WEIGHTS = {"w": np.full((64, 16), 127, np.int8)}
FORMS = {
    "QDQ": lambda: statically(network(), images()),
    "unsigned": lambda: statically(network(), images(), activation_type=QuantType.QUInt8),
    "one scale": lambda: statically(network(), images(), per_channel=False),
    "QOperator": lambda: as_operators(network(), images()),
    "dynamic": lambda: dynamically(network()),
}
OTHER = images(1, size=12, seed=5)[0]


@functools.cache
def quantised(form):
    return FORMS[form]()


def operators(source):
    return Counter(node.op_type for node in source.graph.node)


def result(source, feeds=OTHER):
    return ortops.InferenceSession(source).run(None, feeds)[0]


@pytest.mark.parametrize("form", ["QDQ", "unsigned", "one scale", "QOperator"])
def test_a_static_form_becomes_a_deploy_model(form):
    fixed = ortops.fix(source := quantised(form))
    assert operators(fixed)["AscendDequant"] == 4
    assert not [name for name in operators(fixed) if "Linear" in name]
    assert found(fixed) == []
    assert ortops.fix(fixed) == fixed
    (expected,) = stock_results(source, OTHER)
    step = np.diff(np.unique(expected)).min()
    assert np.abs(result(fixed) - expected).max() <= step * 1.001


@pytest.mark.parametrize("form", FORMS)
def test_dequantize_gives_a_plain_float_model(form):
    fixed = ortops.fix(quantised(form), dequantize=True)
    onnx.checker.check_model(fixed, full_check=True)
    assert not [name for name in operators(fixed) if "uant" in name or "Integer" in name]
    assert relative_error(stock_results(fixed, OTHER)[0], result(network())) < 0.04


def test_dequantize_takes_a_deploy_model_back():
    plain = ortops.fix(ortops.fix(quantised("QDQ")), dequantize=True)
    assert not [name for name in operators(plain) if "Ascend" in name]
    assert relative_error(stock_results(plain, OTHER)[0], result(network())) < 0.02


@pytest.mark.parametrize("bounds", ["0, 6", "0, 1", "-1, 1", "-0.25, 1", "0, 1.2345", "-0.7, 1e9"])
def test_dequantize_restores_a_clip_that_the_quantiser_has_removed(bounds):
    low, high = bounds.split(",")
    source = model(
        "float[2, 3, h, w] x",
        "a = Conv <strides = [1, 1]> (x, k) c = Clip(a, low, high) y = Conv <strides = [1, 1]> (c, l)",
        "float[1, 3, 1, 1] k = {2, -3, 1}, float[1, 1, 1, 1] l = {2},"
        f"float low = {{{low}}}, float high = {{{high}}}",
        opset=13,
    )
    int8 = statically(source, images())
    assert "Clip" not in operators(int8)
    for each in (int8, ortops.fix(int8)):
        assert relative_error(result(ortops.fix(each, dequantize=True)), result(source)) < 0.02


def test_dynamic_layers_become_float_ones_and_are_listed(tmp_path):
    onnx.save(quantised("dynamic"), path := tmp_path / "dynamic.onnx")
    done = ortops_command("fix", path, "-o", fixed := tmp_path / "fixed.onnx")
    assert done.exit_code == 0
    assert "4 layers, first" in done.output
    assert "its input is quantised in the run" in done.output
    assert not [name for name in operators(onnx.load(fixed)) if "uant" in name or "Integer" in name]
    assert relative_error(result(fixed), result(network())) < 0.02


def test_weights_with_a_zero_point_stay_in_float():
    settings = {"weight_type": QuantType.QUInt8, "activation_type": QuantType.QUInt8}
    source = statically(network(), images(), per_channel=False, **settings)
    fixed = ortops.fix(source)
    assert "AscendDequant" not in operators(fixed)
    assert relative_error(result(fixed), stock_results(source, OTHER)[0]) < 0.02


def test_the_comparison_allows_a_tie_and_no_more(monkeypatch):
    """A fault of 2% in the weights' scales moves few values by more than one step."""
    planted = writing.ToInt8.apply

    def wrong(self, rewriter):
        self.steps = self.steps * 1.02
        planted(self, rewriter)

    monkeypatch.setattr(writing.ToInt8, "apply", wrong)
    with pytest.raises(ortops.OrtOpsError, match="lie on no tie"):
        ortops.fix(quantised("QDQ"), inputs=images()[0])


@pytest.mark.filterwarnings("ignore:quantised layers that were not measured")
@pytest.mark.parametrize("form", FORMS)
def test_layers_takes_each_form(form):
    ranking = ortops.rank_layers(network(), quantised(form), images())
    assert {each.node for each in ranking} == {"first", "second", "third", "fourth"}
    assert all(1e-4 < each.error < 0.05 for each in ranking)
    pairs = [(stock_results(quantised(form), x)[0], result(network(), x)) for x in images()]
    errors = [relative_error(*each) for each in pairs]
    assert min(errors) / 2 < ranking.output_error < max(errors) * 2


def test_layers_with_a_bias_behind_the_rounding():
    source = model("float[2, 3, h, 8] x", "[layer] m = MatMul(x, w) y = Add(m, b)", opset=13)
    for name, shape in {"w": (8, 5), "b": (5,)}.items():
        array = np.random.default_rng(0).standard_normal(shape, np.float32)
        source.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    with pytest.warns(ortops.OrtOpsWarning, match="not measured"):
        (row,) = ortops.rank_layers(source, statically(source, images()), images())
    assert row.error < 0.02


def test_a_float16_file_gets_int8_layers():
    source = model(
        "float16[2, 2] x",
        """q = QuantizeLinear(x, s, z) r = DequantizeLinear(q, s, z) v = DequantizeLinear(w, s, z)
        y = MatMul(r, v)""",
        "float16 s = {11264}, int8 z = {0}, int8[2, 2] w = {1, -2, 30, 4}",
        opset=19,
    )
    assert operators(ortops.fix(source))["AscendDequant"] == 1


def test_dequantize_leaves_out_a_rounding_to_16_bits():
    source = statically(network(), images(), activation_type=QuantType.QInt16)
    assert not {"Round", "Cast"} & set(operators(ortops.fix(source, dequantize=True)))


def with_weights(source, **shapes):
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        array = rng.standard_normal(shape, np.float32)
        source.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return source


def test_a_dynamic_layer_behind_a_transpose_of_integers_becomes_a_float_one():
    nodes = "y = MatMul(x, a) t = Transpose <perm = [1, 0]> (x) z = MatMul(t, b)"
    source = model("float[4, 8] x", nodes, opset=13, outputs="float[4, 5] y, float[8, 5] z")
    dynamic = dynamically(with_weights(source, a=(8, 5), b=(4, 5)))
    assert operators(dynamic)["DynamicQuantizeLinear"] == 1
    assert operators(ortops.fix(dynamic)) == {"MatMul": 2, "Transpose": 1}


def test_a_quantised_scalar():
    nodes = "c = Conv(x, w) m = ReduceMean <keepdims = 0> (c) y = Mul(c, m)"
    source = model("float[2, 3, 8, 8] x", nodes, opset=13, outputs="float[2, 4, 8, 8] y")
    fixed = ortops.fix(qdq := statically(with_weights(source, w=(4, 3, 1, 1)), images()))
    assert relative_error(result(fixed, images()[0]), stock_results(qdq, images()[0])[0]) < 0.02


def test_dequantising_leaves_no_quantiser_that_a_pool_has_read():
    nodes = "y = Conv(x, a) p = MaxPool <kernel_shape = [2, 2]> (x) z = Conv(p, b)"
    source = model(
        "float[2, 3, 8, 8] x", nodes, opset=13, outputs="float[2, 4, 8, 8] y, float[2, 4, 7, 7] z"
    )
    quantised = as_operators(with_weights(source, a=(4, 3, 1, 1), b=(4, 3, 1, 1)), images())
    assert set(operators(ortops.fix(quantised, dequantize=True))) == {"Conv", "MaxPool", "Clip"}


def test_an_infinite_scale_is_named_and_not_promised():
    nodes = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    source = model("float[4] x", nodes, "float s = {inf}, int8 z = {0}", 13)
    findings = ortops.check(source, "cann")
    assert [("scale is infinite" in x.advice, x.mendable) for x in findings if x.node] == [
        (True, False)
    ] * 2


@pytest.mark.parametrize("zero", ["", ", , z"])
def test_uint8_by_int8_is_exact_on_any_cpu(tmp_path, zero):
    source = model(
        "uint8[3, 64] x", f"y = MatMulInteger(x, w{zero})", "int8 z = {0}" * bool(zero), 13
    )
    with_arrays(source, LARGEST_WEIGHTS)
    onnx.save(source, path := tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x := np.full((3, 64), 255, np.uint8))
    ortops_command("run", path, "--input", tmp_path / "x.npy", "-o", tmp_path / "y.npz")
    assert (np.load(tmp_path / "y.npz")["y"] == 64 * 255 * 127).all()
    assert (result(path, {"x": x}) == 64 * 255 * 127).all()
    assert (result(ortops.fix(source, inputs={"x": x}), {"x": x}) == 64 * 255 * 127).all()


@pytest.mark.parametrize("zero", ["uint8 z = {0}", "int8 z = {-128}"])
def test_a_session_on_a_qdq_model_is_exact_on_any_cpu(zero):
    nodes = """q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        b = DequantizeLinear(w, s) y = MatMul(a, b)"""
    source = model("float[3, 64] x", nodes, f"float s = {{1}}, {zero}", 13)
    with_arrays(source, LARGEST_WEIGHTS)
    assert (result(source, {"x": np.full((3, 64), 255, np.float32)}) == 64 * 255 * 127).all()


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMulInteger(x, w)",
        "s = Constant <value_float = 1.0> () a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b)",
    ],
)
def test_a_layer_in_a_local_function_is_exact_on_any_cpu(body):
    source = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 17, "own": 1]>
        g (uint8[3, 64] x) => (y) {{ y = own.Layer(x, w) }}
        <domain: "own", opset_import: ["": 17]> Layer (x, w) => (y) {{ {body} }}""")
    with_arrays(source, LARGEST_WEIGHTS)
    assert (result(source, {"x": np.full((3, 64), 255, np.uint8)}) == 64 * 255 * 127).all()


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MatMulInteger(x, w)",
        "a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b)",
        "a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) m = MatMul(a, b) y = PhonyConcat(m)",
    ],
)
@pytest.mark.parametrize("supplier", [None, "add_initializer", "add_external_initializers"])
def test_external_int8_weights_are_exact_whoever_supplies_them(tmp_path, supplier, nodes):
    source = model("uint8[3, 64] x", nodes, "float s = {1}", 13)
    weights = np.full((64, 32), 127, np.int8)
    with_arrays(source, {"w": weights})
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True)
    options, other = SessionOptions(), OrtValue.ortvalue_from_numpy(weights := weights - 1)
    if supplier:
        getattr(options, supplier)(
            *("w", other) if "external" not in supplier else (["w"], [other])
        )
    session = ortops.InferenceSession(tmp_path / "m.onnx", options)
    (y,) = session.run(None, {"x": np.full((3, 64), 255, np.uint8)})
    assert (y == 64 * 255 * (126 if supplier else 127)).all()


def test_run_does_not_round_what_meets_dequantised_weights(tmp_path):
    nodes = "d = DequantizeLinear(w, s) y = MatMul(x, d)"
    source, rng = model("float[3, 64] x", nodes, "float s = {0.5}", 21), np.random.default_rng(0)
    x, w = rng.normal(size=(3, 64)).astype("f"), rng.integers(-127, 128, (64, 32), np.int8)
    with_arrays(source, {"w": w})
    onnx.save(source, path := tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    ortops_command("run", path, "--input", tmp_path / "x.npy", "-o", tmp_path / "y.npz")
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"], x @ (w / 2), atol=1e-3)


def test_int8_weights_that_are_fed_count(tmp_path):
    source = model(
        "uint8[1, 2] x, int8[2, 1] w", "y = MatMulInteger(x, w)", "int8[2, 1] w = {1, 1}", 13
    )
    onnx.save(source, path := tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.uint8([[255, 255]]), w=np.int8([[127], [126]]))
    ortops_command("run", path, "--input", tmp_path / "in.npz", "-o", tmp_path / "y.npz")
    assert np.load(tmp_path / "y.npz")["y"] == 255 * 253


def test_an_integer_layer_beside_a_map_still_runs():
    nodes = """s = MatMulInteger(x, w) f = Cast <to = 1> (s)
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [7]> (f)"""
    source = model("uint8[1, 2] x", nodes, "int8[2, 1] w = {1, 2}", 13, imports='"ai.onnx.ml": 1')
    maps = onnx.helper.make_map_type_proto(7, onnx.helper.make_tensor_type_proto(1, []))
    source.graph.output[0].type.CopyFrom(onnx.helper.make_sequence_type_proto(maps))
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert result(source, {"x": np.uint8([[3, 4]])}) == [{7: 11}]
    assert any("saturate" in str(each.message) for each in seen) != mixed_signs_are_exact()
