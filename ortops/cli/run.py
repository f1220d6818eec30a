"""`ortops run`."""

from pathlib import Path

import click

from ortops.analysis.outputs import summary, tensors
from ortops.cli import common
from ortops.model.arrays import write_npz
from ortops.report import outputs as report
from ortops.runtime.feeds import inputs_of, make_feeds, with_shapes
from ortops.runtime.prepare import Backend
from ortops.runtime.session import InferenceSession


@click.command()
@common.model_argument
@common.input_option
@click.option("--output", "-o", type=common.OUTPUT, help="Save the outputs in this .npz file.")
@common.backend_option
@common.seed_option
@common.drawn_shape_option
@common.json_option
@common.ops_option
def run(
    model: Path,
    inputs: tuple[str, ...],
    output: Path | None,
    backend: Backend,
    seed: int,
    input_shape: str | None,
    as_json: bool,
) -> None:
    """Run MODEL and summarise its outputs."""
    with common.progress_bar("Running"):
        session = InferenceSession(model, backend=backend)
        wanted = with_shapes(inputs_of(session), input_shape)
        results = session.run(None, make_feeds(wanted, inputs, seed))
    names = [end.name for end in session.get_outputs()]
    arrays = dict(tensors(dict(zip(names, results, strict=True))))
    if output is not None:
        write_npz(output, arrays)
    summaries = [summary(name, array) for name, array in arrays.items()]
    click.echo(report.json(summaries) if as_json else report.text(summaries))
