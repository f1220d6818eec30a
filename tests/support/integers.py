"""Integer layers as plain loops in int64, and data for them."""

import numpy as np


def int8(*shape, seed=0):
    """Random values, of which a third are the extremes."""
    drawn = np.random.default_rng([seed, *shape]).integers(-190, 190, shape)
    return drawn.clip(-128, 127).astype(np.int8)


def pack(scales, above=0):
    """float32 bits in the low half of a uint64."""
    return np.float32(scales).view(np.uint32).astype(np.uint64) | np.uint64(above)


def nibbles(weights, axis):
    """Two INT4 weights in each byte, the first in its low half."""
    low, high = (
        np.int64(weights).take(range(i, weights.shape[axis], 2), axis) % 16 for i in (0, 1)
    )
    return np.uint8(low + 16 * high).view(np.int8)


def _biased(y, bias):
    return (y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))).astype(np.int32)


def conv(x, w, bias=None, offset=0, strides=1, dilations=1, pads=None, group=1):
    rank, x, w = x.ndim - 2, x.astype(np.int64) - int(offset), w.astype(np.int64)
    x = np.pad(x, [(0, 0), (0, 0), *np.reshape(pads or [0] * 2 * rank, (2, -1)).T])
    size = (
        np.subtract(x.shape[2:], np.multiply(dilations, np.subtract(w.shape[2:], 1))) - 1
    ) // strides + 1
    y, depth = np.zeros((len(x), len(w), *size), np.int64), w.shape[1]
    for o, *at in np.ndindex(y.shape[1:]):
        own = x[:, o // (len(w) // group) * depth :][:, :depth]
        for tap in np.ndindex(w.shape[2:]):
            y[:, o, *at] += (
                own[:, :, *(np.multiply(at, strides) + np.multiply(tap, dilations))] @ w[o, :, *tap]
            )
    return _biased(y, bias)


def conv_transpose(
    x, w, bias=None, offset=0, strides=1, dilations=1, pads=None, group=1, output_padding=0
):
    rank, x, w = x.ndim - 2, x.astype(np.int64) - int(offset), w.astype(np.int64)
    full = (
        np.multiply(np.subtract(x.shape[2:], 1), strides)
        + np.multiply(np.subtract(w.shape[2:], 1), dilations)
        + 1
    )
    y, filters = (
        np.zeros((len(x), w.shape[1] * group, *(full + output_padding)), np.int64),
        w.shape[1],
    )
    for c, *at in np.ndindex(x.shape[1:]):
        own = y[:, c // (len(w) // group) * filters :][:, :filters]
        for tap in np.ndindex(w.shape[2:]):
            own[:, :, *(np.multiply(at, strides) + np.multiply(tap, dilations))] += np.outer(
                x[:, c, *at], w[c, :, *tap]
            )
    crops = np.reshape(pads or [0] * 2 * rank, (2, -1)).T
    return _biased(
        y[:, :, *(slice(a, n - b) for (a, b), n in zip(crops, y.shape[2:], strict=True))], bias
    )


def matmul(x, w, bias=0, offset=0):
    return ((x.astype(np.int64) - int(offset)) @ w.astype(np.int64) + bias).astype(np.int32)
