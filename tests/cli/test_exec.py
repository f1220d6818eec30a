import os
import subprocess
import sys

import pytest

from ortops.cli import main
from tests.runtime.test_install import JOIN
from tests.support.command import ortops_command
from tests.support.routes import ROOT

SCRIPT = """#!/usr/bin/env python
import atexit, os, pickle, sys, numpy, onnxruntime, neighbour
assert __name__ == "__main__" and os.path.isabs(__file__)
class Own: pass
atexit.register(pickle.dumps, Own())
session = onnxruntime.InferenceSession("m.onnx")
print(session.run(None, {"x": numpy.ones(5, "f")})[0].sum(), sys.argv[1:], sys.stdin.read())
if "--raise" in sys.argv:
    raise OSError("its own")
sys.exit(3)
"""


@pytest.fixture
def execute(tmp_path):
    (folder := tmp_path / "bin").mkdir()
    for name in ("tool", "tool.py"):
        (folder / name).write_text(SCRIPT)
        (folder / name).chmod(0o755)
    (folder / "neighbour.py").touch()
    for each in (tmp_path, folder):
        (each / "m.onnx").write_bytes(JOIN)
    settings = os.environ | {"PYTHONPATH": str(ROOT), "PATH": str(folder)}

    def run(*words, inside=""):
        command = [sys.executable, "-m", "ortops", "exec", *words]
        keywords = {"cwd": tmp_path / inside, "env": settings, "input": "piped", "timeout": 120}
        return subprocess.run(command, capture_output=True, text=True, **keywords)

    return run


@pytest.mark.parametrize(
    ("program", "inside"), [("bin/tool.py", ""), ("tool", ""), ("-m tool", "bin")]
)
def test_arguments_and_the_status_pass_through(execute, program, inside):
    arguments = ["--help", "-m", "a b", "--", "--ops"]
    done = execute(*program.split(), *arguments, inside=inside)
    assert (done.returncode, done.stdout, done.stderr) == (3, f"10.0 {arguments} piped\n", "")


def test_an_exception_of_the_program_is_its_own(execute):
    done = execute("bin/tool.py", "--raise")
    assert done.returncode == 1
    assert done.stderr.startswith("Traceback")
    assert done.stderr.endswith("OSError: its own\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("nope.py", "is no file"),
        ("-m nope", "no module 'nope'"),
        ("/bin/sh", "not a Python script"),
    ],
)
def test_a_program_that_cannot_be_run(execute, words, cause):
    done = execute(*words.split())
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize("name", main.commands)
def test_the_help_has_an_example_with_options_that_exist(name):
    assert f"\n  {name} " in ortops_command("--help").output
    example = ortops_command(name, "--help").output.split("Example:")[1].split()
    flags = {flag for each in main.commands[name].params for flag in each.opts}
    assert example[:2] == ["ortops", name]
    assert name == "exec" or {word for word in example if word[0] == "-"} <= flags
