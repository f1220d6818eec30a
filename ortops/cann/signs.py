"""Which integer tensors of a model can hold no negative number, and which are made to hold one."""

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from ortops.definition import known
from ortops.definition.dims import never_below
from ortops.definition.dtypes import INDICES
from ortops.definition.nesting import all_nodes, subgraphs
from ortops.model.graph import input_of, made_by, made_from
from ortops.runtime.stepping.constants import Constants
from ortops.shapes.inference import Inference
from ortops.shapes.standard.values import mostly_negative

_MAX_READ = 2**20
_ALWAYS = ("Abs", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Relu", "Shape", "Size")
COPYING = (
    "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Slice",
    "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze",
)  # fmt: skip
"""Their results hold nothing but elements of their first input."""
_LIKE_THE_FIRST = (*COPYING, "CumSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum")
_LIKE_ALL = ("Add", "Concat", "Div", "Min", "Mul", "Range")


class Signs:
    """What is known of the signs of integer tensors. Sums and products are taken not to overflow."""

    def __init__(self, inference: Inference, constants: Constants) -> None:
        self._constants = constants
        self._tensor, self._derived = inference.tensor, set[ir.Value]()
        for node in all_nodes(inference.model.graph):
            if node.domain or not inference.is_sound(node):
                continue
            if node.op_type == "TopK":
                self._derived.update(node.outputs[1:])
            elif node.op_type == "Loop":
                self._derived.update(body.inputs[0] for body in subgraphs(node) if body.inputs)
            elif self._follows(node):
                self._derived.update(node.outputs)

    def nonnegative(self, value: ir.Value | None) -> bool:
        if (x := self._tensor(value)) is None:
            return False
        if value in self._derived or x.dtype.name.startswith(("UINT", "BOOL")):
            return True
        if x.values is not None:
            return all(never_below(each, 0) for each in x.values)
        readable = x.constant is not None and x.dtype.is_integer() and x.size <= _MAX_READ
        return bool(readable and x.constant and (x.constant.numpy() >= 0).all())

    def negative(self, value: ir.Value | None) -> bool:
        """Whether the model itself may put a negative number there. One that an input brings is unknown."""
        pending, seen = [value], set[ir.Value]()
        while pending:
            if (value := pending.pop()) is None or value in seen or self.nonnegative(value):
                continue
            seen.add(value)
            found, node = self._tensor(value), value.producer()
            if (array := self._constants.of(value)) is not None:
                if array.dtype.kind in "if" and (array < 0).any():
                    return True
            elif found and found.values is not None:
                if any(each < 0 if known(each) else mostly_negative(each) for each in found.values):
                    return True
            elif node is not None and not node.domain:
                if self._makes_negative(node):
                    return True
                pending += self._passed_on(value, node)
        return False

    def _makes_negative(self, node: ir.Node) -> bool:
        if node.op_type == "ConstantOfShape" and (fill := node.attributes.get_tensor("value")):
            return bool((fill.numpy() < 0).any())
        return node.op_type in ("Neg", "Sub") and self._all(node.inputs)

    def _passed_on(self, value: ir.Value, node: ir.Node) -> Sequence[ir.Value | None]:
        """The values that can hand a negative number on to this one."""
        match node.op_type:
            case "Where":
                return [x for x in node.inputs[1:] if not _is_tested(x, node.inputs[0])]
            case "If":
                return [body.outputs[node.outputs.index(value)] for body in subgraphs(node)]
            case "Range":  # One that counts down to 0 has the limit -1.
                limit = self._constants.of(node.inputs[1]) if node.inputs[1] else None
                return node.inputs[: 1 if limit is not None and (limit >= -1).all() else 2]
            case "Add" if settings := _wrap_settings(node):
                return settings
            case "Pad" | "ScatterElements" | "ScatterND":
                return node.inputs[:3:2]
            case name if name in _LIKE_ALL:
                return node.inputs
        return node.inputs[:1] if node.op_type in (*COPYING, "Cast", "Sub") else ()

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


def _is_tested(value: ir.Value | None, condition: ir.Value | None) -> bool:
    """Whether the condition looks at the value or at its summand, as that of a wrap does."""
    test, maker = condition and condition.producer(), value and value.producer()
    summands = maker.inputs if maker and maker.op_type == "Add" else ()
    return bool(test and any(x in test.inputs for x in (value, *summands)))


def _wrap_settings(add: ir.Node) -> list[ir.Value | None]:
    """The bound and the length of `i + (i < bound) * length`, with or without casts. Empty for another sum.

    It is taken to wrap all negative numbers, unless one of these two is negative.
    """
    summands = [made_from(x, "Cast") for x in add.inputs]
    for product in filter(None, (made_by(x, "Mul") for x in add.inputs)):
        for mask, length in itertools.permutations(product.inputs, 2):
            test = made_by(made_from(mask, "Cast"), "Less")
            if test and made_from(test.inputs[0], "Cast") in summands:
                return [input_of(test, 1), length]
    return []
