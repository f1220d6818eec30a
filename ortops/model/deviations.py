"""Standard nodes that ONNX Runtime computes otherwise than the standard says.

Whatever rewrites a model respells them, so that ONNX Runtime gives the standard's result.
"""

from typing import Any

import onnx_ir as ir

from ortops.model.graph import definition_of
from ortops.model.window import WindowAttributes

FILTER_PLACES = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
"""Which input of a convolution has its filters."""
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DEVIATING = ("AveragePool", "LpPool", "MaxPool", "Resize", *FILTER_PLACES, *GATES)
ACTIVATION_DEFAULTS: dict[str, tuple[float, ...]] = {
    "affine": (1.0, 0.0), "elu": (1.0,), "hardsigmoid": (0.2, 0.5), "leakyrelu": (0.01,),
    "scaledtanh": (1.0, 1.0), "thresholdedrelu": (1.0,),
}  # fmt: skip
"""The alpha and the beta of those activations of a recurrent layer that take any."""
_DEFAULTING_TO_0 = {"affine", "scaledtanh", "thresholdedrelu"}
_KEEP_SHAPE = ("Cast", "DequantizeLinear", "Identity", "QuantizeLinear")


def deviation(node: ir.Node) -> str:
    """What ONNX Runtime does wrong at this node. Empty for nearly all nodes."""
    if node.domain or node.op_type not in DEVIATING or definition_of(node):
        return ""
    if node.op_type == "Resize":
        keeps_ratio = _text(node, "keep_aspect_ratio_policy").startswith("not_")
        if keeps_ratio and any(node.inputs[3:]) and any(n < 0 for n in _listed(node, "axes")):
            return "with keep_aspect_ratio_policy, it does not resize an axis counted from the end"
    elif node.op_type in GATES:
        if not _DEFAULTING_TO_0.isdisjoint(_activations(node)) and filled_parameters(node):
            return "it takes 0 for an activation's alpha or beta that is left out"
    elif _text(node, "auto_pad").startswith("SAME"):
        kernel = _listed(node, "kernel_shape") or _filter_shape(node)
        window = WindowAttributes(lambda name: _listed(node, name), kernel)
        if window.is_dilated and node.op_type in FILTER_PLACES:
            return "it refuses a dilated SAME convolution"
        if window.is_dilated:
            return "it pads a dilated SAME pool as if it were not dilated"
        if any(step > span + 1 for step, span in zip(window.strides, window.spans, strict=False)):
            return "where SAME windows leave elements over, it may skip some at the start"
    return ""


def may_deviate(node: ir.Node) -> bool:
    """The same for a node of a local function, whose caller may give its attributes."""
    is_open = any(each.is_ref() for each in node.attributes.values())
    return bool(deviation(node)) or (is_open and node.op_type in DEVIATING)


def filled_parameters(node: ir.Node) -> dict[str, list[float]]:
    """The lists of alphas and of betas that are too short for a recurrent layer, with the defaults added."""
    taken, filled = [ACTIVATION_DEFAULTS.get(each, ()) for each in _activations(node)], {}
    for place, name in enumerate(("activation_alpha", "activation_beta")):
        given = _listed(node, name, ir.AttributeType.FLOATS)
        if lacking := [each[place] for each in taken if place < len(each)][len(given) :]:
            filled[name] = given + lacking
    return filled


def _activations(node: ir.Node) -> list[str]:
    return [each.lower() for each in _listed(node, "activations", ir.AttributeType.STRINGS)]


def _filter_shape(node: ir.Node) -> list[int]:
    # An extent that the model does not state counts as 1, at which a stride leaves most over.
    weights = next(iter(node.inputs[FILTER_PLACES.get(node.op_type, 1) :]), None)
    while weights and (maker := weights.producer()) and maker.op_type in _KEEP_SHAPE:
        weights = next(iter(maker.inputs), None)
    shape = (weights.const_value or weights).shape if weights else None
    if shape is None:
        return [1] * len(_listed(node, "strides"))
    return [n if isinstance(n, int) else 1 for n in list(shape)[2:]]


def _text(node: ir.Node, name: str) -> str:
    found = node.attributes.get(name)
    return found.value if found and isinstance(found.value, str) else ""


def _listed(node: ir.Node, name: str, kind: ir.AttributeType = ir.AttributeType.INTS) -> list[Any]:
    found = node.attributes.get(name)
    return list(found.value or ()) if found and found.type == kind else []
