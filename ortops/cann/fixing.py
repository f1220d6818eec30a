"""Applies the rules' rewrites, round after round, until none is left that would work."""

from collections import Counter
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from ortops.cann.analysis import Analysis, Observed, place_in_source, safer_move
from ortops.cann.folding import prune, unread
from ortops.cann.plugins import LAST_OPSET
from ortops.cann.releases import span
from ortops.cann.rule import FILE_RULES
from ortops.cann.target import AtcTarget, RuleMatch
from ortops.definition.nesting import subgraphs
from ortops.errors import InternalError
from ortops.limits import MAX_DEPTH
from ortops.model.graph import definition_of
from ortops.rewrite.legalize import apply
from ortops.rewrite.patterns import Change
from ortops.rewrite.rewriter import Rewriter

# A round is needed for each level of subgraphs, and for each rewrite whose nodes need another.
_MAX_ROUNDS = 3 * MAX_DEPTH
# These come to an end by themselves, but each may have to wait for the one before it.
_FLATTENING = {"loop", "constant-condition", "no-plugin", "quantised-move"}

_OPSET = ("opset", None)


def apply_fixes(analysis: Analysis, *, speeds_up: bool = True) -> tuple[Counter[str], Analysis]:
    """Rewrite the model. Returns at how many places each rule applied, and the last analysis."""
    model, options = analysis.context.model, analysis.context.options
    applied, spared, visited = dict[Observed, None](), unread(model), {model.opset_imports[""]}
    rounds = 0
    while True:
        done = _round(analysis, visited)
        if not done and speeds_up:
            done = _lowest_stage(analysis.speed, analysis.slow)
        if not done and (options.gears or options.ends):  # One gear alone may show something.
            analysis = Analysis(model, options, observed=analysis.observed)
            done = _round(analysis, visited) if options.gears else []
        if not done:
            break
        applied.update(dict.fromkeys(done))
        prune(model, spared)
        rounds += _FLATTENING.isdisjoint(name for name, _ in done)
        if rounds == _MAX_ROUNDS:
            raise InternalError(f"the rewrites do not settle; the last was {done[-1][0]}")
        cache, left = analysis.context.inference.cache, set(analysis.observed).difference(done)
        analysis = Analysis(model, options, cache, every_size=False, observed=left)
    if any(name == "opset" and place for name, place in applied):
        applied.pop(_OPSET, None)
    return Counter(name for name, _ in applied), analysis


def obstacles(analysis: Analysis, found: Sequence[RuleMatch]) -> list[str]:
    """For each match, why `fix` will not fix it, or "" if it will. This may change the model.

    One rewrite may clear the way for another, or leave a node that has none. So unless each match is
    plain, the model is fixed, to see what is left.
    """
    first = list(map(analysis.obstacle, found))
    if all(map(_is_plain, found, first)):
        return first
    _, last = apply_fixes(analysis, speeds_up=False)
    own = {(_place(each), each.pattern) for each in found}
    left, brought = dict[object, str](), dict[object, str]()
    for each in (each for each in last.found if each.pattern.is_obstacle):
        if (key := (_place(each), each.pattern)) in own:
            left.setdefault(key, last.leftover(each))
        elif not each.diagnostic.opsets:  # The model's opset is no fault of the node's rewrite.
            brought.setdefault(_place(each), last.leftover(each))
    return [
        left.get((_place(each), each.pattern)) or brought.get(_place(each), "")
        if each.pattern.is_obstacle and each.pattern not in FILE_RULES
        else reason
        for each, reason in zip(found, first, strict=True)
    ]


def _is_plain(found: RuleMatch, obstacle: str) -> bool:
    """Whether it has a rewrite that rests on no open size, and brings in no body or decomposition."""
    if (node := found.diagnostic.node) is None:
        return True
    is_staged = found.diagnostic.stage is not None
    return not (
        obstacle or found.diagnostic.open or is_staged or definition_of(node) or subgraphs(node)
    )


def _place(found: RuleMatch) -> object:
    return place_in_source(found)[1]


def _round(analysis: Analysis, visited: set[int]) -> list[Observed]:
    """Changes the opset, or else clears the way for that, or else rewrites. Names the rules.

    The model leaves the last opset only once the rewrites that may need it are done.
    """
    model, move = analysis.context.model, analysis.move
    # On the way to an older opset, quantisers would turn into arithmetic that no stage knows.
    if move and move.opset < analysis.context.opset and (done := _staged_round(analysis)):
        return done
    if move and move.opset not in visited:
        if not move.plan.failures:
            done = [place_in_source(each) for each in analysis.found if move.fixes(each.diagnostic)]
            move.make(model)
            visited.add(move.opset)
            return done or [_OPSET]
        if done := _apply(model, analysis.unblocking):
            return done
    if done := _staged_round(analysis):
        return done
    plans = analysis.target.legalize(analysis.found, partial=True).changes
    if analysis.context.opset == LAST_OPSET:
        if done := _apply(model, (each for each in plans if not each[0].diagnostic.easier_at)):
            return done
        # From 9.1 on, opset 18 is as safe as 17, but for the nodes that say otherwise.
        is_safer = analysis.context.options.releases[0] in span(last="9.0") or bool(plans)
        if is_safer and (move := safer_move(analysis.context)):
            move.make(model)
            done = [place_in_source(each) for each in analysis.found if each.diagnostic.easier_at]
            return done or [_OPSET]
    return _apply(model, plans)


def _staged_round(analysis: Analysis) -> list[Observed]:
    staged = [each for each in analysis.found if each.diagnostic.stage is not None]
    return _lowest_stage(analysis.target, staged)


def _lowest_stage(target: AtcTarget, found: Sequence[RuleMatch]) -> list[Observed]:
    """Rewrites the matches of the lowest stage that has any with a rewrite."""
    for stage in sorted({each.diagnostic.stage or 0 for each in found}):
        own = (each for each in found if (each.diagnostic.stage or 0) == stage)
        if done := _apply(target.context.model, target.legalize(own, partial=True).changes):
            return done
    return []


def _apply(model: ir.Model, changes: Iterable[tuple[RuleMatch, Change]]) -> list[Observed]:
    pending = list(changes)
    return list(map(place_in_source, apply(Rewriter(model), pending))) if pending else []
