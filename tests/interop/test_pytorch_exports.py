"""Models from both of PyTorch's exporters, against PyTorch itself."""

import numpy as np
import pytest
import torch

import ortops
from tests.interop.export import export
from tests.support.routes import ROUTES, assert_same, lower_quietly, run, stock

EXPORTS = [("torchscript", 18), ("dynamo", 18), ("dynamo", 22)]


@pytest.mark.parametrize(("exporter", "opset"), EXPORTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("batch", [(), (3,)], ids=["unbatched", "batched"])
def test_fold(exporter, opset, dtype, batch):
    # The TorchScript exporter writes unequal pads wrongly.
    padding = 1 if exporter == "torchscript" else (1, 0)
    fold = torch.nn.Fold((7, 8), (3, 2), dilation=(1, 2), padding=padding, stride=(2, 1))
    length = 32 if exporter == "torchscript" else 24
    x = torch.randn(*batch, 12, length, generator=torch.Generator().manual_seed(0)).to(dtype)
    model = export(fold, [x], exporter, opset)
    assert "Col2Im" in [node.op_type for node in model.graph.node]
    expected = fold(x.float()).to(dtype).numpy()
    for route in ROUTES:
        assert_same(run(route, model, {"x0": x.numpy()}), [expected], 1e-6)


class Noise(torch.nn.Module):
    def forward(self, x):
        return torch.rand_like(x)


@pytest.mark.parametrize(("exporter", "opset"), EXPORTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
def test_rand_like(exporter, opset, dtype):
    x = torch.zeros(200, 100, dtype=dtype)
    model, feeds = export(Noise(), [x], exporter, opset), {"x0": x.numpy()}
    draws = [run(route, model, feeds)[0] for route in ROUTES]
    draws += stock(lower_quietly(model)).run(None, feeds)
    for y in draws:
        assert (y.dtype, y.shape) == (x.numpy().dtype, x.shape)
        assert 0 <= y.min() < 0.01 < 0.99 < y.max() < 1
        assert abs(y.mean(dtype=np.float64) - 0.5) < 0.015  # Seven standard deviations.


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_the_pads_that_torchscript_miswrites_get_a_warning(exporter):
    model = export(torch.nn.Fold((2, 3), 2, padding=(1, 0)), [torch.ones(1, 4, 6)], exporter)
    advice = [f.advice for f in ortops.check(model) if "TorchScript" in f.message]
    assert advice == ["set pads to [1, 0, 1, 0], or export with dynamo=True"] * (
        exporter == "torchscript"
    )
