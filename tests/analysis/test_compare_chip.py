"""`compare` on a model and the files of a chip: which are taken, and what they are paired with."""

import json
import shlex

import numpy as np
import onnx
import pytest

import ortops
from tests.support import om_writer
from tests.support.chip_dumps import DEEP, all_tensors, write_chip_dump
from tests.support.command import ortops_command
from tests.support.dump_writer import Stored, nc1hwc0, on_chip, raw_name, write_raw
from tests.support.routes import parse, python
from tests.support.samples import normal

MODEL = parse(
    """g (float[n, 5, 4, 4] x) => (float[n, 5, 4, 4] y) <float k = {3}> {
    ["/a/Mul"] a = Mul(x, k)  ["/a/Relu"] b = Relu(a)  [neg] c = Neg(b)  [last] y = Exp(c) }"""
)
FEEDS = {"x": normal(1, 5, 4, 4)}
TENSORS = all_tensors(MODEL, FEEDS)


def chip(folder, feeds=FEEDS, **options):
    return write_chip_dump(folder, MODEL, feeds, fused=["/a/Mul"], **options)


def nodes(comparison):
    return [row.node for row in comparison.rows]


@pytest.mark.parametrize("isolate", [False, True])
def test_a_fused_node_is_paired_by_its_origin_and_not_its_name(tmp_path, isolate):
    chip(tmp_path / "some/where" / DEEP)
    found = ortops.compare(MODEL, tmp_path, isolate=isolate)
    assert nodes(found) == ["x", "/a/Relu", "neg", "last"]
    assert found.verdict() == "PASS: 4 tensors agree, and 1 was not compared"
    assert (found.notes, found.cause) == ((), None)


def test_a_folder_from_dump_serves_as_well(tmp_path):
    ortops.dump(MODEL, FEEDS, tmp_path / "golden")
    chip(tmp_path / DEEP)
    found = ortops.compare(tmp_path / "golden", tmp_path)
    assert (nodes(found), found.passed) == (["x", "/a/Relu", "neg", "last"], True)
    assert ortops.compare(MODEL, tmp_path / "golden").passed


def test_one_chip_dump_against_another(tmp_path):
    write_chip_dump(tmp_path / "unfused" / DEEP, MODEL, FEEDS)
    chip(tmp_path / "fused" / DEEP, edit={"c": TENSORS["b"]})
    assert ortops.compare(tmp_path / "unfused", tmp_path / "fused").first_failure.node == "neg"


def test_an_output_that_was_not_compared_cannot_pass(tmp_path):
    next(chip(tmp_path).glob("Exp.*")).unlink()
    write_raw(tmp_path, "Exp", "renamed", 20, [on_chip(-TENSORS["y"])])
    found = ortops.compare(MODEL, tmp_path)
    assert (found.passed, found.first_failure) == (False, None)
    assert found.verdict() == (
        "FAIL: the output 'y' was not compared; 3 tensors agree, and 3 were not compared"
    )


def test_an_unknown_origin_does_not_fall_back_on_the_name(tmp_path):
    write_raw(chip(tmp_path), "Neg", "neg", 12, [on_chip(TENSORS["y"], ("other", 0))])
    found = ortops.compare(MODEL, tmp_path)
    assert ("neg" in nodes(found), "'other'" in found.unmatched[-1]) == (False, True)


def test_a_name_that_fits_two_nodes_is_listed(tmp_path):
    model = parse('g (float[2] x) => (y) { ["a/b"] t = Neg(x) [a_b] y = Neg(t) }')
    np.save(tmp_path / f"{raw_name('Neg', 'a/b', 1)}.output.0.npy", x := normal(2))
    found = ortops.compare(model, tmp_path, inputs={"x": x})
    assert (found.rows, "fits several nodes" in found.unmatched[-1]) == ([], True)


def test_every_copy_is_judged_unless_it_comes_before_its_origin(tmp_path):
    write_raw(chip(tmp_path), "Cast", "trans_Cast_1", 9, [on_chip(TENSORS["b"], ("neg", 0))])
    assert ortops.compare(MODEL, tmp_path).passed
    path = write_raw(tmp_path, "Cast", "trans_Cast_2", 30, [on_chip(TENSORS["b"], ("neg", 0))])
    found = ortops.compare(MODEL, tmp_path)
    assert (found.first_failure.file, found.suspects) == (path.name, ("trans_Cast_2",))


