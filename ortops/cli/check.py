"""`ortops check`."""

import dataclasses
from pathlib import Path
from typing import Literal

import click

from ortops.cli import common
from ortops.diagnose.check import TARGETS
from ortops.diagnose.check import check as check_model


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
    errors = sum(each.severity == "error" for each in findings)
    if as_json:
        common.print_json({"target": target, "findings": list(map(dataclasses.asdict, findings))})
    else:
        if findings:
            headings = ("severity", "node", "operator", "cause", "what to do")
            common.print_table(headings, map(dataclasses.astuple, findings))
        click.echo(f"errors: {errors}, warnings: {len(findings) - errors}")
    if errors:
        raise SystemExit(1)
