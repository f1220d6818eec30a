"""`ortops precision`."""

from pathlib import Path

import click

from ortops.analysis.accuracy.outputs import MAX_ERROR
from ortops.analysis.precision.criteria import Goal
from ortops.analysis.precision.error_by_node import error_by_node
from ortops.analysis.precision.line import file_reader
from ortops.analysis.precision.plan import planned
from ortops.cann.options import Options
from ortops.cli import common
from ortops.cli.atc_options import atc_options
from ortops.report.precision import precision_report


@click.command()
@common.model_argument
@common.samples_option
@common.output_option(
    required=False, help="Where to write the nodes to keep.  [default: MODEL_keep_dtype.cfg]"
)
@common.max_error_option(MAX_ERROR)
@common.metric_option
@common.seed_option
@common.json_option
@common.html_option
@common.ops_option
@atc_options
def precision(
    model: Path,
    inputs: tuple[str, ...],
    output: Path | None,
    max_error: float | None,
    metric: str | None,
    seed: int,
    as_json: bool,
    html: Path | None,
    options: Options,
) -> None:
    """Find out whether MODEL survives float16, and which nodes must stay in float32.

    The model runs as ATC would compile it, misreadings included. The status is 0 if the printed atc
    command gives outputs within the error.
    """

    samples = file_reader(inputs, seed)
    with common.progress_bar("Simulating"), common.doubting_drawn(inputs):
        found = planned(model, samples, options, Goal(max_error, metric=metric), output)
        along = error_by_node(found.trials, found.plan.keep_dtype) if html else None
    common.show(
        precision_report(found, model, along, *common.operator_flags()), as_json, html, model
    )
