"""One target: the chip, the release and ATC's options, from `fix` to the later commands."""

import json
import shlex

import numpy as np
import onnx
import pytest

import ortops
from tests.support.atc import drawn, fixed_quietly, found, model
from tests.support.command import ortops_command

MAXIMUM = model("float[2, 3, 4] x", "y = ReduceMax <axes = [1]> (x)", opset=13)
SECOND_IMPORT = model("float[2] x", "y = Relu(x)", imports='"ai.onnx.ml": 2')
GEARS = [
    "--soc",
    "Ascend310B1",
    "--cann",
    "8.0.RC3",
    "--input_shape",
    "x:-1,4",
    "--dynamic_batch_size",
    "2,4",
]


@pytest.mark.parametrize(
    ("version", "releases"),
    [
        (None, "8.0 8.1 8.2 8.3 8.5 9.0 9.1"),
        *(
            (each, "8.0")
            for each in ("8.0", "8.0.RC3", " 8.0.rc3.alpha002 ", "CANN 8.0.0", "v8.0.1", "8.0RC1")
        ),
        ("7.0.RC1", "7.0"),
        ("8.4.0", "8.3 8.5"),
        ("9.2.0-beta.1", "9.1"),
        ("9.2.0-beta.2", ""),
    ],
)
def test_a_finding_names_the_judged_releases_that_it_holds_for(version, releases):
    findings = ortops.check(SECOND_IMPORT, "cann", cann=version)
    assert [
        x for f in findings if f.rule == "second-import" for x in f.releases
    ] == releases.split()


@pytest.mark.parametrize(
    ("version", "cause"), [("8", "such as 8.0.RC3"), ("", "such as"), ("24.1.rc2", "driver")]
)
def test_what_is_no_version_is_refused(version, cause):
    with pytest.raises(ortops.OrtOpsError, match=cause):
        ortops.check(MAXIMUM, "cann", cann=version)


def test_a_release_beyond_the_known_ones_is_warned_of():
    with pytest.warns(ortops.OrtOpsWarning, match="takes 10.0 for 9.2"):
        assert ortops.check(MAXIMUM, "cann", cann="10.0") == []


def test_fix_spares_what_the_named_release_reads_rightly():
    (finding,) = ortops.check(MAXIMUM, "cann")
    assert finding.releases == ("9.1",) and "in CANN 9.1" in finding.message
    assert [node.op_type for node in ortops.fix(MAXIMUM, cann="8.5").graph.node] == ["ReduceMax"]


@pytest.mark.parametrize("cann", ["8.0", "8.3", "8.5", "9.0", "9.1"])
def test_without_a_release_one_file_suits_each(cann):
    source = model(
        "float[2, 3, 4] x",
        "m = ReduceMean(x, a) y = ReduceMax(m, b)",
        "int64[1] a = {1}, int64[1] b = {2}",
        20,
    )
    assert found(ortops.fix(source), cann=cann) == []


def test_an_old_release_gets_opset_15():
    source = model("float[2, 4] x, float[4] g", "y = LayerNormalization(x, g)", opset=17)
    fixed = ortops.fix(source, cann="7.0.RC1")
    assert (fixed.opset_import[0].version, found(fixed)) == (15, [])


@pytest.fixture
def geared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model("float[n, 4] x", "y = Relu(x)", opset=17), "m.onnx")
    assert ortops_command("fix", "m.onnx", "-o", "f.onnx", *GEARS).exit_code == 0
    return "f.onnx"


def options_in(command):
    return dict(word.split("=", 1) for word in shlex.split(command)[1:])


def test_precision_starts_from_the_target_of_fix(geared):
    np.savez("s.npz", x=np.ones((4, 4), "f"))
    for samples in ([], ["--input", "s.npz"]):
        plan = json.loads(ortops_command("precision", geared, "--json", *samples).stdout)
        line = options_in(plan["command"])
        assert (line["--soc_version"], line["--dynamic_batch_size"]) == ("Ascend310B1", "2,4")
        assert plan["passed"] and plan["options"]["releases"] == ["8.0"]


