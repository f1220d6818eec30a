"""The chip, the release of CANN and ATC's options, as several commands take them."""

import functools
from collections.abc import Callable
from typing import Any

import click

from ortops.cann.chips import DEFAULT_SOC
from ortops.cann.line.inputs import not_simulated
from ortops.cann.line.table import FURTHER, HONOURED, OTHER_NAMES
from ortops.cann.options import SHAPE_OPTIONS, Options
from ortops.cann.precision.options import Precision
from ortops.cli import common
from ortops.errors import InputError, warn

Command = Callable[..., None]
_RECORDED = "what fix has recorded, or"
_TARGET = {
    "soc_version": ("CHIP", f"The chip.  [default: {_RECORDED} {DEFAULT_SOC}]"),
    "cann": ("VERSION", f"Such as 8.0.RC3.  [default: {_RECORDED} 8.0 to 9.1]"),
    "precision_mode": ("MODE", "ATC's mode for floats, such as fp16, mixed_float16 or origin."),
}
_SHAPES = {
    "input_shape": ("TEXT", "The inputs' sizes, ranges or -1, as in 'x:1,3,224,224;y:1~8,-1'."),
    "input_format": ("TEXT", "NCHW, ND or NCDHW."),
    "dynamic_batch_size": ("TEXT", "Gears for the batch, as in '1,2,4'."),
    "dynamic_image_size": ("TEXT", "Gears for height and width, as in '416,416;832,832'."),
    "dynamic_dims": ("TEXT", "Gears with a size for each -1, as in '1,64;1,128'."),
}
_FILES = {
    "keep_dtype": ("FILE", "ATC's file of nodes that keep their type."),
    "modify_mixlist": ("FILE", "ATC's file that changes the lists of a mixed mode."),
}
_SHOWN = _TARGET | _SHAPES | _FILES | {name: ("TEXT", text) for name, text in HONOURED.items()}
_ALL = list(dict.fromkeys([*_SHOWN, "soc", *OTHER_NAMES, *FURTHER]))
_WITHOUT_SHAPES = [name for name in _ALL if OTHER_NAMES.get(name, name) not in SHAPE_OPTIONS]


def _declared(names: list[str], command: Command) -> Command:
    """Declares an option of ATC's.

    The group takes hyphens for underscores, so ATC's spelling serves for both.
    """
    for name in reversed(names):
        metavar, text = _SHOWN.get(name, (None, None))
        option = click.option(f"--{name}", name, metavar=metavar, help=text, hidden=not text)
        command = option(command)
    return click.option("--framework", hidden=True, expose_value=False, callback=_of_onnx)(command)


def _of_onnx(_context: click.Context, _option: click.Parameter, given: str | None) -> None:
    if given not in (None, "5"):
        raise click.BadParameter("expected 5, as ortops takes only ONNX")


def _options(given: dict[str, Any]) -> Options:
    """A wrong chip, release or mode is wrong usage. A file that cannot be read is not."""
    try:
        Options.of({k: x for k, x in given.items() if OTHER_NAMES.get(k, k) in ("soc", *_TARGET)})
    except InputError as error:
        raise click.UsageError(str(error)) from error
    return Options.of(given)


def atc_options(command: Command) -> Command:
    """Add all the options. The command gets them together, as `options`."""

    @functools.wraps(command)
    def gathering(**arguments: Any) -> None:
        options = _options({name: arguments.pop(name) for name in (*_ALL, "dims")})
        command(options=options, **arguments)

    return _declared(_ALL, common.dim_option(gathering))


def precision_options(command: Command) -> Command:
    """Add all but the shapes. The command gets `further`, and `precision` if anything else is given."""

    @functools.wraps(command)
    def gathering(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _WITHOUT_SHAPES}
        keep, mixlist = map(given.pop, _FILES)
        options, precision = _options(given), None
        if options != Options(further=options.further) or keep or mixlist:
            precision = Precision(
                options.precision_mode, options.soc, keep or (), mixlist, options.cann
            )
        if names := not_simulated(options.further):
            warn(f"not simulated: {', '.join(names)}")
        command(precision=precision, further=options.further, **arguments)

    return _declared(_WITHOUT_SHAPES, gathering)
