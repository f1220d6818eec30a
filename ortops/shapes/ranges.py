"""`infer_ranges`: how small and how large each tensor can get.

Each extent is an expression in the inputs' extents. It is bounded over the inputs that are valid
for the nodes on the way to it, so a Split into four of 5 to 20 elements gives pieces of 2 to 5.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable

import onnx_ir as ir
import sympy

from ortops.definition import Dim, TensorType, known
from ortops.definition.dims import Condition, Reading, Requirement
from ortops.definition.intervals import FAR, Box
from ortops.definition.nesting import graphs_in, subgraphs
from ortops.errors import NodeError
from ortops.model.collector import collector_paused
from ortops.model.graph import label, values_of
from ortops.model.io.load import ModelSource, load
from ortops.model.passes.inline import inline
from ortops.shapes.inference import Inference
from ortops.shapes.input_ranges import InputRanges, impose, parse_input_shape
from ortops.shapes.search import UNBOUNDED, Search, always, symbols_of
from ortops.shapes.types import named_dim

Range = tuple[int, int | None]
Conditions = tuple[Condition, ...]
"""Requirements that hold wherever a value exists, the latest last."""

Extreme = Callable[[Dim, frozenset[Condition], Box], int | None]

_MAX_FACTS = 12  # Forgetting one only loosens a bound, and keeps the cost linear.


@collector_paused()
def infer_ranges(
    model: ModelSource, input_ranges: InputRanges | str | None = None
) -> dict[str, tuple[Range, ...] | None]:
    """The least and greatest extent of every axis of every value.

    `input_ranges` gives each axis of an input an extent or a `(low, high)` pair, or is a string such
    as "x:1~8,3,-1;y:4". A `high` of None is unbounded, and a value of None has an unknown rank.
    """
    return Ranges(load(model), input_ranges).by_name()


class _Box(dict[sympy.Symbol, tuple[int, int]]):
    """The least and greatest value of each symbol."""

    def __missing__(self, symbol: sympy.Symbol) -> tuple[int, int]:
        return 0, FAR


class Ranges:
    """The ranges of one model's tensors, for given ranges of its inputs."""

    def __init__(self, model: ir.Model, input_ranges: InputRanges | str | None) -> None:
        if isinstance(input_ranges, str):
            input_ranges = parse_input_shape(input_ranges)
        inline(model, model.functions.keys())
        given = impose(model.graph, input_ranges or {})
        self.inference = Inference(model, report=True)
        self.inference.raise_first_fault()
        self._box = _Box({named_dim(name): ends for name, ends in given.items()})
        self._facts: dict[ir.Value, Conditions] = {}
        self._all_facts: Conditions = ()
        self._search = Search()
        self._visit(model.graph)

    def by_name(self) -> dict[str, tuple[Range, ...] | None]:
        ranges: dict[str, tuple[Range, ...] | None] = {}
        for graph in graphs_in(self.inference.model.graph):
            for value in values_of(graph):
                name, own = value.name or "", self.of(value)
                ranges[name] = _union(own, ranges[name]) if name in ranges else own
        return ranges

    def of(self, value: ir.Value) -> tuple[Range, ...] | None:
        found = self.inference.types.get(value)
        if not isinstance(found, TensorType) or found.shape is None:
            return None
        ends = [self._ends(dim, dim, self._facts.get(value, ())) for dim in found.shape]
        return tuple((low, None if high == FAR else high) for low, high in ends)

    def _visit(self, graph: ir.Graph) -> None:
        for node in graph:
            for body in subgraphs(node):
                self._visit(body)
            facts = _merged(self._facts.get(value, ()) for value in node.inputs if value)
            for requirement in self.inference.requirements.get(node, ()):
                facts = self._assume(node, requirement, facts)
            for value in node.outputs:
                self._facts[value] = facts
                for dim in self.inference.shape(value) or ():
                    self._bound_symbols(dim, facts)

    def _assume(self, node: ir.Node, requirement: Requirement, facts: Conditions) -> Conditions:
        condition = requirement.condition
        if _reads_data(condition) or condition in facts:
            return facts
        self._bound_symbols(condition, facts)
        if always(condition, self._box):
            return facts
        facts = _merged([facts, (condition,)])
        # A subgraph may simply not run at the sizes that it cannot take.
        if node.graph is self.inference.model.graph:
            self._all_facts = _merged([self._all_facts, (condition,)])
            for known_facts in (facts, self._all_facts):
                if (
                    self._search.least(
                        0, _bearing_on(symbols_of(condition), known_facts), self._box
                    )
                    is None
                ):
                    raise self._refusal(
                        node, requirement, [c for c in known_facts if c != condition]
                    )
        return facts

    def _refusal(
        self, node: ir.Node, requirement: Requirement, facts: list[Condition]
    ) -> NodeError:
        def shown(fact: object) -> object:
            if known(fact):
                return fact
            low, high = self._ends(fact, fact, tuple(facts))
            return low if low == high else f"{low} or more" if high == FAR else f"{low} to {high}"

        filled = dataclasses.replace(requirement, facts=tuple(map(shown, requirement.facts)))
        return NodeError(
            label(node), node.op_type, f"no input in the given ranges is valid: {filled}"
        )

    def _bound_symbols(self, expression: Dim | Condition, facts: Conditions) -> None:
        """Find the interval of each data-dependent extent, where it first appears."""
        if isinstance(expression, int):
            return
        for symbol in symbols_of(expression):
            if symbol not in self._box and symbol in self.inference.bounds:
                low, high = self.inference.bounds[symbol]
                self._bound_symbols(low, facts)
                self._bound_symbols(high, facts)
                self._box[symbol] = self._ends(low, high, facts)

    def _ends(self, low: Dim, high: Dim, facts: Conditions) -> tuple[int, int]:
        def end(dim: Dim, search: Extreme) -> int:
            if known(dim):
                return int(dim)
            found = search(dim, _bearing_on(symbols_of(dim), facts), self._box)
            return max(found or 0, 0)

        first, last = end(low, self._search.least), end(high, self._search.greatest)
        return first, FAR if last > UNBOUNDED else max(first, last)


def _merged(groups: Iterable[Conditions]) -> Conditions:
    return tuple(dict.fromkeys(fact for facts in groups for fact in facts))[-_MAX_FACTS:]


@functools.lru_cache(maxsize=4096)
def _bearing_on(symbols: frozenset[sympy.Symbol], facts: Conditions) -> frozenset[Condition]:
    """The facts that are tied to these symbols, directly or through one another."""
    tied = frozenset(fact for fact in facts if symbols & symbols_of(fact))
    reached = symbols.union(*map(symbols_of, tied))
    return tied if reached == symbols else _bearing_on(reached, facts)


@functools.lru_cache(maxsize=4096)
def _reads_data(condition: sympy.Basic) -> bool:
    return bool(condition.has(Reading))


def _union(a: tuple[Range, ...] | None, b: tuple[Range, ...] | None) -> tuple[Range, ...] | None:
    """The range of a name that two subgraphs both use."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(
        (min(x[0], y[0]), None if x[1] is None or y[1] is None else max(x[1], y[1]))
        for x, y in zip(a, b, strict=True)
    )