def test_check_and_fix_do_too_and_what_is_given_wins(geared):
    assert ortops.check(geared, "cann") == []
    assert (
        "Ascend310B1 with CANN 8.0, --input_shape x:-1,4, --dynamic_batch_size 2,4"
        in ortops_command("check", geared, "--target", "cann").stdout
    )
    assert ortops.fix(geared) == onnx.load(geared)
    assert ("shape-options", "error") in found(geared, input_shape="x:-1,4")
    assert found(geared, input_shape="x:-1,4", soc="Ascend310P3") == []
    assert found(geared, dynamic_dims="1;2") == []
    assert ortops.check(geared) == []


def test_a_session_gets_the_recorded_chip_and_mode():
    source, x = model("float[1] x", "y = Mul(x, x)"), {"x": np.float32([300])}

    def result(precision, **target):
        return (
            ortops.InferenceSession(ortops.fix(source, **target), precision=precision)
            .run(None, x)[0]
            .item()
        )

    assert result(ortops.Precision(), soc="Ascend910B3") == np.inf
    assert result(ortops.Precision(soc="Ascend310P3"), soc="Ascend910B3") == 65504
    assert (
        result(ortops.Precision(), precision_mode="origin")
        == result(None, soc="Ascend910B3")
        == 90000
    )


RECORD_1 = '{"version": 1, "soc": "Ascend310", "cann": "7.0", "precision_mode": "origin", "input_shape": "x:1~8"}'


def test_a_record_of_version_1_is_read():
    onnx.helper.set_model_props(
        source := model("float[n] x", "y = Relu(x)", opset=13), {"ortops.target": RECORD_1}
    )
    line = options_in(ortops.plan_precision(source, None).command)
    assert [line[f"--{x}"] for x in ("soc_version", "precision_mode_v2", "input_shape")] == [
        "Ascend310",
        "origin",
        "x:1~8",
    ]


@pytest.mark.parametrize(
    "text", ["", "[1]", '{"version": 2}', '{"version": 1, "soc": 3}', '{"version": 1, "x": ""}']
)
def test_a_record_that_cannot_be_read_is_named(text):
    onnx.helper.set_model_props(
        source := model("float[2] x", "y = Relu(x)"), {"ortops.target": text}
    )
    with pytest.raises(ortops.OrtOpsError, match=r"metadata has ortops\.target"):
        ortops.check(source, "cann")


def test_a_chip_without_dynamic_shapes_gets_the_sizes_of_the_samples():
    source, chip = model("float[n, 4] x", "y = Relu(x)"), ortops.Precision(soc="Ascend310B4")
    plan = ortops.plan_precision(source, [drawn(source, 3)], chip)
    assert plan.passed and options_in(plan.command)["--input_shape"] == "x:3,4"


POOLED = "[square] s = Mul(x, x) [pool] p = MaxPool <kernel_shape = [1]> (s) [root] y = Sqrt(p)"


@pytest.mark.parametrize(
    "settings", [{"mode": "origin"}, {"keep_dtype": ["square", "pool", "root"]}]
)
def test_precision_passes_no_line_that_atc_refuses(settings):
    source = model("float[1, 1, 2] x", POOLED)
    plan = ortops.plan_precision(source, [drawn(source)], ortops.Precision(**settings))
    assert (plan.passed, [(x.rule, x.node) for x in plan.refusals]) == (
        False,
        [("missing-kernel", "pool")],
    )


@pytest.mark.parametrize(
    ("soc", "kept"), [("Ascend310P3", []), ("Ascend910B3", ["square", "pool", "root"])]
)
def test_nor_does_it_keep_a_node_that_has_no_float32_kernel(soc, kept):
    source, x = model("float[1, 1, 2] x", POOLED), np.full((1, 1, 2), 300, "f")
    plan = ortops.plan_precision(source, [{"x": x}], ortops.Precision(soc=soc))
    assert (plan.passed, plan.keep_dtype, plan.unkeepable) == (
        bool(kept),
        kept,
        [] if kept else ["pool"],
    )
    assert bool(plan.plain_mode) == bool(kept)


