"""ATC's options for the chip and for the shapes of inputs."""

import functools
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from ortops.cann.chips import DEFAULT_SOC, Chip, chip_called
from ortops.errors import OrtOpsError, suggestion
from ortops.shapes.input_ranges import InputRanges, parse_input_shape

Range = tuple[int, int]
"""The least and the greatest size of an axis. -1 stands for no greatest."""
Sizes = Mapping[str, Sequence[int | None]]
"""The shapes of inputs. None stands for an open extent."""

_ANY = (0, -1)
_GEAR_OPTIONS = ("dynamic_batch_size", "dynamic_image_size", "dynamic_dims")
_IMAGE_AXES = {"NCHW": [2, 3], "NHWC": [1, 2]}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each as ATC spells it. With gears, ATC compiles one static model for each listed size."""

    soc: str = DEFAULT_SOC
    input_shape: str | InputRanges | None = None
    input_format: str | None = None
    dynamic_batch_size: str | None = None
    dynamic_image_size: str | None = None
    dynamic_dims: str | None = None

    def __post_init__(self) -> None:
        chip_called(self.soc)

    @functools.cached_property
    def chip(self) -> Chip:
        return chip_called(self.soc)

    @functools.cached_property
    def ranges(self) -> dict[str, list[Range]]:
        given = self.input_shape or {}
        shapes = parse_input_shape(given if isinstance(given, str) else spelt_shapes(given))
        return {name: list(map(_range, shape)) for name, shape in shapes.items()}

    @property
    def sizes(self) -> Sizes:
        return {
            name: [low if low == high else None for low, high in shape]
            for name, shape in self.ranges.items()
        }

    @property
    def is_dynamic(self) -> bool:
        """Whether the compiled model is to take sizes that it was not compiled for."""
        return not self._gear_options and bool(self._open_axes)

    @functools.cached_property
    def gears(self) -> list[Sizes]:
        """The shapes of the inputs in each gear."""
        if self.dynamic_batch_size is not None:
            rows = [[size] * len(self._open_axes) for row in self._rows for size in row]
        elif self.dynamic_image_size is not None:
            rows = [row * (len(self._open_axes) // 2) for row in self._rows]
        else:
            rows = self._rows
        return list(map(self._filled, rows))

    @property
    def ends(self) -> list[Sizes]:
        """The shapes at the low and at the high end of the ranges, where ranges are given."""
        ends = zip(*(self.ranges[name][axis] for name, axis in self._open_axes), strict=True)
        return [self._filled(end) for end in ends if min(end) > 0]

    def faults(self, graph: ir.Graph) -> list[str]:
        """Why ATC would refuse these options for a model."""
        try:
            inputs = {value.name or "": value for value in fed_inputs(graph)}
            return [*self._shape_faults(inputs), *self._gear_faults(inputs)]
        except OrtOpsError as error:
            return [str(error)]

    def command(self, model: Path, graph: ir.Graph) -> str:
        """The line that compiles a model, quoted for a POSIX shell."""
        inputs = fed_inputs(graph)
        declared = {value.name or "": declared_sizes(value) or [] for value in inputs}
        listed = any(None in shape for shape in declared.values()) or self.ranges
        others = {name: shape for name, shape in declared.items() if name not in self.ranges}
        settings = {
            "framework": 5,
            "model": model,
            "output": model.with_suffix(""),
            "soc_version": self.chip.soc,
            "input_shape": spelt_shapes({**self.ranges, **others}) if listed else None,
            "input_format": self._format if self._gear_options or self.input_format else None,
            **dict.fromkeys(
                self._gear_options, ";".join(",".join(map(str, r)) for r in self._rows)
            ),
        }
        return shlex.join(["atc", *(f"--{k}={v}" for k, v in settings.items() if v is not None)])

    @property
    def _gear_options(self) -> list[str]:
        return [name for name in _GEAR_OPTIONS if getattr(self, name) is not None]

    @property
    def _format(self) -> str:
        return (self.input_format or ("NCHW" if self.dynamic_dims is None else "ND")).upper()

    @property
    def _open_axes(self) -> list[tuple[str, int]]:
        shapes = self.sizes.items()
        return [(name, axis) for name, shape in shapes for axis, n in enumerate(shape) if n is None]

    @property
    def _rows(self) -> list[list[int]]:
        for name in self._gear_options:
            text = str(getattr(self, name))
            rows = [row.split(",") for row in text.split(";") if row.strip()]
            if not all(n.strip().isdecimal() and 0 < float(n) < 2**63 for row in rows for n in row):
                raise OrtOpsError(f"--{name} is {text!r}, expected positive whole numbers")
            return [list(map(int, row)) for row in rows]
        return []

    def _filled(self, numbers: Sequence[int]) -> Sizes:
        rest = iter(numbers)
        shapes = self.sizes.items()
        return {name: [next(rest) if n is None else n for n in shape] for name, shape in shapes}

    def _shape_faults(self, inputs: Mapping[str, ir.Value]) -> Iterator[str]:
        for name, shape in self.ranges.items():
            if name not in inputs:
                listed = f"{list(inputs)}{suggestion(name, inputs)}"
                yield f"--input_shape names '{name}' (E10016), but the inputs are {listed}"
            elif (own := inputs[name].shape) is not None and len(own) != len(shape):
                yield f"--input_shape gives '{name}' {len(shape)} axes, but it has {len(own)}"
            for low, high in shape:
                if low < 0 or high == 0 or -1 != high < low or max(low, high) >= 2**63:
                    expected = "a positive size, a rising range or -1"
                    yield f"--input_shape gives '{name}' {_entry((low, high))}, expected {expected}"
        if self.is_dynamic and self.chip.family == "310B":
            yield f"{self.chip.soc} takes no ranges, and -1 only with gears"

    def _gear_faults(self, inputs: Mapping[str, ir.Value]) -> Iterator[str]:
        if len(self._gear_options) > 1:
            yield f"--{' and --'.join(self._gear_options)} exclude each other"
            return
        most = 256 if self.chip.family == "950" else 100
        for option in self._gear_options:
            if not self._open_axes:
                yield f"--{option} needs a -1 in --input_shape"
            elif any(self.ranges[name][axis] != _ANY for name, axis in self._open_axes):
                yield f"with --{option}, --input_shape takes -1 but no range"
            elif misplaced := list(self._misplaced()):
                yield from misplaced
            elif not 2 <= len(self.gears) <= most:
                yield f"--{option} must list 2 to {most} gears, but lists {len(self.gears)}"
            for name, value in inputs.items():
                if name not in self.ranges and declared_sizes(value) == []:
                    yield f"with gears, --input_shape must list the scalar input too, as '{name}:'"

    def _misplaced(self) -> Iterator[str]:
        """How the gears fail to match the -1s."""
        widths = {len(row) for row in self._rows}
        if self.dynamic_batch_size is not None:
            if len(self._rows) > 1:
                yield "--dynamic_batch_size has a semicolon, expected commas between its sizes"
            for name, axis in self._open_axes:
                if axis:
                    yield f"--dynamic_batch_size fills axis 0, but axis {axis} of '{name}' is -1"
        elif self.dynamic_image_size is not None:
            if widths - {2}:
                yield "--dynamic_image_size needs a height and a width in each gear"
            if (axes := _IMAGE_AXES.get(self._format)) is None:
                yield f"--dynamic_image_size needs the format NCHW or NHWC, not {self._format}"
                return
            for name, shape in self.sizes.items():
                if None in shape and [n is None for n in shape] != [a in axes for a in range(4)]:
                    yield (
                        f"with --input_format={self._format}, --dynamic_image_size fills axes "
                        f"{axes[0]} and {axes[1]} of four, which are not the -1s of '{name}'"
                    )
        else:
            for width in widths - {count := len(self._open_axes)}:
                yield f"a gear of --dynamic_dims has {width} numbers, expected {count}: one a -1"
            if self._format != "ND":
                yield f"--dynamic_dims needs --input_format=ND, not {self._format}"


def fed_inputs(graph: ir.Graph) -> list[ir.Value]:
    """To ATC, an input that has an initializer is a constant."""
    return [value for value in graph.inputs if not value.is_initializer()]


def declared_sizes(value: ir.Value) -> list[int | None] | None:
    if value.shape is None:
        return None
    return [dim if isinstance(dim, int) and dim >= 0 else None for dim in value.shape]


def spelt_shapes(shapes: InputRanges) -> str:
    try:
        return ";".join(f"{name}:{','.join(map(_entry, shape))}" for name, shape in shapes.items())
    except (AttributeError, TypeError, ValueError) as error:
        expected = "ATC's text, or a shape for each input's name"
        raise OrtOpsError(f"input_shape is {shapes!r}, expected {expected}") from error


def _entry(extent: object) -> str:
    if not isinstance(extent, tuple | list):
        return str(-1 if extent is None else extent)
    low, high = extent[0] or 0, -1 if extent[1] is None else extent[1]
    return "-1" if (low, high) == _ANY else str(low) if low == high else f"{low}~{high}"


def _range(extent: Any) -> Range:
    return extent if isinstance(extent, tuple) else _ANY if extent == -1 else (extent, extent)
