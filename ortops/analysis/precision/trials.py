"""Runs a model on the samples, with one set of kept nodes after another."""

import functools
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.causes import ReferenceCheck
from ortops.analysis.accuracy.outputs import Errors, largest, passes, worst_of
from ortops.analysis.precision.criteria import Goal
from ortops.analysis.precision.range_faults import StatsByTensor
from ortops.analysis.samples import Feeds, Samples
from ortops.analysis.summaries import tensors
from ortops.cann.compilation import Compilation
from ortops.cann.kernels.fusion import Unit
from ortops.cann.line.inputs import half_inputs, in_halves
from ortops.cann.line.outputs import in_output_types
from ortops.cann.precision.assign import Assignment, Chooser
from ortops.cann.precision.modes import Mode
from ortops.definition import Array
from ortops.definition.nesting import all_nodes, graphs_in
from ortops.errors import NodeError
from ortops.model.graph import is_random
from ortops.runtime.rounding import Format, rounded_array, with_misreadings
from ortops.runtime.simulation import Roundings
from ortops.runtime.stepping.executor import Executor, Output, Policy, pin_seeds

_KEPT_REFERENCES, _SMALL = 8, 2**22
_DRAWS, _WORK_OF_NODE = 8, 10_000


def results_of(
    executor: Executor,
    feeds: Feeds,
    policy: Policy,
    tracker: Callable[[Output], object] | None = None,
) -> dict[str, Array]:
    """The model's outputs. `tracker` is called with each node's."""
    ends: list[ir.Value] = list(executor.model.graph.outputs)
    run = executor.run(feeds, replace(policy, keep={*ends, *policy.keep}))
    for output in run:
        if tracker:
            tracker(output)
    return dict(tensors({end.name or "": run.array(end) for end in ends}))


