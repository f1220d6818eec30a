"""`ortops compare`."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ortops.analysis.compare import compare as compare_dumps
from ortops.analysis.metrics import Thresholds
from ortops.cann.precision import Precision
from ortops.cli import common
from ortops.cli.precision_options import precision_options
from ortops.report import comparison as report
from ortops.report import pages

_HELP = {
    "cosine": "The cosine similarity must be above this.",
    "euclidean": "The relative Euclidean distance must be below this.",
    "divergence": "The Kullback-Leibler divergence must be below this.",
    "rmse": "The root mean square error must be below this.",
    "mean_relative": "The mean relative error must be below this.",
    "rtol": "Each element must lie within ATOL + RTOL * |reference|.",
    "atol": "By default, RTOL times the reference's typical size.",
}


def _threshold_options(command: Callable[..., None]) -> Callable[..., None]:
    for field in reversed(dataclasses.fields(Thresholds)):
        flag = "--" + field.name.replace("_", "-")
        command = click.option(
            flag, type=float, default=field.default, show_default=True, help=_HELP[field.name]
        )(command)
    return command


@click.command()
@click.argument("golden", type=common.FILE)
@click.argument("other", type=common.FILE)
@click.option("--model", type=common.FILE, help="The model that was dumped, for the next two.")
@click.option("--isolate", is_flag=True, help="Compute each node anew from OTHER's inputs.")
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
@_threshold_options
@common.json_option
@common.html_option
@common.ops_option
@precision_options
def compare(
    golden: Path,
    other: Path,
    model: Path | None,
    isolate: bool,
    stand_ins: tuple[str, ...],
    csv: Path | None,
    plot: Path | None,
    as_json: bool,
    html: Path | None,
    precision: Precision | None,
    **limits: Any,
) -> None:
    """Find the first node at which the dump OTHER departs from GOLDEN."""
    if (model is not None) != (isolate or bool(stand_ins)):
        raise click.UsageError("--model goes with --isolate or --stand-in, and they need it")
    if precision is not None and model is None:
        raise click.UsageError("the precision options go with --isolate or --stand-in")
    if plot:
        report.plot_format(plot)  # Refused now, not after the work.
    with common.progress_bar("Comparing"):
        found = compare_dumps(
            golden,
            other,
            model=model,
            isolate=isolate,
            stand_ins=stand_ins,
            thresholds=Thresholds(**limits),
            precision=precision,
        )
    if csv:
        report.write_csv(found, csv)
    if plot:
        report.write_plot(found, plot)
    if html:
        pages.comparison(found).write(html, golden, other)
    click.echo(report.json(found) if as_json else report.text(found))
    if not found.passed:
        raise SystemExit(1)
