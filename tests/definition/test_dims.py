"""Arithmetic on symbolic dimensions, held against Python's own on numbers."""

import itertools
import operator
import random

import pytest
import sympy

from ortops.definition import dims

N, M = sympy.symbols("n m", integer=True, nonnegative=True)
SIZES = list(itertools.product((0, 1, 2, 3, 7, 64, 2**40 + 1), repeat=2))
STEPS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
]


def grown(rng, depth):
    """An expression, and its value at each of the sizes."""
    if not depth or rng.random() < 0.15:
        leaf = rng.choice([N, M, rng.randint(-3, 5)])
        return leaf, [{N: n, M: m}.get(leaf, leaf) for n, m in SIZES]
    a, left = grown(rng, depth - 1)
    if rng.random() < 0.3:
        divisor = rng.choice([-2, 1, 2, 3, 4])
        return dims.floor_div(a, divisor), [x // divisor for x in left]
    (b, right), (on_symbols, on_numbers) = grown(rng, depth - 1), rng.choice(STEPS)
    return on_symbols(a, b), list(map(on_numbers, left, right))


def evaluated(e):
    at = ({N: sympy.Integer(n), M: sympy.Integer(m)} for n, m in SIZES)
    return [sympy.sympify(e).xreplace(each) for each in at]


@pytest.mark.parametrize("seed", range(60))
def test_no_shortcut_changes_a_value_or_a_verdict(seed):
    rng = random.Random(seed)
    (a, left), (b, right) = grown(rng, 3), grown(rng, 2)
    assert evaluated(a) == left
    assert evaluated(dims.equal(a, b)) == list(map(operator.eq, left, right))
    assert evaluated(dims.greater_equal(a, b)) == list(map(operator.ge, left, right))
    assert all(map(operator.ge, left, right)) or not dims.never_below(a, b)


def test_what_holds_at_all_sizes_is_decided_at_once():
    assert dims.equal(2 * N, 3) is dims.equal(N + 1, 0) is sympy.false
    assert dims.maximum(N * (M + 1), N) == N * (M + 1)
    assert dims.minimum(dims.maximum(N, M), N) == N
    assert dims.floor_div(4 * N + 3, 4) == N
    assert dims.floor_div(N + 5, 2) == (N + 5) // 2
