"""Where ortops is the reference, it computes what the standard says, whatever ONNX Runtime does."""

import numpy as np
import onnx
import pytest

import ortops
from tests.support.atc import OnlyRounding, fixed_quietly, model, stock_results
from tests.support.command import ortops_command
from tests.support.routes import assert_same, python

ROW = np.arange(8, dtype="f").reshape(1, 1, 8)
DILATED = 'kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER"'
FITTED = 'axes = [-1], keep_aspect_ratio_policy = "not_smaller", mode = "linear"'
CASES = {
    f"y = MaxPool <{DILATED}> (x)": [2, 3, 4, 5, 6, 7, 6, 7],
    f"y = AveragePool <{DILATED}> (x)": [1, 2, 2, 3, 4, 5, 5, 6],
    f"y = LpPool <{DILATED}, p = 1> (x)": [2, 4, 6, 9, 12, 15, 10, 12],
    'y = MaxPool <kernel_shape = [2], dilations = [3], strides = [2], auto_pad = "SAME_LOWER"> (x)': [2, 4, 6, 5],
    'y = Conv <strides = [4], auto_pad = "SAME_UPPER"> (x, one)': [0, 4],
    'w = Neg(one) y = Conv <strides = [4], auto_pad = "SAME_UPPER"> (x, w)': [0, -4],
    f'y = Resize <{FITTED}> (x, "", "", four)': [0.5, 2.5, 4.5, 6.5],
}  # fmt: skip
CONSTANTS = "float[1, 1, 1] one = {1}, int64[1] four = {4}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ran_and_dumped(source, x):
    onnx.save(source, "m.onnx")
    np.save("x.npy", x)
    assert ortops_command("run", "m.onnx", "-i", "x.npy", "-o", "y.npz").exit_code == 0
    ortops.dump(source, {"x": x}, "dump", nodes="y")
    return [
        np.load("y.npz")["y"],
        next(t.array for t in ortops.read_dump("dump") if t.operator != "Data"),
    ]


@pytest.mark.parametrize("extent", ["8", "n"])
@pytest.mark.parametrize("node", CASES)
def test_where_onnx_runtime_leaves_the_standard(node, extent):
    source, feeds = model(f"float[1, 1, {extent}] x", node, CONSTANTS, 19), {"x": ROW}
    true = np.float32([[CASES[node]]])
    assert stock_results(source, feeds)[0].tolist() != true.tolist()
    assert [each.rule for each in ortops.check(source)] == ["runtime-deviates"]
    found = ran_and_dumped(source, ROW)
    found += ortops.InferenceSession(source, precision=OnlyRounding("origin")).run(None, feeds)
    for written in (
        ortops.lower(source),
        ortops.lower(source, 18),
        fixed_quietly(source, input_shape="x:1,1,8"),
    ):
        found += stock_results(written, feeds)
    followed = model(
        f"float[1, 1, {extent}] x",
        f"{node.replace('y = ', 'a = ', 1)} y = PhonyConcat(a)",
        CONSTANTS,
        19,
    )
    found += ortops.InferenceSession(followed).run(None, feeds)
    assert_same(found, [true] * 7, 1e-6)
    assert ortops.infer_ranges(source, "x:1,1,8")["y"] == tuple((n, n) for n in true.shape)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ('["ThresholdedRelu"]', [0, 0, 2]),
        ('["Affine"]', [-1, 0.5, 2]),
        ('["ScaledTanh"], activation_alpha = [3.0]', 3 * np.tanh([-1, 0.5, 2])),
    ],
)
def test_a_recurrent_layer_has_the_defaults_of_its_activations(activation, expected):
    node = f"y = RNN <hidden_size = 1, activations = {activation}> (x, one, one)"
    source, x = model("float[1, 3, 1] x", node, CONSTANTS, 14), np.float32([[[-1], [0.5], [2]]])
    assert [each.rule for each in ortops.check(source)] == ["runtime-deviates"]
    found = ran_and_dumped(source, x)
    for written in (ortops.lower(source), ortops.fix(source)):
        found += stock_results(written, {"x": x})
    assert_same(found, [np.float32(expected).reshape(1, 1, 3, 1)] * 4, 1e-6)


