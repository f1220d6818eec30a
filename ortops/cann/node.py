"""One node, as a rule sees it and as its rewrite writes it anew."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops.cann.context import RuleContext
from ortops.cann.plugins import LAST_OPSET, is_parsed
from ortops.definition import Array, Builder, TensorType, Value
from ortops.definition.builder import Fragment
from ortops.definition.schemas import standard_schema
from ortops.model.graph import input_of, opset_of
from ortops.rewrite.draft import Draft, Results
from ortops.rewrite.node_view import CannotRewrite, NodeView, Operand, fixed, is_stored
from ortops.rewrite.opsets.convert import fragment_of
from ortops.rewrite.patterns import Change, Rewrite, SetAttributes, replacement


class OldOpset(CannotRewrite):
    """The refusal of a rewrite that needs a later opset than the model has."""


class RuleNode(NodeView[Operand]):
    """The view of a node, with the chip and the constants that ATC would know."""

    def __init__(self, node: ir.Node, context: RuleContext) -> None:
        super().__init__(node, context.inference)
        self._context, self.chip = context, context.options.chip
        self.releases, self.last_opset = context.options.releases, context.options.last_opset

    @property
    def lacking_opsets(self) -> range:
        """Those at which only later releases have plugins."""
        return range(self.last_opset + 1, 2**31 if self.last_opset < LAST_OPSET else 0)

    @property
    def context(self) -> RuleContext:
        self.tracker.is_particular = True
        return self._context

    @functools.cached_property
    def version(self) -> int:
        """The first opset from the model's on that has the operator, since ATC takes some before their time."""
        first = opset_of(self.untracked, self.opset)
        versions = range(first, LAST_OPSET + 1)
        return next((each for each in versions if standard_schema(self.op_type, each)), first)

    def source(self, name: str) -> ir.Value | None:
        """The tensor of the model that an input is."""
        place = self.place(name)
        return None if place is None else input_of(self.node, place)

    def tensor(self, name: str) -> TensorType | None:
        """The type that an input has in the model, in the model's own symbols."""
        place = self.place(name)
        found = None if place is None else [*self.input_types, *[None] * (place + 1)][place]
        return found if isinstance(found, TensorType) else None

    def array(self, name: str) -> Array | None:
        """An input, if it follows from constants."""
        if (x := self.tensor(name)) and is_stored(x):
            return np.asarray(fixed(x))
        return self.context.constants.of(self.source(name))

    @property
    def is_folded(self) -> bool:
        """Whether it follows from constants, so that ATC computes it and no kernel runs."""
        return any(y in self.context.constants for y in self.node.outputs[:1])

    def edit(self, **attributes: Any) -> Change:
        """The same node with other attributes. None removes one."""
        return SetAttributes(self.untracked, attributes)

    def rewrite(
        self, formula: Callable[[Builder, "RuleDraft"], Results], *, at_any_size: bool = False
    ) -> Rewrite:
        """Other nodes in its place. They are written in the newest spelling, and then converted."""
        return WriteOut(self, formula, at_any_size)


class RuleDraft(Draft, RuleNode[Value]):
    """The node that a rule's formula gets."""


@dataclass
class WriteOut(Rewrite):
    """Replaces a node by a formula."""

    n: RuleNode
    formula: Callable[[Builder, RuleDraft], Results]
    at_any_size: bool = False
    """Whether the formula is exact at other sizes too than those at which its rule has matched."""

    def plan(self) -> Change:
        # A rule defines its formula anew for each node. What that closes over, the view has tracked.
        kind = self.formula.__code__, self.n.chip.soc, self.n.releases
        return replacement(self.n, kind, self._fragment)

    def _fragment(self) -> Fragment:
        n = RuleDraft(self.n)
        if n.version != n.opset or n.is_dialect:
            raise CannotRewrite("ortops rewrites it only where it is standard ONNX")
        results = n.written_by(self.formula)
        try:
            return fragment_of(n, results, n.opset)
        except CannotRewrite as error:
            raise OldOpset(error) from error


def is_unparsed(n: RuleNode) -> bool:
    """Whether the model imports the operator's domain, and the parser has no plugin for it there."""
    imports = n.context.model.opset_imports
    is_too_new = not n.domain and n.opset in n.lacking_opsets and n.op_type != "Constant"
    return n.domain in imports and (is_too_new or not is_parsed(n.domain, n.op_type, imports))


def given_inputs(node: ir.Node) -> list[int | None]:
    """The places of its inputs, up to the last that is not empty."""
    return list(range(max((at for at, x in enumerate(node.inputs, 1) if x), default=0)))
