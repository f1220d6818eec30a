"""`ortops inspect`."""

from pathlib import Path

import click

from ortops.analysis.inspection import inspect_model
from ortops.cli import common
from ortops.report import inspection as report


@click.command()
@click.argument("path", type=common.FILE)
@click.argument("model", type=common.FILE, required=False)
@common.json_option
@common.ops_option
def inspect(path: Path, model: Path | None, as_json: bool) -> None:
    """Say what PATH holds: a compiled model (.om, or its JSON).

    Given the ONNX file MODEL too, say whether PATH was compiled from it. The status is 1 unless
    that is confirmed.
    """
    with common.progress_bar("Reading"):
        contents = inspect_model(path, model)
    click.echo((report.model_json if as_json else report.model_text)(contents))
    if not contents.passed:
        raise SystemExit(1)
