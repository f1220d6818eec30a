"""`ortops compare`."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from ortops.analysis.accuracy.metrics import Thresholds
from ortops.analysis.compare.compare import MAX_ERROR, compared
from ortops.analysis.compare.request import Request, is_folder
from ortops.cann.line.inputs import ChipInputs
from ortops.cann.line.table import Further
from ortops.cann.options import format_shapes
from ortops.cann.precision.options import Precision
from ortops.cli import common
from ortops.cli.atc_options import precision_options
from ortops.model.io.load import load
from ortops.report.comparison import comparison_report, plot_format, write_csv, write_plot
from ortops.runtime.feeds import Input, declared_inputs, given_feeds, with_shapes
from ortops.shapes.named_sizes import Dims

_HELP = {
    "cosine": "The cosine similarity must be above this.",
    "euclidean": "The relative Euclidean distance must be below this.",
    "divergence": "The Kullback-Leibler divergence must be below this.",
    "rmse": "The root mean square error must be below this.",
    "mean_relative": "The mean relative error must be below this.",
    "rtol": "Each element must lie within ATOL + RTOL * |reference|.",
    "atol": "By default, RTOL times the reference's typical size. With a model, RTOL is 0 beside it unless given.",
}


def _threshold_options(command: Callable[..., None]) -> Callable[..., None]:
    for field in reversed(dataclasses.fields(Thresholds)):
        flag = "--" + field.name.replace("_", "-")
        plain = field.default
        usual = "" if plain is None else f"  [default: {plain:g} without a model]"
        command = click.option(flag, type=float, help=_HELP[field.name] + usual)(command)
    return command


def _shapes(inputs: Mapping[str, Input]) -> dict[str, list[int | None]]:
    shapes = {name: x.shape for name, x in inputs.items() if x.shape is not None and x.required}
    return {name: [n if isinstance(n, int) else None for n in x] for name, x in shapes.items()}


@click.command()
@click.argument("golden", type=common.FILE)
@click.argument("other", type=common.FILE)
@common.input_option
@click.option("--om", type=common.FILE, help="The compiled model, or its JSON, for .npy files.")
@click.option("--model", type=common.FILE, help="The model that the folder GOLDEN is a dump of.")
@click.option("--isolate", is_flag=True, help="Measure each row against OTHER's own inputs.")
@click.option(
    "--stand-in",
    "stand_ins",
    multiple=True,
    metavar="NAME",
    help="Take this node or tensor from OTHER, unjudged.",
)
@click.option(
    "--csv", "--output", "-o", "csv", type=common.OUTPUT, help="Also write the table as CSV."
)
@click.option("--plot", type=common.OUTPUT, help="Also plot the error along the graph.")
@common.max_error_option(MAX_ERROR)
@_threshold_options
@common.drawn_shape_option
@common.dim_option
@common.json_option
@common.html_option
@common.ops_option
@precision_options
def compare(
    golden: Path,
    other: Path,
    inputs: tuple[str, ...],
    om: Path | None,
    model: Path | None,
    isolate: bool,
    stand_ins: tuple[str, ...],
    csv: Path | None,
    plot: Path | None,
    max_error: float | None,
    as_json: bool,
    html: Path | None,
    precision: Precision | None,
    further: Further,
    input_shape: str | None,
    dims: Dims | None,
    **limits: Any,
) -> None:
    """Find the first node at which the dump OTHER departs from GOLDEN.

    GOLDEN is an ONNX model, or a folder from `ortops dump`. OTHER holds a chip's dump at any depth.
    The model's inputs are taken from that dump, unless --input gives them. It passes if each node
    is right for its own inputs, and the outputs are good enough.
    """
    if not is_folder(golden):
        if model is not None:
            raise click.UsageError("GOLDEN is a model already; --model goes with a folder")
    elif inputs:
        raise click.UsageError("--input goes with a model; a folder has its own inputs")
    elif model is None and (isolate or stand_ins or precision is not None or further):
        raise click.UsageError(
            "with a folder, --isolate, --stand-in and ATC's options need --model"
        )
    if plot:
        plot_format(plot)  # Refused now, not after the work.
    with common.progress_bar("Comparing"):
        wanted = with_shapes(declared_inputs(load(golden)), input_shape, dims) if inputs else {}
        feeds = given_feeds(ChipInputs(further, wanted).inputs, inputs) if inputs else None
        thresholds = Thresholds(**{name: x for name, x in limits.items() if x is not None})
        given = model, isolate, stand_ins, thresholds, precision, feeds, om, max_error
        sizes = [f"--input_shape={format_shapes(_shapes(wanted))}"] if input_shape or dims else []
        typed = inputs, common.operator_files(), further, sizes
        found = compared(Request(golden, other, *given, *typed))
    if csv:
        write_csv(found, csv)
    if plot:
        write_plot(found, plot)
    common.show(comparison_report(found), as_json, html, golden, other)
