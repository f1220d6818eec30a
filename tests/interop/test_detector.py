"""A small two-stage detector, exported as Huawei's model zoo does it: stubs with a `symbolic`."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.interop.export import export
from tests.support.routes import ROUTES, assert_same, run

SCALES, FINEST, PROPOSALS, DETECTIONS = [1 / 4, 1 / 8], 10, 12, 10


def sample(x, rows, columns, padding):
    """Bilinear reads at pixel coordinates."""
    size = torch.tensor(x.shape[:1:-1])
    grid = (2 * torch.stack([columns, rows], -1) + 1) / size - 1
    return functional.grid_sample(x, grid, padding_mode=padding, align_corners=False)


def deformable_conv(x, weight, offsets):
    dx, dy, mask = offsets.chunk(3, 1)
    rows, columns = torch.meshgrid(*map(torch.arange, x.shape[2:]), indexing="ij")
    y = 0
    for tap, (i, j) in enumerate(itertools.product(range(3), repeat=2)):
        moved = sample(x, rows + i - 1 + dy[:, tap], columns + j - 1 + dx[:, tap], "zeros")
        y = y + torch.einsum("oc,nchw->nohw", weight[:, :, i, j], moved * mask[:, tap, None])
    return y


def extract(fine, coarse, rois):
    pooled = []
    for roi in rois:
        level = int((roi[3:] - roi[1:3]).prod().sqrt() > 2 * FINEST)
        x = (fine, coarse)[level][int(roi[0])][None]
        start, end = (roi[1:] * SCALES[level] - 0.5).view(2, 2)
        at = start + (torch.arange(4)[:, None] + 0.5) / 4 * (end - start).clamp(min=1)
        rows, columns = torch.meshgrid(at[:, 1], at[:, 0], indexing="ij")
        inside = (rows >= -1) & (rows <= x.shape[2]) & (columns >= -1) & (columns <= x.shape[3])
        pooled.append(
            functional.avg_pool2d(sample(x, rows[None], columns[None], "border") * inside, 2)
        )
    return torch.cat(pooled)


def suppress(boxes, scores, threshold, total):
    rows = []
    for label in range(scores.shape[2]):
        own, kept = boxes[0, :, label % boxes.shape[2]], []
        for n in scores[0, :, label].argsort(descending=True, stable=True):
            box = own[n]
            common = [
                (box[2:].minimum(k[2:]) - box[:2].maximum(k[:2])).clamp(min=0).prod() for k in kept
            ]
            unions = [
                (box[2:] - box[:2]).prod() + (k[2:] - k[:2]).prod() - c
                for k, c in zip(kept, common, strict=True)
            ]
            clear = all(c / u <= 0.5 for c, u in zip(common, unions, strict=True))
            if (
                scores[0, n, label] > threshold
                and (box[2:] > box[:2]).all()
                and clear
                and len(kept) < total
            ):
                kept.append(box)
                rows.append([*box.tolist(), scores[0, n, label].item(), label])
    rows = sorted(rows, key=lambda row: -row[4])[:total]
    table = torch.tensor(rows + [[0.0] * 6] * (total - len(rows)))[None]
    return table[..., :4], table[..., 4], table[..., 5].long(), torch.tensor([float(len(rows))])


class DeformableStub(torch.autograd.Function):
    @staticmethod
    def forward(_, x, weight, offsets):
        return torch.rand(len(x), len(weight), *x.shape[2:])

    @staticmethod
    def symbolic(g, *inputs):
        strays = {"defomable_groups_i": 1, "bias_i": 0, "im2col_step_i": 32}
        return g.op(
            "mmdeploy::DeformableConv2D",
            *inputs,
            strides_i=[1, 1],
            pads_i=[1, 1],
            groups_i=1,
            **strays,
        )


class ExtractorStub(torch.autograd.Function):
    @staticmethod
    def forward(_, fine, coarse, rois):
        return torch.rand(len(rois), fine.shape[1], 2, 2)

    @staticmethod
    def symbolic(g, *inputs):
        grid = {
            "pooled_height_i": 2,
            "pooled_width_i": 2,
            "sample_num_i": 2,
            "roi_scale_factor_i": 0,
        }
        return g.op(
            "mmdeploy::RoiExtractor", *inputs, finest_scale_i=FINEST, spatial_scale_f=SCALES, **grid
        )


class NmsStub(torch.autograd.Function):
    @staticmethod
    def forward(_, boxes, scores, threshold, total):
        return torch.rand(1, total, 4), torch.rand(1, total), torch.arange(total), torch.rand(1)

    @staticmethod
    def symbolic(g, boxes, scores, threshold, total):
        limits = {"iou_threshold_f": 0.5, "max_size_per_class_i": total, "max_total_size_i": total}
        return g.op(
            "mmdeploy::BatchMultiClassNMS",
            boxes,
            scores,
            score_threshold_f=threshold,
            outputs=4,
            **limits,
        )


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.offsets = nn.Conv2d(3, 8, 4, 4), nn.Conv2d(8, 27, 3, padding=1)
        self.weight = nn.Parameter(torch.randn(8, 8, 3, 3) / 4)
        self.down, self.proposer, self.head = (
            nn.Conv2d(8, 8, 2, 2),
            nn.Conv2d(8, 3, 1),
            nn.Linear(32, 15),
        )
        self.centres = 4.0 * torch.cartesian_prod(torch.arange(12), torch.arange(16)).flip(1) + 2

    def forward(self, image):
        stubs = (DeformableStub.apply, ExtractorStub.apply, NmsStub.apply)
        convolve, pool, nms = (
            stubs if torch.onnx.is_in_onnx_export() else (deformable_conv, extract, suppress)
        )
        x = self.stem(image).relu()
        x = convolve(x, self.weight, 3 * self.offsets(x)).relu()
        coarse = self.down(x)
        fine = x + functional.interpolate(coarse, scale_factor=2.0)
        raw = self.proposer(fine).flatten(2).transpose(1, 2)
        half = 10 * raw[..., :2].tanh().exp()
        boxes = torch.cat([self.centres - half, self.centres + half], -1)
        proposals = nms(boxes.unsqueeze(2), raw[..., 2:].sigmoid(), 0.0, PROPOSALS)[0][0]
        rois = torch.cat([torch.zeros(PROPOSALS, 1), proposals], 1)
        out = self.head(pool(fine, coarse, rois).flatten(1))
        boxes = proposals.unsqueeze(1) + 3 * out[:, 3:].reshape(-1, 3, 4)
        return nms(boxes.unsqueeze(0), out[:, :3].softmax(1).unsqueeze(0), 0.36, DETECTIONS)


@pytest.mark.parametrize("domain", ["", "mmdeploy"])
def test_it_agrees_with_pytorch(domain):
    torch.manual_seed(0)
    detector, image = Detector(), torch.randn(1, 3, 48, 64)
    model = export(detector, [image], opset=11)
    for node in model.graph.node:
        node.domain = node.domain and domain
    with torch.no_grad():
        expected = [each.numpy() for each in detector(image)]
    assert expected[3] >= 4
    assert len(set(expected[2][0].tolist())) > 1
    for route in ROUTES:
        assert_same(run(route, model, {"x0": image.numpy()}), expected, 1e-4)
