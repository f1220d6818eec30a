"""Philox in numba. The loops have no branches, so that LLVM runs several blocks at once."""

from typing import Any

import numpy as np

from ortops.definition import Array
from ortops.ops.fast import compiled
from ortops.ops.random.philox import KEY_STEPS, MULTIPLIERS, ROUNDS

_U32, _U64 = np.uint32, np.uint64
_BATCH = 256


@compiled
def fill_words(out: Array, first: int, stop: int, key: Any, lower: Any, upper: Any) -> None:
    """Blocks `first` to `stop` of the stream whose counter has these halves, into `out`."""
    # One array for each word: vector units cannot work on interleaved ones.
    c0, c1 = np.empty(_BATCH, _U32), np.empty(_BATCH, _U32)
    c2, c3 = np.empty(_BATCH, _U32), np.empty(_BATCH, _U32)
    for start in range(first, stop, _BATCH):
        for i in range(_BATCH):
            counter = lower + _U64(start + i)
            w0, w1 = _U32(counter), _U32(counter >> _U64(32))
            w2, w3 = _U32(upper), _U32(upper >> _U64(32))
            k0, k1 = _U32(key), _U32(key >> _U64(32))
            for _ in range(ROUNDS):
                a, b = _U64(w0) * _U64(MULTIPLIERS[0]), _U64(w2) * _U64(MULTIPLIERS[1])
                w0, w2 = _U32(_U32(b >> _U64(32)) ^ w1 ^ k0), _U32(_U32(a >> _U64(32)) ^ w3 ^ k1)
                w1, w3 = _U32(b), _U32(a)
                k0, k1 = _U32(k0 + _U32(KEY_STEPS[0])), _U32(k1 + _U32(KEY_STEPS[1]))
            c0[i], c1[i], c2[i], c3[i] = w0, w1, w2, w3
        part = out[4 * (start - first) : 4 * (min(start + _BATCH, stop) - first)]
        for i in range(len(part) // 4):
            part[4 * i], part[4 * i + 1], part[4 * i + 2], part[4 * i + 3] = (
                c0[i],
                c1[i],
                c2[i],
                c3[i],
            )


@compiled
def fill_floats(
    out: Array,
    first: int,
    stop: int,
    key: Any,
    lower: Any,
    upper: Any,
    bits: int,
    width: Any,
    low: Any,
) -> None:
    """The same blocks as float32 numbers `u * width + low`, while the words are in the cache."""
    words, mask, scale = np.empty(16 * _BATCH, _U32), _U32(2**bits - 1), np.float32(2.0**-bits)
    for start in range(first, stop, 4 * _BATCH):
        end = min(start + 4 * _BATCH, stop)
        fill_words(words, start, end, key, lower, upper)
        part = out[4 * (start - first) : 4 * (end - first)]
        for i in range(len(part)):
            part[i] = np.float32(np.int32(words[i] & mask)) * scale * width + low
