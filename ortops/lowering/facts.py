"""Which requirements have been checked on the way to a node, so that it need not check them again."""

import functools

import onnx_ir as ir
import sympy

from ortops.definition.dims import Condition, Reading
from ortops.shapes.dialect_rule import Checked

_MAX_KEPT = 32


class Facts:
    """Takes the nodes in their order."""

    def __init__(self) -> None:
        self._before: dict[ir.Value | None, tuple[Condition, ...]] = {}

    def met(self, node: ir.Node, checked: Checked) -> frozenset[Condition]:
        known = self._inherited(node)
        return frozenset(each.condition for each in checked.requirements if each.condition in known)

    def passed(self, node: ir.Node, checked: Checked | None) -> None:
        """`checked` is None for a node that gets no guards."""
        facts = self._inherited(node)
        new = [each.condition for each in checked.requirements] if checked else ()
        if new := [each for each in new if each not in facts and _is_general(each)]:
            facts = (*new, *facts)[:_MAX_KEPT]
        # ONNX Runtime may know a shape without running what comes before it.
        if facts and node.op_type not in ("Shape", "Size"):
            self._before.update(dict.fromkeys(node.outputs, facts))

    def _inherited(self, node: ir.Node) -> tuple[Condition, ...]:
        found = {id(facts): facts for x in node.inputs if (facts := self._before.get(x))}
        if len(found) < 2:
            return next(iter(found.values()), ())
        return tuple(dict.fromkeys(each for facts in found.values() for each in facts))[:_MAX_KEPT]


@functools.lru_cache(maxsize=4096)
def _is_general(condition: Condition) -> bool:
    """Whether it speaks only of the model's extents, and not of one node's inputs."""
    return not sympy.sympify(condition).has(Reading)
