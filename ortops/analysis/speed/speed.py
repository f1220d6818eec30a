"""`slow_nodes`: what will be slow on the chip, costliest first."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Unpack

from ortops.analysis.check.check import Finding, about, place_of, quietly
from ortops.analysis.out_nodes import up_to_out_nodes
from ortops.analysis.speed.work import LargestSizes, Work, work_at_largest
from ortops.cann.analysis import Analysis
from ortops.cann.opening import opened, require_fitting_shapes
from ortops.cann.options import Keywords, Options
from ortops.cann.target import RuleMatch
from ortops.errors import InputError
from ortops.model.collector import collector_paused
from ortops.model.io.load import ModelSource, path_of


@dataclass(frozen=True)
class SlowNode(Finding):
    """A finding whose effect is "slow". It is `mendable` if `fix --fast` rewrites it."""

    elements: int = 0
    """Of the node's largest tensor. An axis that nothing bounds counts as 64."""
    measured: str = ""
    """What someone has measured such a node to cost, and on which chip."""

    @property
    def on_cpu(self) -> bool:
        return "on the AI CPU" in self.message


class SlowNodes(list[SlowNode]):
    """The slow nodes, costliest first, and what else is known of the model's speed."""

    options: list[SlowNode]
    """The options of ATC's, and changes to the model's ends, that would help."""
    work: Work
    target: Options
    obstacles: int
    """How many errors `check` finds. What `fix` writes for them is not judged here."""


def slow_nodes(model: ModelSource, **target: Unpack[Keywords]) -> SlowNodes:
    """The nodes that fall to the AI CPU or are of a slow pattern. The keywords are those of `check`."""
    return speed_of(model, Options.of(target))


@collector_paused()
def speed_of(source: ModelSource, options: Options) -> SlowNodes:
    with quietly():
        file = opened(up_to_out_nodes(source, options.further), options)
        require_fitting_shapes(file)
        analysis = Analysis(file.model, file.options, every_size=False)
        findings = about(path_of(source), ranked(analysis, analysis.speed.all_matches()))
        result = SlowNodes(each for each in findings if each.node)
        result.options = [each for each in findings if not each.node]
        result.work, result.target = work_at_largest(analysis.context), analysis.context.options
        found = [*analysis.found, *file.found]
    result.obstacles = sum(x.pattern.is_error(x.diagnostic) for x in found)
    return result


def ranked(analysis: Analysis, found: Iterable[RuleMatch]) -> list[SlowNode]:
    """The findings, by the elements of each node times the weight of its rule."""
    context, sizes, rows = analysis.context, LargestSizes(analysis.context), []
    for each in found:
        (rule, diagnostic), plan = each, analysis.speed.plan(each)
        ports = (*node.inputs, *node.outputs) if (node := diagnostic.node) else ()
        tensors = (x for x in ports if x and x not in context.constants)
        elements = max(map(sizes.elements, tensors), default=0)
        mendable = not isinstance(plan, InputError)
        advice = "`ortops fix --fast` rewrites it" if mendable else str(plan)
        finding = SlowNode(
            "warning", *place_of(each), diagnostic.what, advice, rule.name, "slow", mendable,
            diagnostic.releases, elements, rule.measured,
        )  # fmt: skip
        rows.append((elements * rule.weight, finding))
    return [finding for _, finding in sorted(rows, key=lambda row: -row[0])]
