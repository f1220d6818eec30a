"""Products, embeddings and a loss."""

from typing import Literal

import numpy as np

from ortops.definition import Builder, Formula, TensorType, Value, operator, require
from ortops.definition.dtypes import INDICES
from ortops.definition.notes import NPU_OPSETS, opsets
from ortops.ops.checks import at_least, one_float_type
from ortops.ops.indices import combined_at, filled, in_range, lengths_up_to, places_in_runs, wide
from ortops.ops.quant.products import matmul_shape


@operator()
class BatchMatMul(Formula):
    """MatMul, of tensors of rank 2 or more. The parser transposes neither, whatever the node says."""

    source = "CANN `ops-nn`, `matmul/batch_mat_mul_v3`"
    cann_opsets = {"": opsets(8, 16)}

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        rows, columns, batch = matmul_shape(a, b)
        at_least(1, b.extent(-2), "b has {} rows")
        return TensorType(one_float_type(a, b), None if batch is None else [*batch, rows, columns])

    def decompose(self, g: Builder, a: Value, b: Value) -> Value:
        return a @ b


@operator(domain="npu")
class NPULinear(Formula):
    """`x @ weight.T + bias`."""

    source = "The exporter of a preview of torch_npu 5.0.RC1"
    signature = "float[m, k], float[n, k], float[n] -> float[m, n]"

    def decompose(self, g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
        return x @ g.Transpose(weight) + (bias or 0)


@operator(domain="npu")
class NPUSoftmaxCrossEntropyWithLogits(Formula):
    """`-sum(labels * log_softmax(features))` for each row, and `softmax(features) - labels`."""

    source = "CANN `ops-nn`, `activation/softmax_cross_entropy_with_logits`"
    signature = "float[b, c], float[b, c] -> float[b], float[b, c]"
    outputs = ("loss", "backprop")
    cann_opsets = NPU_OPSETS

    def infer(self, features: TensorType, labels: TensorType) -> list[TensorType]:
        at_least(1, features.dims(2)[1], "features has {} classes")
        return list(super().infer(features, labels))

    def decompose(self, g: Builder, features: Value, labels: Value) -> list[Value]:
        shifted = features - g.ReduceMax(features, axes=[1])
        logs = shifted - g.Log(g.ReduceSum(g.Exp(shifted), axes=[1]))
        return [-g.ReduceSum(labels * logs, axes=[1], keepdims=0), g.Exp(logs) - labels]


@operator()
class EmbeddingBag(Formula):
    """The sum, mean or maximum of each bag's rows of `weight`. An empty bag gives 0.

    `offsets` says where each bag starts in `indices`; if that is a matrix, each row is a bag. A node
    whose three outputs for the backward pass are read is refused.
    """

    source = "CANN `ops-transformer`, `embedding_bag_onnx_plugin.cpp`"
    cann_opsets = {"": opsets(8, 16)}
    spare_outputs = 3

    mode: Literal["sum", "mean", "max"] = "mean"
    include_last_offset: bool = False
    scale_grad_by_freq: bool = False
    sparse: bool = False

    def infer(
        self,
        weight: TensorType,
        indices: TensorType,
        offsets: TensorType | None = None,
        per_sample_weights: TensorType | None = None,
    ) -> TensorType:
        indices.require_dtype(INDICES)
        at_least(1, weight.dims(2)[1], "weight has {} columns")
        if offsets and indices.rank != 2:
            offsets.require_dtype(INDICES)
            shape, bags = indices.dims(1), offsets.dims(1)[0] - int(self.include_last_offset)
            at_least(0, bags, "offsets gives {} bags")
        else:
            require(indices.rank != 1, "indices is a vector, so it needs offsets")
            bags, _ = shape = indices.dims(2)
        if per_sample_weights:
            message = f"per_sample_weights needs the mode 'sum', not {self.mode!r}"
            require(self.mode == "sum", message)
            per_sample_weights.require_shape(shape)
        return TensorType(one_float_type(weight, per_sample_weights), [bags, weight.extent(1)])

    def decompose(self, g: Builder, weight: Value, indices: Value, *optional: Value) -> Value:
        offsets, factors = (*optional, None, None)[:2]
        first: Value | int = 0
        if offsets and indices.rank != 2:
            ends = g.Concat(wide(g, offsets), g.tensor([indices.size]), axis=0)
            message = "offsets must rise from 0 or more to the number of indices"
            gaps = lengths_up_to(g, ends, message)
            first, sizes = gaps[0], gaps[1 : -1 if self.include_last_offset else None]
        else:
            sizes = g.Expand(g.tensor([indices.extent(1)]), [indices.extent(0)])
        bags, _ = places_in_runs(g, sizes)
        taken = g.Range(first, g.Size(bags) + first, 1)
        rows = weight[g.Reshape(in_range(g, indices, weight.extent(0)), [-1])[taken]]
        rows = rows * g.Reshape(factors, [-1, 1])[taken] if factors else rows
        zeros = filled(g, 0, [g.Shape(sizes), weight.extent(1)], weight)
        counts = g.cast(sizes, weight.dtype)[:, None]
        if self.mode != "max":
            sums = combined_at(g, zeros, bags, rows)
            return sums / g.Max(counts, 1.0) if self.mode == "mean" else sums
        # ONNX Runtime's maximum passes over a NaN.
        nan = combined_at(g, zeros, bags, g.Where(g.IsNaN(rows), rows, 0.0))
        return g.Where(counts > 0.0, combined_at(g, zeros - np.inf, bags, rows, "max") + nan, 0.0)
