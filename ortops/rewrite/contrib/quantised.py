"""Quantised operators, as float ones between DequantizeLinear and QuantizeLinear, or as integer products."""

from typing import Any

import numpy as np

from ortops.definition import Array, Builder, DataType, Value
from ortops.rewrite.contrib.layers import embedding, plus, present
from ortops.rewrite.contrib.table import contrib, rank_of, refuse
from ortops.rewrite.draft import Draft, Results
from ortops.rewrite.node_view import CannotRewrite, fixed


def _real(g: Builder, x: Value, scale: Value, zero: Value | None, axis: int | None = None) -> Value:
    """The dequantised values. `axis` is that of the scales, if there are several."""
    axis = None if scale.size == 1 else axis
    return g.DequantizeLinear(x, scale, *present(zero), axis=axis, results=[scale.dtype])


def _rounded(g: Builder, y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    zero = g.constant(0, like.dtype) if zero is None else zero
    return g.QuantizeLinear(y, scale, zero, results=[zero.dtype])


def _real_bias(g: Builder, bias: Value | None, *scales: Value) -> list[Value]:
    """The dequantised bias. An int32 bias has the product of the operands' scales."""
    if bias is None:
        return []
    x_scale, weight_scale = (_constant(each, "scale") for each in scales)
    steps = np.ravel(x_scale * weight_scale)
    return [g.constant((_constant(bias, "bias") * steps.astype(np.float64)).astype(steps.dtype))]


def _constant(x: Value, name: str) -> Array:
    if (array := fixed(x)) is None:
        raise CannotRewrite(f"its {name} is computed in the run, but must be a constant")
    return array


@contrib("QuantizeLinear")
def _quantiser(
    g: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int | None = None
) -> Results:
    zero = g.constant(0, DataType.UINT8) if zero is None else zero
    return g.QuantizeLinear(x, scale, zero, axis=axis, results=[zero.dtype])


@contrib("DequantizeLinear")
def _dequantiser(
    g: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int | None = None
) -> Results:
    return _real(g, x, scale, zero, axis)


@contrib("QLinearConv", domain="")
@contrib("QLinearConv")
def _conv(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Results:
    refuse(channels_last, "channels_last")
    operands = _real(g, x, x_scale, x_zero), _real(g, w, w_scale, w_zero, 0)
    y = g.Conv(*operands, *_real_bias(g, bias, x_scale, w_scale), **window)
    return _rounded(g, y, scale, zero, x)


@contrib("QLinearMatMul", domain="")
def _product(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Results:
    refuse(a_scale.size != 1 or rank_of(b_scale, "b_scale") > 1, "scales by row or by batch")
    y = _real(g, a, a_scale, a_zero) @ _real(g, b, b_scale, b_zero, -1)
    return _rounded(g, y, scale, zero, a)


@contrib("QGemm")
def _gemm(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    **turns: int,
) -> Results:
    columns = 0 if turns.get("transB") else 1
    operands = _real(g, a, a_scale, a_zero), _real(g, b, b_scale, b_zero, columns)
    y = g.Gemm(*operands, *_real_bias(g, c, a_scale, b_scale), alpha=alpha, beta=alpha, **turns)
    return y if scale is None else _rounded(g, y, scale, zero, a)


@contrib("QLinearAdd QLinearMul")
def _binary(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    n: Draft,
) -> Results:
    operands = _real(g, a, a_scale, a_zero), _real(g, b, b_scale, b_zero)
    return _rounded(g, getattr(g, n.op_type.removeprefix("QLinear"))(*operands), scale, zero, a)


@contrib(
    "QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearReduceMean QLinearSigmoid QLinearSoftmax"
)
def _unary(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    n: Draft,
    channels_last: int = 0,
    opset: int = 13,
    **settings: Any,
) -> Results:
    refuse(channels_last, "channels_last")
    counts_overhang = settings.get("ceil_mode") and settings.get("count_include_pad")
    refuse(counts_overhang, "ceil_mode and count_include_pad")
    real = _real(g, x, x_scale, x_zero)
    if opset < 13:  # This Softmax takes all axes from one on.
        rows = g.Flatten(real, axis=settings.get("axis", -1))
        y = g.reshape(g.Softmax(rows, axis=1), [g.Shape(real)])
    else:
        y = getattr(g, n.op_type.removeprefix("QLinear"))(real, **settings)
    return _rounded(g, y, scale, zero, x)


@contrib("QLinearConcat")
def _concat(g: Builder, scale: Value, zero: Value, *triples: Value, axis: int) -> Results:
    pieces = (_real(g, *triples[at : at + 3]) for at in range(0, len(triples), 3))  # type: ignore[arg-type]
    return _rounded(g, g.Concat(*pieces, axis=axis), scale, zero, zero)


@contrib("QLinearWhere")
def _where(
    g: Builder,
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Results:
    y = g.Where(condition, _real(g, a, a_scale, a_zero), _real(g, b, b_scale, b_zero))
    return _rounded(g, y, scale, zero, a)


@contrib("MatMulIntegerToFloat")
def integer_product(
    g: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = g.MatMulInteger(a, b, *([] if a_zero is None and b_zero is None else [a_zero, b_zero]))
    return plus(g.cast(sums, a_scale.dtype) * (a_scale * b_scale), bias)


@contrib("DynamicQuantizeMatMul")
def _dynamic_product(
    g: Builder,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Results:
    types = [DataType.UINT8, DataType.FLOAT, DataType.UINT8]
    steps, scale, zero = g.several("DynamicQuantizeLinear", 3, a, results=types)
    return integer_product(g, steps, b, scale, b_scale, zero, b_zero, bias)


@contrib("QEmbedLayerNormalization")
def _embedding(
    g: Builder, ids: Value, segments: Value | None, *rest: Value | None, epsilon: float = 1e-12
) -> Results:
    """QEmbedLayerNormalization, as its float form on dequantised inputs.

    Three tables, gamma and beta are followed by the mask, by their five scales, and by their zero
    points.
    """
    refuse(len(rest) != 16, f"{len(rest) + 2} inputs")
    triples = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    tables: list[Any] = [
        _real(g, x, scale, zero) if x and scale else None for x, scale, zero in triples
    ]
    words, positions, kinds, gamma, beta = tables
    return embedding(
        g, ids, segments, words, positions, kinds, gamma, beta, rest[5], epsilon=epsilon
    )


def _unpacked(packed: Array, bits: int) -> Array:
    """The numbers in the bytes along the last axis, from the low bits up."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    pieces = (packed.astype(np.uint8)[..., None] >> shifts) & (2**bits - 1)
    return np.reshape(pieces, (*packed.shape[:-1], -1))


@contrib("MatMulNBits")
def _few_bits(
    g: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Results:
    refuse(bits not in (2, 4, 8), f"{bits} bits")
    steps = _constant(scales, "scales").reshape(N, -1).astype(np.float32)
    middle: Array = np.full(steps.shape, 2 ** (bits - 1), np.float32)
    if zeros is not None:
        given = _constant(zeros, "zero_points").reshape(N, -1)
        middle = (_unpacked(given, bits) if given.dtype == np.uint8 else given).astype(np.float32)
    block = np.arange(K) // block_size if groups is None else _constant(groups, "g_idx")[:K]
    numbers = _unpacked(_constant(b, "weights").reshape(N, -1), bits)[:, :K]
    weights = (numbers - middle[:, block]) * steps[:, block]
    return plus(a @ g.constant(np.ascontiguousarray(weights.T), a.dtype), bias)


@contrib("GatherBlockQuantized")
def _table(
    g: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Results:
    steps, is_packed = _constant(scales, "scales"), data.dtype == DataType.UINT8

    def numbers(x: Value, name: str) -> Array:
        array = _constant(x, name)
        return (_unpacked(array, bits) if is_packed else array).astype(np.float32)

    table = numbers(data, "data")
    block = np.arange(table.shape[quantize_axis]) // block_size
    middle = (
        is_packed * 2 ** (bits - 1)
        if zeros is None
        else numbers(zeros, "zero_points").take(block, quantize_axis)
    )
    table = (table - middle) * steps.astype(np.float32).take(block, quantize_axis)
    return g.Gather(g.constant(table, scales.dtype), indices, axis=gather_axis)
