"""Col2Im in its ONNX, CANN and PyTorch forms."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.base import LeaveAsIs
from ortops.definition.dims import Dim, agree, exact_div, known, require
from ortops.definition.dtypes import HALVES, INDICES, NUMBERS, type_name
from ortops.definition.notes import USE_ORTOPS, Notes, error, opsets, stock_refuses, warning
from ortops.errors import InputError, warn
from ortops.ops.checks import entries, rank_within, untaken_type
from ortops.ops.col2im.fold import fold
from ortops.ops.col2im.geometry import Axis, valid_axes

_STANDARD_SINCE = 18
_WRONG_ON_STOCK = (
    "stock ONNX Runtime silently computes wrong results for dilated images that are not 2-D"
)


class Layout(NamedTuple):
    """The dimensions of the images that are put together."""

    batch: Dim
    channels: Dim
    axes: list[Axis]


Way = Callable[[Value, Layout], Value]
"""Takes [N, C·taps, L] to [N, C, *image]."""


class _Fold(Formula):
    """The ways to fold, which the two spellings share."""

    source = "CANN `ops-cv`, `col2imv2_onnx_plugin.cpp` and `image/col2im`"

    def _folded(self, g: Builder, way: Way, x: Value, *shapes: Value) -> Value:
        raise NotImplementedError

    def decompose(self, g: Builder, *inputs: Value) -> Value:
        return self._folded(g, lambda x, layout: fold(g, x, *layout, self.site.threads), *inputs)

    def standardize(self, g: Builder, x: Value, *shapes: Value) -> Value:
        def kept(columns: Value, layout: Layout) -> Value:
            if len(layout.axes) != 2 and any(axis.dilation > 1 for axis in layout.axes):
                warn(f"node '{self.site.label}' stays a Col2Im, but {_WRONG_ON_STOCK}")
            if self.site.standard and g.opset >= _STANDARD_SINCE and x.rank == 3:
                raise LeaveAsIs
            return _standard_node(g, columns, layout)

        return self._folded(g, kept, x, *shapes)

    def accelerate(self, g: Builder, *inputs: Value) -> Value:
        def fastest(x: Value, layout: Layout) -> Value:
            # ONNX Runtime's kernel is float32 only, and silently wrong on some 1-D and 3-D images.
            if len(layout.axes) != 2 or x.dtype != DataType.FLOAT or g.opset < _STANDARD_SINCE:
                return fold(g, x, *layout, self.site.threads)
            return g.either(
                layout.channels > 0,  # It also refuses an input without channels.
                lambda: _standard_node(g, x, layout),
                lambda: g.reshape(x, [layout.batch, 0, *(axis.image for axis in layout.axes)]),
            )

        return self._folded(g, fastest, *inputs)


def _standard_node(g: Builder, columns: Value, layout: Layout) -> Value:
    image, block, strides, dilations, before, after = zip(*layout.axes, strict=True)
    pads = before + after
    return g.Col2Im(columns, image, block, strides=strides, dilations=dilations, pads=pads)


@operator()
class Col2Im(_Fold):
    """Add sliding blocks back into an image, as PyTorch's `fold` does.

    `x` is [N, C·prod(block), L], or [C·prod(block), L] as PyTorch exports an unbatched Fold. The
    image may have any number of axes. `pads` holds all begins and then all ends, as in ONNX; a 2-D
    image may instead have CANN's two pads, each for both sides. Halves are summed in float32.
    """

    cann_opsets = {"": opsets(18, 18)}

    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    def infer(self, x: TensorType, image_shape: TensorType, block_shape: TensorType) -> TensorType:
        x.require_dtype(NUMBERS)
        if self._rank(image_shape, block_shape) is None:
            return TensorType(x.dtype)
        batch, channels, axes = self._layout(x, image_shape, block_shape)
        if x.shape is None:
            return TensorType(x.dtype)
        lead = [batch, channels] if x.rank == 3 else [channels]
        return TensorType(x.dtype, [*lead, *(axis.image for axis in axes)])

    def _rank(self, image: TensorType, block: TensorType) -> int | None:
        hints = [image.size, block.size, *filter(None, (len(self.strides), len(self.dilations)))]
        if len(self.pads) > 2:
            hints.append(len(self.pads) // 2)
        return next((int(hint) for hint in hints if known(hint)), None)

    def _layout(self, x: TensorType, image: TensorType, block: TensorType) -> Layout:
        rank = self._rank(image, block)
        if rank is None:
            raise InputError("the length of image_shape is unknown; declare it, or give `strides`")
        pads = self.pads * 2 if rank == len(self.pads) == 2 else self.pads or (0,) * (2 * rank)
        wanted = f"{'4 or 2' if rank == 2 else 2 * rank} entries for a {rank}-D image"
        require(len(pads) == 2 * rank, f"pads is {{}}, expected {wanted}", self.pads)
        extents = _extents(image, rank), _extents(block, rank)
        strides = entries("strides", self.strides or (1,) * rank, rank)
        dilations = entries("dilations", self.dilations or (1,) * rank, rank)
        axes = valid_axes(*extents, strides, dilations, pads, pads[rank:])
        rank_within(2, 3, x)
        rows, taps = x.extent(-2), math.prod(axis.block for axis in axes)
        message = "x has {} rows, expected a multiple of the {} taps of a block"
        channels = exact_div(rows, taps, message, rows, taps)
        _require_positions(x.extent(-1), axes)
        # This is 1 if there is no batch axis.
        return Layout(1 + (x.rank - 2) * (x.extent(0) - 1), channels, axes)

    def _folded(self, g: Builder, way: Way, x: Value, *shapes: Value) -> Value:
        if self._rank(*shapes) is None:
            if g.options.python_op:
                return g.python_op(self, x, *shapes)[0]
            if self.site.standard:
                raise LeaveAsIs
        layout = self._layout(x, *shapes)
        if x.shape is None:
            y = way(g.Expand(x, [1, 1, 1]), layout)
            return g.reshape(y, [g.Slice(g.Shape(y), [3 - x.rank], [len(layout.axes) + 2])])
        if x.rank == 3:
            return way(x, layout)
        return g.Squeeze(way(g.Unsqueeze(x, axes=[0]), layout), axes=[0])

    def caveats(self, *inputs: TensorType) -> Notes:
        pads, exported = self.pads, self.site.producer == "pytorch"
        if exported and len(pads) == 4 and pads[0] == pads[1] != pads[2] == pads[3]:
            cause = (
                f"pads {list(pads)} is how PyTorch's TorchScript exporter miswrites "
                f"Fold(padding={pads[::2]}), so the result is not PyTorch's"
            )
            yield warning(cause, f"set pads to {list(pads[::2] * 2)}, or export with dynamo=True")

    def on_cann(self, x: TensorType, *shapes: TensorType) -> Notes:
        for name in ("pads", "strides", "dilations"):
            if len(found := getattr(self, name)) != 2:
                shown = list(found) or "missing"
                cause = f"{name} is {shown}; the parser needs exactly two entries"
                yield error(cause, "give one for each axis of a 2-D image, or run `ortops lower`")
        if (rank := self._rank(*shapes)) not in (2, None) or (known(x.rank) and x.rank != 3):
            found = "x has no batch axis" if rank == 2 else f"the image is {rank}-D"
            yield error(f"{found}; CANN takes batches of 2-D images", "run `ortops lower`")
        yield from untaken_type(x, "CANN", (DataType.FLOAT, DataType.FLOAT16))

    def on_stock_runtime(self, x: TensorType, *shapes: TensorType) -> Notes:
        if x.dtype not in (DataType.FLOAT, DataType.FLOAT16):
            yield stock_refuses(f"it has no {type_name(x.dtype)} kernel for this operator")
        elif self._rank(*shapes) != 2 and set(self.dilations) - {1}:
            yield warning(_WRONG_ON_STOCK, USE_ORTOPS)


@operator()
class Col2im(_Fold):
    """CANN's older 2-D Col2Im: `x` is [N, C, kH·kW, L], and the block is an attribute."""

    cann_opsets = {"": opsets(8, 18)}
    alias_of = "Col2Im"

    kernel_size: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...]
    stride: tuple[int, ...]

    def infer(self, x: TensorType, output_size: TensorType) -> TensorType:
        x.require_dtype(NUMBERS)
        batch, channels, axes = self._layout(x, output_size)
        return TensorType(x.dtype, [batch, channels, *(axis.image for axis in axes)])

    def _layout(self, x: TensorType, image: TensorType) -> Layout:
        block, strides, dilations, pads = (
            entries(name, getattr(self, name), 2)
            for name in ("kernel_size", "stride", "dilation", "padding")
        )
        axes = valid_axes(_extents(image, 2), block, strides, dilations, pads, pads)
        batch, channels, taps, positions = x.dims(4)
        agree(taps, math.prod(block), "the number of taps (axis 2 of x)")
        _require_positions(positions, axes)
        return Layout(batch, channels, axes)

    def _folded(self, g: Builder, way: Way, x: Value, *shapes: Value) -> Value:
        batch, channels, taps, positions = x.dims(4)
        return way(g.reshape(x, [batch, channels * taps, positions]), self._layout(x, *shapes))

    def on_cann(self, x: TensorType, output_size: TensorType) -> Notes:
        if output_size.constant is None or output_size.dtype != DataType.INT32:
            yield error("output_size is not an int32 constant, as CANN needs", "make it one")
        yield from untaken_type(x, "CANN", (DataType.FLOAT, *HALVES))


def _extents(tensor: TensorType, rank: int) -> tuple[Dim, ...]:
    tensor.require_dtype(INDICES)
    tensor.dims(1)
    require(1 <= rank <= 14, f"{tensor.name} has {rank} entries, expected 1 to 14")
    return tensor.elements(rank)


def _require_positions(found: Dim, axes: list[Axis]) -> None:
    wanted = math.prod(axis.positions for axis in axes)
    agree(found, wanted, "the number of block positions (the last axis of x)")
