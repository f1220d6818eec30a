import onnx

from tests.support.routes import ROOT
from tools.generate import HANDWRITTEN, generated


def test_generated_files_are_current():
    files = generated()
    stale = [path.name for path, text in files.items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `make generated`"
    assert set(ROOT.glob("graphs/*.onnxtxt")) <= files.keys() | HANDWRITTEN


def test_the_graphs_are_valid_standard_onnx():
    for path in set(ROOT.glob("graphs/*.onnxtxt")) - HANDWRITTEN:
        onnx.checker.check_model(onnx.parser.parse_model(path.read_text()), full_check=True)
