import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.support.command import ortops_command
from tests.support.routes import ROOT, parse, stock
from tests.support.samples import counting

EXAMPLE = ROOT / "graphs/example.onnxtxt"


def test_run_prints_a_summary_and_saves_the_outputs(tmp_path):
    np.save(tmp_path / "x.npy", counting(1, 10, 6))
    done = ortops_command(
        "run", EXAMPLE, "--input", f"x={tmp_path}/x.npy", "-o", tmp_path / "y.npz"
    )
    assert done.exit_code == 0
    assert done.stdout.splitlines()[2].split()[:3] == ["image", "float32", "[1,"]
    with np.load(tmp_path / "y.npz") as saved:
        assert saved.files == ["image", "noise"]
        assert saved["image"][0, 1].tolist() == [[86, 186, 100], [90, 194, 104]]


def test_generated_inputs_follow_the_seed_on_every_backend():
    def image(*arguments):
        return json.loads(ortops_command("run", EXAMPLE, "--json", *arguments).stdout)["outputs"][0]

    assert image()["shape"] == [1, 2, 2, 3]
    assert image()["max"] == pytest.approx(image("--backend", "python")["max"])
    assert image()["max"] != image("--seed", 1)["max"]


def test_halves_strings_and_overflow_are_summarised_and_saved_without_pickle(tmp_path):
    signature = "(bfloat16[3] x, string[2] s) => (file, t, inf) <float[2] zero = {0, 1}>"
    model = parse(f"g {signature} {{ file = PhonyConcat(x) t = PhonyConcat(s) inf = Log(zero) }}")
    onnx.save(model, tmp_path / "m.onnx")
    done = ortops_command("run", tmp_path / "m.onnx", "--json", "-o", tmp_path / "y.npz")
    halves, _, infinite = json.loads(done.stdout)["outputs"]
    assert (halves["type"], infinite["inf"], infinite["min"]) == ("bfloat16", 1, 0)
    with np.load(tmp_path / "y.npz") as saved:
        assert (saved["file"].max(), saved["t"].dtype.kind) == (halves["max"], "U")


@pytest.mark.parametrize("name", ["out.onnx", "out.onnxtxt"])
def test_lower(tmp_path, name):
    done = ortops_command(
        "lower", EXAMPLE, "-o", tmp_path / name, "--keep", "Col2Im", "--opset", 19
    )
    assert (done.exit_code, done.stderr) == (0, "")
    lowered = onnx.load(tmp_path / name)
    assert lowered.opset_import[0].version == 19
    assert "Col2Im" in [node.op_type for node in lowered.graph.node]
    assert stock(lowered).run(None, {"x": counting(1, 10, 6)})[0][0, 1, 0, 0] == 86


def test_ops():
    assert "PhonyConcat" in ortops_command("ops").stdout
    assert "offsetss" in ortops_command("ops", "NPUSlice").stdout
    (entry,) = json.loads(ortops_command("ops", "Split", "--json").stdout)["operators"]
    assert entry["inputs"] == ["split_dim", "x"]


@pytest.mark.parametrize(
    "arguments", [["run"], ["lower", EXAMPLE], ["ops", "Splt"], ["frobnicate"]]
)
def test_wrong_usage_is_status_2(arguments):
    assert ortops_command(*arguments).exit_code == 2


@pytest.mark.parametrize("backend", ["graph", "python"])
def test_a_failure_is_one_message_and_status_1(tmp_path, backend):
    onnx.save(parse("g (float[n] x) => (y, z) { [cut] y, z = PhonySplit(x) }"), tmp_path / "m.onnx")
    command = [sys.executable, "-m", "ortops", "run", "m.onnx", "--backend", backend, "-o", "y.npz"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    message = "error: node 'cut' (PhonySplit): axis 0 of x has extent 1, expected a multiple of 2\n"
    first, hint = done.stderr.splitlines(keepends=True)
    assert (done.returncode, done.stdout, first) == (1, "", message)
    assert "size 1 for each open axis" in hint
    assert not (tmp_path / "y.npz").exists()


TWICE = """
from ortops.definition import Formula, operator

@operator(domain="mine")
class Twice(Formula):
    signature = "float[...] -> float[...]"

    def decompose(self, g, x):
        return x + x
"""


@pytest.mark.parametrize("first", ["precision", "quantize -o q.onnx"])
def test_the_next_command_gets_the_file_of_operators_too(first, tmp_path):
    def printed(line):
        command = [sys.executable, "-m", "ortops", *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    text = (
        "g (float[1,2] x) => (y) <float[2,2] w = {1,2,3,4}> { t = mine.Twice(x) y = MatMul(t, w) }"
    )
    onnx.save(parse(text, imports='"mine": 1'), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.float32([[1, 2]]))
    (tmp_path / "twice.py").write_text(TWICE)
    advice = printed(f"{first} m.onnx --input x.npy --ops twice.py")
    then = printed(advice.partition("\n  ortops ")[2].partition("\n")[0])
    assert "dialect-no-plugin" in then
    assert "cannot mend" not in then
