"""Computes a few numbers from known ones, where following them in symbols would not be exact.

Exporters compute sizes in floats, as in `int(n ** 0.5)`, so ONNX Runtime itself must round them.
"""

from collections.abc import Mapping
from typing import TypeGuard

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType

from ortops.definition import TensorType, known
from ortops.definition.dtypes import INDICES
from ortops.model.ort_probe import probing_session
from ortops.shapes.one_node import one_node_model
from ortops.shapes.types import Types, small_constant

_MOST_ELEMENTS = 8
_TYPES = (*INDICES, DataType.BOOL, DataType.FLOAT, DataType.DOUBLE)
_SAFE = frozenset({
    "Add", "And", "Cast", "Ceil", "Clip", "Concat", "Equal", "Expand", "Floor", "Gather", "Greater",
    "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Log", "Max", "Min", "Mul", "Not", "OneHot",
    "Or", "Pow", "Reciprocal", "Reshape", "Round", "Sqrt", "Squeeze", "Sub", "Tile", "Unsqueeze",
    "Where",
})  # fmt: skip
_SAFE_IN_FLOATS = ("Div", "Mod")
"""An integer divided by 0 kills an old ONNX Runtime."""


def evaluated(
    node: ir.Node, attributes: Mapping[str, ir.Attr], inputs: Types, outputs: Types, opset: int
) -> Types:
    """`outputs`, with the result as a constant if it is small and all inputs are at hand."""
    if node.domain or len(outputs) != 1 or not _is_small(y := outputs[0]) or y.values is not None:
        return outputs
    is_float = y.dtype.is_floating_point()
    if not (node.op_type in _SAFE or (is_float and node.op_type in _SAFE_IN_FLOATS)):
        return outputs
    data = [small_constant(x) if _is_small(x) else None for x in inputs if x]
    if not data or data[0] is None or None in data:
        return outputs
    try:
        session = probing_session(one_node_model(node, attributes, inputs, {"": opset}))
        (result,) = session.run(None, {"in0": onnx.numpy_helper.to_array(data[0])})
    except Exception:  # Its errors share no base class. The run will report them.
        return outputs
    return [TensorType.of(result)] if np.isfinite(result).all() else outputs


def _is_small(x: object) -> TypeGuard[TensorType]:
    if not (isinstance(x, TensorType) and x.dtype in _TYPES and known(x.size)):
        return False
    return bool(0 < x.size <= _MOST_ELEMENTS)
