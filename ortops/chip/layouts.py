"""Undoes the memory layouts of Ascend chips."""

import itertools
import math
import operator
from collections.abc import Callable

import numpy as np

from ortops.definition import Array
from ortops.errors import InputError

Shape = tuple[int, ...]

_NAMES = (
    "NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0 "
    "FRACTAL_DECONV_TRANSPOSE FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN "
    "FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN NC1KHKWHWC0 BN_WEIGHT FILTER_HWCK HASHTABLE_LOOKUP_LOOKUPS "
    "HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE HASHTABLE_LOOKUP_OUTPUT HASHTABLE_LOOKUP_HITS "
    "C1HWNCoC0 MD NDHWC FRACTAL_ZZ FRACTAL_NZ NCDHW DHWCN NDC1HWC0 FRACTAL_Z_3D CN NC DHWNC "
    "FRACTAL_Z_3D_TRANSPOSE FRACTAL_ZN_LSTM FRACTAL_Z_G RESERVED ALL NULL ND_RNN_BIAS FRACTAL_ZN_RNN "
    "YUV YUV_A NCL FRACTAL_Z_WINO C1HWC0 FRACTAL_NZ_C0_16 FRACTAL_NZ_C0_32 FRACTAL_NZ_C0_2 "
    "FRACTAL_NZ_C0_4 FRACTAL_NZ_C0_8"
)
LAYOUTS = dict(enumerate(_NAMES.split()))
"""By the numbers that Huawei's files use."""

# The order of ONNX comes first, for a tensor whose original layout is not recorded.
_ORDERS = ("NCHW", "NHWC", "HWCN", "CHWN", "NCDHW", "NDHWC", "DHWCN", "DHWNC")
_PLAIN = ("ND", "NCHW", "NCL", "NC")
_AXES = "NCDHW"


