"""Philox4x32-10 in TensorFlow's arrangement, which is CANN's."""

import importlib
import secrets
import threading
from typing import Any

import numpy as np

from ortops.definition import Array, DataType
from ortops.definition.dtypes import widened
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

_CHUNK = 2**15  # Blocks at a time: few enough for the cache, enough for threads not to fight.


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


def words(key: int, counter: int, blocks: int, scratch: Array | None = None) -> Array:
    """The four words of each block from `counter` on. Its lower half must not wrap."""
    multipliers = np.array(MULTIPLIERS[::-1], np.uint64)[:, None]
    steps = np.arange(ROUNDS, dtype=np.uint64)[:, None] * np.array(KEY_STEPS, np.uint64)
    keys = (steps + np.array([key & WORD, key >> 32], np.uint64))[..., None]
    # Words 0 and 2 of a block are multiplied; 1 and 3 are not, and keep junk in their upper halves.
    scratch = np.empty(6 * blocks, np.uint64) if scratch is None else scratch
    even, odd, product = scratch[: 6 * blocks].reshape(3, 2, blocks)
    np.add(np.arange(blocks, dtype=np.uint64), counter % 2**64, out=even[0])
    np.right_shift(even[0], 32, out=odd[0])
    even[1], odd[1] = (counter >> 64) & WORD, (counter >> 96) & WORD
    for round_key in keys:
        even &= WORD
        np.multiply(even[::-1], multipliers, out=product)
        np.right_shift(product, 32, out=even)
        even ^= odd
        even ^= round_key
        odd, product = product, odd
    result = product.view(np.uint32).reshape(blocks, 4)
    for index, word in enumerate((even[0], odd[0], even[1], odd[1])):
        result[:, index] = word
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
    per_block = 2 if dtype == DataType.DOUBLE else 4
    result = np.empty((-(-count // per_block), per_block), widened(dtype).numpy())
    jit = importlib.import_module("ortops.ops.random.jit") if fast.worthwhile(count) else None

    def state(block: int) -> list[np.uint64]:
        return list(map(np.uint64, (key, (counter + block) % 2**64, counter >> 64)))

    def fill(first: int, stop: int) -> None:
        if jit and dtype == DataType.FLOAT:
            jit.fill_floats(result[first:stop].reshape(-1), *state(first), *map(np.float32, bounds))
            return
        # Fresh memory for each chunk would cost more in page faults than the rounds do.
        scratch = np.empty(6 * min(stop - first, _CHUNK), np.uint64)
        for start in range(first, stop, _CHUNK):
            part = result[start : min(start + _CHUNK, stop)]
            if jit:
                jit.fill_words(scratch[: 2 * len(part)], *state(start))
                drawn = scratch[: 2 * len(part)].view(np.uint32).reshape(-1, 4)
            else:
                drawn = words(key, counter + start, len(part), scratch)
            _scale(_units(drawn, dtype), dtype, bounds, part)

    fast.in_parallel(fill, len(result), threads if len(result) > _CHUNK else 1)
    return result.reshape(-1)[:count]


def _units(drawn: Array, dtype: DataType) -> Array:
    bits = MANTISSA_BITS[dtype]
    if dtype == DataType.DOUBLE:
        mantissas: Array = (drawn[:, ::2] & 2**20 - 1).astype(np.int64) << 32 | drawn[:, 1::2]
        return mantissas * 2.0**-bits
    # As the mantissa of a float32 with exponent 0, the bits are a number in [1, 2).
    drawn &= 2**bits - 1
    if bits < 23:
        drawn <<= 23 - bits
    drawn |= 0x3F800000
    units = drawn.view(np.float32)
    units -= 1
    return units


def _scale(units: Array, dtype: DataType, bounds: tuple[Any, Any], out: Array) -> None:
    with np.errstate(all="ignore"):
        units *= bounds[0]
        rounded = units.astype(dtype.numpy(), copy=False).astype(out.dtype, copy=False)
        np.add(rounded, bounds[1], out=out)