def test_the_command_that_precision_suggests_mends_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = '[up] y = Resize <mode = "linear"> (x, "", s) [rest] z = Mod <fmod = 1> (k, two)'
    constants = "float[4] s = {1, 1, 2, 2}, int32 two = {2}"
    onnx.save(model("float[1, 1, 2, 2] x, int32[1] k", nodes, constants, 13, "y, z"), "a b.onnx")
    np.savez("s.npz", x=np.float32([[[[0, 1], [2, 3]]]]), k=np.int32([2**24 + 1]))
    done = ortops_command("precision", "a b.onnx", "--input", "s.npz", "--soc", "Ascend310B4")
    assert done.exit_code == 1 and "atc " not in done.stdout
    (line,) = (each for each in done.stdout.splitlines() if each.startswith("  ortops fix"))
    assert ortops_command(*shlex.split(line)[1:]).exit_code == 0
    done = ortops_command("precision", "a b_fixed.onnx", "--input", "s.npz")
    assert done.exit_code == 0 and "on Ascend310B4" in done.stdout


HEAD = """v, i = TopK(x, k) box = Div(i, n) label = Mod(i, n) b = Add(box, n) y = Cast <to = 1> (label)
    s = Shape(x) e = Slice(s, k, k) t = Concat <axis = 0> (k, e) z = Reshape(b, t)"""


@pytest.mark.parametrize("soc", ["Ascend310", "Ascend310P3", "Ascend310B4", "Ascend910B3"])
def test_the_index_arithmetic_of_a_detector_gets_no_finding(soc):
    assert (
        found(
            model("float[1, 68] x", HEAD, "int64[1] k = {3}, int64 n = {34}", 13, "y, z"), soc=soc
        )
        == []
    )


@pytest.mark.parametrize("shape", ["x:1,8~32", "x:-1,8~32"])
def test_a_fault_at_one_end_of_a_range(shape):
    nodes = "e = Slice(x, a, b, one) y = Concat <axis = 1> (x, e)"
    constants = "int64[1] a = {16}, int64[1] b = {99}, int64[1] one = {1}"
    source = model("float[n, m] x", nodes, constants)
    assert found(source, input_shape=shape) == [("empty-tensor", "warning")]
    assert found(source, input_shape=shape.replace("8~", "17~")) == []


def test_non_max_suppression_has_a_fixed_shape():
    nodes, constants = (
        "y = NonMaxSuppression(b, s, k, t, t)",
        "int64[1] k = {4}, float[1] t = {0.5}",
    )
    source = model("float[n, 6, 4] b, float[n, 2, 6] s", nodes, constants)
    assert found(source, input_shape="b:-1,6,4;s:-1,2,6", dynamic_batch_size="1,2") == [
        ("nms-rows", "warning")
    ]


GEARED = ["--input_shape", "x:-1,8", "--dynamic_batch_size", "1,2"]


@pytest.mark.parametrize(
    ("inputs", "nodes", "flags", "status", "line"),
    [
        ("float[n, 8] x", "y = NonZero(x)", GEARED, 1, ""),
        ("float[2] x", "y = Relu(x)", ["--cann", "7.0"], 0, ""),
        (
            "float[n] x, float[m] z",
            "y = Add(x, z)",
            ["--soc", "310B4", "--input_shape", "x:4"],
            0,
            "x:4;z:1",
        ),
    ],
)
def test_precision_prints_only_a_line_that_check_takes(
    inputs, nodes, flags, status, line, tmp_path
):
    onnx.save(model(inputs, nodes, opset=17), path := tmp_path / "m.onnx")
    done = ortops_command("precision", str(path), *flags)
    assert (done.exit_code, "  atc " in done.stdout) == (status, bool(line))
    assert (line or "ATC would refuse") in done.stdout


