"""Whether outputs are good enough: each part at its own scale, and no alarm by chance."""

import numpy as np
import pytest

import ortops
from ortops.analysis.accuracy.outputs import tolerance_of
from ortops.model.io.load import load
from ortops.shapes.inference import Inference
from tests.support.atc import model
from tests.support.samples import normal

USUAL = tolerance_of(None)


def detections(boxes=500, classes=3):
    rng = np.random.default_rng(0)
    scores = 1 / (1 + np.exp(rng.normal(3, 2, (1, classes, boxes))))
    return np.float32(np.concatenate([rng.uniform(20, 640, (1, 4, boxes)), scores], 1))


@pytest.mark.parametrize("factor", [0, 0.9, 1.03])
@pytest.mark.parametrize(
    ("laid_out", "part"),
    [
        (lambda y: y, "[:, 4:7]"),
        (lambda y: y.swapaxes(1, 2), "[:, :, 4:7]"),
        (lambda y: y[0, [0, 4, 1, 5, 2, 6, 3]], " at 3 indices of axis 0, first 1"),
        (lambda y: y.ravel(), " at its elements up to"),
    ],
)
def test_boxes_hide_no_scores(laid_out, part, factor):
    (wrong := detections())[:, 4:] *= factor
    found = USUAL.error("y", laid_out(detections()), laid_out(wrong))
    assert found.error == pytest.approx(abs(1 - factor), rel=1e-4)
    assert found.detail.startswith(f"'y'{part}")


def test_the_score_of_a_single_box_counts():
    right, wrong = np.float32([[[300, 200, 50, 80, 0.9]], [[300, 200, 50, 80, 0.3]]])
    assert USUAL.error("y", right, wrong).detail.endswith("such as 0.3 for 0.9 at [0, 4]")


@pytest.mark.parametrize("shape", [(1, 2), (1, 10), (1, 1000), (4, 3000), (8, 10), (2, 3, 16, 16)])
@pytest.mark.parametrize("scale", [1e-3, 1, 20])
def test_noise_is_no_alarm_where_numbers_are_small_by_chance(shape, scale):
    rng = np.random.default_rng(0)
    for _ in range(50):
        y = scale * np.broadcast_to(rng.standard_normal(shape[1:]), shape)
        noise = 2e-3 * np.sqrt(np.mean(y**2)) * rng.standard_normal(shape)
        for low in (-np.inf, min(0, y.max() - scale)):  # As it is, and after a Relu.
            assert USUAL.error("y", y.clip(low), (y + noise).clip(low)).failures == ()


def test_the_tail_of_a_softmax_may_vanish():
    y = np.exp(8 * normal(40, 3000).astype(float))
    y /= y.sum(1, keepdims=True)
    assert USUAL.error("y", y, np.float16(y)).failures == ()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64, np.bool_])
def test_one_wrong_integer_fails_unless_a_limit_is_given(dtype):
    (wrong := np.zeros(1000, dtype))[7] = 1
    assert USUAL.error("y", np.zeros_like(wrong), wrong).failures == ("differing",)
    for given in ({"max_error": 0.01}, {"limits": ortops.Thresholds(atol=1)}):
        assert tolerance_of(None, **given).error("y", np.zeros_like(wrong), wrong).failures == ()


def test_a_quantised_output_may_be_a_step_off():
    source = model(
        "float[4000] x",
        "q = QuantizeLinear(x, s, z) y = Transpose(q)",
        "float s = {0.03}, uint8 z = {128}",
    )
    plan = ortops.plan_precision(source, [{"x": normal(4000)}])
    assert (plan.passed, plan.keep_dtype, plan.errors[0].error > 0) == (True, [], True)


@pytest.mark.parametrize("lowest", ["-1e9", "-3.4e38", "-inf"])
def test_a_masked_output_is_right_once_it_is_clamped(lowest):
    source = model("float[2, 4] x", "y = Add(x, k)", f"float[4] k = {{0, 0, 0, {lowest}}}")
    plan = ortops.plan_precision(source, [{"x": normal(2, 4)}])
    assert (plan.passed, plan.keep_dtype) == (True, [])


def test_a_negative_overflow_is_no_mask():
    source = model("float[4] x", "[square] s = Mul(x, x) [last] y = Neg(s)")
    plan = ortops.plan_precision(source, [{"x": np.float32([1, 2, 3, 31623])}])
    assert plan.keep_dtype == ["square", "last"]


@pytest.mark.parametrize("boxes", [5, 300])
def test_scores_count_beside_columns_of_every_size(boxes):
    rng = np.random.default_rng(0)
    right = rng.uniform(0.5, 1, (boxes, 7)) * [600, 200, 70, 25, 8, 3, 1]
    found = tolerance_of(None, default=0.05).error("y", right, right * [1, 1, 1, 1, 1, 1, 0.8])
    assert found.detail == "'y'[:, 6] is off by 20%"


def test_floats_behind_a_product_are_no_quantised_values():
    source = model("float[1, 2] x, float[2, 2] w", "y = MatMul(x, w)")
    tolerance = tolerance_of(Inference(load(source)), max_error=0.01)
    (right := np.float32(np.arange(4000) % 2)).flat[0] = 0.48
    assert "outliers" in tolerance.errors({"y": right}, {"y": right.round()})[0].failures


def test_like_rows_do_not_make_a_part_of_a_logit_that_is_small_by_chance():
    y = np.float32([27, 35, 44, -0.9, -30]) + normal(16, 5) / 100
    assert USUAL.error("y", y, y + 0.03).failures == ()


@pytest.mark.parametrize(("top", "failures"), [(255, ()), (1, ("differing",))])
def test_a_dark_image_is_pixels_if_the_graph_leaves_it_room(top, failures):
    source = model(
        "float[100] x",
        "t = Tanh(x) s = Mul(t, k) c = Clip(s, low, high) y = Cast <to = 2> (c)",
        f"float k = {{255}}, float low = {{0}}, float high = {{{top}}}",
    )
    right = np.uint8(np.arange(100) % min(top + 1, 30))
    (found := right.copy())[0] = 1
    tolerance = tolerance_of(Inference(load(source)), default=0.2)
    assert tolerance.errors({"y": right}, {"y": found})[0].failures == failures


@pytest.mark.parametrize(("noise", "failures"), [(0.03, ()), (3, ("outliers",))])
@pytest.mark.parametrize("offset", [100, 280])
def test_the_offset_of_a_language_model_s_logits_hides_no_other_word(offset, noise, failures):
    source = model("float[4, 8] x, float[8, 20000] w", "y = MatMul(x, w)")
    right = 3 * normal(4, 20000) - offset
    tolerance = tolerance_of(Inference(load(source)), default=0.05)
    (error,) = tolerance.errors({"y": right}, {"y": right + noise * normal(4, 20000, seed=1)})
    assert (error.error < 0.05, error.failures) == (True, failures)


def test_many_coordinates_are_no_logits():
    source = model("float[4, 8] x, float[8, 20000] w", "y = MatMul(x, w)")
    right = np.float32(np.random.default_rng(0).uniform(0, 1920, (4, 20000)))
    (error,) = tolerance_of(Inference(load(source))).errors({"y": right}, {"y": np.float16(right)})
    assert error.failures == ()
