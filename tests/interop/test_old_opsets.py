"""PyTorch's default exports of public models, taken to the opsets that Huawei's compiler reads."""

import onnx
import onnxruntime
import pytest

import ortops
from tests.interop.hub import exported
from tests.support.routes import assert_same


@pytest.mark.parametrize("name", ["vit", "bert", "smollm2"])
def test_the_results_stay(name, tmp_path):
    model, feeds = exported(name)
    assert model.opset_import[0].version > 18
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for opset in (18, 13, 11):
        lowered = ortops.lower(model, opset, output=(path := tmp_path / "lowered.onnx"))
        assert [(each.domain, each.version) for each in lowered.opset_import] == [("", opset)]
        onnx.checker.check_model(path, full_check=True)
        assert_same(onnxruntime.InferenceSession(path).run(None, feeds), expected, 1e-4)
