"""Tools that open sessions by themselves, run unchanged on original files."""

import os
import subprocess
import sys
import sysconfig

import numpy as np
import onnx
import pytest
from polygraphy.comparator import RunResults
from polygraphy.json import save_json

from tests.support.originals import deploy_model, fused_model
from tests.support.routes import assert_same, run


@pytest.fixture(params=[deploy_model, fused_model])
def case(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x, y = request.param()
    onnx.save(model, "model.onnx")
    return x, y


def execute(words, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    command = [sys.executable, "-m", "ortops", "exec", *words.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def test_polygraphy(case, monkeypatch):
    save_json([{"x": case[0]}], "in.json")
    words = "polygraphy run model.onnx --onnxrt --onnx-outputs mark all --shape-inference"
    execute(f"{words} --load-inputs in.json --save-outputs out.json", monkeypatch)
    ((_, (tensors,)),) = RunResults.load("out.json").items()
    assert len(tensors) >= 4
    assert_same([tensors["y"]], [case[1]], 1e-6)


def test_onnxsim(case, monkeypatch):
    execute("-m onnxsim model.onnx simple.onnx 2", monkeypatch)
    simple = onnx.load("simple.onnx")
    assert "Add" not in [node.op_type for node in simple.graph.node]
    assert all(each.type.tensor_type.shape.dim for each in simple.graph.value_info)
    assert_same(run("auto", simple, {"x": case[0]}), [case[1]], 1e-6)


def test_the_onnx_dump_of_msprobe(case, tmp_path, monkeypatch):
    case[0].tofile("x.bin")
    execute("msprobe offline_dump --model_path model.onnx --input_data x.bin -o out", monkeypatch)
    last = onnx.load("model.onnx").graph.node[-1].name
    (file,) = tmp_path.glob(f"out/*/dump_data/onnx/{last}.0.*.npy")
    assert_same([np.load(file)], [case[1]], 1e-6)
