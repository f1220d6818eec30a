"""ATC as the driver's target: where the rules match a model, at each size that the options list."""

from collections.abc import Callable, Iterable
from typing import Any

import onnx_ir as ir

from ortops.cann import rules as _rules  # noqa: F401  (defines them)
from ortops.cann import speed as _speed  # noqa: F401
from ortops.cann.context import RuleContext
from ortops.cann.folding import Fold
from ortops.cann.node import RuleNode, WriteOut
from ortops.cann.options import InputSizes, format_shapes
from ortops.cann.rule import MODEL_RULES, NODE_RULES, RULES, Rule, in_releases
from ortops.errors import InputError, InternalError
from ortops.model.graph import definition_of, label
from ortops.model.ort_probe import load_error
from ortops.rewrite.legalize import Target
from ortops.rewrite.node_view import FIX_THE_SIZES
from ortops.rewrite.patterns import Change, Diagnostic, Match, Rewrite, Unfixable, listed
from ortops.shapes.one_node import one_node_model

RuleMatch = Match[Rule]
_SOME_SIZES = Unfixable("it is so at some sizes only; compile a model of its own for those")
_STUMBLES = (LookupError, ArithmeticError, TypeError, ValueError, AttributeError)


class AtcTarget(Target[Rule]):
    """A model that ATC takes and reads rightly, or else runs fast, by the rules that `takes` chooses."""

    def __init__(
        self, context: RuleContext, takes: Callable[[Rule], bool], *, slow: bool = False
    ) -> None:
        releases = set(context.options.releases)
        kind = (x for x in RULES.values() if (x.effect == "slow") == slow)
        self._rules = {x for x in kind if takes(x) and not releases.isdisjoint(x.releases)}
        super().__init__(context.inference, [each for each in NODE_RULES if each in self._rules])
        self.context = context
        self._plans: dict[int, Change | InputError] = {}

    def view(self, node: ir.Node) -> RuleNode:
        return RuleNode(node, self.context)

    def all_matches(self, nodes: Iterable[ir.Node] | None = None) -> list[RuleMatch]:
        """The matches on the model first, then node by node, and for each node in the order of the rules."""
        context, on_model = self.context, filter(self._rules.__contains__, MODEL_RULES)
        found = [Match(rule, each) for rule in on_model for each in listed(rule.match(context))]
        found += self.matches(context.nodes if nodes is None else nodes)
        found = in_releases(found, context.options)
        places: dict[ir.Node | None, int] = {node: at for at, node in enumerate(context.nodes)}
        order = {rule: place for place, rule in enumerate(RULES.values())}
        return sorted(found, key=lambda x: (places.get(x.diagnostic.node, -1), order[x.pattern]))

    def diagnose(self, pattern: Rule, node: ir.Node) -> list[Diagnostic]:
        try:
            return super().diagnose(pattern, node)
        except _STUMBLES as error:
            reason = self._excuse(node, error)
        except InputError as error:
            reason = error
        # Of a faulty node, a finding says so already.
        if pattern.by_values or pattern.effect == "slow" or not self.inference.is_sound(node):
            return []
        # The advice to declare it is of no use here: declared shapes of inner values are not trusted.
        what = f"ortops cannot tell, as {str(reason).partition(';')[0]}"
        remedy = f"hold the node against the rule yourself: {pattern.summary}"
        fix = Unfixable(remedy if self.context.is_static else FIX_THE_SIZES)
        return [Diagnostic(what, fix, open=True)]

    def plan(self, found: RuleMatch) -> Change | InputError:
        """The change that fixes a match at the model's present opset, or why there is none."""
        node = found.diagnostic.node
        if (key := id(found.diagnostic)) not in self._plans:
            plan = self._attempt(found.diagnostic.fix, node)
            if isinstance(plan, InputError) and not found.diagnostic.opsets:
                plan = self.folding(found) or plan
            self._plans[key] = plan
        return self._plans[key]

    def folding(self, found: RuleMatch) -> Change | None:
        """The node as constants. Whatever is wrong with it does not matter once it is gone."""
        node = found.diagnostic.node
        if not (node and found.pattern.is_obstacle) or node.op_type == "Constant":
            return None
        plan = self._attempt(Fold(self.context, node), node)
        return None if isinstance(plan, InputError) else plan

    def _attempt(self, rewrite: Rewrite, node: ir.Node | None) -> Change | InputError:
        try:
            return rewrite.plan()
        except InputError as reason:
            return reason
        except _STUMBLES as error:
            if node is None:
                raise
            return self._excuse(node, error)

    def _excuse(self, node: ir.Node, error: Exception) -> InputError:
        """The fault of a node that a rule has stumbled over. If the node is valid, that is a bug and raises."""
        imports, inputs = self.context.model.opset_imports, self.inference.input_types(node)
        # ONNX Runtime checks many attributes that onnx's shape rules pass over.
        if self.inference.is_sound(node) and (
            definition_of(node)
            or not load_error(one_node_model(node, node.attributes, inputs, imports))
        ):
            raise InternalError(f"a rule raised {error!r}", label(node), node.op_type) from error
        return InputError("its attributes do not fit its inputs")


