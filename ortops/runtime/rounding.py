"""A node that computes in float32, with its inputs and results rounded as narrower hardware would."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.definition import Array, Builder, TensorType, Value
from ortops.definition.builder import Fragment
from ortops.model.deviations import GATES
from ortops.rewrite.recurrence import Layer

HF32 = DataType.FLOAT
"""As a format: float32's range, with 11 bits after the binary point."""


class Format(NamedTuple):
    """A float type, and how the hardware treats what does not fit into it."""

    dtype: DataType
    clamps: bool = False
    """Whether an overflow gives the largest finite number, and not infinity."""
    zeroes_nan: bool = False


@dataclass(frozen=True, eq=False)
class Misreading:
    """What a chip computes in the place of a node."""

    fragment: Fragment
    rules: tuple[str, ...]
    """The names of the causes that matter whatever the values are. Those may change shapes too."""


class Rounding(NamedTuple):
    """What happens to one node. None leaves a tensor as it is."""

    inputs: tuple[Format | None, ...]
    outputs: tuple[Format | None, ...]
    inside: Format | None = None
    """For the steps within an operator of INSIDES."""
    weight_scales: tuple[float, ...] = ()
    """What each filter of a Conv is multiplied by while it is rounded."""
    instead: Misreading | None = None


def unrounded(node: ir.Node) -> Rounding:
    return Rounding((None,) * len(node.inputs), (None,) * len(node.outputs))


def with_misreadings(
    roundings: Mapping[ir.Node, Rounding], misreadings: Mapping[ir.Node, Misreading]
) -> dict[ir.Node, Rounding]:
    return dict(roundings) | {
        node: (roundings.get(node) or unrounded(node))._replace(instead=each)
        for node, each in misreadings.items()
    }


def misread(
    g: Builder, fragment: Fragment, inputs: Sequence[Value | None], form: Format | None
) -> list[Value | None]:
    """Emit a misreading on these inputs. A reciprocal is a constant of the node's own type, `form`."""
    values = dict(zip(fragment.inputs, inputs, strict=False))
    for node in fragment.nodes:
        given = [values[x] if x else None for x in node.inputs]
        types = [DataType.FLOAT] * len(node.outputs)
        results = g.node(node.domain, node.op_type, given, dict(node.attributes), types)
        for old, new in zip(node.outputs, results, strict=True):
            new.handle.name = "" if old.name == "" else None
            values[old] = rounded(g, new, form) if node.op_type == "Reciprocal" else new
    return [values[y] if y else None for y in fragment.outputs]


def rounded(g: Builder, x: Value, form: Format | None) -> Value:
    """`x`, a float32, rounded to the format. The result keeps its shape, which later steps may need."""
    if form is None:
        return x
    return g.adopt(_rounded(g, x, form).handle, TensorType(DataType.FLOAT, x.shape))


def _rounded(g: Builder, x: Value, form: Format) -> Value:
    if form.dtype == HF32:  # Veltkamp's splitting, where the product stays finite.
        spread = x * (2.0**12 + 1)
        return g.Where(g.Abs(x) < 2.0**115, spread - (spread - x), x)
    return g.Cast(g.Cast(in_range(g, x, form), to=form.dtype), to=DataType.FLOAT)


def in_range(g: Builder, x: Value, form: Format) -> Value:
    if form.zeroes_nan:
        x = g.Where(g.IsNaN(x), 0.0, x)
    return g.Clip(x, float(form.dtype.min), float(form.dtype.max)) if form.clamps else x


def rounded_array(x: Array, form: Format) -> Array:
    """The same in NumPy, for the 16-bit formats."""
    if form.zeroes_nan:
        x = np.where(np.isnan(x), 0, x)
    if form.clamps:
        x = np.clip(x, float(form.dtype.min), float(form.dtype.max))
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(form.dtype.numpy()).astype(np.float32)


def rounded_filters(g: Builder, weights: Value, form: Format, scales: Sequence[float]) -> Value:
    factors = np.array([each or 1.0 for each in scales]).reshape(-1, *[1] * (weights.rank - 1))
    return rounded(g, weights * factors, form) / factors


Itself = Callable[[Sequence[Value | None]], list[Value]]
"""Emits the node as it is, on these inputs."""
Settings = Mapping[str, Any]
Inside = Callable[[Builder, Sequence[Any], Settings, Format, Itself], list[Value]]


def _from_axis(x: Value, axis: int) -> list[int]:
    return list(range(axis, 0 if axis < 0 else x.rank))


def _softmax(
    g: Builder, inputs: Sequence[Any], settings: Settings, form: Format, itself: Itself
) -> list[Value]:
    # The maximum is subtracted in the narrow type.
    x, axis = inputs[0], settings.get("axis", 1 if g.opset < 13 else -1)
    largest = g.ReduceMax(x, axes=_from_axis(x, axis) if g.opset < 13 else [axis])
    return itself([rounded(g, x - largest, form)])


def _layer_norm(
    g: Builder, inputs: Sequence[Any], settings: Settings, form: Format, _: Itself
) -> list[Value]:
    """A LayerNorm as the chip computes it. The mean and the variance are rounded on the way."""
    x, scale, bias = inputs[0], inputs[1], (*inputs, None)[2]
    axes = _from_axis(x, settings.get("axis", -1))
    mean = rounded(g, g.ReduceMean(x, axes=axes), form)
    centred = x - mean
    variance = rounded(g, g.ReduceMean(centred * centred, axes=axes), form)
    inverse = g.Reciprocal(g.Sqrt(variance + settings.get("epsilon", 1e-5)))
    y = centred * inverse * scale
    return [y if bias is None else y + bias, mean, inverse]


def _mean(
    g: Builder, inputs: Sequence[Any], _: Settings, form: Format, itself: Itself
) -> list[Value]:
    # The sum is rounded before it is divided.
    (mean,) = itself(inputs)
    count = g.cast(g.Size(inputs[0]), DataType.FLOAT) / g.cast(g.Size(mean), DataType.FLOAT)
    return [rounded(g, mean * count, form) / count]


def _recurrent(
    op_type: str, g: Builder, inputs: Sequence[Any], settings: Settings, form: Format, _: Itself
) -> list[Value]:
    # A kernel may get a small state as the difference of two numbers near 1, as in n + z * (h - n).
    return Layer(op_type, settings).looped(g, inputs, lambda x: rounded(g, x + 0.75, form) - 0.75)


INSIDES: dict[str, Inside] = {
    "Softmax": _softmax,
    "LayerNormalization": _layer_norm,
    "ReduceMean": _mean,
    **{op_type: functools.partial(_recurrent, op_type) for op_type in GATES},
}
