"""One walk over a model that gives each value a type. It collects faults and never stops at one.

Nothing that a file declares of an inner value's shape is believed: exporters write false shapes,
and a decomposition that built on one would be silently wrong.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir
import sympy

from ortops.definition import Dim, TensorType
from ortops.definition.dims import Requirement
from ortops.definition.nesting import subgraphs
from ortops.definition.schemas import standard_schema
from ortops.errors import InputError, NodeError, Unsupported
from ortops.model.graph import (
    constant_tensor,
    definition_of,
    is_early,
    label,
    opset_of,
    output_count,
)
from ortops.model.tensors import reading
from ortops.shapes import control_flow
from ortops.shapes.answers import Answer, needs_names, shared_answer, with_named_extents
from ortops.shapes.cache import Cache, attributes_key
from ortops.shapes.dialect import Checked, Read, apply_dialect_rule, needed_type, read_node
from ortops.shapes.standard.dispatch import apply_node_rule
from ortops.shapes.types import MAX_READ, InputAxis, Type, Types, declared_type, shapeless

UNTYPED = TensorType(ir.DataType.UNDEFINED)


class Scope(NamedTuple):
    """The opsets that nodes are read under, and the attributes of the call they run in."""

    opsets: Mapping[str, int]
    call: Mapping[str, ir.Attr]


class Inference:
    """The types of all values of a model, and the faults of its nodes.

    A `report` goes deeper: it keeps extents as expressions, and takes the model at its word that
    axes of one name are equal. A rewrite must hold for whatever ONNX Runtime lets in.

    In a `compiled` model, an input that has an initializer is a constant, and axes have no names.
    With the `cache` of an earlier walk, only what has changed since is worked out anew.
    """

    def __init__(
        self,
        model: ir.Model,
        inputs: Types = (),
        *,
        report: bool = False,
        compiled: bool = False,
        cache: Cache | None = None,
    ) -> None:
        self.model, self.report, self.cache = model, report, cache or Cache()
        # What an exporter declares may hold only at the sizes that it has traced.
        is_static = all(x.shape is not None and x.shape.is_static() for x in model.graph.inputs)
        self._trusts_file = report and (is_static or not compiled)
        self.types: dict[ir.Value, Type | None] = {}
        self.read: dict[ir.Node, Read] = {}
        self.checked: dict[ir.Node, Checked] = {}
        self.faults: dict[ir.Node, NodeError] = {}
        self.requirements: dict[ir.Node, Sequence[Requirement]] = {}
        self.disputed: dict[ir.Value, list[int]] = {}
        """Values whose extents onnx gets wrong: the true ones, and 0 where it is right."""
        self.bounds: dict[sympy.Symbol, tuple[Dim, Dim]] = {}
        """The least and greatest value of the symbols that stand for data-dependent extents."""
        # Below IR version 4 every initializer is listed as an input, yet none can be fed.
        inputs = inputs or self._input_types(fixed=compiled or model.ir_version < 4)
        self._visit(Scope(model.opset_imports, {}), model.graph, inputs)

    def tensor(self, value: ir.Value | None) -> TensorType | None:
        """The type of a value, if it is known to be a tensor."""
        found = self.types.get(value) if value else None
        return found if isinstance(found, TensorType) else None

    def dtype(self, value: ir.Value | None) -> ir.DataType:
        """The element type of a tensor, or else UNDEFINED."""
        return (self.tensor(value) or UNTYPED).dtype

    def shape(self, value: ir.Value | None) -> Sequence[Dim] | None:
        """The shape of a tensor whose rank is known."""
        return (self.tensor(value) or UNTYPED).shape

    def input_types(self, node: ir.Node) -> list[Type | None]:
        return [self.types.get(value) if value else None for value in node.inputs]

    def is_sound(self, node: ir.Node) -> bool:
        """Whether a shape rule has passed it."""
        return node not in self.faults and all(self.types.get(x) for x in node.inputs if x)

    def raise_first_fault(self) -> None:
        """Raise the first fault, but for a standard node's in a branch, which may never run at those shapes."""
        for node, fault in self.faults.items():
            if node.graph is self.model.graph or definition_of(node):
                raise fault

    def deepened(self) -> "Inference":
        """The report on the same model. It knows more only where this walk has left something open."""
        shapes = [each.shape for each in self.types.values() if isinstance(each, TensorType)]
        symbols = {
            symbol
            for dim in {dim for shape in shapes for dim in shape or ()}
            for symbol in sympy.sympify(dim).atoms(sympy.Dummy)
        }
        names = {each.name for each in symbols if isinstance(each, InputAxis)}
        complete = None not in shapes and len(names) == len(symbols)
        return self if complete else Inference(self.model, report=True, cache=self.cache)

    def _input_types(self, *, fixed: bool) -> Types:
        return [
            self._stored_type(value.const_value)
            if value.const_value is not None and fixed
            else self.cache.once(
                (value, repr(value.type), repr(value.shape), self._trusts_file),
                functools.partial(self._fed_type, value),
            )
            for value in self.model.graph.inputs
        ]

    def _fed_type(self, value: ir.Value) -> Type | None:
        """An input's type. Each axis has a symbol of its own, so two extents with one symbol are surely equal."""
        found = declared_type(value)
        if self._trusts_file or not isinstance(found, TensorType) or found.shape is None:
            return found
        shape = [
            InputAxis(str(dim), integer=True, nonnegative=True)
            if type(dim) is sympy.Symbol
            else dim
            for dim in found.shape
        ]
        return TensorType(found.dtype, shape)

    def _visit(self, scope: Scope, graph: ir.Graph, inputs: Types) -> Types:
        for value in graph.initializers.values():
            self.types[value] = self._stored_type(value.const_value) if value.const_value else None
        for index, value in enumerate(graph.inputs):
            given = inputs[index] if index < len(inputs) else None
            self.types[value] = given or self._fallback(value)
        for node in graph:
            if graph is not self.model.graph:  # A loop's body is visited until its types settle.
                for found in (self.faults, self.checked, self.requirements):
                    found.pop(node, None)
            try:
                outputs = self._infer(scope, node)
            except InputError as error:
                self.faults[node], outputs = NodeError(label(node), node.op_type, str(error)), []
                self.faults[node].unsupported = isinstance(error, Unsupported)
            for index, value in enumerate(node.outputs):
                result = outputs[index] if index < len(outputs) else None
                self.types[value] = result or self._fallback(value)
        return [self.types.get(value) for value in graph.outputs]

    def _infer(self, scope: Scope, node: ir.Node) -> Types:
        attributes, op_type, domain = _attributes(node, scope), node.op_type, node.domain
        inputs = self.input_types(node)
        opsets = scope.opsets if node.version is None else {**scope.opsets, "": node.version}
        opset, functions = opsets.get(domain, 0), self.model.functions
        if function := functions and functions.get(node.op_identifier()):
            defaults = {k: v for k, v in function.attributes.items() if v.value is not None}
            inner = Scope({**scope.opsets, **function.opset_imports}, {**defaults, **attributes})
            return self._named(self._visit(inner, function.graph, inputs))
        rule = None if domain else control_flow.RULES.get(op_type)
        if rule and (opset > 8 or op_type != "Scan"):
            return self._named(rule(functools.partial(self._visit, scope), attributes, inputs))
        results = [self._visit(scope, body, []) for body in subgraphs(node)] if attributes else []
        if rule and results:  # The Scan of opset 8.
            return [TensorType(t.dtype) if isinstance(t, TensorType) else None for t in results[0]]
        untyped = [value and not found for value, found in zip(node.inputs, inputs, strict=True)]
        if definition := definition_of(node):
            # Even without its inputs' types, a node can be found faulty.
            inputs = [UNTYPED if gap else each for gap, each in zip(untyped, inputs, strict=True)]
            self.read[node] = read_node(definition, node, inputs, opset, self.model.producer_name)
            choices = definition.types_from_readers
            needed = needed_type(node, choices, self.types, scope.opsets[""]) if choices else None
            checked = apply_dialect_rule(node, *self.read[node], needed, self.cache)
            if not any(untyped):
                self.checked[node], self.requirements[node] = checked, checked.requirements
            return self._named([_bare(y.dtype, y.shape) for y in checked.outputs])
        if any(untyped):
            return []
        if (op_type == "Constant" and not domain and output_count(node) == 1) and (
            # ONNX Runtime reads the first attribute, and ignores all others.
            tensor := attributes and constant_tensor(next(iter(attributes.values())))
        ):
            return [self._stored_type(tensor)]
        if results or not node.outputs:
            return []
        if is_early(node, opset):
            opsets, inputs = {**opsets, "": opset_of(node, opset)}, _as_standard(node, inputs)
        elif (domain, op_type) == ("", "LayerNormalization"):  # ONNX Runtime has it at any opset.
            opsets = {**opsets, "": max(opset, 17)}

        def apply_rule(given: Types) -> Answer:
            return with_named_extents(
                apply_node_rule(node, attributes, given, opsets, expressions=self.report)
            )

        settings, named = attributes_key(attributes), [bool(y.name) for y in node.outputs]
        kind = domain, op_type, opsets.get(""), opset, self.report, settings, *named
        # A node of a body is visited several times, for other data each time.
        owner = node if node.graph is self.model.graph else None
        answer = shared_answer(
            self.cache, None if settings is None else kind, inputs, apply_rule, owner
        )
        self.requirements[node] = answer.requirements
        self.bounds.update(answer.bounds)
        for index, true in answer.disputed.items():
            self.disputed[node.outputs[index]] = true
        return answer.outputs

    def _named(self, outputs: Types) -> Types:
        if not any(map(needs_names, outputs)):
            return outputs
        answer = with_named_extents(Answer(outputs))
        self.bounds.update(answer.bounds)
        return answer.outputs

    def _stored_type(self, tensor: ir.TensorProtocol) -> TensorType:
        return self.cache.once(tensor, functools.partial(_type_of, tensor))

    def _fallback(self, value: ir.Value) -> Type | None:
        """The type of a value that no rule gives. For its shape, only the file can tell."""
        declared, node = declared_type(value), value.producer()
        unheard_of = node and not (
            definition_of(node)
            or node in self.faults
            or standard_schema(node.op_type, 2**31, node.domain)
        )
        return declared if self._trusts_file and unheard_of else declared and shapeless(declared)


