"""Each cause of a failure is planted, and must be told from the others."""

import json
import shlex

import numpy as np
import onnx
import pytest

import ortops
from tests.support.chip_dumps import all_tensors, write_chip_dump
from tests.support.command import ortops_command
from tests.support.dump_writer import Stored, on_chip, overflow_record, raw_name, write_raw
from tests.support.routes import parse
from tests.support.samples import normal

X = normal(1, 3, 8, 8)


def model_of(body, constants=""):
    return parse(f"g (float[1, 3, 8, 8] x) => (y) {constants} {{ {body} }}", 13)


def diagnosed(model, folder, **options):
    """Isolating must come to the same."""
    both = [ortops.compare(model, folder, isolate=each, **options) for each in (False, True)]
    (found,) = {(each.cause_kind, each.suspects) for each in both}
    return found


CHAIN = model_of("[square] a = Mul(x, x) [root] b = Sqrt(a) [last] y = Neg(b)")


def test_different_inputs(tmp_path):
    write_chip_dump(tmp_path, CHAIN, {"x": X[:, ::-1]})
    assert diagnosed(CHAIN, tmp_path, inputs={"x": X}) == ("inputs", ())


def test_different_inputs_that_were_not_dumped(tmp_path):
    write_chip_dump(tmp_path, CHAIN, {"x": X[:, ::-1]}, data=False)
    assert ortops.compare(CHAIN, tmp_path, inputs={"x": X}).cause_kind == "inputs"


def test_a_dump_at_another_gear(tmp_path):
    source = parse(
        "g (float[n] x) => (y) { [first] a = Neg(x) [abs] b = Abs(a) [last] y = Exp(b) }", 13
    )
    write_chip_dump(tmp_path, source, {"x": normal(64)}, data=False)
    assert ortops.compare(source, tmp_path, inputs={"x": normal(16)}).cause_kind == "inputs"


def test_a_model_of_one_size_has_no_other_gear(tmp_path):
    cropped = {name: x[..., 1:] for name, x in (("a", X * X), ("b", abs(X)), ("y", -abs(X)))}
    for name, array in cropped.items():
        np.save(tmp_path / name, array)
    assert diagnosed(CHAIN, tmp_path, inputs={"x": X}) == ("node", ("square",))


@pytest.mark.parametrize(
    ("kept", "is_enough"),
    [(["square", "root"], True), (["OpType::Mul", "OpType::Sqrt"], True), (["square"], False)],
)
def test_an_overflow_in_a_node_that_was_to_be_kept(tmp_path, kept, is_enough):
    ortops.dump(CHAIN, {"x": X * 300}, tmp_path, precision=ortops.Precision())
    found = ortops.compare(CHAIN, tmp_path, precision=ortops.Precision(keep_dtype=kept))
    assert found.cause_kind == "overflow"
    assert ("compiled with this keep file" in found.advice) == is_enough


def test_advice_repeats_the_options_that_decide_the_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(CHAIN, "m.onnx")
    np.save("other.npy", 2 * X)
    write_chip_dump(tmp_path / "dump", CHAIN, {"x": X})

    def advised(*flags):
        done = ortops_command("compare", "m.onnx", "dump", *flags, "--json")
        return ortops_command(*shlex.split(json.loads(done.stdout)["advice"])[1:], "--json")

    again = json.loads(advised("-i", "other.npy", "--out_nodes=root:0").stdout)
    assert [each["name"] for each in again["outputs"]] == ["b"]
    assert json.loads(advised("--max-error=1e-5").stdout)["keep_dtype"]


def test_different_inputs_of_two_dumps_of_ours(tmp_path):
    for name, x in (("a", X), ("b", 2 * X)):
        ortops.dump(CHAIN, {"x": x}, tmp_path / name)
    assert ortops.compare(tmp_path / "a", tmp_path / "b").cause_kind == "inputs"


