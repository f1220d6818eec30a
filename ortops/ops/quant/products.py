"""Exact products of quantised tensors, whose stored forms are first reduced to int8."""

import dataclasses
import functools
import operator
from collections.abc import Callable

import numpy as np

from ortops.definition import Array, Builder, DataType, TensorType, Value
from ortops.definition.dims import Dim, broadcast, equal, known, require
from ortops.definition.numpy_eval import ArrayBuilder
from ortops.ops.checks import at_least
from ortops.ops.indices import count_to

SHIFT = 128


def centred(x: Array, offset: float) -> Array:
    return np.subtract(x, offset, dtype=np.float64) if offset else x.astype(np.float64)


def wrapped(exact: Array) -> Array:
    """float64 sums, which are exact at these sizes, as an int32 accumulator would hold them."""
    return exact.astype(np.int64).astype(np.int32)


def unsigned(g: Builder, x: Value) -> Value:
    """int8 plus 128, as uint8.

    On x86 without VNNI, ONNX Runtime's kernels for mixed signs saturate in 16 bits. Those for two
    unsigned operands are exact everywhere.
    """
    return g.cast(g.cast(x, DataType.INT32) + SHIFT, DataType.UINT8)


def zero_point(g: Builder, offset: int = 0) -> Value:
    return g.constant(offset + SHIFT, DataType.UINT8)


def matmul(g: Builder, a: Value, b: Value, depth: Dim, offsets: tuple[int, int] = (0, 0)) -> Value:
    """The exact product of integer matrices. `depth` is the extent that is summed over."""
    if isinstance(g, ArrayBuilder):  # NumPy multiplies floats far faster than integers.
        return g.call(
            lambda *x: wrapped(np.matmul(*map(centred, x, offsets))), DataType.INT32, a, b
        )
    return g.either(
        depth > 0,
        lambda: g.MatMulInteger(
            unsigned(g, a), unsigned(g, b), *(zero_point(g, each) for each in offsets)
        ),
        # With nothing to sum, MatMulInteger leaves its result unwritten. MatMul gives zeros.
        lambda: g.cast(g.cast(a, DataType.FLOAT) @ g.cast(b, DataType.FLOAT), DataType.INT32),
    )


def matmul_shape(
    a: TensorType, b: TensorType, swaps: tuple[bool, bool] = (False, False)
) -> tuple[Dim, Dim, list[Dim] | None]:
    """M, N and the batch axes of a product. `swaps` says whose last two axes are transposed."""
    at_least(2, b.rank, f"{b.name} has rank {{}}")
    (rows, inner), (depth, columns) = (
        (x.extent(-2), x.extent(-1))[:: -1 if swap else 1]
        for x, swap in zip((a, b), swaps, strict=True)
    )
    require_depth(inner, depth, a.name)
    if a.shape is None or b.shape is None:
        return rows, columns, None
    return rows, columns, broadcast(a.shape[:-2], b.shape[:-2])


def require_depth(found: Dim, wanted: Dim, name: str) -> None:
    hint = "; for INT4 weights it must be known before the run"
    message = f"the depth of {name} is {{}}, expected {{}}"
    doubtful = not known(found) or found == 2 * wanted > 0 if known(wanted) else False
    require(equal(found, wanted), message + hint * doubtful, found, wanted)


def swapped(g: Builder, x: Value) -> Value:
    """With its last two axes transposed."""
    if known(x.rank):
        return g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    rows, columns, batch = x.extent(-2), x.extent(-1), g.Slice(g.Shape(x), [0], [-2])
    shape = g.tensor([batch, columns, rows])
    return g.either(
        x.size > 0,  # Reshape takes an extent of 0 to mean "as before".
        lambda: g.Reshape(g.Transpose(g.Reshape(x, [-1, rows, columns]), perm=[0, 2, 1]), shape),
        lambda: g.Expand(g.constant(0, x.dtype), shape),
    )


def unpacked_type(weight: TensorType, axis: int) -> TensorType:
    """The type of weights once they are unpacked.

    AMCT stores two INT4 weights in a byte, along the axis that is summed over.
    """
    weight.require_dtype([DataType.INT8])
    require(weight.shape is not None, f"the rank of {weight.name} is unknown; declare it")
    return weight.with_extent(axis, 2 * weight.extent(axis))


def unpacked(g: Builder, weight: Value, axis: int) -> Value:
    """INT4 weights, one in each element. The low half of a byte comes first."""
    both, count = g.cast(weight, DataType.INT32), weight.extent(axis)
    halves = g.Concat((both + 8) % 16 - 8, both // 16, axis=axis)
    places = count_to(g, 2 * count)
    y = g.cast(g.Gather(halves, places % 2 * count + places // 2, axis=axis), DataType.INT8)
    shape = unpacked_type(weight, axis).shape
    return dataclasses.replace(weight, handle=y.handle, shape=shape, constant=None, values=None)


def signed(g: Builder, x: Value) -> Value:
    """uint8 less 128."""
    if x.dtype != DataType.UINT8:
        return x
    y = g.cast(g.cast(x, DataType.INT32) - 128, DataType.INT8)
    return dataclasses.replace(x, dtype=y.dtype, handle=y.handle, constant=None, values=None)


def bytewise(g: Builder, x: Value, offset: int, layer: Callable[[Value, int], Value]) -> Value:
    """A linear map of `x - offset`, from one that takes only int8 and its offset."""
    if x.dtype != DataType.INT16:
        return layer(signed(g, x), offset - 128 * (x.dtype == DataType.UINT8))
    wide = g.cast(x, DataType.INT32)
    parts = ((wide // 256, offset // 256, 256), (wide % 256 - 128, offset % 256 - 128, 1))
    terms = (layer(g.cast(byte, DataType.INT8), own) * worth for byte, own, worth in parts)
    return functools.reduce(operator.add, terms)
