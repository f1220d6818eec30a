"""Bilinear pooling of regions, which the RoI operators share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ortops.definition import Array, Builder, DataType, Value, require
from ortops.definition.numpy_eval import ArrayBuilder
from ortops.ops.checks import within
from ortops.ops.non_finite import redone_unless_finite, without_leaks

_MAX_SAMPLES = 8192
_TOO_LARGE = f"a RoI spans more than {_MAX_SAMPLES} cells of the feature map, which is the limit"
_OUTSIDE = np.array([-4, -4, -3, -3], np.float32)  # A box whose samples are all 0.


class Pooling(NamedTuple):
    """The pooling of regions of an image.

    Boxes are [K, 4] as (x1, y1, x2, y2), in cells. An image index out of range gives zeros.
    """

    height: int
    width: int
    samples: int
    """For each bin and axis. 0 or less means as many as the bin has cells."""
    half_pixel: bool = False
    """Whether boxes are shifted by half a cell. If not, they span at least one cell."""

    def validate(self) -> None:
        within(1, _MAX_SAMPLES, pooled_height=self.height, pooled_width=self.width)
        most = _MAX_SAMPLES // max(self.height, self.width)
        require(self.samples <= most, f"sample_num is {self.samples}; the limit is {most}")

    def pool(
        self, g: Builder, maps: Sequence[Value], levels: Value, images: Value, boxes: Value
    ) -> Value:
        """Each box from the map that `levels` names. `levels` and `images` are [K, 1]."""
        if isinstance(g, ArrayBuilder):
            return g.call(self._compute, DataType.FLOAT, levels, images, boxes, *maps)
        if len(maps) == 1:
            return self.nodes(g, maps[0], images, boxes)
        rows = [g.Reshape(g.NonZero(g.Reshape(levels, [-1]) == n), [-1]) for n in range(len(maps))]
        pooled = [
            self.nodes(g, x, g.Gather(images, own), g.Gather(boxes, own))
            for x, own in zip(maps, rows, strict=True)
        ]
        order = g.Concat(*rows, axis=0)
        places = g.ScatterElements(order, order, g.Range(0, g.Size(order), 1))
        return g.Gather(g.Concat(*pooled, axis=0), places)

    def _compute(self, levels: Array, images: Array, boxes: Array, *maps: Array) -> Array:
        if self.samples <= 0:
            require(bool((boxes[:, 2:] - boxes[:, :2] <= _MAX_SAMPLES).all()), _TOO_LARGE)
        boxes = boxes - np.float32(0.5 * self.half_pixel)
        extents = boxes[:, 2:] - boxes[:, :2]
        extents = extents if self.half_pixel else np.maximum(extents, 1)
        y = np.zeros((len(boxes), maps[0].shape[1], self.height, self.width), np.float32)
        rows = sorted(enumerate(np.broadcast(levels, images)), key=lambda each: each[1][0])
        for row, (level, image) in rows:  # A map at a time, which then stays in the cache.
            x, (left, top), (wide, tall) = maps[level], boxes[row, :2], extents[row]
            across = self._taps(left, wide, self.width, x.shape[3])
            down = self._taps(top, tall, self.height, x.shape[2])
            if -1 < image < len(x) and across and down:
                # Bilinear weights are a product, so rows can be mixed first and columns second.
                strip = x[int(image), :, :, across.span].transpose(1, 0, 2)[down.span]
                y[row] = across.mix(down.mix(strip).transpose(2, 1, 0)).transpose(1, 2, 0)
        return y

    def _taps(self, start: np.float32, extent: np.float32, bins: int, size: int) -> "_Taps | None":
        step = extent / np.float32(bins)
        count = self.samples if self.samples > 0 else int(np.ceil(step))
        if count <= 0:
            return None
        within = (np.arange(count, dtype=np.float32) + np.float32(0.5)) * step / np.float32(count)
        at = (start + np.arange(bins, dtype=np.float32) * step)[:, None] + within
        inside = np.tile((at >= -1) & (at <= size), 2)
        at = np.clip(at, 0, size - 1)
        low = at.astype(np.intp)
        fraction = at - low.astype(np.float32)
        cells = np.hstack([low, np.minimum(low + 1, size - 1)])
        weights = np.hstack([1 - fraction, fraction]) / np.float32(count)
        read = inside & (weights > 0)
        return _Taps(cells - cells.min(), weights, read, slice(cells.min(), cells.max() + 1))

    def nodes(self, g: Builder, x: Value, images: Value, boxes: Value) -> Value:
        """The pooling, in standard nodes. `images` is float, [K, 1]."""
        g.stay_below(22, "RoiAlign, for which ONNX Runtime has no later kernel")
        usable = (images > -1.0) & (images < g.tensor(x.extent(0), DataType.FLOAT))
        if self.samples <= 0:
            low, high = g.split(boxes, 1, [2, 2])
            boxes = g.checked(boxes, ~(high - low > float(_MAX_SAMPLES)), _TOO_LARGE)
            if self.half_pixel:  # ONNX Runtime would count a negative number of samples.
                usable &= g.ReduceMin((high - 0.5) - (low - 0.5), axes=[1]) > 0.0
        mode = "half_pixel" if self.half_pixel else "output_half_pixel"
        boxes = g.Where(usable, boxes, _OUTSIDE)
        images = g.cast(g.Reshape(g.Where(usable, images, 0.0), [-1]), DataType.INT64)

        settings = {"output_height": self.height, "output_width": self.width}
        settings["sampling_ratio"] = max(self.samples, 0)

        def pooled(planes: Value) -> Value:
            return g.RoiAlign(
                planes, boxes, images, coordinate_transformation_mode=mode, **settings
            )

        return redone_unless_finite(g, pooled(x), lambda: without_leaks(g, x, pooled))


class _Taps(NamedTuple):
    """For each bin of one axis, the cells that it mixes. They count from the start of `span`."""

    cells: Array
    weights: Array
    read: Array
    span: slice

    def mix(self, x: Array) -> Array:
        """[cells, a, b] to [bins, a, b]."""
        taken = x[self.cells]
        taken[~self.read] = 0
        return np.einsum("pt,ptab->pab", self.weights, taken)  # type: ignore[no-any-return]
