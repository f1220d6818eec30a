"""Types and shapes: onnx's hooks, and inference over a whole model."""
