"""Shows stock ONNX Runtime refusing the example model, and ortops running it."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import ortops

text = (Path(__file__).parents[1] / "graphs/example.onnxtxt").read_text()
model = onnx.parser.parse_model(text).SerializeToString()
feeds = {"x": np.arange(60, dtype=np.float32).reshape(1, 10, 6)}
print(text)

try:
    onnxruntime.InferenceSession(model)
except Exception as error:
    print(f"Stock ONNX Runtime refuses it:\n  {error}\n")
else:
    raise SystemExit("stock ONNX Runtime loaded the example")

results = {}
for backend in ("auto", "graph", "python"):
    results[f"ortops, backend {backend}"] = ortops.InferenceSession(model, backend=backend)
lowered = ortops.lower(model, random="philox").SerializeToString()
results["lowered, on stock ONNX Runtime"] = onnxruntime.InferenceSession(lowered)
for route, session in results.items():
    image = session.run(["image"], feeds)[0]
    print(f"{route:31} image[0, 0] = {image[0, 0].astype(float).round(4).tolist()}")
