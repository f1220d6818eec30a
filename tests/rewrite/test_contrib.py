"""ONNX Runtime's own operators, spelt out by `lower` and by `fix`, against its kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ortops
from tests.support.atc import fixed_quietly, model, stock_results
from tests.support.contrib import (
    DYNAMIC_CASES,
    FLOAT_CASES,
    OUT,
    QKV,
    QUANTISED_CASES,
    TWO,
    X8,
    Case,
    Fed,
    grouped,
    rand,
)


def results(model, case):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ortops.InferenceSession(model, options).run(None, case.feeds)


def assert_like_the_kernel(model, case):
    for found, expected in zip(results(model, case), case.expected(), strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        # Of the quantised kernels, only the Softmax approximates.
        step = case.operator == "QLinearSoftmax"
        np.testing.assert_allclose(np.float64(found), expected, rtol=2e-5, atol=step + 2e-5)


def named(case):
    return case.operator


@pytest.mark.parametrize("opset", [13, 17, 21])
@pytest.mark.parametrize("case", [*FLOAT_CASES, *DYNAMIC_CASES, *QUANTISED_CASES], ids=named)
def test_lower(case, opset):
    is_fourier = case.operator in ("DFT", "STFT")
    lowered = ortops.lower(case.model(17 if is_fourier else opset), only=[case.operator])
    assert {node.domain for node in lowered.graph.node} == {""}
    assert is_fourier <= (case.operator not in {node.op_type for node in lowered.graph.node})
    onnx.checker.check_model(ortops.infer_shapes(lowered), full_check=True)
    assert_like_the_kernel(lowered, case)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case("MultiHeadAttention", [Fed(rand(2, 3, 2, 3, 4))], TWO), "packed"),
        (Case("MultiHeadAttention", QKV, TWO, "y _ _ scores"), "output 3 of MultiHeadAttention"),
        (
            Case("Attention", [QKV[0], rand(8, 24), rand(24)], TWO | {"do_rotary": 1}),
            "do_rotary = 1",
        ),
        (
            Case(
                "MultiHeadAttention", [*[Fed(rand(2, 3, 8))] * 3, None, np.ones(8, np.int32)], TWO
            ),
            "running sums",
        ),
        (
            Case(
                "QLinearAveragePool",
                [*X8, *OUT],
                {"kernel_shape": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
            ),
            "ceil_mode",
        ),
        (grouped(3, None, [2, 2], 3, None, None, None, None, rand(4)), "with input 11"),
        (
            Case("FusedGemm", [Fed(rand(3, 8)), rand(8, 8)], {"activation": "ScaledTanh"}),
            "activation ScaledTanh",
        ),
    ],
)
def test_a_form_without_a_rewrite_is_refused_by_name(case, cause):
    with pytest.raises(ortops.OrtOpsError, match=f"'node'.*{cause}"):
        ortops.lower(case.model(), only=[case.operator])


def errors_left(model):
    return [each.message for each in ortops.check(model, "cann") if each.severity == "error"]


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("case", [*FLOAT_CASES, *QUANTISED_CASES], ids=named)
def test_fix(case, opset):
    source = case.model(17 if case.operator in ("DFT", "STFT") else opset)
    assert all(each.mendable for each in ortops.check(source, "cann") if each.severity == "error")
    fixed = fixed_quietly(source, inputs=case.feeds)
    assert errors_left(fixed) == []
    assert_like_the_kernel(fixed, case)


def test_a_negative_real_bin_has_the_phase_pi():
    """Also where the phase is found as PyTorch exports it, by the sign of the imaginary part."""
    case = Case("DFT", [Fed(-np.ones((1, 6, 1), np.float32))], {"onesided": 1}, domain="")
    (spectrum,) = results(ortops.lower(case.model(17), only=["DFT"]), case)
    assert spectrum[0, 0, 0] == -6
    assert 0 < spectrum[0, 0, 1] < 6 * 2**-24


@pytest.mark.parametrize("mask", [[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 0, 0]])
def test_a_mask_value_beyond_float16_gives_no_nan_in_a_model_with_float32_ends(mask):
    nodes = """h = Cast <to = 10> (x) k = Mul(h, h)
        a = com.microsoft.MultiHeadAttention <num_heads = 4, mask_filter_value = -3.4028234e38> (h, k, h, , m)
        y = Cast <to = 1> (a)"""
    source = model(
        "float[1, 4, 32] x, int32[1, 4] m", nodes, opset=17, imports='"com.microsoft": 1'
    )
    feeds = {"x": 2 * rand(1, 4, 32), "m": np.int32([mask])}
    (expected,) = stock_results(source, feeds)
    for written in (
        ortops.lower(source, only=["MultiHeadAttention"]),
        ortops.fix(source, inputs=feeds),
    ):
        np.testing.assert_allclose(
            stock_results(written, feeds)[0], expected, atol=0.02, equal_nan=False
        )


@pytest.mark.parametrize(
    ("node", "inputs", "shape"),
    [
        (
            'FusedConv <activation = "Relu"> (x, w)',
            "float[n, 3, 8, 8] x, float[4, 3, 3, 3] w",
            (4, 6, 6),
        ),
        ("DequantizeLinear(x, s)", "int8[n, 3, 8, 8] x, float s", (3, 8, 8)),
        (
            "DynamicQuantizeMatMul(x, w, s)",
            "float[n, 3, 8, 8] x, uint8[8, 4] w, float s",
            (3, 8, 4),
        ),
    ],
)
def test_shapes_are_known_behind_fused_and_quantised_nodes(node, inputs, shape):
    source = model(inputs, f"y = com.microsoft.{node}", opset=17, imports='"com.microsoft": 1')
    ranges = ortops.infer_ranges(source, "x:2~5,3,8,8")
    assert ranges["y"] == ((2, 5), *((n, n) for n in shape))