class Trials:
    """A search tries the hardest sample alone. Only a set that passes there meets the others."""

    def __init__(
        self, executor: Executor, compilation: Compilation, samples: Samples, goal: Goal
    ) -> None:
        self.executor, self.compilation = executor, compilation
        graph = executor.model.graph
        self.goal, self.criterion = goal, goal.criterion(executor.inference)
        self.ends = {y.name or "" for y in graph.outputs}
        has_draws = any(map(is_random, all_nodes(graph)))
        self.draws = max(math.ceil(_DRAWS / len(samples.names)), 2) if has_draws else 0
        """How many of the model's random numbers each sample is tried with, if it has any."""
        self.samples = samples = samples.repeated(self.draws) if self.draws else samples
        self.work = 1
        """About how many elements one run computes."""
        self.chooser = chooser = Chooser(executor.inference, compilation.options)
        self._misreadings = compilation.misreadings()
        self._references: dict[int, dict[str, Array]] = {}
        self._tried: dict[object, Errors] = {}
        self.true, self.simulated = StatsByTensor(chooser), StatsByTensor(chooser)
        self.choice = self.choose(())
        self._see_constants()
        self.hard: list[int] = []
        """The sample with the worst outputs, and then those that have failed a trial."""
        hardest, self.errors, evidence = (False, -1.0), Errors(), ReferenceCheck(executor)
        for index in range(len(samples.names)):
            reference = self._results(index, {}, self.true)
            evidence.see(samples.names[index], self.feeds(index), reference)
            if index < _KEPT_REFERENCES and sum(y.nbytes for y in reference.values()) < _SMALL:
                self._references[index] = reference
            errors = self._errors(index, self.as_compiled(self.choice), reference, self.simulated)
            self.errors = worst_of([self.errors, errors])
            if (hardness := (not passes(errors), largest(errors))) > hardest:
                hardest, self.hard = hardness, [index]
        evidence.judge()
        self.work = max(self.work // (2 * len(samples.names)), 1)

    def feeds(self, index: int) -> Feeds:
        """A sample's inputs. The model's random nodes then draw that sample's numbers."""
        if self.draws:
            pin_seeds(self.executor.model, draw=index)
        return self.samples.read(index)

    def choose(self, units: Iterable[Unit], mode: Mode | None = None) -> Assignment:
        """The types with these units kept. Another mode is tried without the nodes that the settings keep."""
        given = set() if mode else self.chooser.kept
        return self.chooser.choose(given.union(*(unit.nodes for unit in units)), mode)

    def as_compiled(self, choice: Assignment) -> Roundings:
        return with_misreadings(choice.roundings, self._misreadings)

    def with_only(self, roundings: Roundings) -> Errors:
        """The errors on all samples, if just these nodes are rounded or misread."""
        indices = range(len(self.samples.names))
        return worst_of(self._errors(at, roundings, self.reference(at)) for at in indices)

    @functools.cached_property
    def only_rounded(self) -> Errors:
        return self.with_only(self.choice.roundings)

    def against(self, other: "Trials", units: Iterable[Unit]) -> Errors:
        """The errors with these units kept, against another model's results on the same samples."""
        roundings, indices = self.as_compiled(self.choose(units)), range(len(self.samples.names))
        return worst_of(self._errors(at, roundings, other.reference(at)) for at in indices)

    def reference(self, index: int) -> dict[str, Array]:
        """The exact outputs for a sample."""
        return self._references.get(index) or self._results(index, {})

    @np.errstate(over="ignore")
    def in_own_types(self, results: dict[str, Array]) -> dict[str, Array]:
        """The outputs with the 16-bit ones narrow again, as a simulation holds those in float32."""
        forms = self._narrow_ends
        return {
            k: y.astype(forms[k].dtype.numpy()) if k in forms else y for k, y in results.items()
        }

    def on_hard_samples(self, units: Iterable[Unit]) -> Errors:
        return self._until_failure(self.hard, frozenset(units), None)

    def on_all_samples(self, units: Iterable[Unit], mode: Mode | None = None) -> Errors:
        indices = [*self.hard, *range(len(self.samples.names))]
        return self._until_failure(indices, frozenset(units), mode)

    def _until_failure(
        self, indices: list[int], units: frozenset[Unit], mode: Mode | None
    ) -> Errors:
        """The errors on the samples up to the first that fails, which is a hard one from then on."""
        if not units and mode is None:
            return self.errors
        choice = functools.cache(lambda: self.as_compiled(self.choose(units, mode)))
        errors = Errors()
        for index in indices:
            if (found := self._tried.get((units, mode, index))) is None:
                found = self._errors(index, choice(), self.reference(index))
            if index in self.hard:
                self._tried[units, mode, index] = found
            if not passes(errors := worst_of([errors, found])):
                self.hard += [index] if index not in self.hard else []
                break
        return errors

    def _see_constants(self) -> None:
        for graph in graphs_in(self.executor.model.graph):
            for value in graph.initializers.values():
                if value.const_value is not None:
                    self.true.see(value, value.const_value.numpy())

    def _results(
        self,
        index: int,
        roundings: Roundings,
        spans: StatsByTensor | None = None,
        halves: Collection[str] = (),
    ) -> dict[str, Array]:
        feeds, policy = self.feeds(index), Policy(roundings=roundings, enters_branches=True)
        if halves:
            feeds = {k: x.astype(feeds[k].dtype) for k, x in in_halves(halves, feeds).items()}
        if spans is None:
            return results_of(self.executor, feeds, policy)
        for value in self.executor.model.graph.inputs:
            spans.see(value, feeds.get(value.name or "", ()))

        def see(y: Output) -> None:
            spans.see(y.node.outputs[y.place], y.computed)
            self.work += getattr(y.computed, "size", 0) + _WORK_OF_NODE

        return results_of(self.executor, feeds, policy, see)

    @property
    def _narrow_ends(self) -> dict[str | None, Format]:
        ends = self.executor.simulation.ends if self.executor.simulation else {}
        return {y.name: form for y, form in ends.items()}

    def _narrowed(self, results: dict[str, Array]) -> dict[str, Array]:
        forms = self._narrow_ends
        results = {k: rounded_array(y, forms[k]) if k in forms else y for k, y in results.items()}
        return in_output_types(self.compilation.options.further, results)

    def _errors(
        self,
        index: int,
        roundings: Roundings,
        reference: dict[str, Array],
        spans: StatsByTensor | None = None,
    ) -> Errors:
        try:
            halves = half_inputs(self.compilation.options.further)
            found = self._narrowed(self._results(index, roundings, spans, halves))
        except NodeError:  # A wrong number has become an index or a size that does not fit.
            found = {}
        return self.criterion.errors(reference, found)
