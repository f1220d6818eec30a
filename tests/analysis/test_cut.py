"""`cut`, and the commands of it that others advise."""

import re
import shlex

import numpy as np
import onnx
import pytest

import ortops
from tests.support.atc import model, stock_results
from tests.support.command import ortops_command
from tests.support.quantisers import images, network
from tests.support.routes import assert_same
from tests.support.samples import normal

X = normal(2, 3)
CHAIN = model(
    "float[n, 3] x, float[3] other",
    "a = Neg(x) b = PhonyConcat <concat_dim = [1]> (a, a) [root] c = Abs(b) y = Mul(c, k) z = Exp(other)",
    "float k = {3}",
    outputs="y, z",
)
BRANCHES = model(
    "float[2, 3] x, int64 rate",
    """fast = Equal(rate, k) y = If (fast) <then_branch = t () => (a) { a = Mul(x, two) },
    else_branch = e () => (b) { b = Neg(x) }>""",
    "int64 k = {16000}, float two = {2}",
)
LOOP = model(
    "float[2, 3] x, float[2, 3] start",
    """outer = Abs(x) [steps] y = Loop (trips, "", start) <body = b (int64 i, bool go, float[2, 3] h) => (on, next) {
    on = Identity(go) scaled = Mul(h, half) next = Add(scaled, outer) }>""",
    "int64 trips = {600}, float half = {0.5}",
)


def ends(part):
    return [x.name for x in part.graph.input], [y.name for y in part.graph.output]


def results(part, **feeds):
    return ortops.InferenceSession(part).run(None, feeds)


def test_the_part_between_two_tensors():
    before = CHAIN.SerializeToString()
    part = ortops.cut(CHAIN, inputs=["a"], outputs=["c"])
    assert CHAIN.SerializeToString() == before
    assert ends(part) == (["a"], ["c"])
    assert [node.op_type for node in part.graph.node] == ["PhonyConcat", "Abs"]
    assert not part.graph.initializer
    assert part.graph.output[0].type.tensor_type.shape.dim[1].dim_value == 6
    assert_same(results(part, a=X), [abs(np.hstack([X, X]))])


def test_one_end_is_enough():
    assert ends(ortops.cut(CHAIN, outputs="b")) == (["x"], ["b"])
    tail = ortops.cut(CHAIN, inputs="c")
    onnx.checker.check_model(tail, full_check=True)
    assert ends(tail) == (["c", "other"], ["y", "z"])


def test_a_false_declared_type_is_not_believed():
    (source := onnx.ModelProto()).CopyFrom(CHAIN)
    source.graph.value_info.append(onnx.helper.make_tensor_value_info("c", 7, [9]))
    (c, _) = ortops.cut(source, inputs="c").graph.input
    assert (c.type.tensor_type.elem_type, len(c.type.tensor_type.shape.dim)) == (1, 2)


@pytest.mark.parametrize(("rate", "expected"), [(16000, 2 * X), (8000, -X)])
def test_a_pin_folds_the_if(rate, expected):
    part = ortops.cut(BRANCHES, pin={"rate": rate})
    assert ends(part) == (["x"], ["y"])
    assert "If" not in [node.op_type for node in part.graph.node]
    assert_same(stock_results(part, {"x": X}), [expected])