def test_same_windows_that_end_early_still_run_at_an_older_opset():
    node = 'y = AveragePool <auto_pad = "SAME_UPPER", kernel_shape = [2], strides = [3]> (x)'
    source = model("float[1, 1, n] x", node, opset=19)
    for written in (ortops.lower(source, 18), fixed_quietly(source)):
        for count, true in ((6, [0.5, 3.5]), (7, [0.5, 3.5, 6])):
            assert stock_results(written, {"x": ROW[..., :count]})[0].ravel().tolist() == true


BODY = "a = Mul(x, x) b = Div(a, x)"
HALVES = [
    f"{BODY} y = Identity(b)",
    "a = Mul(x, x) y = Div(a, x)",
    f"""c = Constant <value = bool {{1}}> ()
    y = If(c) <then_branch = t () => (b) {{ {BODY} }}, else_branch = e () => (n) {{ n = Neg(x) }}>""",
]


@pytest.mark.parametrize("nodes", HALVES)
def test_float16_overflows_in_a_run_as_in_a_dump(nodes):
    found = ran_and_dumped(model("float16[2] x", nodes), np.float16([300, 3]))
    assert [each.tolist() for each in found] == [[np.inf, 3]] * 2


def test_run_names_a_node_that_would_abort_onnx_runtime():
    split = model("float[6] x", "a, b, c = Split <num_outputs = 2> (x)", outputs="a, b, c")
    onnx.save(split, "m.onnx")
    done = ortops_command("run", "m.onnx")
    assert done.exit_code == 1 and "has 3 outputs, but num_outputs is 2" in done.stderr


@pytest.mark.parametrize("extent", ["8", "n"])
@pytest.mark.parametrize(
    ("node", "true"),
    [
        ('y = ConvInteger <strides = [4], auto_pad = "SAME_UPPER"> (x, w)', [0, 4]),
        ('y = ConvInteger <strides = [5], auto_pad = "SAME_LOWER"> (x, v, z)', [-1, 9]),
        ('y = QLinearConv <strides = [4], auto_pad = "SAME_UPPER"> (x, s, o, w, s, o, s, o)', [0, 4]),
        ('y = ConvInteger <dilations = [2], auto_pad = "SAME_UPPER"> (x, v, z)', [0, 0, 2, 4, 6, 8, 10, 5]),
    ],
)  # fmt: skip
def test_same_windows_of_integer_convolutions(node, true, extent):
    constants = "uint8[1, 1, 1] w = {1}, uint8[1, 1, 2] v = {1, 1}, uint8 z = {1}, uint8 o = {0}"
    source = model(f"uint8[1, 1, {extent}] x", node, constants + ", float s = {1}", 19)
    assert [y.ravel().tolist() for y in ran_and_dumped(source, ROW.astype("u1"))] == [true] * 2


def test_the_indices_of_a_same_pool_that_needs_no_pads():
    node = 'm, y = MaxPool <kernel_shape = [1], strides = [4], auto_pad = "SAME_UPPER"> (x)'
    onnx.save(model("float[1, 1, n] x", node, opset=19), "m.onnx")
    np.save("x.npy", ROW)
    ortops_command("run", "m.onnx", "-i", "x.npy", "-o", "y.npz")
    assert np.load("y.npz")["y"].ravel().tolist() == [0, 4]


def with_function(graph, function):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18, "own": 1]> g {graph}'
        f'<domain: "own", opset_import: ["": 18]> {function}'
    )


def test_a_caller_may_choose_float16():
    source = with_function(
        "(float[2] x) => (float[2] y) { y = own.F <t = 10> (x) }",
        "F <t> (x) => (y) { h = Cast <to: int = @t> (x) a = Mul(h, h) b = Div(a, h) "
        "y = Cast <to = 1> (b) }",
    )
    assert ran_and_dumped(source, np.float32([300, 3]))[0].tolist() == [np.inf, 3]


