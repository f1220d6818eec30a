"""Raw dump files: a length, a protobuf header, and the bytes of each tensor."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ortops.chip.dump.contents import Contents, DumpTensor, FileError, Side, reading_file
from ortops.chip.elements import PROTO_TYPES, byte_count, decoded, is_known
from ortops.chip.layouts import LAYOUTS, Shape
from ortops.chip.messages import message_classes
from ortops.definition import Array
from ortops.errors import InputError

_TENSOR = "1 int32 data_type; 2 int32 format; 3 Shape shape"
_MESSAGES = {
    "DumpData": "1 string version; 2 uint64 dump_time; 3 Output* output; 4 Input* input;"
    "5 Buffer* buffer; 6 string op_name; 7 Attribute* attr; 8 Buffer* space",
    "Output": f"{_TENSOR}; 4 Origin original_op; 6 uint64 size; 7 Shape original_shape;"
    "8 int32 sub_format; 9 uint64 address",
    "Input": f"{_TENSOR}; 5 uint64 size; 6 Shape original_shape; 7 int32 sub_format;"
    "8 uint64 address",
    "Origin": "1 string name; 2 uint32 output_index; 4 int32 format",
    "Shape": "1 int64* dim",
    "Buffer": "3 uint64 size",
    "Attribute": "1 string name; 2 string value",
}
_LONGEST_HEADER = 2**26
_FOREIGN = "is no raw dump, or is cut short or encrypted"


@functools.cache
def _header_class() -> Any:
    return message_classes(_MESSAGES)["DumpData"]


def read_raw(file: Path, named: DumpTensor) -> tuple[Contents, str]:
    """The tensors of a raw dump, and its attribute on FFTS+ slices. `named` is what the file's name says."""
    header, offset, rest = _header(file)
    sides: list[tuple[Side, Any]] = [("input", header.input), ("output", header.output)]
    listed = [(side, place, each) for side, group in sides for place, each in enumerate(group)]
    rest -= sum(each.size for each in (*header.buffer, *header.space))
    promised = sum(each.size for *_, each in listed)
    # The chip writes no bytes for a tensor at the null address.
    if promised != rest != sum(each.size for *_, each in listed if each.address):
        state = "is cut short" if promised > rest else "is damaged"
        raise FileError(file, f"{state}: its tensors take {promised} bytes, but it has {rest}")
    contents = Contents()
    for side, place, each in listed:
        if promised != rest and each.size and not each.address:
            contents.unread.append(FileError(file, f"the chip wrote no bytes for {side} {place}"))
            continue
        try:
            described = _described(file, each, offset, is_slice=bool(header.attr))
        except InputError as error:
            contents.unread.append(FileError(file, f"{side} {place}: {error}"))
        else:
            identity: dict[str, Any] = {
                "node": header.op_name or named.node,
                "has_true_name": bool(header.op_name),
                "side": side,
                "index": place,
                "time": named.time or header.dump_time,
            }
            contents.tensors.append(DumpTensor(**vars(named) | identity | described))
        offset += each.size
    return contents, header.attr[0].value if header.attr else ""


def _header(file: Path) -> tuple[Any, int, int]:
    """The header, the offset of the first tensor, and the number of bytes from there on."""
    with reading_file(file), file.open("rb") as stream:
        size, length = file.stat().st_size, int.from_bytes(stream.read(8), "little")
        if not 0 < length <= min(size - 8, _LONGEST_HEADER):
            raise InputError(f"{_FOREIGN}: it has {size} bytes, and claims a header of {length}")
        try:
            header = _header_class().FromString(stream.read(length))
        except DecodeError as error:
            raise InputError(f"{_FOREIGN}: its header cannot be decoded") from error
        if not (header.version or header.op_name or header.input or header.output):
            raise InputError(f"{_FOREIGN}: its header is empty")
    return header, 8 + length, size - 8 - length


def _described(file: Path, tensor: Any, offset: int, *, is_slice: bool) -> dict[str, Any]:
    dtype = PROTO_TYPES.get(tensor.data_type, f"number {tensor.data_type}")
    device_shape, shape = tuple(tensor.shape.dim), tuple(tensor.original_shape.dim)
    layout = LAYOUTS.get(tensor.format & 0xFF, f"number {tensor.format}")
    # A YUV image has the shape of an RGB one, but fewer bytes.
    is_packed = dtype == "uint8" and len(device_shape) == 4 and not is_slice
    if dtype == "undefined" or (is_packed and 0 < tensor.size < math.prod(device_shape)):
        device_shape, shape, layout = (tensor.size,), (), "ND"
    # The header of an FFTS+ slice may give the shape of the whole.
    byte_count(dtype if is_known(dtype) else "uint8", device_shape)
    origin = getattr(tensor, "original_op", None)
    has_origin = origin is not None and origin.name
    return {
        "load": Payload(file, offset, tensor.size, dtype, device_shape),
        "dtype": dtype,
        "layout": layout,
        "device_shape": device_shape,
        "shape": shape if (shape or not device_shape) and min(shape, default=0) >= 0 else None,
        "groups": max(tensor.sub_format, 1),
        "origin": (origin.name, origin.output_index) if origin and has_origin else None,
        "original_layout": LAYOUTS.get(origin.format, "") if origin and has_origin else "",
    }


class Payload:
    """Bytes whose place in a file has been checked against its size."""

    def __init__(self, file: Path, offset: int, size: int, dtype: str, shape: Shape) -> None:
        self._file, self._offset, self._size = file, offset, size
        self._dtype, self._shape = dtype, shape

    def __call__(self, shape: Shape | None = None) -> Array:
        data = np.fromfile(self._file, np.uint8, self._size, offset=self._offset)
        return decoded(data, self._dtype, self._shape if shape is None else shape)
