"""What differs among the versions of onnx and ONNX Runtime that ortops runs on.

`model/support.py` asks the installed ONNX Runtime for its kernels, opsets and IR versions.
"""

import onnx
from onnxruntime import SessionOptions

TAKES_FILES_IN_MEMORY = hasattr(SessionOptions, "add_external_initializers_from_files_in_memory")
ONNX_TYPES = frozenset(onnx.TensorProto.DataType.values())
"""onnx-ir knows element types that an older onnx does not."""
LEAST_IR_VERSION_RUN = 10
"""Every supported ONNX Runtime takes this IR version, and the earlier ones."""


def has_providers(options: SessionOptions) -> bool:
    """An ONNX Runtime that cannot tell has no way to add one to options either."""
    return hasattr(options, "has_providers") and bool(options.has_providers())
