"""Finds out whether this CPU multiplies uint8 by int8 exactly."""

import functools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

_DEPTH, _COLUMNS = 256, 64


@functools.cache
def mixed_signs_are_exact() -> bool:
    """Without VNNI, x86 adds pairs of such products in 16 bits, where they saturate."""
    weights = numpy_helper.from_array(np.full((_DEPTH, _COLUMNS), 127, np.int8), "weights")
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "weights"], ["y"])],
        "probe",
        [helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, None)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.INT32, None)],
        [weights],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    # One row has a kernel of its own.
    feeds = ({"x": np.full((rows, _DEPTH), 255, np.uint8)} for rows in (1, 67))
    return all((session.run(None, each)[0] == 255 * 127 * _DEPTH).all() for each in feeds)
