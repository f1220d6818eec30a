"""Inference in which symbols survive as expressions. It serves reports, never a decomposition."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir
import sympy
from onnx.defs import OpSchema

from ortops.definition.dims import Dim, Requirement, collect_requirements, known
from ortops.definition.standard import standard_schema
from ortops.definition.tensor_type import TensorType
from ortops.errors import OrtOpsError
from ortops.model.nodes import definition_of
from ortops.shapes.inference import Inference, Types
from ortops.shapes.library_rule import apply_library_rule
from ortops.shapes.protos import Type, declared_type
from ortops.shapes.standard_rules import RULES, Call, Shape
from ortops.shapes.values import with_values


class SymbolicInference(Inference):
    """onnx's rule finds types, ranks and faults. Further rules fill in the extents it leaves open."""

    def __init__(self, model: ir.Model) -> None:
        self._standard_requirements: dict[ir.Node, list[Requirement]] = {}
        super().__init__(model)

    def requirements(self, node: ir.Node) -> list[Requirement]:
        if node in self.checked:
            return self.checked[node].requirements
        return self._standard_requirements.get(node, [])

    def _infer_standard(
        self, node: ir.Node, opset: int, attributes: Mapping[str, ir.Attr], inputs: Types
    ) -> Types:
        self._standard_requirements.pop(node, None)
        outputs = list(super()._infer_standard(node, opset, attributes, inputs))
        tensors = [each for each in inputs if each is None or isinstance(each, TensorType)]
        schema = standard_schema(node.op_type, opset, node.domain)
        if len(tensors) < len(inputs):
            return outputs
        if schema is None or not any(outputs):
            return apply_library_rule(node, opset, attributes, tensors)
        shapes: Sequence[Shape | None]
        if not node.domain and node.op_type in RULES:
            shapes = self._own_rule(node, schema, attributes, tensors)
        elif _has_new_symbols(outputs, tensors):
            found = apply_library_rule(node, opset, attributes, tensors)
            shapes = [each.shape if each else None for each in found]
        else:
            return outputs
        outputs[: len(shapes)] = map(_filled, outputs, shapes)
        return with_values(node, attributes, inputs, outputs)

    def _own_rule(
        self,
        node: ir.Node,
        schema: OpSchema,
        attributes: Mapping[str, ir.Attr],
        inputs: list[TensorType | None],
    ) -> Sequence[Shape]:
        present = [each for each in inputs if each]
        if any(each.shape is None for each in present):
            return []
        named = {
            formal.name: each for formal, each in zip(schema.inputs, inputs, strict=False) if each
        }
        settings = {name: attribute.value for name, attribute in attributes.items()}
        with collect_requirements() as requirements:
            try:
                shapes = RULES[node.op_type](
                    Call(node.op_type, settings, named, present, len(node.outputs))
                )
            except (LookupError, ValueError, TypeError, ZeroDivisionError) as error:
                given = ", ".join(map(repr, present))
                raise OrtOpsError(
                    f"its attributes {settings} do not fit its inputs {given}"
                ) from error
        self._standard_requirements[node] = list(requirements.values())
        return shapes

    def _fallback(self, value: ir.Value) -> Type | None:
        """For an operator that nobody has a rule for, the file is the only witness."""
        node = value.producer()
        if node is None or definition_of(node) or node in self.faults:
            return super()._fallback(value)
        known_to_onnx = standard_schema(node.op_type, 2**31, node.domain)
        return super()._fallback(value) if known_to_onnx else declared_type(value)


def _has_new_symbols(outputs: Types, inputs: Sequence[TensorType | None]) -> bool:
    old = {dim for each in inputs if each for dim in each.shape or ()}
    return any(
        isinstance(dim, sympy.Dummy) and dim not in old
        for each in outputs
        if isinstance(each, TensorType)
        for dim in each.shape or ()
    )


def _filled(found: Type | None, shape: Shape | None) -> Type | None:
    if not isinstance(found, TensorType) or found.shape is None or shape is None:
        return found
    if len(shape) != len(found.shape):
        return found

    def better(old: Dim, new: Dim | None) -> Dim:
        return old if new is None or (known(old) and not known(new)) else new

    return TensorType(found.dtype, list(map(better, found.shape, shape)))
