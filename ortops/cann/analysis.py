"""All rules, applied to a model once: where they match, and which opset would serve it best."""

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import onnx_ir as ir

from ortops.cann.context import RuleContext
from ortops.cann.node import OldOpset
from ortops.cann.options import Options
from ortops.cann.plugins import LAST_OPSET, SAFE_OPSET, STANDARD, plugin_for
from ortops.cann.target import AtcTarget, RuleMatch, at_ends, in_gears
from ortops.definition.schemas import standard_schema
from ortops.errors import InputError
from ortops.model.graph import definition_of
from ortops.model.metadata import ancestor
from ortops.model.passes.normalize import LEAST_OPSET
from ortops.rewrite.legalize import Plan, apply
from ortops.rewrite.node_view import FIX_THE_SIZES
from ortops.rewrite.opsets.convert import conversions
from ortops.rewrite.patterns import Change, Diagnostic, Pattern
from ortops.rewrite.rewriter import Rewriter
from ortops.shapes.cache import Cache

Observed = tuple[str, object]
"""The name of a rule, and where in the loaded model it has matched."""


def place_in_source(found: RuleMatch) -> Observed:
    node = found.diagnostic.node
    return found.pattern.name, ancestor(node) if node else found.diagnostic.what


def is_added(node: ir.Node) -> bool:
    """Whether a rewrite has brought it in for a node of another operator."""
    return ancestor(node).op_type != node.op_type


class OpsetMove(NamedTuple):
    """A change of the model's opset, planned but not made."""

    opset: int
    plan: Plan[Pattern]
    changed: set[ir.Node | None]

    def fixes(self, diagnostic: Diagnostic) -> bool:
        """Whether the move does away with it. An operator newer than the opset is written in others on the way."""
        node = diagnostic.node if diagnostic.node in self.changed else None
        return self.opset in diagnostic.opsets or bool(
            node and not standard_schema(node.op_type, self.opset)
        )

    def make(self, model: ir.Model) -> None:
        apply(Rewriter(model), self.plan.changes)
        model.opset_imports[""] = self.opset


def best_move(context: RuleContext, wanted: Sequence[Collection[int]]) -> OpsetMove | None:
    """The move to the nearest opset that lies in the most of `wanted`, and strands no more dialect nodes."""
    if not wanted:
        return None
    dialect = (
        node for node in context.nodes if definition_of(node) or node.op_type not in STANDARD
    )
    homes = (plugin_for("", node.op_type) for node in dialect if not node.domain)
    wishes = {
        *map(frozenset, wanted),
        *(frozenset(each[""]) for each in homes if len(each) == 1 and "" in each),
    }

    def merit(opset: int) -> tuple[bool, int, int]:
        met = sum(opset in each for each in wishes)
        return opset <= last, met, -abs(opset - context.opset)

    last = context.options.last_opset
    opset = max(context.opset, *range(LEAST_OPSET, last + 1), key=merit)
    return None if opset == context.opset else _move_to(context, opset)


def safer_move(context: RuleContext) -> OpsetMove | None:
    """The move from the last opset to the safe one, unless a node needs the last."""
    if context.opset != LAST_OPSET:
        return None
    for node in context.nodes:
        versions = () if node.domain else plugin_for("", node.op_type).get("", ())
        if LAST_OPSET in versions and SAFE_OPSET not in versions:
            return None
    move = _move_to(context, SAFE_OPSET)
    return None if move.plan.failures else move


def _move_to(context: RuleContext, opset: int) -> OpsetMove:
    standard = (node for node in context.nodes if not definition_of(node))
    plan = conversions(context.inference, opset, standard, partial=True)
    return OpsetMove(opset, plan, plan.nodes)


class Analysis:
    """The matches of all rules in a model, and the change of opset that they ask for.

    Without `every_size`, gears are tried only if they decide whether to rewrite a node. A rule that
    depends on values counts only where a run has `observed` it.
    """

    def __init__(
        self,
        model: ir.Model,
        options: Options,
        cache: Cache | None = None,
        *,
        every_size: bool = True,
        observed: Collection[Observed] = (),
    ) -> None:
        self.context = RuleContext(model, options, cache)
        self.observed, seen = observed, {name for name, _ in observed}
        self.target = AtcTarget(self.context, lambda rule: not rule.by_values or rule.name in seen)
        self.found = [
            each
            for each in self.target.all_matches()
            if not each.pattern.by_values or place_in_source(each) in observed
        ]
        if options.gears and (every_size or any(each.diagnostic.open for each in self.found)):
            self.found = in_gears(self.context, self.found)
        elif every_size:
            self.found = at_ends(self.context, self.found)

    @functools.cached_property
    def speed(self) -> AtcTarget:
        return AtcTarget(self.context, lambda _: True, slow=True)

    @functools.cached_property
    def slow(self) -> list[RuleMatch]:
        """The slow nodes that `fix` answers for: with `fast` all, and else those that it has added."""
        nodes = [x for x in self.context.nodes if self.context.options.fast or is_added(x)]
        found, chosen = self.speed.all_matches(nodes) if nodes else [], set(nodes)
        return [each for each in found if each.diagnostic.node in chosen]

    @functools.cached_property
    def move(self) -> OpsetMove | None:
        """The change of opset that would fix the most."""
        opset, last = self.context.opset, self.context.options.last_opset
        wanted = [diagnostic.opsets for _, diagnostic in self.found if diagnostic.opsets]
        if opset < last and any(
            isinstance(self.target.plan(each), OldOpset) for each in self.found
        ):
            wanted.append(range(13 if opset < 13 else last, last + 1))
        return best_move(self.context, wanted)

    @functools.cached_property
    def unblocking(self) -> list[tuple[RuleMatch, Change]]:
        """Changes that do away with nodes that cannot go to the other opset."""
        failures, changes = self.move.plan.failures if self.move else {}, []
        for found in self.found:
            if (node := found.diagnostic.node) and node in failures:
                plan = self.target.plan(found)
                if change := self.target.folding(found) if isinstance(plan, InputError) else plan:
                    changes.append((found, change))
        return changes

    def obstacle(self, found: RuleMatch) -> str:
        """What keeps a match from being fixed at once. Empty if nothing does."""
        plan, move, node = self.target.plan(found), self.move, found.diagnostic.node
        if not isinstance(plan, InputError):
            return ""
        if move and (move.opset in found.diagnostic.opsets or isinstance(plan, OldOpset)):
            own = move.plan.failures.get(node) if node else None
            return str(own or next(iter(move.plan.failures.values()), ""))
        if self.context.options.gears:
            return str(plan).replace(FIX_THE_SIZES, "it needs one size; make a model for each gear")
        return str(plan)

    def leftover(self, found: RuleMatch) -> str:
        """Why `fix` has not fixed a match. Only a change of opset that it has undone can seem free."""
        return self.obstacle(found) or "no one opset serves this node and all others"
