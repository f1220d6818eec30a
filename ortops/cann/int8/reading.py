"""Reads what QuantizeLinear and DequantizeLinear say of a layer's input and of its weights."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.anchors import Grid
from ortops.cann.context import RuleContext
from ortops.cann.int8.writing import Rounded, channel_axis
from ortops.definition import Array
from ortops.model.graph import input_of, made_by, made_from
from ortops.model.metadata import ancestor

_BYTES = (DataType.INT8, DataType.UINT8)
_WORDS = (DataType.INT16, DataType.UINT16)
MOVING = "DepthToSpace Expand Flatten Gather MaxPool Reshape Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze"
_KEEPING_RANGE = (*MOVING.split(), "AveragePool", "GlobalAveragePool")


def grid_of(context: RuleContext, node: ir.Node) -> Grid | None:
    """That of a QuantizeLinear or DequantizeLinear, if it is one constant grid of 8 bits, or of 16 to be left out."""
    integers = node.outputs[0] if node.op_type == "QuantizeLinear" else node.inputs[0]
    scale, zero = input_of(node, 1), input_of(node, 2)
    step, middle = context.constants.of(scale), context.constants.of(zero) if zero else np.zeros(1)
    dtypes = _BYTES + _WORDS if context.options.dequantize else _BYTES
    if (dtype := context.inference.dtype(integers)) not in dtypes or step is None or middle is None:
        return None
    is_plain = step.size == middle.size == 1 and np.finfo(np.float32).tiny < step.item() < np.inf
    return Grid(float(step.item()), int(middle.item()), dtype) if is_plain else None


def rounded_by(context: RuleContext, dequantiser: ir.Node) -> Rounded | None:
    """The floats that a QuantizeLinear and then this DequantizeLinear round."""
    quantiser = made_by(dequantiser.inputs[0], "QuantizeLinear")
    grid, dtype = grid_of(context, dequantiser), context.inference.dtype(dequantiser.outputs[0])
    if not (quantiser and grid and grid_of(context, quantiser) == grid):
        return None
    if (
        not (x := quantiser.inputs[0])
        or x in context.constants
        or context.inference.dtype(x) != dtype
    ):
        return None
    name, bounds = quantiser.outputs[0].name or "", _hidden_bounds(context, x, grid)
    return Rounded(quantiser, grid, name, is_approximate(quantiser), bounds)


def ascend_input(context: RuleContext, quantiser: ir.Node | None) -> Rounded | None:
    """The floats that an AscendQuant rounds."""
    if not (quantiser and quantiser.op_type == "AscendQuant" and (x := quantiser.inputs[0])):
        return None
    read, q = context.inference.read.get(quantiser), quantiser.outputs[0]
    if not read or not (settings := vars(read.op))["scale"] > 0:
        return None
    step = settings["scale"] ** (-2 if settings["sqrt_mode"] else -1)
    grid = Grid(step, settings["offset"], context.inference.dtype(q))
    return Rounded(quantiser, grid, q.name or "", bounds=_hidden_bounds(context, x, grid))


def _hidden_bounds(context: RuleContext, x: ir.Value, grid: Grid) -> tuple[float, float] | None:
    """The ends of the grid, if a quantiser may have removed a Relu or a Clip that clamps just so."""
    return None if _is_clamped(context, x, *_ends(grid)) else _ends(grid)


def _ends(grid: Grid) -> tuple[float, float]:
    return (grid.dtype.min - grid.zero) * grid.step, (grid.dtype.max - grid.zero) * grid.step


def _is_clamped(context: RuleContext, x: ir.Value | None, low: float, high: float) -> bool:
    """Whether it is an input, or what an activation or a grid within these ends has left."""
    maker = source.producer() if (source := made_from(x, *_KEEPING_RANGE)) else None
    if maker and maker.op_type == "Concat":
        return all(_is_clamped(context, each, low, high) for each in maker.inputs)
    if maker and maker.op_type == "DequantizeLinear":
        grid = grid_of(context, maker)
        return grid is not None and low <= _ends(grid)[0] and _ends(grid)[1] <= high
    return maker is None or maker.op_type in ("Clip", "Relu")


def is_approximate(quantiser: ir.Node) -> bool:
    return ancestor(quantiser).op_type == "QLinearSoftmax"


def rounded_input(context: RuleContext, layer: ir.Node) -> Rounded | None:
    """A layer's input, if it lies on a grid. Without a QuantizeLinear, rounding it again gives its integers back."""
    node = made_by(layer.inputs[0], "DequantizeLinear")
    if not (node and (grid := grid_of(context, node))):
        return None
    return rounded_by(context, node) or Rounded(layer, grid)


class Weights(NamedTuple):
    """Quantised weights, and the steps that scale them."""

    integers: Array
    steps: Array


def dequantiser_of(weights: ir.Value | None) -> ir.Node | None:
    """The DequantizeLinear that gives these weights. PyTorch transposes the weights of a product after it."""
    turn = made_by(weights, "Transpose")
    return made_by(turn.inputs[0] if turn else weights, "DequantizeLinear")


def int8_weights(context: RuleContext, layer: ir.Node) -> Weights | str:
    """A layer's weights as the chip wants them, or why they are not so."""
    node, real = dequantiser_of(layer.inputs[1]), context.constants.of(layer.inputs[1])
    if node is None or real is None or (steps := context.constants.of(node.inputs[1])) is None:
        return "its weights are not constant"
    if (bits := context.inference.dtype(node.inputs[0]).bitwidth) != 8:
        return f"its weights have {bits} bits"
    axis, steps = channel_axis(layer, real), steps.astype(np.float64).ravel()
    if steps.size in (1, real.shape[axis]) and (steps > 0).all():
        shape = [-1 if each == axis else 1 for each in range(real.ndim)]
        whole = np.rint(counts := real / steps.reshape(shape))
        if np.abs(counts - whole).max(initial=0) < 0.1:
            if whole.min(initial=0) < -128 or whole.max(initial=0) > 127:
                return "its weights have a zero point"
            return Weights(whole.astype(np.int8), steps)
    return "the scales of its weights are not by output channel"
