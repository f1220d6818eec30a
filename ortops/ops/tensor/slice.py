"""ATB's Slice, and torch_npu's spelling of it."""

from collections.abc import Iterator

import numpy as np

from ortops.definition import (
    Array,
    Builder,
    DataType,
    Dim,
    Note,
    Operator,
    TensorType,
    Value,
    equal,
    error,
    operator,
    require,
    warning,
)
from ortops.definition.dims import INT64_MAX
from ortops.definition.dtypes import HALVES, type_name
from ortops.definition.notes import NPU_OPSETS

_ATB_TYPES = (
    *HALVES,
    DataType.FLOAT,
    DataType.INT8,
    DataType.BOOL,
    DataType.INT32,
    DataType.UINT32,
)


@operator(domain="ortops")
class Slice(Operator):
    """Cut `size` elements from `offsets` along every axis.

    A negative offset counts from the end, and a size of -1 means "to the end". Unlike in the
    standard Slice, nothing is clamped: a window that leaves the tensor is an error.
    """

    source = "ATB, `src/ops/ops_infer/slice`"
    confidence = "certain"
    moves_data = True

    offsets: tuple[int, ...]
    size: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        lengths = (len(self.offsets), len(self.size))
        message = "found {} offsets and {} sizes, expected one of each for every axis"
        require(lengths[0] == lengths[1], message, *lengths)
        message = "found {} offsets, but x has rank {}; expected one for every axis"
        require(equal(x.rank, lengths[0]), message, lengths[0], x.rank)
        return TensorType(x.dtype, [self._length(*each) for each in enumerate(x.dims(lengths[0]))])

    def _length(self, axis: int, extent: Dim) -> Dim:
        offset, size = self.offsets[axis], self.size[axis]
        where = f"on axis {axis},"
        require(size >= -1, f"{where} size is {size}, expected -1 or more")
        require(
            offset + size <= INT64_MAX, f"{where} offset {offset} + size {size} overflows int64"
        )
        message = f"{where} offset {offset} and size {size} reach outside the extent {{}}"
        if offset < 0:
            require(size <= -offset, message, extent)
        require(extent >= (-offset if offset < 0 else offset + max(size, 0)), message, extent)
        return size if size >= 0 else -offset if offset < 0 else extent - offset

    def on_cann(self, x: TensorType) -> Iterator[Note]:
        if not 1 <= len(self.offsets) <= 8:
            yield error(
                f"x has rank {len(self.offsets)}; ATB takes 1 to 8", "reshape around the node"
            )
        if x.dtype and x.dtype not in _ATB_TYPES:
            wanted = ", ".join(map(type_name, _ATB_TYPES))
            yield error(
                f"x has type {type_name(x.dtype)}; ATB takes {wanted}", "cast around the node"
            )
        if 0 in self.size or x.size == 0:
            yield error("ATB refuses empty tensors", "remove the node")

    def compute(self, x: Array) -> Array:
        starts = [
            offset + extent * (offset < 0)
            for offset, extent in zip(self.offsets, x.shape, strict=True)
        ]
        ends = [
            None if size < 0 else start + size
            for start, size in zip(starts, self.size, strict=True)
        ]
        return np.asarray(x[tuple(map(slice, starts, ends))])

    def decompose(self, g: Builder, x: Value) -> Value:
        if not self.offsets:
            return x
        ends = [
            INT64_MAX if size == -1 or (offset < 0 and offset + size == 0) else offset + size
            for offset, size in zip(self.offsets, self.size, strict=True)
        ]
        return g.Slice(x, starts=self.offsets, ends=ends, axes=list(range(len(ends))))


@operator(domain="npu")
class NPUSlice(Slice):
    """Slice as torch_npu exports it: other attribute names, and no negative offsets."""

    source = "CANN `ops-math`, `conversion/slice`"
    cann_opsets = NPU_OPSETS
    alias_of = "Slice"
    attribute_names = {"offsets": "offsetss", "size": "sizes"}

    offsets: tuple[int, ...] = ()
    size: tuple[int, ...] = ()

    def infer(self, x: TensorType) -> TensorType:
        require(
            min(self.offsets, default=0) >= 0, "offsetss is {}, expected 0 or more", self.offsets
        )
        return super().infer(x)

    def on_cann(self, x: TensorType) -> Iterator[Note]:
        if max((*self.offsets, *self.size), default=0) >= 2**31:
            yield warning(
                "the parser narrows offsetss and sizes to int32", "write -1 for 'to the end'"
            )
