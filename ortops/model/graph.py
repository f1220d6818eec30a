"""Questions about nodes and values that several passes ask."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops.definition import Operator
from ortops.definition.nesting import all_nodes, subgraphs
from ortops.definition.registry import lookup
from ortops.model.metadata import marks
from ortops.names import BOUND_DOMAIN


def label(node: ir.Node) -> str:
    """The node's name, or `{op_type}_{position}` as Huawei's tools call an unnamed one."""
    if node.name or (position := marks(node).position) is None:
        return node.name or node.op_type
    return f"{node.op_type}_{position}"


def definition_of(node: ir.Node) -> type[Operator] | None:
    """The node's operator, if it is of the dialect or marked as a deploy model's integer layer."""
    return marks(node).definition or lookup(node.domain, node.op_type)


def is_bound(model: ir.Model) -> bool:
    """Whether the model has Python ops from `bind`.

    The imports do not tell: ONNX Runtime saves all the domains that its process knows.
    """
    return any(node.domain.startswith(BOUND_DOMAIN) for node in every_node(model))


def is_standard(node: ir.Node) -> bool:
    """Whether its domain and type are the standard's alone. A deploy model's integer layers are."""
    return not node.domain and lookup("", node.op_type) is None


def is_random(node: ir.Node) -> bool:
    """Whether two runs may differ on equal inputs. A Dropout does only if it is told to train."""
    if definition := definition_of(node):
        return definition.stateful
    if node.op_type == "Dropout" and not node.domain and (mode := input_of(node, 2)):
        tensor = stored(mode) if is_fixed(mode) else None
        return tensor is None or bool(tensor.numpy().any())
    drawing = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike")
    return not node.domain and node.op_type in drawing


def every_node(model: ir.Model) -> list[ir.Node]:
    """The nodes of all graphs, those of local functions too."""
    functions = (node for each in model.functions.values() for node in each.graph)
    return all_nodes([*model.graph, *functions])


def input_of(node: ir.Node, place: int = 0) -> ir.Value | None:
    """An input, or None if the node omits it."""
    return node.inputs[place] if place < len(node.inputs) else None


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that gives the value, if it is of one of these standard operators."""
    node = value.producer() if value else None
    return node if node and not node.domain and node.op_type in op_types and node.inputs else None


def made_from(value: ir.Value | None, *op_types: str) -> ir.Value | None:
    """The tensor that becomes this one through any number of nodes of these standard operators."""
    while node := made_by(value, *op_types):
        value = node.inputs[0]
    return value


def settings_of(node: ir.Node) -> dict[str, Any]:
    """The values of the attributes that a node states."""
    return {name: each.value for name, each in node.attributes.items()}


def reads_of(node: ir.Node) -> list[ir.Value]:
    """The values from outside the node that it or its subgraphs read.

    onnx-ir's `analyze_implicit_usage` misses a value that a subgraph only hands on as its output.
    """
    if not subgraphs(node):
        return [value for value in dict.fromkeys(node.inputs) if value]
    nodes = all_nodes([node])
    values = [value for each in nodes for value in each.inputs]
    bodies = dict.fromkeys(body for each in nodes for body in subgraphs(each))
    values += [value for body in bodies for value in body.outputs]
    return [value for value in dict.fromkeys(values) if value and value.graph not in bodies]


def branches_of(node: ir.Node) -> dict[str, ir.Graph]:
    """The two branches of an If. Empty for any other node, and for an If that lacks a part."""
    names = "then_branch", "else_branch"
    if node.op_type != "If" or not any(node.inputs[:1]) or len(subgraphs(node)) != len(names):
        return {}
    return {x: node.attributes[x].as_graph() for x in names if node.attributes.keys() >= {*names}}


def upstream(
    values: Iterable[ir.Value], stop: Callable[[ir.Value], bool] = lambda _: False
) -> set[ir.Node]:
    """The nodes that these values are computed by, back to the values at which to `stop`."""
    nodes, pending = set[ir.Node](), list(values)
    while pending:
        if (node := (value := pending.pop()).producer()) and node not in nodes and not stop(value):
            nodes.add(node)
            pending += reads_of(node)
    return nodes


def downstream(
    graph: ir.Graph, values: Iterable[ir.Value], stop: Container[str] = ()
) -> set[ir.Value]:
    """The values, and all that depend on them but through the operators at which to `stop`."""
    reached = set(values)
    if not reached:
        return reached
    for node in all_nodes(graph):
        reads = reads_of(node) if subgraphs(node) else node.inputs
        if not reached.isdisjoint(reads) and node.op_type not in stop:
            reached.update(node.outputs)
    return reached


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, the bodies of local functions, and every graph nested in them."""
    pending = [*(function.graph for function in model.functions.values()), model.graph]
    while pending:
        graph = pending.pop()
        yield graph
        pending += [
            subgraph for node in graph if node.attributes.data for subgraph in subgraphs(node)
        ]


def values_of(graph: ir.Graph) -> list[ir.Value]:
    """The named values that a graph defines."""
    constants = [value for value in graph.initializers.values() if not value.is_graph_input()]
    return [*graph.inputs, *constants, *[y for node in graph for y in node.outputs if y.name]]


def output_count(node: ir.Node) -> int:
    """How many outputs the node has, without the unnamed ones at the end, which saving drops."""
    return max((index for index, value in enumerate(node.outputs, 1) if value.name), default=0)


def is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def stored(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The tensor of an initializer or of a Constant node."""
    if value is None or (node := value.producer()) is None:
        return value.const_value if value else None
    if node.op_type != "Constant" or node.domain:
        return None
    # ONNX Runtime reads the first attribute, and ignores all others.
    first = next(iter(node.attributes.data.values()), None)
    return None if first is None or first.is_ref() else constant_tensor(first)


def is_fixed(value: ir.Value | None) -> bool:
    """Whether it is stored, and no run can feed another."""
    return value is not None and stored(value) is not None and not value.is_graph_input()


def constant_tensor(attribute: ir.Attr) -> ir.TensorProtocol | None:
    """The tensor of a Constant node. onnx-ir's own helper would rename it in the caller's proto."""
    if attribute.type == ir.AttributeType.TENSOR:
        return attribute.value  # type: ignore[no-any-return]
    if attribute.type in (ir.AttributeType.INT, ir.AttributeType.INTS):
        return ir.Tensor(np.array(attribute.value, np.int64))
    if attribute.type in (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS):
        return ir.Tensor(np.array(attribute.value, np.float32))
    return None


# Huawei's parser takes these at opsets that lack them. Each then means what its first version means.
_FIRST_VERSIONS = {
    9: "Acosh Asinh Atanh ConstantOfShape Cosh Erf EyeLike Sign Sinh Where",
    10: "RoiAlign",
    11: "CumSum Det GatherElements GatherND Range Round ScatterND",
    12: "Celu Einsum GreaterOrEqual LessOrEqual",
    16: "GridSample",
    20: "AffineGrid",
}
EARLY = {name: version for version, names in _FIRST_VERSIONS.items() for name in names.split()}


def opset_of(node: ir.Node, imported: int) -> int:
    """The opset that says what the node means, in a model that imports this one of its domain."""
    return imported if node.domain else max(imported, EARLY.get(node.op_type, 0))


def is_early(node: ir.Node, imported: int) -> bool:
    return opset_of(node, imported) != imported
