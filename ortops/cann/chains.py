"""The quantised layers of a deploy model, each from its quantiser to its dequantiser."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.definition import Array, Note, known, warning
from ortops.model.graph import stored
from ortops.model.metadata import marks
from ortops.ops.quant.layer import Weighted
from ortops.shapes.inference import Inference

LAYERS = ("AveragePool", "Conv", "ConvTranspose", "Gemm", "MatMul")
_INT32 = np.iinfo(np.int32)


class Chain(NamedTuple):
    """One quantised layer, with the nodes around it."""

    nodes: list[ir.Node]
    """The quantiser, any Pad, the layer, any Add of a bias, and the dequantiser."""
    layer: ir.Node

    @property
    def bias(self) -> ir.Value | None:
        if (adder := self.nodes[-2]) is not self.layer:
            return adder.inputs[adder.inputs[0] is self.layer.outputs[0]]
        return (*self.layer.inputs, None, None)[2]


def is_integer_layer(node: ir.Node) -> bool:
    return node.op_type in LAYERS and marks(node).definition is not None


def chain_of(layer: ir.Node) -> Chain | None:
    """The nodes of a quantised layer. None if its input or its accumulator takes an unusual way."""
    nodes = [layer]
    while nodes[0].op_type in ("Pad", layer.op_type):
        if (x := nodes[0].inputs[0]) is None or (before := x.producer()) is None:
            return None
        nodes.insert(0, before)
    for op_type in ("Add", "AscendDequant"):
        readers = nodes[-1].outputs[0].consumers()
        nodes += [each for each in readers if each.op_type == op_type][:1]
    return Chain(nodes, layer) if nodes[-1].op_type == "AscendDequant" else None


def stored_array(inference: Inference, value: ir.Value | None) -> Array | None:
    """A constant, even behind the Transpose, Reshape or AscendWeightQuant that quantisers leave before it."""
    node = value.producer() if value else None
    if node and node.op_type in ("AscendWeightQuant", "Identity", "Transpose") and node.inputs:
        array = stored_array(inference, node.inputs[0])
        turns = array is not None and node.op_type == "Transpose" and node not in inference.faults
        return np.transpose(array, node.attributes.get_ints("perm")) if turns else array  # type: ignore[arg-type]
    if (
        node
        and node.op_type == "Reshape"
        and node.inputs
        and (shape := inference.shape(value))
        and known(*shape)
    ):
        array = stored_array(inference, node.inputs[0])
        return None if array is None else array.reshape(list(map(int, shape)))
    return None if (tensor := stored(value)) is None else tensor.numpy()


def layer_weights(inference: Inference, layer: ir.Node) -> Array | None:
    """The stored weights of a layer, float or not, as the numbers that it multiplies by."""
    weights = stored_array(inference, layer.inputs[1]) if layer.inputs[1:] else None
    op = inference.checked[layer].op if layer in inference.checked else None
    return (
        op.weights_array(weights) if weights is not None and isinstance(op, Weighted) else weights
    )


def filters(layer: ir.Node, weights: Array) -> Array:
    """The weights with a row for each channel of the result."""
    if layer.op_type == "ConvTranspose":
        groups = weights.reshape(layer.attributes.get_int("group", 1) or 1, -1, *weights.shape[1:])
        weights = np.concatenate(groups.swapaxes(1, 2))
    elif layer.op_type == "MatMul" or (
        layer.op_type == "Gemm" and not layer.attributes.get_int("transB")
    ):
        weights = np.moveaxis(weights, -1, 0) if weights.ndim > 1 else weights[None]
    return weights.reshape(len(weights), -1)


def wrapping_bias(inference: Inference, layer: ir.Node) -> Iterator[Note]:
    """Warns of a bias that leaves the products no room in int32, as a channel with tiny weights gets."""
    if (
        not is_integer_layer(layer)
        or layer not in inference.checked
        or not (chain := chain_of(layer))
    ):
        return
    if (
        (bias := stored_array(inference, chain.bias)) is None
        or bias.dtype != np.int32
        or not bias.size
    ):
        return
    size, reach = np.abs(bias.astype(np.int64)).ravel(), np.zeros(1, np.int64)
    # Reading the weights is worth it only for a large bias.
    if size.max() > 2**24 and (weights := layer_weights(inference, layer)) is not None:
        reach = 255 * np.abs(filters(layer, weights).astype(np.int16)).sum(1, dtype=np.int64)
    reach = reach if reach.size == size.size else reach.max(initial=0, keepdims=True)
    if (risky := size + reach >= _INT32.max).any():
        worst = bias.ravel()[np.where(risky, size, 0).argmax()]
        cause = (
            f"its int32 accumulator can wrap around in {risky.sum()} of {size.size} channels, "
            f"whose bias is as large as {worst}"
        )
        advice = "leave this layer in float; `ortops layers` shows whether it wraps on your inputs"
        yield warning(cause, advice, "bias-wraps")
