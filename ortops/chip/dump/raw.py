"""Raw dump files: a length, a protobuf header, and the bytes of each tensor.

FFTS+ chips compute and dump a large tensor in slices, which are joined here.
"""

import functools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from google.protobuf.message import DecodeError

from ortops.chip.dump.contents import Contents, DumpTensor, FileError, Side, reading_file
from ortops.chip.elements import PROTO_TYPES, byte_count, decoded, is_known
from ortops.chip.layouts import LAYOUTS, Shape, is_plain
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
_HEADER = message_classes(_MESSAGES)["DumpData"]
_LONGEST_HEADER = 2**26
_FOREIGN = "is no raw dump, or is cut short or encrypted"
_SLICE_MARK = re.compile(r"_lxslice(\d+)")

Region = list[tuple[int, int]]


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
            described = _described(file, each, offset)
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
            header = _HEADER.FromString(stream.read(length))
        except DecodeError as error:
            raise InputError(f"{_FOREIGN}: its header cannot be decoded") from error
        if not (header.version or header.op_name or header.input or header.output):
            raise InputError(f"{_FOREIGN}: its header is empty")
    return header, 8 + length, size - 8 - length


def _described(file: Path, tensor: Any, offset: int) -> dict[str, Any]:
    dtype = PROTO_TYPES.get(tensor.data_type, f"number {tensor.data_type}")
    device_shape, shape = tuple(tensor.shape.dim), tuple(tensor.original_shape.dim)
    if dtype == "undefined":
        device_shape, shape = (tensor.size,), ()
    # The header of an FFTS+ slice may give the shape of the whole.
    byte_count(dtype if is_known(dtype) else "uint8", device_shape)
    origin = getattr(tensor, "original_op", None)
    origin = origin if origin and origin.name else None
    return {
        "load": Payload(file, offset, tensor.size, dtype, device_shape),
        "dtype": dtype,
        "layout": LAYOUTS.get(tensor.format & 0xFF, f"number {tensor.format}"),
        "device_shape": device_shape,
        "shape": shape if (shape or not device_shape) and min(shape, default=0) >= 0 else None,
        "groups": max(tensor.sub_format, 1),
        "origin": (origin.name, origin.output_index) if origin else None,
        "original_layout": LAYOUTS.get(origin.format, "") if origin else "",
    }


class Payload:
    """Bytes whose place in a file has been checked against its size."""

    def __init__(self, file: Path, offset: int, size: int, dtype: str, shape: Shape) -> None:
        self._file, self._offset, self._size = file, offset, size
        self._dtype, self._shape = dtype, shape

    def __call__(self, shape: Shape | None = None) -> Array:
        data = np.fromfile(self._file, np.uint8, self._size, offset=self._offset)
        return decoded(data, self._dtype, self._shape if shape is None else shape)


class DumpSlice(NamedTuple):
    """The part of a tensor that one thread dumped."""

    tensor: DumpTensor
    thread: int
    attribute: str
    """JSON that says how the node was cut."""


def joined(slices: Iterable[DumpSlice]) -> Contents:
    """The tensors that these are slices of."""
    groups, contents = defaultdict(list), Contents()
    for each in slices:
        mark, tensor = _SLICE_MARK.search(each.tensor.node), each.tensor
        numbered = each._replace(thread=int(mark[1])) if mark else each
        groups[_SLICE_MARK.sub("", tensor.node), tensor.side, tensor.index].append(numbered)
    for (node, side, index), group in groups.items():
        group.sort(key=lambda each: each.thread)
        try:
            contents.tensors.append(replace(_whole(group), node=node))
        except (InputError, ValueError, LookupError, TypeError, RecursionError) as error:
            cause = error if isinstance(error, InputError) else "their description is damaged"
            cause = f"the slices of {side} {index} cannot be joined: {cause}"
            contents.unread.append(FileError(group[0].tensor.file, cause))
    return contents


def _whole(group: Sequence[DumpSlice]) -> DumpTensor:
    first, tensors = group[0].tensor, [each.tensor for each in group]
    plan: dict[str, Any] = dict(json.loads(group[0].attribute or "{}"))
    threads, count = [each.thread for each in group], plan.get("slice_instance_num", 1)
    if len(threads) != count or len(set(threads)) != count:
        raise InputError(f"expected {count} different ones, but found those of threads {threads}")
    shape = first.shape
    if plan.get("threadMode"):
        cuts = plan[f"{first.side}_tensor_slice"]
        boxes = [
            [(int(axis.get("lower", 0)), int(axis["higher"])) for axis in map(dict, cut)]
            for cut in (cuts[thread][first.index] for thread in threads)
        ]
    elif count == 1:
        return first
    else:
        boxes = _in_a_row(tensors, plan[f"{first.side}CutList"][first.index])
    if any(not 0 <= low <= high for box in boxes for low, high in box):
        raise ValueError
    extents = tuple(max(high for _, high in axis) for axis in zip(*boxes, strict=True))
    if extents != first.device_shape and _is_of_one_slice(first):
        shape = extents if is_plain(first.layout) else None
    load = functools.partial(_assembled, tensors, boxes, extents)
    return replace(first, load=load, device_shape=extents, shape=shape)


def _in_a_row(tensors: Sequence[DumpTensor], cuts: Sequence[int]) -> list[Region]:
    # Slices cut by hand have shapes of their own, and follow each other along one axis.
    axes = [axis for axis, parts in enumerate(cuts) if parts != 1]
    if len(axes) > 1:
        raise InputError("they are cut along several axes")
    boxes, start = [], 0
    for tensor in tensors:
        boxes.append([(0, extent) for extent in tensor.device_shape or ()])
        for axis in axes:
            boxes[-1][axis] = (start, start := start + boxes[-1][axis][1])
    return boxes


def _is_of_one_slice(tensor: DumpTensor) -> bool:
    """Whether the original shape in a slice's header is that of the slice, and not of the whole."""
    return math.prod(tensor.shape or ()) <= math.prod(tensor.device_shape or ())


def _assembled(tensors: Sequence[DumpTensor], boxes: Sequence[Region], extents: Shape) -> Array:
    parts = [
        cast(Payload, tensor.load)(tuple(high - low for low, high in box))
        for tensor, box in zip(tensors, boxes, strict=True)
    ]
    if math.prod(extents) <= sum(part.size for part in parts) and all(extents):
        whole, covered = np.empty(extents, parts[0].dtype), np.zeros(extents, bool)
        for part, box in zip(parts, boxes, strict=True):
            place = tuple(slice(*ends) for ends in box)
            whole[place], covered[place] = part, True
        if covered.all():
            return whole
    raise InputError(f"its slices do not fill the shape {list(extents)}")
