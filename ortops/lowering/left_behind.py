"""Keeps the meaning of a deploy model's nodes that `only` or `keep` leave among lowered ones.

Such a node has attributes that follow from its neighbours, and a reader of the result could no
longer find them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx_ir as ir

from ortops.errors import NodeError
from ortops.model.marks import marks
from ortops.model.nodes import definition_of, label


@contextmanager
def meanings_kept(model: ir.Model) -> Iterator[None]:
    """Around a rewrite."""
    marked = {node: _dialect(node) for node in model.graph.all_nodes() if marks(node).implied}
    yield
    some_are_lowered = any(node.graph is None for node in marked)
    for node, before in marked.items():
        if node.graph is None:
            continue
        if marks(node).definition is None:
            if some_are_lowered:
                node.attributes.update(marks(node).implied)
        elif lowered := [each for each in before if each.graph is None]:
            cause = (
                f"it is part of a quantised layer, and means something else once '{label(lowered[0])}' "
                f"is lowered; lower both {lowered[0].op_type} and {node.op_type}, or neither"
            )
            raise NodeError(label(node), node.op_type, cause)


def _dialect(reader: ir.Node) -> list[ir.Node]:
    """The dialect nodes that make its two operands."""
    makers = (x.producer() for x in reader.inputs[:2] if x)
    return [node for node in makers if node and definition_of(node)]
