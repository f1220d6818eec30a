"""Static AIPP, the chip's preprocessing: from a uint8 image to one input of the model."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnx_ir import DataType

from ortops.cann.line.aipp_file import BYTES_PER_PIXEL, MATRIX, SIDES, Settings, format_of, numbered
from ortops.definition import Array, Builder, TensorType, Value
from ortops.definition.builder import BuildOptions
from ortops.errors import InputError
from ortops.model.ort_probe import quiet_options
from ortops.runtime.feeds import Input, fits

_YUV_TO_BGR = (298, 516, 0, 298, -100, -208, 298, 0, 409)
_RGB_TO_YUV = (66, 129, 25, -38, -74, 112, 112, -94, -18)
_BIASES = (16, 128, 128)

Extent = int | str | None


class Aipp:
    """One block of the file, for the input of the model that it belongs to.

    The Ascend 950 rounds a converted colour to the nearest. Huawei's manual says that it `rounds_down`.
    """

    def __init__(self, settings: Settings, wanted: Input, *, rounds_down: bool = False) -> None:
        self._half = 0.0 if rounds_down else 128.0
        self.settings, self.wanted, self.format = settings, wanted, format_of(settings)
        self.is_planar = not BYTES_PER_PIXEL[self.format]
        self._session = functools.cache(self._opened)
        if fault := next(self._faults(), None):
            raise InputError(f"AIPP does not fit the input {wanted}: {fault}")

    @property
    def image(self) -> Input:
        """What the chip takes. YUV420SP is the rows of Y, and below them those of U and V."""
        batch, (height, width) = (self.wanted.shape or [1])[0], map(self._source, "hw")
        rows = height * 3 // 2 if isinstance(height, int) else None
        pixels = [rows, width] if self.is_planar else [height, width, BYTES_PER_PIXEL[self.format]]
        return Input(self.wanted.name, DataType.UINT8, [batch, *pixels], True, is_image=True)

    def applied(self, image: Array) -> Array:
        image = np.asarray(image)
        is_image = image.dtype == np.uint8 and image.size and fits(image.shape, self.image)
        if not is_image or (self.is_planar and (image.shape[1] % 3 or image.shape[2] % 2)):
            found = f"{image.dtype}{list(image.shape)}"
            raise InputError(f"with AIPP, the chip takes the image {self.image}, but found {found}")
        (y,) = self._session(image.shape).run(None, {"image": image})
        return np.asarray(y, self.wanted.dtype.numpy())

    def _of_model(self, axis: str) -> Extent:
        return (self.wanted.shape or [])[2 + "hw".index(axis)]

    def _source(self, axis: str) -> Extent:
        size: int = getattr(self.settings, f"src_image_size_{axis}")
        return size or self._of_model(axis)

    def window(self, axis: str) -> tuple[int, Extent]:
        """Where the crop starts, and its size."""
        if not self.settings.crop:
            return 0, self._source(axis)
        start, size = (
            getattr(self.settings, f"{x}_{axis}") for x in ("load_start_pos", "crop_size")
        )
        return start, size or self._of_model(axis)

    def _pads(self) -> list[int]:
        return [getattr(self.settings, side) if self.settings.padding else 0 for side in SIDES]

    def _faults(self) -> Iterator[str]:
        shape, colours = self.wanted.shape or [], 1 if self.format == "YUV400_U8" else 3
        if len(shape) != 4 or shape[1] not in (1, colours):
            yield f"{self.format} gives the axes [batch, {colours}, height, width]"
        if not self.wanted.dtype.is_floating_point():
            yield "ortops computes it only for an input of floats"
        for place, (axis, called) in enumerate({"h": "height", "w": "width"}.items()):
            source, wanted = self._source(axis), self._of_model(axis)
            start, size = self.window(axis)
            if not (isinstance(source, int) and isinstance(size, int)):
                if self.settings.crop:
                    yield f"the crop needs crop_size_{axis}, as the model's {called} is open"
                continue
            if start + size > source:
                yield f"the crop ends at {start + size}, but the image's {called} is {source}"
            if self.is_planar and (source % 2 or size % 2):
                yield f"the {called} of YUV420SP_U8 and of its crop must be even"
            found = size + sum(self._pads()[place::2])
            if isinstance(wanted, int) and found != wanted:
                yield f"it gives the {called} {found}, expected {wanted}"

    def _numbers(self, names: Sequence[str], defaults: Sequence[float]) -> list[float]:
        pairs = zip(names, defaults, strict=True)
        return [next(iter(getattr(self.settings, name)), default) for name, default in pairs]

    def _opened(self, shape: tuple[int, ...]) -> onnxruntime.InferenceSession:
        proto = ir.to_proto(ir.Model(self._graph(shape), ir_version=10))
        return onnxruntime.InferenceSession(proto.SerializeToString(), quiet_options())

    def _graph(self, shape: tuple[int, ...]) -> ir.Graph:
        """The steps in the chip's order, for an image of this shape. Channels are last until the end."""
        g, settings = Builder(13, BuildOptions()), self.settings
        image = g.adopt(ir.val("image", DataType.UINT8, shape), TensorType(DataType.UINT8))
        x = _pixels(g, image, shape) if self.is_planar else image
        x = g.Gather(x, self._channels(), axis=3)
        if settings.crop:
            (top, height), (left, width) = map(self.window, "hw")
            x = g.Slice(x, [top, left], [top + int(height or 0), left + int(width or 0)], [1, 2])
        if settings.csc_switch:
            x = self._converted(g, g.cast(x, DataType.INT32))
        count = int((self.wanted.shape or [])[1] or 0)
        x = g.Cast(g.Slice(x, [0], [count], [3]), to=DataType.FLOAT)
        for step, numbers in (
            (g.Sub, [getattr(settings, name) for name in numbered("mean_chn", count)]),
            (g.Sub, [getattr(settings, name) for name in numbered("min_chn", count)]),
            (g.Mul, self._numbers(numbered("var_reci_chn", count), [1] * count)),
        ):
            x = g.cast(g.cast(step(x, _halves(numbers)), DataType.FLOAT16), DataType.FLOAT)
        top, left, bottom, right = self._pads()
        x = g.Pad(x, [0, top, left, 0, 0, bottom, right, 0], _halves(settings.padding_value))
        (y := g.Transpose(x, perm=[0, 3, 1, 2]).handle).type = ir.TensorType(DataType.FLOAT)
        return ir.Graph([image.handle], [y], nodes=g.nodes, name="aipp", opset_imports={"": 13})

    def _channels(self) -> list[int]:
        """Which bytes of a pixel are read, and in which order."""
        if self.format == "YUV400_U8":
            return [0]
        first = int(self.format == "XRGB8888_U8" and self.settings.ax_swap_switch)
        swapped = [0, 2, 1] if self.is_planar else [2, 1, 0]
        return [first + each for each in (swapped if self.settings.rbuv_swap_switch else range(3))]

    def _converted(self, g: Builder, x: Value) -> Value:
        """The other colour space. The matrix is in 256ths."""
        matrix = self._numbers(MATRIX, _YUV_TO_BGR if self.is_planar else _RGB_TO_YUV)
        side = "input_bias" if self.is_planar else "output_bias"
        biases = np.array(self._numbers(numbered(side), _BIASES))
        x = x - biases if self.is_planar else x
        sums = g.MatMul(x, np.reshape(matrix, (3, 3)).T)
        y = g.Floor((g.cast(sums, DataType.FLOAT) + self._half) / 256.0)
        return g.Clip(y if self.is_planar else y + biases, 0.0, 255.0)


def _halves(numbers: Any) -> Array:
    return np.asarray(numbers, np.float16).astype(np.float32)


def _pixels(g: Builder, planes: Value, shape: tuple[int, ...]) -> Value:
    """Y, U and V for each pixel. Two by two pixels share one U and one V."""
    height, width = shape[1] * 2 // 3, shape[2]
    y = g.Unsqueeze(g.Slice(planes, [0], [height], [1]), axes=[3])
    uv = g.Reshape(g.Slice(planes, [height], [shape[1]], [1]), [0, height // 2, width // 2, 2])
    for axis, size in ((1, height), (2, width)):
        uv = g.Gather(uv, np.arange(size) // 2, axis=axis)
    return g.Concat(y, uv, axis=3)
