"""The least and greatest value of an expression, where conditions hold.

Interval arithmetic gives sound bounds on a box of symbols. Splitting the box makes them exact, and
finds the sizes that meet the requirements. A search that runs out of steps stays sound.
"""

import functools
import heapq
import itertools
import math
from collections.abc import Mapping

import sympy

from ortops.definition import Dim
from ortops.definition.dims import Condition
from ortops.definition.intervals import Box, bound_of

UNBOUNDED = 2**72
"""A result beyond this comes from an open end."""
_MOST_STEPS, _FEWEST_STEPS = 1500, 16


class Search:
    """The searches of one model. Each that runs out of steps leaves the later ones fewer, or a
    model with many open extents would take minutes.
    """

    def __init__(self) -> None:
        self._steps = _MOST_STEPS

    def least(self, expression: Dim, conditions: frozenset[Condition], box: Box) -> int | None:
        """A lower bound of an integer expression where the conditions hold. None if they never do."""
        expression = sympy.sympify(expression)
        symbols = symbols_of(expression).union(*map(symbols_of, conditions))
        start = tuple((each, box[each]) for each in sorted(symbols, key=sympy.default_sort_key))
        bound, exact = _search(expression, conditions, start, self._steps)
        if not exact:
            self._steps = max(self._steps // 4, _FEWEST_STEPS)
        return bound

    def greatest(self, expression: Dim, conditions: frozenset[Condition], box: Box) -> int | None:
        negated = self.least(-expression, conditions, box)
        return None if negated is None else -negated


def value_at(expression: sympy.Expr, sizes: Mapping[sympy.Symbol, int]) -> int | None:
    """The expression for these sizes of all its symbols, if they decide it."""
    low, high = bound_of(expression)({symbol: (n, n) for symbol, n in sizes.items()})
    return int(low) if low == high else None


def always(condition: Condition, box: Box) -> bool:
    return bound_of(condition)(box)[0] == 1


@functools.lru_cache(maxsize=2**14)
def symbols_of(expression: sympy.Basic) -> frozenset[sympy.Symbol]:
    return frozenset(expression.free_symbols)


@functools.lru_cache(maxsize=2**14)
def _search(
    expression: sympy.Expr,
    conditions: frozenset[Condition],
    start: tuple[tuple[sympy.Symbol, tuple[int, int]], ...],
    steps: int,
) -> tuple[int | None, bool]:
    """Branch and bound: the box with the lowest bound is split next, the newest among equals.

    Gives the bound, and whether it is exact.
    """
    bound = bound_of(expression)
    tests = [(c, bound_of(c)) for c in conditions]
    order = itertools.count()
    queue: list[tuple[int, int, Box, frozenset[sympy.Symbol]]] = []

    def offer(box: Box) -> None:
        verdicts = [(condition, test(box)) for condition, test in tests]
        if all(verdict[1] for _, verdict in verdicts):
            undecided = [symbols_of(condition) for condition, verdict in verdicts if not verdict[0]]
            entry = (
                math.ceil(bound(box)[0]),
                -next(order),
                box,
                symbols_of(expression).union(*undecided),
            )
            heapq.heappush(queue, entry)

    offer(dict(start))
    for _ in range(steps):
        if not queue:
            return None, True
        low, _, box, relevant = heapq.heappop(queue)
        for end in (0, 1):
            corner = {symbol: (ends[end],) * 2 for symbol, ends in box.items()}
            reached = bound(corner)[1]
            if (reached <= low or reached < -UNBOUNDED) and all(
                test(corner)[0] for _, test in tests
            ):
                return low, True
        widths = [
            (box[symbol][1] - box[symbol][0], symbol) for symbol, _ in start if symbol in relevant
        ]
        width, symbol = max(widths, key=lambda each: each[0], default=(0, None))
        if not width:
            return low, True
        first, last = box[symbol]
        # On an open range, what matters usually lies near its start.
        middle = (
            math.isqrt((first + 1) * last) if last > 2**20 * (first + 1) else (first + last) // 2
        )
        offer({**box, symbol: (middle + 1, last)})
        offer({**box, symbol: (first, middle)})
    return queue[0][0] if queue else None, False