def in_gears(context: RuleContext, general: list[RuleMatch]) -> list[RuleMatch]:
    """The matches in all gears. There all sizes are known, which decides what `general` leaves open."""
    fixes = {_key(each): each.diagnostic.fix for each in general}
    found = [each for each in general if not each.diagnostic.open]
    seen = set(map(_key, found))
    for sizes in context.options.gears:
        for each in _at(context, sizes):
            if each.pattern.effect != "tidy" and _key(each) not in seen:
                fix = fixes.get(_key(each), _for_all_sizes(each, context))
                found.append(_placed(each, sizes, fix=fix))
                seen.add(_key(each))
    return found


def at_ends(context: RuleContext, general: list[RuleMatch]) -> list[RuleMatch]:
    """Adds what is wrong only at an end of the ranges. Those are warnings: no run need go there."""
    found, seen = list(general), set(map(_key, general))
    for sizes in context.options.ends:
        for each in _at(context, sizes):
            if each.pattern.is_obstacle and each.diagnostic.node and _key(each) not in seen:
                found.append(_placed(each, sizes, likely=True, fix=_for_all_sizes(each, context)))
                seen.add(_key(each))
    return found


def _for_all_sizes(found: RuleMatch, context: RuleContext) -> Rewrite:
    """The match's rewrite, if it says that it serves all sizes."""
    fix = found.diagnostic.fix
    if isinstance(fix, WriteOut) and fix.at_any_size and context.options.gears:
        return RuleNode(fix.n.untracked, context).rewrite(fix.formula)
    return fix if isinstance(fix, Unfixable) else _SOME_SIZES


def _key(found: RuleMatch) -> tuple[Rule, object]:
    """The same at all sizes."""
    return found.pattern, found.diagnostic.node or found.diagnostic.what


def at_sizes(
    context: RuleContext, chosen: Callable[[Rule], bool], all_sizes: Iterable[InputSizes]
) -> list[RuleMatch]:
    """What the chosen rules find in the model as it is, and then at each of these sizes."""
    seen = set(map(_key, found := AtcTarget(context, chosen).all_matches()))
    for sizes in all_sizes:
        found += [each for each in _at(context, sizes, chosen) if _key(each) not in seen]
        seen.update(map(_key, found))
    return found


def _without_a_run(rule: Rule) -> bool:
    return not rule.by_values


def _at(
    context: RuleContext, sizes: InputSizes, chosen: Callable[[Rule], bool] = _without_a_run
) -> list[RuleMatch]:
    with context.resized(sizes, gear=bool(context.options.gears)) as sized:
        return AtcTarget(sized, chosen).all_matches()


def _placed(found: RuleMatch, sizes: InputSizes, **changes: Any) -> RuleMatch:
    what = f"at {format_shapes(sizes)}, {found.diagnostic.what}"
    return Match(found.pattern, found.diagnostic._replace(what=what, **changes))
