"""What the integer layers of a deploy model share."""

import dataclasses
import math

from ortops.definition import DataType, Formula, TensorType, require
from ortops.definition.notes import opsets
from ortops.ops.checks import supported

_OTHER_QUANTISER = (
    "whether the compiler removes the offset of the quantiser before it is unknown; "
    "only AscendQuant on the first input is supported"
)
_FLOAT_BIAS = (
    "the bias is a float, as with INT4 activations, which are not supported; expected int32"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layer(Formula):
    source = "AMCT, `quantize_tool.py`; msModelSlim, `quant_deploy.py`; `ge`, `fusion_quant_util_impl.cc`"
    cann_opsets = {"": opsets(8, 22)}

    offset: float = 0.0
    """That of the AscendQuant before it. NaN if another quantiser with an offset came before."""

    def _require_types(
        self, x: TensorType, weight: TensorType | None = None, bias: TensorType | None = None
    ) -> None:
        require(not math.isnan(self.offset), _OTHER_QUANTISER)
        require(
            self.offset in range(-128, 128), f"the offset is {self.offset}, expected a whole int8"
        )
        supported(x.dtype != DataType.INT16, "INT16 activations are not supported, expected INT8")
        supported(bias is None or not bias.dtype.is_floating_point(), _FLOAT_BIAS)
        for tensor, dtype in ((x, DataType.INT8), (weight, DataType.INT8), (bias, DataType.INT32)):
            if tensor:
                tensor.require_dtype([dtype])
