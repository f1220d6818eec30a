"""Damaged models, in processes whose memory and time are capped."""

import subprocess
import sys

from tests.support.routes import ROOT


def test_a_sample_of_mutants():
    command = [sys.executable, "-m", "tests.support.mutants", "0", "300"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=ROOT)
    faults = [line for line in done.stdout.splitlines() if line.startswith("seed")]
    assert (done.returncode, faults) == (0, []), done.stderr[-2000:]
