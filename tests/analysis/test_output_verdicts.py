"""`compare` judges an output by what its numbers stand for, and traces what spoils it."""

import numpy as np
import pytest

import ortops
from tests.support.atc import with_arrays
from tests.support.chip_dumps import saved
from tests.support.routes import parse, stock
from tests.support.samples import normal


def test_atol_alone_is_the_whole_tolerance(tmp_path):
    model = parse("g (float[2, 4096] x) => (y, z) { y = ArgMax <axis = 1> (x) z = Abs(x) }")
    x = np.zeros((2, 4096), np.float32)
    x[:, 4000], x[:, 4064] = 500, 500.01
    for y, z, atol, passes in (
        (4064, 500.1, 0.2, True),
        (4064, 500.1, 0.01, False),
        (4000, 500, 1, False),
    ):
        saved(tmp_path, y=np.full((2, 1), y), z=np.where(x, np.float32(z), 0))
        limits = ortops.Thresholds(atol=atol)
        assert ortops.compare(model, tmp_path, inputs={"x": x}, thresholds=limits).passed == passes


def detector_head(axis):
    """Boxes that cancellation makes noisy, beside small scores. One corner lies next to the edge."""
    model = parse(f"""g (float[1, 4, 600] d, float[1, 4, 600] at, float[1, 10, 600] l) => (y) <float k = {{32}}> {{
        p = Sub(at, d) b = Mul(p, k) s = Sigmoid(l) c = Concat <axis = 1> (b, s)
        y = Transpose <perm = {[0, 1, 2] if axis == 1 else [0, 2, 1]}> (c) }}""")
    d = 6 + 2 * normal(1, 4, 600)
    feeds = {"d": d, "at": np.rint(6 + 2 * normal(1, 4, 600, seed=1)) + 0.5}
    d[0, 0, 0], feeds["at"][0, 0, 0] = 8.497, 8.5
    feeds["l"] = normal(1, 10, 600, seed=2) - 5
    boxes = (np.float16(feeds["at"]) - np.float16(d)) * np.float16(32)
    return model, feeds, boxes, 1 / (1 + np.exp(-np.float32(np.float16(feeds["l"]))))


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize(("scale", "kind"), [(1, None), (1.1, "node"), (0, "node")])
def test_noisy_boxes_excuse_no_scores_on_any_axis(tmp_path, axis, scale, kind):
    model, feeds, boxes, scores = detector_head(axis)
    y = np.concatenate([boxes, np.float16(scores * scale)], 1).swapaxes(1, axis)
    assert ortops.compare(model, saved(tmp_path, y=y), inputs=feeds).cause_kind == kind


@pytest.mark.parametrize(("black_rows", "kind"), [(0, None), (2, "node")])
def test_an_image_in_eight_bits_may_be_a_step_off(tmp_path, black_rows, kind):
    model = parse("""g (float[3, 64, 64] x) => (y) <float k = {127.5}> {
        t = Tanh(x) u = Mul(t, k) a = Add(u, k) y = Cast <to = 2> (a) }""")
    x, k = normal(3, 64, 64), np.float16(127.5)
    y = np.uint8(np.tanh(np.float16(x)) * k + k)
    assert (y != np.uint8(np.tanh(x) * 127.5 + 127.5)).mean() > 0.01
    y[:, :black_rows] = 0
    found = ortops.compare(model, saved(tmp_path, y=y), inputs={"x": x}, max_error=0.1)
    assert found.cause_kind == kind


@pytest.mark.parametrize(
    "nodes",
    [
        "i = ArgMax <keepdims = 0> (x) f = Cast <to = 1> (i) a = Add(f, k)",
        "i = ArgMax <keepdims = 0> (x) f = Cast <to = 1> (i) r = Resize(f, , twice) a = Add(r, k)",
        "m = ReduceMax <keepdims = 0> (x, first) b = Greater(m, k) f = Cast <to = 1> (b) a = Mul(f, k)",
    ],
)
def test_labels_that_are_scaled_as_floats_are_no_image(tmp_path, nodes):
    constants = "float k = {3}, int64[1] first = {0}, float[1] twice = {2}"
    model = parse(f"g (float[150, 999] x) => (y) <{constants}> {{ {nodes} y = Cast <to = 2> (a) }}")
    (y,) = stock(model).run(None, feeds := {"x": normal(150, 999)})
    y[:2] += 1
    assert not ortops.compare(model, saved(tmp_path, y=y), inputs=feeds).passed


