"""Casts the operands whose type the standard refuses and ATC takes, as scripts of Huawei's model zoo write them."""

import functools

import onnx_ir as ir
from onnx_ir import DataType

from ortops.definition.dtypes import schema_type
from ortops.definition.schemas import standard_schema
from ortops.model.graph import definition_of, input_of, label, opset_of, stored
from ortops.model.metadata import descend, marks
from ortops.model.splice import Splicer, drop_if_constant
from ortops.model.tensors import reading

_BY_NAME = {schema_type(dtype): dtype for dtype in DataType}


def cast_operands(model: ir.Model, nodes: list[ir.Node]) -> None:
    """An int32 shape, axis or count becomes int64, and the value of a Pad gets the type of its data."""
    opset, splicer = model.opset_imports[""], functools.cache(lambda: Splicer(model))
    evident = EvidentTypes(opset)
    for node in (each for each in nodes if not each.domain):
        for place in _int64_places(node.op_type, opset):
            x = input_of(node, place)
            if x and evident.of(x) == DataType.INT32 and not definition_of(node):
                cast_input(splicer(), node, place, DataType.INT64)
        if node.op_type == "Pad" and (fill := evident.of(input_of(node, 2))):
            data = evident.of(node.inputs[0])
            if (
                data
                and data != fill
                and data.is_floating_point()
                and fill.is_floating_point()
                and not definition_of(node)
            ):
                cast_input(splicer(), node, 2, data)


def cast_input(splicer: Splicer, node: ir.Node, place: int, dtype: DataType) -> None:
    """Let the node read one input in another type, and note that."""
    x = node.inputs[place]
    assert x is not None
    new = ir.node("Cast", [x], {"to": dtype})
    if (tensor := stored(x)) is not None and not x.is_graph_input():
        with reading(tensor):
            new.replace_input_with(0, None)
            new = ir.node(
                "Constant", [], {"value": ir.Tensor(tensor.numpy().astype(dtype.numpy()))}
            )
    splicer.name(label(node), [new])
    descend(node, new)
    node.prepend(new)
    node.replace_input_with(place, new.outputs[0])
    drop_if_constant(x)
    marks(node).cast = (
        *marks(node).cast,
        f"input {place} ('{x.name}') must be {dtype.name.lower()}",
    )


@functools.cache
def _int64_places(op_type: str, opset: int) -> tuple[int, ...]:
    schema = standard_schema(op_type, opset)
    formals = enumerate(schema.inputs if schema else ())
    return tuple(place for place, formal in formals if formal.types == {"tensor(int64)"})


class EvidentTypes:
    """The element types that follow from the schemas alone. That is far quicker than an inference."""

    def __init__(self, opset: int) -> None:
        self._opset, self._known = opset, dict[ir.Value, DataType | None]()

    def of(self, value: ir.Value | None) -> DataType | None:
        passed = []
        found: ir.Value | DataType | None = value
        while isinstance(found, ir.Value):
            passed.append(found)
            found = self._known[found] if found in self._known else self._step(found)
        self._known.update(dict.fromkeys(passed, found))
        return found

    def _step(self, value: ir.Value) -> ir.Value | DataType | None:
        """The type, or a value that has the same."""
        if (tensor := stored(value)) is not None:
            return tensor.dtype
        if (node := value.producer()) is None:
            return value.dtype if isinstance(value.type, ir.TensorType) else None
        schema = (
            None
            if node.domain or definition_of(node)
            else standard_schema(node.op_type, opset_of(node, self._opset))
        )
        if schema is None or not schema.outputs:
            return None
        if (
            node.op_type == "Cast"
            and (to := node.attributes.get("to"))
            and to.type == ir.AttributeType.INT
        ):
            return next((each for each in DataType if each == to.value), None)
        result = schema.outputs[min(value.index() or 0, len(schema.outputs) - 1)]
        if len(result.types) == 1:
            return _BY_NAME.get(next(iter(result.types)))
        alike = (
            x
            for formal, x in zip(schema.inputs, node.inputs, strict=False)
            if formal.type_str == result.type_str and formal.is_homogeneous
        )
        return next(alike, None)