def _attributes(node: ir.Node, scope: Scope) -> Mapping[str, ir.Attr]:
    """A node's attributes, with references to those of a function call resolved."""
    resolved = {}
    for name, attribute in node.attributes.data.items():
        if not attribute.is_ref():
            resolved[name] = attribute
        elif passed := scope.call.get(attribute.ref_attr_name or ""):
            resolved[name] = ir.Attr(name, passed.type, passed.value)
    return resolved


def _as_standard(node: ir.Node, inputs: list[Type | None]) -> list[Type | None]:
    # Before the standard had AffineGrid, its size could be int32.
    size = inputs[-1] if node.op_type == "AffineGrid" and inputs else None
    if isinstance(size, TensorType) and size.dtype == ir.DataType.INT32:
        return [*inputs[:-1], TensorType(ir.DataType.INT64, size.shape, size.values)]
    return inputs


@functools.lru_cache(maxsize=1024)
def _bare(dtype: ir.DataType, shape: Sequence[Dim] | None) -> TensorType | None:
    return TensorType(dtype, shape) if dtype else None


def _type_of(tensor: ir.TensorProtocol) -> TensorType:
    with reading(tensor):
        found = TensorType.of(tensor)
        if found.values is None and found.size <= MAX_READ:
            tensor.numpy()
        return found
