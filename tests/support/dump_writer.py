"""Writes a chip's dump files. It shares no code or schema with the readers."""

import math
import re
import struct
from dataclasses import dataclass

import numpy as np

from tests.support.om_writer import TYPES, varint

FORMATS = {"NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "NC1HWC0_C04": 12}
FORMATS |= {"FRACTAL_Z_C04": 13, "HWCN": 16, "C1HWNCoC0": 25, "FRACTAL_ZZ": 28, "FRACTAL_NZ": 29}
FORMATS |= {"NCDHW": 30, "NDC1HWC0": 32, "FRACTAL_Z_3D": 33, "FRACTAL_ZN_LSTM": 38}
TIME = 1_700_000_000_000_000


@dataclass
class Stored:
    """A tensor as it lies on the chip."""

    array: np.ndarray
    layout: str = "ND"
    original_shape: tuple | None = None
    origin: tuple | None = None
    original_layout: str = "NCHW"
    groups: int = 0
    type_number: int | None = None
    dims: tuple | None = None
    padding: int = 0
    address: int = 4096

    @property
    def payload(self):
        return self.array.tobytes() + bytes(self.padding)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value) if value else b""
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def _shape(dims):
    return field(1, b"".join(map(varint, dims))) if dims else b""


def _described(x, numbers):
    dims = x.array.shape if x.dims is None else x.dims
    original = _shape(dims if x.original_shape is None else x.original_shape)
    number = TYPES[x.array.dtype.name] if x.type_number is None else x.type_number
    values = (
        number,
        FORMATS[x.layout],
        _shape(dims),
        len(x.payload),
        original,
        x.groups,
        x.address,
    )
    return b"".join(map(field, numbers, values))


def _output(x):
    described = _described(x, (1, 2, 3, 6, 7, 8, 9))
    if x.origin is None:
        return described
    origin = field(1, x.origin[0]) + field(2, x.origin[1]) + field(4, FORMATS[x.original_layout])
    return described + field(4, origin)


def raw_bytes(node, outputs, inputs=(), workspace=b"", attribute=""):
    header = field(1, "2.0") + field(2, TIME) + b"".join(field(3, _output(x)) for x in outputs)
    header += b"".join(field(4, _described(x, (1, 2, 3, 5, 6, 7, 8))) for x in inputs)
    header += field(6, node) + field(7, field(1, "ffts") + field(2, attribute)) * bool(attribute)
    header += field(8, field(3, len(workspace))) * bool(workspace)
    payloads = (x.payload for x in (*inputs, *outputs) if x.address)
    return struct.pack("<Q", len(header)) + header + b"".join(payloads) + workspace


def raw_name(operator, node, task):
    return f"{operator}.{re.sub(r'[ ./]', '_', node)}.{task}.3.{TIME + task}"


def write_raw(folder, operator, node, task, outputs, suffix="", **options):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (raw_name(operator, node, task) + suffix)
    path.write_bytes(raw_bytes(node, outputs, **options))
    return path


def overflow_record(task, status=0x20, *, new=False):
    record = bytearray(2048)
    if new:
        words = (1, 3, task, 0, 0, 0, 0, 0, 0, 0, status)
        struct.pack_into("<6I11Q", record, 0, 0x5A5A5A5A, 0, 1, 1, 0, 88, *words)
    else:
        struct.pack_into("<3Q", record, 256, 1, 3, task)
        struct.pack_into("<3Q", record, 1024, 0, 0, status)
    return Stored(np.frombuffer(record, np.uint8), type_number=0)


def atb_bytes(array, dtype=1, layout=2):
    dims, size = ",".join(map(str, array.shape)), array.nbytes
    lines = ["$Version=1.0", "$Object.Count=1", f"$Object.Length={size}", f"format={layout}"]
    lines += [f"dtype={dtype}", f"dims={dims}", f"$Object.data=0,{size}", "$End=1", ""]
    return "\n".join(lines).encode() + array.tobytes()


def up(extent, block=16):
    return math.ceil(extent / block)


def placed(x, shape, where):
    """`where` gives the place of an element on the chip. The padding is not zero."""
    stored = np.full(shape, 77, x.dtype)
    stored[where(*np.indices(x.shape))] = x
    return stored


def nc1hwc0(x, c0=16):
    n, c, h, w = x.shape
    return placed(x, (n, up(c, c0), h, w, c0), lambda n, c, h, w: (n, c // c0, h, w, c % c0))


def fractal_nz(x, c0=16):
    def where(*index):
        *batch, m, k = index
        return *batch, k // c0, m // 16, m % 16, k % c0

    return placed(x, (*x.shape[:-2], up(x.shape[-1], c0), up(x.shape[-2]), 16, c0), where)


def on_chip(x, origin=None):
    """As a chip holds a float32 tensor: in float16, saturated, and in its usual layout."""
    narrow = np.clip(x, -65504, 65504).astype(np.float16) if x.dtype == np.float32 else x
    if x.ndim == 4:
        return Stored(nc1hwc0(narrow), "NC1HWC0", x.shape, origin)
    if x.ndim == 2:
        return Stored(fractal_nz(narrow), "FRACTAL_NZ", x.shape, origin)
    return Stored(narrow, origin=origin)