@pytest.mark.parametrize("stems", [("input_0_0", "input_0_1"), ("output0", "output1")])
@pytest.mark.parametrize("wrong", [None, 0, 1])
def test_without_a_model_the_scores_of_each_output_count(tmp_path, stems, wrong):
    head = np.concatenate([300 + 50 * normal(1, 4, 800), abs(normal(1, 1, 800)).clip(0, 1)], 1)
    blind = head * np.float32([1, 1, 1, 1, 0])[:, None]
    golden = saved(tmp_path / "a", **dict.fromkeys(stems, head))
    chip = saved(
        tmp_path / "b", **{x: blind if at == wrong else head for at, x in enumerate(stems)}
    )
    found = ortops.compare(golden, chip)
    assert (len(found.rows), found.passed) == (2, wrong is None)


@pytest.mark.parametrize(("shift", "scale", "node"), [(0, 1.05, "sub"), (1, 1, "add")])
def test_a_sum_in_float32_has_no_allowance_for_float16(tmp_path, shift, scale, node):
    model = parse(
        "g (float[999] x) => (y) <float k = {500}> { [add] b = Add(x, k) [sub] y = Sub(b, k) }"
    )
    b = (x := normal(999)) + 500 + shift
    found = ortops.compare(model, saved(tmp_path, x=x, b=b, y=(b - 500) * scale), max_error=0.1)
    assert (found.cause_kind, found.suspects) == ("node", (node,))


@pytest.mark.parametrize(
    "ending", ["y = Neg(b)", "i = ArgMax <axis = 1> (b) y = Cast <to = 1> (i)"]
)
def test_the_weight_is_named_whose_nan_reaches_the_output(tmp_path, ending):
    table, w = normal(9, 4), normal(4, 4, seed=1)
    table[8] = w[1, 0] = np.nan
    text = f"g (int64[3] t) => (y) {{ a = Gather(table, t) b = MatMul(a, w) {ending} }}"
    model = with_arrays(parse(text), {"table": table, "w": w})
    ortops.dump(model, {"t": np.arange(3)}, tmp_path)
    found = ortops.compare(model, tmp_path)
    assert (found.cause_kind, "'w'" in found.cause) == ("weight", True)


def test_a_node_that_only_picks_values_decides_no_length(tmp_path):
    model = parse("""g (float[300, 3] x) => (y) <float half = {0.5}, int64[1] one = {1}> {
        [classes] c = ArgMax <axis = 1, keepdims = 0> (x) b = ReduceMax <keepdims = 0> (x, one)
        [threshold] k = Greater(b, half) i = NonZero(k) y = Gather(c, i) }""")
    x = abs(normal(300, 3)) / 2
    x[5] = 0.50001, 0, 0
    y = x.argmax(1)[np.float16(x).max(1) > 0.5][None]
    assert ortops.compare(model, saved(tmp_path, y=y), inputs={"x": x}).suspects == ("threshold",)


@pytest.mark.parametrize(("name", "passes"), [("t", True), ("e", False)])
def test_the_result_of_a_branch_stands_for_that_of_its_if(tmp_path, name, passes):
    model = parse("""g (float[8] x, bool c) => (y) {
        r = If (c) <then_branch = a () => (t) { t = Neg(x) }, else_branch = b () => (e) { e = Neg(x) }>
        y = Identity(r) }""")
    feeds = {"x": normal(8), "c": np.array(True)}
    found = ortops.compare(model, saved(tmp_path, **{name: -feeds["x"]}), inputs=feeds)
    assert found.passed == passes


def test_a_tensor_before_an_if_does_not_show_which_branch_has_run(tmp_path):
    model = parse("""g (float[8] x, bool c) => (y) { t = Relu(x)
        y = If (c) <then_branch = a () => (p) { p = Identity(t) }, else_branch = b () => (q) { q = Neg(t) }> }""")
    feeds = {"x": (x := normal(8)), "c": np.array(False)}
    assert ortops.compare(model, saved(tmp_path, t=x.clip(0)), inputs=feeds).missing_outputs


def test_nan_that_marks_invalid_elements_spoils_no_test_of_them(tmp_path):
    model = with_arrays(
        parse("g (float[8] x) => (y) { k = Greater(x, zero) m = Where(k, x, nan) y = Less(m, x) }"),
        {"zero": np.array(0, "f"), "nan": np.array(np.nan, "f")},
    )
    found = ortops.compare(model, saved(tmp_path, y=np.zeros(8, bool)), inputs={"x": normal(8)})
    assert found.passed


