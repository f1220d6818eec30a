"""Operators that read an image between its cells."""

import functools
import itertools
import operator

from onnx_ir import DataType

from ortops.definition import Builder, Value, known
from ortops.definition.dtypes import widened
from ortops.rewrite.draft import Draft, Results
from ortops.rewrite.node_view import CannotRewrite
from ortops.rewrite.opsets.formulas.table import formula


@formula("AffineGrid")
def _affine_grid(g: Builder, call: Draft) -> Results:
    dtype, size = widened(call.result_type), call.input("size")
    if size is None or not (counts := [n for n in (size.size - 2, call.x.extent(1)) if known(n)]):
        raise CannotRewrite("the number of its image axes is unknown; declare the shape of `size`")
    theta, count = g.cast(call.x, dtype), counts[0]
    y = g.Reshape(g.Gather(theta, count, axis=2), [-1, *[1] * count, count])
    for axis, extent in enumerate(size.elements(count + 2)[2:]):
        cells, length = g.cast(g.Range(0, extent, 1), dtype), g.tensor(extent, dtype)
        if call["align_corners"]:
            places = 1 - 2 * (length - 1 - cells) / g.Max(length - 1, 1)
        else:
            places = (2 * cells + 1) / length - 1
        column = g.Reshape(g.Gather(theta, count - 1 - axis, axis=2), [-1, *[1] * count, count])
        y += column * g.Reshape(places, [-1] + [1] * (count - axis))
    return g.cast(y, call.result_type)


@formula("DeformConv")
def _deformable(g: Builder, call: Draft) -> Results:
    dtype = widened(call.result_type)
    x, weight, offset, bias, mask = (
        None if each is None else g.cast(each, dtype)
        for each in map(call.input, ("X", "W", "offset", "B", "mask"))
    )
    if x is None or weight is None or offset is None or call.rank != 4:
        return None
    (batch, channels, *image), (filters, depth, *kernel) = x.dims(4), weight.dims(4)
    groups, size = call["offset_group"], offset.dims(4)[2:]
    samples = kernel[0] * kernel[1] * size[0] * size[1]
    moves = g.reshape(offset, [batch, groups, *kernel, 2, *size])
    places = []
    for axis in (0, 1):
        stride, dilation = ((call[name] or (1, 1))[axis] for name in ("strides", "dilations"))
        taps = g.Reshape(g.Range(0, kernel[axis], 1) * dilation, [-1] + [1] * (3 - axis))
        starts = g.Reshape(g.Range(0, size[axis], 1) * stride, [-1] + [1] * (1 - axis))
        regular = g.cast(taps + starts - (call["pads"] or (0, 0))[axis], dtype)
        moved = regular + g.Gather(moves, axis, axis=4)
        places.append(g.reshape(moved, [batch, groups, 1, samples]))
    planes = g.reshape(x, [batch, groups, channels // groups, image[0] * image[1]])
    columns = _bilinear(g, planes, places, [g.tensor(extent, DataType.INT64) for extent in image])
    if mask is not None:
        columns *= g.reshape(mask, [batch, groups, 1, samples])
    rows, parts = depth * kernel[0] * kernel[1], call["group"]
    columns = g.reshape(columns, [batch, parts, rows, size[0] * size[1]])
    y = g.reshape(weight, [parts, filters // parts, rows]) @ columns
    y = g.reshape(y, [batch, filters, *size])
    return g.cast(y if bias is None else y + g.Reshape(bias, [-1, 1, 1]), call.result_type)


def _bilinear(g: Builder, planes: Value, places: list[Value], image: list[Value]) -> Value:
    """Samples of flat planes along their last axis. A neighbour outside the image counts as 0."""
    padded, sides = g.Pad(planes, [0] * 7 + [1]), []
    spread = g.Concat(g.Slice(g.Shape(planes), [0], [3]), g.tensor([1]), axis=0)
    for place, extent in zip(places, image, strict=True):
        low = g.Floor(place)
        sides.append([
            (g.cast(cell, DataType.INT64), (cell > -1) & (cell < g.cast(extent, cell.dtype)), share)
            for cell, share in ((low, 1 - (place - low)), (low + 1, place - low))
        ])  # fmt: skip
    terms = []
    for (row, in_rows, down), (col, in_cols, across) in itertools.product(*sides):
        inside = in_rows & in_cols
        cells = g.Expand(g.Where(inside, row * image[1] + col, -1), spread)
        terms.append(g.Where(inside, down * across, 0) * g.GatherElements(padded, cells, axis=3))
    return functools.reduce(operator.add, terms)
