import json

import numpy as np
import onnx
import pytest
import sympy

import ortops
from tests.support.command import ortops_command
from tests.support.routes import ROOT, parse, run
from tests.support.samples import declared


def described(model):
    inferred = ortops.infer_shapes(model)
    graphs = [inferred.graph, *(a.g for node in inferred.graph.node for a in node.attribute)]
    return {
        value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
        if value.type.tensor_type.HasField("shape")
        else None
        for graph in graphs
        for value in (*graph.value_info, *graph.output)
    }


def shapes(body, inputs="float[n, m] x", opset=18):
    imports = '"ortops": 1, "com.microsoft": 1'
    return described(parse(f"g ({inputs}) => (y) {{ {body} }}", opset, imports))


def test_symbols_survive_dialect_and_standard_operators():
    found = shapes("""a = PhonyConcat(x, x, x) b = Relu(a) c, d = PhonySplit <split_dim = [1]> (b)
        e = Concat <axis = 0> (c, d) y = Flatten <axis = 0> (e)""")
    assert [found[name] for name in "bdey"] == [
        ["3*n", "m"],
        ["3*n", "m/2"],
        ["6*n", "m/2"],
        [1, "3*m*n"],
    ]


def test_computed_shape_arguments_are_followed():
    body = """s = Shape(like) i = Constant <value_ints = [2]> () h = Gather(s, i)
        two = Constant <value_int = 2> () w = Mul(h, two) image = Concat <axis = 0> (h, w)
        block = Constant <value_ints = [2, 2]> () y = Col2Im(x, image, block)"""
    assert shapes(body, "float[n, 12, l] x, float[1, 1, k] like")["y"] == ["n", 3, "k", "2*k"]


def test_the_expand_that_pytorch_exports():
    body = """s = Shape(x) n = Shape(s) ones = ConstantOfShape <value = int64[1] {1}> (n)
        minus = Neg(ones) keep = Equal(s, minus) t = Where(keep, ones, s) y = Expand(one, t)"""
    assert shapes(body, "float[n, m] x, float[1] one")["y"] == ["n", "m"]


@pytest.mark.parametrize(
    ("x", "axis", "count", "expected"),
    [
        ("[11, 16]", 1, 2, [11, 8]),
        ("[]", 1, 1, None),
        ("[n, m]", 1, 2, ["n", "m/2"]),
        ("[4, 8]", -1, 2, [4, 4]),
        ("[10]", 0, 1, [10]),
        ("[6, 4, 8]", 0, 3, [2, 4, 8]),
        ("[6, 4]", None, 2, ["unknown", "unknown_1"]),
        ("[6]", None, 2, ["unknown"]),
    ],
)
def test_the_five_rules_of_split(x, axis, count, expected):
    outputs = ", ".join(f"y{i}" for i in range(count))
    fixed = "" if axis is None else f"a = Constant <value_int = {axis}> ()"
    inputs = f"float16{x} x" + ", int32 a" * (axis is None)
    model = parse(
        f"g ({inputs}) => ({outputs}) {{ {fixed} {outputs} = ortops.Split <num_split = {count}> (a, x) }}"
    )
    assert [described(model)[f"y{i}"] for i in range(count)] == [expected] * count
    types = {end.type.tensor_type.elem_type for end in ortops.infer_shapes(model).graph.output}
    assert types == {onnx.TensorProto.FLOAT16}


def test_subgraphs():
    body = """y = If (c) <then_branch = a () => (t) { u = PhonyConcat(x, x) t = Neg(u) },
                          else_branch = b () => (e) { e = Concat <axis = 0> (x, x) }>
        s = Scan (x) <num_scan_inputs = 1, body = rows (r) => (d) { d = PhonyConcat(r, r, r) }>"""
    found = shapes(body, "float[n, m] x, bool c")
    assert [found[name] for name in "uyds"] == [["2*n", "m"], ["2*n", "m"], ["3*m"], ["n", "3*m"]]


def test_contrib_operators_and_what_is_declared_behind_unknown_ones():
    assert shapes("a = com.microsoft.Gelu(x) y = PhonyConcat(a, a)")["y"] == ["2*n", "m"]
    model = parse(
        "g (float[n] x) => (y) <float[k, 2] a> { a = npu.Unheard(x) y = PhonyConcat(a, a) }"
    )
    assert described(model)["y"] == ["2*k", 2]


def test_names_that_are_expressions_or_mean_nothing():
    assert shapes("y = PhonyConcat(x, x)", 'float["a + b"] x')["y"] == ["2*(a + b)"]
    model = parse('g (float["-1", "-1"] x) => (y) { y = Transpose(x) }')
    assert len(set(described(model)["y"])) == 2


def test_expressions_give_the_real_extents():
    body = """k = Constant <value_ints = [1, 1, 3, 3]> () w = ConstantOfShape(k)
        a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)
        b = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)
        c = ConvTranspose <strides = [3, 2]> (b, w)
        s = Constant <value = float[4] {1, 1, 1.5, 0.7}> () y = Resize(c, , s)"""
    model = parse(f"g (float[1, 1, h, v] x) => (y) {{ {body} }}")
    for h, v in ((7, 30), (16, 9), (33, 34)):
        (y,) = run("auto", model, {"x": np.ones((1, 1, h, v), np.float32)})
        assert [sympy.sympify(d).subs({"h": h, "v": v}) for d in described(model)["y"]] == list(
            y.shape
        )


@pytest.mark.parametrize("sample", declared("SAMPLES"), ids=str)
def test_each_samples_expressions_give_its_real_shapes(sample):
    sizes = {
        f"{n}_{axis}": size for n, x in sample.feeds().items() for axis, size in enumerate(x.shape)
    }
    found = described(sample.model(shapes="symbolic"))
    reads_numbers = any(x.dtype.kind == "i" and x.ndim < 2 for x in sample.feeds().values())
    for index, real in enumerate(sample.outputs()):
        for dim, size in zip(found[f"y{index}"], real.shape, strict=True):
            assert "unknown" in str(dim) or sympy.sympify(dim).subs(sizes) == size
            assert "unknown" not in str(dim) or reads_numbers or "nms" in sample.op.lower(), (
                "only fed integers and suppression can hide an extent"
            )


def test_a_fault_names_its_node():
    with pytest.raises(ortops.OrtOpsError, match=r"'bad' \(MatMul\).*float32\[4, 3\]"):
        shapes("a = PhonyConcat(x, x) [bad] y = MatMul(a, a)", "float[2, 3] x")


def test_the_command(tmp_path):
    example = ROOT / "graphs/example.onnxtxt"
    done = ortops_command("shapes", example, "-o", tmp_path / "typed.onnx")
    assert ["columns", "float32", "[batch,", "8,", "6]"] in map(str.split, done.stdout.splitlines())
    assert len(onnx.load(tmp_path / "typed.onnx").graph.value_info) == 5
    values = json.loads(ortops_command("shapes", example, "--json").stdout)["values"]
    assert values[-1] == {"name": "image", "type": "float32", "shape": ["batch", 2, 2, 3]}


def test_a_cached_bound_is_a_python_int_whoever_asked_first():
    for bound in (ortops.definition.minimum, ortops.definition.maximum):
        bound(sympy.Integer(7001), sympy.Integer(7002))
        assert type(bound(7001, 7002)) is int