def test_a_misreading_in_a_gear_that_no_sample_has_is_counted(tmp_path):
    nodes = "y = AveragePool <kernel_shape = [1], strides = [2], ceil_mode = 1> (x)"
    onnx.save(model("float[1, 1, n] x", nodes, opset=17), path := tmp_path / "m.onnx")
    done = ortops_command(
        "precision", str(path), "--input_shape", "x:1,1,-1", "--dynamic_dims", "5;4"
    )
    assert "at other sizes than those of the samples (pool-last-window)" in done.stdout
    assert "not fully simulated: 1" in done.stdout and "  ortops fix" in done.stdout


def test_the_suggested_fix_gets_the_inputs_as_they_were_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model("int32[1] k", "y = Mod <fmod = 1> (k, two)", "int32 two = {2}"), "m.onnx")
    np.save("k.npy", np.int32([2**24 + 1]))
    assert (
        "m_fixed.onnx --input=k=k.npy"
        in ortops_command("precision", "m.onnx", "--input", "k=k.npy").stdout
    )


HALVED = model(
    "float[1, 1, h, w] x",
    'y = Resize <mode = "linear"> (x, "", s)',
    "float[4] s = {1, 1, 0.5, 0.5}",
)
IMAGE_GEARS = {"input_shape": "x:1,1,-1,-1", "dynamic_image_size": "8,8;16,16;4,6"}


@pytest.mark.parametrize(
    ("first", "within", "beyond"),
    [
        (IMAGE_GEARS, {"input_shape": "x:1,1,4,6"}, {"input_shape": "x:1,1,2,2"}),
        (IMAGE_GEARS, {"dynamic_image_size": "16,16;8,8"}, {"dynamic_image_size": "8,8;8,16"}),
        (IMAGE_GEARS, {}, {"input_shape": "x:1,1,-1,-1"}),
        ({"dims": {"h": (4, 9), "w": (4, 9)}}, {"dims": {"h": (5, 9)}}, {"dims": {"h": (2, 9)}}),
        (
            {"input_shape": "x:1,1,4~9,8"},
            {"input_shape": "x:1,1,9,8"},
            {"input_shape": "x:1,1,4~10,8"},
        ),
    ],
)
def test_a_rewritten_model_takes_no_sizes_beyond_its_ranges_and_gears(first, within, beyond):
    fixed = fixed_quietly(HALVED, **first)
    assert "resize-linear" not in dict(found(fixed, **within))
    with pytest.raises(
        ortops.OrtOpsError, match=r"for --input_shape x:1,1,.*start from the original"
    ):
        ortops.fix(fixed, **beyond)


def test_a_part_that_loses_the_recorded_gears_is_warned_of():
    with pytest.warns(ortops.OrtOpsWarning, match="may be wrong at other sizes"):
        ortops.cut(ortops.fix(HALVED, **IMAGE_GEARS), inputs="x")


@pytest.mark.parametrize(("least", "expected"), [(1, [("resize-linear", "warning")]), (2, [])])
def test_a_resize_to_one_element_is_found_between_the_ends_of_the_ranges(least, expected):
    settings = 'mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel"'
    nodes = f's = Shape(z) y = Resize <{settings}> (x, "", "", s)'
    source = model("float[1, 1, h, w] x, float[1, 1, p, q] z", nodes, opset=17)
    assert found(source, input_shape=f"x:1,1,1~9,1~9;z:1,1,{least}~9,2~9") == expected


@pytest.mark.parametrize(("size", "status"), [(16, 0), (2, 1)])
def test_a_part_of_a_rewritten_model_takes_the_sizes_of_one_gear(tmp_path, size, status):
    ortops.fix(HALVED, **IMAGE_GEARS, output=(path := tmp_path / "m.onnx"))
    sizes = "--dim", f"h={size}", "--dim", f"w={size}"
    assert (
        ortops_command("cut", path, "--outputs=y", *sizes, "-o", tmp_path / "p.onnx").exit_code
        == status
    )
