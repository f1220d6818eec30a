"""Token merging, as the model zoo puts it around the self-attention of diffusion models."""

from ortops.definition import Builder, DataType, Dim, Formula, TensorType, Value, operator, require
from ortops.ops.checks import ENGINE, as_typed, at_least, not_empty, within
from ortops.ops.indices import (
    at_most,
    combined_at,
    count_to,
    filled,
    first_maximum,
    in_range,
    inverse,
    leading,
)
from ortops.ops.reshaping import reshaped, shape_of

_SLOTS = 8


def _flat_rows(g: Builder, rows: Value, x: TensorType) -> Value:
    """Rows of each `x[b]`, as rows of the whole batch."""
    return rows + (count_to(g, x.extent(0)) * x.extent(1))[:, None]


@operator()
class FindMax(Formula):
    """The maximum along the last axis, and its index. The first of equals wins, and so does a NaN."""

    source = ENGINE
    confidence = "certain; likely for ties"
    signature = "float[..., n] -> float[...], int64[...]"
    outputs = ("maximum", "index")

    def infer(self, x: TensorType) -> list[TensorType]:
        at_least(1, x.extent(-1), "the last axis of x has extent {}")
        return list(super().infer(x))

    def decompose(self, g: Builder, x: Value) -> list[Value]:
        index = first_maximum(g, g.Flatten(x, axis=-1), 1)
        picked = g.GatherElements(g.Flatten(x, axis=-1), index, axis=1)
        return [reshaped(g, each, shape_of(g, x, -1)) for each in (picked, index)]


@operator()
class TomeMerged(Formula):
    """Adds the first r sources of `order` to their targets, and keeps the others.

    `a` holds the sources and `b` the targets, and r is `topRRate` times their number, rounded down.
    The sums and their counts come in eight parts, which the model adds up; the first starts from `b`.
    """

    source = ENGINE
    confidence = "certain; likely that r is rounded down"
    signature = (
        "float[n, sa, h], float[n, sb, h], index[n, sa], index[n, sa] "
        "-> float[n, sa, h], float[n, 8, sb, h], float32[n, 8, sb]"
    )
    outputs = ("kept", "sums", "counts")

    topRRate: float = 0.5

    def _merged(self, a: TensorType, b: TensorType) -> Dim:
        rate = as_typed(self.topRRate).limit_denominator(10**6)
        return (a.extent(1) + b.extent(1)) * rate.numerator // rate.denominator

    def infer(self, a: TensorType, b: TensorType, *indices: TensorType) -> list[TensorType]:
        within(0, 1, topRRate=self.topRRate)
        kept, sums, counts = super().infer(a, b, *indices)
        merged, sources = self._merged(a, b), kept.extent(1)
        message = "it would merge {} sources, expected fewer than all {}"
        require(merged < sources, message, merged, sources)
        not_empty(b)
        return [kept.with_extent(1, sources - merged), sums, counts]

    def decompose(self, g: Builder, a: Value, b: Value, order: Value, target: Value) -> list[Value]:
        (batch, targets, width), merged = b.dims(3), self._merged(a, b)
        ranked, sources = in_range(g, order, a.extent(1)), g.Flatten(a, axis=2)
        share = g.tensor(merged // _SLOTS, DataType.INT64)
        slots = count_to(g, merged) // g.Where(share > 0, share, 1)
        slots = g.Where(share > 0, at_most(g, slots, _SLOTS - 1), _SLOTS - 1)
        places = g.GatherElements(in_range(g, target, targets), ranked, axis=1)
        places = leading(g, places, merged, 1)
        places += (count_to(g, batch)[:, None] * _SLOTS + slots) * targets
        rows, places = _flat_rows(g, ranked, a), g.Reshape(places, [-1])

        def summed(first: Value, updates: Value, columns: Dim) -> Value:
            others = filled(g, 0, [batch, _SLOTS - 1, targets, columns], first)
            start = g.Flatten(g.Concat(first[:, None], others, axis=1), axis=3)
            sums = combined_at(g, start, places, g.restated(updates, [batch * merged, columns]))
            return g.Reshape(sums, [batch, _SLOTS, targets, columns])

        sums = summed(b, sources[g.Reshape(leading(g, rows, merged, 1), [-1])], width)
        ones = filled(g, 1, [batch * merged, 1], b)
        counts = summed(filled(g, 1, [batch, targets, 1], b), ones, 1)
        return [sources[rows[:, merged:]], sums, counts[..., 0]]


@operator(also=["TomeUnmerged"])
class TomeUnmerge(Formula):
    """Puts each token back at its place. A merged source gets a copy of its target.

    `x` holds the kept sources and then the targets. `index_a` and `index_b` are the places of the
    sources and of the targets, and must name each place once.
    """

    source = ENGINE
    signature = (
        "float[n, s, h], index[n, sa], index[n, sb], index[n, sa], index[n, sa] "
        "-> float[n, sa + sb, h]"
    )

    topRRate: float = 0.5

    def infer(self, x: TensorType, *indices: TensorType) -> list[TensorType]:
        (y,) = super().infer(x, *indices)
        kept, sources = x.extent(1) - indices[1].extent(1), indices[0].extent(1)
        require((kept > 0) & (kept <= sources), "x has {} sources, expected 1 to {}", kept, sources)
        not_empty(indices[1])
        return [y]

    def decompose(
        self, g: Builder, x: Value, index_a: Value, index_b: Value, order: Value, target: Value
    ) -> Value:
        (batch, sources), targets = index_a.dims(2), index_b.extent(1)
        kept, ranked = x.extent(1) - targets, in_range(g, order, sources)
        of_a, of_b = (in_range(g, each, sources + targets) for each in (index_a, index_b))
        places = g.Concat(g.GatherElements(of_a, ranked, axis=1), of_b, axis=1)
        copied = g.GatherElements(in_range(g, target, targets), ranked, axis=1)[:, : sources - kept]
        own = g.Expand(count_to(g, x.extent(1)), [batch, 1])
        tokens = inverse(g, places, "index_a with index_b, or order,", axis=1)
        rows = g.GatherElements(g.Concat(copied + kept, own, axis=1), tokens, axis=1)
        return g.Flatten(x, axis=2)[_flat_rows(g, rows, x)]
