"""`port`, from a model to the first comparison with a board."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortops
from ortops.analysis.port import steps
from tests.support.atc import model, stock_results
from tests.support.command import ortops_command
from tests.support.quantisers import dynamically, images, network, relative_error

# ATC misreads its Resize, and its squares overflow float16.
MODEL = model(
    "float[1, 3, h, w] x",
    """[up] r = Resize <mode = "linear"> (x, , twice) [big] b = Mul(r, k) [square] s = Mul(b, b)
    [root] y = Sqrt(s)""",
    "float[4] twice = {1, 1, 2, 2}, float k = {300}",
    opset=17,
)
X = np.random.default_rng(0).standard_normal((1, 3, 4, 6), np.float32)
LINE = "--model=m.onnx --framework=5 --output=./om/det --soc_version=Ascend310B4 --input_shape=x:1,3,4,6"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    np.save("x.npy", X)


def port(*words, status=0):
    done = ortops_command("port", *words, "--json")
    assert done.exit_code == status, done.output
    return json.loads(done.stdout) if done.stdout else done.output


def content(folder="."):
    return {str(x): x.read_bytes() for x in Path(folder).rglob("*") if x.is_file()}


def compiled(script, cwd):
    """The folder in which a stand-in for atc is called, and its arguments."""
    Path("bin").mkdir()
    Path("bin/atc").write_text('#!/bin/sh\npwd; for each in "$@"; do echo "$each"; done')
    Path("bin/atc").chmod(0o755)
    path = f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [script.absolute()], cwd=cwd, env={"PATH": path}, capture_output=True, check=True
    )
    folder, *words = done.stdout.decode().splitlines()
    return Path(folder), dict(each.removeprefix("--").split("=", 1) for each in words)


def test_from_an_atc_line_to_the_comparison():
    data = port("atc", *LINE.split(), "--log", "a b;$(c)", "--input", "x.npy", "--into", "out")
    assert data["verdict"].startswith("PASS")
    assert data["error_after"] < 0.01 < 0.2 < data["error_before"]
    folder, given = compiled(Path("out/compile.sh"), "/")
    assert folder.samefile("out")
    assert (given["output"], given["soc_version"], given["log"]) == (
        "det",
        "Ascend310B4",
        "a b;$(c)",
    )
    assert "square" in (folder / given["keep_dtype"]).read_text().split()
    assert ortops.check(folder / given["model"], "cann") == []
    (true,) = stock_results(MODEL, {"x": X})
    assert Path("out/inputs/input_0.bin").read_bytes() == X.tobytes()
    np.testing.assert_allclose(
        np.fromfile("out/expected/output_0.bin", "f"), true.ravel(), rtol=1e-5
    )
    assert json.loads(Path("out/acl.json").read_text())["dump"]["dump_list"] == [
        {"model_name": "det"}
    ]
    assert data["verdict"].split(".")[0] in Path("out/report.html").read_text()

    board = "out/det.onnx", "-i", "out/inputs/input_0.bin", "--keep_dtype=out/keep_dtype.cfg"
    ortops_command("run", *board, "-o", "y.npz")
    assert relative_error(np.load("y.npz")["y"], true) == pytest.approx(
        data["error_after"], rel=0.01
    )
    ortops_command("dump", *board, "-o", "out/dump")
    assert ortops_command(*shlex.split(data["compare"])[1:]).exit_code == 0


def test_without_samples_nothing_passes():
    data = port("m.onnx")
    assert (data["passed"], data["failed"], data["error_after"]) == (False, False, None)
    assert "Precision was not judged" in data["verdict"]
    assert "PASS" not in data["verdict"] + Path("m_port/report.html").read_text()
    assert not ortops.port(MODEL, into="other").passed


def test_in_python():
    before = MODEL.SerializeToString()
    mixlist = {"black-list": {"to-add": ["Mul", "Sqrt"]}}
    options = {
        "soc_version": "Ascend910B2",
        "precision_mode_v2": "mixed_float16",
        "modify_mixlist": mixlist,
    }
    result = ortops.port(MODEL, [{"x": X}], into="a/b", enable_small_channel=True, **options)
    assert result.passed
    assert result.model == onnx.load("a/b/model.onnx")
    assert result.command in Path("a/b/compile.sh").read_text()
    assert "--enable_small_channel=1" in result.command
    assert json.loads(Path("a/b/modify_mixlist.json").read_text()) == mixlist
    assert MODEL.SerializeToString() == before
    with pytest.raises(ortops.OrtOpsError, match="did you mean out_nodes"):
        ortops.port(MODEL, into="c", outnodes="y")


def test_a_failure_still_has_its_folder():
    data = port("m.onnx", "-i", "x.npy", "--max-error=1e-9", "--output_type=FP16", status=1)
    assert data["verdict"].startswith("FAIL")
    assert Path("m_port/report.html").exists()


def test_the_line_for_the_board_keeps_a_small_limit():
    data = port("m.onnx", "-i", "x.npy", "--max-error=0.02")
    assert "--max-error=0.02" in shlex.split(data["compare"])


def test_a_mask_stays_finite_as_a_float16_input():
    onnx.save(model("float[2] x", "y = Softmax(x)"), "m.onnx")
    np.save("x.npy", np.float32([0, np.finfo(np.float32).min]))
    port("m.onnx", "-i", "x.npy", "--input_fp16_nodes=x")
    assert np.load("m_port/inputs.npz")["x"].tolist() == [0, -65504]


def test_gears_and_aipp():
    Path("my aipp.cfg").write_text(
        "aipp_op { aipp_mode: static input_format: RGB888_U8 }", "utf-8-sig"
    )
    Path("images").mkdir()
    for name, size in {"odd": 5, "right": 8}.items():
        np.save(
            f"images/{name}.npy", np.random.default_rng(0).integers(0, 99, (size, 8, 3), np.uint8)
        )
    gears = "--input_shape=x:1,3,-1,-1", "--dynamic_image_size=4,6;8,8"
    data = port(
        "m.onnx", *gears, "--insert_op_conf=my aipp.cfg", "-i", "images", "--output_type=FP16"
    )
    assert Path("m_port/insert_op_conf.cfg").read_bytes().startswith(b"aipp_op")
    assert Path("m_port/inputs/input_0.bin").read_bytes() == np.load("images/right.npy").tobytes()
    assert np.load("m_port/expected.npz")["y"].dtype == np.float16
    _, *words = shlex.split(data["compare"])
    assert ortops_command("dump", words[1], *words[3:], "-o", words[2]).exit_code == 0
    assert ortops_command(*words).exit_code == 0


def test_a_kept_node_that_is_rewritten_stays_kept():
    onnx.save(model("float[1, 3, 4, 6] x", "[act] y = Mish(x)", opset=20), "m.onnx")
    Path("keep.cfg").write_text("act\n")
    port("m.onnx", "--keep_dtype=keep.cfg")
    names = {node.name for node in onnx.load("m_port/m.onnx").graph.node if node.input}
    assert set(Path("m_port/keep_dtype.cfg").read_text().split()) == names


def test_external_weights_go_along_and_the_model_is_read_once(monkeypatch):
    source = model("float[1, 3, 4, 6] x", "y = MatMul(x, w)")
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((6, 99), "f"), "w"))
    onnx.save(source, "m.onnx", save_as_external_data=True, location="weights")
    opened, real = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *a, **k: opened.append(path) or real(path, *a, **k)
    )
    assert port("m.onnx", "-i", "x.npy", "--out_nodes=MatMul_0:0")["passed"]
    assert opened.count(Path("m.onnx")) == 1
    Path("weights").unlink()
    assert ortops_command("run", "m_port/m.onnx").exit_code == 0


def test_it_replaces_its_own_folder_whole():
    port("m.onnx", "-i", "x.npy", "--into=out")
    port("m.onnx", "--output=other", "--into=out")
    assert not {"out/m.onnx", "out/keep_dtype.cfg"} & content().keys()
    assert "out/other.onnx" in content()


@pytest.mark.parametrize("name", ["m.om", "compile.sh", "dump/tensor"])
def test_it_replaces_nothing_else(name):
    port("m.onnx")
    Path("m_port", name).write_text("mine")
    before = content()
    assert name in port("m.onnx", status=1)
    assert "not an empty folder" in port("m.onnx", "--into=.", status=1)
    assert content() == before


@pytest.mark.parametrize("into", ["m_port", "new/folder"])
def test_a_port_that_stops_leaves_all_as_it_was(into, monkeypatch):
    port("m.onnx")
    before = content()
    monkeypatch.setattr(steps, "speed_of", lambda *_: 1 / 0)
    port("m.onnx", "--output=other", f"--into={into}", status=1)
    assert content() == before
    assert not Path("new").exists()


@pytest.mark.parametrize("words", [[], ["m.onnx", "--model=m.onnx"]])
def test_it_needs_one_model(words):
    assert "expected one model" in port(*words, status=2)


def test_an_input_that_float16_spoils_fails():
    source = model("float[4] x", "d = Sub(x, k) y = Sin(d)", "float k = {3000}")
    sample = {"x": np.float32([3000.3, 3000.9, 3001.4, 3002.7])}
    assert ortops.port(source, [sample], into="out").passed
    assert not ortops.port(source, [sample], into="out", input_fp16_nodes="x").passed
    assert Path("out/inputs/input_0.bin").read_bytes() == np.float16(sample["x"]).tobytes()


def test_it_makes_up_no_sizes():
    assert "give --input_shape" in port("m.onnx", "--soc_version=Ascend310B4", status=1)
    assert "x:1,3,4,6" in port("m.onnx", "--soc_version=Ascend310B4", "-i", "x.npy")["command"]


def test_samples_of_no_compiled_size_prove_nothing():
    data = port(
        "m.onnx", "--input_shape=x:1,3,-1,-1", "--dynamic_image_size=8,8;9,9", "-i", "x.npy"
    )
    assert "not judged" in data["verdict"]
    assert np.load("m_port/inputs.npz")["x"].shape == (1, 3, 8, 8)


def test_input_shape_overrides_a_fixed_size():
    assert ortops.port(
        MODEL, [{"x": np.concatenate([X, X])}], into="out", input_shape="x:2,3,4,6"
    ).passed


def test_a_sample_cannot_change_what_atc_takes_for_a_constant():
    source = model("float[2] x, float k", "y = Mul(x, k)", "float k = {2}")
    with pytest.warns(ortops.OrtOpsWarning, match="'k' of the samples is ignored"):
        ortops.port(source, [{"x": np.ones(2, "f"), "k": np.array(5, "f")}], into="out")
    assert np.load("out/expected.npz")["y"].tolist() == [2, 2]


def test_names_of_a_node_that_is_replaced():
    source = model("float[2] x", "[head] y = Gelu(x)", opset=20)
    source.graph.node[0].output[0] = source.graph.output[0].name = "head:0"
    Path("types.cfg").write_text("head::InputDtype:float32")
    with pytest.warns(ortops.OrtOpsWarning, match="names the node 'head'"):
        result = ortops.port(source, into="out", out_nodes="head:0", customize_dtypes="types.cfg")
    assert f"--out_nodes={result.model.graph.node[-1].name}:0" in result.command


@pytest.mark.parametrize("order", [(1, -1), (-1, 1)])
def test_what_any_sample_shows_is_mended(order):
    source = model("float[5, 4] x, int64[1, 1] i", "y = GatherND(x, i)", opset=17)
    x = np.arange(20, dtype=np.float32).reshape(5, 4)
    assert ortops.port(source, [{"x": x, "i": np.int64([[i]])} for i in order], into="out").passed


def test_a_ported_model_takes_no_other_size():
    port(*LINE.split(), "--into", "out")
    assert "start from the original" in port("out/det.onnx", "--input_shape", "x:1,3,8,8", status=1)


def test_the_folders_float16_inputs_serve_as_samples():
    onnx.save(model("float[n, 8] x", "y = Abs(x)", opset=17), "m.onnx")
    np.save("x.npy", x := np.linspace(-1, 1, 32, dtype=np.float32).reshape(4, 8))
    port("m.onnx", "--input", "x.npy", "--input_fp16_nodes", "x", "--into", "a")
    port("m.onnx", "--input", "a/inputs", "--input_fp16_nodes", "x", "--into", "b")
    assert np.array_equal(np.load("b/inputs.npz")["x"], np.float16(x))
    assert ortops.port(
        "m.onnx", [dict(np.load("a/inputs.npz"))], into="c", input_fp16_nodes="x"
    ).passed


def test_a_sample_off_the_gears_is_left_out_and_a_gear_without_one_is_named():
    source = model("float[n] x", "s = Mul(x, x) y = Sqrt(s)", opset=17)
    onnx.save(source, "m.onnx")
    np.save("fits.npy", np.ones(2, np.float32))
    np.save("odd.npy", np.full(3, 1000, np.float32))
    done = ortops_command("port", "m.onnx", "-i", "odd.npy", "-i", "fits.npy", "--dim", "n=2,4")
    assert "left out: 1, first odd.npy" in done.stderr
    assert "nodes kept in float32: 0" in done.stdout
    assert "whose precision was not judged: 4." in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("shape", "gears", "unjudged"),
    [
        ("-1,3,4,6", "--dynamic_batch_size=1,2,4", "2;4"),
        ("1,3,-1,-1", "--dynamic_image_size=4,6;8,8", "8,8"),
        ("-1,3,-1,6", "--dynamic_dims=1,4;2,8", "2,8"),
    ],
)
def test_each_kind_of_gear(shape, gears, unjudged):
    onnx.save(model("float[n, 3, h, w] x", "y = Relu(x)", opset=17), "m.onnx")
    done = ortops_command("port", "m.onnx", f"--input_shape=x:{shape}", gears, "-i", "x.npy")
    text = " ".join(done.stdout.split())
    assert done.exit_code == 0, done.output
    assert f"was not judged: {unjudged}." in text
    assert "inputs/ (x:1,3,4,6; ais_bench needs --dym" in text


def test_an_input_that_input_shape_leaves_out_is_dynamic():
    source = model("float[n, 8] x, float[m, 8] z", "y = Concat <axis = 0> (x, z)", opset=17)
    sample = dict.fromkeys("xz", np.ones((2, 8), np.float32))
    result = ortops.port(source, [sample], into="out", input_shape="x:2,8")
    assert result.passed
    assert "--input_shape=x:2,8;z:-1,8" in shlex.split(result.command)


def test_repeated_outputs_keep_their_places():
    source = model("float[2] x", "[a] y = Abs(x) [b] z = Neg(x)", opset=17, outputs="y, y, z")
    sample = {"x": np.float32([1, 2])}
    ortops.port(source, [sample], into="out")
    assert np.fromfile("out/expected/output_2.bin", np.float32).tolist() == [-1, -2]
    ortops.port(source, [sample], into="cut", out_nodes="b:0;b:0;a:0")
    assert np.fromfile("cut/expected/output_2.bin", np.float32).tolist() == [1, 2]


def test_out_nodes_at_the_sums_of_a_quantised_layer_are_refused():
    source = model("float[1, 2] x", "[layer] y = MatMul(x, w)", "float[2, 2] w = {1, 2, 3, 4}", 13)
    deploy = ortops.quantize(source, [{"x": np.float32([[1, 2]])}])
    with pytest.raises(ortops.OrtOpsError, match="its result is layer/AscendDequant:0"):
        ortops.port(deploy, None, into="out", out_nodes="layer:0")


def test_a_numpy_scalar_is_a_sample():
    source = model("float[2] x, float k", "y = Mul(x, k)", opset=17)
    assert ortops.port(source, [{"x": np.float32([1, 2]), "k": np.float32(3)}], into="out").passed


PICKING = model(
    "float[b, 6] x, float[b, 6] z",
    """["sum;of"] s = Add(x, z) [top] v, i = TopK(s, two)""",
    "int64[1] two = {2}",
    opset=13,
    outputs="v, i",
)


def picking():
    onnx.save(PICKING, "p.onnx")
    np.savez("p.npz", x=X[0, 0, :1], z=X[0, 1, :1])
    return "p.onnx", "--input", "p.npz", "--into", "out"


@pytest.mark.parametrize(
    "option",
    [
        "--output_type=FP32",
        "--output_type=FP16",
        "--output_type=DOUBLE --cann=8.0",
        "--out_nodes=top:1;top:1;top:0",
        "--out_nodes=s;v",
    ],
)
def test_the_expected_files_pass_the_printed_comparison(option):
    line = port(*picking(), *option.split())["compare"].replace("out/dump", "out/expected")
    assert ortops_command(*shlex.split(line)[1:]).exit_code == 0


def test_an_input_that_the_gears_forget_is_not_pinned():
    gears = "--input_shape=x:-1,6", "--dynamic_batch_size=1,4", "--soc=Ascend310B4"
    assert "'z'" in str(port(*picking(), *gears, status=1))


def test_raw_files_in_another_layout_than_the_chip_takes_are_warned_of():
    words = *LINE.split(), "--input_fp16_nodes=x", "--is_input_adjust_hw_layout=true"
    done = ortops_command("port", *words, "--input", "x.npy", "--into", "out")
    assert "--is_input_adjust_hw_layout asks for NC1HWC0" in done.output


def test_a_float16_model_expects_float16_and_a_board_may_be_more_exact_than_it_says():
    nodes = "[add] a = Add(s, mask) [soft] y = Softmax(a)"
    onnx.save(model("float16[4, 8] s, float16[4, 8] mask", nodes, opset=17), "h.onnx")
    s, mask = np.float16(X.ravel()[:32].reshape(4, 8)), np.zeros((4, 8), np.float16)
    mask[0] = -65504  # In float16, this absorbs the scores of a padded row.
    np.savez("s.npz", s=s, mask=mask)
    port(
        "h.onnx", "-i", "s.npz", "--into", "out", "--soc=Ascend910B3", "--precision_mode=force_fp32"
    )
    exact = np.exp(np.float32(s)) / np.exp(np.float32(s)).sum(1, keepdims=True)
    written = np.fromfile("out/expected/output_0.bin", np.float16)
    np.testing.assert_allclose(written, exact.ravel(), rtol=0.01)
    for first_row, status in ((exact[0], 0), (np.full(8, 1 / 8), 0), (exact[0, ::-1], 1)):
        np.float16([first_row, *exact[1:]]).tofile("out/dump/input_0_0.bin")
        done = ortops_command("compare", "out/h.onnx", "out/dump", "--input", "s.npz")
        assert done.exit_code == status, done.output


def test_a_dynamically_quantised_model_that_fails_by_its_own_rounding_has_a_way_on():
    onnx.save(dynamically(network()), "q.onnx")
    (x := images(1)[0]["x"])[0, 0, 0, 0] = 500  # That makes the steps of all activations coarse.
    np.save("q.npy", x)
    done = ortops_command("port", "q.onnx", "-i", "q.npy", "--into", "out")
    assert "port it in the original's place" in done.output
    assert port("out/q.onnx", "-i", "q.npy", "--into", "again")["passed"]


def test_the_line_is_spelt_as_atc_parses_it():
    source = model("float[n, 4] x", '["model/tanh:0"] y = Tanh(x)', opset=17)
    given = {"dims": {"n": (2, None)}, "enable_single_stream": True, "out_nodes": "y"}
    words = shlex.split(ortops.port(source, into="out", **given).command)
    assert {"--input_shape=x:-1,4", "--enable_single_stream=true", "--out_nodes=y"} <= set(words)


@pytest.mark.parametrize(
    ("sizes", "step"),
    [
        (
            [],
            "m_linux_CPU.om once on the files in inputs/ (a:1,4;b:1,1; ais_bench needs --dymShape",
        ),
        (
            ["--input_shape=b:1,-1", "--dynamic_dims=2;5"],
            "m.om once on the files in inputs/ (b:1,2;a:1,4; ais_bench needs --dymDims)",
        ),
    ],
)
def test_the_board_step_has_the_file_and_the_sizes_of_the_compiled_model(sizes, step):
    onnx.save(
        model("float[1, 4] a, float[1, n] b", "y = Concat <axis = 1> (a, b)", opset=17), "m.onnx"
    )
    mask = os.umask(0o002)
    try:
        printed = ortops_command("port", "m.onnx", *sizes, "--into", "out").output
    finally:
        os.umask(mask)
    assert step in printed
    assert not any(
        x.stat().st_mode & 0o022 for x in (Path("out/acl.json"), *Path("out/inputs").iterdir())
    )
