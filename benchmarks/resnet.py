"""A pretrained ResNet-50, put into the deploy form of Huawei's quantisers."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from matplotlib import cbook, image
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from transformers import ResNetForImageClassification

from benchmarks.harness import Row, ours, race, stock
from tests.interop.export import export


def crops(count: int, seed: int) -> list[Any]:
    """Random crops of the photograph that matplotlib ships."""
    photo = image.imread(cbook.get_sample_data("grace_hopper.jpg")) / 255
    photo = ((photo - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)
    corners = np.random.default_rng(seed).integers(0, (150, 64), (count, 2))
    return [photo[None, :, y : y + 448 : 2, x : x + 448 : 2].astype(np.float32) for y, x in corners]


def _deploy_form(model: onnx.ModelProto, images: list[Any]) -> onnx.ModelProto:
    """Asymmetric activations from their observed range, and symmetric weights by channel."""
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm")]
    probe, names = (
        onnx.ModelProto.FromString(model.SerializeToString()),
        sorted({n.input[0] for n in layers}),
    )
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name != "x0")
    seen = [
        dict(
            zip((end.name for end in probe.graph.output), stock(probe, {"x0": x})(), strict=True),
            x0=x,
        )
        for x in images
    ]
    deploy, stored = (
        onnx.ModelProto.FromString(model.SerializeToString()),
        {t.name: t for t in model.graph.initializer},
    )
    graph, steps = deploy.graph, {}
    del graph.node[:], graph.initializer[:]
    for name in names:
        low, high = min(0, *(s[name].min() for s in seen)), max(s[name].max() for s in seen)
        steps[name] = float(high - low) / 255
        offset = round(-128 - float(low) / steps[name])
        graph.node.append(
            helper.make_node(
                "AscendQuant", [name], [f"{name}/q"], scale=1 / steps[name], offset=offset
            )
        )
    for node in model.graph.node:
        if node not in layers:
            graph.node.append(node)
            continue
        weight, bias = (numpy_helper.to_array(stored[name]) for name in node.input[1:])
        step = np.maximum(np.abs(weight).reshape(len(weight), -1).max(1), 1e-8) / 127
        scale = (step * steps[node.input[0]]).astype(np.float32)
        tensors = {
            "w": np.rint(weight.T / step).T.astype(np.int8),
            "b": np.rint(bias / scale).clip(-(2**30), 2**30).astype(np.int32),
            "s": scale.view(np.uint32).astype(np.uint64),
        }
        graph.initializer.extend(
            numpy_helper.from_array(a, f"{node.name}/{k}") for k, a in tensors.items()
        )
        inputs = [f"{node.input[0]}/q", f"{node.name}/w", f"{node.name}/b"]
        graph.node.add(
            op_type=node.op_type,
            input=inputs,
            output=[f"{node.name}/acc"],
            attribute=node.attribute,
        )
        graph.node.add(
            op_type="AscendDequant",
            input=[f"{node.name}/acc", f"{node.name}/s"],
            output=node.output,
        )
    return deploy


def resnet() -> Iterator[Row]:
    network = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    model = export(network, [torch.zeros(1, 3, 224, 224)], opset=11)
    deploy, feeds = _deploy_form(model, crops(4, seed=0)), {"x0": crops(1, seed=1)[0]}
    ways = {"ours": ours(deploy, feeds), "the float model": stock(model, feeds)}
    with tempfile.TemporaryDirectory() as folder:
        for name, kind in (("uint8", QuantType.QUInt8), ("int8", QuantType.QInt8)):
            quantize_dynamic(model, path := Path(folder, "peer.onnx"), weight_type=kind)
            ways[f"ORT's ConvInteger form, {name} weights"] = stock(onnx.load(path), feeds)
    np.testing.assert_array_equal(
        ways["ours"]()[0].argmax(), ours(deploy, feeds, "python")()[0].argmax()
    )
    logits = []
    for feeds["x0"] in crops(16, seed=2):
        logits.append([way()[0][0] for way in ways.values()])
    ours_logits, exact, *_ = np.swapaxes(logits, 0, 1)
    error = np.linalg.norm(ours_logits - exact) / np.linalg.norm(exact)
    same = (ours_logits.argmax(1) == exact.argmax(1)).sum()
    t = race(ways)
    for peer in list(ways)[1:]:
        agreement = f" (logits within {error:.1%}; same class in {same} of 16)" * ("float" in peer)
        yield Row(
            "ResNet-50 in deploy form",
            peer + agreement,
            t["ours"],
            t[peer],
            None if agreement else 1.25,
        )
