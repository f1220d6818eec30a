"""The target of a compilation, and why ATC would refuse its options for the shapes of inputs."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import onnx_ir as ir

from ortops.cann.chips import DEFAULT_SOC, WITH_BFLOAT16, Chip, chip_called
from ortops.cann.line.table import FURTHER, OTHER_NAMES, TRUE_OR_FALSE, Further
from ortops.cann.plugins import LAST_OPSET, LAST_OPSET_OF_CANN_7
from ortops.cann.precision.files import (
    KeepList,
    KeepSource,
    Mixlist,
    MixlistSource,
    read_keep_list,
    read_mixlist,
)
from ortops.cann.precision.modes import DEFAULT_MODE, Mode, mode_called
from ortops.cann.releases import USUAL, Releases, format_releases, releases_called, span
from ortops.errors import InputError, suggestion, warn
from ortops.shapes.input_ranges import InputRanges, parse_input_shape
from ortops.shapes.named_sizes import Dims

SizeRange = tuple[int, int]
"""The least and the greatest size of an axis. -1 stands for no greatest."""
InputSizes = Mapping[str, Sequence[int | None]]
"""The shapes of inputs. None stands for an open extent."""

ANY = (0, -1)
GEAR_OPTIONS = ("dynamic_batch_size", "dynamic_image_size", "dynamic_dims")
SHAPE_OPTIONS = ("input_shape", "input_format", *GEAR_OPTIONS)


class Keywords(TypedDict, total=False):
    """The target, as functions take it. Each is ATC's option of that name, but for the first two and `dims`."""

    soc: str | None
    cann: str | None
    input_shape: str | InputRanges | None
    input_format: str | None
    dynamic_batch_size: str | None
    dynamic_image_size: str | None
    dynamic_dims: str | None
    dims: Dims | None
    precision_mode: str | None
    keep_dtype: KeepSource
    modify_mixlist: MixlistSource


