"""Run, lower and infer ONNX models in the dialect of Huawei's Ascend chips."""

from ortops import ops as _ops  # noqa: F401  (defines the operators)
from ortops.errors import OrtOpsError, OrtOpsWarning
from ortops.lowering.lower import lower
from ortops.runtime.bind import bind, get_library_path
from ortops.runtime.session import InferenceSession
from ortops.shapes.hooks import register_schemas

__all__ = [
    "InferenceSession",
    "OrtOpsError",
    "OrtOpsWarning",
    "bind",
    "get_library_path",
    "lower",
    "register_schemas",
]
