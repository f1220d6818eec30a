import math

import numpy as np

from tests.support.samples import FLOATS, example, held, normal, refused

AVG, MAX = "AdaptiveAvgPool2d", "AdaptiveMaxPool2d"


def pooled(name, op, x, size):
    def oracle(x):
        y, places = np.zeros((*x.shape[:-2], *size)), np.zeros((*x.shape[:-2], *size), np.int64)
        for *plane, i, j in np.ndindex(y.shape):
            rows, columns = (
                range(at * extent // bins, math.ceil((at + 1) * extent / bins))
                for at, extent, bins in zip((i, j), x.shape[-2:], size, strict=True)
            )
            cells = {r * x.shape[-1] + c: x[*plane, r, c] for r in rows for c in columns}
            places[*plane, i, j] = best = max(cells, key=cells.get)
            y[*plane, i, j] = cells[best] if op == MAX else np.mean(list(cells.values()))
        return [y, places] if op == MAX else y

    return held(name, op, [x], oracle, dtypes=FLOATS, output_size=size)


SAMPLES = [
    pooled("uneven", AVG, normal(2, 3, 7, 5), [3, 4]),
    pooled("even", AVG, normal(1, 2, 6, 4), [2, 1]),
    pooled("larger, without a batch", AVG, normal(2, 2, 3), [5, 4]),
    pooled("ties", MAX, normal(2, 3, 7, 5).round(), [3, 2]),
    pooled("larger, without a batch", MAX, normal(2, 2, 3), [5, 4]),
    example(
        MAX,
        [[[[np.inf, 1], [np.nan, 2]]]],
        [[[[np.nan]]], np.int64([[[2]]])],
        name="NaN",
        output_size=[1, 1],
    ),
]

INVALID = [
    refused(AVG, [normal(1, 2, 2)], r"output_size is \[2, 0\]", output_size=[2, 0]),
    refused(MAX, [normal(2, 2)], "rank 2, expected 3 or 4", output_size=[1, 1]),
]
