"""Position-sensitive RoI pooling."""

import numpy as np

from ortops.definition import Array, Builder, DataType, Formula, TensorType, Value, agree, operator
from ortops.definition.notes import NPU_OPSETS, opsets
from ortops.definition.numpy_eval import ArrayBuilder
from ortops.ops.checks import at_least, finite, one_float_type, positive, result, within
from ortops.ops.indices import clamped
from ortops.ops.vision.pooling import Pooling

_END = np.array([0, 0, 1, 1], np.float32)


@operator()
class PSROIPooling(Formula):
    """Average each cell of a grid over a RoI from a channel of its own, as in R-FCN.

    `x` is [N, D·g·g, H, W] and `rois` is [B, 5, R], with (image, x1, y1, x2, y2) on axis 1. The result
    is [B·R, D, g, g]. Coordinates that end in .5 round up, as in the kernel. An empty cell, or an
    image that does not exist, gives 0.
    """

    source = "torch_npu, `test_npu_ps_roi_pooling.py`; the TBE kernel `p_s_r_o_i_pooling_v2.py`"
    confidence = "certain, except for coordinates that end in exactly .5"
    cann_opsets = {"": opsets(8, 16)}
    adopts_declared_types = True

    spatial_scale: float
    group_size: int
    output_dim: int

    def infer(self, x: TensorType, rois: TensorType) -> TensorType:
        dtype, grid = one_float_type(x, rois), self.group_size
        within(1, 1024, group_size=grid)
        positive(output_dim=self.output_dim)
        images, channels, height, width = x.dims(4)
        agree(channels, self.output_dim * grid**2, "the channel count of x")
        at_least(1, images * height * width, "x has {} cells")
        batch, _, count = rois.dims(3)
        rois.require_shape([batch, 5, count])
        return result(dtype, [batch * count, self.output_dim, grid, grid])

    def _means(self, x: Array, images: Array, first: Array, stop: Array) -> Array:
        """A row of cells at a time. `first` and `stop` are [RoIs, cells, 2] as (x, y)."""
        grid, bounds = self.group_size, np.stack([first, stop], axis=1).astype(np.intp)
        x = x.reshape(len(x), self.output_dim, grid, grid, *x.shape[2:])
        y = np.zeros((len(images), *x.shape[1:4]), np.float32)
        for roi in np.flatnonzero((images > -1) & (images < len(x))):
            (left, right), (top, bottom) = bounds[roi, :, :grid, 0], bounds[roi, :, ::grid, 1]
            columns = np.arange(left[0], right[-1])
            planes = x[int(images[roi, 0]), ..., left[0] : right[-1]]
            inside = (columns >= left[:, None]) & (columns < right[:, None])
            for row in range(grid):
                strip = planes[:, row, :, top[row] : bottom[row]]
                cells = np.maximum((bottom[row] - top[row]) * (right - left), 1)
                y[roi, :, row] = strip.sum(2).sum(2, where=inside) / cells
        return y

    def decompose(self, g: Builder, x: Value, rois: Value) -> Value:
        grid, (batch, _, height, width) = self.group_size, x.dims(4)
        rois = g.Flatten(g.Transpose(rois, perm=[0, 2, 1]), axis=2)
        images, boxes = g.split(rois, 1, [1, 4])
        boxes = finite(g, (g.Floor(boxes + 0.5) + _END) * self.spatial_scale, "rois")
        start, end = g.split(g.Unsqueeze(boxes, axes=[1]), 2, [2, 2])
        step = g.Max(end - start, 0.1) / float(grid)
        cell = np.indices((grid, grid), np.float32).reshape(2, -1)[::-1].T  # (column, row)
        size = g.tensor([width, height], DataType.FLOAT)
        first = clamped(g, g.Floor(start + step * cell), 0.0, size)
        stop = clamped(g, g.Ceil(start + step * (cell + 1)), 0.0, size)
        if isinstance(g, ArrayBuilder):
            return g.call(self._means, DataType.FLOAT, x, images, first, stop)
        # Each cell is a RoiAlign to 1 by 1 whose samples fall exactly on its pixels, and its
        # channels become an image.
        planes = g.Reshape(x, [batch, self.output_dim, grid**2, height, width])
        planes = g.Transpose(planes, perm=[0, 2, 1, 3, 4])
        planes = g.Reshape(planes, [-1, self.output_dim, height, width])
        image = g.Where(images > -1.0, g.Floor(g.Relu(images)), -1.0)
        index = image * float(grid**2) + np.arange(grid**2)
        index = g.Where(g.ReduceMin(stop - first, axes=[2], keepdims=0) > 0.0, index, -1.0)
        cells = g.Flatten(g.Concat(first, stop, axis=2) - 0.5, axis=2)
        means = Pooling(1, 1, 0).nodes(g, planes, g.Flatten(index, axis=2), cells)
        return g.Transpose(g.Reshape(means, [-1, grid, grid, self.output_dim]), perm=[0, 3, 1, 2])


@operator(domain="npu")
class NPUPsRoiPooling(PSROIPooling):
    """PSROIPooling as torch_npu exports it."""

    alias_of = "PSROIPooling"
    cann_opsets = NPU_OPSETS
