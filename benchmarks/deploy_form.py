"""Puts a float model into the two int8 forms: that of Huawei's quantisers, and ONNX Runtime's."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from benchmarks.harness import stock

Samples = Sequence[Mapping[str, Any]]


def _ranges(model: onnx.ModelProto, names: set[str], samples: Samples) -> dict[str, Any]:
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    computed = sorted(names - samples[0].keys())
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in computed)
    seen = [dict(zip(computed, stock(probe, feeds)(), strict=True), **feeds) for feeds in samples]
    return {
        name: (min(0, *(s[name].min() for s in seen)), max(0, *(s[name].max() for s in seen)))
        for name in sorted(names)
    }


def deploy_form(model: onnx.ModelProto, samples: Samples) -> onnx.ModelProto:
    """Asymmetric activations from their observed range, and symmetric weights by channel."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}

    def is_layer(node: onnx.NodeProto) -> bool:
        return node.op_type in ("Conv", "Gemm", "MatMul") and stored.keys() >= set(node.input[1:])

    ranges = _ranges(model, {n.input[0] for n in model.graph.node if is_layer(n)}, samples)
    deploy, quantised = onnx.ModelProto.FromString(model.SerializeToString()), set()
    graph = deploy.graph
    del graph.node[:], graph.initializer[:]
    for node in model.graph.node:
        if not is_layer(node):
            graph.node.append(node)
            continue
        low, high = map(float, ranges[x := node.input[0]])
        step = (high - low) / 255
        if x not in quantised:
            quantised.add(x)
            settings = {"scale": 1 / step, "offset": round(-128 - low / step)}
            graph.node.append(helper.make_node("AscendQuant", [x], [f"{x}/q"], **settings))
        weight, *bias = (numpy_helper.to_array(stored[name]) for name in node.input[1:])
        others = (0,) if node.op_type == "MatMul" else tuple(range(1, weight.ndim))
        steps = np.maximum(np.abs(weight).max(others, keepdims=True), 1e-8) / 127
        scale = (steps.ravel() * step).astype(np.float32)
        tensors = {"w": np.rint(weight / steps).astype(np.int8)}
        if bias:
            tensors["b"] = np.rint(bias[0] / scale).clip(-(2**30), 2**30).astype(np.int32)
        tensors["s"] = scale.view(np.uint32).astype(np.uint64)
        *operands, scales = names = [f"{node.name}/{key}" for key in tensors]
        graph.initializer.extend(map(numpy_helper.from_array, tensors.values(), names))
        inputs, sums = [f"{x}/q", *operands], f"{node.name}/sums"
        graph.node.add(op_type=node.op_type, input=inputs, output=[sums], attribute=node.attribute)
        graph.node.add(op_type="AscendDequant", input=[sums, scales], output=node.output)
    read = {name for node in graph.node for name in node.input}
    graph.initializer.extend(tensor for name, tensor in stored.items() if name in read)
    return deploy


def qdq_form(model: onnx.ModelProto, samples: Samples) -> onnx.ModelProto:
    """uint8 by int8. It rounds after every node, and saturates without VNNI."""
    rest = iter(samples)
    with tempfile.TemporaryDirectory() as folder:
        quantization.quantize_static(
            onnx.version_converter.convert_version(model, 13),
            path := Path(folder, "qdq.onnx"),
            SimpleNamespace(get_next=lambda: next(rest, None)),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
        )
        return onnx.load(path)