def test_a_caller_may_make_a_node_abort_onnx_runtime():
    source = with_function(
        "(float[6] x) => (y) { y = own.F <n = 2> (x) }",
        "F <n> (x) => (y) { y, b, c = Split <num_outputs: int = @n> (x) }",
    )
    with pytest.raises(ortops.OrtOpsError, match="has 3 outputs, but num_outputs is 2"):
        ortops.lower(source)


def test_a_classifier_with_a_map_runs():
    source = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 1]>
        g (float[1, 2] x) => (seq(map(int64, float)) y)
        { y = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 7]> (x) }"""
    )
    onnx.save(source, "m.onnx")
    assert ortops_command("run", "m.onnx").exit_code == 0
    assert "has a map" in ortops_command("lower", "m.onnx", "-o", "l.onnx").stderr


def test_a_float16_sequence_map_runs_with_a_warning():
    nodes = """s = SequenceConstruct(x)
    t = SequenceMap <body = b (float16[2] a) => (float16[2] c) { c = Neg(a) }> (s)
    y = ConcatFromSequence <axis = 0> (t)"""
    onnx.save(model("float16[2] x", nodes), "m.onnx")
    np.save("x.npy", np.float16([1, 2]))
    assert "may pass unseen" in ortops_command("run", "m.onnx", "-i", "x.npy", "-o", "y.npz").stderr
    assert np.load("y.npz")["y"].tolist() == [-1, -2]


def test_threads_do_not_grow_with_the_model():
    """Each session is given a pool of 16, and a thread's stack counts against the cap on memory."""
    code = """
        import os, resource, numpy as np, onnx, onnxruntime, ortops
        from ortops.runtime.stepping import runner
        from tests.support.atc import model

        options, counts = runner.quiet_options, []

        def wide(threads, **rest):
            counts.append(len(os.listdir("/proc/self/task")))
            return options(threads or 16, **rest)

        runner.quiet_options = wide
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        count, floats, integers = 40, "", ""
        for k in range(count):
            conv = f"[c{k}] {{}} = Conv <kernel_shape = [1, 1], dilations = [{k + 1}, 1]> ({{}}, w)"
            floats += conv.format(f"t{k + 1}", f"t{k}")
            integers += f" q{k} = AscendQuant <scale = 30.0, offset = 0.0> (t{k}) "
            integers += conv.format(f"a{k}", f"q{k}") + f" t{k + 1} = AscendDequant(a{k}, d)"
        a, b = (model("float[1, 128, 48, 48] t0", x, opset=13, outputs=f"t{count}") for x in (floats, integers))
        eye, scale = np.eye(128).reshape(128, 128, 1, 1), np.full(128, 1 / 30, "f").view("u4")
        a.graph.initializer.append(onnx.numpy_helper.from_array(eye.astype("f"), "w"))
        b.graph.initializer.extend(map(onnx.numpy_helper.from_array, (eye.astype("i1"), scale.astype("u8")), "wd"))
        samples = [{"t0": np.ones((1, 128, 48, 48), "f")}]
        ortops.plan_precision(a, samples)
        ortops.rank_layers(a, b, samples)
        print(max(counts) - counts[0])
    """
    assert 15 <= int(python(code)) <= 15 * 20


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        (", int8[64, 4] w", "y = MatMulInteger(x, w)"),
        ("", "w = Transpose(stored) y = MatMulInteger(x, w)"),
    ],
)
def test_int8_weights_that_are_not_stored_do_not_saturate(inputs, nodes):
    stored = f"int8[4, 64] stored = {{{', '.join(['127'] * 256)}}}"
    source = model(f"uint8[8, 64] x{inputs}", nodes, stored)
    feeds = {"x": np.full((8, 64), 255, np.uint8)}
    feeds |= {"w": np.full((64, 4), 127, np.int8)} if inputs else {}
    (y,) = ortops.InferenceSession(source).run(None, feeds)
    assert (y == 255 * 127 * 64).all()
