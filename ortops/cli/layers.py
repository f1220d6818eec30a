"""`ortops layers`."""

from pathlib import Path

import click

from ortops.analysis.layers.rank import MAX_ERROR, ranked
from ortops.analysis.samples import Samples, file_samples
from ortops.cann.command import operand, vacant_path
from ortops.cli import common
from ortops.report.layers import layers_report
from ortops.runtime.feeds import Input, with_shapes
from ortops.shapes.named_sizes import Dims


@click.command()
@click.argument("float_model", type=common.FILE)
@click.argument("deploy_model", type=common.FILE)
@common.samples_option
@common.max_error_option(MAX_ERROR)
@common.seed_option
@common.drawn_shape_option
@common.dim_option
@common.json_option
@common.html_option
@common.ops_option
def layers(
    float_model: Path,
    deploy_model: Path,
    inputs: tuple[str, ...],
    max_error: float | None,
    seed: int,
    input_shape: str | None,
    dims: Dims | None,
    as_json: bool,
    html: Path | None,
) -> None:
    """Rank the int8 layers of DEPLOY_MODEL by how far each is from its layer in FLOAT_MODEL.

    The status is 1 if the outputs' error is beyond the limit, or an accumulator wraps.
    """

    def samples(wanted: dict[str, Input]) -> Samples:
        return file_samples(inputs, with_shapes(wanted, input_shape, dims), seed)

    with common.progress_bar("Measuring"), common.doubting_drawn(inputs):
        found = ranked(
            float_model, deploy_model, samples, max_error or MAX_ERROR, profiles=bool(html)
        )
    output = vacant_path(float_model.with_name(f"{float_model.stem}_int8.onnx"))
    flags = [*(f"--input={each}" for each in inputs), *common.operator_flags()]
    flags += [f"--max-error={max_error}"] if max_error else []
    quantize = ["ortops", "quantize", operand(float_model), "-o", operand(output), *flags]
    report = layers_report(*found, quantize if inputs else ())
    common.show(report, as_json, html, float_model, deploy_model)
