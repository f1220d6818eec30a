"""A float MatMul with int8 weights."""

from collections.abc import Collection, Mapping
from typing import ClassVar

import numpy as np

from ortops.definition import (
    Array,
    Builder,
    DataType,
    Operator,
    TensorType,
    Value,
    agree,
    ceil_div,
    operator,
    require,
)
from ortops.definition.notes import opsets
from ortops.ops.channels import require_per_channel
from ortops.ops.checks import one_float_type
from ortops.ops.quant import packed
from ortops.ops.quant.rounding import saturate, saturated


@operator(domain="npu")
class NPUWeightQuantBatchMatmulV2(Operator):
    """`x @ ((weight + antiquant_offset) * antiquant_scale) + bias`, summed in float32.

    The weights are rounded to the type of `x`, as in the reference. With `antiquant_group_size`, each
    group of rows has its own scales. With `quant_scale` the result is quantised to int8; a uint64 one
    carries its own offset. Packed INT4 weights are refused.
    """

    source = "CANN `ops-nn`, `matmul/weight_quant_batch_matmul_v2`"
    confidence = "certain for a float result; likely for the rounding of an int8 one"
    cann_opsets: ClassVar[Mapping[str, Collection[int]]] = {"": opsets(11, 19)}

    antiquant_group_size: int = 0
    dtype: int = -1

    def infer(
        self,
        x: TensorType,
        weight: TensorType,
        antiquant_scale: TensorType,
        antiquant_offset: TensorType | None = None,
        quant_scale: TensorType | None = None,
        quant_offset: TensorType | None = None,
        bias: TensorType | None = None,
    ) -> TensorType:
        require(
            weight.dtype != DataType.INT32, "int32 weights are packed INT4, which is not supported"
        )
        weight.require_dtype([DataType.INT8])
        dtype, group = (
            one_float_type(x, antiquant_scale, antiquant_offset),
            self.antiquant_group_size,
        )
        (rows, inner), (depth, columns) = x.dims(2), weight.dims(2)
        agree(inner, depth, "the depth of x")
        require(group >= 0, "antiquant_group_size is {}, expected 0 or more", group)
        for parameter in filter(None, (antiquant_scale, antiquant_offset)):
            if group and parameter.size != 1:
                parameter.require_shape([ceil_div(depth, group), columns])
            else:
                parameter.require_broadcast_to([1, columns])
        if bias:
            bias.require_dtype({dtype, DataType.FLOAT})
            bias.require_broadcast_to([1, columns])
            agree(bias.size, columns, "the length of bias")
        has_own_offset = not quant_scale or quant_scale.dtype in packed.PACKED
        require(not (quant_offset and has_own_offset), "quant_offset needs a float quant_scale")
        for parameter in filter(None, (quant_scale, quant_offset)):
            parameter.require_dtype(
                [DataType.FLOAT, *(packed.PACKED if parameter is quant_scale else ())]
            )
            require_per_channel(parameter, columns)
        return TensorType(DataType.INT8 if quant_scale else dtype, [rows, columns])

    def compute(
        self,
        x: Array,
        weight: Array,
        antiquant_scale: Array,
        antiquant_offset: Array | None = None,
        quant_scale: Array | None = None,
        quant_offset: Array | None = None,
        bias: Array | None = None,
    ) -> Array:
        def by_row(parameter: Array) -> Array:
            grouped = self.antiquant_group_size and parameter.size != 1
            return (
                parameter[np.arange(len(weight)) // self.antiquant_group_size]
                if grouped
                else parameter.ravel()
            )

        w = weight.astype(np.float32) + (
            0 if antiquant_offset is None else by_row(antiquant_offset)
        )
        w = (
            (w * by_row(antiquant_scale))
            .astype(self.site.input_types[0].numpy())
            .astype(np.float32)
        )
        y: Array = x @ w + (0 if bias is None else bias)
        if quant_scale is None:
            return y
        if quant_scale.dtype.kind != "f":
            quant_scale, quant_offset = (
                packed.scales(quant_scale),
                packed.output_offsets(quant_scale),
            )
        return saturate(
            y * quant_scale.ravel() + (0 if quant_offset is None else quant_offset.ravel()),
            DataType.INT8,
        )

    def decompose(
        self,
        g: Builder,
        x: Value,
        weight: Value,
        antiquant_scale: Value,
        antiquant_offset: Value | None = None,
        quant_scale: Value | None = None,
        quant_offset: Value | None = None,
        bias: Value | None = None,
    ) -> Value:
        def by_row(parameter: Value) -> Value:
            if self.antiquant_group_size and parameter.size != 1:
                return g.Gather(
                    parameter, g.Div(g.Range(0, weight.extent(0), 1), self.antiquant_group_size)
                )
            return g.Reshape(parameter, [-1])

        w = g.cast(weight, DataType.FLOAT) + (by_row(antiquant_offset) if antiquant_offset else 0)
        w = g.cast(g.cast(w * by_row(antiquant_scale), self.site.input_types[0]), DataType.FLOAT)
        y = x @ w + (bias or 0)
        if not quant_scale:
            return y
        if quant_scale.dtype in packed.PACKED:
            quant_scale, quant_offset = (
                packed.scale_nodes(g, quant_scale),
                packed.output_offset_nodes(g, quant_scale),
            )
        y = y * g.Reshape(quant_scale, [-1]) + (
            0 if quant_offset is None else g.Reshape(quant_offset, [-1])
        )
        return saturated(g, y, DataType.INT8)


@operator(domain="npu")
class WeightQuantBatchMatmulV2(NPUWeightQuantBatchMatmulV2):
    """NPUWeightQuantBatchMatmulV2 under the name that Huawei's parser wants in the domain `npu`."""

    alias_of = "NPUWeightQuantBatchMatmulV2"
    cann_opsets = {"npu": opsets(1, 1)}
