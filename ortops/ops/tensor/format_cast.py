"""A change of the device's memory layout."""

from ortops.definition import Builder, Formula, TensorType, Value, operator
from ortops.definition.notes import NPU_OPSETS


@operator(domain="npu")
class NPUFormatCast(Formula):
    """The identity. Only the device's layout changes, and even Huawei's parser ignores the attributes."""

    source = "CANN `ops-math`, `conversion/npu_format_cast`"
    cann_opsets = NPU_OPSETS
    moves_data = True

    acl_format: int = 0
    customize_dtype: int | None = None

    def infer(self, x: TensorType) -> TensorType:
        return x

    def decompose(self, g: Builder, x: Value) -> Value:
        return x
