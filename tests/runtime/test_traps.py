"""What would kill the process. Each test runs in its own."""

import pytest

from tests.support.routes import python

PRELUDE = """
        import os, signal, threading, time
        import numpy as np, onnxruntime, ortops, pytest
        from ortops.ops.tensor.phony import PhonyConcat
        from tests.support.routes import open_session, parse

        def doubling(kind="float", count=2):
            return parse(f"g ({kind}[n] x) => (y) {{ [join] y = PhonyConcat({','.join('x' * count)}) }}")

        feeds = {"x": np.ones(3, np.float32)}
"""


def test_no_exception_leaves_a_kernel():
    python(
        PRELUDE
        + """
        real = PhonyConcat.compute

        def compute(self, *tiles):
            if thrown:
                raise thrown
            return real(self, *tiles)

        PhonyConcat.compute = compute
        session, plain = open_session("python", doubling()), open_session("bound", doubling())
        for thrown, caught in (
            (ValueError("odd"), ortops.OrtOpsError),
            (MemoryError(), ortops.OrtOpsError),
            (KeyboardInterrupt(), KeyboardInterrupt),
            (SystemExit(3), SystemExit),
        ):
            with pytest.raises(caught):
                session.run(None, feeds)
            with pytest.raises(KeyboardInterrupt if caught is KeyboardInterrupt else Exception):
                try:
                    plain.run(None, feeds)
                finally:
                    time.sleep(0.01)
            thrown = None
            assert session.run(None, feeds)[0].shape == plain.run(None, feeds)[0].shape == (6,)
    """
    )


@pytest.mark.parametrize("route", ["python", "bound"])
def test_a_storm_of_ctrl_c(route):
    """Most signals arrive in a standard node, and so strike as the next Python op is entered."""
    python(
        PRELUDE
        + f"""
        steps = " ".join(f"s{{i}} = Sin(v{{i}}) v{{i + 1}} = PhonyConcat(s{{i}})" for i in range(20))
        session = open_session("{route}", parse(f"g (float[n] v0) => (v20) {{{{ {{steps}} }}}}"))
        feeds, armed = {{"v0": np.ones(20_000, np.float32)}}, False
        expected = session.run(None, feeds)[0]

        def interrupt(*_):
            if armed:
                raise KeyboardInterrupt

        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGALRM, interrupt)
        for attempt in range(400):
            # Every other attempt is hit again and again, also while it handles the first signal.
            signal.setitimer(signal.ITIMER_REAL, 0.0002 + attempt * 1e-5, attempt % 2 * 2e-5)
            try:
                armed = True
                while True:
                    assert np.array_equal(session.run(None, feeds)[0], expected)
            except BaseException as error:
                armed = False
                # A plain session fails its run first; the interrupt follows.
                assert isinstance(error, KeyboardInterrupt) or "kernel failed" in str(error)
            signal.setitimer(signal.ITIMER_REAL, 0)
        assert np.array_equal(session.run(None, feeds)[0], expected)
    """
    )


def test_new_signatures_while_old_sessions_live():
    python(
        PRELUDE
        + """
        sessions = []
        for count in range(1, 40):
            sessions.append(open_session(("python", "bound")[count % 2], doubling(count=count)))
            for size, session in enumerate(sessions, 1):
                assert session.run(None, feeds)[0].size == 3 * size
    """
    )


def test_inputs_that_the_extension_cannot_convert():
    python(
        PRELUDE
        + """
        import onnx
        assert open_session("python", doubling("float16")).run(None, {"x": np.float16([1])})[0].size == 2

        broken = parse("g () => (int64[1] y) { s = PhonyConcat(text, text) y = Shape(s) }")
        broken.graph.initializer.add(name="text", data_type=8, dims=[1], string_data=[b"\\xff\\xfe"])
        assert open_session("python", broken).run(None, {})[0] == [2]

        deep = parse("g (float[1] x, int64[n] s) => (y) { r = Reshape(x, s) c = PhonyConcat(r) y = Size(c) }")
        with pytest.raises(ortops.OrtOpsError, match="rank 70; the limit is 32"):
            open_session("python", deep).run(None, {"x": np.float32([1]), "s": np.ones(70, np.int64)})
    """
    )


def test_other_python_ops_keep_working():
    python(
        PRELUDE
        + """
        from onnxruntime_extensions import onnx_op

        @onnx_op(op_type="Theirs")
        def theirs(x):
            return x + 1

        text = "g (float[n] x) => (y) <float[n] a> { a = ai.onnx.contrib.Theirs(x) y = PhonyConcat(a, a) }"
        session = open_session("python", parse(text, imports='"ai.onnx.contrib": 1'))
        assert session.run(None, feeds)[0].tolist() == [2] * 6
    """
    )


def test_heavy_imports_wait_until_a_python_op_needs_them():
    python("""
        import sys, numpy as np, ortops, ortops.cli
        from tests.support.routes import parse

        model = parse("g (float[2] x) => (y) { y = PhonyConcat(x, x) }")
        ortops.InferenceSession(model).run(None, {"x": np.ones(2, np.float32)})
        ortops.lower("graphs/example.onnxtxt")
        assert not {"torch", "numba", "onnxruntime_extensions"} & sys.modules.keys()
    """)


def test_the_extension_leaves_the_environment_alone():
    python(
        """
        import os
        os.environ.pop("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", None)
        import ortops
        ortops.get_library_path()
        assert "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION" not in os.environ
    """
    )
