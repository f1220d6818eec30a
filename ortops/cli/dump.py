"""`ortops dump`."""

from pathlib import Path

import click

from ortops.analysis.dump import write_dump
from ortops.analysis.out_nodes import up_to_out_nodes
from ortops.cann.line.inputs import ChipInputs
from ortops.cann.line.table import Further
from ortops.cann.precision.options import Precision
from ortops.chip.dump.manifest import read_npy
from ortops.cli import common
from ortops.cli.atc_options import precision_options
from ortops.report.text import printable
from ortops.runtime.feeds import declared_inputs, make_feeds, with_shapes
from ortops.runtime.session import Backend
from ortops.runtime.stepping.executor import Executor
from ortops.shapes.named_sizes import Dims


@click.command()
@common.model_argument
@common.input_option
@common.output_option(type=common.OUTPUT_FOLDER, help="A new or empty folder.")
@click.option(
    "--node",
    "nodes",
    multiple=True,
    metavar="NAME",
    help="Write only this node or tensor. Repeatable.",
)
@click.option(
    "--stand-in",
    "stand_ins",
    multiple=True,
    metavar="NAME=FILE",
    help="Use this .npy in place of a node's or tensor's result.",
)
@common.backend_option
@common.seed_option
@common.drawn_shape_option
@common.dim_option
@common.ops_option
@precision_options
def dump(
    model: Path,
    inputs: tuple[str, ...],
    output: Path,
    nodes: tuple[str, ...],
    stand_ins: tuple[str, ...],
    backend: Backend,
    seed: int,
    input_shape: str | None,
    dims: Dims | None,
    precision: Precision | None,
    further: Further,
) -> None:
    """Run MODEL and write the outputs of every node."""
    recorded = dict(map(_named_file, stand_ins))
    with common.progress_bar("Dumping") as progress:
        executor = Executor(up_to_out_nodes(model, further), backend, precision)
        chip = ChipInputs(further, with_shapes(declared_inputs(executor.model), input_shape, dims))
        feeds = make_feeds(chip.inputs, inputs, seed)
        arrays = {name: read_npy(path) for name, path in recorded.items()}
        with common.doubting_drawn(inputs):
            count = write_dump(executor, feeds, output, nodes, arrays, progress, chip.fed)
    click.echo(printable(f"wrote {count} tensors to {output}"))


def _named_file(argument: str) -> tuple[str, Path]:
    # Both the name and the path may hold "=".
    splits = [
        (argument[:at], Path(argument[at + 1 :])) for at, char in enumerate(argument) if char == "="
    ]
    if not splits:
        raise click.BadParameter("expected NAME=FILE", param_hint="--stand-in")
    return next((split for split in splits if split[1].is_file()), splits[-1])
