"""What `dump` writes."""

import csv
import re

import numpy as np
import onnx
from onnx import numpy_helper

import ortops
from tests.support.command import ortops_command
from tests.support.deploy_network import FEEDS, ORDER, network, tensors
from tests.support.routes import ROOT, assert_same, parse, python, run
from tests.support.samples import normal


def test_a_dump_holds_every_node_under_names_that_msprobe_accepts(tmp_path):
    ortops.dump(network(), FEEDS, golden := tmp_path / "golden")
    found = tensors(golden)
    assert list(dict.fromkeys(node for node, _ in found)) == ORDER
    assert (found["/q/Quant", 0].dtype, found["Conv_1", 0].dtype) == (np.int8, np.int32)
    assert_same([found["Softmax_9", 0]], run("auto", network(), FEEDS), 1e-6)
    for file in golden.glob("*.npy"):
        assert re.fullmatch(r"([\.A-Za-z0-9_-]+\.[0-9]+)\.[0-9]{1,255}\.npy", file.name)
    assert (golden / "input/input_0.bin").read_bytes() == FEEDS["x"].tobytes()


def test_names_stay_text(tmp_path):
    names = [
        "../../up",
        "a/b",
        "a_b",
        "A.b",
        "=cmd|' /C calc'!A0",
        "[red]x\x1b[2J$_$",
        "n" * 300,
        "模型",
    ]
    model = parse(
        f"g (float[2] v0) => (v8) {{ {' '.join(f'v{i + 1} = Exp(v{i})' for i in range(8))} }}"
    )
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    folder = tmp_path / "a/b/dump"
    ortops.dump(model, {"v0": np.float32([-9, 0])}, folder)
    assert {path.parent for path in tmp_path.rglob("*.npy")} == {folder, folder / "input"}
    assert [node for node, _ in tensors(folder)] == names
    assert len({path.name.lower().split(".")[0] for path in folder.glob("*.npy")}) == 8
    assert "n" * 300 in (folder / "mapping.csv").read_text()
    done = ortops_command(
        "compare", folder, folder, "--csv", tmp_path / "t.csv", "--plot", tmp_path / "p.svg"
    )
    assert (done.exit_code, "\x1b" in done.stdout, "[red]x" in done.stdout) == (0, False, True)
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row[0] for row in csv.reader(file)][5] == "'" + names[4]


def test_subgraphs_sequences_and_external_data(tmp_path):
    model = parse("""g (float[300] x, bool c) => (y) { a = Add(x, w) s = SequenceConstruct(a, x)
        b = ConcatFromSequence <axis = 0> (s)
        y = If (c) <then_branch = t () => (p) { p = PhonyConcat(b, b) }, else_branch = e () => (r) { r = Neg(w) }> }""")
    model.graph.initializer.append(numpy_helper.from_array(normal(300), "w"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    feeds = {"x": normal(300, seed=1), "c": np.array(True)}
    ortops.dump(path, feeds, tmp_path / "d")
    assert_same([tensors(tmp_path / "d")["If_3", 0]], run("auto", path, feeds))


def test_memory_holds_only_the_values_still_to_be_read(tmp_path):
    code = """
        import sys, numpy as np, ortops
        from tests.support.routes import parse, peak_memory

        def peak_after(count):
            body = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(count))
            model = parse(f"g (float[n] v0) => (v{count}) {{ {body} }}")
            ortops.dump(model, {"v0": np.ones(2**22, "f")}, f"{sys.argv[1]}/{count}")
            return peak_memory()

        # The tensors take 640 MB, and those of the nodes that run together up to 128.
        assert peak_after(3) + 320 > peak_after(40)
    """
    python(code, tmp_path)


def test_a_stored_dump_of_version_1_opens():
    stored = ROOT / "tests/data/example_dump_v1"
    found = ortops.compare(stored, stored, model=ROOT / "graphs/example.onnxtxt", isolate=True)
    assert (found.passed, len(found.rows)) == (True, 7)