def undone(array: Array, layout: str, shape: Shape, original: str = "", groups: int = 1) -> Array:
    """An array in the chip's `layout`, as the model has it: `shape`, in the layout `original`."""
    if (
        layout == "FRACTAL_NZ"
        and array.ndim == 4
        and array.shape[2] > 16
        and not array.shape[2] % 16
    ):
        array = array.reshape(*array.shape[:2], array.shape[2] // 16, 16, array.shape[3])  # ATB's
    if layout.startswith("FRACTAL_NZ") or layout == "FRACTAL_ZZ":
        found = _matrices(array, shape, by_rows=layout == "FRACTAL_ZZ")
    elif layout == "FRACTAL_Z" and len(shape) == 2:
        found = _image(array, layout, (1, 1, *shape), "HWCN", 1)
    elif layout in _BLOCKED or layout in _ORDERS or layout in _PLAIN:
        # A tensor of any rank may claim to be NCHW.
        orders = [original] if original in _ORDERS and len(original) >= len(shape) else _ORDERS
        fitting = (_image(array, layout, shape, order, max(groups, 1)) for order in orders)
        found = next((each for each in fitting if each is not None), None)
        if found is None and layout not in _BLOCKED:
            found = array if array.shape == shape or layout in _PLAIN else None
    else:
        raise InputError(f"its layout is {layout}, which ortops does not know")
    if found is None or found.size != math.prod(shape):
        raise InputError(f"its shape {list(array.shape)} is no {layout} of {list(shape)}")
    return found.reshape(shape)


def is_plain(layout: str) -> bool:
    """Whether the elements lie as they do in ONNX."""
    return layout in _PLAIN


def _image(array: Array, layout: str, shape: Shape, order: str, groups: int) -> Array | None:
    if len(shape) < len(order) and layout in _CHANNEL_BLOCKS and array.ndim == len(order) + 1:
        # A lower rank was padded with ones, and only the chip's shape tells where.
        known = dict(zip(_CHANNEL_BLOCKS[layout], array.shape, strict=False))
        known["C"] = math.prod(shape) // (math.prod(known.get(axis, 1) for axis in "NDHW") or 1)
        shape = tuple(known.get(axis, 1) for axis in order)
    if len(shape) != len(order):
        return None
    extents = dict(zip(order, shape, strict=True))
    if layout in _BLOCKED:
        n, c, d, h, w = (extents.get(axis, 1) for axis in _AXES)
        usable = array.ndim >= 4 and array.shape[-1]
        whole = _BLOCKED[layout](array, (n, c, d, h, w), groups) if usable else None
        places = [_AXES.index(axis) for axis in order + ("D" if "D" not in order else "")]
        return None if whole is None else whole.transpose(places)
    if sorted(layout) != sorted(order) or array.shape != tuple(map(extents.get, layout)):
        return None
    return array.transpose([layout.index(axis) for axis in order])


def _blocks(extent: int, block: int) -> int:
    return -(-extent // block)


def _channels(array: Array, extents: Shape, _groups: int) -> Array | None:
    (n, c, d, h, w), c0 = extents, array.shape[-1]
    c1 = _blocks(c, c0)
    if array.shape != (n, d, c1, h, w, c0) and (d, *array.shape) != (1, n, c1, h, w, c0):
        return None
    blocks = array.reshape(n, d, c1, h, w, c0).transpose(0, 2, 5, 1, 3, 4)
    return blocks.reshape(n, c1 * c0, d, h, w)[:, :c]


def _filters(array: Array, extents: Shape, groups: int) -> Array | None:
    # Several groups lie on the diagonal of one block.
    (n, c, d, h, w), (n0, c0) = extents, array.shape[-2:]
    if n % groups or not n * c * n0:
        return None
    per_group = n // groups
    together = min(groups, math.lcm(math.lcm(c, c0) // c, math.lcm(per_group, n0) // per_group))
    diagonals, c1 = _blocks(groups, together), _blocks(together * c, c0)
    n1 = _blocks(together * per_group, n0)
    if array.shape != (diagonals * d * c1 * h * w, n1, n0, c0):
        return None
    group, row = np.divmod(np.arange(n)[:, None], per_group)
    diagonal, step = np.divmod(group, together)
    block, lane = np.divmod(step * c + np.arange(c), c0)
    cells = array.reshape(diagonals, d, c1, h, w, n1 * n0, c0)
    return cells[diagonal, :, block, :, :, step * per_group + row, lane]


def _thin_filters(array: Array, extents: Shape, _groups: int) -> Array | None:
    (n, c, d, h, w), (n0, c0) = extents, array.shape[-2:]
    if c > 4 or d != 1 or not n0 or array.shape != (_blocks(4 * h * w, c0), _blocks(n, n0), n0, c0):
        return None
    rows = array.transpose(1, 2, 0, 3).reshape(array.shape[1] * n0, len(array) * c0)
    return rows[:n, : 4 * h * w].reshape(n, 1, h, w, 4).transpose(0, 4, 1, 2, 3)[:, :c]


def _diagonal_filters(array: Array, extents: Shape, _groups: int) -> Array | None:
    (n, c, d, h, w), c0 = extents, array.shape[-1]
    if d != 1 or array.shape != (_blocks(c, c0), h, w, n, c0, c0):
        return None
    return _channels(array.diagonal(0, -2, -1).transpose(3, 0, 1, 2, 4), extents, 1)


_CHANNEL_BLOCKS = {"NC1HWC0": "NCHW", "NC1HWC0_C04": "NCHW", "NDC1HWC0": "NDCHW"}
_BLOCKED: dict[str, Callable[[Array, Shape, int], Array | None]] = {
    **dict.fromkeys(_CHANNEL_BLOCKS, _channels),
    "FRACTAL_Z": _filters,
    "FRACTAL_Z_3D": _filters,
    "FRACTAL_Z_C04": _thin_filters,
    "C1HWNCoC0": _diagonal_filters,
}


def _matrices(array: Array, shape: Shape, *, by_rows: bool) -> Array | None:
    if array.ndim < 4 or not all(array.shape[-2:]):
        return None
    if len(shape) < 2:
        # GE takes a vector for a column and msaccucmp for a row. The other one is padding.
        length = math.prod(shape)
        both = (_matrices(array, each, by_rows=by_rows) for each in ((length, 1), (1, length)))
        fitting = [each for each in both if each is not None]
        filled = [each for each in fitting if each.ravel()[1:].any()] or fitting[:1]
        return filled[0] if len(filled) == 1 else None
    *batch, m1, k1, m0, k0 = (tiles := array if by_rows else array.swapaxes(-4, -3)).shape
    count, (m, k) = math.prod(shape[:-2]), shape[-2:]
    if (math.prod(batch), m1, k1) != (count, _blocks(m, m0), _blocks(k, k0)):
        return None
    return tiles.swapaxes(-3, -2).reshape(count, m1 * m0, k1 * k0)[:, :m, :k]


def guessed(array: Array, shape: Shape) -> Array | None:
    """The usual layout that explains the shape of a file that names none, if there is one."""
    if array.shape == shape:
        return array
    if array.ndim >= 4 and array.shape[-1] in (8, 16, 32):
        batch = _without_ones(array.shape[:-4]) == _without_ones(shape[:-2])
        tiled = len(shape) >= 2 and batch and array.shape[-2] == 16
        if tiled and (found := _matrices(array, shape, by_rows=False)) is not None:
            return found.reshape(shape)
        for layout, order in (("NC1HWC0", "NCHW"), ("NDC1HWC0", "NCDHW")):
            found = _image(array, layout, shape, order, 1)
            if found is not None and _without_ones(found.shape) == _without_ones(shape):
                return found.reshape(shape)
    # Last, since [1, 1, 16, 16, 16] is NC1HWC0 and no mere reshape of [1, 16, 16, 16].
    if _without_ones(array.shape) == _without_ones(shape) or array.shape == (math.prod(shape),):
        return array.reshape(shape)
    return None


def regrouped(array: Array, shape: Shape) -> Array | None:
    """The array in `shape`, if that merely splits or merges axes, as a Reshape that the compiler dropped does.

    Any other shape of the same size may be that of a transposed tensor.
    """
    ours, theirs = ({1, *itertools.accumulate(each, operator.mul)} for each in (array.shape, shape))
    fits = array.size == math.prod(shape) and (ours <= theirs or theirs <= ours)
    return array.reshape(shape) if fits else None


def _without_ones(shape: Shape) -> list[int]:
    return [extent for extent in shape if extent != 1]
