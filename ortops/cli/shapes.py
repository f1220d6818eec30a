"""`ortops shapes`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import onnx_ir as ir

from ortops.cli import common
from ortops.definition.dtypes import type_name
from ortops.errors import OrtOpsError
from ortops.model.load import load
from ortops.model.nodes import values_of
from ortops.model.save import save
from ortops.shapes.infer_shapes import write_shapes
from ortops.shapes.input_ranges import parse_input_shape
from ortops.shapes.ranges import infer_ranges


@click.command()
@common.model_argument
@click.option(
    "--input-shape",
    "--input_shape",
    multiple=True,
    metavar='"x:1~8,3,-1;y:4"',
    help="Also give the range of each axis, for these inputs. -1 is any extent.",
)
@click.option("--output", "-o", type=common.OUTPUT_MODEL, help="Save the model with its shapes.")
@common.json_option
@common.ops_option
def shapes(model: Path, input_shape: tuple[str, ...], output: Path | None, as_json: bool) -> None:
    """Print the type and shape of every value of MODEL."""
    try:
        input_ranges = parse_input_shape(";".join(input_shape))
    except OrtOpsError as error:
        raise click.BadParameter(common.printable(str(error)), param_hint="--input-shape") from None
    with common.progress_bar("Inferring") as progress:
        ranges = infer_ranges(model, input_ranges) if input_shape else None
        loaded = load(model)
        write_shapes(loaded)
        entries = [
            _entry(value) | ({} if ranges is None else {"range": ranges.get(value.name or "")})
            for graph in loaded.graphs()
            for value in values_of(graph)
        ]
        if output is not None:
            save(loaded, output, progress)
    if as_json:
        common.print_json({"values": entries})
        return
    headings = ("value", "type", "shape", "range")[: 3 if ranges is None else 4]
    rows = (
        (e["name"], e["type"] or "?", _listed(e["shape"]), _listed(e.get("range"))) for e in entries
    )
    common.print_table(headings, (row[: len(headings)] for row in rows))


def _entry(value: ir.Value) -> dict[str, Any]:
    kind = type_name(value.type.dtype) if isinstance(value.type, ir.TensorType) else value.type
    shape = (
        None if value.shape is None else [d if isinstance(d, int) else d.value for d in value.shape]
    )
    return {"name": value.name, "type": str(kind) if kind else None, "shape": shape}


def _listed(axes: Sequence[object] | None) -> str:
    def shown(axis: object) -> str:
        if isinstance(axis, tuple):
            return (
                str(axis[0])
                if axis[0] == axis[1]
                else f"{axis[0]}~{'inf' if axis[1] is None else axis[1]}"
            )
        return "?" if axis is None else str(axis)

    return "?" if axes is None else f"[{', '.join(map(shown, axes))}]"
