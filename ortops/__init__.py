"""Run, lower and infer ONNX models in the dialect of Huawei's Ascend chips."""

from ortops.analysis.check import Finding, check
from ortops.analysis.compare import compare
from ortops.analysis.comparison import Comparison
from ortops.analysis.dump import dump
from ortops.analysis.fix import fix
from ortops.analysis.layers import rank_layers
from ortops.analysis.metrics import Thresholds
from ortops.analysis.precision import plan_precision
from ortops.cann.precision import Precision
from ortops.chip.folders import read_dump
from ortops.errors import InternalError, OrtOpsError, OrtOpsWarning
from ortops.lowering.lower import lower
from ortops.plugins import load_installed as _load_installed
from ortops.runtime.bind import bind, get_library_path
from ortops.runtime.session import InferenceSession
from ortops.shapes.hooks import register_schemas
from ortops.shapes.infer_shapes import infer_shapes
from ortops.shapes.ranges import infer_ranges

__all__ = [
    "Comparison",
    "Finding",
    "InferenceSession",
    "InternalError",
    "OrtOpsError",
    "OrtOpsWarning",
    "Precision",
    "Thresholds",
    "bind",
    "check",
    "compare",
    "dump",
    "fix",
    "get_library_path",
    "infer_ranges",
    "infer_shapes",
    "lower",
    "plan_precision",
    "rank_layers",
    "read_dump",
    "register_schemas",
]

_load_installed()
