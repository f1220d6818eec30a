import zlib
from collections import Counter

import pytest

from ortops.definition.registry import lookup
from tests.support.routes import ROUTES


@pytest.fixture
def routes(request):
    """`routes(case)` gives one route to each thing that can compute the node, and another next time.

    `python` and `bound` run the same kernel. `graph` and `lowered` run the same decomposition, and
    so does `auto` unless the operator has `accelerate`. With `--all-cases` it gives every route.
    `kernel_every=n` leaves the kernel out on all but each nth call.
    """
    calls = Counter()

    def chosen(case, kernel_every=1):
        definition = lookup(case.domain, case.op)
        if request.config.getoption("--all-cases"):
            return ROUTES
        calls[str(case)] += 1
        turn = zlib.crc32(str(case).encode()) + calls[str(case)]
        if definition.stateful:  # Each of these gets its random numbers in another way.
            groups = [["auto"], ["graph"], ["lowered"]]
        elif definition.implements("accelerate"):
            groups = [["auto"], ["graph", "lowered"]]
        else:
            groups = [["auto", "graph", "lowered"]]
        kernel = [] if turn % kernel_every else [("python", "bound")[turn // kernel_every % 2]]
        return [*(group[turn % len(group)] for group in groups), *kernel]

    return chosen
