"""Bucketize."""

import itertools

import numpy as np

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator, require
from ortops.definition.dtypes import INDICES
from ortops.definition.notes import opsets
from ortops.ops.indices import at_most


@operator()
class Bucketize(Formula):
    """The number of `boundaries` that are at most `x`, as int32 unless the model needs int64.

    That is PyTorch's `bucketize` with `right=True`. A model that was trained with its default
    differs where `x` is on a boundary. A NaN is above them all.
    """

    source = "CANN `ops-nn`, `index/bucketize`"
    signature = "number[...] -> int32[...]"
    cann_opsets = {"": opsets(8, 16)}
    adopts_declared_types, types_from_readers = True, INDICES

    boundaries: tuple[float, ...] = ()

    def infer(self, x: TensorType) -> list[TensorType]:
        message = "boundaries has {} after {}, expected ascending numbers"
        for low, high in itertools.pairwise((-np.inf, *self.boundaries)):
            require(low <= high, message, high, low)
        return list(super().infer(x))

    def decompose(self, g: Builder, x: Value) -> Value:
        """A binary search, so that memory does not grow with the number of boundaries."""
        count = len(self.boundaries)
        dtype = x.dtype if x.dtype == DataType.FLOAT else DataType.DOUBLE
        steps = [2**power for power in reversed(range(count.bit_length()))] or [1]
        table = g.constant([0, *self.boundaries, *[np.inf] * (2 * steps[0] - 1 - count)], dtype)
        found, x = g.constant(0), g.cast(x, dtype)
        for step in steps:
            found = g.Where(x < table[found + step], found, found + step)
        return g.cast(at_most(g, found, count), DataType.INT32)
