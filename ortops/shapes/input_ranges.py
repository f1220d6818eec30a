"""The sizes that a caller allows a model's inputs."""

import numbers
import re
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from ortops.definition.intervals import FAR
from ortops.errors import InputError, suggestion
from ortops.model.splice import Names
from ortops.shapes.types import is_name

AxisRange = int | tuple[int, int | None] | None
InputRanges = Mapping[str, Sequence[AxisRange]]

_ENTRY = re.compile(r"(-1|\d{1,30})(?:\s*~\s*(-1|\d{1,30}))?")


def parse_input_shape(text: str) -> dict[str, list[AxisRange]]:
    """The spelling of Huawei's compiler: `x:1~8,3,-1;y:4`."""
    ranges: dict[str, list[AxisRange]] = {}
    for part in filter(str.strip, text.split(";")):
        name, colon, entries = (each.strip() for each in part.rpartition(":"))
        if not colon or not name:
            raise InputError(
                f"{part.strip()!r} names no input, expected NAME:SHAPE as in x:1~8,3,-1"
            )
        if name in ranges:
            raise InputError(f"input '{name}' is given twice")
        ranges[name] = []
        if not entries.strip("[]"):
            continue
        for entry in entries.strip("[]").split(","):
            if not (match := _ENTRY.fullmatch(entry.strip())):
                raise InputError(
                    f"input '{name}' has the extent {entry.strip()!r}, expected N, LOW~HIGH or -1"
                )
            ranges[name].append((int(match[1]), int(match[2])) if match[2] else int(match[1]))
    return ranges


def impose(graph: ir.Graph, ranges: InputRanges) -> dict[str, tuple[int, int]]:
    """Give each open axis of the inputs a name, or its one extent. Returns the names' intervals."""
    inputs = {value.name or "": value for value in graph.inputs}
    if unknown := [each for each in ranges if each not in inputs]:
        name = unknown[0]
        listed = [each for each, value in inputs.items() if not value.is_initializer()]
        raise InputError(
            f"the model has no input '{name}', only {listed}{suggestion(name, listed)}"
        )
    taken = (d.value for v in graph.inputs for d in v.shape or () if not isinstance(d, int))
    names, intervals, shapes = Names(taken), dict[str, tuple[int, int]](), {}
    for name, given in ranges.items():
        shape = inputs[name].shape
        if not isinstance(given, Sequence) or (shape is not None and len(shape) != len(given)):
            raise InputError(f"input '{name}' is given {given!r}, but the model declares {shape}")
        for axis, entry in enumerate(given):
            dim = ir.SymbolicDim(None) if shape is None else shape[axis]
            where = f"axis {axis} of input '{name}'"
            low, high = _interval(entry, where)
            if isinstance(dim, int) and dim >= 0:
                if not low <= dim <= high:
                    raise InputError(f"{where} is given {entry}, but the model fixes it at {dim}")
                continue
            symbol = None if isinstance(dim, int) else dim.value
            symbol = symbol if symbol and is_name(symbol) else names.fresh(f"{name}[{axis}]")
            before = intervals.get(symbol, (0, FAR))
            intervals[symbol] = (max(low, before[0]), min(high, before[1]))
            if intervals[symbol][0] > intervals[symbol][1]:
                raise InputError(
                    f"{where} is given {entry}, which the other axes named '{symbol}' exclude"
                )
            shapes[name, axis] = symbol
    for name, value in inputs.items():
        if value.shape is not None or name in ranges:
            declared = (
                [ir.SymbolicDim(None)] * len(ranges[name]) if value.shape is None else value.shape
            )
            dims = [dim if isinstance(dim, int) else dim.value for dim in declared]
            dims = [shapes.get((name, axis), dim) for axis, dim in enumerate(dims)]
            value.shape = ir.Shape([_fixed(dim, intervals) for dim in dims])
    return intervals


def _fixed(dim: int | str | None, intervals: Mapping[str, tuple[int, int]]) -> int | str | None:
    low, high = intervals.get(dim, (0, FAR)) if isinstance(dim, str) else (0, FAR)
    return low if low == high else dim


def _interval(entry: object, where: str) -> tuple[int, int]:
    ends = tuple(entry) if isinstance(entry, tuple | list) else (entry, entry)
    if len(ends) == 2 and all(end is None or isinstance(end, numbers.Integral) for end in ends):
        low = 0 if ends[0] in (None, -1) else int(ends[0])
        high = FAR if ends[1] in (None, -1) else int(ends[1])
        if 0 <= low <= high and low < 2**63 and (high < 2**63 or high == FAR):
            return low, high
    raise InputError(f"{where} is given {entry!r}, expected an extent, or a range from low to high")
