"""`rank_layers` on a small network that is quantised here, with faults planted."""

import json

import numpy as np
import onnx
import pytest

import ortops
from tests.support.atc import model, stock_results, with_arrays
from tests.support.command import ortops_command
from tests.support.integers import pack
from tests.support.quantisers import relative_error, statically

X = "float[n, 4, 6, 6] x"
RNG = np.random.default_rng(0)
SAMPLES = [{"x": RNG.standard_normal((2, 4, 6, 6), np.float32)} for _ in range(3)]
W = {name: (0.2 * RNG.standard_normal((4, 4, 3, 3))).astype(np.float32) for name in "abc"}
W["d"] = RNG.standard_normal((4, 5), np.float32)
B = {name: RNG.standard_normal(5 if name == "d" else 4, np.float32) for name in "abcd"}
GAMMA, ONES = np.float32([2, -0.5, 1, 3]), np.ones(4, np.float32)
PADS = "<pads = [1, 1, 1, 1]>"
FLOAT = f"""["/a/Conv"] ca = Conv {PADS} (x, wa, ba)
    na = BatchNormalization <epsilon = 0.0> (ca, gamma, ones, ones, ones)
    ib = Relu(na) ["/b/Conv"] ic = Conv {PADS} (ib, wb, bb) ["/c/Conv"] oc = Conv {PADS} (ic, wc, bc)
    id = ReduceMean <axes = [2, 3], keepdims = 0> (oc) ["/d/MatMul"] m = MatMul(id, wd) y = Add(bd, m)"""


def float_model(outputs="y", weights=W):
    arrays = {f"w{n}": w for n, w in weights.items()} | {f"b{n}": b for n, b in B.items()}
    return with_arrays(
        model(X, FLOAT, opset=11, outputs=outputs), arrays | {"gamma": GAMMA, "ones": ONES}
    )


INPUTS = dict(
    zip(
        "bcd", ortops.InferenceSession(float_model("ib, ic, id")).run(None, SAMPLES[0]), strict=True
    ),
    a=SAMPLES[0]["x"],
)


def deploy_model(naming="/{0}/{1}_quant", narrowed="", wrapping="", source="x"):
    """The norm is folded. A `narrowed` layer is calibrated to a tenth of its range."""
    nodes, arrays = [], {}
    for name, given, result in (
        ("a", source, "oa"),
        ("b", "rb", "ob"),
        ("c", "ob", "oc"),
        ("d", "rd", "y"),
    ):
        weights, bias = W[name], B[name]
        if name == "a":
            weights, bias = weights * GAMMA[:, None, None, None], (bias - 1) * GAMMA + 1
        step = 1.3 * np.abs(INPUTS[name]).max() / 127 * (0.1 if name == narrowed else 1)
        rows = weights.T if name == "d" else weights
        steps = np.abs(rows).reshape(len(rows), -1).max(1) / 127
        q = np.rint(rows.T / steps).astype(np.int8)
        arrays |= {
            f"W{name}": q if name == "d" else q.T,
            f"S{name}": pack((step * steps).astype(np.float32)),
        }
        arrays[f"B{name}"] = np.rint(bias / step / steps).astype(np.int32)
        if name == wrapping:
            arrays[f"B{name}"][1:] = -(2**31)
        label = naming and f'["{naming.format(name, "MatMul" if name == "d" else "Conv")}"]'
        layer = (
            f"p{name} = MatMul(q{name}, W{name}) s{name} = Add(p{name}, B{name})"
            if name == "d"
            else f"s{name} = Conv {PADS} (q{name}, W{name}, B{name})"
        )
        nodes.append(
            f"q{name} = AscendQuant <scale = {1 / step}, offset = 3.0> ({given}) {label} {layer}"
        )
        nodes.append(f"{result} = AscendDequant(s{name}, S{name})")
    nodes += ["rb = Relu(oa)", "rd = ReduceMean <axes = [2, 3], keepdims = 0> (oc)"]
    return with_arrays(model(X.replace(" x", f" {source}"), " ".join(nodes), opset=11), arrays)


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def output_error(deploy):
    sessions = [ortops.InferenceSession(each) for each in (deploy, float_model())]
    return max(distance(*(s.run(None, feeds)[0] for s in sessions)) for feeds in SAMPLES)