@pytest.mark.parametrize("fused", [(), ["square"]])
@pytest.mark.parametrize("largest", [65504, np.inf])
def test_an_overflow_and_its_next_step(tmp_path, fused, largest, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The advised command writes a file.
    x = np.float32(np.sign(X) * 2)
    x[0, 0, 0] = 300
    squares = np.where(x * x > 65504, np.float32(largest), x * x)
    write_chip_dump(
        dump := tmp_path / "dump",
        CHAIN,
        {"x": x},
        fused=fused,
        edit={"b": squares**0.5, "y": -(squares**0.5)},
    )
    if not fused:
        write_raw(dump, "Mul", "square", 10, [Stored(squares.astype(np.float16))])
    if largest == np.inf:
        write_raw(dump, "Neg", "last", 12, [Stored(-np.float16(squares**0.5))])
        write_raw(
            dump,
            "Sqrt",
            "square" if fused else "root",
            11,
            [Stored(np.float16(squares**0.5), origin=("root", 0))],
        )
    onnx.save(CHAIN, path := tmp_path / "m.onnx")
    assert diagnosed(path, dump) == ("overflow", ("square", "root") if fused else ("square",))
    _, *step = shlex.split(ortops.compare(path, dump).advice)
    done = ortops_command(*step)
    assert (step[0], "square" in done.stdout, "drawn" in done.stdout) == ("precision", True, False)


def test_the_chip_s_own_report_of_an_overflow(tmp_path):
    write_chip_dump(tmp_path, CHAIN, {"x": X}, edit={"b": X})
    write_raw(tmp_path, "Opdebug", "Node_OpDebug", 99, [overflow_record(11)])
    assert diagnosed(CHAIN, tmp_path) == ("overflow", ("root",))


@pytest.mark.parametrize(("largest", "kind"), [(65504, "overflow"), (9, "evidence")])
def test_statistics_alone_cannot_pass(tmp_path, largest, kind):
    headings = "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Min Value\r\n"
    table = f"{headings}Output,0,384,DT_FLOAT16,ND,1x3x8x8,{largest},0\r\n"
    (tmp_path / f"{raw_name('Mul', 'square', 1)}.csv").write_text(table)
    found = ortops.compare(CHAIN, tmp_path, inputs={"x": X})
    assert (found.passed, found.cause_kind) == (False, kind)


@pytest.mark.parametrize("lowest", [np.finfo(np.float32).min, -np.inf, -1e9])
@pytest.mark.parametrize(
    ("dumped", "cause"), [(-65504, ""), (-65472, ""), (-np.inf, ""), (0, "node"), (65504, "node")]
)
def test_a_mask_that_float16_clamps_is_no_overflow(tmp_path, lowest, dumped, cause):
    """Each transformer has one. A mask that is lost, or has the wrong sign, is still a fault."""
    model = model_of("[mask] a = Add(x, m) [soft] y = Softmax(a)")
    is_hidden = np.arange(8) > 4
    mask = np.where(is_hidden, lowest, 0).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(mask, "m"))
    edit = {"a": np.where(is_hidden, dumped, X).astype(np.float16)}
    write_chip_dump(tmp_path, model, {"x": X}, edit=edit)
    found = ortops.compare(model, tmp_path)
    assert (found.passed, found.cause_kind or "") == (not cause, cause)


def masked_by_a_tensor(folder, lowest, factor):
    """The mask is computed, so the chip's clamped one is dumped. One right score is nearly 0."""
    body = """[negative] h = Less(x, cut) [mask] m = Where(h, lowest, zero)
        [shift] s = Sub(x, near) [add] a = Add(s, m) [soft] y = Softmax(a)"""
    model, x = model_of(body, "<float cut = {-1}, float zero = {0}>"), X.copy()
    x[..., 0] = 0.5 + 1e-7
    for name, number in (("lowest", lowest), ("near", 0.5)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(number), name))
    shifted = np.float16(x - 0.5 + 4e-4)
    added = np.where(x < -1, np.float16(-65504), np.float16(factor) * shifted)
    edit = {"m": np.where(x < -1, -65504, 0).astype(np.float16), "s": shifted, "a": added}
    write_chip_dump(folder, model, {"x": x}, edit=edit)
    return model, {"x": x}


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("lowest", [np.finfo(np.float32).min, -np.inf, -65504, -1e9])
@pytest.mark.parametrize(
    ("factor", "cause"), [(1, None), (1.5, "'add' is wrong by itself, by 50%")]
)
def test_a_mask_that_the_chip_has_clamped_is_still_one(tmp_path, isolate, lowest, factor, cause):
    model, inputs = masked_by_a_tensor(tmp_path, lowest, factor)
    found = ortops.compare(model, tmp_path, inputs=inputs, isolate=isolate)
    assert (found.passed, found.cause) == (not cause, cause)


