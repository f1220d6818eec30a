"""Normalisations."""

from onnx_ir import DataType

from ortops.definition import Builder
from ortops.definition.dims import INT64_MAX
from ortops.definition.dtypes import widened
from ortops.rewrite.draft import Draft, Results
from ortops.rewrite.opsets.changes import SOFTMAXES
from ortops.rewrite.opsets.formulas.table import formula


@formula(SOFTMAXES)
def _softmax(g: Builder, call: Draft) -> Results:
    # Over the last axis, every version means the same.
    x, axis = call.x, call["axis"]
    if call.version < 13:
        return g.reshape(call.emit(g.Flatten(x, axis=axis), axis=1)[0], [g.Shape(x)])
    if x.shape is None and axis != -1:
        shape = g.Shape(x)
        spans = [(0, axis), (axis, axis + 1), (axis + 1, INT64_MAX)]
        folded = g.reshape(x, [g.ReduceProd(g.Slice(shape, [a], [b])) for a, b in spans])
        (y,) = call.emit(g.Transpose(folded, perm=[0, 2, 1]), axis=-1)
        return g.reshape(g.Transpose(y, perm=[0, 2, 1]), [shape])
    order = list(range(call.rank))
    order[axis], order[-1] = order[-1], order[axis]
    if order == sorted(order):
        return None
    return g.Transpose(call.emit(g.Transpose(x, perm=order), axis=-1)[0], perm=order)


@formula("BatchNormalization")
def _batch_norm_of_each_cell(g: Builder, call: Draft) -> Results:
    # With `spatial` = 0, which went with opset 9, the parameters have the shape of one sample.
    if call["spatial"] != 0 or len(call.outputs) > 1:
        return None
    wide = widened(call.result_type)
    x, scale, bias, mean, variance = (g.cast(each, wide) for each in filter(None, call.inputs))
    y = (x - mean) / g.Sqrt(variance + call["epsilon"]) * scale + bias
    return g.cast(y, call.result_type)


@formula("LayerNormalization RMSNormalization")
def _layer_norm(g: Builder, call: Draft) -> Results:
    axis, wide = call["axis"], widened(call.x.dtype)
    axes = list(range(axis if axis < 0 else axis - call.rank, 0))
    x, scale, bias = (each and g.cast(each, wide) for each in [*call.inputs, None][:3])
    mean = g.ReduceMean(x, axes=axes)
    centred = g.Sub(x, mean) if call.op_type == "LayerNormalization" else x
    # Huawei's compiler fuses the spelling with Pow.
    variance = g.ReduceMean(g.Pow(centred, g.constant(2, wide)), axes=axes)
    deviation = g.Sqrt(variance + call["epsilon"])
    y = g.Div(centred, deviation) * scale + (bias or 0)
    statistics = (g.cast(v, DataType(call["stash_type"])) for v in (mean, g.Reciprocal(deviation)))
    return [g.cast(y, call.result_type), *statistics]
