"""Pairs the quantised layers of a deploy model with the layers of the float model."""

import re
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.cann.anchors import record_of
from ortops.cann.chains import (
    LAYERS,
    Chain,
    chain_of,
    filters,
    is_integer_layer,
    layer_weights,
    stored_array,
)
from ortops.definition import Array
from ortops.definition.nesting import all_nodes
from ortops.errors import InputError
from ortops.model.graph import definition_of, input_of, label, made_by
from ortops.model.metadata import ancestor
from ortops.runtime.stepping.constants import Constants
from ortops.shapes.inference import Inference

# What msModelSlim and AMCT add to names, and what PyTorch's exporter adds to a module's.
_ADDED = re.compile(r"_quant(ized)?$|sub_module[./]")
_EXPORTED = re.compile(rf"^/|/({'|'.join(LAYERS)})$")
_AFFINE, _IDLE = ("Add", "BatchNormalization", "Mul"), ("Dropout", "Identity")
_UNMEASURED = {
    "AscendAntiQuant": "it widens a quantised tensor that goes through no layer",
    "BasicGRUInplaceFillWindowCache": "recurrent layers are not measured",
    "BasicLSTMInplaceFillWindowCache": "recurrent layers are not measured",
}
_ALIKE, _UNLIKE = 0.9, 0.5
_ROWS, _COLUMNS = 16, 256


class LayerPair(NamedTuple):
    """A float layer and its quantised form: two lists of nodes with the same inputs and the same result."""

    layer: ir.Node
    """Of the float model."""
    exact: list[ir.Node]
    chain: Chain
    quantised: list[ir.Node]
    sources: dict[ir.Node, ir.Value]
    """Each quantiser, with the float model's tensor in the place of its input."""


class _Layer(NamedTuple):
    """A layer of either model, with all that may identify it."""

    node: ir.Node
    form: tuple[object, ...]
    """What the two layers of a pair have in common."""
    names: set[str]
    ends: set[str | None]
    """The names of the float tensors before and after it."""
    directions: Array | None
    """A sample of its filters, each of length 1. Folding a norm into them changes only their signs."""


def pairs_of(exact: Inference, quantised: Inference) -> tuple[list[LayerPair], list[str]]:
    """The pairs in the deploy model's order, and a sentence for each quantised node that has none."""
    if any(node.op_type == "AscendQuant" for node in exact.model.graph):
        raise InputError(
            "the float model has AscendQuant nodes; give it first, and the deploy model second"
        )
    nodes = [node for node in all_nodes(quantised.model.graph) if is_integer_layer(node)]
    chains = {
        node: chain
        for node in nodes
        if node.graph is quantised.model.graph and (chain := chain_of(node))
    }
    chains |= _with_float_weights(quantised)
    if not (nodes := list(dict.fromkeys([*nodes, *chains]))):
        raise InputError("the second model has no quantised layer; give the float model first")
    free: dict[object, list[_Layer]] = defaultdict(list)
    ours, theirs = Constants(exact), Constants(quantised)
    for layer in (_layer(exact, ours, x) for x in exact.model.graph if x.op_type in LAYERS):
        free[layer.form].append(layer)
    # The layers that were left in float claim their partners too, so that no other takes those.
    layers = [
        _layer(quantised, theirs, node, chains.get(node))
        for node in quantised.model.graph
        if node.op_type in LAYERS and (node in chains or not is_integer_layer(node))
    ]
    partners = _matched(layers, free)
    pairs = [
        _pair(exact, partners[node], quantised, chain)
        for node, chain in chains.items()
        if node in partners
    ]
    if not pairs:
        raise InputError(
            "no quantised layer has its like in the float model; was it made from another?"
        )
    alone = "the float model has no layer of its name or weights"
    apart = "it is in a subgraph, or has no AscendDequant"
    left = [(node, alone if node in chains else apart) for node in nodes if node not in partners]
    others = all_nodes(quantised.model.graph)
    left += [(node, _UNMEASURED[node.op_type]) for node in others if node.op_type in _UNMEASURED]
    return pairs, [f"'{label(node)}' ({node.op_type}): {reason}" for node, reason in left]


def _with_float_weights(inference: Inference) -> dict[ir.Node, Chain]:
    """The quantised layers that have no deploy form. Each starts where its input is rounded in the run, if it is."""
    names, chains = record_of(inference.model).float_layers, {}
    for node in inference.model.graph:
        is_listed = not names.keys().isdisjoint((label(node), label(ancestor(node))))
        if node.op_type in LAYERS and is_listed and layer_weights(inference, node) is not None:
            back = made_by(node.inputs[0], "DequantizeLinear")
            quantiser = made_by(back.inputs[0], "DynamicQuantizeLinear") if back else None
            chains[node] = Chain([quantiser, back, node] if back and quantiser else [node], node)
    return chains