@pytest.mark.parametrize("isolate", [False, True])
def test_a_healthy_simulation_of_a_computed_mask_passes(tmp_path, isolate):
    model, inputs = masked_by_a_tensor(tmp_path, -np.inf, 1)
    inputs["x"][..., 1:] *= 4
    ortops.dump(model, inputs, tmp_path / "simulated", precision=ortops.Precision("force_fp16"))
    assert ortops.compare(model, tmp_path / "simulated", isolate=isolate).passed


@pytest.mark.parametrize(("true", "dumped"), [(-70000, -65504), (-65900, -np.inf)])
def test_a_negative_overflow_is_no_mask(tmp_path, true, dumped):
    model = model_of("[add] y = Add(x, m)", f"<float[8] m = {{0, 0, 0, 0, 0, 0, 0, {true}}}>")
    y = np.where(np.arange(8) == 7, dumped, X).astype(np.float16)
    write_chip_dump(tmp_path, model, {"x": X}, edit={"y": y})
    assert ortops.compare(model, tmp_path).cause_kind == "overflow"


def test_a_fault_beside_huge_elements_is_measured_at_its_own_scale(tmp_path):
    """As a share of the whole tensor, it would look like rounding."""
    model = model_of("[add] y = Add(x, m)", "<float[8] m = {0, 0, 0, 0, 0, 0, 0, -10000}>")
    y = all_tensors(model, {"x": X})["y"].copy()
    y[..., :7] *= 1.25
    write_chip_dump(tmp_path, model, {"x": X}, edit={"y": y})
    assert ortops.compare(model, tmp_path).cause == "'add' is wrong by itself, by 25%"


def test_a_harmless_mask_is_not_blamed_for_a_fault(tmp_path):
    body = "[mask] a = Add(x, m) [soft] y = Softmax(a)"
    model = model_of(body, "<float[8] m = {0, 0, 0, 0, 0, 0, 0, -1e9}>")
    wrong = all_tensors(model, {"x": 2 * X})["y"]
    write_chip_dump(tmp_path, model, {"x": X}, fused=["mask"], edit={"y": wrong})
    assert diagnosed(model, tmp_path) == ("node", ("mask", "soft"))


POOL = "[abs] a = Abs(x) [pool] p = MaxPool <kernel_shape = [2, 2], dilations = [{}]> (a) [last] y = Neg(p)"


@pytest.mark.parametrize("fused", [(), ("abs", "pool")])
def test_a_misreading_is_proved_by_the_chips_numbers(tmp_path, fused):
    model, undilated = model_of(POOL.format("3, 3")), model_of(POOL.format("1, 1"))
    write_chip_dump(tmp_path, undilated, {"x": X}, fused=fused)
    assert diagnosed(model, tmp_path) == ("misread", ("pool",))
    found = ortops.compare(model, tmp_path)
    assert found.advice.startswith("ortops fix MODEL.onnx")
    assert "ATC reads 'pool' differently (maxpool-dilation)" in found.verdict()


def test_a_rule_that_does_not_give_the_chips_numbers_is_only_mentioned(tmp_path):
    model = model_of(POOL.format("3, 3"))
    write_chip_dump(tmp_path, model, {"x": X}, edit={"p": X[..., 1:, 1:], "y": -X[..., 1:, 1:]})
    assert diagnosed(model, tmp_path) == ("node", ("pool",))
    assert "which no simulation confirms" in ortops.compare(model, tmp_path).cause


@pytest.mark.parametrize(("mode", "kind"), [("asymmetric", "misread"), ("align_corners", "node")])
def test_a_misreading_is_proved_from_the_outputs_alone(tmp_path, mode, kind):
    body = """[first] a = Tanh(x) [last] y = Mul(r, r)
        [grow] r = Resize <mode = "linear", coordinate_transformation_mode = "{}"> (a, "", s)"""
    model, chip = (
        model_of(body.format(x), "<float[4] s = {1, 1, 2, 2}>") for x in ("half_pixel", mode)
    )
    np.save(tmp_path / "image_0.npy", np.float32(np.float16(all_tensors(chip, {"x": X})["y"])))
    found = ortops.compare(model, tmp_path, inputs={"x": X})
    assert (found.cause_kind, "'grow'" in found.verdict()) == (kind, True)


