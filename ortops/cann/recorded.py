"""The target that `fix` records in a model's metadata, and from which later commands start."""

import json
import math
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from ortops.cann.options import (
    ANY,
    GEAR_OPTIONS,
    SHAPE_OPTIONS,
    Options,
    format_shapes,
    option_faults,
)
from ortops.cann.precision.modes import DEFAULT_MODE
from ortops.errors import InputError
from ortops.shapes.named_sizes import input_shapes, named_sizes, with_dims

KEY = "ortops.target"
REWRITTEN = "ortops.rewritten"
"""Marks a model whose sizes, ranges and gears a rewrite may have built on."""
_VERSION = 1
_RECORDED = ("soc", "cann", "precision_mode", *SHAPE_OPTIONS)


def record(model: ir.Model, options: Options) -> None:
    """Note the options that were given. Fixed sizes are left out, as the model has those itself."""
    shapes = format_shapes(options.ranges) if options.open_axes else None
    given = {name: getattr(options, name) for name in _RECORDED} | {"input_shape": shapes}
    model.metadata_props.pop(KEY, None)
    if texts := {name: str(value) for name, value in given.items() if value is not None}:
        model.metadata_props[KEY] = json.dumps({"version": _VERSION, **texts})


def with_recorded(options: Options, model: ir.Model) -> Options:
    """The options, completed from the model's record.

    Gears fill the -1s of a shape, so the recorded ones go with the recorded shape alone.
    """
    found = _read(model.metadata_props[KEY]) if KEY in model.metadata_props else {}
    recorded: dict[str, Any] = {name: found.get(name) for name in SHAPE_OPTIONS}
    dropped = GEAR_OPTIONS if options.gear_options or options.input_shape is not None else ()
    for name in (*dropped, *(["input_format"] if options.gear_options else [])):
        found.pop(name, None)
    missing = {name: value for name, value in found.items() if getattr(options, name) is None}
    completed = replace(options, **missing) if missing else options
    if completed.dims:
        completed = _spelt_out(completed, model.graph, has_own_gears=bool(options.gear_options))
    if REWRITTEN in model.metadata_props:
        _require_own_sizes(completed, model.graph)
        _require_recorded_sizes(completed, Options(**recorded), model.graph)
    if completed.soc is None or completed.precision_mode is None:  # The defaults must fit too.
        mode = completed.precision_mode or DEFAULT_MODE
        replace(completed, soc=completed.chip.soc, cann=None, precision_mode=mode)
    return completed


def _require_own_sizes(options: Options, graph: ir.Graph) -> None:
    for name, shape in input_shapes(graph).items():
        pairs = zip(shape or (), options.ranges.get(name, ()), strict=False)
        for axis, (own, given) in enumerate(pairs):
            if isinstance(own, int) and given != (own, own):
                raise InputError(
                    f"`fix` has rewritten this model for the size {own} on axis {axis} of '{name}', "
                    "so it may be wrong at any other; start from the original"
                )


def _require_recorded_sizes(options: Options, recorded: Options, graph: ir.Graph) -> None:
    if option_faults(options, graph) or option_faults(recorded, graph):
        return  # The rule on the options reports those.

    def bounds(target: Options) -> list[list[tuple[float, float]]]:
        """For each gear, or else for the ranges, those of the axes that were left open."""
        shapes = [Options(input_shape=gear).ranges for gear in target.gears] or [target.ranges]
        found = (
            [x[name][axis] if name in x else ANY for name, axis in recorded.open_axes]
            for x in shapes
        )
        return [[(low, math.inf if high < 0 else high) for low, high in each] for each in found]

    allowed = bounds(recorded)
    for wanted in bounds(options):
        pairs = (zip(wanted, each, strict=True) for each in allowed)
        if not any(all(max(a[0], 1) >= b[0] and a[1] <= b[1] for a, b in each) for each in pairs):
            given = (
                f"--{x} {getattr(recorded, x)}" for x in ("input_shape", *recorded.gear_options)
            )
            raise InputError(
                f"`fix` has rewritten this model for {' '.join(given)}, "
                "so it may be wrong at other sizes; start from the original"
            )


def _spelt_out(options: Options, graph: ir.Graph, *, has_own_gears: bool) -> Options:
    """The options with their `dims` as `--input_shape` and `--dynamic_dims`. Those replace recorded gears."""
    shapes = input_shapes(graph)
    found = named_sizes(shapes, options.dims or {})
    if found.gears and has_own_gears:
        raise InputError(f"the gears of --dim exclude --{options.gear_options[0]}")
    # ATC wants each input with an open axis listed, and with gears all.
    listed = {
        name: [d if isinstance(d, int) else None for d in shape]
        for name, shape in shapes.items()
        if shape is not None
    }
    ranges = with_dims(shapes, {**listed, **options.ranges}, found)
    dropped: dict[str, Any] = {} if has_own_gears else dict.fromkeys(GEAR_OPTIONS)
    options = replace(options, dims=None, input_shape=ranges, **dropped)
    if not found.gears:
        return options
    if left := [each for each in options.open_axes if each not in found.gears[0]]:
        (name, axis), *_ = left
        called = (shapes.get(name) or [None] * (axis + 1))[axis]
        remedy = f"--dim {called}=SIZE" if isinstance(called, str) else "--input_shape"
        raise InputError(f"with gears, axis {axis} of '{name}' needs a size too; give {remedy}")
    rows = (",".join(str(gear[each]) for each in options.open_axes) for gear in found.gears)
    return replace(options, dynamic_dims=";".join(rows), input_format=None)


def _read(text: str) -> dict[str, Any]:
    try:
        found = {**json.loads(text)}
    except (ValueError, TypeError, RecursionError):
        found = {}
    version = found.pop("version", None)
    if version != _VERSION or not all(k in _RECORDED and type(v) is str for k, v in found.items()):
        raise InputError(
            f"the model's metadata has {KEY} = {text!r:.200}, which this release of ortops cannot "
            "read; upgrade ortops, or remove that entry"
        )
    return found