def _layer(
    inference: Inference, constants: Constants, node: ir.Node, chain: Chain | None = None
) -> _Layer:
    if (weights := layer_weights(inference, node)) is None:
        weights = constants.of(input_of(node, 1))  # As a weight norm computes them.
    texts = [
        label(node),
        *(value.name or "" for value in (*node.inputs[1:2], node.outputs[0]) if value),
    ]
    names = {
        _EXPORTED.sub("", _ADDED.sub("", text)).replace("/", ".") for text in texts[not node.name :]
    }
    first, last = (chain.nodes[0], chain.nodes[-1]) if chain else (node, node)
    results = (each.outputs[0] for each in (last, *_tail(inference, last)))
    ends = {value.name for value in (*first.inputs[:1], *results) if value}
    kind = "product" if node.op_type in ("Gemm", "MatMul") else node.op_type
    if weights is None:
        form = (kind, str(node.attributes.get_ints("kernel_shape")))
        return _Layer(node, form, names, ends, None)
    rows = filters(node, weights)
    sample = rows[:: max(len(rows) // _ROWS, 1), :: max(rows.shape[1] // _COLUMNS, 1)]
    lengths = np.linalg.norm(sample := sample.astype(np.float64), axis=1, keepdims=True)
    directions = sample / np.where(lengths > 0, lengths, 1)
    return _Layer(node, (kind, *rows.shape), names, ends, directions)


def _likeness(a: _Layer, b: _Layer) -> float:
    """How alike two layers' filters are, without those of zeros. Layers without weights are alike."""
    if a.directions is None or b.directions is None:
        return 1.0
    alive = a.directions.any(1) & b.directions.any(1)
    return float(np.abs((a.directions * b.directions).sum(1))[alive].mean()) if alive.any() else 0.0


def _in_common(a: _Layer, b: _Layer) -> int:
    """What tells apart layers that share their weights."""
    return len(a.names & b.names) + len(a.ends & b.ends)


def _matched(layers: list[_Layer], free: dict[object, list[_Layer]]) -> dict[ir.Node, ir.Node]:
    """Pairs layers by name, then by weights, and then by order where both sides have as many of a form."""
    partners: dict[ir.Node, _Layer] = {}

    def take(layer: _Layer, partner: _Layer) -> None:
        partners[layer.node] = partner
        free[layer.form] = [each for each in free[layer.form] if each is not partner]

    def by_weights(layer: _Layer) -> _Layer | None:
        if layer.directions is None:
            return None
        best = max(
            free[layer.form],
            key=lambda each: (round(_likeness(layer, each), 6), _in_common(layer, each)),
            default=None,
        )
        return best if best and _likeness(layer, best) > _ALIKE else None

    for layer in layers:
        named = [each for each in free[layer.form] if each.names & layer.names]
        # An exporter's running numbers may name another layer in the other file.
        if (partner := max(named, key=partial(_in_common, layer), default=None)) and (
            _likeness(layer, partner) > _ALIKE or not by_weights(layer)
        ):
            take(layer, partner)
    for layer in (each for each in layers if each.node not in partners):
        if partner := by_weights(layer):
            take(layer, partner)
    for layer in (each for each in layers if each.node not in partners):
        rest = [each for each in layers if each.form == layer.form and each.node not in partners]
        if len(rest) == len(free[layer.form]):
            take(layer, free[layer.form][0])
    weighed = [
        _likeness(x, partners[x.node])
        for x in layers
        if x.node in partners and x.directions is not None and is_integer_layer(x.node)
    ]
    if weighed and np.median(weighed) < _UNLIKE:
        raise InputError(
            "the deploy model's weights are not those of the float model; was it made from another?"
        )
    return {node: partner.node for node, partner in partners.items()}


def _pair(exact: Inference, layer: ir.Node, quantised: Inference, chain: Chain) -> LayerPair:
    before = [layer]
    for _ in (each for each in chain.nodes if each.op_type == "Pad"):
        if (x := before[0].inputs[0]) and (pad := x.producer()) and pad.op_type == "Pad":
            before.insert(0, pad)
    after = _tail(exact, layer)
    if (end := quantised.checked.get(chain.nodes[-1])) and getattr(end.op, "relu_flag", False):
        last = [layer, *after][-1]
        after += [each for each in last.outputs[0].consumers() if each.op_type == "Relu"][:1]
        after += _tail(exact, [layer, *after][-1])
    tail = _tail(quantised, chain.nodes[-1])
    for node in reversed(_behind_rounding(quantised, [chain.nodes[-1], *tail][-1])):
        if after and after[-1].op_type == node.op_type:
            after.pop()
    sources = {chain.nodes[0]: before[0].inputs[0]}
    # In a product of two activations, the second has a quantiser of its own.
    if layer.inputs[1:] and stored_array(exact, layer.inputs[1]) is None:
        second = x.producer() if (x := chain.layer.inputs[1]) else None
        if second and second.op_type == "AscendQuant":
            sources[second] = layer.inputs[1]
    nodes = [*sources, *chain.nodes[1:], *tail]
    return LayerPair(layer, before + after, chain, nodes, {q: x for q, x in sources.items() if x})


def _tail(inference: Inference, node: ir.Node) -> list[ir.Node]:
    """The bias, the scale and the norm after a layer, which a quantiser may or may not have folded into it."""
    readers = node.outputs[0].consumers()
    if len(readers) != 1 or node.outputs[0].is_graph_output() or definition_of(after := readers[0]):
        return []
    others = [stored_array(inference, x) for x in after.inputs if x is not node.outputs[0]]
    by_channel = all(x is not None and x.size == max(x.shape, default=1) for x in others)
    foldable = after.op_type in _IDLE or (after.op_type in _AFFINE and others and by_channel)
    return [after, *_tail(inference, after)] if foldable else []


def _behind_rounding(inference: Inference, node: ir.Node) -> list[ir.Node]:
    """The rest of a tail, if the layer's result is rounded first. ONNX Runtime adds a MatMul's bias there."""
    for op_type in ("AscendQuant", "AscendAntiQuant"):
        if [each.op_type for each in node.successors()] != [op_type]:
            return []
        (node,) = node.successors()
    tail = _tail(inference, node)
    return [*tail, *_behind_rounding(inference, tail[-1])] if tail else []
