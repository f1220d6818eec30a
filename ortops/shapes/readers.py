"""The type that the readers of a value need."""

from collections.abc import Collection, Mapping

import onnx_ir as ir

from ortops.definition.standard import standard_schema
from ortops.definition.tensor_type import TensorType
from ortops.model.early import opset_of
from ortops.model.marks import marks
from ortops.model.nodes import definition_of
from ortops.shapes.protos import Type

_MAX_VISITED = 64


def needed_type(
    node: ir.Node,
    choices: Collection[ir.DataType],
    types: Mapping[ir.Value, Type | None],
    opset: int,
) -> ir.DataType | None:
    """Looks at the values that standard nodes tie to the first output. Quantisers omit its type."""

    def type_of(value: ir.Value | None) -> ir.DataType | None:
        found = types.get(value) if value else None
        dtype = found.dtype if isinstance(found, TensorType) else value.dtype if value else None
        maker = value and value.producer()
        if not dtype and maker and maker.op_type == "Constant" and "value" in maker.attributes:
            dtype = getattr(maker.attributes["value"].value, "dtype", None)
        return dtype if dtype in choices else None

    tied = list(node.outputs[:1])
    for value in tied:
        if value is not tied[0] and (dtype := type_of(value)):
            return dtype
        for reader, index in value.uses() if len(tied) < _MAX_VISITED else ():
            schema = (
                None
                if definition_of(reader)
                else standard_schema(reader.op_type, opset_of(reader, opset), reader.domain)
            )
            if schema and schema.inputs:
                variable = schema.inputs[min(index, len(schema.inputs) - 1)].type_str
                for values, formals in (
                    (reader.inputs, schema.inputs),
                    (reader.outputs, schema.outputs),
                ):
                    tied += [
                        other
                        for place, other in enumerate(values)
                        if other
                        and other not in tied
                        and formals[min(place, len(formals) - 1)].type_str == variable
                    ]
    # The float layer that this node ends gave the type that it took.
    like = type_of(marks(node).typed_like)
    return None if like == ir.DataType.FLOAT else like
