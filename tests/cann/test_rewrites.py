"""Random nodes of the kinds whose rewrites have many corners, against stock ONNX Runtime."""

import numpy as np
import onnx
import pytest

import ortops
from ortops.cann import fixing
from ortops.cann.analysis import Analysis
from ortops.cann.opening import opened
from ortops.cann.options import Options
from ortops.rewrite.opsets.formulas.table import FORMULAS
from tests.support.atc import assert_mended, drawn, fixed_quietly, found, model, stock_results
from tests.support.atc_cases import NEGATING, branching, floats, ints, recurrent
from tests.support.routes import assert_same

MODES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def atc_nearest(mode, before, after):
    """The source indices of the kernel ResizeNearestNeighborV2."""
    i = np.arange(after)
    if "half_pixel" in mode:
        at = (i + 0.5) * before / after
    else:
        at = (
            i * (before - 1) / max(after - 1, 1) + 0.5
            if mode == "align_corners"
            else i * before / after
        )
    return np.minimum(np.floor(at + 1e-9), before - 1)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("mode", MODES)
def test_a_nearest_resize_is_reported_just_if_it_reads_other_elements(mode, rounding):
    for before, after in [(4, 8), (8, 4), (3, 9), (5, 7), (7, 5), (6, 1), (1, 4), (6, 9), (5, 5)]:
        node = f'y = Resize <coordinate_transformation_mode = "{mode}", nearest_mode = "{rounding}"> (x, "", "", s)'
        source = model(f"float[1, 1, 1, {before}] x", node, ints("s", 1, 1, 1, after))
        (read,) = stock_results(
            source, {"x": np.arange(before, dtype=np.float32).reshape(1, 1, 1, -1)}
        )
        differs = not np.array_equal(read.ravel(), atc_nearest(mode, before, after))
        assert found(source) == [("resize-nearest", "error")] * differs, (before, after)
        if differs:
            assert_mended(source)


@pytest.mark.parametrize("seed", range(40))
def test_resizes(seed):
    rng = np.random.default_rng(seed)
    mode = rng.choice(["nearest", "linear", "cubic"])
    settings = {
        "mode": f'"{mode}"',
        "coordinate_transformation_mode": f'"{rng.choice([*MODES, "half_pixel_symmetric"])}"',
        "nearest_mode": f'"{rng.choice(ROUNDINGS)}"',
        "cubic_coeff_a": rng.choice([-0.5, -0.75]),
        "exclude_outside": int(mode == "cubic" and rng.random() < 0.5),
        "antialias": int(mode != "nearest" and rng.random() < 0.5),
    }
    by_sizes = rng.random() < 0.5
    given = (
        ints("s", 1, 2, *rng.integers(2, 14, 2))
        if by_sizes
        else floats("s", 1, 1, *rng.choice([0.6, 0.75, 1.3, 2], 2))
    )
    spelt, gap = ", ".join(f"{k} = {v}" for k, v in settings.items()), '"", ' * by_sizes
    node = f'y = Resize <{spelt}> (x, "", {gap}s)'
    assert_mended(model(f"float{[1, 2, *rng.integers(4, 11, 2).tolist()]} x", node, given, 19))


SYMMETRIC = 'mode = "linear", coordinate_transformation_mode = "half_pixel_symmetric"'
CROP = 'coordinate_transformation_mode = "tf_crop_and_resize", extrapolation_value = 3.0'


@pytest.mark.parametrize(
    ("attributes", "scales"),
    [
        (CROP, (1, 1.5)),
        (CROP, (1.1, 1.1)),
        ('mode = "linear", antialias = 1', (0.5, 1.1)),
        (SYMMETRIC, (1.1, 1.1)),
        (SYMMETRIC, (0.1, 2)),
        ('coordinate_transformation_mode = "half_pixel_symmetric", nearest_mode = "floor"', (1.3, 0.6)),
    ],
)  # fmt: skip
def test_resizes_that_keep_or_empty_an_axis_or_land_on_a_tie(attributes, scales):
    constants = f"{floats('s', *scales)}, {floats('r', -0.21, 0.13, 1.27, 0.83)}"
    node = f"y = Resize <{attributes}, axes = [2, 3]> (x, r, s)"
    assert_mended(model("float[1, 2, 7, 5] x", node, constants, 19))


