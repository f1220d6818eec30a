"""Finds few nodes to keep in float32, by running the model for one set of them after another."""

import bisect
import math
from collections.abc import Iterable, Sequence

from onnx_ir import DataType

from ortops.analysis.accuracy.outputs import Errors, largest, passes
from ortops.analysis.precision.range_faults import RangeFaults
from ortops.analysis.precision.sensitivity import sensitivities
from ortops.analysis.precision.trials import Trials
from ortops.cann.kernels.fusion import Unit

Stretch = frozenset[Unit]
_WORK, _LEAST_TRIALS, _MOST_TRIALS = 1e9, 6, 100
"""How many elements the trials that thin a set may compute, and the limits on their number."""


def runs_of(sets: Iterable[Sequence[Unit]]) -> list[Stretch]:
    """Sets that share a unit, joined. A run helps only as a whole: a unit left out narrows again."""
    leader: dict[Unit, Unit] = {}

    def find(unit: Unit) -> Unit:
        while (above := leader.setdefault(unit, unit)) is not unit:
            leader[unit] = leader[above]
            unit = above
        return unit

    for units in sets:
        for unit in units:
            leader[find(unit)] = find(units[0])
    groups: dict[Unit, set[Unit]] = {}
    for unit in list(leader):
        groups.setdefault(find(unit), set()).add(unit)
    return list(map(frozenset, groups.values()))


class KeepSearch:
    """Finds few nodes to keep in float32. Slow ones, which have no float32 kernel on the AI Core, come last."""

    def __init__(self, trials: Trials, faults: RangeFaults) -> None:
        self._trials, self._faults = trials, faults
        self._budget = min(max(int(_WORK / trials.work), _LEAST_TRIALS), _MOST_TRIALS)
        self._narrow = [
            x for x, types in trials.choice.types.items() if set(types) != {DataType.FLOAT}
        ]
        engines = {unit: trials.chooser.engine_if_kept(unit) for unit in trials.choice.types}
        self.refused = {unit for unit, engine in engines.items() if engine == "none"}
        self._slow = {unit for unit, engine in engines.items() if engine == "AI CPU"}

    def found(self) -> tuple[list[Unit], Errors] | None:
        """The runs of nodes around overflows come first, then those around all range faults, then any node.

        A run that begins with a clamped constant is mostly a mask, and harmless.
        """
        touching = self._faults.touching
        overflows = runs_of(touching["overflow"].values())
        runs = runs_of(units for found in touching.values() for units in found.values())
        stages = [[x for x in overflows if x.isdisjoint(self._faults.clamping)], overflows, runs]
        for barred in (self.refused | self._slow, self.refused):
            # If all nodes do not suffice, none of the stages will.
            if barred > self.refused and not self._passes([frozenset(self._narrow) - barred]):
                continue
            for stage in stages:
                groups = _without(barred, stage)
                if groups and (found := self._proven(groups, ranked=False)):
                    return found
            in_runs = _members(runs)
            singles = [frozenset([unit]) for unit in self._narrow if unit not in in_runs]
            if found := self._proven(_without(barred, [*runs, *singles]), ranked=True):
                return found
        return None

    def _proven(self, groups: list[Stretch], *, ranked: bool) -> tuple[list[Unit], Errors] | None:
        """The fewest of the groups that pass on all samples. A known fault goes only if that costs next to nothing."""
        while passes(errors := self._trials.on_hard_samples(_members(groups))):
            if ranked:
                kept = self._by_rank(groups)
            else:
                slack = 1.5 * largest(errors) + 1e-4
                kept = self._thinned(groups, [], len(groups) // 2, self._budget, slack)
                kept = self._without_slow(kept)
            if passes(errors := self._trials.on_all_samples(units := _members(kept))):
                return list(units), errors
        return None

    def _by_rank(self, groups: list[Stretch]) -> list[Stretch]:
        """The most sensitive groups, as many as are needed. The slow ones are settled first, with all others kept."""
        trials = self._trials
        ends = {x.name for x in trials.errors if x.failures} & trials.ends or trials.ends
        nodes = {node for unit in _members(groups) for node in unit.nodes}
        scores = sensitivities(trials.executor, trials.feeds(trials.hard[-1]), ends, nodes)
        overflowing = {x for each in self._faults.touching["overflow"].values() for x in each}

        def score(group: Stretch) -> tuple[bool, float]:
            own = max(scores.get(node, 0) for unit in group for node in unit.nodes)
            return not overflowing.isdisjoint(group), own

        fast = sorted(_without(self._slow, groups), key=score, reverse=True)
        slow = self._fewest(sorted(self._slow_singles(groups), key=score, reverse=True), fast)
        return [*slow, *self._fewest(fast, slow)]

    def _fewest(self, ranking: list[Stretch], others: list[Stretch]) -> list[Stretch]:
        def suffice(count: int) -> bool:
            return self._passes(others + ranking[:count])

        trials = self._budget
        # Doubling finds a short list in few trials, and thinning does the rest.
        counts = [0, *(2**n for n in range(len(ranking).bit_length())), len(ranking)]
        at = bisect.bisect_left(counts[:-1], True, key=suffice)
        finer = range(counts[max(at - 1, 0)], counts[at], counts[at] // (4 * trials) + 1)[1:]
        place = bisect.bisect_left(finer, True, key=suffice)
        count = [*finer, counts[at]][place]
        return self._thinned(ranking[:count][::-1], others, count // trials + 1, trials)

    def _without_slow(self, groups: list[Stretch]) -> list[Stretch]:
        """The groups with only those slow nodes that they need."""
        fast, slow = _without(self._slow, groups), self._slow_singles(groups)
        return [*fast, *self._thinned(slow, fast, len(slow) // 2, _LEAST_TRIALS)]

    def _slow_singles(self, groups: list[Stretch]) -> list[Stretch]:
        slow = _members(groups) & self._slow
        return [frozenset([unit]) for unit in self._narrow if unit in slow]

    def _thinned(
        self,
        groups: list[Stretch],
        others: list[Stretch],
        size: int,
        trials: int,
        slack: float = math.inf,
    ) -> list[Stretch]:
        """Fewer groups that still pass with an error within `slack`. It drops `size` at a time, then fewer."""
        while size and trials > 0:
            start = 0
            while start < len(groups) and (trials := trials - 1) >= 0:
                rest = groups[:start] + groups[start + size :]
                if self._passes(others + rest, slack):
                    groups = rest
                else:
                    start += size
            size //= 2
        return groups

    def _passes(self, groups: list[Stretch], slack: float = math.inf) -> bool:
        errors = self._trials.on_hard_samples(_members(groups))
        return passes(errors) and largest(errors) <= slack


def _members(groups: Iterable[Stretch]) -> set[Unit]:
    return {unit for group in groups for unit in group}


def _without(barred: set[Unit], groups: list[Stretch]) -> list[Stretch]:
    return [group - barred for group in groups if not group <= barred]
