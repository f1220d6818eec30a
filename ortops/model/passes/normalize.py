"""Puts a model as it really comes into the form that the other passes assume."""

import functools
import graphlib
from collections import Counter

import onnx
import onnx_ir as ir

from ortops.definition import Operator
from ortops.definition.nesting import all_nodes, subgraphs
from ortops.definition.registry import lookup
from ortops.definition.schemas import standard_schema
from ortops.errors import InputError, warn
from ortops.model.deviations import may_deviate
from ortops.model.graph import (
    all_graphs,
    definition_of,
    every_node,
    is_early,
    is_read,
    label,
    values_of,
)
from ortops.model.metadata import file_imports, marks
from ortops.model.ort_probe import runnable_ir_version
from ortops.model.passes.inline import check_calls, inline
from ortops.model.passes.integer_layers import mark_integer_layers
from ortops.model.passes.operand_types import cast_operands
from ortops.model.passes.validate import depends_on_caller, refuse_fatal_nodes
from ortops.model.passes.yolo import link_heads
from ortops.model.tensors import reading, tensors_of
from ortops.names import INTEGER_LAYERS

LEAST_OPSET = 11


def tidy(model: ir.Model) -> None:
    """Sort the nodes, complete the opset imports, and inline functions that hold dialect nodes."""
    graphs = list(all_graphs(model))
    for graph in graphs:
        nodes, values = list(graph), values_of(graph)
        for position, node in enumerate(nodes):
            marks(node).position = position
        _check_encoding(graph, nodes, values)
        _check_names(graph, nodes, values)
        refuse_fatal_nodes(nodes)
    owners: list[ir.Model | ir.Function] = [model, *model.functions.values()]
    for owner in owners:
        try:
            if len(graphs) > 1 or not _is_sorted(owner.graph):
                owner.graph.sort()
        except ValueError as error:
            raise InputError(f"has a cycle: {_cycle(owner.graph)}") from error
        if "ai.onnx" in owner.opset_imports:
            owner.opset_imports.setdefault("", owner.opset_imports.pop("ai.onnx"))
    model.ir_version = runnable_ir_version(model.ir_version)
    file_imports(model)  # Recorded now, before any is added.
    if "" not in model.opset_imports:
        model.opset_imports[""] = _guess_opset(model)
    # Each call may have its own types, attributes and random state, so each needs its own nodes.
    holders: set[ir.OperatorIdentifier] = set()
    for function in check_calls(model):
        opset = function.opset_imports.get("", model.opset_imports[""])
        if lookup(function.domain, function.name) or any(
            definition_of(node)
            or is_early(node, opset)
            or may_deviate(node)
            or node.op_type in INTEGER_LAYERS
            or depends_on_caller(node)
            or node.op_identifier() in holders
            for node in all_nodes(function.graph)
        ):
            holders.add(function.identifier())
    inline(model, holders)
    if holders:
        refuse_fatal_nodes(every_node(model))
    nodes = all_nodes(model.graph)
    mark_integer_layers(nodes)
    cast_operands(model, nodes)
    dialect = {node: each for node in nodes if (each := definition_of(node))}
    for node in nodes:
        if node in dialect or node.op_identifier() in model.functions:
            model.opset_imports.setdefault(node.domain, 1)
        if node in dialect:
            _drop_spare_outputs(node, dialect[node])
            link_heads(node)
        elif dialect and node.op_type == "Gemm" and not node.domain:
            _drop_integer_ones(node)


def _is_sorted(graph: ir.Graph) -> bool:
    seen: set[ir.Node | None] = {None}
    for node in graph:
        if not seen.issuperset([x.producer() for x in node.inputs if x]):
            return False
        seen.add(node)
    return True


def _drop_spare_outputs(node: ir.Node, definition: type[Operator]) -> None:
    real = len(definition.outputs)
    spare = node.outputs[real:]
    if 0 < len(spare) <= definition.spare_outputs and not any(map(is_read, spare)):
        node.resize_outputs(real)


def _drop_integer_ones(gemm: ir.Node) -> None:
    """The model zoo's scripts write the default factors as INT, which only Huawei's parser takes."""
    for name in ("alpha", "beta"):
        found = gemm.attributes.get(name)
        if found and found.type == ir.AttributeType.INT and found.value == 1:
            del gemm.attributes[name]


def _check_encoding(graph: ir.Graph, nodes: list[ir.Node], values: list[ir.Value]) -> None:
    # protobuf hands out a string that is not UTF-8 as bytes, and an unknown type as UNDEFINED.
    names: list[object] = [graph.name, *graph.opset_imports, *[value.name for value in values]]
    names += [dim.value for x in values for dim in x.shape or () if not isinstance(dim, int)]
    for node in nodes:
        names += (node.name, node.op_type, node.domain, *node.attributes.data)
        if not node.op_type.strip():
            raise InputError(f"is damaged: node {label(node)!r} names no operator")
        for name, attribute in node.attributes.data.items():
            if attribute.type == ir.AttributeType.UNDEFINED and not attribute.is_ref():
                raise InputError(f"attribute {name!r} of node '{label(node)}' has no type")
    for tensor, _ in tensors_of(graph):
        with reading(tensor):
            if tensor.dtype == ir.DataType.UNDEFINED:
                raise ValueError("it has no type")
    if bytes in map(type, names):
        text = next(each for each in names if isinstance(each, bytes))
        raise InputError(f"is damaged: the name {text[:80]!r} is not UTF-8")


def _check_names(graph: ir.Graph, nodes: list[ir.Node], values: list[ir.Value]) -> None:
    for kind, names in (
        ("values", [value.name for value in values]),
        ("nodes", [node.name for node in nodes if node.name]),
    ):
        if len(set(names)) < len(names):
            raise InputError(f"has two {kind} named '{Counter(names).most_common(1)[0][0]}'")
    own = {None, *values}
    for node, read in (*((node, node.inputs) for node in nodes), (None, graph.outputs)):
        for value in () if own.issuperset(read) else read:
            if value and not (value.producer() or value.is_graph_input() or value.is_initializer()):
                reader = f"node '{label(node)}'" if node else f"an output of graph '{graph.name}'"
                raise InputError(f"{reader} reads '{value.name}', which nothing produces")


def _cycle(graph: ir.Graph) -> str:
    needs = {
        node: [*node.predecessors(), *(inner for body in subgraphs(node) for inner in body)]
        for node in all_nodes(graph)
    }
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(map(label, error.args[1][:10]))
    return ""


def fits_opset(node: ir.Node, opset: int) -> bool:
    """Whether the opset has the operator, with that many inputs and those attributes."""
    schema = standard_schema(node.op_type, opset)
    if schema is None or not schema.min_input <= len(node.inputs) <= schema.max_input:
        return False
    return node.attributes.data.keys() <= _attribute_names(schema)


@functools.cache
def _attribute_names(schema: onnx.defs.OpSchema) -> set[str]:
    return set(schema.attributes)  # Each look at them converts all from C++.


def _guess_opset(model: ir.Model) -> int:
    """The first opset whose schemas take every standard node."""
    nodes = [
        node for node in all_nodes(model.graph) if node.domain == "" and not definition_of(node)
    ]
    for opset in range(LEAST_OPSET, onnx.defs.onnx_opset_version() + 1):
        if all(fits_opset(node, opset) for node in nodes):
            if nodes:
                warn(f"the model imports no standard opset; reading its nodes as opset {opset}")
            return opset
    raise InputError("imports no standard opset, and none fits all its nodes")
