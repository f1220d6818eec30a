"""Damages each kind of dump file. For a long run: python -m tests.support.dump_mutants 0 100000"""

import io
import json
import random
import resource
import signal
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

import ortops
from tests.support.dump_writer import (
    Stored,
    atb_bytes,
    on_chip,
    overflow_record,
    raw_bytes,
    raw_name,
)

X = np.arange(40, dtype=np.float32).reshape(1, 5, 2, 4)
NUMBERS = [b"-1", b"0", b"99999999999999999999", b"2147483648", b"1e999", b"null", b"[]", b'"x"']
VARINTS = [b"\0", b"\x7f", b"\xff\xff\xff\xff\x07", b"\xff" * 9 + b"\x01"]


def originals():
    np.save(array := io.BytesIO(), X)
    name, image = raw_name("Add", "n", 1), on_chip(X, ("n", 0))
    filters = Stored(np.zeros((8, 1, 16, 16), np.int8), "FRACTAL_Z", (4, 1, 2, 4), groups=4)
    box = [[[{"lower": 0, "higher": extent} for extent in X.shape]]]
    plan = json.dumps({"threadMode": 1, "slice_instance_num": 1, "output_tensor_slice": box})
    record = {"AI Core": {"task_id": 1, "stream_id": 3, "status": 32}}
    table = "Input/Output,Index,Data Type,Max Value,Min Value,Nan Count\nOutput,0,DT_FLOAT,1,0,0\n"
    debug = raw_name("Opdebug", "Node_OpDebug", 2)
    return [
        (name, raw_bytes("n", [image], [on_chip(X.reshape(5, 8))], b"log")),
        (name, raw_bytes("n", [filters])),
        (f"{name}.4.1.0.0", raw_bytes("n", [Stored(X)], attribute=plan)),
        (debug, raw_bytes("Node_OpDebug", [overflow_record(1, new=True)])),
        (f"{debug}.output.0.json", json.dumps(record).encode()),
        (f"{name}.csv", table.encode()),
        (f"{name}.output.0.npy", array.getvalue()),
        ("outtensor0.bin", atb_bytes(X, 0)),
        ("x_0.txt", " ".join(map(str, X.ravel())).encode()),
        ("mapping.csv", f"81,{name}\n".encode()),
    ]


def mutated(content, chance):
    data = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(min(len(data), 300) + 1)
        match chance.randrange(8):
            case 0:
                del data[chance.randrange(len(data) + 1) :]
            case 1:
                data[at : at + 1] = chance.choice(VARINTS)
            case 2 | 3:
                digits = [place for place, byte in enumerate(data[:400]) if 48 <= byte < 58] or [at]
                at = chance.choice(digits)
                data[at : at + 1] = chance.choice(NUMBERS)
            case _:
                data[at : at + 1] = bytes([chance.choice([chance.randrange(256), at % 60])])
    if content[8:11] == b"\n\x032" and chance.random() < 0.7:  # Keep a raw header's length right.
        length = int.from_bytes(content[:8], "little") + len(data) - len(content)
        data[:8] = max(length, 0).to_bytes(8, "little")
    return bytes(data)


def survive(seeds):
    """Anything but an OrtOpsError is a fault, as is a gigabyte more memory or ten seconds."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.RLIM_INFINITY))
    warnings.simplefilter("ignore", ortops.OrtOpsWarning)
    files, compared = originals(), 0
    with tempfile.TemporaryDirectory() as root:
        (golden := Path(root, "golden")).mkdir()
        (chip := Path(root, "chip")).mkdir()
        np.save(golden / "n.0.1.npy", X)
        for seed in seeds:
            signal.alarm(10)
            name, content = files[seed % len(files)]
            (chip / name).write_bytes(mutated(content, random.Random(seed)))
            try:
                with suppress(ortops.OrtOpsError):
                    compared += len(ortops.compare(golden, chip).rows)
                with suppress(ortops.OrtOpsError):
                    _ = [each.array for each in ortops.read_dump(chip)]
            except Exception as error:
                raise AssertionError(f"seed {seed}") from error
            (chip / name).unlink()
    signal.alarm(0)
    return compared


if __name__ == "__main__":
    print(survive(range(*map(int, sys.argv[1:]))), "could still be compared")
