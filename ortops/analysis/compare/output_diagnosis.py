"""Why an output fails although each node is right for its own inputs."""

from bisect import bisect_left
from contextlib import suppress
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.causes import deciding_node
from ortops.analysis.accuracy.metrics import Distance, float_pair
from ortops.analysis.accuracy.outputs import OutputError
from ortops.analysis.compare.causes import FEW, Cause, Causes, listed, reaches
from ortops.analysis.compare.comparator import Entry, Pair
from ortops.analysis.compare.local_error import Hypothesis
from ortops.analysis.compare.reruns import INFINITE, Narrowing
from ortops.analysis.compare.rule import LocalRule
from ortops.analysis.compare.ties import TIES
from ortops.analysis.tensor_keys import key_of
from ortops.chip.dump.contents import Key
from ortops.definition import Array
from ortops.errors import InputError
from ortops.model.graph import label, stored

_ONE_ROUNDING, _MANY_IN_FLOAT32 = 2.0**-11, 2.0**-18


class _Step(NamedTuple):
    """A tensor in a group that has overflowed."""

    key: Key
    """Of the group's row."""
    node: ir.Node
    value: ir.Value
    name: str
    sign: str
    """A sentence on it, if float16 cannot hold it."""


class OutputDiagnosis(Causes):
    """Looks for a bad weight, an overflow, a misreading or a changed length, and else blames rounding."""

    def cause(self, rule: LocalRule, end: Key) -> Cause | None:
        """The cause of one output. None if chance is the cause."""
        entry = self._entries[end]
        assert entry.output and entry.pair
        group = rule.rerunner.group(rule.names[end], ())
        keys = [key_of(y) for node in group.nodes for y in node.outputs]
        before = {key: self._entries[key] for key in keys if key in self._entries}
        if weight := rule.spoilt_by.get(end):
            reader, sentence = key_of(weight.reader.outputs[0]), str(weight)
            advice = "export the model again, from weights that are sound"
            return Cause(
                "weight",
                sentence,
                advice,
                reader[:1],
                self._row_of(reader, end),
                "weight",
                sentence,
            )
        if "not_finite" in entry.output.failures and _is_the_odd_one(entry.pair):
            sentence = (
                f"the model itself gives NaN or infinity in '{entry.output.name}' for these inputs"
            )
            advice = "give inputs that the model is made for, or export a float16 model in float32"
            return Cause("evidence", sentence, advice, (), end, detail=sentence)
        first = next(
            (x for x in before.values() if x.is_reshaped or "random" in x.row.failures), entry
        )
        if "random" in first.row.failures and not (first.is_reshaped and self._deciding(rule, end)):
            return None
        found = self._spoiler(rule, before, entry.output, entry.pair.expected, end)
        found = found or (self._length(rule, end) if entry.is_reshaped else None)
        if found:
            return found._replace(detail=f"{found.detail}, so {entry.output.detail}")
        return self._rounding(rule, before, entry.output)._replace(key=end)

    def _row_of(self, key: Key, end: Key) -> Key:
        """The row that holds a node's work: its own, or that of its group."""
        rows = (
            each
            for each, x in self._entries.items()
            if each == key or key[0] in x.explanation.nodes
        )
        return next(rows, end)

    def _spoiler(
        self,
        rule: LocalRule,
        before: dict[Key, Entry],
        error: OutputError,
        expected: Array,
        end: Key,
    ) -> Cause | None:
        """An overflow or a misreading that, by itself, does at least half of the harm to the output."""
        found = {key: x.explanation for key, x in before.items() if x.explanation.hypothesis}
        is_infinite, tried = "not_finite" in error.failures, set[object]()
        steps = self._steps(rule, [x for x in found if found[x].kind == "overflow"])

        def harms(hypothesis: Hypothesis, count: int | None = None) -> bool:
            only = None if count is None else {x.name for x in steps[:count]}
            y = _output_under(rule, hypothesis, rule.names[end], only)
            own = self.comparator.tolerance.error(error.name, expected, y)
            return bool(own.failures) or own.error >= error.error / 2 > 0

        for key, each in found.items():
            hypothesis = each.hypothesis
            assert hypothesis
            if is_infinite and hypothesis.overflow:
                hypothesis = hypothesis._replace(overflow=INFINITE)
            if (kind := (hypothesis.overflow, *(x.pattern for x in each.misreadings[:1]))) in tried:
                continue
            tried.add(kind)
            if each.kind == "misread" and harms(hypothesis):
                return self._misread(key)
            if each.kind == "overflow" and steps and harms(hypothesis, len(steps)):
                # Earlier ones may be harmless, as a mask is, or a cube that only goes into a Tanh.
                first = bisect_left(range(1, len(steps)), True, key=partial(harms, hypothesis))
                return self._overflow_at(steps[first:])
        if is_infinite and steps:
            return self._overflow_at([x for x in steps if x.sign] or steps)
        return None

    def _overflow_at(self, steps: list[_Step]) -> Cause:
        """The overflow at the first step. If the keep file holds that, a later one outside it comes first."""
        if not steps[0].sign:
            return self._hidden_overflow(steps[0])
        causes = []
        for key, _, value, _, sign in (x for x in steps if x.sign):
            name, names = key_of(value)[0], self._entries[key].explanation.nodes
            users = [name, *map(label, value.consumers())]
            where = "" if name == key[0] else f" in '{name}'"
            cause = self._overflow(sign, (name,) if names[FEW:] else names, users)
            causes.append(
                cause._replace(key=key, failure="overflow", detail=f"float16 overflows{where}")
            )
            if not self._kept.issuperset(users):
                return causes[-1]
        return causes[0]

    def _hidden_overflow(self, step: _Step) -> Cause:
        """One that no result shows: it is a constant's or a mask's, or lies inside a kernel."""
        names = self._entries[step.key].explanation.nodes
        names = key_of(step.value)[:1] if names[FEW:] else names
        weights = (
            (x.name or "", t.numpy())
            for x in step.node.inputs
            if x and (t := stored(x)) is not None and t.dtype.is_floating_point()
        )
        sign = f"a number in {listed(names)} is outside the range of float16"
        sign = next((f"the constant {each}" for each in starmap(reaches, weights) if each), sign)
        return self._overflow(sign, names)._replace(
            key=step.key, failure="overflow", detail="a number is outside the range of float16"
        )

    def _steps(self, rule: LocalRule, keys: list[Key]) -> list[_Step]:
        """The computed tensors of these rows' groups, in graph order."""
        rerunner, recorded, steps = rule.recorded.rerunner, rule.recorded, []
        for key in keys:
            group = rerunner.group(rule.names[key], recorded)
            for value, x in rerunner.steps(group, recorded.read):
                if value in rerunner.computed and (node := value.producer()):
                    sign = ""
                    if isinstance(x, np.ndarray) and x.dtype.kind == "f":
                        unmasked, _ = self.comparator.tolerance.unmasked(x, x)
                        sign = reaches(key_of(value)[0], unmasked)
                    steps.append(_Step(key, node, value, rerunner.names[value], sign))
        return sorted(steps, key=lambda x: rerunner.places[x.node])

    def _deciding(self, rule: LocalRule, end: Key) -> Key | None:
        def may_differ(node: ir.Node) -> bool:
            rows = [self._entries.get(key_of(y)) for y in node.outputs]
            is_computed = not rule.rerunner.computed.isdisjoint(node.outputs)
            return is_computed and not all(x and x.row.metrics.max_error == 0 for x in rows)

        node = deciding_node(rule.graph, rule.values[end], may_differ)
        return key_of(node.outputs[0]) if node else None

    def _length(self, rule: LocalRule, end: Key) -> Cause | None:
        if (key := self._deciding(rule, end)) is None:
            return None
        node = f"'{key[0]}' ({self.comparator.reference.operators[key]})"
        sentence = f"rounding changes the result of {node}, which decides a length"
        return Cause(
            "rounding",
            sentence,
            self.advice.precision(),
            key[:1],
            self._row_of(key, end),
            "length",
            f"{node} decides a length",
        )

    def _rounding(self, rule: LocalRule, before: dict[Key, Entry], error: OutputError) -> Cause:
        """Rounding as the cause. It names the nodes at which the error grows most."""
        errors = {
            rule.names[key]: np.nan_to_num(x.row.metrics.euclidean) for key, x in before.items()
        }

        def growth(key: Key) -> float:
            fed = (errors.get(x, 0) for x in before[key].explanation.sources)
            return float(errors[rule.names[key]] / max([_ONE_ROUNDING, *fed]))

        untied = [key for key, x in before.items() if x.explanation.why != TIES] or list(before)
        names = before[worst := max(untied, key=growth)].explanation.nodes or worst[:1]
        detail = f"{error.detail}, though no node is wrong for its own inputs"
        tied = next((key for key, x in before.items() if x.explanation.why == TIES), None)
        if tied and before[tied].output is error:
            advice = "compare the values that it picks, which are right"
            return Cause("rounding", f"at '{tied[0]}', {TIES}", advice, tied[:1], detail=detail)
        rounded = [x.explanation.nodes for x in before.values() if x.explanation.kind == "rounding"]
        # An error below the floor is no rounding either, if it comes at once among exact tensors.
        inexact = (key for key, x in before.items() if x.row.metrics.euclidean > _MANY_IN_FLOAT32)
        is_wide = rule.recorded.is_wide and not rule.recorded.is_narrow
        if is_wide and (key := next(inexact, None)) and _own_error(rule, key) > _ONE_ROUNDING / 4:
            rounded.append(before[key].explanation.nodes or key[:1])
        if rounded and is_wide:
            sentence = (
                f"{listed(rounded[0])} errs as 16 bits would, but the dump holds only wider numbers"
            )
            advice = "if the chip rounds between them, give its --precision_mode; or else that node is wrong"
            return Cause(
                "node", sentence, advice, rounded[0], detail=f"{error.detail}, and {sentence}"
            )
        where = f", most {'inside' if names[1:] else 'at'} {listed(names)}"
        where += f". Besides, at '{tied[0]}', {TIES}" if tied else ""
        return Cause(
            "rounding", f"rounding adds up{where}", self.advice.precision(), names, detail=detail
        )


