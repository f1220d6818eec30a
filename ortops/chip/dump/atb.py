"""Tensor files of ATB: lines of `key=value`, and then bytes."""

import re
from pathlib import Path

from ortops.chip.dump.contents import DumpTensor, FileError, Side
from ortops.chip.dump.raw import Payload
from ortops.chip.elements import CPP_TYPES, byte_count
from ortops.chip.layouts import LAYOUTS

START = b"$Version="
_END, _LONGEST_HEADER = b"$End=1\n", 2**16


def read_atb(file: Path) -> DumpTensor:
    with file.open("rb") as stream:
        head, end, _ = stream.read(_LONGEST_HEADER).partition(_END)
    if not end:
        raise FileError(file, "is no ATB tensor, or is cut short: its header has no end")
    try:
        fields = {
            key: value
            for key, _, value in (line.partition("=") for line in head.decode().splitlines())
        }
        if "data" in fields:
            raise FileError(file, f"holds no elements; ATB left them out, as '{fields['data']}'")
        dtype, layout = CPP_TYPES[int(fields["dtype"])], LAYOUTS[int(fields["format"])]
        shape = tuple(int(each) for each in fields["dims"].split(",") if each)
        offset, size = map(int, fields["$Object.data"].split(","))
    except (ValueError, KeyError) as error:
        raise FileError(file, f"its ATB header is damaged: {error!r}") from error
    start = len(head) + len(end) + offset
    needed, present = max(size, byte_count(dtype, shape)), file.stat().st_size - start
    if offset < 0 or not size >= needed <= present:
        sizes = f"{dtype}{list(shape)} in {size} bytes at {offset}, and {present} follow"
        raise FileError(file, f"is cut short or damaged: its header promises {sizes}")
    place = re.match(r"(in|out)tensor(\d+)", file.name.lower())
    side: Side = "input" if place and place[1] == "in" else "output"
    node = file.absolute().parent.parent.name if place else file.stem
    return DumpTensor(
        file,
        node,
        side,
        int(place[2]) if place else 0,
        "atb",
        Payload(file, start, size, dtype, shape),
        operator=node.partition("_")[2] if place else "",
        dtype=dtype,
        layout=layout,
        device_shape=shape,
    )
