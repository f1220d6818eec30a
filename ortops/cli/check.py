"""`ortops check`."""

from pathlib import Path
from typing import Literal

import click

from ortops.analysis.check import TARGETS
from ortops.analysis.check import check as check_model
from ortops.cli import common
from ortops.report import findings as report


@click.command()
@common.model_argument
@click.option(
    "--target",
    type=click.Choice(list(TARGETS)),
    default="onnxruntime",
    show_default=True,
    help="What the model is meant for.",
)
@common.json_option
@common.ops_option
def check(model: Path, target: Literal["onnxruntime", "cann"], as_json: bool) -> None:
    """List everything that is wrong with MODEL. Warnings alone leave the status 0."""
    with common.progress_bar("Checking"):
        findings = check_model(model, target)
    click.echo(report.json(findings, target) if as_json else report.text(findings))
    if any(each.severity == "error" for each in findings):
        raise SystemExit(1)