def test_rounding_that_adds_up(tmp_path):
    body = " ".join(f"[n{i}] v{i + 1} = Mul(v{i}, v{i})" for i in range(9))
    model = parse(f"g (float[64] v0) => (v9) {{ {body} }}")
    write_raw(tmp_path, "Data", "v0", 0, [Stored(x := 1 + normal(64) / 2000)])
    for i in range(9):
        write_raw(tmp_path, "Mul", f"n{i}", i + 1, [Stored(x := np.float16(x * x))])
    for isolate in (False, True):
        found = ortops.compare(model, tmp_path, isolate=isolate)
        assert (found.cause_kind, found.advice.split()[1]) == ("rounding", "precision")
        assert "though no node is wrong for its own inputs" in found.verdict()
    assert ortops.compare(model, tmp_path, max_error=0.2).passed
    write_raw(tmp_path, "Mul", "n8", 9, [Stored(2 * x)])
    later = ortops.compare(model, tmp_path)
    assert (later.cause_kind, later.suspects) == ("node", ("n8",))


@pytest.mark.parametrize("scale", [[1, 1e-9, 1e-30], [1e-40] * 3])
def test_dead_channels_do_not_fail_for_being_zero_on_the_chip(tmp_path, scale):
    x = X * np.float32(scale)[:, None, None]
    write_chip_dump(tmp_path, model := model_of("[neg] y = Neg(x)"), {"x": x})
    assert ortops.compare(model, tmp_path).passed


def test_a_large_tensor_does_not_fail_for_being_stored_in_float16(tmp_path):
    write_chip_dump(tmp_path, model := model_of("[neg] y = Neg(x)"), {"x": 9000 * X})
    found = ortops.compare(model, tmp_path)
    assert (found.rows[1].metrics.rmse > 1, found.passed) == (True, True)
    assert not ortops.compare(model, tmp_path, thresholds=ortops.Thresholds(rmse=0.5)).passed


def test_rounding_inside_a_fused_node(tmp_path):
    model = model_of("[add] a = Add(x, k) [sub] y = Sub(a, k)", "<float k = {1000}>")
    write_chip_dump(
        tmp_path, model, {"x": X}, fused=["add"], edit={"y": np.float16(X + 1000) - 1000}
    )
    assert diagnosed(model, tmp_path) == ("rounding", ("add", "sub"))


def test_a_small_fault_that_a_later_node_magnifies(tmp_path):
    model = model_of("[abs] a = Abs(x) [pow] y = Pow(a, k)", "<float k = {8}>")
    x = np.float32(1 + X / 20)
    write_chip_dump(tmp_path, model, {"x": x}, edit={"a": 1.015 * x, "y": (1.015 * x) ** 8})
    found = ortops.compare(model, tmp_path)
    assert (found.first_failure.node, found.cause_kind, found.suspects) == ("abs", "node", ("abs",))


def test_one_wrong_element_is_no_rounding(tmp_path):
    (wrong := np.abs(X))[0, 1, 2, 3] += 0.2
    write_chip_dump(tmp_path, CHAIN, {"x": X}, edit={"b": wrong})
    assert diagnosed(CHAIN, tmp_path) == ("node", ("root",))
    row = ortops.compare(CHAIN, tmp_path).first_failure
    assert (row.before, row.after, row.look.worst) == (("square",), ("last",), [0, 1, 2, 3])


def test_random_numbers(tmp_path):
    model = model_of("[noise] a = RandomNormalLike(x) [add] y = Add(x, a)")
    write_chip_dump(tmp_path, model, {"x": X}, edit={"a": X, "y": 2 * X})
    assert diagnosed(model, tmp_path) == ("random", ("noise",))
    assert ortops.compare(model, tmp_path, stand_ins=["noise"]).passed
    write_raw(tmp_path, "Add", "add", 11, [on_chip(3 * X)])
    assert diagnosed(model, tmp_path, stand_ins=["noise"]) == ("node", ("add",))


