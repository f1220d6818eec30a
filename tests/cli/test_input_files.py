"""Input files as people save them."""

import numpy as np
import onnx
import pytest

from tests.support.command import ortops_command
from tests.support.routes import parse

NAME = "a:0/b=c"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def run_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(argument, declared="float[n, 3]"):
        graph = f'g ({declared} "{NAME}") => (y) {{ y = PhonyConcat <concat_dim = [0], N = [1]> ("{NAME}") }}'
        onnx.save(parse(graph), "模 型.onnx")
        return ortops_command("run", "模 型.onnx", "--input", argument, "-o", "out.npz")

    return run


@pytest.mark.parametrize(
    ("file", "write"),
    [
        ("输 入=1.npy", lambda path: np.save(path, X)),
        ("fortran.npy", lambda path: np.save(path, np.asfortranarray(X))),
        ("big.npy", lambda path: np.save(path, X.astype(">f4"))),
        ("named.npz", lambda path: np.savez(path, **{NAME: X, "other": -X})),
        ("lone.npz", lambda path: np.savez_compressed(path, X)),
        ("tensor.pb", lambda path: onnx.save_tensor(onnx.numpy_helper.from_array(X), path)),
        ("raw.bin", X.tofile),
    ],
)
def test_every_format(run_on, file, write):
    write(file)
    assert run_on(f"{NAME}={file}").exit_code == 0
    np.testing.assert_array_equal(np.load("out.npz")["y"], X, strict=True)


@pytest.mark.parametrize(
    ("wide", "declared", "huge"), [("f8", "float[2, 3]", 1e39), ("i8", "int32[2, 3]", 2**31)]
)
def test_wider_types_are_converted_unless_they_overflow(run_on, wide, declared, huge):
    np.save("x.npy", X.astype(wide))
    assert "converted from" in run_on("x.npy", declared).stderr
    np.save("x.npy", X.astype(wide) + huge)
    done = run_on("x.npy", declared)
    assert (done.exit_code, "cannot hold its value" in done.stderr) == (1, True)
    np.testing.assert_array_equal(np.load("out.npz")["y"], X)


@pytest.mark.parametrize(
    ("argument", "says"),
    [
        ("absent.npy", "cannot be read"),
        ("a:0/b=x.npy", "no input 'a:0/b'"),
        ("x.npy", "has shape [3, 2]"),
        ("short.bin", "has 20 bytes, expected a multiple of 12"),
        ("objects.npy", "never unpickled"),
    ],
)
def test_a_wrong_input_lists_the_right_ones(run_on, argument, says):
    np.save("x.npy", X.T)
    np.save("objects.npy", X.astype(object))
    X.ravel()[:5].tofile("short.bin")
    done = run_on(argument)
    assert done.exit_code == 1
    assert says in done.stderr
    assert f"{NAME}: float32[n, 3]" in done.stderr
