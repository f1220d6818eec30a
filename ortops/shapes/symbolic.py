"""Inference in which symbols survive as expressions. It serves reports, never a decomposition."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir
import sympy

from ortops.definition.dims import Requirement, collect_requirements, known
from ortops.definition.standard import standard_schema
from ortops.definition.tensor_type import TensorType
from ortops.model.nodes import definition_of
from ortops.shapes.inference import Inference, Types
from ortops.shapes.library_rule import apply_library_rule
from ortops.shapes.protos import Type, declared_type
from ortops.shapes.standard_rules import RULES, Shape, apply_own_rule, filled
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
            with collect_requirements() as requirements:
                shapes = apply_own_rule(node, schema, attributes, tensors)
            self._standard_requirements[node] = list(requirements.values())
        elif _has_new_symbols(outputs, tensors):
            found = apply_library_rule(node, opset, attributes, tensors)
            # The library may know less than onnx does, and is not trusted with ranks.
            shapes = [
                [b if not known(a) else None for a, b in zip(old.shape, new.shape, strict=True)]
                if isinstance(old, TensorType)
                and new
                and old.shape
                and new.shape
                and old.rank == new.rank
                else None
                for old, new in zip(outputs, found, strict=False)
            ]
        else:
            return outputs
        outputs[: len(shapes)] = map(filled, outputs, shapes)
        return with_values(node, attributes, inputs, outputs)

    def _fed_type(self, value: ir.Value) -> Type | None:
        """A report takes the model at its word that axes of one name are equal."""
        return declared_type(value)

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
