"""A shape rule's answer for one node, carried over to all nodes that are alike."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy

from ortops.definition import Dim, TensorType, known
from ortops.definition.dims import Between, Reading, Requirement, is_small
from ortops.shapes.cache import Cache, ReadTracker, symbols_in
from ortops.shapes.types import Type, Types, unknown_dim


class Answer(NamedTuple):
    """What a shape rule says of a node."""

    outputs: Types
    requirements: Sequence[Requirement] = ()
    disputed: Mapping[int, list[int]] = {}
    """For each output whose extents onnx gets wrong: the true ones, and 0 where it is right."""
    bounds: Mapping[sympy.Symbol, tuple[Dim, Dim]] = {}
    """The least and greatest value of the symbols that stand for data-dependent extents."""


class _Shared:
    """An answer, and its copies in other nodes' symbols."""

    def __init__(self, answer: Answer, symbols: Sequence[sympy.Symbol]) -> None:
        self._answer, self._symbols, self._copies = answer, symbols, dict[Hashable, Answer]()
        tensors = (y for y in answer.outputs if isinstance(y, TensorType))
        dims = [dim for y in tensors for dim in (*(y.shape or ()), *(y.values or ()))]
        dims += [end for ends in answer.bounds.values() for end in ends]
        found, given = dict.fromkeys(each for dim in dims for each in symbols_in(dim)), set(symbols)
        self._made_up = [x for x in found if isinstance(x, sympy.Dummy) and x not in given]

    def given(self, symbols: Sequence[sympy.Symbol], owner: object) -> Answer:
        """The answer in these symbols. Each owner gets unknowns of its own for those that the rule made up."""
        if (key := (symbols, owner if self._made_up else None)) not in self._copies:
            pairs = zip(self._symbols, symbols, strict=True)
            new = {old: own for old, own in pairs if old is not own}
            if self._copies:
                new.update((each, unknown_dim()) for each in self._made_up)
            self._copies[key] = _renamed(self._answer, new) if new else self._answer
        return self._copies[key]


def shared_answer(
    cache: Cache, kind: Hashable, inputs: Types, rule: Callable[[Any], Answer], owner: object = None
) -> Answer:
    """The rule's answer. An `owner` that asks again gets the same unknowns, so later nodes are cached too."""
    key, tracker = cache.key(kind, inputs), ReadTracker()
    shared = cache.get(
        key, tracker, lambda: _Shared(rule([*map(tracker.over, inputs)]), key.symbols)
    )
    return shared.given(key.symbols, object() if owner is None else owner)


def _renamed(answer: Answer, symbols: Mapping[sympy.Symbol, Dim]) -> Answer:
    @functools.cache
    def renamed(part: sympy.Basic) -> Any:
        if not part.args:
            return symbols.get(part, part)
        if (args := tuple(map(renamed, part.args))) == part.args:
            return part
        # Other names allow no simplification, and the search for one is slow.
        is_simplest = isinstance(part, sympy.Min | sympy.Max | sympy.Rel | sympy.floor | sympy.Mod)
        return part.func(*args, **{"evaluate": False} if is_simplest else {})

    def each(dims: Sequence[Any] | None) -> Any:
        return dims and tuple(renamed(d) if isinstance(d, sympy.Basic) else d for d in dims)

    outputs = [
        TensorType(y.dtype, each(y.shape), each(y.values), y.constant, y.name)
        if isinstance(y, TensorType)
        else y
        for y in answer.outputs
    ]
    requirements = [
        dataclasses.replace(r, condition=each([r.condition])[0], facts=each(r.facts))
        for r in answer.requirements
    ]
    bounds = {symbols.get(name, name): each(ends) for name, ends in answer.bounds.items()}
    return Answer(outputs, requirements, answer.disputed, bounds)


def with_named_extents(answer: Answer) -> Answer:
    """The answer with a symbol of its own for each extent that only a run can tell."""
    symbols, bounds = dict[sympy.Expr, Dim](), dict(answer.bounds)

    def symbol_for(part: sympy.Expr) -> Dim:
        if part not in symbols:
            symbols[part] = unknown_dim()
            if isinstance(part, Between):
                bounds[symbols[part]] = (name(part.args[0]), name(part.args[1]))
        return symbols[part]

    def name(dim: Dim) -> Dim:
        if isinstance(dim, int) or not (parts := _decided_in_the_run(dim)):
            return dim
        signed = any(isinstance(part, Reading) and not part.is_nonnegative for part in parts)
        if signed or isinstance(dim, Between):
            # A value read from a tensor may be negative: only the whole is an extent.
            return symbol_for(dim)
        return dim.xreplace({part: symbol_for(part) for part in parts})

    def named(y: Type | None) -> Type | None:
        if not isinstance(y, TensorType) or y.shape is None or known(*y.shape):
            return y
        return TensorType(y.dtype, [name(d if is_small(d) else Between(d, d, 0)) for d in y.shape])

    return answer._replace(outputs=list(map(named, answer.outputs)), bounds=bounds)


def needs_names(y: Type | None) -> bool:
    return isinstance(y, TensorType) and _needs_names(y.shape or ())


@functools.lru_cache(maxsize=4096)
def _needs_names(shape: Sequence[Dim]) -> bool:
    return any(not known(d) and (_decided_in_the_run(d) or not is_small(d)) for d in shape)


@functools.lru_cache(maxsize=4096)
def _decided_in_the_run(dim: sympy.Expr) -> set[sympy.Expr]:
    return set(dim.atoms(Reading, Between))
