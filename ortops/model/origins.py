"""Which node of the file a node stands for, by the name that ATC's options know it by."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import onnx_ir as ir

from ortops.definition.nesting import subgraphs, with_nested
from ortops.model.marks import marks

_KEY, _GRAPH = "ortops.origin", ir.AttributeType.GRAPH


class Origin(NamedTuple):
    name: str
    domain: str
    op_type: str
    inlined: bool
    """Whether the file has it in a local function, which ATC does not read."""


def record_origins(main: ir.Graph) -> None:
    """Before any node is replaced. ATC numbers unnamed nodes in the file's order, sorted or not."""
    unnamed, graphs = itertools.count(), [("", main)]
    for prefix, graph in graphs:
        for node in sorted(graph, key=lambda each: marks(each).position or 0):
            name = prefix + (node.name or f"{node.op_type}_{next(unnamed)}")
            node.meta[_KEY] = Origin(name, node.domain, node.op_type, marks(node).inlined)
            keys = {x.value: k for k, x in node.attributes.items() if x.type == _GRAPH}
            bodies = {body: keys.get(body, "body") for body in subgraphs(node)}
            for body in sorted(bodies, key=lambda each: bodies[each] == "else_branch"):
                place = int(bodies[body] == "else_branch")
                graphs.append((f"{name}_{place}_{bodies[body]}/", body))


def origin_of(node: ir.Node) -> Origin:
    return node.meta[_KEY]  # type: ignore[no-any-return]


def hand_on_origin(old: ir.Node, new: Iterable[ir.Node]) -> None:
    for node in with_nested(new):
        node.meta.setdefault(_KEY, origin_of(old))
