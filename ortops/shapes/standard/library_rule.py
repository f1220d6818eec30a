"""onnx-shape-inference, applied to one node."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
import onnx_shape_inference as library
import sympy

from ortops.definition.dims import Dim, known
from ortops.definition.tensor_type import TensorType
from ortops.shapes.protos import MAX_READ, Spellings, Types

library.registry.collect()


def apply_library_rule(
    node: ir.Node, opset: int, attributes: Mapping[str, ir.Attr], inputs: Types
) -> Types:
    """What the library finds, if anything. Faults are left for onnx's rule to report."""
    rule = library.registry.get(node.domain, node.op_type, version=opset)
    tensors = [each for each in inputs if each is None or isinstance(each, TensorType)]
    if rule is None or len(tensors) < len(inputs):
        return []
    context, spellings = library.ShapeInferenceContext({"": opset, node.domain: opset}), Spellings()

    def spelt(dims: Sequence[Dim]) -> list[int | ir.SymbolicDim]:
        return [dim if known(dim) else ir.SymbolicDim(spellings.name(dim)) for dim in dims]

    def stand_in(given: TensorType) -> ir.Value:
        shape = None if given.shape is None else ir.Shape(spelt(given.shape))
        value = ir.Value(name="input", type=ir.TensorType(given.dtype), shape=shape)
        # The library reads whole constants, and renames them.
        if given.constant is not None and given.constant.size <= MAX_READ:
            value.const_value = ir.Tensor(np.array(given.constant.numpy()))
        elif given.values is not None and not given.dtype.is_floating_point():
            context.set_symbolic_value(value, spelt(given.values))
        return value

    def read(dim: int | ir.SymbolicDim) -> Dim:
        if isinstance(dim, int):
            return dim
        parsed = _parse(dim.value or "unnamed")
        return parsed.xreplace({each: spellings.dim(each.name) for each in parsed.free_symbols})

    try:
        values = [stand_in(each) if each else None for each in tensors]
        alone = ir.Node(
            node.domain, node.op_type, values, attributes, num_outputs=len(node.outputs)
        )
        rule(context, alone)
    except Exception:  # Its rules assume valid nodes, and fail in many ways on others.
        return []
    return [
        TensorType(each.dtype, None if each.shape is None else list(map(read, each.shape)))
        if each.dtype and isinstance(each.type, ir.TensorType)
        else None
        for each in alone.outputs
    ]


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> sympy.Expr:
    """The text holds only names made by Spellings or by the library, never one from a file."""
    return sympy.sympify(text)
