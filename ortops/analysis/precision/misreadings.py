"""What ATC's misreadings cost on the user's samples."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.outputs import (
    MAX_ERROR,
    Errors,
    Tolerance,
    largest,
    passes,
    tolerance_of,
)
from ortops.analysis.precision.criteria import Goal
from ortops.analysis.precision.trials import Trials, results_of
from ortops.analysis.samples import Feeds
from ortops.cann.compilation import Compilation
from ortops.cann.rule import Rule
from ortops.errors import InputError, NodeError
from ortops.model.graph import reads_of
from ortops.model.metadata import origin_of
from ortops.rewrite.patterns import Diagnostic, Unfixable
from ortops.runtime.rounding import Misreading, with_misreadings
from ortops.runtime.stepping.executor import Executor, Policy

_NOTICEABLE = Tolerance(1e-3, 1e-2)
"""More than the chip's approximations of functions come to."""
_EXACT = Policy(roundings={}, enters_branches=True)


@dataclass(frozen=True)
class MisreadingCost:
    """How much one kind of misreading changes the outputs."""

    rule: str
    nodes: list[str]
    """In graph order."""
    operator: str
    what: str
    """What the chip does at the first."""
    releases: tuple[str, ...]
    error: float
    """Of the outputs, with no other misreading."""
    reshapes: bool
    """Whether an output then has another shape, or none."""
    spoils: bool
    """Whether that is beyond the limits."""
    by_values: bool
    """Whether it was found by the run, so that `fix` needs the sample too."""
    obstacle: str
    """Why `fix` cannot mend it, if that is known."""


def tripped(
    executor: Executor, misreadings: Mapping[ir.Node, Misreading], feeds: Feeds
) -> list[ir.Node]:
    """The nodes that a misreading changes, each from its true inputs. Those that it changes much, if any."""
    instead, changed = with_misreadings({}, misreadings), dict[ir.Node, bool]()
    run = executor.run(feeds, _EXACT)
    for node, place, exact, _ in (each for each in run if each.node in instead):
        inputs = {x: run.live[x] for x in node.inputs if x and x in run.live}
        try:
            other = executor.runner.run(node, reads_of(node), inputs, instead)[place]
        except InputError:
            other = np.zeros(0)
        if not np.array_equal(exact, other):
            is_slight = exact.dtype.kind == "f" and not _NOTICEABLE.error("", exact, other).failures
            changed[node] = changed.get(node, False) or not is_slight
    return [node for node, much in changed.items() if much] or list(changed)


def observed_misreadings(
    compilation: Compilation, executor: Executor, feeds: Feeds
) -> Iterator[tuple[Rule, ir.Node]]:
    """Where a rule that depends on values, and has a rewrite, spoils the outputs for these inputs."""
    exact, tolerance = results_of(executor, feeds, _EXACT), tolerance_of(executor.inference)
    rules = (rule for rule, _ in compilation.matches if rule.by_values and rule.fix)
    for rule in dict.fromkeys(rules):
        misreadings = compilation.misreadings(rule)
        try:
            policy = replace(_EXACT, roundings=with_misreadings({}, misreadings))
            found = results_of(executor, feeds, policy)
        except NodeError:
            found = {}
        if not passes(tolerance.errors(exact, found)):
            yield from ((rule, node) for node in tripped(executor, misreadings, feeds))


def misreading_costs(trials: Trials) -> list[MisreadingCost]:
    """The cost of each rule. One that depends on values is listed only if it spoils the outputs.

    Rounding plays a part only where it does no harm by itself: a reciprocal is worse in float16.
    """
    compilation, costs = trials.compilation, []
    by_rule = defaultdict[Rule, list[Diagnostic]](list)
    for rule, diagnostic in compilation.matches:
        if not (rule.by_values and passes(trials.errors)):
            by_rule[rule].append(diagnostic)
    for rule, found in by_rule.items():
        if not (misreadings := compilation.misreadings(rule)):
            continue
        errors = trials.with_only(with_misreadings({}, misreadings))
        if passes(errors) and not (rule.by_values or passes(trials.errors)):
            errors = _with_rounding(trials, misreadings) or errors
        # At these sizes an open one may not apply.
        is_idle = all(each.open for each in found) and not largest(errors)
        if is_idle or (rule.by_values and passes(errors)):
            continue
        if rule.by_values:
            nodes = set(tripped(trials.executor, misreadings, trials.feeds(trials.hard[0])))
            found = [each for each in found if each.node in nodes] or found
        cost = _cost(rule, found, errors)
        if rule.by_values and trials.goal != Goal() and cost.error < MAX_ERROR:
            cost = replace(cost, obstacle=f"it mends only what costs {MAX_ERROR:.0%} or more")
        costs.append(cost)
    return costs


def _with_rounding(trials: Trials, misreadings: Mapping[ir.Node, Misreading]) -> Errors | None:
    """The errors of the rounded model with these misreadings, if it passes without them."""
    if not passes(trials.only_rounded):
        return None
    errors = trials.with_only(with_misreadings(trials.choice.roundings, misreadings))
    return errors if largest(errors) > 2 * largest(trials.only_rounded) else None


def _cost(rule: Rule, found: list[Diagnostic], errors: Errors) -> MisreadingCost:
    first, origins = found[0], [origin_of(each.node) for each in found if each.node]
    return MisreadingCost(
        rule=rule.name,
        nodes=list(dict.fromkeys(each.name for each in origins)),
        operator=origins[0].op_type,
        what=first.what,
        releases=first.releases,
        error=largest(errors),
        reshapes=any("shape" in each.failures for each in errors),
        spoils=not passes(errors),
        by_values=rule.by_values,
        obstacle=first.fix.reason if isinstance(first.fix, Unfixable) and not first.opsets else "",
    )
