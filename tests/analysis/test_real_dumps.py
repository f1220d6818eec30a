"""`compare` on dumps with the quirks that GE's dumper and real compiled models have."""

import numpy as np
import pytest

import ortops
from tests.support import om_writer
from tests.support.atc import with_arrays
from tests.support.command import ortops_command
from tests.support.dump_writer import Stored, on_chip, write_raw
from tests.support.routes import parse
from tests.support.samples import normal

X, W = normal(4, 16), normal(16, 16, seed=1) / 4
GEMM = with_arrays(parse("g (float[4, 16] x) => (y) { [fc] y = Gemm(x, w, x) }"), {"w": W})


def written(folder, *files):
    """Each file is an operator, a node and its one output, in the order in which they run."""
    for task, (operator, node, output) in enumerate(files, 1):
        write_raw(folder, operator, node, task, [output])
    return folder


@pytest.mark.parametrize("scale", [1, 1.1])
def test_conversions_before_and_inside_an_expanded_node_are_not_its_result(tmp_path, scale):
    origin, y = ("fc", 0), (X @ W + X) * scale
    written(
        tmp_path,
        ("TransData", "trans_TransData_1", on_chip(X, origin)),
        ("MatMulV2", "PartitionedCall_fc_MatMulV2_3", on_chip(X @ W)),
        ("TransData", "trans_TransData_2", on_chip(X @ W, origin)),
        ("Add", "PartitionedCall_fc_add_4", on_chip(y)),
        ("Cast", "trans_Cast_3", on_chip(y, origin)),
    )
    found = ortops.compare(GEMM, tmp_path, inputs={"x": X})
    assert [(row.file.split(".")[1], bool(row.failures)) for row in found.rows] == [
        ("trans_Cast_3", scale != 1)
    ]


def test_the_compiled_model_says_which_part_of_an_expanded_node_gives_the_output(tmp_path):
    names, tensor = (
        ["PartitionedCall_fc_MatMulV2_3", "PartitionedCall_fc_add_4"],
        om_writer.Tensor("float16", X.shape),
    )
    nodes = [om_writer.Node("x", "Data", [], [tensor])]
    for name in names:
        nodes.append(om_writer.Node(name, "Add", [f"{nodes[-1].name}:0"], [tensor], ["fc"]))
    om = om_writer.write_om(tmp_path / "m.om", om_writer.Model(nodes, {"y": f"{names[1]}:0"}))
    written(
        tmp_path / "dump", ("Add", names[0], on_chip(X @ W)), ("Add", names[1], on_chip(X @ W + X))
    )
    assert ortops.compare(GEMM, tmp_path / "dump", inputs={"x": X}, om=om).passed


def test_a_dump_without_origins_asks_for_the_compiled_model(tmp_path):
    model = with_arrays(
        parse("g (float[4, 16] x) => (y) { [product] p = MatMul(x, w) [sum] y = Add(p, x) }"),
        {"w": W},
    )
    written(
        tmp_path, ("Cast", "trans_Cast_0", on_chip(X)), ("MatMulV2", "product", on_chip(X @ W + X))
    )
    assert "--om" in ortops.compare(model, tmp_path, inputs={"x": X}).advice


@pytest.mark.parametrize("names", [("Tanh_0", "Tanh_1"), ("Tanh_1", "Tanh_2")])
def test_atc_counts_only_the_unnamed_nodes_and_fix_all(tmp_path, names):
    model = parse("g (float[4, 16] x) => (y) { [first] a = Neg(x) b = Tanh(a) y = Tanh(b) }")
    b = np.tanh(-X)
    written(
        tmp_path / "chip", ("Tanh", names[0], on_chip(b)), ("Tanh", names[1], on_chip(np.tanh(b)))
    )
    ortops.dump(model, {"x": X}, tmp_path / "own")
    for found in (
        ortops.compare(model, tmp_path / "chip", inputs={"x": X}),
        ortops.compare(tmp_path / "own", tmp_path / "chip", model=model),
    ):
        assert (found.passed, [row.node for row in found.rows]) == (True, ["Tanh_1", "Tanh_2"])
    assert ortops.compare(model, tmp_path / "own").passed