def test_a_bad_file_is_listed_and_the_others_are_compared(tmp_path):
    path = next(chip(tmp_path).glob("Neg.*"))
    path.write_bytes(path.read_bytes()[:-5])
    found = ortops.compare(MODEL, tmp_path)
    assert nodes(found) == ["x", "/a/Relu", "last"]
    assert f"{path.name}: is cut short" in found.unmatched[-1]
    with pytest.raises(ortops.OrtOpsError, match="is cut short"):
        ortops.compare(MODEL, path, inputs=FEEDS)


def test_the_latest_dump_is_taken_and_the_iteration_on_our_inputs(tmp_path):
    other = {"x": normal(2, 5, 4, 4, seed=1)}
    chip(tmp_path / "20250101000000/0/model/1/0", edit={"y": -TENSORS["y"]})
    write_raw(tmp_path / "20260101000000/0/another/2/0", "Data", "x", 0, [Stored(normal(3))])
    first, second = chip(tmp_path / DEEP, other), chip((tmp_path / DEEP).parent / "1")
    for inputs, taken in ((None, first), (FEEDS, second)):
        found = ortops.compare(MODEL, tmp_path, inputs=inputs)
        assert found.passed
        assert found.notes[0].startswith(f"Of 4 dumps under {tmp_path}, this is {taken}. To take")


def test_an_input_that_is_nowhere_is_not_made_up(tmp_path):
    chip(tmp_path, data=False)
    with pytest.raises(ortops.OrtOpsError, match="input 'x'; give it with --input"):
        ortops.compare(MODEL, tmp_path)
    write_raw(tmp_path, "Data", "x", 0, [Stored(np.zeros((1, 4, 4, 5), np.uint8))])
    with pytest.raises(ortops.OrtOpsError, match=r"holds uint8\[1, 4, 4, 5\], expected x"):
        ortops.compare(MODEL, tmp_path)


@pytest.mark.parametrize("suffix", ["bin", "half.bin", "npy", "txt"])
def test_the_results_of_ais_bench(tmp_path, suffix):
    (folder := tmp_path / "2026_01_01-00_00_00").mkdir()
    path = folder / f"cat_0.{suffix.removeprefix('half.')}"
    for y, passes in ((TENSORS["y"], True), (TENSORS["y"][:, ::-1], False)):
        y = y.astype(np.float16 if "half" in suffix else np.float32)
        writers = {".bin": lambda path, y: y.tofile(path), ".npy": np.save}
        writers.get(path.suffix, lambda path, y: np.savetxt(path, y.reshape(-1, 4)))(path, y)
        found = ortops.compare(MODEL, tmp_path, inputs=FEEDS)
        assert (nodes(found), found.passed) == (["last"], passes)


def test_the_output_node_gives_the_outputs(tmp_path):
    next(chip(tmp_path).glob("Exp.*")).unlink()
    write_raw(tmp_path, "NetOutput", "Node_Output", 40, [], inputs=[Stored(TENSORS["y"])])
    assert ortops.compare(MODEL, tmp_path).passed


@pytest.mark.parametrize("write", [om_writer.write_om, om_writer.write_json])
@pytest.mark.parametrize("side", ["input", "output"])
def test_the_compiled_model_explains_converted_files(tmp_path, write, side):
    def tensor(origin):
        return om_writer.Tensor("float16", (1, 1, 4, 4, 16), "NC1HWC0", (1, 5, 4, 4), origin=origin)

    compiled = [
        om_writer.Node("x", "Data", [], [tensor(None)]),
        om_writer.Node("/a/Mul", "Mul", ["x:0"], [tensor(("/a/Relu", 0))], ["/a/Mul", "/a/Relu"]),
        om_writer.Node("neglast", "Exp", ["/a/Mul:0"], [tensor(("last", 0))], ["neg", "last"]),
    ]
    om = write(tmp_path / "compiled", om_writer.Model(compiled, {"y": "neglast:0"}))
    (folder := tmp_path / "npy").mkdir()
    files = {
        "output": [("Data", "x", "x"), ("Mul", "/a/Mul", "b"), ("Exp", "neglast", "y")],
        "input": [
            ("Mul", "/a/Mul", "x"),
            ("Exp", "neglast", "b"),
            ("NetOutput", "Node_Output", "y"),
        ],
    }
    for task, (operator, node, name) in enumerate(files[side]):
        array = nc1hwc0((TENSORS | FEEDS)[name].astype(np.float16))
        np.save(folder / f"{raw_name(operator, node, task)}.{side}.0.npy", array)
    found = ortops.compare(MODEL, folder, om=om)
    assert (nodes(found), found.passed) == (["x", "/a/Relu", "last"], True)


