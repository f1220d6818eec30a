"""Arrays to and from OrtValues, for the element types that `run` cannot convert."""

import ctypes
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx_ir import DataType
from onnxruntime import OrtValue

from ortops.definition.dtypes import CARRIED, Array, schema_type, widened
from ortops.errors import OrtOpsError

TENSOR_TYPES = {schema_type(dtype): dtype for dtype in CARRIED}
ML_DTYPES = {
    name: dtype
    for name, dtype in TENSOR_TYPES.items()
    if widened(dtype) != dtype and dtype != DataType.FLOAT16
}


def to_ort_value(name: str, feed: Any, declared: str | None) -> OrtValue:
    """`declared` is the input's type, as ONNX Runtime spells it."""
    if isinstance(feed, OrtValue):
        return feed
    if declared is not None and declared not in TENSOR_TYPES:
        raise OrtOpsError(f"input '{name}' is a {declared}; give it as an OrtValue")
    dtype = TENSOR_TYPES.get(declared or "")
    array = (
        feed if isinstance(feed, np.ndarray) else np.asarray(feed, dtype.numpy() if dtype else None)
    )
    if array.dtype.kind in "OSU":
        return _string_value(array)
    tensor = ir.Tensor(array)
    if schema_type(tensor.dtype) not in ML_DTYPES:
        return OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    value = OrtValue.ortvalue_from_shape_and_type(list(array.shape), int(tensor.dtype))
    if array.size:
        ctypes.memmove(value.data_ptr(), tensor.tobytes(), tensor.nbytes)
    return value


def _string_value(array: Array) -> OrtValue:
    """ONNX Runtime makes a string OrtValue only as the result of a model."""
    tensor = onnx.numpy_helper.from_array(array.astype(object))
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Constant", [], ["y"], value=tensor)],
        "strings",
        [],
        [onnx.helper.make_tensor_value_info("y", tensor.data_type, None)],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)])
    model.ir_version = 8
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), None, ["CPUExecutionProvider"]
    )
    return session.run_with_ort_values(None, {})[0]


def from_ort_value(value: OrtValue) -> Array | OrtValue | None:
    if not value.has_value():
        return None
    if not value.is_tensor():
        return value
    dtype = ML_DTYPES.get(value.data_type())
    if dtype is None:
        return np.array(value.numpy())
    size = value.tensor_size_in_bytes()
    raw = ctypes.string_at(value.data_ptr(), size) if size else b""
    proto = onnx.TensorProto(data_type=dtype, dims=value.shape(), raw_data=raw)
    return np.array(onnx.numpy_helper.to_array(proto))
