"""Lowered graphs on a second runtime."""

import numpy as np
import onnx
import pytest
import tract

from tests.support.routes import assert_same, lower_quietly
from tests.support.samples import declared

pytestmark = pytest.mark.filterwarnings("ignore:.*the logical result:ortops.OrtOpsWarning")


def on_tract(model, feeds, folder):
    onnx.save(model, folder / "model.onnx")
    runnable = tract.onnx().load(str(folder / "model.onnx")).into_model().into_runnable()
    return [np.array(result.to_numpy()) for result in runnable.run(list(feeds.values()))]


def within_reach(sample):
    """tract needs shapes and axes before the run, and its Python API takes no strings."""
    return all(feed.dtype.kind == "f" for feed in sample.feeds().values())


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("sample", list(filter(within_reach, declared("SAMPLES"))), ids=str)
def test_lowered_samples(sample, opset, tmp_path):
    lowered = lower_quietly(sample.model(opset), random="philox")
    assert_same(on_tract(lowered, sample.feeds(), tmp_path), sample.outputs(), sample.tolerance)
