"""The options of an `atc` line beyond the chip, the shapes and the mode."""

import json
import shlex

import numpy as np
import onnx
import pytest

from tests.support.atc import model
from tests.support.command import ortops_command
from tests.support.line_mutants import fault

# Its first nodes have no names, its Gelu needs a rewrite, and its last node has none.
MODEL = model(
    "float[2, 3] x, float[2, 3] z",
    "a = Abs(x) g = Gelu(a) [big] b = Mul(g, k) y = Add(b, z) [odd] w = com.microsoft.Inverse(y)",
    "float k = {1000}",
    opset=20,
    outputs="y, w",
)
X = np.float32([[0.1, -2, 3], [4, 5, 6]])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    np.savez("s.npz", x=X, z=X)


def data_of(*words):
    done = ortops_command(*words, "--json")
    assert done.stdout, done.output
    return json.loads(done.stdout)


def results(*words):
    done = ortops_command("run", "m.onnx", "-i", "s.npz", "-o", "y.npz", *words)
    assert done.exit_code == 0, done.output
    return dict(np.load("y.npz"))


@pytest.mark.parametrize("nodes", ["big:0;Abs_0:0;x:0;big:0", " b; a ;x;"])
def test_out_nodes(nodes):
    found = results(f"--out-nodes={nodes}")
    assert list(found) == ["b", "a", "x"]
    np.testing.assert_array_equal(found["a"], abs(X))


def test_what_lies_behind_them_is_not_judged():
    def nodes(*words):
        return {x["node"] for x in data_of("check", "m.onnx", "--target=cann", *words)["findings"]}

    assert "odd" in nodes()
    assert "odd" not in nodes("--out_nodes=big:0")


def test_fix_names_the_nodes_that_now_give_the_outputs():
    options = "--out_nodes=Gelu_1:0;x:0;Gelu_1:0", "--output_type=Gelu_1:0:FP16"
    line = shlex.split(data_of("fix", "m.onnx", "-o", "f.onnx", *options)["command"])
    graph = onnx.load("f.onnx").graph
    (last,) = (node.name for node in graph.node if node.output == ["g"])
    assert {f"--out_nodes={last}:0;x:0;{last}:0", f"--output_type={last}:0:FP16"} <= set(line)
    assert [x.name for x in (*graph.input, *graph.output)] == ["x", "z", "g", "x"]


def test_types_at_both_ends():
    found = results("--out_nodes=big:0;Abs_0:0", "--output_type=big:0:FP16", "--input_fp16_nodes=x")
    assert [each.dtype for each in found.values()] == [np.float16, np.float32]
    np.testing.assert_array_equal(found["a"], np.float16(abs(X)))


def test_an_output_that_overflows_its_type_fails():
    np.savez("s.npz", x=X * 100, z=X)
    words = "precision", "m.onnx", "-i", "s.npz", "--out_nodes=big:0", "--precision_mode=origin"
    assert data_of(*words)["passed"]
    assert not data_of(*words, "--output_type=FP16")["passed"]


def test_options_are_passed_on_and_some_are_counted():
    counted = (
        "--op_select_implmode=high_performance",
        "--optypelist_for_implmode=Gelu",
        "--output_type=INT8",
    )
    idle = "--log=debug", "--enable_small_channel=1", "--out_nodes=a"
    data = data_of(
        "precision", "m.onnx", "--framework=5", "--auto-tune_mode", "RL,GA", *counted, *idle
    )
    assert {*counted, *idle} <= set(shlex.split(data["command"]))
    assert "auto_tune_mode" not in data["command"]
    assert (
        "not simulated: --op_select_implmode, --optypelist_for_implmode, --output_type."
        in data["verdict"]
    )


@pytest.mark.parametrize(
    ("option", "status", "cause"),
    [
        ("--insert_op_cnf=a.cfg", 2, "--insert_op_conf"),
        ("--enable_smal_channel=1", 2, "--enable_small_channel"),
        ("--framework=3", 2, "expected 5"),
        ("--out_nodes=bog:0", 1, "did you mean big:0"),
        ("--out_nodes=big:0;a", 1, "mixes"),
        ("--output_type=DOUBLE", 1, "from CANN 8.5 on ATC takes FP32"),
        ("--op_select_implmode=high_precison", 1, "did you mean high_precision"),
        ("--optypelist_for_implmode=Gelu", 1, "needs --op_select_implmode"),
        ("--output_type=fp16", 1, "did you mean FP16"),
        ("--output_type=big:0:FP16", 1, "of --out_nodes"),
        ("--input_fp16_nodes=y", 1, "E10016"),
        ("--fusion_switch_file=none.cfg", 1, "none.cfg cannot be read"),
    ],
)
def test_a_wrong_one(option, status, cause):
    done = ortops_command("port", "m.onnx", option)
    assert done.exit_code == status
    assert cause in done.output


def test_damaged_options_and_files_meet_no_bug():
    assert [found for seed in range(100) if (found := fault(seed))] == []
