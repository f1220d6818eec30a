"""Small operators on the pixels or channels of images."""

import math

import numpy as np

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import ceil_div, equal, require
from ortops.definition.dtypes import SINGLE_OR_HALF
from ortops.definition.notes import Notes, error, opsets
from ortops.ops.checks import at_least, has_shape, one_float_type, positive
from ortops.ops.indices import filled
from ortops.ops.quant.rounding import saturated


@operator()
class BlendFaceBgPartTwo(Formula):
    """`face / (weight + 1e-12) * mask + background * (1 - mask)`."""

    source = "CANN `ops-cv`, `image/blend_face_bg_part_two`"
    signature = (
        "float32[h, w, c], float32[h, w, c], float32[h, w, c], float32|uint8[h, w, c] "
        "-> float32[h, w, c]"
    )
    cann_opsets = {"": opsets(11, 11)}

    epsilon: float = 1e-12

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        message = f"epsilon is {self.epsilon:g}, but the parser always uses 1e-12"
        require(np.float32(self.epsilon) == np.float32(1e-12), message)
        return list(super().infer(*inputs))

    def decompose(
        self, g: Builder, face: Value, weight: Value, mask: Value, background: Value
    ) -> Value:
        return face / (weight + 1e-12) * mask + g.cast(background, face.dtype) * (1.0 - mask)


@operator()
class AdaCast(Formula):
    """uint16 over `pixel`, as float16 and at most 65504. A `pixel` of 0 or less means 65535."""

    source = "CANN `ops-math`, `math/ada_cast`"
    signature = "uint16[...] -> float16[...]"
    cann_opsets = {"": opsets(8, 18)}

    pixel: int = 65535

    def decompose(self, g: Builder, x: Value) -> Value:
        step = 1 / (self.pixel if self.pixel > 0 else 65535)
        return g.Min(g.cast(x, DataType.FLOAT) * step, 65504.0)


@operator()
class TransArgb(Formula):
    """The axes permuted by (0, 3, 4, 2, 1), then rounded and clamped to int16. A NaN is refused."""

    source = "CANN's kernel, `trans_argb.py`"
    confidence = "likely"
    signature = "float[a, b, c, d, e] -> int16[a, d, e, c, b]"
    cann_opsets = {"": opsets(8, 18)}

    def on_cann(self, x: TensorType) -> Notes:
        if x.shape is not None and list(x.shape) != [1, 12, 10, 16, 16]:
            yield error("the kernel takes only the shape [1, 12, 10, 16, 16]", "lower it")

    def decompose(self, g: Builder, x: Value) -> Value:
        return saturated(g, g.Transpose(x, perm=[0, 3, 4, 2, 1]), DataType.INT16)


@operator(domain="npu")
class NPUStrideAdd(Formula):
    """The sum of `c1_len` blocks of 16 channels of each input, from the blocks that the offsets name.

    The last block of an input is filled with zeros.
    """

    source = "CANN `ops-math`, `math/stride_add`"
    confidence = "likely"

    offset1: float
    offset2: float
    c1_len: int

    def infer(self, x1: TensorType, x2: TensorType) -> TensorType:
        positive(c1_len=self.c1_len)
        for x, offset in ((x1, self.offset1), (x2, self.offset2)):
            message = f"the offset of {x.name} is {offset}, expected 0 or more"
            require(0 <= offset < math.inf, message)
            blocks = ceil_div(x.extent(1), 16)
            at_least(int(offset) + self.c1_len, blocks, f"{x.name} has {{}} blocks of 16 channels")
        y = x1.with_extent(1, 16 * self.c1_len)
        if y.shape is not None:
            x2.require_shape([y.shape[0], x2.extent(1), *y.shape[2:]])
        return TensorType(one_float_type(x1, x2), y.shape)

    def decompose(self, g: Builder, x1: Value, x2: Value) -> Value:
        def blocks(x: Value, offset: float) -> Value:
            zeros = filled(g, 0, [x.extent(0), 15, g.Shape(x)[2:]], x)
            return g.Concat(x[:, 16 * int(offset) :], zeros, axis=1)[:, : 16 * self.c1_len]

        if x1.shape is None:
            fits = has_shape(g, x2, [x1.extent(0), x2.extent(1), g.Shape(x1)[2:]])
            x1 = g.checked(x1, g.tensor(fits), "x1 and x2 differ in more than their channels")
        return blocks(x1, self.offset1) + blocks(x2, self.offset2)


@operator()
class Corr(Formula):
    """Each sample, cross-correlated with its own filter, channel by channel and without padding.

    With `groups` 1 the channels are summed; otherwise it is their number. int8 gives int32.
    """

    source = "CANN `ops-math`, `correlation_onnx_plugin.cpp`"
    confidence = "likely"
    cann_opsets = {"": opsets(8, 16)}

    groups: int = 1

    def infer(self, x: TensorType, filters: TensorType) -> TensorType:
        x.require_dtype([*SINGLE_OR_HALF, DataType.INT8])
        filters.require_dtype([x.dtype])
        (batch, channels, *image), block = x.dims(4), filters.dims(4)[2:]
        filters.require_shape([batch, channels, *block])
        at_least(1, channels * block[0] * block[1], "a filter has {} elements")
        message = "groups is {}, expected 1 or the {} channels"
        fits = equal(self.groups, 1) | equal(self.groups, channels)
        require(fits, message, self.groups, channels)
        size = [extent - taps + 1 for extent, taps in zip(image, block, strict=True)]
        for extent in size:
            at_least(1, extent, "the result has the extent {}")
        dtype = DataType.INT32 if x.dtype == DataType.INT8 else x.dtype
        return TensorType(dtype, [batch, self.groups, *size])

    def decompose(self, g: Builder, x: Value, filters: Value) -> Value:
        """Sums the taps. Conv would need the batch size as an attribute, so this adds one tap at a time."""
        (batch, channels, *image), (_, _, rows, columns) = x.dims(4), filters.dims(4)
        height, width = image[0] - rows + 1, image[1] - columns + 1
        dtype = DataType.DOUBLE if x.dtype == DataType.INT8 else x.dtype  # It holds any such sum.
        planes, taps = g.cast(x, dtype), g.cast(filters, dtype)

        def step(tap: Value, sums: Value) -> list[Value]:
            i, j = tap // columns, tap % columns
            seen = planes[:, :, i : i + height, j : j + width]
            return [sums + seen * taps[:, :, i : i + 1, j : j + 1]]

        (y,) = g.loop(rows * columns, step, filled(g, 0, [batch, channels, height, width], planes))
        y = g.ReduceSum(y, axes=[1]) if self.groups == 1 else y
        return y if dtype == x.dtype else g.cast(g.cast(y, DataType.INT64), DataType.INT32)
