"""The detection operators, at real sizes."""

import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx

from benchmarks.harness import Row, ours, parse, race, stock

_rng = np.random.default_rng(0)


def _model(feeds: dict[str, Any], outputs: str, body: str, opset: int) -> onnx.ModelProto:
    kinds = {"f": "float", "i": "int64"}
    inputs = ", ".join(f"{kinds[x.dtype.kind]}{list(x.shape)} {name}" for name, x in feeds.items())
    return parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset)


def _rows(
    work: str,
    peer: str,
    model: onnx.ModelProto,
    feeds: dict[str, Any],
    theirs: Callable[[], Any],
    spare: int = 0,
) -> Iterator[Row]:
    auto, python = ours(model, feeds), ours(model, feeds, "python")
    tracemalloc.start()
    results = python()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for found, expected in zip(auto(), results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
    t = race({"auto": auto, "theirs": theirs}, rounds=5) | race({"python": python}, rounds=1)
    yield Row(f"{work}, `auto`", peer, t["auto"], t["theirs"], 1.5)
    yield Row(f"{work}, `python`", peer, t["python"], t["theirs"])
    size = sum(each.nbytes for each in (*feeds.values(), *results))
    yield Row(
        f"{work}, `python`, memory", "inputs and outputs", (peak - spare) / 1e6, size / 1e6, 3, "MB"
    )


def _boxes(count: int) -> Any:
    corner = _rng.random((count, 2)) * (1100, 700)
    size = 2 ** _rng.uniform(4, 9.3, (count, 1)) * _rng.uniform(0.7, 1.4, (count, 2))
    return np.hstack([corner, np.minimum(corner + size, (1216, 800))]).astype(np.float32)


def _nms(count: int, skew: int) -> Iterator[Row]:
    boxes = _boxes(count)
    scores = (_rng.random((1, count, 1)) ** skew * _rng.random((1, count, 80)) ** 8).astype(
        np.float32
    )
    feeds = {"b": boxes[None, :, None], "s": scores}
    limits = "score_threshold = 0.05, iou_threshold = 0.5, max_size_per_class = 100, max_total_size = 100"
    model = _model(feeds, "y, z, c, n", f"y, z, c, n = BatchMultiClassNMS <{limits}> (b, s)", 11)
    plain = {"b": boxes[None], "s": scores.transpose(0, 2, 1).copy()}
    body = """m = Constant <value_ints = [100]> () i = Constant <value_floats = [0.5]> ()
        t = Constant <value_floats = [0.05]> () y = NonMaxSuppression(b, s, m, i, t)"""
    theirs = stock(_model(plain, "y", body, 18), plain)
    _, classes, rows = theirs()[0].T
    np.testing.assert_array_equal(
        ours(model, feeds)()[1][0], np.sort(scores[0, rows, classes])[:-101:-1]
    )
    work = f"NMS, {count:,} by 80, {(scores > 0.05).mean():.1%} above the threshold"
    yield from _rows(work, "NonMaxSuppression", model, feeds, theirs)


def _extractor() -> Iterator[Row]:
    maps = {f"x{n}": _rng.random((1, 256, 200 >> n, 304 >> n), np.float32) for n in range(4)}
    boxes = _boxes(1000)
    feeds = maps | {"rois": np.pad(boxes, ((0, 0), (1, 0)))}
    model = _model(feeds, "y", "y = RoiExtractor(x0, x1, x2, x3, rois)", 11)
    levels = (np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))[:, None] > (112, 224, 448)).sum(1)
    plain, body = dict(maps), ""
    for n in range(4):
        plain |= {f"r{n}": boxes[levels == n], f"i{n}": np.zeros((levels == n).sum(), np.int64)}
        settings = f"output_height = 7, output_width = 7, spatial_scale = {0.25 / 2**n}"
        body += f" y{n} = RoiAlign <{settings}> (x{n}, r{n}, i{n})"
    theirs = stock(_model(plain, "y0, y1, y2, y3", body, 18), plain)
    np.testing.assert_allclose(ours(model, feeds)()[0][levels == 1], theirs()[1], atol=1e-4)
    yield from _rows("RoiExtractor, 1,000 RoIs", "RoiAlign", model, feeds, theirs)


def _deformable() -> Iterator[Row]:
    shapes = {"x": (1, 256, 50, 76), "w": (256, 256, 3, 3), "o": (1, 27, 50, 76)}
    feeds = {name: _rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    model = _model(feeds, "y", "y = DeformableConv2D <strides = [1], pads = [1]> (x, w, o)", 11)
    interleaved = np.stack([feeds["o"][:, 9:18], feeds["o"][:, :9]], 2).reshape(1, 18, 50, 76)
    plain = feeds | {"o": interleaved, "m": feeds["o"][:, 18:]}
    theirs = stock(
        _model(plain, "y", "y = DeformConv <pads = [1, 1, 1, 1]> (x, w, o, , m)", 19), plain
    )
    np.testing.assert_allclose(ours(model, feeds)()[0], theirs()[0], atol=1e-3)
    yield from _rows(
        "DeformableConv2D, [1, 256, 50, 76]",
        "DeformConv",
        model,
        feeds,
        theirs,
        9 * feeds["x"].nbytes,
    )


def detection() -> Iterator[Row]:
    yield from _nms(1000, 2)
    yield from _nms(25_200, 60)
    yield from _extractor()
    yield from _deformable()
