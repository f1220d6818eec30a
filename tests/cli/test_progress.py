"""Long work shows how far it is on a terminal, and nowhere else."""

import re

import onnx
import pytest

from ortops.progress import counted, watched
from tests.support.atc import model
from tests.support.command import ortops_command


@pytest.fixture
def chain(tmp_path, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    onnx.save(model("float[4] x", "a = Relu(x) b = Neg(a) y = Abs(b)", opset=17), "m.onnx")


def test_a_watcher_hears_of_each_item_before_it_is_worked_on():
    events = []
    with watched(lambda *told: events.append(told)):
        for item in counted("ab", "letters"):
            events.append(item)
    assert list(counted("cd", "unwatched")) == ["c", "d"]
    assert events == [(0, 2, "letters"), "a", (1, 2, "letters"), "b"]


@pytest.mark.parametrize(
    ("command", "shown"),
    [("check", r"Checking .* 3 of 3 nodes"), ("precision", r"Simulating .* 3 of 3 nodes, pass \d")],
)
def test_only_a_terminal_sees_the_count(chain, monkeypatch, command, shown):
    piped = ortops_command(command, "m.onnx", "--json")
    monkeypatch.setenv("FORCE_COLOR", "1")  # So rich takes any stream for a terminal.
    monkeypatch.setenv("TERM", "xterm")
    seen = ortops_command(command, "m.onnx", "--json")
    assert re.search(shown, seen.stderr)
    assert (piped.stderr, piped.stdout) == ("", seen.stdout)
