"""onnx's backend cases: no wrong value, no false shape, no false alarm and no traceback."""

import collections
import random

import pytest

from tests.support.backend_cases import collected, converts, faults, runnable

SHARES = 8


@pytest.fixture
def names(request):
    every = sorted(collected())
    return every if request.config.getoption("--all-cases") else random.Random(0).sample(every, 64)


@pytest.mark.parametrize("share", range(SHARES))
def test_every_way_in(names, share):
    cases = list(filter(None, map(runnable, names[share::SHARES])))
    assert cases
    assert [fault for case in cases for fault in faults(case, collections.Counter())] == []


def test_most_newer_cases_reach_opset_18(names):
    cases = filter(None, (runnable(name) for name in names if "_expanded" not in name))
    reached = [converts(case, 18) for case in cases if case.opset > 18]
    assert sum(reached) >= 0.8 * len(reached) > 0