@pytest.mark.parametrize("batch", ["2", "n"])
@pytest.mark.parametrize("shape", [(4, 16), (64,)])
def test_an_input_has_the_shape_in_which_its_reader_sees_it(tmp_path, batch, shape):
    sizes = f"int64[{len(shape)}] s = {{{str(list(shape))[1:-1]}}}"
    model = parse(
        f"g (float[{batch}, 2, 16] x) => (y) <{sizes}> {{ r = Reshape(x, s) [neg] y = Neg(r) }}"
    )
    x = X.reshape(shape)
    written(tmp_path, ("Data", "x", Stored(x, original_shape=())), ("Neg", "neg", on_chip(-x)))
    assert ortops.compare(model, tmp_path).verdict().startswith("PASS: 2 tensors")


@pytest.mark.parametrize("is_the_same", [True, False])
def test_one_task_may_read_an_input_twice(tmp_path, is_the_same):
    model = parse("g (float[4, 16] x) => (y) { [square] y = Mul(x, x) }")
    second = write_raw(tmp_path, "Data", "x", 1, [Stored(X if is_the_same else -X)])
    second.rename(f"{second}7")
    written(tmp_path, ("Data", "x", Stored(X)), ("Mul", "square", on_chip(X * X)))
    if is_the_same:
        assert ortops.compare(model, tmp_path).passed
    else:
        with pytest.raises(ortops.OrtOpsError, match="no Data node holds"):
            ortops.compare(model, tmp_path)


def test_a_yuv_image_has_fewer_bytes_than_its_shape_says(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 13]> g (float[1, 3, 16, 16] x) => (y) { [neg] y = Neg(x) }'
    (model := tmp_path / "m.onnxtxt").write_text(text)
    sizes = "src_image_size_w: 16 src_image_size_h: 16"
    (aipp := tmp_path / "a.cfg").write_text(
        f"aipp_op {{ aipp_mode: static input_format: YUV420SP_U8 {sizes} }}"
    )
    data = np.random.default_rng(0).integers(0, 256, 384, np.uint8)
    colours = data[256:].reshape(8, 8, 2).repeat(2, 0).repeat(2, 1)
    x = np.float32(np.dstack([data[:256].reshape(16, 16), colours]).transpose(2, 0, 1)[None])
    image = Stored(data, "NHWC", (), dims=(1, 16, 16, 3))
    written(tmp_path / "dump", ("Data", "x", image), ("Neg", "neg", on_chip(-x)))
    done = ortops_command("compare", model, tmp_path / "dump", "--insert_op_conf", aipp)
    assert done.exit_code == 0, done.output


@pytest.mark.parametrize("scale", [1, 1.1])
@pytest.mark.parametrize("ending", ["r = Relu(d)", "j = Concat <axis = 0> (d, x) r = Relu(j)"])
def test_a_dequantiser_may_hold_the_relu_behind_it(tmp_path, ending, scale):
    nodes = "q = AscendQuant <scale = 32.0> (x) p = MatMul(q, w) [dequant] d = AscendDequant(p, s)"
    w, step = np.int8(np.rint(W * 64)), np.float32([2**-11])
    text = f"g (float[4, 16] x) => (y) {{ {nodes} {ending} [neg] y = Neg(r) }}"
    model = with_arrays(parse(text), {"w": w, "s": step.view(np.uint32).astype(np.uint64)})
    d = np.float32(np.rint(X * 32).clip(-128, 127) @ w * step * scale).clip(0)
    y = -(np.concatenate([d, X.clip(0)]) if "Concat" in ending else d)
    written(tmp_path, ("AscendDequant", "dequant", on_chip(d)), ("Neg", "neg", on_chip(y)))
    found = ortops.compare(model, tmp_path, inputs={"x": X}, max_error=0.5)
    assert (found.passed, "dequant" in found.suspects) == (scale == 1, scale != 1)