def test_a_pin_folds_an_if_in_a_function():
    source = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 18, "own": 1]>
        g (float[2, 3] x, bool fast) => (y) { y = own.Outer(x, fast) }
        <domain: "own", opset_import: ["": 18, "own": 1]> Outer (x, c) => (y) { y = own.Inner(x, c) }
        <domain: "own", opset_import: ["": 18]> Inner (x, c) => (y) {
        y = If (c) <then_branch = t () => (a) { a = Abs(x) }, else_branch = e () => (b) { b = Neg(x) }> }"""
    )
    part = ortops.cut(source, pin={"fast": False})
    assert not part.functions
    assert "If" not in [node.op_type for node in part.graph.node]
    assert_same(stock_results(part, {"x": X}), [-X])


def test_a_name_that_both_branches_have_is_refused():
    source = model(
        "float[2, 3] x, bool c",
        """y = If (c) <then_branch = t () => (a) { v = Abs(x) a = Exp(v) },
        else_branch = e () => (b) { v = Neg(x) b = Exp(v) }>""",
    )
    with pytest.raises(ortops.OrtOpsError, match="found in several subgraphs"):
        ortops.cut(source, outputs="v")


def test_what_a_loop_only_hands_on_is_no_state_of_a_step():
    source = model(
        "float[2, 3] x, float[2, 3] start",
        """outer = Abs(x) [steps] y, v, u = Loop (trips, "", start, half, outer)
        <body = b (int64 i, bool go, float[2, 3] h, float w, float[2, 3] k) => (on, next, w, same) {
        on = Identity(go) same = Identity(k) scaled = Mul(h, w) next = Add(scaled, same) }>""",
        "int64 trips = {600}, float half = {0.5}",
    )
    step = ortops.cut(source, body="steps")
    assert ends(step) == (["go", "h", "outer"], ["on", "next"])
    feeds = {"go": np.array(True), "h": X, "outer": abs(X)}
    assert_same(stock_results(step, feeds), [np.array(True), X / 2 + abs(X)])
    assert "w" in ends(ortops.cut(source, body="steps", inputs="w"))[0]


def test_the_body_of_a_loop_is_a_model_for_one_step():
    step = ortops.cut(LOOP, body="steps")
    assert ends(step) == (["go", "h", "outer"], ["on", "next"])
    feeds = {"go": np.array(True), "h": X, "outer": abs(X)}
    assert_same(stock_results(step, feeds), [np.array(True), X / 2 + abs(X)])
    assert ends(ortops.cut(LOOP, outputs="scaled")) == (["h"], ["scaled"])


def test_fix_warns_of_a_model_that_grows_tenfold():
    with pytest.warns(ortops.OrtOpsWarning, match="grown from 5 to .*cut --body"):
        ortops.fix(LOOP)


def test_a_deploy_model_is_cut_between_its_layers():
    deploy, (feeds,) = ortops.quantize(network(), images()), images(1)
    (middle,) = results(ortops.cut(deploy, outputs="p"), **feeds)
    assert_same(results(ortops.cut(deploy, inputs="p"), p=middle), results(deploy, **feeds))
    (layer,) = [node for node in deploy.graph.node if node.name == "second"]
    with pytest.raises(ortops.OrtOpsError, match="inside the quantised layer 'second'"):
        ortops.cut(deploy, inputs=layer.input[0])


def test_external_weights(tmp_path):
    (tmp_path / "part").mkdir()
    onnx.save(network(), path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    done = ortops_command("cut", path, "--from", "l", "-o", part := tmp_path / "part/p.onnx")
    assert "input  l: float32[n, 8]" in done.output
    weights = {x.name: onnx.numpy_helper.to_array(x) for x in network().graph.initializer}
    flat = normal(2, 8)
    expected = np.maximum(flat @ weights["f"], 0) @ weights["g"].T + weights["gb"]
    assert_same(results(part, l=flat), [expected], 1e-5)


@pytest.mark.parametrize(
    ("source", "keywords", "cause"),
    [
        (CHAIN, {}, "nothing to cut by"),
        (CHAIN, {"outputs": ["othr"]}, "did you mean other"),
        (CHAIN, {"outputs": ["root"]}, "is a node, expected a tensor such as its result 'c'"),
        (CHAIN, {"inputs": ["c"], "outputs": ["a"]}, "do not depend on 'c'"),
        (CHAIN, {"pin": {"other": [1, 2]}}, r"expected float32\[3\]"),
        (CHAIN, {"pin": {"other": None}}, "expected float32"),
        (CHAIN, {"pin": {"other": 1e300}}, "expected float32"),
        (BRANCHES, {"pin": {"rate": 0.5}}, "expected int64"),
        (BRANCHES, {"pin": {"fast": True}}, "no input 'fast'"),
        (LOOP, {"body": "step"}, "did you mean steps"),
    ],
)
def test_bad_input(source, keywords, cause):
    with pytest.raises(ortops.OrtOpsError, match=cause):
        ortops.cut(source, **keywords)


def test_the_cut_that_check_advises_works_when_pasted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = model("float[4] x", "a = Relu(x) i = NonZero(a) y = Transpose(i)", opset=17)
    onnx.save(source, "my model.onnx")
    target = "--target", "cann", "--soc", "310B4"
    advice = ortops.check("my model.onnx", "cann", soc="310B4")[0].advice
    words = shlex.split(re.search(r"ortops (cut .*? -o \S+onnx)", advice)[1])
    assert ortops_command(*words).exit_code == 0
    assert ortops_command("check", "my model.onnx", *target).exit_code == 1
    assert ortops_command("check", words[-1], *target).exit_code == 0


def test_a_cut_at_fixed_sizes_forgets_the_recorded_gears(tmp_path):
    source = model("float[n, 3] x", "a = Neg(x) y = Abs(a)", opset=17)
    ortops.fix(source, dims={"n": [2, 4]}, output=(path := tmp_path / "geared.onnx"))
    ortops_command("cut", path, "--outputs", "a", "--dim", "n=5", "-o", tmp_path / "part.onnx")
    assert "dynamic" not in ortops_command("fix", tmp_path / "part.onnx", "-o", path).stdout


def test_an_outer_tensor_whose_name_the_body_has_too_stays_an_input():
    source = model(
        "float[2] a, float[2] z",
        """[steps] y, v = Loop (trips, "", z, a) <body = b (int64 i, bool go, float[2] a, float[2] k) => (on, next, k) {
        on = Identity(go) next = Add(a, k) }>""",
        "int64 trips = {3}",
    )
    assert ends(ortops.cut(source, body="steps"))[0] == ["go", "a", "k"]


def test_the_part_never_replaces_the_whole_model(tmp_path):
    whole = model("float[2] x", "h = Neg(x) y = Abs(h)")
    onnx.save(whole, path := tmp_path / "m.onnx")
    with pytest.raises(ortops.OrtOpsError, match="would replace the model"):
        ortops.cut(path, outputs="h", output=path)
    assert "would replace" in ortops_command("cut", path, "--outputs", "h", "-o", path).output
    assert onnx.load(path) == whole


@pytest.mark.parametrize(
    "node",
    [
        """last, spare = Loop(n, , x, x) <body = b (int64 i, bool c, float[2] u, float[2] h) =>
            (bool d, float[2] v, float[2] k) { d = Identity(c) k = Neg(h) v = Abs(h) }>""",
        """last, all = Scan(x, rows) <num_scan_inputs = 1, body = b (float[2] h, float[2] row) =>
            (float[2] k, float[2] v) { k = Add(h, row) v = Abs(h) }>""",
    ],
)
def test_the_command_says_which_output_of_a_body_feeds_which_input(tmp_path, node):
    whole = model("int64 n, float[2] x, float[3, 2] rows", f"[steps] {node}", outputs="last")
    onnx.save(whole, path := tmp_path / "m.onnx")
    printed = ortops_command("cut", path, "--body", "steps", "-o", tmp_path / "b.onnx").output
    assert re.findall("next step: (.*)", printed)[-1:] == ["h = k"]
    assert "= v" not in printed
