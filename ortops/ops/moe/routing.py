"""From tokens to experts: the gate, the sorting of tokens, and each expert's share."""

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import equal, maximum, minimum, require
from ortops.definition.notes import NPU_OPSETS
from ortops.ops.checks import at_least, one_float_type, positive, rank_within, result
from ortops.ops.indices import count_to, in_range, inverse, lengths_up_to, places_in_runs, wide
from ortops.ops.reshaping import reshaped, shape_of


@operator(domain="npu")
class NPUMoeGatingTopKSoftmax(Formula):
    """The `k` largest of `softmax(x)` for each of R tokens, in falling order and not renormalised.

    Ties go to the lower index; shares that differ only before their rounding to float16 are none.
    `expert_idx` is the number of experts throughout a finished token. `row_idx[i, j]` is `j * R + i`.
    """

    source = "CANN `ops-transformer`, `moe/moe_gating_top_k_softmax`"
    confidence = "certain; likely for `row_idx` at rank 3"
    outputs = ("y", "expert_idx", "row_idx")
    cann_opsets = NPU_OPSETS

    k: int

    def infer(self, x: TensorType, finished: TensorType | None = None) -> list[TensorType]:
        rank_within(2, 3, x)
        experts = x.extent(-1)
        require((experts >= self.k) & (self.k > 0), "k is {}, expected 1 to {}", self.k, experts)
        if finished:
            finished.require_dtype([DataType.BOOL])
            require(equal(finished.rank + 1, x.rank), "finished has rank {}", finished.rank)
            for own, theirs in ((0, 0), (-1, -2)):
                found, wanted = finished.extent(own), x.extent(theirs)
                message = "finished has the extent {}, expected {}"
                require(equal(found, wanted), message, found, wanted)
        shape = x.with_extent(-1, self.k).shape
        return [TensorType(one_float_type(x), shape), *[TensorType(DataType.INT32, shape)] * 2]

    def decompose(self, g: Builder, x: Value, finished: Value | None = None) -> list[Value]:
        shares = g.Softmax(g.Flatten(x, axis=-1))
        _, experts = g.several("TopK", 2, g.Where(g.IsNaN(shares), 0.0, shares), [self.k], axis=1)
        y, tokens = g.GatherElements(shares, experts, axis=1), g.Shape(shares)[0]
        if finished:
            experts = g.Where(g.Reshape(finished, [-1, 1]), x.extent(-1), experts)
        rows = count_to(g, self.k) * tokens + count_to(g, tokens)[:, None]
        results = [y, g.cast(experts, DataType.INT32), g.cast(rows, DataType.INT32)]
        if x.rank == 2:
            return results
        return [reshaped(g, each, [*shape_of(g, x, -1), self.k]) for each in results]


@operator(domain="npu")
class NPUMoeInitRouting(Formula):
    """A copy of each token for each of its experts, sorted stably by expert.

    Only the first `active_num` times K copies are given, so 0 gives none. `expanded_row_idx` says
    where the copy with each `row_idx` went.
    """

    source = "CANN `ops-transformer`, `moe/moe_init_routing`"
    signature = (
        "float[r, h], int32[r, k], int32[r, k] -> float[r * k, h], int32[r * k], int32[r * k]"
    )
    outputs = ("expanded_x", "expanded_row_idx", "expanded_expert_idx")
    cann_opsets = NPU_OPSETS

    active_num: int

    def infer(self, x: TensorType, row_idx: TensorType, expert_idx: TensorType) -> list[TensorType]:
        at_least(0, self.active_num, "active_num is {}")
        copies, *others = super().infer(x, row_idx, expert_idx)
        active = minimum(self.active_num, x.extent(0)) * row_idx.extent(1)
        return [copies.with_extent(0, active), *others]

    def decompose(self, g: Builder, x: Value, row_idx: Value, expert_idx: Value) -> list[Value]:
        tokens, count = x.extent(0), x.extent(0) * row_idx.extent(1)
        flat = g.Concat(g.Reshape(wide(g, expert_idx), [-1]), [2**31], axis=0)  # K cannot be 0.
        ranked = g.several("TopK", 2, flat, [count + 1], axis=0, largest=0)
        experts, order = (each[:-1] for each in ranked)
        rows = g.Reshape(in_range(g, row_idx, count), [-1])[order]
        active = minimum(self.active_num, tokens) * row_idx.extent(1)
        indices = (inverse(g, rows, "row_idx"), experts)
        copies = x[rows[:active] % maximum(tokens, 1)]
        return [copies, *(g.cast(each, DataType.INT32) for each in indices)]


@operator(domain="npu")
class NPUMoeComputeExpertTokens(Formula):
    """Where each expert's rows end: entry e counts the `sorted_experts` that are at most e.

    Finished tokens, whose expert is `num_experts`, are in no count. Unsorted input is refused.
    """

    source = "CANN `ops-transformer`, `moe/moe_compute_expert_tokens`"
    signature = "int32[n] -> int32[num_experts]"
    cann_opsets = NPU_OPSETS

    num_experts: int

    def infer(self, sorted_experts: TensorType) -> TensorType:
        positive(num_experts=self.num_experts)
        return result(DataType.INT32, super().infer(sorted_experts)[0].shape)

    def decompose(self, g: Builder, sorted_experts: Value) -> Value:
        # From one value up to the next, the count is the position of the next.
        ends = g.Concat(wide(g, sorted_experts), [self.num_experts], axis=0)
        message = "sorted_experts must rise from 0 or more to num_experts or less"
        return g.cast(places_in_runs(g, lengths_up_to(g, ends, message))[0], DataType.INT32)
