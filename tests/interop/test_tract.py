"""Lowered graphs on a second runtime."""

import re
import warnings

import numpy as np
import onnx
import pytest
import tract

import ortops
from tests.support.routes import assert_same, lower_quietly
from tests.support.samples import declared

pytestmark = pytest.mark.filterwarnings("ignore:.*the logical result:ortops.OrtOpsWarning")
NOT_IN_TRACT = ("DeformConv", "Loop", "RoiAlign")


def on_tract(model, feeds, folder):
    onnx.save(model, folder / "model.onnx")
    runnable = tract.onnx().load(str(folder / "model.onnx")).into_model().into_runnable()
    return [np.array(result.to_numpy()) for result in runnable.run(list(feeds.values()))]


def dividing_exactly(model):
    """tract multiplies by the reciprocal. In float64 that still rounds to the right float32."""
    model = onnx.shape_inference.infer_shapes(model)
    graph, nodes, make = model.graph, [], onnx.helper.make_node
    types = {
        each.name: each.type.tensor_type.elem_type for each in (*graph.value_info, *graph.output)
    }
    for node in graph.node:
        if node.op_type == "Div" and types.get(node.output[0]) == onnx.TensorProto.FLOAT:
            a, b, y = (f"{node.output[0]}/{part}" for part in "aby")
            nodes += [
                make("Cast", [node.input[0]], [a], to=onnx.TensorProto.DOUBLE),
                make("Cast", [node.input[1]], [b], to=onnx.TensorProto.DOUBLE),
                make("Div", [a, b], [y]),
                make("Cast", [y], node.output, to=onnx.TensorProto.FLOAT),
            ]
        else:
            nodes.append(node)
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )
    return model


def within_reach(sample):
    """tract needs shapes and axes before the run, and its Python API takes no strings."""
    if any(feed.dtype.kind != "f" for feed in sample.feeds().values()):
        return False
    with warnings.catch_warnings(action="ignore"):
        kinds = [node.op_type for node in ortops.lower(sample.model()).graph.node]
    # It takes one If at most, and these operators' shapes wait for a check of their data.
    simple = kinds.count("If") < 2 and not re.search("NmsV4|DetectionOutput", sample.op)
    return simple and set(kinds).isdisjoint(NOT_IN_TRACT)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("sample", list(filter(within_reach, declared("SAMPLES"))), ids=str)
def test_lowered_samples(sample, opset, tmp_path):
    lowered = lower_quietly(sample.model(opset), random="philox")
    tolerance, kinds = sample.tolerance, {node.op_type for node in lowered.graph.node}
    if {"Sigmoid", "Tanh"} & kinds:
        # tract's approximations stop 5e-7 short of saturation, and activations multiply that by x.
        tolerance = max(tolerance, 5e-7 * max(-x.min() for x in sample.feeds().values()))
    assert_same(
        on_tract(dividing_exactly(lowered), sample.feeds(), tmp_path), sample.outputs(), tolerance
    )
