"""Files in, a tidy onnx-ir model out; editing it; and saving it."""
