"""`ortops fix`."""

import functools
from dataclasses import replace
from pathlib import Path

import click

from ortops.analysis.check.check import about
from ortops.analysis.fix.fix import fix_model
from ortops.analysis.precision.plan import keep_file_for
from ortops.cann.command import atc_command
from ortops.cann.options import Options
from ortops.cli import common
from ortops.cli.atc_options import atc_options
from ortops.model.io.save import save
from ortops.report.fixed import fix_report
from ortops.runtime.feeds import read_feeds


@click.command()
@common.model_argument
@common.output_option(type=common.OUTPUT_MODEL)
@common.input_option
@common.seed_option
@click.option("--no-compare", is_flag=True, help="Do not run the two models before writing.")
@click.option("--dequantize", is_flag=True, help="Make every quantised layer a float one.")
@click.option("--fast", is_flag=True, help="Also rewrite the nodes that would be slow.")
@common.json_option
@common.ops_option
@atc_options
def fix(
    model: Path,
    output: Path,
    inputs: tuple[str, ...],
    seed: int,
    no_compare: bool,
    dequantize: bool,
    fast: bool,
    as_json: bool,
    options: Options,
) -> None:
    """Rewrite MODEL so that Huawei's compiler takes it and reads it rightly.

    The status is 1 if something is left that could not be mended.
    """
    if inputs and no_compare:
        raise click.UsageError("--input serves the comparison, which --no-compare leaves out")
    given = None if no_compare else functools.partial(read_feeds, given=inputs, seed=seed)
    with common.progress_bar("Mending") as progress:
        result = fix_model(model, replace(options, dequantize=dequantize, fast=fast), given, seed)
        save(result.model, output, progress)
    findings, slow = about(output, result.findings), about(output, result.slow)
    result = replace(result, findings=findings, slow=slow)
    if (keep := result.options.keep).entries and keep.path is None:
        keep = keep._replace(path=keep_file_for(output, list(keep.entries), None, writes=True))
        result = replace(result, options=replace(result.options, keep=keep))
    command = atc_command(result.options, output, result.model)
    common.show(fix_report(result, output, command), as_json)
