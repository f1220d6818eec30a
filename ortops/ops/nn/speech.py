"""Operators of speech models, whose sequences differ in length."""

from typing import Literal

from ortops.definition import Builder, Formula, TensorType, Value, between, operator
from ortops.definition.notes import opsets
from ortops.ops.checks import at_least, positive
from ortops.ops.indices import at_most, count_to, filled, in_range, places_in_runs, starts_of, total
from ortops.ops.reshaping import reshaped


@operator(domain="npu")
class NPUNormalizeBatch(Formula):
    """`(x - mean) / (std + 1e-5)`, with the statistics of each sample's first `seq_len` frames.

    They are taken for each channel, or with `normalize_type` 1 over all. The deviation is the
    unbiased one, so a single value gives NaN.
    """

    source = "op-plugin, `test_normalize_batch.py`"
    signature = "float[b, c, n], index[b] -> float[b, c, n]"

    normalize_type: Literal[0, 1] = 0

    def infer(self, x: TensorType, seq_len: TensorType) -> list[TensorType]:
        at_least(1, x.dims(3)[1] * x.extent(2), "a sample has {} elements")
        return list(super().infer(x, seq_len))

    def decompose(self, g: Builder, x: Value, seq_len: Value) -> Value:
        lengths = in_range(g, seq_len, x.extent(2) + 1)[:, None, None]
        used, axes = count_to(g, x.extent(2)) < lengths, [1, 2] if self.normalize_type else [2]
        count = g.cast(lengths * (x.extent(1) if self.normalize_type else 1), x.dtype)
        centred = x - g.ReduceSum(g.Where(used, x, 0.0), axes=axes) / count
        squares = g.ReduceSum(g.Where(used, centred * centred, 0.0), axes=axes)
        return centred / (g.Sqrt(squares / (count - 1.0)) + 1e-5)


@operator()
class DynSeqOuter(Formula):
    """For each entry b, the sum of each of its `m[b]` rows of `x1` with each of its `n[b]` of `x2`.

    The row of `x1` varies fastest.
    """

    source = "CANN's kernel, `dyn_seq_outer.py`"
    confidence = "likely"
    signature = "float[r, h], float[s, h], index[b], index[b] -> float[r * s, h]"
    cann_opsets = {"": opsets(8, 16)}

    def infer(self, *inputs: TensorType) -> TensorType:
        (most,) = super().infer(*inputs)
        return TensorType(most.dtype, [between(0, most.extent(0)), most.extent(1)])

    def decompose(self, g: Builder, x1: Value, x2: Value, m: Value, n: Value) -> Value:
        m, n = (_adding_up(g, *each) for each in ((m, x1), (n, x2)))
        entries, places = places_in_runs(g, m * n)
        first, second = starts_of(g, m)[entries], starts_of(g, n)[entries]
        return x1[first + places % m[entries]] + x2[second + places // m[entries]]


def _adding_up(g: Builder, lengths: Value, x: Value) -> Value:
    message = f"{lengths.name} does not add up to the rows of {x.name}"
    lengths = in_range(g, lengths, x.extent(0) + 1)
    return g.checked(lengths, total(g, lengths) == x.extent(0), message)


@operator()
class MovingSumWithSigmoid(Formula):
    """`sigmoid(energy)` times the sum of the next `ksize` values of `alpha` in the same row.

    `offset` holds the rows of B matrices and then their columns. Both inputs hold those matrices one
    after another, and the result has them along its diagonal, with zeros elsewhere.
    """

    source = "CANN's kernel, `moving_sum_with_sigmoid.py`"
    confidence = "likely"
    signature = "float, float, index[2 * b] -> float"
    cann_opsets = {"": opsets(8, 16)}

    ksize: int

    def infer(self, alpha: TensorType, energy: TensorType, offset: TensorType) -> TensorType:
        positive(ksize=self.ksize)
        (y,) = super().infer(alpha, energy, offset)
        most = alpha.size * offset.extent(0)
        return TensorType(y.dtype, [between(0, most), between(0, most)])

    def decompose(self, g: Builder, alpha: Value, energy: Value, offset: Value) -> Value:
        counts, size = in_range(g, offset, alpha.size + 1), alpha.size
        rows, columns = counts[: offset.extent(0) // 2], counts[offset.extent(0) // 2 :]
        fits = (total(g, rows * columns) == size) & (g.Size(energy) == size)
        rows = g.checked(rows, fits, "offset does not add up to the sizes of alpha and energy")
        entries, places = places_in_runs(g, rows * columns)
        width, flat, own = columns[entries], g.Reshape(alpha, [-1]), count_to(g, g.Size(entries))

        def step(ahead: Value, sums: Value) -> list[Value]:
            within = places % width + ahead < width
            return [sums + g.Where(within, flat[g.Where(within, own + ahead, own)], 0.0)]

        height, breadth = total(g, rows), total(g, columns)
        (sums,) = g.loop(at_most(g, breadth, self.ksize), step, filled(g, 0, [g.Shape(own)], alpha))
        cells = (starts_of(g, rows)[entries] + places // width) * breadth
        cells += starts_of(g, columns)[entries] + places % width
        blocks = g.Sigmoid(g.Reshape(energy, [-1])[own]) * sums
        y = g.ScatterElements(filled(g, 0, [(height * breadth)[None]], alpha), cells, blocks)
        return reshaped(g, y, [height[None], breadth[None]])
