import contextlib
import itertools
import json

import numpy as np
import onnx
import onnxruntime
import pytest

import ortops
from tests.support.command import ortops_command
from tests.support.graphs import random_graph
from tests.support.routes import options, parse
from tests.support.samples import declared, normal


def ranges_of(body, given, inputs="float[n, m] x"):
    return ortops.infer_ranges(parse(f"g ({inputs}) => (y) {{ {body} }}"), given)


def split(axis, count=4):
    outputs = ", ".join(["y", *(f"y{i}" for i in range(1, count))])
    known = "" if axis is None else f"a = Constant <value_int = {axis}> ()"
    return f"{known} {outputs} = ortops.Split <num_split = {count}> (a, x)"


def test_the_sound_rule_of_split_on_every_output():
    given = {"x": [(2, 8), (5, 20)]}
    found = ranges_of(split(1), given)
    assert {found[name] for name in ("y", "y1", "y2", "y3")} == {((2, 8), (2, 5))}
    assert found["x"] == ((2, 8), (5, 20))
    assert ranges_of(split(None), given, "float[n, m] x, int32 a")["y3"] == ((1, 8), (2, 20))
    assert ranges_of(split(None), {"x": [(5, 21)]}, "float[n] x, int32 a")["y3"] == ((2, 5),)
    assert ranges_of(split(0), {"x": [(1, None), -1]})["y"] == ((1, None), (0, None))
    assert ranges_of(split(0), {}, "float[] x")["y"] is None


def test_integers_stay_exact():
    found = ranges_of(split(0, 3), {"x": [(2**24 + 1, 2**62 + 1), 1]})
    assert found["y"][0] == ((2**24 + 3) // 3, (2**62 + 1) // 3)


def test_tight_where_one_symbol_appears_twice_or_two_must_agree():
    halves = "first, y = Split <num_outputs = 2> (x)"
    assert ranges_of(halves, {"x": [(11, 10**9 + 1), 1]})["y"][0] == (5, 5 * 10**8)
    assert ranges_of(halves, {"x": [(11, None), 1]})["y"][0] == (5, None)
    given, inputs = {"x": [(1, 8000)], "z": [(4000, None)]}, "float[n] x, float[m] z"
    assert ranges_of("y = PhonyConcat(x, z)", given, inputs)["y"] == ((8000, 16_000),)
    rejoined = f"{split(1)} z = Concat <axis = 1> (x, y)"
    assert ranges_of(rejoined, {"x": [1, (5, 23)]})["z"][1] == (10, 25)


def test_data_dependent_extents_get_their_bounds():
    given = {"x": [(1, 8), 5]}
    assert ranges_of("y = NonZero(x)", given)["y"] == ((2, 2), (0, 40))
    assert ranges_of("y = Unique(x)", given)["y"] == ((1, 40),)
    assert ranges_of("y = Compress <axis = 0> (x, c)", given, "float[n, m] x, bool[6] c")["y"][
        0
    ] == (0, 6)
    assert ranges_of("y, i = TopK(x, k)", given, "float[n, m] x, int64[1] k")["i"][1] == (0, 5)
    nms = "k = Constant <value_ints = [10]> () y = NonMaxSuppression(b, s, k)"
    inputs = "float[n, boxes, 4] b, float[n, 3, boxes] s"
    assert ranges_of(nms, {"b": [(1, 2), (1, 100), 4]}, inputs)["y"] == ((0, 60), (3, 3))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Shape(x) y = Reshape(x, s)", [(6, 6), (1, 2)]),
        (
            "s = Shape(x) k = Constant <value = int64[2] {7, 0}> () t = Sub(s, k) y = Reshape(x, t)",
            [(6, 6), (1, 2)],
        ),
        (
            """s = Shape(x) i = Constant <value = int64[1] {1}> () b = Gather(s, i) e = Sub(b, i) m = Neg(i)
            t = Concat <axis = 0> (e, m) y = Reshape(x, t)""",
            [(1, 6), (1, 12)],
        ),
        (
            """s = Shape(x) i = Constant <value = int64[1] {1}> () b = Gather(s, i) e = Sub(b, i)
            z = Sub(i, i) y = Slice(x, z, e)""",
            [(0, 1), (1, 2)],
        ),
        (
            """s = Shape(x) f = Cast <to = 1> (s) k = Constant <value = float {1.5}> () m = Mul(f, k)
            w = Floor(m) t = Cast <to = 7> (w) y = ConstantOfShape(t)""",
            [(9, 9), (1, 3)],
        ),
        (
            'r = ReduceSum <axes = [1]> (x) y = Einsum <equation = "...j,...j->...j"> (r, x)',
            [(6, 6), (1, 2)],
        ),
    ],
)
def test_computed_arguments_at_the_opset_of_the_model_zoo(body, expected):
    model = parse(f"g (float[6, m] x) => (y) {{ {body} }}", 12)
    assert ortops.infer_ranges(model, {"x": [6, (1, 2)]})["y"] == tuple(expected)


