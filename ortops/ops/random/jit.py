"""Philox in numba. The loops have no branches, so that LLVM runs several blocks at once."""

from typing import Any

import numpy as np

from ortops.definition import Array
from ortops.ops.fast import compiled
from ortops.ops.random.philox import KEY_STEPS, MULTIPLIERS, ROUNDS, WORD

_U64 = np.uint64
_N = 256  # Blocks in a batch.


@compiled
def _round(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any) -> tuple[Any, Any, Any, Any]:
    """Words stay in 64-bit lanes, junk above them, because that is what vector multipliers take."""
    a = (c0 & _U64(WORD)) * _U64(MULTIPLIERS[0])
    b = (c2 & _U64(WORD)) * _U64(MULTIPLIERS[1])
    return (b >> _U64(32)) ^ c1 ^ k0, b, (a >> _U64(32)) ^ c3 ^ k1, a


@compiled
def _batch(s: Array, key: Any, lower: Any, upper: Any) -> None:
    """Word w of block i into `s[w * _N + i]`."""
    half, step0, step1 = _U64(32), _U64(KEY_STEPS[0]), _U64(KEY_STEPS[1])
    for i in range(_N):
        s[i], s[_N + i] = lower + _U64(i), (lower + _U64(i)) >> half
        s[2 * _N + i], s[3 * _N + i] = upper, upper >> half
    k0, k1 = key, key >> half
    # With all ten rounds in one pass, the processor would wait for each multiplication.
    for _ in range(ROUNDS // 2):
        for i in range(_N):
            c0, c1, c2, c3 = _round(s[i], s[_N + i], s[2 * _N + i], s[3 * _N + i], k0, k1)
            s[i], s[_N + i], s[2 * _N + i], s[3 * _N + i] = _round(
                c0, c1, c2, c3, k0 + step0, k1 + step1
            )
        k0, k1 = k0 + step0 + step0, k1 + step1 + step1


@compiled
def fill_words(pairs: Array, key: Any, lower: Any, upper: Any) -> None:
    """Two words in each uint64, from the counter with these halves on."""
    s = np.empty(4 * _N, _U64)
    for start in range(0, len(pairs) // 2, _N):
        _batch(s, key, lower + _U64(start), upper)
        part = pairs[2 * start : 2 * (start + _N)]
        for i in range(len(part) // 2):
            part[2 * i] = (s[i] & _U64(WORD)) | (s[_N + i] << _U64(32))
            part[2 * i + 1] = (s[2 * _N + i] & _U64(WORD)) | (s[3 * _N + i] << _U64(32))


@compiled
def fill_floats(out: Array, key: Any, lower: Any, upper: Any, width: Any, low: Any) -> None:
    """The same words as float32 numbers `u * width + low`, made while they are in the cache."""
    pairs = np.empty(4 * _N, _U64)
    words = pairs.view(np.int32)
    for start in range(0, len(out), 8 * _N):
        fill_words(pairs, key, lower + _U64(start // 4), upper)
        part = out[start : start + 8 * _N]
        for i in range(len(part)):
            part[i] = (
                np.float32(np.int32(words[i] & (2**23 - 1))) * np.float32(2.0**-23) * width + low
            )
