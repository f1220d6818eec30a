"""A model whose nodes hand on float32 only, so that each can be rounded in a way of its own.

ONNX Runtime computes a run of float16 nodes in float32, and so cannot be left to round by itself.
Here only inputs and constants keep a 16-bit type. Their readers widen them.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import onnx_ir as ir
from onnx_ir import DataType

from ortops.definition import Builder, TensorType, Value
from ortops.definition.builder import BuildOptions, Fragment
from ortops.definition.dtypes import HALVES
from ortops.definition.nesting import all_nodes, graphs_in, subgraphs
from ortops.definition.roles import Role
from ortops.definition.schemas import standard_schema
from ortops.errors import InputError, NodeError
from ortops.model.graph import (
    definition_of,
    downstream,
    label,
    opset_of,
    settings_of,
    upstream,
    values_of,
)
from ortops.model.metadata import descend
from ortops.model.passes.inline import inline
from ortops.model.splice import Splicer
from ortops.rewrite.legalize import Target, apply
from ortops.rewrite.node_view import NodeView
from ortops.rewrite.opsets.convert import conversions
from ortops.rewrite.patterns import Diagnostic, Pattern, Replace, every_operator
from ortops.rewrite.rewriter import Rewriter
from ortops.runtime.rounding import (
    INSIDES,
    Format,
    Rounding,
    in_range,
    misread,
    rounded,
    rounded_filters,
    unrounded,
)
from ortops.shapes.annotate import repair_declarations
from ortops.shapes.cache import Cache
from ortops.shapes.inference import Inference

Roundings = Mapping[ir.Node, Rounding]
UNROUNDED: Roundings = {}


class Arithmetic(Protocol):
    """How each node of one model is computed and rounded."""

    @property
    def least_opset(self) -> int: ...

    @property
    def saturates(self) -> bool: ...

    def roundings(self, inference: Inference) -> Roundings: ...


class Rounder(Protocol):
    """Decides that for any model, as `ortops.Precision` does."""

    def compiled(self, model: ir.Model) -> Arithmetic: ...


class AsDeclared:
    """The Rounder that rounds each float16 result to float16, as the standard has it."""

    least_opset, saturates = 1, False

    def compiled(self, model: ir.Model) -> Arithmetic:
        return self

    def roundings(self, inference: Inference) -> Roundings:
        def form(value: ir.Value) -> Format | None:
            is_half = inference.dtype(value) == DataType.FLOAT16
            return Format(DataType.FLOAT16, False, False) if is_half else None

        forms = {node: tuple(map(form, node.outputs)) for node in all_nodes(inference.model.graph)}
        return {
            node: Rounding((None,) * len(node.inputs), outputs)
            for node, outputs in forms.items()
            if any(outputs)
        }


class Unrounded(AsDeclared):
    """The Rounder that computes all 16-bit floats in float32."""

    def roundings(self, inference: Inference) -> Roundings:
        return UNROUNDED


class Simulation:
    """Writes nodes with their rounding. It changes the model, which then runs only by `fragment` or `splice`."""

    def __init__(self, model: ir.Model, precision: Rounder, cache: Cache | None = None) -> None:
        if not hasattr(precision, "compiled"):
            raise InputError(f"precision is {precision!r}, expected an ortops.Precision")
        self.model = model
        inline(model, model.functions.keys())
        self.arithmetic = arithmetic = precision.compiled(model)
        self.inference = Inference(model, cache=cache)
        """With the types that the model means, and not those that carry them."""
        if _raise_opset(self.inference, arithmetic.least_opset) | self._relay_sources():
            self.inference = Inference(model, cache=self.inference.cache)
        repair_declarations(self.inference, ())
        self.ends = {
            y: Format(self.inference.dtype(y), arithmetic.saturates, arithmetic.saturates)
            for y in model.graph.outputs
            if self.is_widened(y)
        }
        """How the 16-bit outputs get their type back, as the node before one may run wider."""
        for value in (each for graph in graphs_in(model.graph) for each in values_of(graph)):
            if self.is_widened(value) and value.dtype:
                value.type = ir.TensorType(DataType.FLOAT)

    def is_widened(self, value: ir.Value) -> bool:
        return self.inference.dtype(value) in HALVES and not self._is_source(value)

    def fragment(self, node: ir.Node, rounding: Rounding | None) -> Fragment | None:
        """The node with its rounding, as standard nodes. None if it runs as it is."""
        halves = any(self.inference.dtype(each) in HALVES for each in (*node.inputs, *node.outputs))
        if not (rounding or halves) or node.op_type == "Constant" or subgraphs(node):
            return None
        rounding = rounding or unrounded(node)
        g = Builder(self.model.opset_imports[""], BuildOptions())
        given = [self._placeholder(g, value) for value in node.inputs]
        inputs = [
            x if x is None or x.dtype not in HALVES else g.cast(x, DataType.FLOAT) for x in given
        ]
        for place, (x, form) in enumerate(zip(inputs, rounding.inputs, strict=True)):
            if x is not None and form and place == 1 and rounding.weight_scales:
                inputs[place] = rounded_filters(g, x, form, rounding.weight_scales)
            elif x is not None:
                inputs[place] = rounded(g, x, form)

        def itself(operands: Sequence[Value | None]) -> list[Value]:
            return self._itself(g, node, given, operands, rounding)

        if rounding.inside:
            settings = settings_of(node)
            results = INSIDES[node.op_type](g, inputs, settings, rounding.inside, itself)
        else:
            results = itself(inputs)
        ends = zip(node.outputs, results, rounding.outputs, strict=False)
        outputs = [rounded(g, y, form).handle if old.name else None for old, y, form in ends]
        return Fragment([None if x is None else x.handle for x in given], g.nodes, outputs)

    def splice(self, roundings: Roundings) -> None:
        """Make the model one that runs, and whose outputs have their own types again."""

        def match(n: NodeView) -> Diagnostic | None:
            fragment = self.fragment(n.node, roundings.get(n.node))
            return fragment and Diagnostic("it is rounded", Replace(n.node, fragment))

        graph, splicer = self.model.graph, Rewriter(self.model)
        target = Target(self.inference, [Pattern(every_operator, match)])
        forms = [self.ends.get(y) for y in graph.outputs]
        for value in downstream(graph, (y for node in _reshaping(roundings) for y in node.outputs)):
            value.shape = None
        apply(splicer, target.legalize(target.matches()).changes)
        narrowed: dict[ir.Value, ir.Value] = {}
        for place, (y, form) in enumerate(zip(list(graph.outputs), forms, strict=True)):
            if form and y not in narrowed:
                g = Builder(self.model.opset_imports[""], BuildOptions())
                wide = g.adopt(y, TensorType(DataType.FLOAT, None))
                narrowed[y] = end = g.Cast(in_range(g, wide, form), to=form.dtype).handle
                splicer.name(y.name or "", g.nodes)
                graph.extend(g.nodes)
                end.name, y.name, end.dtype, end.shape = y.name, end.name, form.dtype, y.shape
            graph.outputs[place] = narrowed.get(y, y)

    def _placeholder(self, g: Builder, value: ir.Value | None) -> Value | None:
        if value is None:
            return None
        dtype = DataType.FLOAT if self.is_widened(value) else self.inference.dtype(value)
        return g.adopt(ir.Value(), TensorType(dtype, self.inference.shape(value)))

    def _itself(
        self,
        g: Builder,
        node: ir.Node,
        given: Sequence[Value | None],
        inputs: Sequence[Value | None],
        rounding: Rounding,
    ) -> list[Value]:
        attributes = dict(node.attributes)
        dtypes = list(map(self.inference.dtype, node.outputs))
        if opaque := not self._takes_float32(node):
            # A narrow constant may have to stay a constant.
            inputs = [
                old
                if old is None or x is None or old.dtype in HALVES
                else g.cast(x, self.inference.dtype(value))
                for value, old, x in zip(node.inputs, given, inputs, strict=True)
            ]
        elif node.op_type == "Cast" and dtypes[0] in HALVES:
            attributes["to"] = ir.AttrInt64("to", DataType.FLOAT)
        if rounding.instead:
            given = misread(g, rounding.instead.fragment, inputs, rounding.outputs[0])
            results = [
                g.adopt(y.handle if y is not None else ir.Value(), TensorType(dtype))
                for y, dtype in zip(given, dtypes, strict=False)
            ]
        else:
            results = g.node(node.domain, node.op_type, inputs, attributes, dtypes)
            g.nodes[-1].meta.update(node.meta)
        Role(keeps_name=True).give(g.nodes[-1])
        for y, old in zip(results, node.outputs, strict=True):
            y.handle.name = None if old.name else ""
            if opaque and y.dtype and old.name:
                y.handle.dtype = y.dtype
        # Where an attribute sets the type, the result is still narrow.
        return [g.Cast(y, to=DataType.FLOAT) if y.dtype in HALVES else y for y in results]

    def _takes_float32(self, node: ir.Node) -> bool:
        """Whether it is sure to work with float32 in the place of each narrower tensor."""
        ends = (each for each in (*node.inputs, *node.outputs) if each and each.name)
        schema = standard_schema(node.op_type, opset_of(node, self.model.opset_imports[""]))
        return bool(schema and not node.domain and not definition_of(node)) and all(
            map(self.inference.dtype, ends)
        )

    def _is_source(self, value: ir.Value) -> bool:
        if (node := value.producer()) is not None:
            return node.op_type == "Constant"
        return value.is_initializer() or value.graph is self.model.graph

    def _relay_sources(self) -> bool:
        """Put an Identity before control flow, which widens nothing by itself. Returns whether any was added."""
        splicer, added = Splicer(self.model), []

        def relayed(value: ir.Value | None, origin: ir.Node) -> ir.Node | None:
            if not (value and self.inference.dtype(value) in HALVES and self._is_source(value)):
                return None
            added.append(copy := ir.node("Identity", [value]))
            splicer.name(label(origin), [copy])
            descend(origin, copy)
            return copy

        for node in all_nodes(self.model.graph):
            bodies = subgraphs(node)
            for place, value in enumerate(node.inputs if bodies else ()):
                if copy := relayed(value, node):
                    node.prepend(copy)
                    node.replace_input_with(place, copy.outputs[0])
            for body in bodies:
                for place, result in enumerate(body.outputs):
                    if copy := relayed(result, node):
                        body.append(copy)
                        body.outputs[place] = copy.outputs[0]
        return bool(added)


def simulate(model: ir.Model, precision: Rounder) -> None:
    simulation = Simulation(model, precision)
    simulation.inference.raise_first_fault()
    roundings = simulation.arithmetic.roundings(simulation.inference)
    causes = {node: _cause(node, roundings) for node in _reshaping(roundings)}
    simulation.splice(roundings)
    if causes:
        try:
            Inference(model).raise_first_fault()
        except NodeError as fault:
            raise NodeError(
                fault.node, fault.operator, fault.cause + next(iter(causes.values()))
            ) from None


def with_cause(fault: NodeError, node: ir.Node, roundings: Roundings) -> NodeError:
    """The fault of a node, with a misreading that may have brought it about."""
    before = upstream(node.outputs)
    cause = next((_cause(each, roundings) for each in _reshaping(roundings) if each in before), "")
    return NodeError(fault.node, fault.operator, fault.cause + cause) if cause else fault


def _reshaping(roundings: Roundings) -> list[ir.Node]:
    return [node for node, each in roundings.items() if each.instead and each.instead.rules]


def _cause(node: ir.Node, roundings: Roundings) -> str:
    rules = ", ".join(instead.rules if (instead := roundings[node].instead) else ())
    return (
        f". This is the model as compiled, in which ATC reads '{label(node)}' differently "
        f"({rules}); run `ortops fix` first"
    )


def _raise_opset(inference: Inference, opset: int) -> bool:
    model = inference.model
    if model.opset_imports[""] >= opset:
        return False
    for node in all_nodes(model.graph):
        node.name = label(node)
    standard = (node for node in all_nodes(model.graph) if not definition_of(node))
    apply(Rewriter(model), conversions(inference, opset, standard).changes)
    model.opset_imports[""] = opset
    return True
