"""Sampling, pooling, embedding and recurrent operators, against PyTorch's own."""

import itertools

import pytest
import torch
from torch.nn import functional as f

from tests.support.routes import assert_same, run
from tests.support.samples import Sample, normal

IMAGE, VOLUME, GRID, POINTS, TABLE, STEPS, STATE = (
    torch.from_numpy(normal(*shape))
    for shape in (
        (2, 3, 7, 5),
        (2, 2, 1, 4, 3),
        (2, 4, 6, 2),
        (2, 3, 2, 4, 3),
        (5, 3),
        (4, 2, 3),
        (1, 2, 5),
    )
)
IDS, STARTS = torch.tensor([4, 0, 0, 2, 1, 3]), torch.tensor([0, 2, 2, 5])


def sampling():
    modes = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True)
    for settings in itertools.product(*modes):
        names = dict(zip(("mode", "padding_mode", "align_corners"), settings, strict=True))
        yield "GridSampleV2", [IMAGE, GRID * 2], names, [f.grid_sample(IMAGE, GRID * 2, **names)]
        if names["mode"] != "bicubic":
            yield "GridSample3D", [VOLUME, POINTS], names, [f.grid_sample(VOLUME, POINTS, **names)]


def recurrent():
    torch.manual_seed(0)
    lstm, gru = (kind(3, 5).requires_grad_(False) for kind in (torch.nn.LSTM, torch.nn.GRU))
    w_i, w_h, b_i, b_h = (x.t() for x in lstm.parameters())
    y, _ = lstm(STEPS, (STATE, -STATE))
    yield "NPULstm", [STEPS, torch.cat([w_i, w_h]), b_i + b_h, IDS, STATE, -STATE], {}, [y]
    yield "NPULstmCell", [STEPS[0], w_i, w_h, STATE[0], -STATE[0], b_i, b_h], {}, [y[:1]]
    yield "NPUGru", [STEPS, STATE, *(x.t() for x in gru.parameters())], {}, [gru(STEPS, STATE)[0]]


CASES = [
    *sampling(),
    *recurrent(),
    ("AdaptiveAvgPool2d", [IMAGE], {"output_size": [3, 7]}, [f.adaptive_avg_pool2d(IMAGE, (3, 7))]),
    (
        "AdaptiveMaxPool2d",
        [IMAGE.round()],
        {"output_size": [3, 2]},
        f.adaptive_max_pool2d(IMAGE.round(), (3, 2), True),
    ),
    (
        "Bucketize",
        [IMAGE.round()],
        {"boundaries": [-1.0, 0.0, 1.5]},
        [torch.bucketize(IMAGE.round(), torch.tensor([-1, 0, 1.5]), out_int32=True, right=True)],
    ),
    *(
        (
            "EmbeddingBag",
            [TABLE, IDS, STARTS],
            {"mode": mode},
            [f.embedding_bag(IDS, TABLE, STARTS, mode=mode)],
        )
        for mode in ("sum", "mean", "max")
    ),
    (
        "GroupNormRelu",
        [IMAGE, TABLE[0], TABLE[1]],
        {"num_groups": 3, "eps": 0.1},
        [f.group_norm(IMAGE, 3, TABLE[0], TABLE[1], 0.1).relu()],
    ),
    (
        "NPUSoftmaxCrossEntropyWithLogits",
        [TABLE, TABLE.abs()],
        {},
        [f.cross_entropy(TABLE, TABLE.abs(), reduction="none")],
    ),
]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"), CASES, ids=[x[0] for x in CASES]
)
def test_against_pytorch(op, inputs, attributes, expected):
    arrays, expected = ([x.contiguous().numpy() for x in each] for each in (inputs, expected))
    sample = Sample("", op, arrays, attributes, expected=expected)
    for route in ("python", "lowered"):
        assert_same(run(route, sample.model(11, "symbolic"), sample.feeds()), expected, 1e-5)
