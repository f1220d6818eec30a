"""ONNX Runtime lets any tensor in for an input that is declared as a scalar."""

import numpy as np
import pytest

import ortops
from tests.support.routes import BACKENDS, open_session, parse

HOT = "npu.NPUOneHot <depth = 2, num_classes = 0>"
BRANCH = f"b () => (float[2] z) {{ z = {HOT} (x) }}"


@pytest.mark.parametrize("backend", ["auto", "graph"])
@pytest.mark.parametrize(
    "body",
    [
        f"y = {HOT} (x)",
        f"a = Abs(x) y = {HOT} (a)",
        f"c = Equal(x, x) y = If <then_branch = {BRANCH}, else_branch = {BRANCH}> (c)",
    ],
)
def test_a_decomposition_for_a_scalar_takes_only_one_element(backend, body):
    session = open_session(backend, parse(f"g (int32 x) => (y) {{ {body} }}"))
    with pytest.raises(ortops.OrtOpsError, match="x/check: this input is declared as a scalar"):
        session.run(None, {"x": np.int32([[1, 0]])})
    for one in (np.array(1, np.int32), np.int32([1])):
        assert session.run(None, {"x": one})[0].tolist() == [0, 1]


def test_a_python_op_takes_the_shape_that_comes():
    session = open_session("python", parse(f"g (int32 x) => (y) {{ y = {HOT} (x) }}"))
    assert session.run(None, {"x": np.int32([[1, 1]])})[0].tolist() == [[[0, 0]], [[1, 1]]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_so_do_elementwise_nodes(backend):
    session = open_session(backend, parse("g (float x) => (y) { y = npu.NPUMish(x) }"))
    x = np.float32([[1, -2, 3]])
    expected = x * np.tanh(np.log1p(np.exp(x)))
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, rtol=1e-5)