def _output_under(
    rule: LocalRule, hypothesis: Hypothesis, name: str, only: set[str] | None
) -> Array | None:
    """An output, if the hypothesis holds for the nodes of `only`, or else for all. None if a node refuses then."""
    (rerunner, roundings, overflow), feeds = hypothesis, rule.recorded.feeds
    narrowing = Narrowing(overflow, only=only)
    with suppress(InputError):
        y = rerunner.run(rerunner.group(name, feeds), feeds.__getitem__, roundings, narrowing)
        return narrowing.of(y) if only is None or name in only else y
    return None


def _own_error(rule: LocalRule, key: Key) -> float:
    """Also for a tensor that was so near to the reference that nothing was rerun."""
    name, recorded = rule.names[key], rule.recorded
    with suppress(InputError):
        if name in recorded:
            exact = recorded.rerunner.run(recorded.rerunner.group(name, recorded), recorded.read)
            if exact.shape == (found := recorded.read(name)).shape:
                return Distance().add(exact, found)
    return 0.0


def _is_the_odd_one(pair: Pair) -> bool:
    """Whether the reference is not finite in places, and the chip's tensor is no worse."""
    if pair.found is None:
        return False
    a, b = (np.isfinite(x) for x in float_pair(pair.expected, pair.found))
    return bool((b >= a).all() and not a.all())