def test_a_loop_is_bounded_by_its_trips_and_what_it_carries_may_grow():
    body = """t = Constant <value_int = 7> ()
        grown, y = Loop (t, "", x) <body = b (int64 i, bool c, v) => (go, w, row) {
            go = Not(c) w = PhonyConcat(v, v) row = Identity(x) }>"""
    found = ranges_of(body, {"x": [(1, 3), 2]})
    assert (found["grown"], found["y"]) == (((0, None), (2, 2)), ((0, 7), (0, 3), (0, 2)))


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (split(1), "Split_1.*extent 5 to 7, expected a multiple of 4"),
        ("[cut] y = ortops.Slice <offsets = [0, 4], size = [1, 4]> (x)", "'cut'.*extent 5 to 7"),
        ("s = Constant <value_ints = [9]> () [r] y = Reshape(x, s)", "'r'.*elements .* is 5 to 7"),
        (
            "a, b = PhonySplit <split_dim = [1]> (x) [late] y = ortops.Slice <offsets = [0, 0], size = [1, 7]> (x)",
            "'late'",
        ),
    ],
)
def test_a_range_without_a_valid_input_names_the_node(body, says):
    with pytest.raises(ortops.OrtOpsError, match=says):
        ranges_of(body, {"x": [1, (5, 7)]})


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"X": [1, 3]}, "no input 'X'.*did you mean x"),
        ({"x": [1]}, "the model declares"),
        ({"x": [1, 4]}, "fixes it at 3"),
        ({"x": [(8, 1), 3]}, "from low to high"),
        ({"x": ["1", 3]}, "expected an extent"),
        ({"x": [(1, 2), 3], "z": [(3, 4)]}, "other axes named 'n'"),
        ("x:1~~8,3", "expected N, LOW~HIGH or -1"),
    ],
)
def test_bad_ranges(given, says):
    with pytest.raises(ortops.OrtOpsError, match=says):
        ranges_of("y = Relu(x)", given, "float[n, 3] x, float[n] z")


def test_the_flag_in_the_spelling_of_huaweis_compiler(tmp_path):
    model = parse(
        'g (float[?, 3, ?, ?] "x:0", float[k] z) => (y) { y = PhonyConcat <concat_dim = [2]> ("x:0", "x:0") }'
    )
    onnx.save(model, path := tmp_path / "m.onnx")
    flag = ["--input-shape", " x:0:1~8, 3, 32 ~ 64,-1; z:4; "]
    values = json.loads(ortops_command("shapes", path, *flag, "--json").stdout)["values"]
    assert [each["range"] for each in values[1:]] == [
        [[4, 4]],
        [[1, 8], [3, 3], [64, 128], [0, None]],
    ]
    assert "[1~8, 3, 64~128, 0~inf]" in ortops_command("shapes", path, *flag).stdout
    assert ortops_command("shapes", path, "--input-shape", "1,2").exit_code == 2


