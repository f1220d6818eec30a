"""Matches the layers of dynamic int8, whose input is quantised in the run."""

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.context import RuleContext
from ortops.cann.int8.writing import ToFloat
from ortops.cann.kernels.matching import read_only_by
from ortops.model.graph import input_of, made_by, made_from
from ortops.rewrite.patterns import Change

_REARRANGING = ("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def leads_to_a_layer(context: RuleContext, node: ir.Node) -> bool:
    """Whether it only rearranges the input of an integer layer with constant weights."""
    return node.op_type in _REARRANGING and any(
        (each.op_type.endswith("Integer") and input_of(each, 1) in context.constants)
        or leads_to_a_layer(context, each)
        for each, place in node.outputs[0].uses()
        if place == 0
    )


def _factors(value: ir.Value | None) -> list[ir.Value | None]:
    product = made_by(value, "Mul")
    return [x for each in product.inputs for x in _factors(each)] if product else [value]


def _measures(value: ir.Value | None, place: int, x: ir.Value) -> bool:
    """Whether it is that output of a DynamicQuantizeLinear of the elements of `x`, in any order."""
    node = made_by(value, "DynamicQuantizeLinear")
    if node is None or value is None or value.index() != place:
        return False
    return made_from(node.inputs[0], *_REARRANGING) is made_from(x, *_REARRANGING)


def as_float_layer(context: RuleContext, layer: ir.Node) -> Change | None:
    """Matches a dynamic int8 layer.

    It runs from DynamicQuantizeLinear through an integer layer and a Cast to the products with both
    scales.
    """
    q, stored, zero, weight_zero = (*layer.inputs, None, None)[:4]
    quantiser, last = made_by(q, "DynamicQuantizeLinear"), read_only_by(layer, "Cast")
    weights = context.constants.of(stored)
    middle = context.constants.of(weight_zero) if weight_zero else np.zeros(())
    if not (quantiser and last and (x := quantiser.inputs[0])) or weights is None or middle is None:
        return None
    is_conv, steps, uses = layer.op_type == "ConvInteger", np.ones(()), 0
    by_channel = (len(weights), *[1] * (weights.ndim - 2)) if is_conv else weights.shape[-1:]
    while reader := read_only_by(last, "Mul"):
        others = _factors(reader.inputs[reader.inputs[0] is last.outputs[0]])
        arrays = [context.constants.of(each) for each in others if not _measures(each, 1, x)]
        fitting = [
            a
            for a in arrays
            if a is not None
            and (a.size == 1 or a.shape[-len(by_channel) :] == by_channel)
            and a.size <= by_channel[0]
        ]
        old, new = (context.inference.shape(each.outputs[0]) for each in (last, reader))
        if len(fitting) < len(arrays) or new != old:
            break
        last, uses = reader, uses + len(others) - len(arrays)
        steps = steps * np.prod(np.broadcast_arrays(1.0, *(a.ravel() for a in fitting)), 0)
    dtypes = set(map(context.inference.dtype, (x, last.outputs[0])))
    if uses != 1 or not _measures(zero, 2, x):
        return None
    if dtypes != {DataType.FLOAT} or middle.ndim > 1 or weights.ndim < 2:
        return None
    shape = (-1, *[1] * (weights.ndim - 1)) if is_conv else (-1,)
    real = (weights - middle.astype(np.float32).reshape(shape)) * np.float32(steps).reshape(shape)
    return ToFloat(last, layer, quantiser, {"weight": real})
