"""Which integer tensors of a model can hold no negative number."""

from collections.abc import Sequence

import onnx_ir as ir
import sympy

from ortops.definition.dtypes import INDICES
from ortops.definition.nesting import subgraphs
from ortops.definition.tensor_type import TensorType
from ortops.shapes.inference import Inference

_MAX_READ = 2**20
_ALWAYS = ("Abs", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Relu", "Shape", "Size")
_LIKE_THE_FIRST = (
    "CumSum", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "ReduceMax",
    "ReduceMin", "ReduceProd", "ReduceSum", "Reshape", "Slice", "Split", "Squeeze", "Tile",
    "Transpose", "Unsqueeze",
)  # fmt: skip
_LIKE_ALL = ("Add", "Concat", "Div", "Min", "Mul", "Range")


class Signs:
    """Sums and products are taken not to overflow."""

    def __init__(self, inference: Inference) -> None:
        self._types, self._derived = inference.types, set[ir.Value]()
        for node in inference.model.graph.all_nodes():
            if node.domain or not inference.is_sound(node):
                continue
            if node.op_type == "TopK":
                self._derived.update(node.outputs[1:])
            elif node.op_type == "Loop":
                self._derived.update(body.inputs[0] for body in subgraphs(node) if body.inputs)
            elif self._follows(node):
                self._derived.update(node.outputs)

    def nonnegative(self, value: ir.Value | None) -> bool:
        if value is None or not isinstance(x := self._types.get(value), TensorType):
            return False
        if value in self._derived or x.dtype.name.startswith(("UINT", "BOOL")):
            return True
        if x.values is not None:
            return all(sympy.sympify(each).is_nonnegative for each in x.values)
        readable = x.constant is not None and x.dtype.is_integer() and x.size <= _MAX_READ
        return bool(readable and x.constant and (x.constant.numpy() >= 0).all())

    def _follows(self, node: ir.Node) -> bool:
        name, inputs = node.op_type, node.inputs
        if name == "Cast":
            return node.attributes.get_int("to") in INDICES and self._all(inputs)
        if name == "Mod":
            return self._all(inputs[:1] if node.attributes.get_int("fmod") else inputs[1:])
        if name == "Max":
            return any(map(self.nonnegative, inputs))
        if name == "Where":
            return self._all(inputs[1:])
        return (
            name in _ALWAYS
            or (name in _LIKE_THE_FIRST and self._all(inputs[:1]))
            or (name in _LIKE_ALL and self._all(inputs))
        )

    def _all(self, values: Sequence[ir.Value | None]) -> bool:
        return all(map(self.nonnegative, values))
