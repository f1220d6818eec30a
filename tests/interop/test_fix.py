"""`fix` on PyTorch's default exports of public models, and on ONNX files from the model hub."""

import numpy as np
import onnx
import onnxruntime
import pytest
import transformers
from huggingface_hub import hf_hub_download

import ortops
from ortops.cann.plugins import is_parsed
from tests.interop.hub import MODELS, exported
from tests.support.routes import assert_same


def assert_ready(path, feeds, expected, **options):
    assert [
        each for each in ortops.check(path, "cann", **options) if each.rule != "open-input"
    ] == []
    onnx.checker.check_model(path, full_check=True)
    mended = onnx.load(path, load_external_data=False)
    ((domain, opset),) = [(each.domain, each.version) for each in mended.opset_import]
    assert all(is_parsed(node.domain, node.op_type, {domain: opset}) for node in mended.graph.node)
    assert_same(onnxruntime.InferenceSession(path).run(None, feeds), expected, 2e-4)


@pytest.mark.parametrize("name", MODELS)
def test_pytorch_exports(name, tmp_path, monkeypatch):
    # DETR's published backbone needs timm. This is the same ResNet-50, with drawn weights.
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    monkeypatch.setitem(MODELS["detr"][1], "backbone_config", backbone)
    model, feeds = exported(name)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert ("opset", "error") in [(f.rule, f.severity) for f in ortops.check(model, "cann")]
    for shapes in (None, {name: x.shape for name, x in feeds.items()}):
        ortops.fix(model, input_shape=shapes, output=(path := tmp_path / "mended.onnx"))
        assert_ready(path, feeds, expected)


def test_a_sentence_encoder_with_gears(tmp_path):
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(5, 1000, (2, 16))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    options = {"input_shape": dict.fromkeys(feeds, (-1, 16)), "dynamic_batch_size": "1,2"}
    ortops.fix(source, output=(path := tmp_path / "mended.onnx"), **options)
    assert_ready(path, feeds, onnxruntime.InferenceSession(source).run(None, feeds), **options)


def test_a_voice(tmp_path):
    source = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    without_noise = np.float32([0, 1, 0])
    feeds = {
        "input": np.arange(20, 40)[None],
        "input_lengths": np.array([20]),
        "scales": without_noise,
    }
    ortops.fix(source, output=(path := tmp_path / "mended.onnx"), inputs=feeds)
    assert_ready(path, feeds, onnxruntime.InferenceSession(source).run(None, feeds))
