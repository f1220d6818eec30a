"""`fix` on float16 models: rounding in other places is allowed, and other results are not."""

import numpy as np
import pytest

import ortops
from tests.support.atc import model, stock_results


def test_a_float16_model_is_not_refused_for_rounding_in_other_places():
    """The difference cancels all but the rounding, which ONNX Runtime does where the rewrite reshapes."""
    nodes = "s = Mul(x, x) m = ReduceMax <axes = [1]> (s) d = Sub(m, s) y = Add(d, b)"
    source = model("float16[1, 1, 256] x, float16 b", nodes, opset=17)
    feeds = {"x": np.float16([[[9.1, *[1] * 255]]]), "b": np.array(0.125, np.float16)}
    fixed = ortops.fix(source, inputs=feeds)
    before, after = (stock_results(each, feeds)[0] for each in (source, fixed))
    assert abs(after - before).max() > 0.1 * 0.125


@pytest.mark.parametrize("ending", ["y = Sqrt(m)", "r = Sqrt(m) y = Div(x, r)"])
def test_an_overflow_that_the_rewritten_float16_model_has_is_no_rounding(ending):
    nodes = f"s = Mul(x, x) m = ReduceMax <axes = [1]> (s) {ending}"
    with pytest.raises(ortops.OrtOpsError, match="differs from the original"):
        ortops.fix(model("float16[1, 2] x", nodes, opset=17), inputs={"x": np.float16([[400, 1]])})


def test_a_float16_maximum_of_minus_infinity_stays_that_for_the_next_node():
    source = model("float16[1, 2] x", "m = ReduceMax <axes = [1]> (x) y = Sub(x, m)", opset=17)
    (y,) = stock_results(ortops.fix(source), {"x": np.full((1, 2), -np.inf, np.float16)})
    assert np.isnan(y).all()
