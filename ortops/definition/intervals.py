"""Interval arithmetic on SymPy's expressions, in exact numbers."""

import functools
import math
from collections.abc import Callable, Mapping
from fractions import Fraction

import sympy

Number = int | Fraction
Interval = tuple[Number, Number]
Box = Mapping[sympy.Symbol, tuple[int, int]]
Bound = Callable[[Box], Interval]

FAR = 2**128
"""Stands for an open end."""
_ANYTHING = (-(FAR**4), FAR**4)


@functools.lru_cache(maxsize=2**14)
def extremes(e: int | sympy.Expr) -> Interval:
    """Bounds on `e` at all sizes. They tell a sign some twenty times as fast as SymPy's assumptions."""
    return (e, e) if isinstance(e, int) else bound_of(e)({})


@functools.lru_cache(maxsize=2**14)
def bound_of(e: sympy.Basic) -> Bound:
    """A function from a box to the interval of `e`. For a condition, 0 is false and 1 is true.

    An empty box stands for all sizes. A function of ours may have a method `interval`, which takes
    those of its arguments.
    """
    if e.is_Symbol:
        return lambda box: box[e] if box else (0 if e.is_nonnegative else -FAR, FAR)
    if e.is_Rational:
        number = int(e) if e.is_Integer else Fraction(e.p, e.q)
        return lambda box: (number, number)
    if isinstance(e, sympy.Rel):
        difference, verdict = bound_of(e.lhs - e.rhs), _RELATIONS[e.func]
        return lambda box: verdict(*difference(box))
    combine = _COMBINE.get(e.func) or getattr(e, "interval", None)
    if combine is None and isinstance(e, sympy.Expr):
        return lambda box: (0, _ANYTHING[1]) if e.is_nonnegative else _ANYTHING
    if combine is None:
        return lambda box: (0, 1)
    parts = list(map(bound_of, e.args))
    return lambda box: combine(*[part(box) for part in parts])


def _rising(function: Callable[[Number], Number], x: Interval) -> Interval:
    return function(x[0]), function(x[1])


def _times(a: Interval, b: Interval) -> Interval:
    products = [a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]]
    return min(products), max(products)


def _power(base: Interval, exponent: Interval) -> Interval:
    power = int(exponent[0])
    if exponent != (power, power):
        return _ANYTHING
    low, high = functools.reduce(_times, [base] * abs(power))
    if power >= 0:
        return low, high
    # Divisors are extents, and no valid run divides by 0.
    return (1 / Fraction(high), 1 / Fraction(low or 1)) if low >= 0 and high > 0 else _ANYTHING


def _mod(a: Interval, b: Interval) -> Interval:
    if b[0] == b[1] > 0 and a[0] // b[0] == a[1] // b[0]:
        return a[0] % b[0], a[1] % b[0]
    return (0, b[1]) if b[0] >= 0 else _ANYTHING


def _each(choose: Callable[[tuple[Number, ...]], Number]) -> Callable[..., Interval]:
    def combine(*parts: Interval) -> Interval:
        lows, highs = zip(*parts, strict=True)
        return choose(lows), choose(highs)

    return combine


_COMBINE: dict[type, Callable[..., Interval]] = {
    sympy.Add: _each(sum),
    sympy.Mul: lambda *parts: functools.reduce(_times, parts),
    sympy.Pow: _power,
    sympy.Mod: _mod,
    sympy.floor: functools.partial(_rising, math.floor),
    sympy.ceiling: functools.partial(_rising, math.ceil),
    sympy.Min: _each(min),
    sympy.Max: _each(max),
    sympy.And: _each(min),
    sympy.Or: _each(max),
    sympy.Not: lambda x: (1 - x[1], 1 - x[0]),
}
_RELATIONS: dict[type, Callable[[Number, Number], Interval]] = {
    sympy.Eq: lambda low, high: (low == high == 0, low <= 0 <= high),
    sympy.Ne: lambda low, high: (not low <= 0 <= high, not low == high == 0),
    sympy.Lt: lambda low, high: (high < 0, low < 0),
    sympy.Le: lambda low, high: (high <= 0, low <= 0),
    sympy.Gt: lambda low, high: (low > 0, high > 0),
    sympy.Ge: lambda low, high: (low >= 0, high >= 0),
}
