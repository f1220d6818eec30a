"""`ortops run`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from ortops.cli import common
from ortops.definition.dtypes import Array
from ortops.model.arrays import storable, write_npz
from ortops.runtime.feeds import inputs_of, make_feeds
from ortops.runtime.prepare import Backend
from ortops.runtime.session import InferenceSession


@click.command()
@common.model_argument
@common.input_option
@click.option("--output", "-o", type=common.OUTPUT, help="Save the outputs in this .npz file.")
@common.backend_option
@common.seed_option
@common.json_option
@common.ops_option
def run(
    model: Path,
    inputs: tuple[str, ...],
    output: Path | None,
    backend: Backend,
    seed: int,
    as_json: bool,
) -> None:
    """Run MODEL and summarise its outputs."""
    with common.progress_bar("Running"):
        session = InferenceSession(model, backend=backend)
        results = session.run(None, make_feeds(inputs_of(session), inputs, seed))
    arrays = dict(
        pair
        for end, result in zip(session.get_outputs(), results, strict=True)
        for pair in _tensors(end.name, result)
    )
    if output is not None:
        write_npz(output, arrays)
    summaries = [_summary(name, array) for name, array in arrays.items()]
    if as_json:
        common.print_json({"outputs": summaries})
    else:
        headings = ("output", "type", "shape", "min", "max", "mean", "NaN", "Inf")
        common.print_table(headings, (list(summary.values()) for summary in summaries))


def _tensors(name: str, result: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(result, list):
        for index, item in enumerate(result):
            yield from _tensors(f"{name}.{index}", item)
    elif result is not None:
        yield name, np.asarray(result)


def _summary(name: str, array: Array) -> dict[str, object]:
    """The range and the mean are those of the finite elements."""
    text = array.dtype == object
    numbers = np.zeros(0) if text else storable(array)
    finite = numbers[np.isfinite(numbers)]
    return {
        "name": name,
        "type": "string" if text else array.dtype.name,
        "shape": list(array.shape),
        "min": finite.min().item() if finite.size else None,
        "max": finite.max().item() if finite.size else None,
        "mean": finite.mean(dtype=np.float64).item() if finite.size else None,
        "nan": int(np.isnan(numbers).sum()),
        "inf": int(np.isinf(numbers).sum()),
    }
