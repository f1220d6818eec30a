"""torch_npu's OneHot."""

import numpy as np

from ortops.definition import (
    Array,
    Builder,
    DataType,
    Dim,
    Operator,
    TensorType,
    Value,
    operator,
    require,
)
from ortops.definition.dtypes import NUMBERS
from ortops.definition.notes import NPU_OPSETS
from ortops.ops.channels import along, along_nodes
from ortops.ops.checks import positive, result


@operator(domain="npu")
class NPUOneHot(Operator):
    """`on_value` where the position on a new axis equals the index, else `off_value`, as float32.

    `num_classes` is that axis, despite its name. Indices are cast to int32. Unlike in the standard
    OneHot, a negative one does not wrap.
    """

    source = "CANN `ops-math`, `math/one_hot`"
    confidence = "certain"
    cann_opsets = NPU_OPSETS
    adopts_declared_types = True

    depth: int
    num_classes: int = -1
    on_value: int = 1
    off_value: int = 0

    def _later_axes(self, rank: Dim) -> Dim:
        return 0 if self.num_classes == -1 else rank - self.num_classes

    def infer(self, indices: TensorType) -> TensorType:
        indices.require_dtype(NUMBERS)
        positive(depth=self.depth)
        axis = self.num_classes
        require(
            (indices.rank >= axis) & (axis >= -1),
            "num_classes, the axis, is {}, expected -1 to {}",
            axis,
            indices.rank,
        )
        if indices.shape is None:
            return TensorType(DataType.FLOAT)
        axis %= len(indices.shape) + 1
        return result(DataType.FLOAT, [*indices.shape[:axis], self.depth, *indices.shape[axis:]])

    def compute(self, indices: Array) -> Array:
        positions = along(np.arange(self.depth), self._later_axes(indices.ndim))
        hot = np.expand_dims(indices.astype(np.int32), self.num_classes) == positions
        return np.where(hot, np.float32(self.on_value), np.float32(self.off_value))

    def decompose(self, g: Builder, indices: Value) -> Value:
        positions = g.cast(g.Range(0, self.depth, 1), DataType.INT32)
        positions = along_nodes(g, positions, self.depth, self._later_axes(indices.rank))
        hot = g.Equal(
            g.Unsqueeze(g.cast(indices, DataType.INT32), axes=[self.num_classes]), positions
        )
        return g.Where(hot, float(self.on_value), float(self.off_value))
