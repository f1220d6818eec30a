"""Tells the files of a dump apart by their names, and hands each to its reader."""

import functools
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ortops.chip.dump import atb
from ortops.chip.dump.contents import Contents, DumpTensor, FileError, Kind, reading_file
from ortops.chip.dump.manifest import read_npy
from ortops.chip.dump.raw import read_raw
from ortops.chip.dump.records import read_converted_record, read_record, read_statistics
from ortops.chip.dump.slices import DumpSlice, joined
from ortops.chip.elements import decoded
from ortops.definition import Array
from ortops.errors import InputError


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text.replace("#", r"\d{1,30}"), re.IGNORECASE | re.ASCII | re.DOTALL)


# `#` is a number. A name that was too long is a hash, unless mapping.csv explains it.
_STEM = (
    r"(?:(?P<operator>[^.]+)\.(?P<node>.+?)\.(?P<task>#)(?:\.(?P<stream>#))?\.(?P<time>#)"
    r"(?:\.4\.#\.(?P<thread>#)\.#)?|(?P<hash>\d+))"
)
_TENSOR = rf"{_STEM}\.(?P<side>input|output)\.(?P<index>#)"
_RAW, _STATISTICS = _pattern(_STEM), _pattern(rf"{_STEM}\.csv")
_CONVERTED = _pattern(rf"{_TENSOR}(?:\.[\dx]*|\.(?P<layout>[a-z]\w*))?\.npy")
_CONVERTED_BYTES = _pattern(
    rf"{_TENSOR}\.(?P<dims>(?:#(?:_#)*)?)\.(?P<dtype>\w+)\.(?P<layout>\w+)\.bin"
)
_REFERENCE = _pattern(r"(?P<node>.+)\.(?P<index>#)\.(?P<time>#)\.npy")
_COMPANION = _pattern(
    r"mapping\.csv|statistic\.csv|convert_failed_file_list\.txt|.*\.(l1buffer|space)\.#\.bin|.*\.json"
)
RESULT = _pattern(r"(?P<sample>[^.]+)_(?P<index>#)\.(?:bin|npy|txt)")
"""An output of the whole model, as ais_bench names it."""


def read_files(files: Iterable[tuple[Path, str]]) -> Contents:
    """What the files hold. Each comes with its full name, and one that cannot be read is listed."""
    contents, slices = Contents(), list[DumpSlice]()
    for file, name in files:
        try:
            with reading_file(file):
                contents.add(_read(file, name, slices))
        except FileError as error:
            contents.unread.append(error)
    contents.add(joined(slices))
    contents.tensors.sort(key=lambda each: each.time)
    contents.statistics.sort(key=lambda each: each.time)
    return contents


def raw_name(name: str) -> str:
    """A name under which a file is read as a raw dump, unless its own name says what it is."""
    suffixes = (".npy", ".bin", ".txt", ".csv", ".json", ".pt")
    return name if name.lower().endswith(suffixes) or _RAW.fullmatch(name) else "0"


def _read(file: Path, name: str, slices: list[DumpSlice]) -> Contents:
    lower = name.lower()
    if lower.startswith("opdebug.") and lower.endswith(".json"):
        return Contents(overflows=read_converted_record(file))
    if _COMPANION.fullmatch(name):
        return Contents()
    if match := _RAW.fullmatch(name):
        return _raw(file, match, slices)
    if match := _STATISTICS.fullmatch(name):
        named = _named(file, match, "raw")
        return Contents(statistics=read_statistics(file, named.node, named.time))
    return Contents([_tensor(file, name)])


def _raw(file: Path, match: re.Match[str], slices: list[DumpSlice]) -> Contents:
    contents, attribute = read_raw(file, _named(file, match, "raw"))
    tensors = contents.tensors
    if any("Opdebug" in (each.operator, each.node) or "OpDebug" in each.node for each in tensors):
        records = (read_record(file, each.stored.tobytes()) for each in tensors)
        return Contents([], [each for record in records for each in record], [], contents.unread)
    if match["thread"]:
        slices += [DumpSlice(each, int(match["thread"]), attribute) for each in tensors]
        return Contents(unread=contents.unread)
    return contents


def _tensor(file: Path, name: str) -> DumpTensor:
    if match := _CONVERTED.fullmatch(name):
        return replace(_named(file, match, "converted"), layout=match["layout"] or "")
    if match := _CONVERTED_BYTES.fullmatch(name):
        shape = tuple(map(int, filter(None, match["dims"].split("_"))))
        load = functools.partial(_read_bytes, file, match["dtype"].lower(), shape)
        return replace(_named(file, match, "converted"), load=load, layout=match["layout"])
    if match := _REFERENCE.fullmatch(name):
        return _named(file, match, "reference")
    suffix, stem = Path(name).suffix.lower(), Path(name).stem
    if suffix == ".bin":
        with file.open("rb") as stream:
            if stream.read(len(atb.START)) == atb.START or re.match("(in|out)tensor", name):
                return atb.read_atb(file)
    if match := RESULT.fullmatch(name):
        load = functools.partial(_RESULT_READERS[suffix], file)
        return DumpTensor(file, stem, "output", int(match["index"]), "result", load)
    if suffix == ".npy":
        return DumpTensor(file, stem, "output", 0, "named", functools.partial(read_npy, file))
    if suffix == ".pt":
        raise InputError("is a pickle, which is never read; give the raw dump, or convert to .npy")
    raise InputError("its name is in no known form")


def _named(file: Path, match: re.Match[str], kind: Kind) -> DumpTensor:
    said: dict[str, Any] = {key: value for key, value in match.groupdict().items() if value}
    stream = int(said["stream"]) if "stream" in said else None
    return DumpTensor(
        file,
        said.get("node", file.name.partition(".")[0]),
        "input" if said.get("side", "").lower() == "input" else "output",
        int(said.get("index", 0)),
        kind,
        functools.partial(read_npy, file),
        operator=said.get("operator", ""),
        time=int(said.get("time", 0)),
        task=(int(said["task"]), stream) if "task" in said else None,
    )


def _read_bytes(file: Path, dtype: str = "uint8", shape: tuple[int, ...] | None = None) -> Array:
    data = np.fromfile(file, np.uint8)
    return data if shape is None else decoded(data, dtype, shape)


def _read_text(file: Path) -> Array:
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.loadtxt(file, encoding="utf-8-sig").ravel()
    except ValueError as error:
        raise InputError(f"is no table of numbers: {error}") from error


_RESULT_READERS: dict[str, Callable[[Path], Array]] = {
    ".npy": read_npy,
    ".bin": _read_bytes,
    ".txt": _read_text,
}
