"""Extents that ONNX Runtime computes in a way that plain arithmetic only nearly matches.

Ranges use the exact function. A file gets the plain spelling, which differs only in the corner
that each class names.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

from ortops.definition import Dim, known
from ortops.definition.dims import Broadcast, plain
from ortops.definition.intervals import Interval, extremes


class Exact(sympy.Function):  # type: ignore[misc]
    """A function that never falls as its first argument rises. The others are numbers."""

    is_integer = True

    @staticmethod
    def at(*numbers: Any) -> int:
        raise NotImplementedError

    def spelling(self) -> Dim:
        raise NotImplementedError

    def interval(self, first: Interval, *_: Interval) -> Interval:
        low, high = (self.at(math.floor(end), *self.args[1:]) for end in first)
        return low, high

    @classmethod
    def of(cls, *arguments: Any) -> Dim:
        return cls.at(*arguments) if known(arguments[0]) else cls(*arguments)


class Truncated(Exact):
    """Division toward zero. It differs from `floor` for a window larger than its input."""

    @staticmethod
    def at(*numbers: Any) -> int:
        return int(Fraction(int(numbers[0]), int(numbers[1])))

    def spelling(self) -> Dim:
        return self.args[0] // self.args[1]


class Scaled(Exact):
    """An extent times a scale, in float32. It differs where that rounding crosses an integer."""

    is_nonnegative = True

    @staticmethod
    def at(*numbers: Any) -> int:
        extent, scale = int(numbers[0]), float(numbers[1])
        if abs(extent) > 2**63:
            return math.floor(extent * Fraction(scale))
        return math.floor(np.float32(extent) * np.float32(scale))

    def spelling(self) -> Dim:
        return sympy.floor(self.args[0] * sympy.Rational(str(np.float32(self.args[1]))))


class Select(sympy.Function):  # type: ignore[misc]
    """The second argument if the first is 0 or more, as is usual, and else the third."""

    is_integer = True

    @classmethod
    def of(cls, test: Dim, usual: Dim, otherwise: Dim) -> Dim:
        low, high = extremes(test)
        if low >= 0 or usual == otherwise:
            return usual
        return otherwise if high < 0 else cls(test, usual, otherwise)

    def interval(self, test: Interval, usual: Interval, otherwise: Interval) -> Interval:
        if test[0] < 0 <= test[1]:
            return min(usual[0], otherwise[0]), max(usual[1], otherwise[1])
        return usual if test[0] >= 0 else otherwise

    def spelling(self) -> Dim:
        return self.args[1]


def in_plain_functions(dim: sympy.Expr) -> Dim:
    """`dim` in the functions that other tools know."""
    return plain(
        dim.replace(
            lambda part: isinstance(part, Exact | Broadcast | Select), lambda part: part.spelling()
        )
    )
