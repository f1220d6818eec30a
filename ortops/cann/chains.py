"""The quantised layers of a deploy model, each from its quantiser to its dequantiser."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.definition import Array, Note, known, warning
from ortops.model.graph import input_of, stored
from ortops.model.metadata import marks
from ortops.ops.quant.layer import Weighted
from ortops.shapes.inference import Inference

LAYERS = ("AveragePool", "Conv", "ConvTranspose", "Gemm", "MatMul")
INT32_MAX = 2**31 - 1
_BEFORE_CONSTANTS = ("AscendWeightQuant", "Identity", "Reshape", "Transpose")


class Chain(NamedTuple):
    """One quantised layer, with the nodes around it."""

    nodes: list[ir.Node]
    """The quantiser, any Pad, the layer, any Add of a bias, and the dequantiser."""
    layer: ir.Node

    @property
    def bias(self) -> ir.Value | None:
        if (adder := self.nodes[-2]) is not self.layer:
            return adder.inputs[adder.inputs[0] is self.layer.outputs[0]]
        return input_of(self.layer, 2)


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
    if node is None or node.op_type not in _BEFORE_CONSTANTS:
        return None if (tensor := stored(value)) is None else tensor.numpy()
    if (array := stored_array(inference, input_of(node))) is None:
        return None
    if node.op_type == "Reshape":
        shape = inference.shape(value)
        return array.reshape(list(map(int, shape))) if shape and known(*shape) else None
    turns = node.op_type == "Transpose" and node not in inference.faults
    return np.transpose(array, node.attributes.get_ints("perm")) if turns else array


def layer_weights(inference: Inference, layer: ir.Node) -> Array | None:
    """The stored weights of a layer, float or not, as the numbers that it multiplies by."""
    if (weights := stored_array(inference, input_of(layer, 1))) is None:
        return None
    op = inference.checked[layer].op if layer in inference.checked else None
    return op.weights_array(weights) if isinstance(op, Weighted) else weights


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


def greatest_sums(layer: ir.Node, weights: Array) -> Array:
    """For each channel of int8 weights, how large the sum of its products can be."""
    return np.asarray(255 * np.abs(filters(layer, weights).astype(np.int16)).sum(1, dtype=np.int64))


def wrapping_bias(inference: Inference, layer: ir.Node) -> Iterator[Note]:
    """Warns of a bias that leaves the products no room in int32, as a channel with tiny weights gets."""
    chain = chain_of(layer) if is_integer_layer(layer) and layer in inference.checked else None
    bias = stored_array(inference, chain.bias) if chain else None
    if bias is None or bias.dtype != np.int32 or not bias.size:
        return
    size, reach = np.abs(bias.astype(np.int64)).ravel(), np.zeros(1, np.int64)
    # Reading the weights is worth it only for a large bias.
    if size.max() > 2**24 and (weights := layer_weights(inference, layer)) is not None:
        reach = greatest_sums(layer, weights)
    reach = reach if reach.size == size.size else reach.max(initial=0, keepdims=True)
    if (risky := size + reach >= INT32_MAX).any():
        worst = bias.ravel()[np.where(risky, size, 0).argmax()]
        cause = (
            f"its int32 accumulator can wrap around in {risky.sum()} of {size.size} channels, "
            f"whose bias is as large as {worst}"
        )
        advice = "leave this layer in float; `ortops layers` shows whether it wraps on your inputs"
        yield warning(cause, advice, "bias-wraps")
