"""Gives a model's large weights to ONNX Runtime as arrays. As bytes they are copied five times."""

import numpy as np
import onnx_ir as ir
from onnxruntime import SessionOptions

from ortops.definition.dtypes import Array
from ortops.model.nodes import is_read
from ortops.model.skim import LARGE_FILE, LARGE_TENSOR, PLAIN_TYPES
from ortops.model.tensors import external_tensors, reading
from ortops.versions import TAKES_FILES_IN_MEMORY


def hand_over(model: ir.Model, options: SessionOptions) -> list[Array]:
    """Leaves only references in the model. What this gives must live as long as the session."""
    large = {
        value: tensor
        for value in model.graph.initializers.values()
        if (tensor := value.const_value) is not None
        and not isinstance(tensor, ir.ExternalTensor)
        and tensor.dtype in PLAIN_TYPES
        and tensor.nbytes >= LARGE_TENSOR
        and is_read(value)
        and not (value.is_graph_input() or value.is_graph_output())
    }
    is_worth_it = sum(tensor.nbytes for tensor in large.values()) >= LARGE_FILE
    if options.optimized_model_filepath or not (is_worth_it and TAKES_FILES_IN_MEMORY):
        return []
    if external_tensors(model):  # ONNX Runtime would look for their files in memory too.
        return []
    files: dict[str, Array] = {}
    for value, tensor in large.items():
        file, shape = f"ortops-{len(files)}.memory", ir.Shape(tensor.shape.numpy())
        with reading(tensor):
            files[file] = np.require(tensor.numpy(), requirements=["C", "A"]).ravel().view(np.uint8)
        value.const_value = ir.ExternalTensor(
            file, 0, tensor.nbytes, tensor.dtype, shape=shape, name=value.name or ""
        )
    arrays = list(files.values())
    options.add_external_initializers_from_files_in_memory(
        list(files), arrays, list(map(len, arrays))
    )
    options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    return arrays
