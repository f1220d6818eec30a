"""What the integer layers of a deploy model share."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Literal, Self

import numpy as np

from ortops.definition import Array, Builder, DataType, Formula, TensorType, Value
from ortops.definition.dims import Dim, ceil_div, known, maximum, require
from ortops.definition.dtypes import type_name
from ortops.definition.notes import Notes, opsets, warning
from ortops.ops.checks import at_least, per_axis, supported
from ortops.ops.col2im.geometry import Axis
from ortops.ops.quant import products

_OTHER_QUANTISER = (
    "whether the compiler removes the offset of the quantiser before it is unknown; "
    "only AscendQuant on the first input is supported"
)
_FLOAT_BIAS = (
    "the bias is a float, as with INT4 activations, which are not supported; expected int32"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layer(Formula):
    """A standard operator on quantised data."""

    source = "AMCT, `quantize_tool.py`; msModelSlim, `quant_deploy.py`; `ge`, `fusion_quant_util_impl.cc`"
    cann_opsets = {"": opsets(8, 22)}

    offset: float = 0.0
    """That of the AscendQuant before it. NaN if another quantiser with an offset came before."""

    def _require_input(self, x: TensorType) -> None:
        require(not math.isnan(self.offset), _OTHER_QUANTISER)
        x.require_dtype([DataType.INT8, DataType.UINT8, DataType.INT16])
        dtype = x.dtype or DataType.INT16
        whole = float(self.offset).is_integer() and dtype.min <= self.offset <= dtype.max
        require(whole, f"the offset is {self.offset}, expected a whole {type_name(dtype)}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Weighted(Layer):
    """A quantised layer with integer weights."""

    packed: bool | None = None
    """Whether each byte holds two INT4 weights. In a file, only the shapes say so."""

    @property
    def _summed_axis(self) -> int:
        """Of the weights."""
        raise NotImplementedError

    def _depth(self, x: TensorType) -> Dim:
        """How many elements of `x` each sum takes along that axis."""
        raise NotImplementedError

    def specialised(self, x: TensorType, weight: TensorType, *bias: TensorType | None) -> Self:
        """Finds out whether the weights are packed.

        The depth must be known before the run, or a wrong input could pass for INT4.
        """
        if len(x.shape or ()) < 1 + (self._summed_axis >= 0) or len(weight.shape or ()) < 2:
            return self
        if self.packed is not None:
            return self
        depth, stored = self._depth(x), weight.extent(self._summed_axis)
        halved = known(depth, stored) and depth == 2 * stored > 0 and weight.dtype == DataType.INT8
        return dataclasses.replace(self, packed=True) if halved else self

    def _weight_type(
        self, x: TensorType, weight: TensorType, bias: TensorType | None
    ) -> TensorType:
        """Checks all three, and gives the weights as the layer uses them."""
        self._require_input(x)
        weight.require_dtype([DataType.INT8, DataType.UINT8, DataType.INT4])
        if bias:
            supported(not bias.dtype.is_floating_point(), _FLOAT_BIAS)
            bias.require_dtype([DataType.INT32])
        return products.unpacked_type(weight, self._summed_axis) if self.packed else weight

    def weights(self, g: Builder, stored: Value) -> Value:
        if self.packed:
            return products.unpacked(g, stored, self._summed_axis)
        return products.signed(g, stored)

    def weights_array(self, stored: Array) -> Array:
        """The same in NumPy, for analyses."""
        if not self.packed:
            return (stored.astype(np.int16) - 128 * (stored.dtype == np.uint8)).astype(np.int8)
        both = np.moveaxis(stored, self._summed_axis, -1)
        halves = np.stack([both << 4 >> 4, both >> 4], -1).reshape(*both.shape[:-1], -1)
        return np.moveaxis(halves, -1, self._summed_axis)

    def caveats(self, x: TensorType, weight: TensorType, *bias: TensorType | None) -> Notes:
        if weight.dtype == DataType.UINT8:
            cause = (
                "its weights are uint8, and msModelSlim leaves their zero points out of the file; "
                "ortops takes 128 for each, so the result may be far off"
            )
            yield warning(cause, "quantise again with is_signed_quant=True")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Windowed(Layer):
    """A layer that slides a window over its input."""

    auto_pad: Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"] = "NOTSET"
    dilations: tuple[int, ...] = ()
    kernel_shape: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    def _given_axes(self, image: Sequence[Dim], kernel: Sequence[Dim]) -> list[Axis]:
        """The axes of the window, with the pads as the attribute has them."""
        rank = len(image)
        require(1 <= rank <= 3, "the image has {} axes, expected 1 to 3", rank)
        strides = per_axis("strides", self.strides, rank, least=1)
        dilations = per_axis("dilations", self.dilations, rank, least=1)
        pads = per_axis("pads", self.pads, 2 * rank, least=0)
        for extent in (*image, *kernel):
            at_least(1, extent, "the image or the kernel has the extent {}")
        pads = pads if self.auto_pad == "NOTSET" else (0,) * 2 * rank
        return list(map(Axis, image, kernel, strides, dilations, pads, pads[rank:]))

    def _first_pad(self, total: Dim) -> Dim:
        return total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2

    def axes(self, image: Sequence[Dim], kernel: Sequence[Dim]) -> list[Axis]:
        axes = self._given_axes(image, kernel)
        for index, a in enumerate(axes):
            if self.auto_pad.startswith("SAME"):
                total = maximum((ceil_div(a.image, a.stride) - 1) * a.stride - a.slack, 0)
                before = self._first_pad(total)
                axes[index] = a._replace(before=before, after=total - before)
            else:
                require(a.slack >= 0, "the kernel is longer than the padded image by {}", -a.slack)
        return axes


def taps(x: Array, axes: list[Axis]) -> Iterator[Array]:
    """For each tap of the kernel in turn, what it sees of the zero-padded [N, C, *image]."""
    padded = np.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)])
    for tap in np.ndindex(*(a.block for a in axes)):
        cuts = (np.s_[i * a.dilation :: a.stride] for i, a in zip(tap, axes, strict=True))
        yield padded[:, :, *cuts][:, :, *(slice(a.positions) for a in axes)]
