"""Dimensions that are numbers or symbols, and the requirements that shape rules put on them.

A requirement on numbers is decided at once. One on symbols is collected, and becomes a run-time
check in a decomposition or a constraint on a range. So `infer` is an operator's only validator.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy

from ortops.definition.intervals import Interval, extremes
from ortops.errors import InputError

Dim: TypeAlias = int | sympy.Expr
Condition: TypeAlias = bool | sympy.logic.boolalg.Boolean

INT64_MAX = 2**63 - 1
_MAX_TERMS = 48


class Reading(sympy.Function):  # type: ignore[misc]
    """A number that only a run can tell. Its first argument names the tensor to read it from."""

    is_integer = True
    spelling = ""

    def _sympystr(self, printer: Any) -> str:
        return self.spelling.format(*map(printer.doprint, self.args))


class Rank(Reading):
    """A tensor's number of axes."""

    is_nonnegative = True
    spelling = "{}.rank"


class Size(Reading):
    """A tensor's number of elements."""

    is_nonnegative = True
    spelling = "{}.size"


class Extent(Reading):
    """A tensor's length along one axis."""

    is_nonnegative = True
    spelling = "{}.shape[{}]"


class ExtentOrOne(Extent):
    """The extent of an axis counted from the end. 1 if the tensor lacks that axis, as in broadcasting."""


class Element(Reading):
    """One element of an integer tensor."""

    spelling = "{}[{}]"


class ShapeDifference(Reading):
    """A number that is 0 if two tensors of the same rank have the same shape."""

    is_nonnegative = True
    spelling = "|{}.shape - {}.shape|"


class Between(sympy.Function):  # type: ignore[misc]
    """An extent that the data decides, within bounds. The last argument keeps two apart."""

    is_integer = True
    is_nonnegative = True


class Broadcast(sympy.Function):  # type: ignore[misc]
    """The extent that several broadcast to. It differs from `Max` where 0 meets 1."""

    is_integer = True
    is_nonnegative = True

    def spelling(self) -> Dim:
        return sympy.Max(*self.args)

    def interval(self, *extents: Interval) -> Interval:
        lows, highs = zip(*extents, strict=True)
        if min(highs) <= 0:
            return 0, 0
        # A 0 can only win if every other extent can be 0 or 1.
        return 0 if min(lows) <= 0 and max(lows) <= 1 else max(lows), max(highs)


_serial = itertools.count()


def between(low: Dim, high: Dim) -> Dim:
    """An extent of which only the bounds are known."""
    return Between(low, high, next(_serial))


def plain(dim: Any) -> Dim:
    """A Python int wherever the dimension is a number."""
    return dim if isinstance(dim, sympy.Expr) and not dim.is_Integer else int(dim)


def known(*dims: Dim) -> bool:
    """Whether all the dimensions are numbers."""
    for dim in dims:  # noqa: SIM110 (`any` takes three times as long, and all passes call this.)
        if isinstance(dim, sympy.Expr) and not dim.is_Integer:
            return False
    return True


@functools.lru_cache(maxsize=4096)
def is_small(dim: Dim) -> bool:
    """Whether an expression is worth carrying on. Letting them grow would cost quadratic time."""
    return known(dim) or sum(1 for _ in sympy.preorder_traversal(dim)) <= _MAX_TERMS


@functools.lru_cache(maxsize=4096, typed=True)
def equal(a: Dim, b: Dim) -> Condition:
    """`a == b` as a condition. On symbols, Python's `==` compares the spelling."""
    if known(a, b):
        return a == b
    low, high = extremes(difference := sympy.sympify(a - b))
    if low == high == 0:
        return sympy.true
    number, rest = difference.as_coeff_Add()
    step, multiple = rest.primitive()
    if low > 0 or high < 0 or (number % step and _is_integer(multiple)):
        return sympy.false
    return sympy.Eq(a, b, evaluate=False)


@functools.lru_cache(maxsize=4096, typed=True)
def greater_equal(a: Dim, b: Dim) -> Condition:
    """`a >= b`, without SymPy's slow search for a proof."""
    low, high = extremes(a - b)
    return low >= 0 if low >= 0 or high < 0 else sympy.Ge(a, b, evaluate=False)


