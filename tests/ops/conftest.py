"""Ways that run the same code take turns. With `--all-cases`, each is taken every time."""

import hashlib
from collections import Counter

import pytest

from ortops.definition.registry import lookup


@pytest.fixture
def in_turn(request):
    """`in_turn(case, a, b)` gives [a], then [b], and so on. Each case has its own start."""
    calls = Counter()

    def chosen(case, *choices):
        if request.config.getoption("--all-cases"):
            return list(dict.fromkeys(choices))
        calls[key := f"{case} {choices}"] += 1
        return [choices[(hashlib.sha256(key.encode()).digest()[0] + calls[key]) % len(choices)]]

    return chosen


@pytest.fixture
def routes(in_turn):
    """`routes(case)` gives one route to each thing that can compute the node.

    `python` and `bound` run the same kernel. `graph` and `lowered` run the same decomposition, and
    so does `auto` unless the operator has `accelerate`. The kernel gets one call of `kernel_every`.
    """

    def chosen(case, kernel_every=1):
        definition, rests = lookup(case.domain, case.op), [None] * (kernel_every - 1)
        groups = [["auto", "graph", "lowered"]]
        if definition.stateful:  # Each of these gets its random numbers in another way.
            groups = [["auto"], ["graph"], ["lowered"]]
        elif definition.implements("accelerate"):
            groups = [["auto"], ["graph", "lowered"]]
        groups.append(["python", *rests, "bound", *rests])
        return [route for group in groups for route in in_turn(case, *group) if route]

    return chosen
