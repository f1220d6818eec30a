"""onnx's backend cases: no wrong value, no false shape, no false alarm and no traceback."""

import collections
import random

import pytest

from tests.support.backend_cases import collected, faults, runnable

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