@functools.lru_cache(maxsize=4096)
def never_below(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` is proved for all sizes."""
    if extremes(lead := a - b)[0] >= 0:
        return True
    if isinstance(a, sympy.Min | sympy.Max) and (any if a.func is sympy.Max else all)(
        never_below(each, b) for each in a.args
    ):
        return True
    if isinstance(b, sympy.Min | sympy.Max) and (any if b.func is sympy.Min else all)(
        never_below(a, each) for each in b.args
    ):
        return True
    # Intervals do not see that the `n` of n * (m + 1) - n is one number.
    has_products = any(term.as_coeff_Mul()[1].is_Mul for term in sympy.Add.make_args(lead))
    return has_products and extremes(sympy.factor_terms(lead))[0] >= 0


@functools.lru_cache(maxsize=4096)
def minimum(a: Dim, b: Dim) -> Dim:
    return plain(min(a, b) if known(a, b) else _extreme(sympy.Min, a, b))


@functools.lru_cache(maxsize=4096)
def maximum(a: Dim, b: Dim) -> Dim:
    return plain(max(a, b) if known(a, b) else _extreme(sympy.Max, a, b))


def _extreme(kind: Any, a: Dim, b: Dim) -> Dim:
    """`kind(a, b)`, less the arguments that can never win."""

    def beats(x: Dim, y: Dim) -> bool:
        return never_below(x, y) if kind is sympy.Max else never_below(y, x)

    kept = list(a.args if isinstance(a, kind) else [a])
    for new in b.args if isinstance(b, kind) else [b]:
        if not any(beats(old, new) for old in kept):
            kept = [*(old for old in kept if not beats(new, old)), new]
    return kind(*kept, evaluate=False)


@functools.lru_cache(maxsize=4096)
def floor_div(a: Dim, b: Dim) -> Dim:
    """`a // b`, without SymPy's slow search for imaginary parts."""
    if known(a) or not known(b) or b == 0:
        return plain(a // b)
    whole = sympy.Add(*filter(_is_integer, sympy.Add.make_args(ratio := a / b)))
    low, high = map(math.floor, extremes(rest := ratio - whole))
    return plain(whole + (low if low == high else sympy.floor(rest, evaluate=False)))


def _is_integer(e: sympy.Expr) -> bool:
    """Whether that follows from its form."""
    if e.is_Add or e.is_Mul or isinstance(e, sympy.Min | sympy.Max | sympy.Mod):
        return all(map(_is_integer, e.args))
    return isinstance(e, sympy.floor | sympy.ceiling) or bool(e.is_integer)


def ceil_div(a: Dim, b: Dim) -> Dim:
    return floor_div(a + b - 1, b)


def exact_div(a: Dim, b: Dim, message: str, *facts: object) -> Dim:
    """`a / b`, which must leave no remainder. `message` and `facts` are as in `require`."""
    require(equal(a % b, 0), message, *facts)
    return a // b if known(a, b) else plain(sympy.sympify(a) / b)


def agree(a: Dim, b: Dim, what: str) -> Dim:
    """Require `a`, called `what`, to equal `b`. Returns whichever says more."""
    require(equal(a, b), what + " is {}, expected {}", a, b)
    return a if known(a) else b


def is_equal(a: Dim, b: Dim) -> Dim:
    """1 if the two are equal, else 0."""
    return maximum(0, 1 - maximum(a - b, b - a))


def broadcast(*shapes: Sequence[Dim]) -> list[Dim]:
    """The shape that these broadcast to, as in NumPy."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        extents = [shape[axis] for shape in shapes if len(shape) >= -axis]
        extents = list(dict.fromkeys(each for each in extents if each != 1)) or [1]
        for a, b in itertools.pairwise(extents):
            require(_broadcasts(a, b), "the extents {} and {} do not broadcast", a, b)
        fixed = [each for each in extents if known(each)]
        parts = {p for e in extents for p in (e.args if isinstance(e, Broadcast) else [e])}
        result.append(
            (fixed or extents)[0] if fixed or len(parts) == 1 else Broadcast(*sympy.ordered(parts))
        )
    return result


@functools.lru_cache(maxsize=4096)
def _broadcasts(a: Dim, b: Dim) -> Condition:
    return equal(a, b) | equal(a, 1) | equal(b, 1)


@dataclass(frozen=True)
class Requirement:
    """A condition that symbols leave open, and what to say if it turns out false."""

    condition: Condition
    message: str
    facts: tuple[object, ...]

    def __str__(self) -> str:
        return _fill(self.message, self.facts)


_open: ContextVar[dict[Condition, Requirement] | None] = ContextVar("requirements", default=None)


def require(condition: Condition, message: str, *facts: object) -> None:
    """Refuse the node unless `condition` holds. Each `{}` in `message` takes one of `facts`."""
    if condition is True or condition is sympy.true:
        return
    if isinstance(condition, sympy.Basic) and condition is not sympy.false:
        if (requirements := _open.get()) is not None:
            requirements.setdefault(condition, Requirement(condition, message, facts))
    elif not condition:
        raise InputError(_fill(message, facts))


@contextmanager
def collect_requirements() -> Iterator[dict[Condition, Requirement]]:
    requirements: dict[Condition, Requirement] = {}
    token = _open.set(requirements)
    try:
        yield requirements
    finally:
        _open.reset(token)


def _fill(message: str, facts: tuple[object, ...]) -> str:
    if not facts:
        return message
    return message.format(*(list(fact) if isinstance(fact, tuple) else fact for fact in facts))
