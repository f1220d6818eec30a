"""PhonyConcat and PhonySplit, which lay tiles out on a grid."""

import math
from collections.abc import Sequence

import numpy as np

from ortops.definition import Array, Builder, DataType, Operator, TensorType, Value, operator
from ortops.definition.dims import Dim, is_equal, known, require
from ortops.definition.notes import Notes, error, opsets, warning
from ortops.ops.tensor.split import piece_length

Steps = list[tuple[int, int]]
"""Axes with their tile counts."""


@operator()
class PhonyConcat(Operator):
    """Join equal tiles on a grid.

    For each i in turn, every run of `N[i]` tensors is joined along `concat_dim[i]`. On the device
    the node moves no data: it only gives each producer an offset into one buffer. ortops computes
    the logical result, and warns where the device's offsets would not give it.
    """

    source = "CANN `ops-math`, `phony_concat_onnx_plugin.cpp`; `ge`, the local engine"
    confidence = "certain for the order of tiles; likely for the output shape"
    cann_opsets = {"": opsets(8, 18)}
    moves_data = True

    concat_dim: tuple[int, ...] = (0,)
    N: tuple[int, ...] = ()
    keep_input_offset: bool = True

    def _steps(self, count: int) -> Steps:
        return _steps(self.concat_dim, "concat_dim", self.N, "N", count, "inputs")

    def infer(self, *tiles: TensorType) -> TensorType:
        steps, whole = self._steps(len(tiles)), tiles[0]
        for tile in tiles[1:]:
            whole = tile.require_like(whole)
        for axis, count in steps:
            whole = whole.with_extent(axis, whole.extent(axis) * count)
        return whole

    def compute(self, *tiles: Array) -> Array:
        if len(tiles) == 1:
            return tiles[0]
        steps, shape = self._steps(len(tiles)), list(tiles[0].shape)
        for axis, count in steps:
            shape[axis] *= count
        whole = np.empty(shape, tiles[0].dtype)
        for place, tile in zip(_views(whole, steps[::-1]), tiles, strict=True):
            place[...] = tile
        return whole

    def decompose(self, g: Builder, *tiles: Value) -> Value:
        parts = list(tiles)
        for axis, count in self._steps(len(tiles)):
            runs = (parts[i : i + count] for i in range(0, len(parts), count))
            parts = [g.Concat(*run, axis=axis) for run in runs]
        return parts[0]

    def caveats(self, *tiles: TensorType) -> Notes:
        steps = self._steps(len(tiles))[::-1]
        return _caveats(tiles[0], steps, "concat_dim", "keep_input_offset", self.keep_input_offset)

    def on_cann(self, *tiles: TensorType) -> Notes:
        yield from _static(tiles)
        tile = tiles[0]
        if known(tile.size) and tile.dtype not in (DataType.UNDEFINED, DataType.STRING):
            size = tile.size * tile.dtype.bitwidth // 8
            if size == 0 or size % 32:
                cause = f"a tile has {size} bytes; GE needs a positive multiple of 32 for alignment"
                yield error(cause, "pad the tiles, or use Concat")


@operator()
class PhonySplit(Operator):
    """Cut a tensor into equal tiles, which come in row-major order of their grid.

    The tensor is cut into `num_split[0]` pieces along `split_dim[0]`, each piece along
    `split_dim[1]`, and so on. This undoes a PhonyConcat with both lists reversed, and has the same
    warnings.
    """

    source = "CANN `ops-math`, `phony_split_onnx_plugin.cpp`; `ge`, the local engine"
    confidence = PhonyConcat.confidence
    outputs = ("*tiles",)
    cann_opsets = {"": opsets(8, 18)}
    moves_data = True

    split_dim: tuple[int, ...] = (0,)
    num_split: tuple[int, ...] = ()
    keep_output_offset: bool = True

    def _steps(self) -> Steps:
        count = len(self.site.declared)
        return _steps(self.split_dim, "split_dim", self.num_split, "num_split", count, "outputs")

    def _lengths(self, x: TensorType) -> list[Dim]:
        """The extent that each step leaves of its axis."""
        steps, lengths = self._steps(), []
        for index, (axis, _) in enumerate(steps):
            # The counts of one axis multiply, however it is spelt: as 1 and as -1, say.
            count = math.prod(
                1 + (n - 1) * _same_axis(other, axis, x.rank) for other, n in steps[: index + 1]
            )
            lengths.append(piece_length(x, axis, count))
        return lengths

    def infer(self, x: TensorType) -> list[TensorType]:
        tile = x
        for (axis, _), length in zip(self._steps(), self._lengths(x), strict=True):
            tile = tile.with_extent(axis, length)
        return [tile] * len(self.site.declared)

    def compute(self, x: Array) -> list[Array]:
        return _views(x, self._steps())

    def decompose(self, g: Builder, x: Value) -> list[Value]:
        parts = [x]
        for (axis, count), length in zip(self._steps(), self._lengths(x), strict=True):
            parts = [piece for part in parts for piece in g.split(part, axis, [length] * count)]
        return parts

    def caveats(self, x: TensorType) -> Notes:
        steps = self._steps()
        return _caveats(x, steps, "split_dim", "keep_output_offset", self.keep_output_offset)

    def on_cann(self, x: TensorType) -> Notes:
        return _static([x])


def _steps(
    axes: Sequence[int], axes_name: str, counts: Sequence[int], name: str, tiles: int, noun: str
) -> Steps:
    """An empty list means the default, as it does to Huawei's parser."""
    axes, counts = list(axes or [0]), list(counts or [tiles])
    message = f"{axes_name} is {axes} and {name} is {counts}, expected lists of one length"
    require(len(axes) == len(counts), message)
    require(min(counts) > 0, f"{name} is {counts}, expected counts of 1 or more")
    wanted = math.prod(counts)
    message = f"found {tiles} {noun}, expected {wanted}, the product of {name} = {counts}"
    require(wanted == tiles, message)
    return list(zip(axes, counts, strict=True))


def _same_axis(a: int, b: int, rank: Dim) -> Dim:
    """1 if two valid axes are the same, else 0."""
    return int(a == b) if (a < 0) == (b < 0) else is_equal(rank, abs(a - b))


def _views(whole: Array, coarse_to_fine: Steps) -> list[Array]:
    parts = [whole]
    for axis, count in coarse_to_fine:
        parts = [piece for part in parts for piece in np.split(part, count, axis)]
    return parts


def _caveats(x: TensorType, coarse_to_fine: Steps, name: str, flag: str, kept: bool) -> Notes:
    outcome = "ortops gives the logical result, which the device may not"
    axes = [axis for axis, count in coarse_to_fine if count > 1]
    if x.shape:
        axes = [axis % len(x.shape) for axis in axes]
    comparable = len({axis < 0 for axis in axes}) == 1
    if not kept:
        cause = f"{flag} is 0, so on the device all tiles start at the same address; {outcome}"
        yield warning(cause, f"set {flag} to 1, unless custom kernels lay the tiles out")
    elif comparable and axes != sorted(axes):
        cause = f"with the axes of {name} in this order, the device's tile offsets are wrong"
        order = "falling" if name == "concat_dim" else "rising"
        advice = f"list the axes in {order} order, and the tiles to match"
        yield warning(f"{cause}; {outcome}", advice)


def _static(tensors: Sequence[TensorType]) -> Notes:
    if names := [x.name for x in tensors if x.dtype and not known(x.rank, *x.shape or ())]:
        cause = f"the shape of {names[0]} is not static, but GE needs static shapes here"
        yield error(cause, "compile with a fixed --input_shape, or use the standard operator")
