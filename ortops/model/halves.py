"""Whether a model file computes in float16."""

import contextlib
from pathlib import Path

import onnx

from ortops.errors import OrtOpsError
from ortops.model.source import read_proto


def holds_float16(path: Path) -> bool:
    """By the inputs, weights and Casts of its main graph."""
    with contextlib.suppress(OrtOpsError):  # ONNX Runtime's own format.
        graph = read_proto(path).graph
        return onnx.TensorProto.FLOAT16 in {
            *(value.type.tensor_type.elem_type for value in graph.input),
            *(tensor.data_type for tensor in graph.initializer),
            *(each.i for node in graph.node for each in node.attribute if each.name == "to"),
        }
    return False