def test_the_opset_is_not_promised_past_a_node_that_is_mended_only_in_part():
    node = f'y = Resize <{SYMMETRIC}, axes = [2]> (x, "", s)'
    findings = ortops.check(model("float[1, 1, n] x", node, floats("s", 1.5), 19), "cann")
    mendable = {each.rule: each.mendable for each in findings}
    assert [mendable[name] for name in ("opset", "resize-symmetric", "resize-axes")] == [0, 0, 1]


@pytest.mark.parametrize(("shape", "mendable"), [("[1, 1, 2, 2]", True), ("[]", False)])
def test_other_attributes_do_not_take_a_node_of_unknown_rank_to_another_opset(shape, mendable):
    source = model(f"float{shape} x, float{shape} grid", "y = GridSample(x, grid)", "", 22)
    found = {each.rule: each.mendable for each in ortops.check(source, "cann")}
    assert (found["opset"], found["gridsample-attributes"]) == (mendable, True)


@pytest.mark.parametrize(
    ("node", "constants", "rules"),
    [
        ('y = Resize <mode = "linear"> (x, "", s)', "float[1, 2] s = {1, 2}", []),
        (
            "y = OneHot(x, d, v)",
            f"int64[0] d = {{}}, {floats('v', 0, 1)}",
            ["invalid-node", "onehot-range"],
        ),
    ],
)
def test_a_constant_of_an_odd_shape_is_no_bug(node, constants, rules):
    assert [rule for rule, _ in found(model("float[2, 3] x", node, constants))] == rules


@pytest.mark.parametrize("seed", range(30))
def test_pools(seed):
    rng = np.random.default_rng(seed)
    rank, op = int(rng.integers(1, 3)), rng.choice(["MaxPool", "MaxPool", "LpPool", "AveragePool"])
    kernel, strides, dilations = rng.integers([[2], [1], [1]], [[4], [3], [3]], (3, rank)).tolist()
    settings = f"pads = {rng.integers(0, 2, 2 * rank).tolist()}, dilations = {dilations}, ceil_mode = {rng.integers(2)}"
    settings = 'auto_pad = "SAME_LOWER"' if seed % 3 == 0 else settings
    shape = [2, 2, *rng.integers(6, 12, rank).tolist()]
    node = f"y = {op} <kernel_shape = {kernel}, strides = {strides}, {settings}> (x)"
    assert_mended(model(f"float{shape} x", node, opset=19))


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ab, bc, cd", [[2, 3], [3, 4], [4, 5]]),
        ("...ab,...bc,c->...a", [[6, 1, 2, 3], [1, 5, 3, 4], [4]]),
        ("a,b,c->cab", [[2], [3], [4]]),
        ("ab,ab,ab->", [[2, 3], [2, 3], [2, 3]]),
        ("aab,bc->ca", [[3, 3, 2], [2, 4]]),
        ("abaa->ba", [[2, 3, 2, 2]]),
        ("...aa->...", [[2, 3, 3]]),
        ("bqhd,bkhd,Z->bhqk", [[2, 3, 4, 5], [2, 6, 4, 5], [2]]),
    ],
)
def test_einsums(equation, shapes, open_sizes):
    names = [f"x{i}" for i in range(len(shapes))]
    spelt = [[f"n{size}" if open_sizes else str(size) for size in shape] for shape in shapes]
    inputs = ", ".join(
        f"float[{', '.join(shape)}] {name}" for name, shape in zip(names, spelt, strict=True)
    )
    source = model(inputs, f'y = Einsum <equation = "{equation}"> ({", ".join(names)})')
    rng = np.random.default_rng(0)
    feeds = {
        n: rng.standard_normal(shape, np.float32) for n, shape in zip(names, shapes, strict=True)
    }
    mended = ortops.fix(source, inputs=feeds)
    assert "Einsum" not in [node.op_type for node in mended.graph.node]
    np.testing.assert_allclose(
        stock_results(mended, feeds)[0], np.einsum(equation, *feeds.values()), 1e-4, 1e-5
    )


