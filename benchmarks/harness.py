"""Timing, and small models."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import onnx
import onnxruntime

import ortops

THREADS = 2


class Row(NamedTuple):
    work: str
    peer: str
    ours: float
    theirs: float
    target: float | None = None
    unit: str = "ms"

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def race(
    ways: Mapping[str, Callable[[], object]], rounds: int = 9, repeat: int = 1
) -> dict[str, float]:
    """Milliseconds a call: the best of interleaved rounds, each after a warm-up call."""
    best = dict.fromkeys(ways, float("inf"))
    for _ in range(rounds):
        for name, way in ways.items():
            time.sleep(0.01)  # Lets the threads of the last peer stop spinning.
            way()
            for _ in range(2):
                start = time.perf_counter()
                for _ in range(repeat):
                    way()
                best[name] = min(best[name], (time.perf_counter() - start) * 1e3 / repeat)
    return best


def mean_row(work: str, rows: list[Row], target: float | None) -> Row:
    ours, theirs = (
        statistics.geometric_mean(getattr(r, n) for r in rows) for n in ("ours", "theirs")
    )
    return Row(work, rows[0].peer, ours, theirs, target)


def in_new_process(code: str, folder: str) -> str:
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, check=True)
    return done.stdout.decode()


def peak_memory(code: str, folder: str) -> float:
    """The peak resident megabytes of a new process, as Linux counts them."""
    report = "\nprint(next(l for l in open('/proc/self/status') if 'VmHWM' in l).split()[1])"
    return int(in_new_process(code + report, folder).split()[-1]) * 1024 / 1e6


def parse(graph: str, opset: int = 18) -> onnx.ModelProto:
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ortops": 1, "npu": 1]>'
    return onnx.parser.parse_model(header + graph)


def options() -> onnxruntime.SessionOptions:
    made = onnxruntime.SessionOptions()
    made.intra_op_num_threads, made.log_severity_level = THREADS, 3
    # Idle sessions must not spin on the cores that the next peer needs.
    made.add_session_config_entry("session.force_spinning_stop", "1")
    return made


def stock(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> Callable[[], Any]:
    session = onnxruntime.InferenceSession(model.SerializeToString(), options())
    return lambda: session.run(None, feeds)


def ours(
    model: onnx.ModelProto, feeds: Mapping[str, Any], backend: Any = "auto"
) -> Callable[[], Any]:
    session = ortops.InferenceSession(model, options(), backend=backend)
    return lambda: session.run(None, feeds)
