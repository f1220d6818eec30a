"""Local functions: checking their calls, and inlining them."""

import graphlib
from collections.abc import Collection

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ortops.definition.nesting import all_nodes, subgraphs
from ortops.definition.schemas import standard_schema
from ortops.errors import InputError
from ortops.limits import MAX_DEPTH, MAX_EXPANDED_NODES
from ortops.model.graph import definition_of, label
from ortops.model.metadata import marks


def check_calls(model: ir.Model) -> list[ir.Function]:
    """Refuse endless or explosive nesting. Returns the functions, each after those it calls."""
    calls = {
        key: {node.op_identifier() for node in all_nodes(function.graph)} & model.functions.keys()
        for key, function in model.functions.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(name for _, name, _ in error.args[1])
        raise InputError(f"has a function that calls itself: {cycle}") from error
    measures: dict[ir.OperatorIdentifier, tuple[int, int]] = {}

    def measure(graph: ir.Graph) -> tuple[int, int]:
        count, depth = len(graph), 0
        for node in (each for each in graph if measures or each.attributes.data):
            called = measures.get(node.op_identifier(), (0, -1))
            for inner_count, inner_depth in (called, *map(measure, subgraphs(node))):
                count, depth = count + inner_count, max(depth, inner_depth + 1)
        return count, depth

    for key in order:
        measures[key] = measure(model.functions[key].graph)
    count, depth = measure(model.graph)
    if depth > MAX_DEPTH:
        raise InputError(f"nests subgraphs and calls {depth} deep; the limit is {MAX_DEPTH}")
    if count > max(MAX_EXPANDED_NODES, len(model.graph)):
        raise InputError(f"expands to {count} nodes; the limit is {MAX_EXPANDED_NODES}")
    return [model.functions[key] for key in order]


def called_by(node: ir.Node, model: ir.Model) -> list[ir.Function]:
    """The local functions that running the node needs."""
    found, pending = {}, all_nodes([node])
    while pending:
        if (key := pending.pop().op_identifier()) in model.functions and key not in found:
            found[key] = model.functions[key]
            pending += all_nodes(found[key].graph)
    return list(found.values())


def inline(model: ir.Model, chosen: Collection[ir.OperatorIdentifier]) -> None:
    """Replace each call of the chosen functions by their nodes, and drop the functions."""
    if not chosen:
        return
    chosen = set(chosen)
    for key in chosen:
        function = model.functions[key]
        for place, y in enumerate(function.outputs):
            if y.producer() is None:  # The inliner would give the caller's input the result's name.
                function.append(copy := ir.node("Identity", [y], name=f"output_{place}"))
                function.outputs[place], copy.outputs[0].name = copy.outputs[0], f"{y.name}_{place}"
        for node in all_nodes(function.graph):
            node.name = f"{function.name}/{label(node)}"
            marks(node).inlined = True
        _adopt_opsets(function, model)
    try:
        InlinePass(lambda function: function.identifier() in chosen)(model)
    except (ValueError, RuntimeError, KeyError) as error:
        cause = error.__cause__ or error
        raise InputError(f"has a local function that cannot be inlined: {cause}") from error
    for key in chosen:
        model.functions.pop(key, None)
    # The inliner can reuse a name that a subgraph it has not yet seen holds.
    ir.passes.common.NameFixPass()(model)


def _adopt_opsets(function: ir.Function, model: ir.Model) -> None:
    """Give a function the model's opsets, if its nodes mean the same under them."""
    for node in all_nodes(function.graph):
        own = function.opset_imports.get(node.domain)
        outer = model.opset_imports.get(node.domain)
        if own and outer and not definition_of(node):
            schemas = (standard_schema(node.op_type, each, node.domain) for each in (own, outer))
            if len({schema and schema.since_version for schema in schemas}) > 1:
                raise InputError(
                    f"function '{function.name}' imports opset {own} but the model {outer}, "
                    f"and {node.op_type} differs between the two"
                )
    for domain in function.opset_imports.keys() & model.opset_imports.keys():
        function.opset_imports[domain] = model.opset_imports[domain]