@pytest.mark.parametrize(
    ("op", "attributes"), [("LSTM", ""), ("GRU", ""), ("RNN", ""), ("LSTM", ", clip = 0.5")]
)
def test_a_layer_with_the_batch_first(op, attributes):
    """ONNX Runtime has no such kernels, so the same layer with the time first is the oracle."""
    usual = recurrent(op, attributes, 2, ', b, "", h')
    del usual["beside"]
    turned = usual | {"nodes": usual["nodes"].replace("<", "<layout = 1, ")}
    turned["inputs"] = (
        usual["inputs"].replace("[4, 3, 5]", "[3, 4, 5]").replace("[2, 3, 2] h", "[3, 2, 2] h")
    )

    def expected(x, h, **others):
        y, *states = stock_results(
            model(**usual), others | {"x": x.swapaxes(0, 1), "h": h.swapaxes(0, 1)}
        )
        return [y.transpose(2, 0, 1, 3), *(each.swapaxes(0, 1) for each in states)]

    assert (("rnn-layout", "error") in found(model(**turned))) == (op != "RNN")
    assert_mended(model(**turned), expected=expected)


def test_a_branch_that_never_runs_is_dropped_with_all_that_is_wrong_in_it():
    test = "s = Shape(x) n = Gather(s, zero) c = Equal(n, zero) "
    source = model(
        "float[2, 3] x, float[2, 3] w",
        test + branching("y", "y1 = Unique <axis = 0> (x)"),
        "int64 zero = {0}",
    )
    mended = ortops.fix(source)
    assert {each.mendable for each in ortops.check(source, "cann")} == {True}
    assert [node.op_type for node in mended.graph.node] == ["Neg"]


def test_nested_loops_and_an_if_on_the_counter():
    choice = branching("t", "t1 = Add(s, x)", "first").replace("Neg(w)", "Transpose(s)")
    inner = f"""b (int64 i, bool go, float[2, 2] s) => (bool on, float[2, 2] t) {{
        first = Equal(i, j) {choice} on = Identity(go) }}"""
    outer = f"""a (int64 j, bool g2, float[2, 2] u) => (bool o2, float[2, 2] v) {{
        v = Loop(n, "", u) <body = {inner}> o2 = Identity(g2) }}"""
    mended = assert_mended(
        model("float[2, 2] x", f'y = Loop(n, "", x) <body = {outer}>', "int64 n = {3}")
    )
    assert {node.op_type for node in mended.graph.node} == {"Add", "Transpose"}


def test_a_loop_past_the_limit_is_refused_at_once():
    source = model("float x", f'y = Loop(n, "", x) <body = {NEGATING}>', f"int64 n = {{{2**62}}}")
    assert "more than 200000 nodes" in ortops.check(source, "cann")[0].advice


def test_a_loop_over_an_open_axis_is_mended_once_its_size_is_given():
    source = model("float[n] x, float z", f'n = Size(x) y = Loop(n, "", z) <body = {NEGATING}>')
    assert "--input_shape" in ortops.check(source, "cann")[-1].advice
    assert_mended(source, input_shape="x:5")


def test_what_only_unrolling_decides_is_not_given_up():
    outer = f"""a (int64 j, bool g2, float u) => (bool o2, float v) {{
        v = Loop(j, "", u) <body = {NEGATING}> o2 = Identity(g2) }}"""
    source = model("float x", f'y = Loop(n, "", x) <body = {outer}>', "int64 n = {3}")
    assert [each.mendable for each in ortops.check(source, "cann")] == [True, True]
    assert found(ortops.fix(source)) == []


def test_a_loop_counter_is_never_negative():
    body = "b (int64 i, bool go) => (bool on, int64 t) { t = Mod(i, n) on = Identity(go) }"
    source = model("float x", f'y = Loop(n, "") <body = {body}>', "int64 n = {3}")
    assert found(source) == [("loop", "error")]


