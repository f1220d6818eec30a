"""`ortops lower`."""

from pathlib import Path
from typing import Literal

import click

from ortops.cli import common
from ortops.model.io.load import load
from ortops.model.io.save import save
from ortops.report.text import printable
from ortops.rewrite.lower import lower_in_place
from ortops.shapes.named_sizes import Dims, fix_named_sizes


@click.command()
@common.model_argument
@common.output_option(type=common.OUTPUT_MODEL, help="Where to write: .onnx, or .onnxtxt for text.")
@click.option(
    "--opset", type=int, help="The result's opset.  [default: the model's, if that serves]"
)
@click.option("--keep", multiple=True, metavar="OPERATOR", help="Do not decompose this operator.")
@click.option(
    "--random",
    type=click.Choice(["runtime", "philox"]),
    default="runtime",
    show_default=True,
    help="Leave random numbers to the target, or write CANN's exact stream.",
)
@click.option("--only", multiple=True, metavar="OPERATOR", help="Lower no operator but this one.")
@click.option(
    "--no-guards",
    is_flag=True,
    help="Leave out the run-time checks, for a file that goes to other tools.",
)
@common.dim_option
@common.ops_option
def lower(
    model: Path,
    output: Path,
    opset: int | None,
    keep: tuple[str, ...],
    random: Literal["runtime", "philox"],
    only: tuple[str, ...],
    no_guards: bool,
    dims: Dims | None,
) -> None:
    """Rewrite MODEL in standard ONNX operators."""
    with common.progress_bar("Lowering") as progress:
        loaded = load(model)
        fix_named_sizes(loaded.graph, dims or {})
        kept, chosen = (
            [n.strip() for names in each for n in names.split(",")] for each in (keep, only)
        )
        lower_in_place(loaded, opset, kept, random, only=chosen, guards=not no_guards)
        save(loaded, output, progress)
    summary = f"{len(loaded.graph)} nodes, opset {loaded.opset_imports['']}"
    click.echo(printable(f"wrote {output}: {summary}"))
