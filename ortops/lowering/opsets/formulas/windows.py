"""Pools and resizing."""

import numpy as np
from onnx_ir import DataType

from ortops.definition.builder import Builder
from ortops.definition.dims import Dim, ceil_div, maximum, minimum
from ortops.definition.dtypes import widened
from ortops.definition.value import Value
from ortops.lowering.opsets.call import Call, Misfit, fixed
from ortops.lowering.opsets.changes import overhanging_axes
from ortops.lowering.opsets.formulas.table import Results, formula


@formula("AveragePool LpPool MaxPool")
def _pool(g: Builder, call: Call) -> Results:
    if call.version < 22 or not call["ceil_mode"] or not (counts := overhanging_axes(call)):
        return None if call.op_type == "MaxPool" else summing_pool(g, call)
    call.version, ends = 21, ([0] * len(counts), list(counts.values()), list(counts))
    return [g.Slice(y, *ends) if call.gives(place) else None for place, y in enumerate(call.emit())]


def summing_pool(g: Builder, call: Call) -> Results:
    """A Conv with ones sums each window, and multiplies nothing by zero."""
    if call["auto_pad"].startswith("SAME"):
        raise Misfit("it is dilated, and ONNX Runtime pads that otherwise than the standard says")
    kernel, rank = call["kernel_shape"], len(call["kernel_shape"])
    strides, dilations = (call[name] or [1] * rank for name in ("strides", "dilations"))
    pads, (batch, channels, *image) = call["pads"] or [0] * 2 * rank, call.x.dims(rank + 2)
    size: list[Dim] = []
    beyond: list[Dim] = []
    for axis, (extent, stride) in enumerate(zip(image, strides, strict=True)):
        slack = extent + pads[axis] + pads[rank + axis] - dilations[axis] * (kernel[axis] - 1) - 1
        most = minimum(ceil_div(slack, stride) + 1, ceil_div(extent + pads[axis], stride))
        size.append(most if call["ceil_mode"] else slack // stride + 1)
        beyond.append(maximum((size[-1] - 1) * stride - slack, 0) if call["ceil_mode"] else 0)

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
def _resize(g: Builder, call: Call) -> Results:
    """Before opset 11, ONNX Runtime's nearest neighbour rounds up when it shrinks, else down."""
    if call.version >= 11:
        return None
    scales, mode = (
        call.input("scales") or call.constant(call["scales"], DataType.FLOAT),
        call["mode"],
    )
    steps, factors = [(scales, "floor")], fixed(scales)
    if (call.op_type, mode) == ("Resize", "nearest") and (factors is None or factors.min() < 1):
        steps = [(g.Min(scales, 1.0), "ceil"), (g.Max(scales, 1.0), "floor")]
    y, settings = call.x, {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    for scale, rounding in steps:
        y = g.Resize(y, None, scale, nearest_mode=rounding, **settings)
    return y