def test_a_condition_is_followed_through_the_ifs_before_it():
    def step(i):
        then = f"t () => (bool p{i}, float a{i}) {{ p{i} = Not(c{i}) a{i} = Neg(v{i}) }}"
        other = f"e () => (bool q{i}, float b{i}) {{ q{i} = Not(c{i}) b{i} = Abs(v{i}) }}"
        return f"c{i + 1}, v{i + 1} = If(c{i}) <then_branch = {then}, else_branch = {other}>"

    source = model("float v0", " ".join(map(step, range(4))), "bool c0 = {1}", outputs="v4")
    first_round = Analysis(opened(source, Options()).model, Options()).found
    assert [each.pattern.name for each in first_round].count("constant-condition") == 4
    assert [node.op_type for node in assert_mended(source).graph.node] == ["Neg", "Abs"] * 2


def test_loops_that_each_wait_for_the_one_before_are_all_unrolled(monkeypatch):
    monkeypatch.setattr(fixing, "_MAX_ROUNDS", 3)
    body = "b (int64 i, bool go, int64 s) => (bool on, int64 t) { t = Abs(s) on = Identity(go) }"
    loops = " ".join(f'n{i + 1} = Loop(n{i}, "", n{i}) <body = {body}>' for i in range(5))
    source = model("int64 x", f"{loops} y = Add(x, n5)", "int64 n0 = {1}")
    assert found(ortops.fix(source)) == []


def test_no_axis_is_added_to_a_resize_that_keeps_its_aspect_ratio():
    node = 'y = Resize <keep_aspect_ratio_policy = "not_larger"> (x, "", "", s)'
    source = model("float[1, 2, n] x", node, ints("s", 1, 2, 3))
    assert [each.op_type for each in fixed_quietly(source).graph.node] == ["Resize"]


def test_a_rule_that_cannot_be_judged_says_so_and_gives_no_empty_advice():
    nodes = "i = NonZero(k) s = Squeeze(i, zero) r = Reshape(x, s) y = GlobalMaxPool(r)"
    (finding,) = ortops.check(model("float[6] x, bool[9] k", nodes, ints("zero", 0)), "cann")
    assert "cannot tell, as the rank" in finding.message
    assert "declare" not in str(finding) and "--input_shape" not in str(finding)


def test_a_concat_loses_all_its_empty_inputs_at_once():
    nodes = "e = Slice(x, a, a, a) f = Neg(e) y = Concat <axis = 1> (e, x, none, f, x)"
    mended = assert_mended(
        model("float[2, 3] x", nodes, f"{ints('a', 1)}, float[2, 0] none = {{}}")
    )
    assert [list(node.input) for node in mended.graph.node] == [["x", "x"]]


def test_an_axis_known_to_be_empty_stays_so_below_opset_14():
    mended = ortops.fix(model("float[3, 0, 4] x", "y, z = FindMax(x)", opset=13))
    (y,) = ortops.InferenceSession(mended).run(None, {"x": np.zeros((3, 0, 4), np.float32)})
    assert y.shape == (3, 0)


def test_an_empty_output_of_strings_can_be_written():
    mended = ortops.fix(model("string[2, 3] x", "y = Slice(x, a, a, a)", ints("a", 1)))
    (y,) = ortops.InferenceSession(mended).run(None, {"x": np.full((2, 3), "s", object)})
    assert y.shape == (2, 0)


@pytest.mark.parametrize("axis", ["7", '"1"'])
def test_an_invalid_reader_of_an_empty_tensor(axis):
    nodes = f"e = Slice(x, a, a, a) y = Concat <axis = {axis}> (e, x)"
    rules = [rule for rule, _ in found(model("float[2, 3] x", nodes, ints("a", 1)))]
    assert rules == ["empty-tensor", "invalid-node"]


def test_sizes_that_follow_from_constants_are_folded():
    nodes = """s = Shape(x) f = Cast <to = 1> (s) r = Sqrt(f) k = Cast <to = 7> (r)
        y = Resize <mode = "cubic"> (x, "", "", k)"""
    source = model("float[1, 1, 9, 16] x", nodes)
    assert found(source) == []
    assert [node.op_type for node in assert_mended(source).graph.node] == ["Constant", "Resize"]