@pytest.mark.parametrize(
    ("node", "dtype", "wrong", "passes"),
    [
        ("Identity(x)", "int64", 901, False),
        ("Add(x, x)", "int32", 1801, False),
        ("Identity(x)", "float", 901, True),
    ],
)
def test_indices_are_compared_exactly(tmp_path, node, dtype, wrong, passes):
    model = parse(f"g ({dtype}[4] x) => ({dtype}[4] y) {{ [n] y = {node} }}")
    feeds = {"x": np.array([900, 30, 40, 77], dtype.replace("float", "f4"))}
    (y := all_tensors(model, feeds)["y"].copy())[0] = wrong
    write_chip_dump(tmp_path, model, feeds, edit={"y": y})
    assert ortops.compare(model, tmp_path).passed == passes


@pytest.mark.parametrize(
    "values", [[0, np.finfo(float).min], [0, 0], [np.nan, np.inf], [1e-300, 0]]
)
def test_equal_tensors_pass_whatever_the_thresholds(tmp_path, values):
    model = parse("g (double[2] x) => (double[2] y) { [n] y = Identity(x) }")
    write_chip_dump(tmp_path, model, {"x": np.float64(values)})
    strict = ortops.Thresholds(cosine=1, euclidean=0, rtol=0)
    assert ortops.compare(model, tmp_path, thresholds=strict).passed


def test_the_command_ends_with_the_cause_the_next_step_and_the_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "my model.onnx")
    np.save("x.npy", FEEDS["x"])
    chip(tmp_path / "dump" / DEEP, data=False, edit={"b": 2 * TENSORS["b"]})
    command = ("compare", "my model.onnx", "dump", "--input", "x.npy")
    done = ortops_command(*command)
    cause, step, verdict = done.stdout.splitlines()[-3:]
    assert cause.startswith("Likely cause: one of '/a/Mul', '/a/Relu' is wrong by itself, by 100%")
    assert "--buffer_optimize=off_optimize" in step
    assert "'/a/Relu' (output 0): it or '/a/Mul' before it is wrong, by 100%" in verdict
    assert (done.exit_code, verdict.endswith("1 of 3 tensors fail, and 1 was not compared")) == (
        1,
        True,
    )
    assert json.loads(ortops_command(*command, "--json").stdout)["rows"][0]["after"] == ["neg"]
    assert ortops_command(*command, "--model", "my model.onnx").exit_code == 2


def test_memory_follows_the_largest_tensor_and_not_the_dump(tmp_path, monkeypatch):
    # Otherwise glibc keeps freed tensors for reuse, and how many differs from run to run.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(2**20))
    code = """
        import sys, pathlib, numpy as np, ortops
        from tests.support.dump_writer import Stored, write_raw
        from tests.support.routes import parse, peak_memory

        def peak_after(count):
            body = " ".join(f"[v{i + 1}] v{i + 1} = Abs(v{i})" for i in range(count))
            folder, x = pathlib.Path(sys.argv[1], f"of{count}"), Stored(np.ones(2**20, "f"))
            for i in range(count + 1):
                write_raw(folder, "Abs" if i else "Data", f"v{i}", i, [x])
            assert ortops.compare(parse(f"g (float[n] v0) => (v{count}) {{ {body} }}"), folder).passed
            return peak_memory()

        # The tensors take 640 MB, and those of the nodes that run together up to 128.
        assert peak_after(3) + 320 > peak_after(160)
    """
    python(code, tmp_path)


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("scale", [1, 1.1])
def test_a_result_that_only_its_reader_has_dumped_is_judged_too(tmp_path, isolate, scale):
    c = TENSORS["c"] * scale
    for file in (*chip(tmp_path).glob("Neg.*"), *tmp_path.glob("Exp.*")):
        file.unlink()
    write_raw(tmp_path, "Exp", "last", 20, [on_chip(np.exp(c))], inputs=[on_chip(c)])
    found = ortops.compare(MODEL, tmp_path, isolate=isolate, max_error=0.5)
    assert (found.passed, "neg" in found.suspects) == (scale == 1, scale != 1)


