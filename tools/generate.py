"""Writes the files that derive from the operators and the compiler's rules: `python -m tools.generate`."""

from pathlib import Path

import onnx

import ortops
from ortops.definition.describe import describe, markdown
from ortops.definition.registry import definitions
from tests.support.routes import lower_quietly
from tests.support.samples import declared
from tools.rules_page import rules_page

ROOT = Path(__file__).parents[1]
HANDWRITTEN = {ROOT / "graphs/example.onnxtxt", ROOT / "graphs/export.onnxtxt"}

INTRODUCTION = """\
# Operators

`make generated` writes this page from the operators' definitions.

Everything here comes from reading Huawei's public sources; nothing was run on Ascend hardware.
*Certain* means read in upstream code or tests, and *likely* means inferred. A case that the sources
leave open is refused.

An operator is recognised at any opset, with or without an import of its domain; `ai.onnx` is the
default domain. `?` marks an optional input, which may be omitted, unnamed, or an empty constant.
A node may list fewer outputs than its operator has. Unknown attributes are ignored. A number of a
neighbouring type (INT for FLOAT, a scalar for a list of one) means what it says. Operators compute
float16 and bfloat16 in float32 and round once. [graphs/](../graphs) shows the decompositions.

All backends put NaN and infinity in the same places, and take or refuse the same empty tensors,
unless an entry names a difference. A value that is masked, or that an operator does not read, does
not reach the result. One thing is left open: backends add in different orders, so finite terms near
the largest float32 may overflow in one backend's sum and not in another's.
"""


def generated() -> dict[Path, str]:
    entries = [markdown(describe(definition)) for definition in definitions()]
    files = {ROOT / "docs/operators.md": "\n".join([INTRODUCTION, *entries])}
    files[ROOT / "docs/compiler-rules.md"] = rules_page()
    models = {
        sample.graph: lower_quietly(sample.model())
        for sample in declared("SAMPLES")
        if sample.graph
    }
    random = next(sample for sample in declared("SAMPLES") if sample.graph == "RandomUniformLike")
    models["RandomUniformLike_philox"] = ortops.lower(random.model(), random="philox")
    models["example_lowered"] = ortops.lower(ROOT / "graphs/example.onnxtxt")
    for name, model in models.items():
        files[ROOT / f"graphs/{name}.onnxtxt"] = onnx.printer.to_text(model) + "\n"
    return files


if __name__ == "__main__":
    files = generated()
    for stale in set(ROOT.glob("graphs/*.onnxtxt")) - files.keys() - HANDWRITTEN:
        stale.unlink()
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")