def test_a_rewrite_that_needs_a_later_opset_gets_it():
    source = model("int64[2, 5] x, int64 d", "y = OneHot(x, d, v)", floats("v", 0, 1), 9)
    assert assert_mended(source, {"d": np.array(4)}).opset_import[0].version == 13


def test_a_string_that_is_not_utf8_keeps_its_bytes():
    source = model("float[2] x", 'y = Constant <value_string = "a"> ()')
    source.graph.node[0].attribute[0].s = b"\xffa\0"
    (node,) = ortops.fix(source, compare=False).graph.node
    assert node.attribute[0].t.string_data == [b"\xffa\0"]


def shifted_below(bound, step):
    """`s + (s < bound) * step` for numbers from -1 on, which wraps them only with 0 and a length."""
    return f"""r = Range(zero, n, one) s = Sub(r, one) l = Less(s, {bound}) c = Cast <to = 7> (l)
        m = Mul(c, {step}) i = Add(s, m)"""


@pytest.mark.parametrize(
    ("nodes", "is_negative"),
    [
        ("r = Range(zero, n, one) i = Sub(r, one)", True),
        ("r = Range(zero, n, one) i = Add(r, minus)", True),
        ("m = Neg(n) i = Range(zero, m, minus)", True),
        ("r = Range(zero, n, one) m = Neg(r) i = Sub(m, one)", True),
        ("r = Range(zero, n, one) i = Mul(r, one)", False),
        (shifted_below("zero", "n"), False),
        (shifted_below("minus", "n"), True),
        (shifted_below("zero", "minus"), True),
    ],
)
def test_computed_negative_indices(nodes, is_negative):
    source = model(
        "float[k] x",
        f"n = Size(x) {nodes} j = Unsqueeze(i, last) y = GatherND(x, j)",
        "int64 zero = {0}, int64 one = {1}, int64 minus = {-1}, int64[1] last = {1}",
    )
    rules = [each.rule for each in ortops.check(source, "cann", input_shape="x:-1")]
    assert ("negative-index" in rules) == is_negative
    mended, feeds = fixed_quietly(source, input_shape="x:-1"), {"x": np.float32([4, 5, 6])}
    assert "negative-index" not in [
        each.rule for each in ortops.check(mended, "cann", input_shape="x:-1")
    ]
    assert stock_results(mended, feeds)[0].tolist() == stock_results(source, feeds)[0].tolist()


def twice(node, first, second, inputs="float[1, 2, 4, 4] x", opset=18, **keywords):
    """Two nodes that are alike but for the elements of their constant `c`."""
    nodes = " ".join(f"y{i} = {node.replace(' c)', f' c{i})')}" for i in (0, 1))
    stored = f"{first.replace(' c ', ' c0 ')}, {second.replace(' c ', ' c1 ')}"
    return model(inputs, nodes, stored, opset, "y0, y1", **keywords)


def column(numbers):
    return ints("c", *numbers).replace("[80]", "[80, 1]")


ROWS = np.arange(80) % 4 - 4


@pytest.mark.parametrize(
    "source",
    [
        twice("ReduceMax(x, c)", ints("c", 2), ints("c", 3)),
        twice('Resize <nearest_mode = "ceil"> (x, "", c)', floats("c", 1, 1, 1.5, 1), floats("c", 1, 1, 1.7, 1)),
        twice("GatherND(x, c)", column(ROWS), column(ROWS[::-1]), "float[4, 3] x"),
        model("float[1, 2, 4, 4] x", "y0 = Selu <alpha = 2.0> (x) y1 = Selu <alpha = 3.0> (x)", outputs="y0, y1"),
        model("float[n, m] x, float[n, n] z", "y0 = Transpose(x) y1 = Transpose(z)", outputs="y0, y1"),
        model("float[3] x", "y0, a = Dropout(x, r) y1, b = Dropout(x, r)", "float r = {0.5}", outputs="y0, y1, b"),
    ],
)  # fmt: skip
def test_nodes_that_differ_only_in_a_detail_get_rewrites_of_their_own(source):
    assert_mended(source)