@pytest.mark.parametrize("scale", [1, 1.1])
@pytest.mark.parametrize(
    "ending", ["y = Flatten(b)", "y = Reshape(b, rows)", "s = Squeeze(b) y = Unsqueeze(s, last)"]
)
def test_an_output_that_no_kernel_writes_is_the_tensor_before_it(tmp_path, ending, scale):
    constants = "int64[2] rows = {-1, 10}, int64[1] last = {-1}"
    model = parse(f"g (float[1, 5, 4, 4] x) => (y) <{constants}> {{ [abs] b = Abs(x) {ending} }}")
    write_raw(tmp_path, "Abs", "abs", 1, [on_chip(abs(FEEDS["x"]) * scale)])
    found = ortops.compare(model, tmp_path, inputs=FEEDS)
    assert (found.passed, found.suspects) == ((True, ()) if scale == 1 else (False, ("abs",)))
    assert found.outputs[0].error == pytest.approx(scale - 1, abs=1e-3)


def test_a_stand_in_before_an_identity_leaves_nothing_to_pass(tmp_path):
    model = parse("g (float[1, 5, 4, 4] x) => (y) { [abs] b = Abs(x) y = Identity(b) }")
    write_raw(tmp_path, "Abs", "abs", 1, [on_chip(100 * FEEDS["x"])])
    found = ortops.compare(model, tmp_path, inputs=FEEDS, stand_ins=["abs"])
    assert (found.passed, "it is a stand-in" in found.cause) == (False, True)


@pytest.mark.parametrize("gear", ["", "_ascend_mbatch_batch_1"])
def test_an_input_is_dumped_once_for_each_node_that_reads_it(tmp_path, gear):
    chip(tmp_path, data=False)
    for task in (1, 2):
        write_raw(tmp_path, "Data", f"x{gear}", task, [Stored(FEEDS["x"])])
    if gear:  # The model's own input is as large as the largest gear.
        write_raw(tmp_path, "Data", "x", 0, [Stored(FEEDS["x"].repeat(2, 0))])
    assert ortops.compare(MODEL, tmp_path).passed


@pytest.mark.parametrize("sizes", ["--input_shape=x:1,4", "--dim=n=1"])
def test_the_advice_repeats_the_shapes_of_raw_inputs(tmp_path, monkeypatch, sizes):
    monkeypatch.chdir(tmp_path)
    text = "g (float[n, m] x) => (y) { [square] s = Mul(x, x) [root] y = Sqrt(s) }"
    onnx.save(parse(text.replace("m]", "4]" if "dim" in sizes else "m]")), "m.onnx")
    (x := np.float32([[1, 2, 3, 300]])).tofile("x.bin")
    write_raw(tmp_path / "dump", "Sqrt", "root", 1, [on_chip(np.sqrt((x * x).clip(0, 65504)))])
    done = ortops_command("compare", "m.onnx", "dump", "--input", "x=x.bin", sizes, "--json")
    _, *advice = shlex.split(json.loads(done.stdout)["advice"])
    assert (advice[0], ortops_command(*advice).exit_code) == ("precision", 0)


@pytest.mark.parametrize("first", ["a = Mul(x, k)", "a = Concat <axis = 1> (x, x)"])
def test_isolating_does_not_take_a_fused_node_s_input_for_a_tensor_inside_it(tmp_path, first):
    model = parse(
        f"g (float[1, 5, 4, 4] x) => (y) <float k = {{3}}> {{ {first} [relu] y = Relu(a) }}"
    )
    y = all_tensors(model, FEEDS)["y"]
    write_raw(tmp_path, "Fused", "relu", 1, [on_chip(y)], inputs=[on_chip(FEEDS["x"])])
    found = ortops.compare(model, tmp_path, inputs=FEEDS, isolate=True)
    assert found.verdict() == "PASS: 1 tensor agrees, and 1 was not compared"
