"""The numba kernels, against the same outside answers as the NumPy ones."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ortops.definition import DataType
from ortops.ops import fast
from ortops.ops.random import philox
from tests.ops.random.test_random import SEEDED, block
from tests.support.routes import assert_same, open_session, python, run
from tests.support.samples import counting, declared


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(fast, "MIN_ELEMENTS", 1)
    assert fast.worthwhile(1), "numba is not installed"


@pytest.mark.usefixtures("always")
@pytest.mark.filterwarnings("ignore:.*the logical result:ortops.OrtOpsWarning")
@pytest.mark.parametrize("sample", declared("SAMPLES"), ids=str)
def test_every_sample(sample):
    for dtype in sample.dtypes[:5]:
        found = run("python", sample.model(dtype=dtype), sample.feeds(dtype), threads=3)
        assert_same(found, sample.outputs(dtype), sample.tolerance)


@pytest.mark.parametrize("dtype", philox.MANTISSA_BITS)
@pytest.mark.parametrize("threads", [1, 3])
def test_the_generator_gives_the_same_bits(monkeypatch, dtype, threads):
    wide = np.float64 if dtype == DataType.DOUBLE else np.float32
    arguments = (
        2**64 - 7,
        (2**63 + 5 << 64) + 2**32 - 9000,
        300_007,
        dtype,
        (wide(3.25), wide(-0.5)),
        threads,
    )
    assert fast.worthwhile(arguments[2])
    compiled = philox.uniform(*arguments)
    monkeypatch.setattr(fast, "MIN_ELEMENTS", 2**62)
    assert compiled.tobytes() == philox.uniform(*arguments).tobytes()


@pytest.mark.parametrize("route", ["auto", "bound"])
@pytest.mark.parametrize("threads", [1, 2])
def test_the_sessions_thread_count_is_respected(monkeypatch, route, threads):
    from ortops.ops.random import jit

    shares, real = [], jit.fill_floats
    monkeypatch.setattr(
        jit, "fill_floats", lambda *a: (shares.append(threading.get_ident()), real(*a))
    )
    open_session(route, SEEDED, threads).run(None, {"x": counting(2**18)})
    assert len(shares) == threads
    assert threading.get_ident() in shares


def test_many_threads_on_one_session_each_get_their_own_blocks():
    size, runs = 2**17, 24
    session, feeds = open_session("auto", SEEDED, threads=2), {"x": counting(size)}
    with ThreadPoolExecutor(8) as pool:
        drawn = list(pool.map(lambda _: session.run(None, feeds)[0], range(runs)))
    last = ((42 << 64) + 256 * size * run + size // 4 - 1 for run in range(runs))
    expected = {tuple(word % 2**23 / 2**23 for word in block(counter, 42)) for counter in last}
    assert {tuple(y[-4:].tolist()) for y in drawn} == expected


def test_compilation_is_cached_and_the_gil_released():
    code = """
        from ortops.definition import DataType
        from ortops.ops.random import jit, philox

        philox.uniform(1, 0, 2**17, DataType.FLOAT)
        print(sum(jit.fill_floats.stats.cache_hits.values()), jit.fill_floats.targetoptions["nogil"])
    """
    python(code)
    assert python(code).split() == ["1", "True"]