@pytest.mark.parametrize("scale", [1, 1.05])
@pytest.mark.parametrize("is_folded", [False, True])
@pytest.mark.parametrize(("operator", "function"), [("Mul", np.multiply), ("Add", np.add)])
def test_a_product_may_hold_the_constant_behind_it(tmp_path, operator, function, is_folded, scale):
    nodes = f"[product] p = MatMul(x, w) [next] q = {operator}(p, k) [neg] y = Neg(q)"
    model = with_arrays(
        parse(f"g (float[4, 16] x) => (y) <float k = {{2}}> {{ {nodes} }}"), {"w": W}
    )
    q = function(p := X @ W * scale, 2)
    written(
        tmp_path,
        ("MatMulV2", "product", on_chip(q if is_folded else p)),
        ("Neg", "neg", on_chip(-q)),
    )
    found = ortops.compare(model, tmp_path, inputs={"x": X})
    assert (found.passed, "product" in found.suspects) == (scale == 1, scale != 1)


LINEAR = "[product] p = MatMul(a, w) [next] y = {}(p, k)"


@pytest.mark.parametrize("copy", [("Cast", "trans_Cast_1"), None])
def test_a_small_folded_bias_shows_from_the_chip_s_own_inputs(tmp_path, copy):
    text = f"g (float[4, 16] x) => (y) <float k = {{0.01}}> {{ [sin] a = Sin(x) {LINEAR.format('Add')} }}"
    x = X * 100
    y = (a := np.float32(np.float16(np.sin(np.float32(np.float16(x)))))) @ W + np.float32(0.01)
    files = [("Sin", "sin", on_chip(a)), ("MatMulV2", "product", on_chip(y))]
    written(tmp_path, *files, *([(*copy, Stored(y, origin=("next", 0)))] if copy else []))
    found = ortops.compare(with_arrays(parse(text), {"w": W}), tmp_path, inputs={"x": x})
    assert (found.passed, [row.node for row in found.rows]) == (True, ["sin", "next"])


@pytest.mark.parametrize("scale", [1, 1.02])
def test_a_folded_bias_is_found_though_the_reference_lacks_the_product(tmp_path, scale):
    text = f"g (float[4, 16] a) => (y) <float k = {{2}}> {{ {LINEAR.format('Add')} }}"
    model = with_arrays(parse(text), {"w": W})
    ortops.dump(model, {"a": X}, tmp_path / "own", nodes=["next"])
    written(tmp_path / "chip", ("MatMulV2", "product", on_chip((X @ W + 2) * scale)))
    found = ortops.compare(tmp_path / "own", tmp_path / "chip", model=model)
    assert (found.passed, [row.node for row in found.rows]) == (scale == 1, ["next"])


def test_isolating_takes_no_other_input_of_a_reader_for_a_folded_result(tmp_path):
    nodes = f"{LINEAR.format('Add')} [sum] z = Add(y, a)"
    model = with_arrays(
        parse(f"g (float[4, 16] a) => (z) <float k = {{2}}> {{ {nodes} }}"), {"w": W}
    )
    write_raw(tmp_path, "MatMulV2", "product", 1, [on_chip(y := X @ W + 2)])
    write_raw(tmp_path, "Add", "sum", 2, [on_chip(y + X)], inputs=[on_chip(X), on_chip(y)])
    assert ortops.compare(model, tmp_path, inputs={"a": X}, isolate=True).passed


def test_an_earlier_fault_does_not_pass_for_a_folded_factor(tmp_path):
    nodes = f"[abs] a = Abs(x) {LINEAR.format('Mul')} [neg] z = Neg(y)"
    model = with_arrays(
        parse(f"g (float[4, 16] x) => (z) <float k = {{4}}> {{ {nodes} }}"), {"w": W}
    )
    p = (a := 4 * abs(X)) @ W
    written(
        tmp_path,
        ("Abs", "abs", on_chip(a)),
        ("MatMulV2", "product", on_chip(p)),
        ("Neg", "neg", on_chip(-4 * p)),
    )
    found = ortops.compare(model, tmp_path, inputs={"x": X})
    assert [row.node for row in found.rows if "unexplained" in row.failures] == ["abs"]