@pytest.mark.parametrize(
    "naming",
    ["/{0}/{1}_quant", "{0}", "", "/c/Conv{0}"],
    ids=["msModelSlim", "AMCT", "none", "other"],
)
def test_each_layer_is_paired_through_a_folded_norm(naming):
    ranking = ortops.rank_layers(float_model(), deploy_model(naming, source="in_data"), SAMPLES)
    assert sorted(row.node for row in ranking) == ["/a/Conv", "/b/Conv", "/c/Conv", "/d/MatMul"]
    assert all(0 < row.error < 0.03 and row.clipped < 0.01 and not row.wraps for row in ranking)
    assert (ranking.unpaired, ranking.leave_in_float, ranking.passed) == ([], [], True)
    assert ranking.output_error == pytest.approx(output_error(deploy_model()), rel=1e-4)


def test_names_that_mislead_give_way_to_the_weights():
    deploy = deploy_model("/{0}/{1}")
    b, c = (next(node for node in deploy.graph.node if node.name == f"/{n}/Conv") for n in "bc")
    b.name, c.name = c.name, b.name
    rows = {row.node: row for row in ortops.rank_layers(float_model(), deploy, SAMPLES)}
    assert (rows["/b/Conv"].deploy_node, rows["/b/Conv"].error < 0.03) == ("/c/Conv", True)


def test_a_badly_calibrated_layer_comes_first_and_the_next_ones_only_inherit():
    ranking = ortops.rank_layers(float_model(), deploy_model(narrowed="b"), SAMPLES)
    rows, step = {row.node: row for row in ranking}, 0.13 * np.abs(INPUTS["b"]).max() / 127
    assert ranking[0].node == "/b/Conv" and ranking[0].error > 10 * ranking[1].error
    assert rows["/c/Conv"].accumulated > 10 * rows["/c/Conv"].error
    fed = [ortops.InferenceSession(float_model("ib")).run(None, feeds)[0] for feeds in SAMPLES]
    assert ranking[0].clipped == pytest.approx(np.mean(np.rint(np.array(fed) / step + 3) > 127))
    assert (ranking.leave_in_float, ranking.passed) == (["/b/Conv"], False)
    assert ranking.expected_error < 0.03 < ranking.output_error


def test_with_all_layers_in_float_no_error_is_left():
    ranking = ortops.rank_layers(float_model(), deploy_model(), SAMPLES, max_error=1e-5)
    assert (len(ranking.leave_in_float), ranking.expected_error) == (4, pytest.approx(0, abs=1e-6))


@pytest.mark.parametrize(("layer", "node"), [("c", "/c/Conv"), ("d", "/d/MatMul")])
def test_a_bias_that_wraps_is_found_in_a_run_and_from_the_file_alone(layer, node):
    deploy = deploy_model(wrapping=layer)
    assert [
        row.node for row in ortops.rank_layers(float_model(), deploy, SAMPLES) if row.wraps
    ] == [node]
    for target in ("onnxruntime", "cann"):
        (finding,) = [each for each in ortops.check(deploy, target) if each.rule == "bias-wraps"]
        assert (
            finding.node == f"{node}_quant"
            and f"{len(B[layer]) - 1} of" in finding.message
            and "-2147483648" in finding.message
        )
        assert all(each.rule != "bias-wraps" for each in ortops.check(deploy_model(), target))


def test_a_layer_without_a_partner_is_listed():
    exact = float_model()
    hidden = onnx.helper.make_node("Neg", ["minus"], ["wd"])
    exact.graph.node.insert(0, hidden)
    next(each for each in exact.graph.initializer if each.name == "wd").name = "minus"
    exact.graph.input.append(onnx.helper.make_tensor_value_info("minus", 1, None))
    with pytest.warns(ortops.OrtOpsWarning, match="not measured: 1, first '/d/MatMul_quant'"):
        assert len(ortops.rank_layers(exact, deploy_model(), SAMPLES)) == 3


OTHER_WEIGHTS = {name: RNG.standard_normal(w.shape, np.float32) for name, w in W.items()}


