"""ONNX Runtime's own session, for ortops' own use."""

import onnxruntime


class StockSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """`install` and `bind` wrap ONNX Runtime's constructor, but leave this class alone."""