@pytest.mark.parametrize("fused", [(), ["add"]])
def test_rounding_that_breaks_one_limit_on_a_few_elements_passes(tmp_path, fused):
    model = model_of("[add] a = Add(x, k) [sub] y = Sub(a, k)", "<float k = {100}>")
    y = np.float32(np.float16(X + 100) - 100)
    write_chip_dump(tmp_path, model, {"x": X}, fused=fused, edit={"y": y})
    found = ortops.compare(model, tmp_path)
    assert (found.passed, found.rows[-1].metrics.outliers > 0) == (True, True)
    assert not ortops.compare(model, tmp_path, thresholds=ortops.Thresholds(atol=0.01)).passed
    y[0, 1, 2, 3] += 0.3
    write_chip_dump(tmp_path, model, {"x": X}, fused=fused, edit={"y": y})
    assert not ortops.compare(model, tmp_path).passed


def test_isolating_keeps_the_model_s_own_weights(tmp_path):
    model = model_of("[w] w = Neg(k) [mul] y = Mul(x, w)", "<float k = {2}>")
    inputs = [on_chip(X), Stored(np.array(5, np.float16))]
    write_raw(tmp_path, "Mul", "mul", 1, [on_chip(5 * X)], inputs=inputs)
    assert not ortops.compare(model, tmp_path, inputs={"x": X}, isolate=True).passed


def test_two_folders_alone_ask_for_the_model(tmp_path):
    ortops.dump(CHAIN, {"x": X}, tmp_path / "golden")
    write_chip_dump(tmp_path / "chip", CHAIN, {"x": X}, edit={"b": X})
    folders = tmp_path / "golden", tmp_path / "chip"
    assert ortops.compare(*folders).advice.endswith("--model MODEL.onnx")
    assert ortops.compare(*folders, model=CHAIN).suspects == ("root",)


@pytest.mark.parametrize("fused", [(), ("cube", "tanh", "scale", "square", "root")])
def test_a_harmless_overflow_is_not_blamed_for_a_later_one(tmp_path, fused):
    source = model_of(
        "[cube] c = Pow(x, three) [tanh] t = Tanh(c) [scale] s = Mul(t, x)"
        " [square] a = Mul(s, s) [root] b = Sqrt(a) [last] y = Neg(b)",
        "<float three = {3}>",
    )
    x = np.float32(np.float16(X * 300))
    c, a = (x**3).clip(-65504, 65504), ((np.tanh(x**3) * x) ** 2).clip(0, 65504)
    edit = {"c": c, "a": a, "b": np.sqrt(a), "y": -np.sqrt(a)}
    found = ortops.compare(
        source, write_chip_dump(tmp_path, source, {"x": x}, fused=fused, edit=edit)
    )
    assert found.cause.startswith("float16 overflow: 'square' reaches")


def test_an_output_that_saturates_itself_is_an_overflow(tmp_path):
    source = model_of("[abs] a = Abs(x) [scale] y = Mul(a, k)", "<float k = {40000}>")
    assert diagnosed(source, write_chip_dump(tmp_path, source, {"x": X})) == (
        "overflow",
        ("scale",),
    )


def test_a_pass_names_the_overflow_that_it_rests_on(tmp_path):
    source = model_of("[scale] a = Mul(x, k) [tanh] y = Tanh(a)", "<float k = {40000}>")
    found = ortops.compare(source, write_chip_dump(tmp_path, source, {"x": X}))
    assert (found.passed, found.notes) == (
        True,
        ("Numbers leave the range of float16 at 'scale'.",),
    )


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize("fault", ["memory", "kernel", "operand"])
def test_a_tensor_that_changes_before_it_is_read(tmp_path, fault, is_swapped):
    source = model_of("[abs] a = Abs(x) [exp] b = Exp(x) [sum] y = Add(a, b)")
    a, b = abs(X), np.exp(X)
    other = b if fault == "operand" else a * (np.arange(8) > 0).astype("f")
    inputs = [on_chip(other if fault == "memory" else a), on_chip(b)][:: -1 if is_swapped else 1]
    write_raw(tmp_path, "Data", "x", 0, [Stored(X)])
    write_raw(tmp_path, "Abs", "abs", 1, [on_chip(a)])
    write_raw(tmp_path, "Exp", "exp", 2, [on_chip(b)])
    write_raw(tmp_path, "Add", "sum", 3, [on_chip(other + b)], inputs=inputs)
    found = ortops.compare(source, tmp_path)
    assert found.suspects == (("abs", "sum") if fault == "memory" else ("sum",))
    assert ("--disable_reuse_memory" in found.advice) == (fault == "memory")


