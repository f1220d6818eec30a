"""`ortops port`."""

from pathlib import Path

import click

from ortops.analysis.accuracy.outputs import MAX_ERROR
from ortops.analysis.port.steps import port_name
from ortops.analysis.precision.criteria import Goal
from ortops.analysis.precision.line import file_reader
from ortops.cann.options import Options
from ortops.cli import common
from ortops.cli.atc_options import atc_options
from ortops.porting import write_port
from ortops.report.port import port_report
from ortops.report.text import printable


@click.command()
@click.argument("words", nargs=-1, metavar="[MODEL]")
@click.option("--model", type=common.FILE, help="The model, if it is not the first argument.")
@click.option(
    "--output", metavar="NAME", help="What to call the compiled model.  [default: as MODEL]"
)
@click.option("--into", type=common.FILE, help="The folder to write.  [default: NAME_port]")
@common.samples_option
@common.max_error_option(MAX_ERROR)
@common.metric_option
@common.seed_option
@common.json_option
@common.ops_option
@atc_options
def port(
    words: tuple[str, ...],
    model: Path | None,
    output: str | None,
    into: Path | None,
    inputs: tuple[str, ...],
    max_error: float | None,
    metric: str | None,
    seed: int,
    as_json: bool,
    options: Options,
) -> None:
    """Check, fix and simulate MODEL, and write a folder that is ready to compile.

    It takes the options of your atc line as they are, also those that are not listed here. The
    status is 1 if something cannot be mended, or the outputs are not within the error.
    """
    models = [*(Path(each) for each in words if each != "atc"), *([model] if model else [])]
    if len(models) != 1:
        found = ", ".join(map(str, models)) or "none"
        raise click.UsageError(printable(f"expected one model, but found {found}"))

    samples = file_reader(inputs, seed)
    name, flags = port_name(models[0], output), common.operator_flags()
    into, goal = into or Path(f"{name}_port"), Goal(max_error, metric=metric)
    with common.progress_bar("Porting"):
        result = write_port(models[0], samples, options, goal, name, into, *flags)
    common.show(port_report(result, into, *flags), as_json)