@pytest.mark.parametrize(("divisor", "passes"), [(4, True), (1, False)])
def test_a_pool_s_sums_need_no_file_of_their_divider(tmp_path, divisor, passes):
    pool = "[pool] p = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x)"
    model = parse(f"g (float[1, 4, 4, 4] x) => (y) {{ {pool} [neg] y = Neg(p) }}")
    sums = X.reshape(1, 4, 2, 2, 2, 2).sum((3, 5))
    written(
        tmp_path, ("AvgPoolV2", "pool", on_chip(sums)), ("Neg", "neg", on_chip(-sums / divisor))
    )
    found = ortops.compare(model, tmp_path, inputs={"x": X.reshape(1, 4, 4, 4)})
    assert (found.passed, "pool" in found.suspects) == (passes, not passes)


def test_an_average_pool_gives_sums_which_another_node_divides(tmp_path):
    model = parse(
        "g (float[1, 4, 4, 4] x) => (y) { [pool] y = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x) }"
    )
    sums = X.reshape(1, 4, 2, 2, 2, 2).sum((3, 5))
    written(
        tmp_path, ("AvgPoolV2", "pool", on_chip(sums)), ("Mul", "pool_mul_layer", on_chip(sums / 4))
    )
    assert ortops.compare(model, tmp_path, inputs={"x": X.reshape(1, 4, 4, 4)}).passed


def compiled(path, *nodes):
    """Each node is a name, a type, its ONNX node and its number of outputs. The last gives `y`."""
    tensor = om_writer.Tensor("float16", X.shape)
    made = [
        om_writer.Node(name, kind, ["x:0"], [tensor] * count, [origin])
        for name, kind, origin, count in nodes
    ]
    data = om_writer.Node("x", "Data", [], [tensor])
    return om_writer.write_om(path, om_writer.Model([data, *made], {"y": f"{made[-1].name}:0"}))


def test_each_gear_has_its_own_copy_of_an_expanded_node(tmp_path):
    model = parse("g (float[4, 16] x) => (y) { [abs] a = Abs(x) [neg] y = Neg(a) }")
    names = [f"PartitionedCall_abs_Abs_1_ascend_mbatch_batch_{at}" for at in (0, 1)]
    om = compiled(
        tmp_path / "m.om", *((name, "Abs", "abs", 1) for name in names), ("neg", "Neg", "neg", 1)
    )
    written(
        tmp_path / "dump",
        ("Abs", names[1], on_chip(abs(X))),
        ("Neg", "neg", on_chip(-abs(X), ("neg/part", 0))),
    )
    found = ortops.compare(model, tmp_path / "dump", inputs={"x": X}, om=om)
    assert (found.passed, [row.node for row in found.rows]) == (True, ["abs", "neg"])


def test_a_recurrent_kernel_has_the_states_of_all_steps(tmp_path):
    text = "g (float[4, 1, 16] x) => (y) { [rnn] y, last = RNN <hidden_size = 16> (x, w, r) }"
    model = with_arrays(parse(text), {"w": W.T[None], "r": 0 * W[None]})
    y = np.tanh(X @ W).reshape(4, 1, 16)
    write_raw(tmp_path / "dump", "DynamicRNN", "kernel", 1, [on_chip(y), on_chip(y)])
    om = compiled(tmp_path / "m.om", ("kernel", "DynamicRNN", "rnn", 2))
    assert ortops.compare(model, tmp_path / "dump", inputs={"x": X.reshape(4, 1, 16)}, om=om).passed


@pytest.mark.parametrize("origin", [None, ("a_mul_layer", 0)])
def test_a_node_of_the_model_may_be_called_like_a_pool_s_divider(tmp_path, origin):
    model = parse("g (float[4, 16] x) => (y) { [a] b = Abs(x) [a_mul_layer] y = Neg(b) }")
    written(
        tmp_path, ("Abs", "a", on_chip(abs(X))), ("Neg", "a_mul_layer", on_chip(-abs(X), origin))
    )
    assert ortops.compare(model, tmp_path, inputs={"x": X}).passed
