"""Bounds on the values of int64 tensors, and the stretch of nodes that can work in int32."""

import math

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.chains import INT32_MAX
from ortops.cann.context import RuleContext
from ortops.cann.signs import COPYING
from ortops.cann.speed.stretch import Ports, Stretch, reached
from ortops.definition import Array, Builder, Dim, Value
from ortops.model.graph import input_of

_EXACT = 2**24
"""Kernels may compute int32 in float32."""
_SELECTING = ("Abs", "Neg", "ReduceMax", "ReduceMin", "TopK")
_INDEXING = ("ArgMax", "ArgMin", "NonZero")
# The places of the inputs that hold data. The first output does too, unless it holds indices.
_DATA: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys((*COPYING, *_SELECTING, *_INDEXING, "CumSum", "ReduceSum"), (0,)),
    **dict.fromkeys(("Add", "Clip", "Concat", "Div", "Max", "Min", "Mod", "Mul", "Pow", "Sub"), None),
    "Pad": (0, 2), "ScatterElements": (0, 2), "ScatterND": (0, 2), "Where": (1, 2),
}  # fmt: skip


def _data(node: ir.Node) -> list[ir.Value]:
    places = _DATA[node.op_type]
    return [x for at, x in enumerate(node.inputs) if x and (places is None or at in places)]


class Magnitudes:
    """A bound on the magnitude of each integer tensor. An axis has fewer than 2^31 elements."""

    def __init__(self, context: RuleContext) -> None:
        self._context, self._bounds = context, dict[ir.Value, float]()
        for node in context.nodes:
            for place, y in enumerate(node.outputs):
                if context.inference.dtype(y) == DataType.INT64 and y not in context.constants:
                    is_plain = not node.domain and context.inference.is_sound(node)
                    self._bounds[y] = self._derived(node, place) if is_plain else math.inf

    def of(self, value: ir.Value | None) -> float:
        context = self._context
        if (dtype := context.inference.dtype(value)) == DataType.BOOL:
            return 1
        if value is None or not dtype.is_integer():
            return math.inf
        if (array := context.constants.of(value)) is not None:
            return max(-float(array.min(initial=0)), float(array.max(initial=0)))
        # The least int32 has no opposite, but it fits.
        return float(self._bounds.get(value, dtype.max + (dtype.bitwidth < 32)))

    def _longest(self, *extents: Dim) -> float:
        return min(max(map(self._context.extents.greatest, extents), default=0), INT32_MAX)

    def _derived(self, node: ir.Node, place: int) -> float:
        name, first = node.op_type, input_of(node)
        shape = self._context.inference.shape(first)
        if name in _INDEXING or name == "Shape" or (name, place) == ("TopK", 1):
            return INT32_MAX if shape is None else self._longest(*shape)
        if name == "ConstantOfShape":
            return abs(fill.numpy().item()) if (fill := node.attributes.get_tensor("value")) else 0
        if name in ("Cast", "Range"):
            return max(map(self.of, node.inputs[:2]))
        if name not in _DATA or node.attributes.get_string("reduction", "none") != "none":
            return math.inf
        bounds = list(map(self.of, _data(node)))
        match name:
            case "Add" | "Sub":
                return sum(bounds)
            case "Mul":
                return math.prod(bounds) if all(bounds) else 0
            case "Div":
                return bounds[0]
            case "Mod":
                return bounds[1]
            case "Pow":
                return bounds[0] ** bounds[1] if bounds[0] < _EXACT and bounds[1] < 32 else math.inf
            case "Clip" if len(bounds) == 3:
                return max(bounds[1:])
            case "CumSum" | "ReduceSum" if shape is not None:
                lengths = list(map(self._longest, shape))
                return bounds[0] * (max(lengths) if name == "CumSum" else math.prod(lengths))
            case "CumSum" | "ReduceSum":
                return math.inf
        return max(bounds)


class InInt32(Stretch):
    """Those of the `slow` int64 nodes that int32 brings to the AI Core, and the nodes between them."""

    def __init__(self, context: RuleContext, slow: list[ir.Node]) -> None:
        self.context, self._magnitudes = context, Magnitudes(context)
        self.seeds = [node for node in slow if not self.obstacle(node)]

        def passes(node: ir.Node) -> bool:
            return context.main_type(node) == DataType.INT64 and not self.obstacle(node)

        behind = reached(self.seeds, ir.Node.successors, passes)
        between = reached(self.seeds, ir.Node.predecessors, behind.__contains__)
        super().__init__(context, {node: self._ports_of(node) for node in (*self.seeds, *between)})

    def obstacle(self, node: ir.Node) -> str:
        """Why a node cannot work in int32, or ""."""
        context, name = self.context, node.op_type
        if name not in _DATA or context.placed(node, DataType.INT32)[1] != "AI Core":
            return "the AI Core has no kernel for int32 either"
        ports, data = self._ports_of(node), _data(node)
        if {context.inference.dtype(x) for x in data} != {DataType.INT64} or (
            name == "Pow" and context.opset < 12
        ):
            return "its inputs are not all of int64"
        if name == "Div" and not all(map(context.signs.nonnegative, data)):
            return "the chip divides negative int32 otherwise"
        limit = INT32_MAX if name in (*COPYING, "Concat", "Pad") else _EXACT
        tensors = (*data, *(node.outputs[at] for at in ports.outputs))
        if max(map(self._magnitudes.of, tensors)) > limit:
            return "its values may not fit int32; feed int32, or give ranges with --input_shape"
        return ""

    def _ports_of(self, node: ir.Node) -> Ports:
        inputs = _DATA[node.op_type] or range(len(node.inputs))
        count = len(node.outputs) if node.op_type == "Split" else node.op_type not in _INDEXING
        return Ports(inputs, range(count))

    def source(self, x: ir.Value) -> ir.Value:
        maker = x.producer()
        before = maker.inputs[0] if maker and maker.op_type == "Cast" else None
        is_narrow = self.context.inference.dtype(before) in (DataType.BOOL, DataType.INT32)
        return before if before and is_narrow else x

    def fold(self, x: Array) -> Array:
        return x.astype(np.int32)

    def enter(self, g: Builder, x: Value) -> Value:
        return g.cast(x, DataType.INT32)

    def leave(self, g: Builder, y: Value) -> Value:
        return g.Cast(y, to=DataType.INT64)
