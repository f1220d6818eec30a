"""Writes the files that derive from the operators and the compiler's rules: `python -m tools.generate`."""

from pathlib import Path

import onnx

import ortops
from tests.support.routes import lower_quietly
from tests.support.samples import declared
from tools.catalogue import catalogue
from tools.reference_page import reference_page
from tools.rules_page import rules_page

ROOT = Path(__file__).parents[1]
HANDWRITTEN = {ROOT / f"graphs/{name}.onnxtxt" for name in ("example", "export", "tour")}


def generated() -> dict[Path, str]:
    files = {ROOT / "ortops/catalogue.py": catalogue()}
    files[ROOT / "docs/operators.md"] = reference_page()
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
