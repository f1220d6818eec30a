"""What the integer layers of a deploy model share."""

import dataclasses

import numpy as np

from ortops.definition import Array, DataType, Operator, TensorType, require
from ortops.definition.notes import opsets


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layer(Operator):
    source = "AMCT, `quantize_tool.py`; msModelSlim, `quant_deploy.py`; `ge`, `fusion_quant_util_impl.cc`"
    confidence = "certain"
    cann_opsets = {"": opsets(8, 22)}

    offset: float = 0.0
    """That of the AscendQuant before it. NaN if another quantiser with an offset came before."""

    def _require_types(
        self, x: TensorType, weight: TensorType | None = None, bias: TensorType | None = None
    ) -> None:
        message = "whether the compiler removes the offset of the quantiser before it is unknown"
        require(
            not np.isnan(self.offset),
            message + "; only AscendQuant on the first input is supported",
        )
        require(
            self.offset in range(-128, 128), "the offset is {}, expected a whole int8", self.offset
        )
        require(x.dtype != DataType.INT16, "INT16 activations are not supported, expected INT8")
        message = (
            "the bias is a float, as with INT4 activations, which are not supported; expected int32"
        )
        require(bias is None or not bias.dtype.is_floating_point(), message)
        for tensor, dtype in ((x, DataType.INT8), (weight, DataType.INT8), (bias, DataType.INT32)):
            if tensor:
                tensor.require_dtype([dtype])

    def _centred(self, x: Array) -> Array:
        return x.astype(np.float64) - self.offset
