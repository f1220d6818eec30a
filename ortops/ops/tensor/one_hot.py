"""torch_npu's OneHot."""

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator, require
from ortops.definition.dtypes import NUMBERS
from ortops.definition.notes import NPU_OPSETS
from ortops.ops.checks import positive, result
from ortops.ops.reshaping import along


@operator(domain="npu")
class NPUOneHot(Formula):
    """`on_value` where the position on a new axis equals the index, else `off_value`, as float32.

    `num_classes` is that axis, despite its name. Indices are cast to int32. Unlike in the standard
    OneHot, a negative one does not wrap.
    """

    source = "CANN `ops-math`, `math/one_hot`"
    cann_opsets = NPU_OPSETS
    adopts_declared_types = True

    depth: int
    num_classes: int = -1
    on_value: int = 1
    off_value: int = 0

    def infer(self, indices: TensorType) -> TensorType:
        indices.require_dtype(NUMBERS)
        positive(depth=self.depth)
        axis, message = self.num_classes, "num_classes, the axis, is {}, expected -1 to {}"
        require((indices.rank >= axis) & (axis >= -1), message, axis, indices.rank)
        if indices.shape is None:
            return TensorType(DataType.FLOAT)
        axis %= len(indices.shape) + 1
        return result(DataType.FLOAT, [*indices.shape[:axis], self.depth, *indices.shape[axis:]])

    def decompose(self, g: Builder, indices: Value) -> Value:
        later_axes = 0 if self.num_classes == -1 else indices.rank - self.num_classes
        positions = along(g, g.cast(g.Range(0, self.depth, 1), DataType.INT32), later_axes)
        hot = g.Unsqueeze(g.cast(indices, DataType.INT32), axes=[self.num_classes]) == positions
        return g.Where(hot, float(self.on_value), float(self.off_value))