@pytest.mark.parametrize("sample", declared("SAMPLES"), ids=str)
def test_each_samples_real_shapes_lie_in_its_ranges(sample):
    model = sample.model(shapes="symbolic")
    given = {
        name: [(size // 2, 2 * size) for size in x.shape] for name, x in sample.feeds().items()
    }
    found = ortops.infer_ranges(model, given)
    for index, real in enumerate(sample.outputs()):
        assert _inside(real.shape, found[f"y{index}"])


def _inside(shape, ranges):
    return all(
        low <= size and (high is None or size <= high)
        for size, (low, high) in zip(shape, ranges, strict=True)
    )


def _real_shapes(model, box):
    """The shapes of all outputs, at every size in the box at which the model runs."""
    settings = options()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.enable_mem_reuse = False
    try:
        session = ortops.InferenceSession(model, settings)
    except ortops.OrtOpsError:
        return {}
    real = {}
    for size in itertools.product(*(range(low, high + 1) for low, high in box)):
        for axis, flag in ((0, True), (1, False), (2, True)):
            feeds = {"v0": normal(*size), "axis": np.array(axis), "flag": np.array(flag)}
            with contextlib.suppress(ortops.OrtOpsError):
                results = session.run(None, feeds)
                # ONNX Runtime skips its own checks on empty tensors.
                if all(y.size for y in results[:-1]):
                    real[size, axis] = [y.shape for y in results]
    return real


@pytest.mark.parametrize("batch", range(10))
def test_random_graphs_are_sound_and_tight(batch):
    sound = tight = 0
    for seed in range(25 * batch, 25 * batch + 25):
        model, rng = random_graph(seed), np.random.default_rng(seed)
        box = [(low, low + int(rng.integers(1, 4))) for low in rng.integers(1, 7, 3).tolist()]
        real = _real_shapes(model, box)
        if not real:
            continue
        found = ortops.infer_ranges(model, {"v0": box})
        for shapes in real.values():
            for output, shape in zip(model.graph.output, shapes, strict=True):
                assert _inside(shape, found[output.name]), (seed, output.name)
        sound += 1
        # Where no extent depends on data, the last value's range is exactly what occurred.
        reads = {name for node in model.graph.node for name in (node.op_type, *node.input)}
        lows = [low for name in found if name[0] == "v" and found[name] for low, _ in found[name]]
        if reads.isdisjoint({"axis", "flag", "NonZero"}) and min(lows) > 0:
            last = np.array([shapes[-1] for shapes in real.values()])
            exact = tuple(zip(last.min(0).tolist(), last.max(0).tolist(), strict=True))
            assert found[model.graph.output[-1].name] == exact, seed
            tight += 1
    assert sound >= 10
    assert tight >= 3


def test_a_computed_zero_copies_an_extent():
    model = parse("""g (float[3, w] x) => (y) <int64[1] three = {3}, int64[1] rest = {-1}> {
        n = Shape <start = 1> (x) q = Div(n, three) s = Concat <axis = 0> (rest, q) y = Reshape(x, s) }""")
    assert ortops.infer_ranges(model, {"x": [3, 1]})["y"] == ((3, 3), (1, 1))
    rows, columns = ortops.infer_ranges(model, {"x": [3, (1, 6)]})["y"]
    assert rows[0] <= 3 <= 15 <= rows[1] and columns[0] <= 1 <= 2 <= columns[1]


def test_a_transposed_convolution_that_crops_below_its_input():
    model = parse("""g (float[n, 1, 4, 4] x) => (y) <float[1, 1, 1, 2] w = {1, 1}> {
        y = ConvTranspose <kernel_shape = [1, 2], output_shape = [3, 5]> (x, w) }""")
    assert ortops.infer_ranges(model, "x:2,1,4,4")["y"] == ((2, 2), (1, 1), (3, 3), (5, 5))


@pytest.mark.parametrize(
    ("computed", "size"),
    [
        ("k = Constant <value_float = 0.5> () r = Pow(f, k)", 7),
        ("k = Constant <value_float = 3.0> () q = Div(f, k) r = Ceil(q)", 17),
        ("k = Constant <value_float = 0.1> () r = Mul(f, k)", 4),
    ],
)
def test_a_size_that_is_computed_in_floats_is_known_at_fixed_sizes(computed, size):
    body = f"s = Shape(x) f = Cast <to = 1> (s) {computed} i = Cast <to = 7> (r) y = ConstantOfShape(i)"
    assert ranges_of(body, {"x": [49]}, "float[n] x")["y"] == ((size, size),)
    low, high = ranges_of(body, {"x": [(1, 49)]}, "float[n] x")["y"][0]
    assert low <= 1 and (high is None or high >= size)


def test_pytorch_s_stft_has_a_signal_of_two_axes():
    body = 's = Constant <value_int = 4> () k = Constant <value_int = 8> () y = STFT(x, s, "", k)'
    assert [n for n, _ in ranges_of(body, {"x": [2, 32]})["y"]] == [2, 7, 5, 2]