@pytest.mark.parametrize(
    ("exact", "deploy", "cause"),
    [
        (deploy_model(), float_model(), "give it first"),
        (float_model(), float_model(), "no quantised layer"),
        (float_model(weights=OTHER_WEIGHTS), deploy_model(), "weights are not those"),
        (model(X, "y = Relu(x)"), deploy_model(), "no quantised layer has its like"),
        (float_model("y, ib"), deploy_model(), "1 inputs and 2 outputs"),
    ],
)
def test_mismatched_models(exact, deploy, cause):
    with pytest.raises(ortops.OrtOpsError, match=cause):
        ortops.rank_layers(exact, deploy, SAMPLES)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in (
        ("float", float_model()),
        ("good", deploy_model()),
        ("bad", deploy_model(narrowed="b")),
    ):
        onnx.save(source, name)
    np.savez("sample.npz", **SAMPLES[0])
    good, bad = (
        ortops_command("layers", "float", each, "-i", "sample.npz") for each in ("good", "bad")
    )
    assert (good.exit_code, bad.exit_code) == (0, 1)
    assert '\n  ["/b/Conv"]\n' in bad.stdout and "With 1 of 4 layers in float, expect" in bad.stdout
    report = json.loads(ortops_command("layers", "float", "bad", "--json").stdout)
    assert report["layers"][0]["node"] == "/b/Conv" and "drawn at random" in report["verdict"]


SQUARE = RNG.standard_normal((8, 8), np.float32)
FLAT = [{"x": RNG.uniform(-3, 3, (8, 8)).astype(np.float32)}]


def flat(nodes, **arrays):
    stored = {"w": SQUARE, "W": np.rint(SQUARE * 32).astype(np.int8), **arrays}
    return with_arrays(model("float[8, 8] x", nodes, opset=13), stored)


def product(x, y, name="", scale=32.0, dequant=""):
    layer = (
        f"q{y} = AscendQuant <scale = {scale}, offset = 0.0> ({x}) {name} a{y} = MatMul(q{y}, W)"
    )
    return f"{layer} {y} = AscendDequant {dequant} (a{y}, s)"


def step(*scales):
    return pack(np.float32([1 / np.prod(scales)]))


@pytest.mark.parametrize(("first", "second", "culprit"), [(200.0, 6.0, "a"), (32.0, 120.0, "b")])
def test_a_product_of_two_activations_answers_for_both_quantisers_and_no_more(
    first, second, culprit
):
    exact = flat("[a] h = MatMul(x, w) [b] y = MatMul(x, h)")
    both = f"l = AscendQuant <scale = 32.0> (x) r = AscendQuant <scale = {second}> (h)"
    nodes = f"{product('x', 'h', '[a]', first)} {both} [b] p = MatMul(l, r) y = AscendDequant(p, t)"
    ranking = ortops.rank_layers(exact, flat(nodes, s=step(first, 32), t=step(32, second)), FLAT)
    assert [(row.error > 0.3, row.clipped > 0.2) for row in ranking] == [
        (True, True),
        (False, False),
    ]
    assert (ranking[0].node, ranking.leave_in_float) == (culprit, [culprit])
    assert 0.001 < ranking.expected_error < 0.05


@pytest.mark.parametrize("names", [("", ""), ("[a_quant]", "[b_quant]")])
def test_layers_that_share_their_weights_are_told_apart(names):
    exact = flat("n = Neg(x) [a] h = MatMul(n, w) [b] k = MatMul(x, w) y = Mul(h, k)")
    second = product("x", "k", names[1])
    for first, expected in ((product("n", "h", names[0]), "ab"), ("h = MatMul(n, w)", "b")):
        deploy = flat(f"n = Neg(x) {second} {first} y = Mul(h, k)", s=step(32, 32))
        ranking = ortops.rank_layers(exact, deploy, FLAT)
        assert sorted(row.node for row in ranking) == list(expected)
        assert all(row.accumulated < 0.03 for row in ranking)


@pytest.mark.parametrize(
    ("after", "folded"),
    [
        ("i = Identity(h) y = BatchNormalization <epsilon = 0.0> (i, half, zero, zero, one)", True),
        ("y = Mul(h, half)", True),
        ("r = Relu(h) y = Add(r, one)", False),
    ],
)  # fmt: skip
def test_what_a_quantiser_folds_into_a_layer_is_not_its_error(after, folded):
    stored = {k: np.full(8, n, np.float32) for k, n in {"half": 0.5, "zero": 0, "one": 1}.items()}
    nodes = (
        product("x", "y")
        if folded
        else product("x", "h", dequant="<relu_flag = 1>") + " y = Add(h, one)"
    )
    deploy = flat(nodes, s=step(32, 32, 2 if folded else 1), **stored)
    (row,) = ortops.rank_layers(flat(f"h = MatMul(x, w) {after}", **stored), deploy, FLAT)
    assert row.error < 0.03


