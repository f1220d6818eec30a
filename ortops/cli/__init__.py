"""The `ortops` command: arguments and printing only."""

import click

from ortops.cli.check import check
from ortops.cli.common import Commands
from ortops.cli.compare import compare
from ortops.cli.dump import dump
from ortops.cli.fix import fix
from ortops.cli.inspect import inspect
from ortops.cli.layers import layers
from ortops.cli.lower import lower
from ortops.cli.ops import ops
from ortops.cli.precision import precision
from ortops.cli.run import run
from ortops.cli.shapes import shapes


@click.group(
    cls=Commands,
    commands=[run, lower, shapes, check, fix, precision, layers, dump, compare, inspect, ops],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ortops")
def main() -> None:
    """Run, lower and inspect ONNX models in the dialect of Huawei's Ascend chips.

    Exit status: 0 fine, 1 the model or the comparison fails, 2 wrong usage.
    """
