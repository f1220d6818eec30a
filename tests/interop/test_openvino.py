"""Lowered files on OpenVINO."""

import openvino
import pytest

from tests.support.originals import deploy_model, fused_model
from tests.support.routes import assert_same, lower_quietly
from tests.support.samples import declared

pytestmark = pytest.mark.filterwarnings("ignore:.*the logical result:ortops.OrtOpsWarning")
FIRSTS = {sample.op: sample for sample in reversed(declared("SAMPLES"))}
# Their first samples meet a place where OpenVINO leaves the standard. See docs/lowering.md.
DEPARTURES = {
    "ties in TopK": ["BatchMultiClassNMS", "NPUBatchNms", "NMSRotated", "NPUMoeInitRouting"],
    "64-bit integers": ["RandomUniform", "RandomUniformLike", "WeightQuantBatchMatmulV2"],
    "sums that wrap": ["IntegerConv"],
    "a box on the edge of a bin": ["NPUPsRoiPooling", "PSROIPooling", "RoiExtractor"],
    "a computed limit of NonMaxSuppression": ["NPUNmsV4"],
}
FAITHFUL = sorted(set(FIRSTS).difference(*DEPARTURES.values()))


def on_openvino(model, feeds):
    core = openvino.Core()
    read = core.read_model(model.SerializeToString())
    compiled = core.compile_model(read, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return list(compiled(feeds).to_tuple())


@pytest.mark.parametrize("guards", [True, False])
@pytest.mark.parametrize("build", [deploy_model, fused_model])
def test_whole_files(build, guards):
    model, x, y = build()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    assert_same(on_openvino(lower_quietly(model, guards=guards), {"x": x}), [y], 1e-6)


@pytest.mark.parametrize("name", FAITHFUL)
def test_each_operator(name):
    sample = FIRSTS[name]
    lowered = lower_quietly(sample.model())
    assert_same(on_openvino(lowered, sample.feeds()), sample.outputs(), max(sample.tolerance, 1e-6))