@dataclass(frozen=True, kw_only=True)
class Options:
    """The chip, the release of CANN and ATC's options, each as users spell it. None means not given.

    With gears, ATC compiles one static model for each listed size.
    """

    soc: str | None = None
    cann: str | None = None
    input_shape: str | InputRanges | None = None
    input_format: str | None = None
    dynamic_batch_size: str | None = None
    dynamic_image_size: str | None = None
    dynamic_dims: str | None = None
    dims: Dims | None = None
    """Sizes by the names of axes. `with_recorded` spells them out as the options above."""
    precision_mode: str | None = None
    keep: KeepList = field(default_factory=KeepList)
    dequantize: bool = False
    """Whether `fix` makes every quantised layer a float one."""
    fast: bool = False
    """Whether `fix` rewrites the model's slow patterns, and not only those that it has written itself."""
    mixlist: Mixlist | None = None
    further: Further = field(default_factory=dict)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """The options, from keywords as `Keywords` or ATC names them. None means not given."""
        given, known = dict[str, Any](), [*Keywords.__annotations__, *FURTHER]
        for spelt, value in (each for each in keywords.items() if each[1] is not None):
            if (name := OTHER_NAMES.get(plain := spelt.replace("-", "_"), plain)) not in known:
                hint = suggestion(plain, [*known, *OTHER_NAMES])
                raise InputError(f"there is no option '{spelt}'{hint}")
            if name in given and name == "precision_mode":
                raise InputError("--precision_mode and --precision_mode_v2 exclude each other")
            if name not in given or plain != name:  # As in ATC, ranges come before sizes.
                given[name] = value
        further = {name: _as_text(name, given.pop(name)) for name in FURTHER if name in given}
        if further.pop("auto_tune_mode", ""):
            warn("--auto_tune_mode is left out, since ATC no longer tunes, and refuses it (E10001)")
        keep = read_keep_list(given.pop("keep_dtype", None))
        mixlist = read_mixlist(given.pop("modify_mixlist", None))
        further = {name: text for name, text in further.items() if text}
        return cls(keep=keep, mixlist=mixlist, further=further, **given)

    def __post_init__(self) -> None:
        chip, mode, _ = self.chip, self.mode, self.releases
        # What is not given may yet come from the model.
        if self.soc is not None and "bf16" in mode and chip.family not in WITH_BFLOAT16:
            raise InputError(f"the mode is {self.precision_mode}, but {chip.soc} has no bfloat16")
        if self.precision_mode is not None and self.mixlist and "mix" not in mode:
            expected = "a mixed mode, such as mixed_float16"
            raise InputError(f"a mixlist needs {expected}, not {self.precision_mode}")

    @functools.cached_property
    def chip(self) -> Chip:
        return chip_called(DEFAULT_SOC if self.soc is None else self.soc)

    @functools.cached_property
    def releases(self) -> Releases:
        return USUAL if self.cann is None else releases_called(self.cann)

    @functools.cached_property
    def mode(self) -> Mode:
        return mode_called(DEFAULT_MODE if self.precision_mode is None else self.precision_mode)

    @property
    def may_pin(self) -> bool:
        """Whether the mode or the keep file may hold a node in float32."""
        return self.mode != "force_fp16" or bool(self.keep.entries)

    @property
    def last_opset(self) -> int:
        return LAST_OPSET if self.releases[0] in span("8.0") else LAST_OPSET_OF_CANN_7

    @property
    def without_shapes(self) -> "Options":
        absent: dict[str, Any] = dict.fromkeys(SHAPE_OPTIONS)
        return replace(self, **absent)

    def __str__(self) -> str:
        return f"{self.chip.soc} with CANN {format_releases(self.releases)}"

    @functools.cached_property
    def ranges(self) -> dict[str, list[SizeRange]]:
        given = self.input_shape or {}
        shapes = parse_input_shape(given if isinstance(given, str) else format_shapes(given))
        return {name: list(map(_range, shape)) for name, shape in shapes.items()}

    @functools.cached_property
    def sizes(self) -> InputSizes:
        return {
            name: [low if low == high else None for low, high in shape]
            for name, shape in self.ranges.items()
        }

    @property
    def is_dynamic(self) -> bool:
        """Whether the compiled model is to take sizes that it was not compiled for."""
        return not self.gear_options and bool(self.open_axes)

    @functools.cached_property
    def gears(self) -> list[InputSizes]:
        """The shapes of the inputs in each gear."""
        count = len(self.open_axes)
        if self.dynamic_dims is None:  # Its numbers hold for each input.
            return [self._filled(row * (count // len(row))) for row in self.gear_numbers]
        return list(map(self._filled, self.gear_numbers))

    @property
    def gear_numbers(self) -> list[list[int]]:
        """What the gear option lists for each gear."""
        if self.dynamic_batch_size is not None:
            return [[size] for row in self.rows for size in row]
        return self.rows

    @property
    def ends(self) -> list[InputSizes]:
        """The shapes at the low and at the high end of the ranges, where ranges are given."""
        ends = zip(*(self.ranges[name][axis] for name, axis in self.open_axes), strict=True)
        return [self._filled([n if n > 0 else None for n in end]) for end in ends if max(end) > 0]

    @property
    def gear_options(self) -> list[str]:
        return [name for name in GEAR_OPTIONS if getattr(self, name) is not None]

    @property
    def format(self) -> str:
        return (self.input_format or ("NCHW" if self.dynamic_dims is None else "ND")).upper()

    @property
    def open_axes(self) -> list[tuple[str, int]]:
        shapes = self.sizes.items()
        return [(name, axis) for name, shape in shapes for axis, n in enumerate(shape) if n is None]

    @property
    def rows(self) -> list[list[int]]:
        """The numbers of the gear option, as its semicolons group them."""
        if not (name := next(iter(self.gear_options), "")):
            return []
        text = str(getattr(self, name))
        rows = [row.split(",") for row in text.split(";") if row.strip()]
        if not all(n.strip().isdecimal() and 0 < float(n) < 2**63 for row in rows for n in row):
            raise InputError(f"--{name} is {text!r}, expected positive whole numbers")
        return [list(map(int, row)) for row in rows]

    def _filled(self, numbers: Sequence[int | None]) -> InputSizes:
        rest = iter(numbers)
        shapes = self.sizes.items()
        return {name: [next(rest) if n is None else n for n in shape] for name, shape in shapes}


def _as_text(name: str, value: object) -> str:
    if isinstance(value, bool) and name in TRUE_OR_FALSE:
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ";".join(map(str, value))
    text = str(int(value) if isinstance(value, bool) else value)
    if "\0" in text:
        raise InputError(f"an option is {text!r}, which no command line can hold")
    return text


def fed_inputs(graph: ir.Graph) -> list[ir.Value]:
    """The inputs without an initializer. To ATC, the others are constants."""
    return [value for value in graph.inputs if not value.is_initializer()]


def declared_sizes(value: ir.Value) -> list[int | None] | None:
    if value.shape is None:
        return None
    return [dim if isinstance(dim, int) and dim >= 0 else None for dim in value.shape]


def format_shapes(shapes: InputRanges) -> str:
    try:
        return ";".join(
            f"{name}:{','.join(map(format_extent, shape))}" for name, shape in shapes.items()
        )
    except (AttributeError, TypeError, ValueError) as error:
        expected = "ATC's text, or a shape for each input's name"
        raise InputError(f"input_shape is {shapes!r}, expected {expected}") from error


def format_extent(extent: object) -> str:
    if not isinstance(extent, tuple | list):
        return str(-1 if extent is None else extent)
    low, high = extent[0] or 0, -1 if extent[1] is None else extent[1]
    return "-1" if (low, high) == ANY else str(low) if low == high else f"{low}~{high}"


def _range(extent: Any) -> SizeRange:
    return extent if isinstance(extent, tuple) else ANY if extent == -1 else (extent, extent)


Inputs = Mapping[str, ir.Value]

_FORMATS = ("NCHW", "ND", "NCDHW")
_MOST_AXES = 128  # ACL_MAX_DIM_CNT
_CHANNELS_LAST = "for channels last, leave it out, and give gears with --dynamic_dims"


def option_faults(options: Options, graph: ir.Graph) -> list[str]:
    inputs = {value.name or "": value for value in fed_inputs(graph)}
    try:
        return [*_of_shapes(options, inputs), *_of_gears(options, inputs)]
    except InputError as error:  # An option does not parse.
        return [str(error)]


def _of_shapes(options: Options, inputs: Inputs) -> Iterator[str]:
    for name, shape in options.ranges.items():
        if name not in inputs:
            listed = f"{list(inputs)}{suggestion(name, inputs)}"
            yield f"--input_shape names '{name}' (E10016), but the inputs are {listed}"
        elif (own := inputs[name].shape) is not None and len(own) != len(shape):
            yield f"--input_shape gives '{name}' {len(shape)} axes, but it has {len(own)}"
        for low, high in shape:
            if low < 0 or high == 0 or -1 != high < low or max(low, high) >= 2**63:
                expected = "a positive size, a rising range or -1"
                yield f"--input_shape gives '{name}' {format_extent((low, high))}, expected {expected}"
    if options.is_dynamic and options.chip.family == "310B":
        yield f"{options.chip.soc} takes no ranges, and -1 only with gears"
    if options.format not in _FORMATS:
        expected = f"expected one of {', '.join(_FORMATS)} for an ONNX model (E10001)"
        hint = f"; {_CHANNELS_LAST}" if options.format.endswith("HWC") else ""
        yield f"--input_format is {options.input_format!r}, {expected}{hint}"


def _of_gears(options: Options, inputs: Inputs) -> Iterator[str]:
    if not options.gear_options:
        return
    option, *others = options.gear_options
    most = 256 if options.chip.family == "950" else 100
    if others:
        yield f"--{' and --'.join(options.gear_options)} exclude each other"
    elif not options.open_axes:
        yield f"--{option} needs a -1 in --input_shape"
    elif any(options.ranges[name][axis] != ANY for name, axis in options.open_axes):
        yield f"with --{option}, --input_shape takes -1 but no range"
    elif misplaced := list(_MISPLACED[option](options)):
        yield from misplaced
    elif not 2 <= len(options.gears) <= most:
        yield f"--{option} must list 2 to {most} gears, but lists {len(options.gears)}"
    for name in (name for name, value in inputs.items() if declared_sizes(value) == []):
        if option == "dynamic_batch_size" and options.releases[-1] in span("8.5"):
            yield f"--{option} takes no scalar input such as '{name}' (E10012); use --dynamic_dims"
        elif name not in options.ranges:
            yield f"with gears, --input_shape must list the scalar input too, as '{name}:'"
    axes = sum(
        len(options.ranges.get(name) or declared_sizes(x) or ()) for name, x in inputs.items()
    )
    if option == "dynamic_dims" and axes > _MOST_AXES:
        yield (
            f"the inputs have {axes} axes in all, but a program chooses a gear of --{option} by at most "
            f"{_MOST_AXES}; give ranges or fixed sizes, or join the inputs"
        )


def _of_batches(options: Options) -> Iterator[str]:
    if len(options.rows) > 1:
        yield "--dynamic_batch_size has a semicolon, expected commas between its sizes"
    for name, axis in options.open_axes:
        if axis:
            yield f"--dynamic_batch_size fills axis 0, but axis {axis} of '{name}' is -1"


def _of_images(options: Options) -> Iterator[str]:
    if any(len(row) != 2 for row in options.rows):
        yield "--dynamic_image_size needs a height and a width in each gear"
    if options.format != "NCHW":
        yield f"--dynamic_image_size needs the format NCHW, not {options.format}"
        return
    for name, shape in options.sizes.items():
        if None in shape and [n is None for n in shape] != [False, False, True, True]:
            yield (
                f"--dynamic_image_size fills axes 2 and 3 of four, which are not the -1s of '{name}'; "
                "--dynamic_dims takes any axes"
            )


def _of_dims(options: Options) -> Iterator[str]:
    count = len(options.open_axes)
    for width in sorted({len(row) for row in options.rows} - {count}):
        yield f"a gear of --dynamic_dims has {width} numbers, expected {count}, one for each -1"
    if options.format != "ND":
        yield f"--dynamic_dims needs --input_format=ND, not {options.format}"


_MISPLACED = {
    "dynamic_batch_size": _of_batches,
    "dynamic_image_size": _of_images,
    "dynamic_dims": _of_dims,
}
"""How the gears of each option may fail to match the -1s."""
