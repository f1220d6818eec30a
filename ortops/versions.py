"""What differs among the versions of onnx and ONNX Runtime that ortops runs on."""

from onnxruntime import SessionOptions

TAKES_FILES_IN_MEMORY = hasattr(SessionOptions, "add_external_initializers_from_files_in_memory")