def test_a_layer_whose_weights_are_computed_is_paired():
    exact = flat("a = Abs(w) s = Sign(w) v = Mul(a, s) [layer] y = MatMul(x, v)")
    (row,) = ortops.rank_layers(exact, flat(product("x", "y"), s=step(32, 32)), FLAT)
    assert (row.node, row.error < 0.03) == ("layer", True)


@pytest.mark.parametrize("flag", ["1.0", "[1]"])
def test_a_relu_flag_of_another_type_is_read_as_a_session_reads_it(flag):
    deploy = flat(product("x", "y", dequant=f"<relu_flag = {flag}>"), s=step(32, 32))
    (row,) = ortops.rank_layers(flat("h = MatMul(x, w) y = Relu(h)"), deploy, FLAT)
    assert row.error < 0.03


def test_a_tensor_that_is_quantised_for_no_layer_is_listed():
    around = "q = AscendQuant <scale = 200.0> (h) [back] z = AscendAntiQuant <scale = 0.005> (q)"
    deploy = flat(f"{product('x', 'h')} {around} y = Relu(z)", s=step(32, 32))
    with pytest.warns(ortops.OrtOpsWarning, match="not measured: 1, first 'back'"):
        assert not ortops.rank_layers(flat("h = MatMul(x, w) y = Relu(h)"), deploy, FLAT).passed


@pytest.mark.parametrize(
    ("ends", "cause"),
    [
        (("y = Relu(h)", "y = ReduceMax(h)"), r"'y' has shape \[8, 8\], but .* \[1, 1\]"),
        (("z = Sub(h, h) y = Div(z, z)",) * 2, "no number to compare with"),
    ],
)
def test_outputs_that_cannot_be_compared(ends, cause):
    deploy = flat(f"{product('x', 'h')} {ends[1]}", s=step(32, 32))
    with pytest.raises(ortops.OrtOpsError, match=cause):
        ortops.rank_layers(flat(f"h = MatMul(x, w) {ends[0]}"), deploy, FLAT)


def test_a_small_object_that_is_lost_fails():
    source = model("float[1, 1, 64, 64] x", "[layer] l = Conv(x, w, b) y = ArgMax <axis = 1> (l)")
    with_arrays(source, {"w": np.float32([0, 1]).reshape(2, 1, 1, 1), "b": np.float32([0, -3])})
    plain = np.random.default_rng(0).uniform(-1, 1, (1, 1, 64, 64)).astype(np.float32)
    (bright := plain.copy())[..., :14, :14] = 5
    ranking = ortops.rank_layers(source, ortops.quantize(source, [{"x": plain}]), [{"x": bright}])
    assert (ranking.passed, ranking.output_error) == (False, 196 / 4096)
    assert ranking.failure == "'y' has lost 196 of the 196 places of the label 1"
    assert ranking.leave_in_float == ["layer"]


@pytest.mark.parametrize("ending", ["y = Conv(f, w3)", "g = Conv(f, w3) y = Tanh(g)"])
def test_the_expected_error_is_that_of_onnx_runtimes_quantiser_without_those_layers(ending):
    """It drops each Relu, and rounds the results of its layers."""
    rng = np.random.default_rng(0)
    weights = {f"w{i}": np.float32(0.5 * rng.standard_normal((4, 4, 1, 1))) for i in range(4)}
    weights["w1"][0] *= 100
    weights["w2"][:, 0] /= 100
    weights["w3"][0] *= 60 if "Tanh" in ending else 1
    nodes = f"""[c0] a = Conv(x, w0) b = Relu(a) [c1] c = Conv(b, w1) d = Relu(c)
        [c2] e = Conv(d, w2) f = Relu(e) [c3] {ending}"""
    source = with_arrays(model(X, nodes, opset=13, outputs="float[n, 4, 6, 6] y"), weights)
    with pytest.warns(ortops.OrtOpsWarning, match="not measured: 1"):
        ranking = ortops.rank_layers(source, statically(source, SAMPLES), SAMPLES)
    again = statically(source, SAMPLES, nodes_to_exclude=ranking.leave_in_float)
    errors = (
        relative_error(stock_results(again, x)[0], stock_results(source, x)[0]) for x in SAMPLES
    )
    assert max(errors) == pytest.approx(ranking.expected_error, abs=1e-4)
    assert ranking.expected_error < 0.05 < ranking.output_error
