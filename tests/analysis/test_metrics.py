"""The plain measures, against msprobe's figures and their formulas."""

import numpy as np

import ortops
from ortops.analysis.accuracy.metrics import measure


def test_the_metrics_have_the_values_of_msprobe():
    """From mindstudio-probe 26.2.0, which prints six decimals. But it calls any distance from zeros 0."""
    cases = [
        ([1, 2, 3, 0, -4], [1.5, 2, 2.5, 0.25, -3]),
        ([0, 0], [0, 0]),
        ([0, 0, 0], [1, 0, 2]),
        ([2, 2], [2, 3]),
    ]
    expected = [
        [0.982946, 0.228218, 0.001291, 0.559017, 0.183333],
        [1.0, 0.0, 0.0, 0.0, 0.0],
        [np.nan, np.inf, 0.462097, 1.290994, 0.0],
        [0.980581, 0.353553, 0.693145, 0.707107, 0.25],
    ]
    for (a, b), values in zip(cases, expected, strict=True):
        found = measure(np.float32(a), np.float32(b), ortops.Thresholds())
        five = [found.cosine, found.euclidean, found.divergence, found.rmse, found.mean_relative]
        np.testing.assert_allclose(five, values, atol=1e-6)


def test_the_metrics_of_many_blocks_are_those_of_the_whole():
    rng = np.random.default_rng(0)
    a = np.maximum(rng.standard_normal(150_001).round(), 0) / 4
    a[:500] = 1e4  # So few and so large that the quartile sets the tolerance.
    b = a + rng.standard_normal(a.size) * 0.05
    p, q = (w / w.sum() for w in (np.maximum((x - x.min()) / np.ptp(x), 2**-23) for x in (b, a)))
    error, live = np.abs(a - b), np.sort(a[a >= 2**-14])
    expected = [
        a @ b / np.linalg.norm(a) / np.linalg.norm(b),
        np.linalg.norm(error) / np.linalg.norm(a),
        p @ np.log(p / q),
        np.sqrt(np.mean(error**2)),
        np.sum(error[a > 0] / a[a > 0]) / a.size,
        error.max(),
        np.sum(error > 0.02 * (16 * live[live.size // 4] + a)),
        0,
    ]
    assert expected[6] > 1000
    np.testing.assert_allclose(list(vars(measure(a, b, ortops.Thresholds())).values()), expected)
