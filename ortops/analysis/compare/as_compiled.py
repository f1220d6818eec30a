"""The model as ATC compiles it, for the errors that plain rounding does not explain."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import onnx_ir as ir

from ortops.analysis.compare.reruns import Group, Rerunner
from ortops.cann.compilation import Compilation
from ortops.cann.options import Options
from ortops.cann.precision.assign import Chooser
from ortops.cann.target import RuleMatch
from ortops.definition.dtypes import HALVES
from ortops.model.deviations import GATES
from ortops.model.graph import label
from ortops.model.metadata import origin_of
from ortops.runtime.rounding import Format, Misreading, Rounding
from ortops.runtime.simulation import Roundings
from ortops.runtime.stepping.executor import Executor
from ortops.shapes.cache import Cache


class Misread(NamedTuple):
    """Some misreadings that may hold together."""

    matches: list[RuleMatch]
    instead: Mapping[ir.Node, Misreading]


class AsCompiled:
    """Reruns nodes with the compiler's fusions, types and misreadings."""

    def __init__(
        self, model: ir.Model, options: Options, feeds: Mapping[str, Any], cache: Cache
    ) -> None:
        self._compilation = Compilation(model, options, [feeds], cache=cache)
        executor = Executor(model, precision=self._compilation, reused=True, cache=cache)
        self.rerunner = Rerunner(executor)
        chooser = Chooser(executor.inference, self._compilation.options)
        self.roundings: Roundings = chooser.choose(chooser.kept).roundings
        self.kept = set(map(label, chooser.kept))

    def other_overflow(self, group: Group) -> Roundings:
        """The roundings with infinity where the chip saturates, and the other way round."""

        def other(form: Format | None) -> Format | None:
            return Format(form.dtype, not form.clamps) if form and form.dtype in HALVES else form

        own: dict[ir.Node, Rounding] = {
            x: self.roundings[x] for x in group.nodes if x in self.roundings
        }
        return {
            node: x._replace(
                inputs=tuple(map(other, x.inputs)),
                outputs=tuple(map(other, x.outputs)),
                inside=other(x.inside),
            )
            for node, x in own.items()
        }

    def stepwise(self, group: Group) -> Roundings | None:
        """The roundings, with those of each step of a 16-bit recurrent layer. None if it has no such layer."""
        layers = {
            node: rounding._replace(inside=form)
            for node in group.nodes
            if node.op_type in GATES and not node.domain and (rounding := self.roundings.get(node))
            if (form := rounding.inputs[0])
        }
        return {**self.roundings, **layers} if layers else None

    def misreadings(self, group: Group) -> Iterator[Misread]:
        """What ATC may make of a group: each rule alone, all rules of each release, and all."""
        unknown = self._in(group, self._compilation.unsimulated)
        found = [each for each in self._in(group, self._compilation.matches) if each not in unknown]
        rules = list(dict.fromkeys(each.pattern for each in found))
        by_release = (
            frozenset(x.pattern for x in found if release in x.diagnostic.releases)
            for release in self._compilation.options.releases
        )
        for chosen in dict.fromkeys(
            [*(frozenset([x]) for x in rules), *by_release, frozenset(rules)]
        ):
            instead = {}
            for rule in rules:
                instead.update(self._compilation.misreadings(rule) if rule in chosen else {})
            if len(chosen) == len(rules):  # Two rules on one node have a formula together.
                instead = self._compilation.misreadings()
            if chosen:
                yield Misread([each for each in found if each.pattern in chosen], instead)

    def suspected(self, group: Group) -> list[RuleMatch]:
        """The misreadings in a group that hold whatever the values are."""
        found = self._in(group, self._compilation.matches)
        return [each for each in found if not each.pattern.by_values and not each.diagnostic.open]

    def _in(self, group: Group, matches: list[RuleMatch]) -> list[RuleMatch]:
        # A simulation may have replaced a node, to raise the opset.
        origins = set(map(origin_of, group.nodes))
        return [x for x in matches if x.diagnostic.node and origin_of(x.diagnostic.node) in origins]
