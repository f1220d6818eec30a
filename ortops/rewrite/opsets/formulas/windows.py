"""Pools and resizing."""

import math

import numpy as np
from onnx_ir import DataType

from ortops.definition import Builder, Value, known
from ortops.definition.dtypes import widened
from ortops.model.deviations import FILTER_PLACES, GATES, filled_parameters
from ortops.rewrite.draft import Draft, Results
from ortops.rewrite.node_view import CannotRewrite, fixed
from ortops.rewrite.opsets.formulas.table import formula
from ortops.rewrite.opsets.window import SlidingWindow, overhanging_axes


@formula("AveragePool LpPool MaxPool")
def _pool(g: Builder, call: Draft) -> Results:
    if SlidingWindow(call).same:
        return without_same(g, call)
    if call.version < 22 or not call["ceil_mode"] or not (counts := overhanging_axes(call)):
        return None if call.op_type == "MaxPool" else summing_pool(g, call)
    call.version, ends = 21, ([0] * len(counts), list(counts.values()), list(counts))
    return [g.Slice(y, *ends) if call.gives(place) else None for place, y in enumerate(call.emit())]


def without_same(g: Builder, call: Draft) -> Results:
    """A Conv or a pool with SAME pads, as one whose pads are spelt out."""
    window, x = SlidingWindow(call), call.x
    pads, rank = window.pads, window.rank
    # ONNX Runtime's pools take no pad as large as the kernel.
    if known(*pads) and (
        call.op_type in FILTER_PLACES
        or all(p < k for p, k in zip(pads, window.kernel * 2, strict=True))
    ):
        stated = list(map(int, pads))
        return call.emit(x, *call.inputs[1:], pads=stated, auto_pad=None, ceil_mode=None)
    if call.gives(1):
        raise CannotRewrite("the model reads its indices")

    def slid(planes: Value, padding: float | Value = 0) -> Value:
        amounts = [0, 0, *pads[:rank], 0, 0, *pads[rank:]]
        fill = padding if isinstance(padding, Value) else g.constant(padding, planes.dtype)
        padded = g.Pad(planes, amounts, fill)
        return call.emit(padded, *call.inputs[1:], pads=None, auto_pad=None, ceil_mode=None)[0]

    if call.op_type in ("ConvInteger", "QLinearConv") and (zero := call.input("x_zero_point")):
        return slid(x, zero)
    if call.op_type == "MaxPool":
        return slid(x, -math.inf if x.dtype.is_floating_point() else int(x.dtype.min))
    if call.op_type != "AveragePool" or call["count_include_pad"]:
        return slid(x)
    shares = slid(g.Expand(g.constant(1, x.dtype), [1, 1, *window.image]))
    return slid(x) / g.Max(shares, 1 / math.prod(window.kernel))


def as_standard(g: Builder, call: Draft) -> Results:
    """A node of `model/deviations.py`, spelt so that ONNX Runtime follows the standard."""
    if call.op_type == "Resize":
        return call.emit(axes=[axis % call.rank for axis in call["axes"]])
    if call.op_type in GATES:
        return call.emit(**filled_parameters(call.untracked))
    return without_same(g, call)


def summing_pool(g: Builder, call: Draft) -> Results:
    """A Conv with ones sums each window, and multiplies nothing by zero."""
    window = SlidingWindow(call)
    kernel, rank, strides, dilations = window.kernel, window.rank, window.strides, window.dilations
    pads, size, beyond = window.pads, window.counts, window.overhangs
    batch, channels, *image = call.x.dims(rank + 2)

    def sums(planes: Value, padding: float = 0.0) -> Value:
        padded = g.Pad(planes, [0, 0, *pads[:rank], 0, 0, *pads[rank:]], padding)
        padded = g.Pad(padded, [0] * (rank + 4) + beyond) if call["ceil_mode"] else padded
        return g.Conv(padded, np.ones((1, 1, *kernel)), strides=strides, dilations=dilations)

    x = g.cast(call.x, widened(call.result_type))
    planes = g.Reshape(x, [-1, 1, *image])
    if call.op_type == "LpPool":
        y = g.Pow(sums(g.Pow(g.Abs(planes), float(call["p"]))), 1 / call["p"])
    else:
        ones = g.Expand(g.constant(1, x.dtype), [1, 1, *image])
        y = sums(planes) / g.Max(sums(ones, call["count_include_pad"] or 0), 1)
    return g.cast(g.reshape(y, [batch, channels, *size]), call.result_type)


@formula("Resize Upsample")
def _resize(g: Builder, call: Draft) -> Results:
    # Before opset 11, ONNX Runtime's nearest neighbour rounds up when it shrinks, else down.
    if call.version >= 11:
        return None
    scales = call.input("scales") or call.constant(call["scales"], DataType.FLOAT)
    mode = call["mode"]
    steps, factors = [(scales, "floor")], fixed(scales)
    if (call.op_type, mode) == ("Resize", "nearest") and (factors is None or factors.min() < 1):
        steps = [(g.Min(scales, 1.0), "ceil"), (g.Max(scales, 1.0), "floor")]
    y, settings = call.x, {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    for scale, rounding in steps:
        y = g.Resize(y, None, scale, nearest_mode=rounding, **settings)
    return y
