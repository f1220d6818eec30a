"""`ortops cut`."""

import json
from pathlib import Path
from typing import Any

import click
import onnx_ir as ir

from ortops.analysis.cut import cut_in_place, load_with_sizes
from ortops.cli import common
from ortops.definition import TensorType
from ortops.definition.nesting import graphs_in
from ortops.model.graph import values_of
from ortops.model.io.arrays import read_arrays
from ortops.model.io.save import save
from ortops.report.text import printable
from ortops.shapes.named_sizes import Dims
from ortops.shapes.types import declared_type


@click.command()
@common.model_argument
@common.output_option()
@click.option(
    "--inputs", "--from", multiple=True, metavar="TENSOR", help="Start at this tensor. Repeatable."
)
@click.option(
    "--outputs", "--to", multiple=True, metavar="TENSOR", help="End at this tensor. Repeatable."
)
@click.option(
    "--pin", multiple=True, metavar="NAME=VALUE",
    help="Make this input a constant: a number, true, a list or an .npy file. Repeatable.",
)  # fmt: skip
@click.option(
    "--body", metavar="NODE", help="Take the body of this Loop or Scan, as a model for one step."
)
@common.dim_option
@common.ops_option
def cut(
    model: Path,
    output: Path,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    pin: tuple[str, ...],
    body: str | None,
    dims: Dims | None,
) -> None:
    """Write the part of MODEL between named tensors."""
    if not (inputs or outputs or pin or body):
        raise click.UsageError("give --inputs, --outputs, --pin or --body")
    pins = dict(map(_pinned, pin))
    with common.progress_bar("Cutting") as progress:
        loaded = load_with_sizes(model, dims or {})
        known = {x.name for graph in graphs_in(loaded.graph) for x in values_of(graph)}
        starts, ends = _names(inputs, known), _names(outputs, known)
        carried = cut_in_place(loaded, starts, ends, pins, body)
        save(loaded, output, progress)
    lines = [f"wrote {output}: {len(loaded.graph)} nodes"]
    for side, values in (("input ", loaded.graph.inputs), ("output", loaded.graph.outputs)):
        lines += [f"{side} {x.name}: {_type(x)}" for x in values if not x.is_initializer()]
    lines += [f"next step: {x.name} = {y.name}" for y, x in carried]
    click.echo("\n".join(map(printable, lines)))


def _type(value: ir.Value) -> str:
    is_tensor = isinstance(found := declared_type(value), TensorType)
    return repr(found if is_tensor else value.type).replace("_unknown", "?")


def _names(given: tuple[str, ...], known: set[str | None]) -> list[str]:
    """Commas part several names, unless the whole is a tensor's name."""
    lists = ([each] if each in known else map(str.strip, each.split(",")) for each in given)
    return [name for names in lists for name in names]


def _pinned(argument: str) -> tuple[str, Any]:
    name, equals, text = (each.strip() for each in argument.partition("="))
    if not (name and equals):
        raise click.BadParameter("expected NAME=VALUE", param_hint="--pin")
    if text.lower().endswith((".npy", ".pb")):
        return name, read_arrays(Path(text))
    is_bare_list = "," in text and text[0] != "["
    try:
        return name, json.loads(f"[{text.lower()}]" if is_bare_list else text.lower())
    except (ValueError, RecursionError):
        expected = "a number, true, false, a list or an .npy file"
        raise click.BadParameter(
            printable(f"'{name}' is {text!r}, expected {expected}"), param_hint="--pin"
        ) from None
