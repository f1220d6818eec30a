"""`compare` on dumps of many files."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ortops
from benchmarks.harness import Row, parse, race
from tests.support.dump_writer import Stored, on_chip, write_raw


def comparing() -> Iterator[Row]:
    x, ways = np.random.default_rng(0).random((1, 20, 8, 8), np.float32), {}
    with tempfile.TemporaryDirectory() as root:
        for count in (1000, 10_000):
            body = " ".join(f"[n{i}] v{i + 1} = Abs(v{i})" for i in range(count))
            model = parse(f"g (float[1, 20, 8, 8] v0) => (v{count}) {{ {body} }}")
            write_raw(folder := Path(root, f"of{count}"), "Data", "v0", 0, [Stored(x)])
            for i in range(count):
                write_raw(folder, "Abs", f"n{i}", i + 1, [on_chip(x, (f"n{i}", 0))])
            ways[str(count)] = functools.partial(ortops.compare, model, folder)
        assert len(ways["1000"]().rows) == 1001
        times = race(ways, rounds=1)
    yield Row("`compare`, 10,000 files", "1,000 files", times["10000"], times["1000"], 13)