def test_what_the_chip_has_kept_in_float32_is_not_blamed(tmp_path):
    source = model_of(
        "[cube] c = Pow(x, three) [tanh] t = Tanh(c) [scale] s = Mul(t, x) [kept] k = Mul(s, s)"
        " [back] r = Sqrt(k) [square] a = Mul(r, r) [root] y = Sqrt(a)",
        "<float three = {3}>",
    )
    x = np.float32(np.float16(X * 300))
    arrays = all_tensors(source, {"x": x})
    arrays["y"] = np.sqrt(arrays["a"].clip(0, 65504))
    write_raw(tmp_path, "Data", "x", 0, [Stored(x)])
    for task, node in enumerate(source.graph.node, 1):
        stored = (Stored if node.name == "kept" else on_chip)(arrays[node.output[0]])
        write_raw(tmp_path, node.op_type, node.name, task, [stored])
    assert diagnosed(source, tmp_path) == ("overflow", ("square",))


@pytest.mark.parametrize("isolate", [False, True])
def test_a_wrong_node_without_a_file_is_no_overwritten_input(tmp_path, isolate):
    source = model_of("[abs] a = Abs(x) [act] b = Relu(a) [last] y = Neg(b)")
    write_raw(tmp_path, "Data", "x", 0, [Stored(X)])
    write_raw(tmp_path, "Abs", "abs", 1, [on_chip(abs(X))])
    write_raw(tmp_path, "Neg", "last", 2, [on_chip(-(b := abs(X).clip(0, 1)))], inputs=[on_chip(b)])
    found = ortops.compare(source, tmp_path, isolate=isolate)
    assert ("act" in found.suspects, "wrong by itself" in found.cause) == (True, True)


@pytest.mark.parametrize("scale", [1, 1.02])
def test_the_first_layer_is_judged_behind_an_aipp_that_was_not_given(tmp_path, scale):
    source = model_of("[first] a = Abs(x) [last] y = Neg(a)")
    image = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)
    x = np.float32(image.transpose(0, 3, 1, 2)) / 256
    write_raw(tmp_path, "Data", "x", 0, [Stored(image, "NHWC")])
    write_raw(tmp_path, "Abs", "first", 1, [on_chip(x * scale)])
    write_raw(tmp_path, "Neg", "last", 2, [on_chip(-x * scale)])
    found = ortops.compare(source, tmp_path, inputs={"x": x})
    assert found.passed if scale == 1 else "AIPP" in found.cause and "'first'" in found.cause


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_output_type_that_cannot_hold_the_output_is_the_cause(tmp_path, dtype):
    onnx.save(model_of("[square] y = Mul(x, x)"), path := tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x := X * 300)
    with np.errstate(over="ignore"):
        write_raw(tmp_path / "dump", "Mul", "square", 1, [Stored((x * x).astype(dtype))])
    ortops.dump(path, {"x": x}, own := tmp_path / "own")
    for line in (path, "--input", tmp_path / "x.npy"), (own, "--model", path):
        done = ortops_command(
            "compare", line[0], tmp_path / "dump", *line[1:], "--output_type=FP16"
        )
        assert (done.exit_code, "with --output_type" in done.stdout.splitlines()[-1]) == (1, True)


def test_an_input_file_of_an_unknown_layout_hides_no_first_layer(tmp_path):
    source = model_of("[first] a = MatMul(x, x) [last] y = Neg(a)")
    write_raw(tmp_path, "Data", "x", 0, [Stored(normal(5, 7, 9))])
    write_raw(tmp_path, "MatMul", "first", 1, [on_chip(X @ X * 1.02)])
    write_raw(tmp_path, "Neg", "last", 2, [on_chip(-(X @ X) * 1.02)])
    assert diagnosed(source, tmp_path, inputs={"x": X}) == ("node", ("first",))
