"""A sample of damaged compiled models, in a process with a cap on memory and time."""

import json
import subprocess
import sys

from tests.support.routes import ROOT


def test_damaged_models_are_described_or_refused():
    command = [sys.executable, "-m", "tests.support.om_mutants", "0", "400"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    counts = json.loads(done.stdout)
    assert (sorted(counts), done.stderr) == (["read", "refused"], "")
    assert min(counts.values()) > 100
