"""From experts back to tokens."""

from typing import Literal

from ortops.definition import Builder, DataType, Dim, Formula, TensorType, Value, operator
from ortops.definition.dims import exact_div
from ortops.definition.dtypes import SINGLE_OR_HALF
from ortops.definition.notes import NPU_OPSETS
from ortops.ops.checks import at_least, has_shape, one_float_type, rank_within
from ortops.ops.indices import in_range, total, wide
from ortops.ops.reshaping import reshaped


def _summed(g: Builder, terms: Value) -> Value:
    return g.ReduceSum(terms, axes=[1], keepdims=0)


@operator(domain="npu")
class NPUMoeFinalizeRouting(Formula):
    """For each of R tokens, the skips plus the sum over its K experts of `scale * (row + bias)`.

    Token i finds the row of its k-th expert at `row_idx[k * R + i]`.
    """

    source = "CANN `ops-transformer`, `moe/moe_finalize_routing`"
    signature = (
        "float[n, h], float[r, h], float[r, h], float[e, h], float|float32[r, k], int32[r * k], "
        "int32[r, k] -> float[r, h]"
    )
    cann_opsets = NPU_OPSETS
    omissible = ("skip2",)

    def infer(self, rows: TensorType, *others: TensorType) -> list[TensorType]:
        types = super().infer(rows, *others)
        at_least(1, others[3].extent(1), "each token has {} experts")
        return list(types)

    def decompose(
        self,
        g: Builder,
        rows: Value,
        skip1: Value,
        skip2: Value | None,
        bias: Value,
        scales: Value,
        row_idx: Value,
        expert_idx: Value,
    ) -> Value:
        places = g.Reshape(in_range(g, row_idx, rows.extent(0)), [scales.extent(1), -1])
        terms = rows[g.Transpose(places)] + bias[in_range(g, expert_idx, bias.extent(0))]
        return (skip1 + skip2 if skip2 else skip1) + _summed(g, terms * scales[..., None])


def _is_all(g: Builder, x: Value, value: int) -> bool | Value:
    if x.constant is not None:
        return bool((x.constant.numpy() == value).all())
    return total(g, wide(g, x != value)) == 0


def _counts(g: Builder, x: Value, shape: list[Dim], neutral: int) -> bool | Value:
    """Whether to use a skip or the scales. One of another shape must be a stand-in.

    Where it is used it is reshaped to `shape`, so that no runtime judges it by a stand-in's.
    """
    if (stand_in := _is_all(g, x, neutral)) is True:
        return False
    if (fits := has_shape(g, x, shape)) is not True:
        message = f"{x.name} does not have a row for each token, and is not all {neutral}"
        g.check(g.tensor(fits) | g.tensor(stand_in), message)
    return fits


def _with_skip(g: Builder, y: Value, skip: Value, shape: list[Dim]) -> Value:
    used = _counts(g, skip, shape, 0)
    return g.either(used, lambda: y + reshaped(g, skip, shape), lambda: g.Identity(y))


@operator(domain="npu")
class NPUMoeFinalizeRoutingV2(Formula):
    """NPUMoeFinalizeRouting with its inputs in another order, and all but two optional.

    With `drop_pad_mode` 2 and 3, token i finds its k-th row at `row_idx[i * K + k]`. With 1 and 3,
    `rows` may be [E, C, H], and -1 drops a row with its bias. Skips and a bias of zeros, and scales
    of ones, count as absent whatever their shape, since the exporter sizes such stand-ins wrongly.
    """

    source = "CANN `ops-transformer`, `moe/moe_finalize_routing_v2`"
    confidence = "certain; likely that a dropped row adds no bias"
    cann_opsets = NPU_OPSETS

    drop_pad_mode: Literal[0, 1, 2, 3] = 0

    def _sizes(self, row_idx: TensorType, scales: TensorType | None) -> tuple[Dim, Dim]:
        (count,), experts = row_idx.dims(1), scales.dims(2)[1] if scales else 1
        at_least(1, experts, "each token has {} experts")
        message = "row_idx has {} entries, expected a multiple of {}"
        return exact_div(count, experts, message, count, experts), experts

    def infer(
        self,
        rows: TensorType,
        row_idx: TensorType,
        skip1: TensorType | None = None,
        skip2: TensorType | None = None,
        bias: TensorType | None = None,
        scales: TensorType | None = None,
        expert_idx: TensorType | None = None,
    ) -> TensorType:
        rank_within(2, 3, rows)
        at_least(1, rows.extent(-1), "rows has width {}")
        for each in filter(None, (row_idx, expert_idx)):
            each.require_dtype([DataType.INT32])
        for each in filter(None, (skip1, skip2, bias, expert_idx)):
            each.dims(2)
        if scales:
            scales.require_dtype(SINGLE_OR_HALF)
        dtype = one_float_type(rows, skip1, skip2, bias)
        return TensorType(dtype, [self._sizes(row_idx, scales)[0], rows.extent(-1)])

    def decompose(self, g: Builder, rows: Value, row_idx: Value, *optional: Value | None) -> Value:
        skip1, skip2, bias, scales, expert_idx = (*optional, *[None] * 5)[:5]
        (tokens, experts), width = self._sizes(row_idx, scales), rows.extent(-1)
        drops, table = self.drop_pad_mode % 2, g.Flatten(rows, axis=-1)
        places = in_range(g, wide(g, row_idx) + drops, rows.size // width + drops, "row_idx")
        places -= drops
        if self.drop_pad_mode < 2:
            places = g.Transpose(g.Reshape(places, [experts, -1]))
        places = g.Reshape(places, [-1, experts])
        terms = self._biased(g, table[places], bias, expert_idx, [tokens, experts, width])
        if scales and (used := _counts(g, scales, [tokens, experts], 1)) is not False:
            shape = [tokens, experts, 1]
            terms = g.either(used, lambda: terms * reshaped(g, scales, shape), lambda: terms)
        y = _summed(g, g.Where(places[..., None] < 0, 0.0, terms) if drops else terms)
        for skip in filter(None, (skip1, skip2)):
            y = _with_skip(g, y, skip, [tokens, width])
        return y

    def _biased(
        self, g: Builder, terms: Value, bias: Value | None, experts: Value | None, shape: list[Dim]
    ) -> Value:
        if bias is None or (absent := _is_all(g, bias, 0)) is True:
            return terms
        if experts is None:
            g.check(g.tensor(absent), "bias needs expert_idx")
            return terms
        fits = g.tensor(has_shape(g, experts, shape[:2]))
        fits &= g.tensor(has_shape(g, bias, [bias.extent(0), shape[2]]))
        g.check(fits | g.tensor(absent), "bias or expert_idx has the wrong shape")
        ids = g.Where(g.tensor(absent), 0, wide(g, experts))
        ids = in_range(g, ids, bias.extent(0), "expert_idx")
        return g.either(absent, lambda: terms, lambda: terms + reshaped(g, bias[ids], shape))