def test_nodes_that_are_alike_share_one_rewrite(monkeypatch):
    built, gelu = [], FORMULAS["Gelu"]
    monkeypatch.setitem(FORMULAS, "Gelu", lambda g, n: built.append(n) or gelu(g, n))
    nodes = " ".join(f"v{i + 1} = Gelu(v{i})" for i in range(30))
    mended = ortops.fix(model("float[n, 3] v0", nodes, opset=20, outputs="v30"))
    assert len(built) == 1
    assert [node.op_type for node in mended.graph.node].count("Erf") == 30


@pytest.mark.parametrize("counted", [0, 1])
def test_an_extent_that_onnx_gets_wrong_is_set_right(counted):
    """A third row of windows would start in the padding. ONNX Runtime leaves it out, but onnx counts it."""
    window = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 0, 1, 0], ceil_mode = 1"
    nodes = f"p = AveragePool <{window}, count_include_pad = {counted}> (x) y = Neg(p)"
    fixed = assert_mended(model("float[1, 1, 3, 3] x", nodes, opset=17))
    (y,) = onnx.shape_inference.infer_shapes(fixed).graph.output
    assert not any(x.name == "ceil_mode" for node in fixed.graph.node for x in node.attribute)
    assert y.type.tensor_type.shape.dim[2].dim_value == 2


def test_a_pad_that_wraps_is_not_written_as_another():
    nodes = 'q = Pad <mode = "wrap"> (x, p) y = AveragePool <kernel_shape = [1]> (q) z = DFT(s)'
    source = model(
        "float[1, 1, 4] x, float[1, 8, 1] s", nodes, "int64[6] p = {0, 0, 2, 0, 0, 1}", 19, "y, z"
    )
    feeds = drawn(source)
    assert_same(
        stock_results(fixed_quietly(source, compare=False), feeds),
        stock_results(source, feeds),
        1e-6,
    )


def test_fix_draws_an_image_that_holds_the_window():
    pool = "y = MaxPool <kernel_shape = [5, 5], strides = [3, 3], dilations = [2, 2]> (x)"
    source = model("float[1, 1, h, w] x", pool, opset=17)
    feeds = {"x": np.arange(90, dtype="f").reshape(1, 1, 9, 10)}
    assert stock_results(ortops.fix(source, input_shape="x:1,1,-1,-1"), feeds)[0].item() == 88


@pytest.mark.parametrize("operator", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_pooled_extreme_is_one_of_the_numbers_to_the_last_bit(operator, dtype):
    limits, name = np.finfo(dtype), "float16" if dtype == np.float16 else "float"
    ends = np.array([3 * limits.smallest_subnormal, limits.max, np.inf, 1.5], dtype)
    x = np.repeat([*ends, *-ends], 2).reshape(8, 2)
    source = model(f"{name}[8, 2] x", f"y = {operator} <axes = [1]> (x)", opset=17)
    fixed = ortops.fix(source)
    assert operator not in {node.op_type for node in fixed.graph.node}
    np.testing.assert_array_equal(stock_results(fixed, {"x": x})[0], x[:, :1])


def test_a_dilated_pool_keeps_minus_infinity_beside_its_pads():
    node = "y = MaxPool <kernel_shape = [3, 3], dilations = [2, 2], pads = [2, 2, 2, 2]> (x)"
    x = np.full((1, 1, 6, 6), -np.inf, np.float32)
    assert_mended(model("float[1, 1, 6, 6] x", node), {"x": x}, lambda x: [x])


def test_a_gemm_whose_beta_is_0_does_not_read_its_third_input():
    source = model("float[2, 2] a, float[2, 2] c", "y = Gemm <beta = 0.0> (a, a, c)", opset=13)
    assert_mended(
        source, {"c": np.full((2, 2), np.inf, np.float32)}, lambda a, c: [a @ a], cann="7.0"
    )


def test_a_negative_index_that_a_pad_puts_in_is_wrapped():
    inputs, constants = (
        "float[5, 2] x, int64[2, 1] i, float[3, 2] u",
        "int64[4] p = {0, 0, 1, 0}, int64 v = {-1}",
    )
    source = model(inputs, "j = Pad(i, p, v) y = ScatterND(x, j, u)", constants, 17)
    assert "negative-index" in dict(found(source))
    assert_mended(source, {"i": np.int64([[0], [2]])})
