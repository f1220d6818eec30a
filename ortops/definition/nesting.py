"""Walks over nodes and the graphs inside them."""

from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from ortops.definition.roles import role_of


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.data.values():  # Three times as fast as through the wrapper.
        if attribute.is_ref():
            continue
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def with_nested(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """The nodes, each followed by all in its subgraphs."""
    for node in nodes:
        yield node
        for body in subgraphs(node):
            yield from with_nested(body)


def needed(nodes: Sequence[ir.Node], wanted: list[ir.Value]) -> list[ir.Node]:
    """The nodes behind the wanted values and the guards. The others are cut loose."""
    live = {value.producer() for value in wanted}
    kept = []
    for node in reversed(nodes):
        if node in live or role_of(node).checks:
            live.update(before for each in with_nested([node]) for before in each.predecessors())
            kept.append(node)
        else:
            cut_loose(node)
    return kept[::-1]


def cut_loose(node: ir.Node) -> None:
    """Let neither the node nor its subgraphs count as readers of anything."""
    for each in with_nested([node]):
        for index in range(len(each.inputs)):
            each.replace_input_with(index, None)
