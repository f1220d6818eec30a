"""`ortops quantize`."""

import functools
from pathlib import Path

import click

from ortops.analysis.layers.rank import MAX_ERROR
from ortops.analysis.quantize.quantize import quantised
from ortops.analysis.samples import file_samples
from ortops.cli import common
from ortops.model.io.save import save
from ortops.report.quantised import quantised_report


@click.command()
@common.model_argument
@common.samples_option
@common.output_option()
@common.max_error_option(MAX_ERROR)
@click.option(
    "--leave-in-float",
    multiple=True,
    metavar="NODE",
    help="Do not quantise this layer. Repeatable.",
)
@common.json_option
@common.ops_option
def quantize(
    model: Path,
    inputs: tuple[str, ...],
    output: Path,
    max_error: float | None,
    leave_in_float: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write MODEL as an int8 deploy model, calibrated on real inputs.

    The worst layers stay in float until the outputs are within the error. The status is 1 if that leaves none in int8.
    """
    if not inputs:
        raise click.UsageError("give real inputs to calibrate on, with --input")
    samples = functools.partial(file_samples, inputs, seed=0)
    with common.progress_bar("Quantising") as progress:
        result = quantised(model, samples, max_error or MAX_ERROR, leave_in_float)
        save(result.model, output, progress)
    common.show(quantised_report(result, output, *common.operator_flags()), as_json)
