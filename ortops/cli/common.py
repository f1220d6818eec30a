"""What the commands share: options, printing, and the way errors end."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn

from ortops.errors import InputError, NodeError
from ortops.model.io import save
from ortops.model.io.atomic import require_empty_folder
from ortops.model.io.overwrite_guard import will_write
from ortops.plugins import load_file
from ortops.progress import watched
from ortops.report import text
from ortops.report.html import write_page
from ortops.report.report import Report
from ortops.report.text import printable
from ortops.runtime.session import BACKENDS
from ortops.shapes.named_sizes import Dims, parse_dims


class _Output(click.Path):
    """A path that is checked, and declared as an output, before the command starts."""

    def __init__(self, declare: Callable[[Path], None]) -> None:
        super().__init__(path_type=Path)
        self._declare = declare

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        if ctx is None or not ctx.resilient_parsing:  # Not while a shell completes the line.
            self._declare(path)
        return path


def _dims(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Dims | None:
    try:
        return parse_dims(given) or None
    except InputError as error:
        raise click.BadParameter(printable(str(error))) from None


def _load_operators(
    context: click.Context, _option: click.Parameter, paths: tuple[Path, ...]
) -> None:
    context.meta["ortops.ops"] = paths
    for path in paths:
        load_file(path)


FILE = click.Path(path_type=Path)
OUTPUT = _Output(will_write)
OUTPUT_MODEL = _Output(functools.partial(will_write, model=True))
OUTPUT_FOLDER = _Output(require_empty_folder)

model_argument = click.argument("model", type=FILE)
output_option = functools.partial(
    click.option, "--output", "-o", type=OUTPUT, required=True, help="Where to write."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
html_option = click.option("--html", type=OUTPUT, help="Also write the report as one HTML page.")
_input_option = functools.partial(click.option, "--input", "-i", "inputs", multiple=True)
input_option = _input_option(
    metavar="NAME=FILE",
    help="An input from an .npy, .npz, .pb or raw .bin file. Repeat for each input.",
)
samples_option = _input_option(
    metavar="FILE", help="A sample of real inputs as an .npz file, or a folder of them. Repeatable."
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Draws the inputs that no file gives.",
)
drawn_shape_option = click.option(
    "--input_shape",
    metavar="SHAPES",
    help="The sizes of drawn or raw inputs, as in 'x:1,3,224,224;y:4'.  [default: 1 for an open axis]",
)
dim_option = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=SIZE",
    callback=_dims,
    help="The size of every axis of that name: 64, a range 1~511, or gears 64,128. Repeatable.",
)
metric_option = click.option(
    "--metric",
    metavar="argmax[:AXIS]",
    help="Judge by the share of places at which another class wins.  [default: the relative error]",
)
backend_option = click.option(
    "--backend",
    type=click.Choice(list(BACKENDS)),
    default="auto",
    show_default=True,
    help="What a dialect node becomes.",
)
ops_option = click.option(
    "--ops",
    type=FILE,
    multiple=True,
    expose_value=False,
    callback=_load_operators,
    help="A Python file that defines operators of your own.",
)


def operator_files() -> tuple[Path, ...]:
    """The files of --ops, which a suggested command needs too."""
    return tuple(click.get_current_context().meta.get("ortops.ops", ()))


def operator_flags() -> list[str]:
    return [f"--ops={each}" for each in operator_files()]


def max_error_option(default: float) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--max-error",
        type=click.FloatRange(0, min_open=True),
        help=f"The relative error that the outputs must stay below.  [default: {default}]",
    )


@contextmanager
def progress_bar(description: str) -> Iterator[save.Progress]:
    """A progress bar, on a terminal only. A search takes an unknown number of passes, so they are counted."""
    console, passes = Console(stderr=True), Counter[str]()
    columns = "{task.description}", BarColumn(20), TimeElapsedColumn(), "{task.fields[count]}"
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(description, total=None, count="")

    def show(done: int, total: int, called: str) -> None:
        if not total:
            passes.clear()
            bar.update(task, description=called, count="")
            return
        passes[called] += not done
        again = f", pass {passes[called]}" if passes[called] > 1 else ""
        bar.update(
            task, completed=done, total=total, count=f"{done + 1} of {total} {called}{again}"
        )

    # An old rich prints an empty line even where the bar is disabled.
    with bar if console.is_terminal else nullcontext(), watched(show):
        yield lambda done, total: bar.update(task, completed=done, total=total, count="")


@contextmanager
def doubting_drawn(given: Sequence[str], fault: type[InputError] = NodeError) -> Iterator[None]:
    """Add to an error that the inputs were drawn. A healthy model can fail on an image of one pixel."""
    try:
        yield
    except fault as error:
        if given:
            raise
        raise InputError(
            f"{error}\nWithout --input, the inputs are drawn at random, with the size 1 for each open "
            "axis. If that is the cause, give real ones, or their sizes with --input_shape."
        ) from error


def show(report: Report, as_json: bool, html: Path | None = None, *sources: Path) -> None:
    """Print a report, write its page if asked to, and end with the status 1 unless it has passed."""
    if html:
        write_page(report, html, *sources)
    click.echo(text.as_json(report.data) if as_json else text.as_text(report))
    if not report.passed:
        raise SystemExit(1)
