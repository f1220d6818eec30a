"""AMCT's search for the best int8 range."""

import math

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator, require
from ortops.ops.checks import as_typed, finite, not_empty, within
from ortops.ops.indices import total, wide

_MAX_FACTORS = 10_000


@operator(domain="npu")
class NPUIfmr(Formula):
    """The int8 scale and offset with the least squared error on `data`.

    The range starts from two percentiles of the cumulative histogram `cumsum`, and is stretched by
    each factor from `search_start` up to `search_end`, as `numpy.arange` gives them: rounding may
    let the end itself in, as it does for 0.7 to 1.3 by 0.01. The first of equals wins.
    """

    source = "op-plugin, `test_ifmr.py`"
    signature = "float, float[1], float[1], int32[bins] -> float32[1], float32[1]"
    outputs = ("scale", "offset")

    min_percentile: float
    max_percentile: float
    search_start: float
    search_end: float
    search_step: float
    with_offset: bool

    def _factors(self) -> list[float]:
        given = self.search_start, self.search_end, self.search_step
        valid = 0 < given[0] < given[1] < math.inf and 0 < given[2] < math.inf
        require(valid, "it searches from {} to {} by {}, expected a rising range above 0", *given)
        start, end, step = (float(as_typed(each)) for each in given)
        count = math.ceil((end - start) / step)
        require(count <= _MAX_FACTORS, f"it tries {count} factors; the limit is {_MAX_FACTORS}")
        return [start + index * step for index in range(count)]

    def infer(self, data: TensorType, *others: TensorType) -> list[TensorType]:
        within(0, 1, min_percentile=self.min_percentile, max_percentile=self.max_percentile)
        self._factors()
        not_empty(data, others[2])
        return list(super().infer(data, *others))

    def decompose(
        self, g: Builder, data: Value, data_min: Value, data_max: Value, cumsum: Value
    ) -> list[Value]:
        x, least, most = (finite(g, t, t.name, "numbers") for t in (data, data_min, data_max))
        g.check(~(most < least), "data_max is below data_min")
        shares = g.cast(cumsum, DataType.DOUBLE) / x.size

        def edge(share: float) -> Value:
            bins = g.cast(total(g, wide(g, shares < share)), x.dtype)
            return least + (most - least) * bins / cumsum.size

        low = edge(float(1 - as_typed(self.min_percentile)))
        high, factors = edge(float(as_typed(self.max_percentile))), g.constant(self._factors())
        if self.with_offset:
            scales = (g.Max(high, 0.0) * factors - g.Min(low, 0.0)) / 255.0
            scales = g.Where(scales < 2.0**-23, 1.0, scales)
            offsets = -128.0 - g.Round(g.Min(low, 0.0) / scales)
        else:
            scales = g.Max(abs(low), abs(high)) * factors / 127.0
            message = "the range is 0, and so would be the scale"
            offsets = g.checked(scales, scales > 0.0, message) * 0.0

        def loss(trip: Value) -> list[Value]:
            scale, offset = scales[trip], offsets[trip]
            error = (g.Clip(g.Round(x / scale) + offset, -128.0, 127.0) - offset) * scale - x
            return [g.ReduceSumSquare(g.cast(error, DataType.DOUBLE), keepdims=0)]

        (losses,) = g.loop(len(self._factors()), loss)
        best = g.ArgMin(g.cast(losses - g.ReduceMin(losses) > 0.0, x.dtype), axis=0)
        return [scales[best], offsets[best]]
