"""Each transformer and tensor operator, against PyTorch's own functions."""

import pytest
import torch
from torch.nn import functional as f

from tests.support.routes import ROUTES, assert_same, run
from tests.support.samples import Constant, Sample, normal

X, Y, Z = (torch.from_numpy(normal(2, 4, 6, 8, seed=seed)) for seed in range(3))
W, B, MASK = X[0, 0, 0], Y[0, 0, 0], Z[:, :1, :, :6]
LEFT, RIGHT = X.chunk(2, -1)
SIX, IDS = torch.tensor([6], dtype=torch.int32), torch.tensor([[3, 0], [1, 4]])
BNSD = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BNSD", "scale_value": 8**-0.5}
PAIRS = torch.view_as_complex(X.view(2, 4, 6, 4, 2)) * torch.polar(torch.ones(4), W[:4])
attention = f.scaled_dot_product_attention

# The operator, its inputs and attributes, and the last output that the node lists.
CASES = [
    ("NPURmsNorm", [X, W], {"epsilon": 0.1}, f.rms_norm(X, [8], W, 0.1)),
    ("NPUAddRmsNorm", [X, Y, W], {}, f.rms_norm(X + Y, [8], W, 1e-6)),
    ("NPUDeepNorm", [X, Y, B, W], {}, f.layer_norm(0.3 * X + Y, [8], W, B, 1e-6)),
    ("NPUGroupNormSilu", [X, W[:4], B[:4]], {"group": 2}, f.silu(f.group_norm(X, 2, W[:4], B[:4]))),
    ("NPUFastGelu", [X], {}, f.silu(1.702 * X) / 1.702),
    ("NPUGeluV2", [X], {}, f.gelu(X)),
    ("NPUGeGlu", [X], {}, LEFT * f.gelu(RIGHT, approximate="tanh")),
    ("NPUMish", [X], {}, f.mish(X)),
    ("SliceTransGeluMul", [X], {}, LEFT * f.silu(1.702 * RIGHT) / 1.702),
    (
        "NPURotaryMul",
        [X, *(t.repeat_interleave(2) for t in (W[:4].cos(), W[:4].sin()))],
        {"rotary_mode": "interleave"},
        torch.view_as_real(PAIRS).flatten(3),
    ),
    (
        "NPUScaledMaskedSoftmax",
        [X, Y > 0],
        {"scale": 2.0},
        (2 * X).masked_fill(Y > 0, -1e4).softmax(-1),
    ),
    (
        "NPUPromptFlashAttention",
        [X, Y[:, :2], Z[:, :2]],
        BNSD | {"sparse_mode": 2},
        attention(X, Y[:, :2], Z[:, :2], is_causal=True, enable_gqa=True),
    ),
    (
        "NPUIncreFlashAttention",
        [X[:, :, :1], Y[:, :2], Z[:, :2], None, MASK[:, :, :1] > 0.5],
        BNSD,
        attention(X[:, :, :1], Y[:, :2], Z[:, :2], MASK[:, :, :1] <= 0.5, enable_gqa=True),
    ),
    (
        "NPUFusedAttentionScore",
        [X, Y, Z, MASK],
        {"scale": 0.25},
        attention(X, Y, Z, MASK, scale=0.25).transpose(1, 2).reshape(12, 32),
    ),
    ("FlashAttentionTik", [X, Y, Z], {}, attention(X, Y, Z, scale=1)),
    (
        "FlashAttentionSoftmaxFp32",
        [X[0], Y[0], Z[0], SIX, SIX],
        {"embedSize": 8},
        attention(X[0], Y[0], Z[0], scale=0.125),
    ),
    ("NPUFormatCast", [X], {"acl_format": 29}, X.contiguous()),
    (
        "NPUIndexing",
        [X],
        {"begins": [1, 1], "ends": [2, 9], "strides": [1, 2], "shrink_axis_mask": 1},
        X[1, 1:9:2],
    ),
    ("NPUOneHot", [IDS], {"depth": 5}, f.one_hot(IDS, 5).float()),
]


@pytest.mark.parametrize("opset", [11, 23])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"), CASES, ids=[case[0] for case in CASES]
)
def test_against_pytorch(op, inputs, attributes, expected, opset):
    arrays = [None if x is None else x.contiguous().numpy() for x in inputs]
    arrays[-1] = Constant(arrays[-1]) if len(arrays) > 1 else arrays[-1]
    sample = Sample(
        "", op, arrays, attributes, "npu", expected=[0] * (3 if op == "NPUDeepNorm" else 1)
    )
    for route in ROUTES:
        assert_same(run(route, sample.model(opset), sample.feeds())[-1:], [expected.numpy()], 1e-5)
