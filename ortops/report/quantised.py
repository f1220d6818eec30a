"""What `quantize` did, and what to do next."""

import shlex
from pathlib import Path

from ortops.analysis.quantize.quantize import Quantised
from ortops.report.fixed import float_layers_table
from ortops.report.report import DRAWN, Part, Report
from ortops.report.text import percent


def quantised_report(result: Quantised, output: Path, *flags: str) -> Report:
    count, total = len(result.int8_layers), len(result.int8_layers) + len(result.float_layers)
    samples = "one sample" if result.samples == 1 else f"{result.samples} samples"
    verdict = (
        f"PASS: {count} of {total} layers are in int8, with {percent(result.share)} of their multiplications. "
        f"The outputs' error is {percent(result.error)} on the {samples} that it was calibrated on."
    )
    if result.uncounted:
        verdict += (
            f" Fused nodes and bodies, which stay in float and are not counted: {result.uncounted}."
        )
    if not count:
        verdict = f"FAIL: no layer can be in int8 within an error of {percent(result.max_error)}."
    verdict += f"{DRAWN if result.drawn else ''} This was computed here, not on a chip."
    data = {name: x for name, x in vars(result).items() if name != "model"}
    check = shlex.join(["ortops", "check", str(output), "--target", "cann", *flags])
    parts: list[Part] = [
        float_layers_table(result.float_layers),
        f"wrote {output}\nSee whether ATC takes it with:\n  {check}",
    ]
    return Report(data | {"output": str(output), "verdict": verdict}, parts, verdict, bool(count))