def test_an_image_that_comes_in_eight_bits_leaves_as_an_image(tmp_path):
    model = parse("""g (uint8[64, 64] x) => (y) <float k = {255}, float half = {0.5}> { f = Cast <to = 1> (x)
        n = Div(f, k) t = Tanh(n) s = Add(t, n) h = Mul(s, half) u = Mul(h, k) y = Cast <to = 2> (u) }""")
    x = np.uint8(abs(80 * normal(64, 64)).clip(0, 255))
    n = np.float16(x) / np.float16(255)
    y = np.uint8((np.tanh(n) + n) * np.float16(0.5) * np.float16(255))
    assert (y != stock(model).run(None, {"x": x})[0]).any()
    assert ortops.compare(model, saved(tmp_path, y=y), inputs={"x": x}).passed


@pytest.mark.parametrize(
    "ending",
    [
        "c = MatMul(x, big) a = Clip(c, zero, k)",
        "s = Sigmoid(x) r = Reciprocal(k) a = Div(s, r)",
        "c = MatMul(x, big) l = Clip(c, zero, k) a = Round(l)",
        "s = Sigmoid(x) m = Mul(s, k) a = Concat <axis = 0> (m, m)",
        's = Sigmoid(x) m = Mul(s, k) a = Resize <mode = "linear"> (m, , twice)',
        "s = Sigmoid(x) m = Mul(s, k) i = Cast <to = 6> (m) a = Max(i, none)",
        "s = Sigmoid(x) r = Sqrt(s) b = Greater(x, zero) w = Where(b, r, s) a = Mul(w, k)",
    ],
)
def test_the_usual_endings_of_an_image_may_be_a_step_off(tmp_path, ending):
    constants = "float k = {255}, float zero = {0}, int32 none = {0}, float[2] twice = {2, 2}"
    text = f"g (float[64, 64] x) => (y) <{constants}> {{ {ending} y = Cast <to = 2> (a) }}"
    model = with_arrays(parse(text), {"big": 20 * normal(64, 64, seed=1)})
    (y,) = stock(model).run(None, feeds := {"x": normal(64, 64)})
    y[::4] ^= 1
    assert ortops.compare(model, saved(tmp_path, y=y), inputs=feeds).passed


@pytest.mark.parametrize(
    "ending",
    [
        "a = Round(s)",
        "t = Add(s, s) h = Mul(t, half) a = Round(h)",
        "p = MatMul(x, x) c = Clip(p, zero, one) a = Round(c)",
        "b = Greater(s, half) a = Where(b, one, zero)",
    ],
)
def test_a_mask_in_eight_bits_is_no_image(tmp_path, ending):
    constants = "float half = {0.5}, float one = {1}, float zero = {0}"
    nodes = f"s = Sigmoid(x) {ending} y = Cast <to = 2> (a)"
    model = parse(f"g (float[256, 256] x) => (y) <{constants}> {{ {nodes} }}")
    (y,) = stock(model).run(None, feeds := {"x": normal(256, 256)})
    y[0, :20] ^= 1
    assert not ortops.compare(model, saved(tmp_path, y=y), inputs=feeds).passed


@pytest.mark.parametrize("ending", ["y = Greater(b, x)", "y = Cast <to = 2> (b)"])
def test_a_test_or_a_cast_hides_no_nan_of_a_weight(tmp_path, ending):
    text = f"g (float[2] x) => (y) <float[2] w = {{1, nan}}> {{ b = Mul(x, w) {ending} }}"
    ortops.dump(model := parse(text), {"x": np.float32([1, 2])}, tmp_path)
    assert ortops.compare(model, tmp_path).cause_kind == "weight"


def test_a_nan_that_fills_invalid_elements_is_no_broken_weight(tmp_path):
    nodes = "k = Greater(x, zero) y = Where(k, x, fill)"
    model = parse(f"g (float[8] x) => (y) <float zero = {{0}}, float fill = {{nan}}> {{ {nodes} }}")
    y = np.where((x := normal(8)) > 0, np.float16(x), np.nan)
    assert ortops.compare(model, saved(tmp_path, y=y), inputs={"x": x}).passed


@pytest.mark.parametrize(
    ("nodes", "kind"),
    [
        ("b = Mul(x, w) k = Equal(b, b) y = Where(k, b, x)", None),
        ("k = Less(x, x) m = Where(k, x, fill) y = ArgMax(m)", "weight"),
    ],
)
def test_a_model_may_test_for_nan_but_not_rank_it(tmp_path, nodes, kind):
    text = f"g (float[2] x) => (y) <float[2] w = {{1, nan}}, float fill = {{nan}}> {{ {nodes} }}"
    ortops.dump(model := parse(text), {"x": np.float32([1, 2])}, tmp_path)
    assert ortops.compare(model, tmp_path).cause_kind == kind
