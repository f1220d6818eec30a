"""A scaled softmax with a mask."""

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.notes import NPU_OPSETS
from ortops.ops.checks import one_float_type

_MASKED = -10000.0


@operator(domain="npu")
class NPUScaledMaskedSoftmax(Formula):
    """The softmax of `x * scale` along the last of four axes, with -10000 wherever `mask` is true.

    That value is finite, so a row that is wholly masked comes out uniform. `fixed_triu_mask` ignores
    `mask`, and masks everything above the diagonal.
    """

    source = "CANN `ops-transformer`, `npu_scaled_masked_softmax_onnx_plugin.cpp`"
    confidence = "certain; likely for fixed_triu_mask"
    cann_opsets = NPU_OPSETS

    scale: float = 1.0
    fixed_triu_mask: bool = False

    def infer(self, x: TensorType, mask: TensorType) -> TensorType:
        if not self.fixed_triu_mask:
            mask.require_dtype([DataType.BOOL])
            mask.require_broadcast_to(x.dims(4))
        return TensorType(one_float_type(x), x.dims(4))

    def decompose(self, g: Builder, x: Value, mask: Value) -> Value:
        if self.fixed_triu_mask:
            mask = g.Range(0, x.extent(3), 1) > g.Unsqueeze(g.Range(0, x.extent(2), 1), axes=[1])
        return g.Softmax(g.Where(mask, _MASKED, x * self.scale), axis=3)
