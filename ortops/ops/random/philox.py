"""Philox4x32-10 in TensorFlow's arrangement, which is CANN's."""

import secrets
import threading
from typing import Any

import numpy as np
from onnx_ir import DataType

from ortops.definition import Array
from ortops.ops import fast

MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
ROUNDS = 10
WORD = 2**32 - 1
ADVANCE = 256
"""The blocks that a run skips for each element that it draws."""
MANTISSA_BITS = {
    DataType.BFLOAT16: 7,
    DataType.FLOAT16: 10,
    DataType.FLOAT: 23,
    DataType.DOUBLE: 52,
}

_CHUNK = 8192  # Blocks at a time, so that the ten rounds stay in the cache.


def seeds(seed: int) -> tuple[int, int]:
    """The key and the upper half of the counter. Zero asks for fresh entropy."""
    return (seed % 2**64,) * 2 if seed else (secrets.randbits(64), secrets.randbits(64))


class Stream:
    """How far one node has read. Threads that draw at once get different blocks."""

    def __init__(self, seed: int) -> None:
        self.key, upper = seeds(seed)
        self._counter = upper << 64
        self._lock = threading.Lock()

    def advance(self, elements: int) -> int:
        """The counter for a draw of so many elements."""
        with self._lock:
            counter, self._counter = self._counter, self._counter + ADVANCE * elements
        return counter


def words(key: int, counter: int, blocks: int) -> Array:
    """The four words of each block from `counter` on. Its lower half must not wrap."""
    result = np.empty((blocks, 4), np.uint32)
    multipliers = np.array(MULTIPLIERS, np.uint64)[:, None]
    steps = np.arange(ROUNDS, dtype=np.uint64)[:, None] * np.array(KEY_STEPS, np.uint64)
    keys = ((steps + np.array([key & WORD, key >> 32], np.uint64)) & WORD)[..., None]
    # Words 0 and 2 of a block are multiplied; 1 and 3 are not, and keep junk in their upper halves.
    buffers = np.empty((3, 2, min(blocks, _CHUNK)), np.uint64)
    for start in range(0, blocks, _CHUNK):
        even, odd, product = buffers[..., : blocks - start]
        even[0] = np.arange(start, start + even.shape[1], dtype=np.uint64) + counter % 2**64
        odd[0] = even[0] >> 32
        even[1], odd[1] = (counter >> 64) & WORD, (counter >> 96) & WORD
        for round_key in keys:
            even &= WORD
            np.multiply(even[::-1], multipliers[::-1], out=product)
            np.right_shift(product, 32, out=even)
            even ^= odd
            even ^= round_key
            odd, product = product, odd
        chunk = result[start : start + _CHUNK]
        for index, word in enumerate((even[0], odd[0], even[1], odd[1])):
            chunk[:, index] = word
    return result


def uniform(
    key: int,
    counter: int,
    count: int,
    dtype: DataType,
    bounds: tuple[Any, Any] = (1, 0),
    threads: int = 1,
) -> Array:
    """`count` numbers `u * width + low`, widened. Each u lies in [0, 1) and is exact in `dtype`.

    The product is rounded to `dtype`. The sum is left for the caller to round.
    """
    bits, (width, low), compiled = MANTISSA_BITS[dtype], bounds, fast.worthwhile(count)
    if dtype == DataType.DOUBLE:
        blocks = -(-count // 2)
        drawn = (
            _in_numba(key, counter, blocks, threads) if compiled else words(key, counter, blocks)
        )
        pairs = drawn.reshape(-1, 2)[:count].astype(np.int64)
        u = ((pairs[:, 0] & 2**20 - 1) << 32 | pairs[:, 1]) * 2.0**-bits
    elif compiled:
        fused = bounds if dtype == DataType.FLOAT else (1, 0)
        u = _in_numba(key, counter, -(-count // 4), threads, bits, *map(np.float32, fused))[:count]
        if dtype == DataType.FLOAT:
            return u
    else:
        # As the mantissa of a float32 with exponent 0, the bits are a number in [1, 2).
        drawn = words(key, counter, -(-count // 4)).reshape(-1)[:count]
        drawn &= 2**bits - 1
        if bits < 23:
            drawn <<= 23 - bits
        drawn |= 0x3F800000
        u = drawn.view(np.float32)
        u -= 1
    if bounds != (1, 0):
        with np.errstate(all="ignore"):
            u *= width
            u = u.astype(dtype.numpy(), copy=False).astype(u.dtype, copy=False)
            u += low
    return u


def _in_numba(key: int, counter: int, blocks: int, threads: int, *scaling: Any) -> Array:
    """The words of these blocks, or float32 numbers if `scaling` is given."""
    from ortops.ops.random import jit

    result = np.empty(4 * blocks, np.float32 if scaling else np.uint32)
    fill: Any = jit.fill_floats if scaling else jit.fill_words
    state = tuple(map(np.uint64, (key, counter % 2**64, counter >> 64)))
    fast.in_parallel(lambda a, b: fill(result[4 * a :], a, b, *state, *scaling), blocks, threads)
    return result
