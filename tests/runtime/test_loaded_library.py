"""SessionOptions into which the caller has loaded onnxruntime-extensions' library."""

import numpy as np
import onnxruntime
import pytest

import ortops
from tests.ops.random.test_random import RUNS_42
from tests.support.routes import BACKENDS, assert_same, options, parse, python
from tests.support.samples import counting

X = counting(5)
DRAW = "y = RandomUniformLike <seed = 42.0> (x)"


def loaded():
    own = options()
    own.register_custom_ops_library(ortops.get_library_path())
    return own


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_python_op_beside_an_operator_of_the_library(backend):
    both = f"g (float[5] x, string[1] s) => (y, string[1] u) {{ {DRAW} u = ai.onnx.contrib.StringUpper(s) }}"
    model, own = parse(both, imports='"ai.onnx.contrib": 1'), loaded()
    for _ in range(2):
        session = ortops.InferenceSession(model, own, backend=backend)
        found = session.run(None, {"x": X, "s": np.array(["a"])})
        assert_same(found, [RUNS_42[0], np.array(["A"], object)])
    alone = ortops.InferenceSession(parse(f"g (float[5] x) => (y) {{ {DRAW} }}"), own)
    assert_same(alone.run(None, {"x": X}), [RUNS_42[0]])


def test_bind_decomposes_what_it_can():
    own = loaded()
    bound = ortops.bind(parse("g (float[5] x) => (y) { y = PhonyConcat(x, x) }"), own)
    session = onnxruntime.InferenceSession(bound.SerializeToString(), own)
    assert_same(session.run(None, {"x": X}), [np.tile(X, 2)])


def test_a_python_op_that_cannot_be_added_is_explained():
    # In a new process, where no earlier test has registered the op.
    printed = python(f"""
        import ortops
        from tests.runtime.test_loaded_library import loaded, parse
        try:
            ortops.bind(parse("g (float[5] x) => (y) {{ {DRAW} }}"), loaded())
        except ortops.OrtOpsError as error:
            print(error)""")
    assert "leave loading that library to ortops" in printed
