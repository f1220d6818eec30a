"""Rewrites of ONNX's quantised forms. Each stage brings a model nearer to layers between pairs of quantisers."""

from enum import IntEnum

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.anchors import Anchor, Anchored, record_of
from ortops.cann.chains import LAYERS, chain_of, is_integer_layer, layer_weights, stored_array
from ortops.cann.context import RuleContext
from ortops.cann.int8.dynamic import as_float_layer, leads_to_a_layer
from ortops.cann.int8.reading import (
    MOVING,
    ascend_input,
    dequantiser_of,
    grid_of,
    int8_weights,
    is_approximate,
    rounded_by,
    rounded_input,
)
from ortops.cann.int8.writing import (
    Rounded,
    ToFloat,
    ToInt8,
    along_channels,
    channel_axis,
    stored_in,
    why_not_int8,
)
from ortops.cann.kernels.matching import maker_of
from ortops.cann.node import RuleNode
from ortops.cann.rule import node_rule
from ortops.definition import Array
from ortops.definition.builder import Fragment
from ortops.definition.roles import Role
from ortops.model.graph import input_of, label, made_by
from ortops.model.metadata import ancestor
from ortops.rewrite.patterns import Change, Diagnostic, Edit
from ortops.rewrite.rewriter import Rewriter

_AMCT = "the deploy files of AMCT and msModelSlim"
_QUANTISERS = ("DynamicQuantizeLinear", "QuantizeLinear")


class Stage(IntEnum):
    """The order in which the rewrites of quantised forms are tried."""

    SPELL_OUT = 0
    MOVES = 1
    LAYERS = 2
    PAIRS = 3


def _move_floats(rewriter: Rewriter, node: ir.Node) -> None:
    """Lets a node move floats, which are quantised after it."""
    quantiser = maker_of(node.inputs[0], *_QUANTISERS)
    parameters, is_dynamic = quantiser.inputs[1:], quantiser.op_type == "DynamicQuantizeLinear"
    before = [] if is_dynamic else [ir.node("DequantizeLinear", [node.inputs[0], *parameters])]
    x = before[0].outputs[0] if before else quantiser.inputs[0]
    count = 1 if node.op_type == "MaxPool" else len(node.outputs)
    moved = ir.Node(
        "", node.op_type, [x, *node.inputs[1:]], node.attributes.values(), num_outputs=count
    )
    Role(keeps_name=True).give(moved)
    settings, results = quantiser.attributes.values(), len(quantiser.outputs)
    ends = [
        ir.Node("", quantiser.op_type, [y, *parameters], settings, num_outputs=results)
        for y in moved.outputs
    ]
    outputs = [*(each.outputs[0] for each in ends), *[None] * (len(node.outputs) - count)]
    rewriter.replace(node, Fragment([], [*before, moved, *ends], outputs))


@node_rule("quantised-move", "tidy", MOVING, fix="moves the floats instead", source="ortops")
def _move(n: RuleNode) -> Diagnostic | None:
    """A node moves the integers of a quantiser, and so hides their scale from the next layer."""
    node = n.untracked
    x = input_of(node)
    if quantiser := made_by(x, "DynamicQuantizeLinear"):
        moves = x is quantiser.outputs[0] and leads_to_a_layer(n.context, node)
    else:
        quantiser = made_by(x, "QuantizeLinear")
        moves = bool(quantiser and grid_of(n.context, quantiser))
    if not moves or n.is_folded or (n.op_type == "MaxPool" and n.gives(1)):
        return None
    return Diagnostic("it moves quantised values", Edit(_move_floats, node), stage=Stage.MOVES)


def _as_int8(n: RuleNode) -> ToInt8 | str:
    """The layer in the deploy form, or why it cannot have that."""
    context, layer = n.context, n.node
    if context.options.dequantize:
        return "you asked for that"
    if isinstance(weights := int8_weights(context, layer), str):
        return weights
    if (x := rounded_input(context, layer)) is None:
        return "its input is not rounded to 8 bits with one constant scale"
    given = input_of(layer, 2)
    if (bias := context.constants.of(given)) is None and given:
        return "its bias is not constant"
    if n.result_type not in (DataType.FLOAT, DataType.FLOAT16):
        return "it computes in neither float32 nor float16"
    return why_not_int8(layer, weights.integers) or ToInt8(layer, x, *weights, bias, n.result_type)


def _has_quantised_weights(n: RuleNode) -> bool:
    if not (dequantiser_of(weights := input_of(n.untracked, 1)) and n.is_sound):
        return False
    return weights in n.context.constants and not n.is_folded


@node_rule(
    "quantised-layer", "tidy", "Conv ConvTranspose Gemm MatMul",
    fix="writes AscendQuant, the layer on integers, and AscendDequant", source=_AMCT,
)  # fmt: skip
def _layer(n: RuleNode) -> Diagnostic | None:
    """A layer reads a DequantizeLinear of 8-bit values and one of 8-bit weights."""
    if _has_quantised_weights(n) and isinstance(change := _as_int8(n), ToInt8):
        return Diagnostic("it is a quantised layer", change, stage=Stage.LAYERS)
    return None


def _fold_weights(rewriter: Rewriter, layer: ir.Node, weights: Array) -> None:
    """Gives a layer its weights as one constant."""
    layer.replace_input_with(1, stored_in(rewriter, layer, "weight", weights))


@node_rule(
    "float-layer",
    "tidy",
    f"{' '.join(LAYERS)} ConvInteger MatMulInteger",
    fix="gives it float weights",
    source=_AMCT,
)
def _float_layer(n: RuleNode) -> Diagnostic | None:
    """A quantised layer has no deploy form, as one whose input is quantised in the run. With
    `--dequantize`, that is so for every layer.
    """
    change, reason = None, "you asked for that"
    if n.op_type.endswith("Integer"):
        change, reason = as_float_layer(n.context, n.node), "its input is quantised in the run"
    elif is_integer_layer(n.untracked):
        change = _undeployed(n.context, n.node) if n.context.options.dequantize else None
    elif _has_quantised_weights(n) and isinstance(found := _as_int8(n), str):
        weights, reason = n.context.constants.of(n.node.inputs[1]), found
        change = None if weights is None else Edit(_fold_weights, n.node, weights)
    if change is None:
        return None
    fix = Anchored(change, [], {label(ancestor(n.node)): reason})
    return Diagnostic(reason, fix, stage=Stage.LAYERS)


def _undeployed(context: RuleContext, layer: ir.Node) -> Change | None:
    """A layer of a deploy model in float. One with a Pad in its chain, or without constant weights, stays."""
    chain, inference = chain_of(layer), context.inference
    if not chain or chain.nodes[1] is not layer or not (x := ascend_input(context, chain.nodes[0])):
        return None
    last = chain.nodes[-1]
    weights, packed = layer_weights(inference, layer), stored_array(inference, last.inputs[1])
    if weights is None or packed is None or last not in inference.checked:
        return None
    if layer.op_type == "ConvTranspose" and layer.attributes.get_int("group", 1) != 1:
        return None
    dtype, settings = inference.dtype(x.value), vars(inference.checked[last].op)
    scales = packed.astype(np.uint32).view(np.float32) if packed.dtype.kind in "iu" else packed
    scales = scales.astype(np.float64).ravel() ** (2 if settings["sqrt_mode"] else 1)
    axis = channel_axis(layer, weights) if layer.op_type != "MatMul" else weights.ndim - 1
    shape = [-1 if at == axis else 1 for at in range(weights.ndim)]
    constants = {"weight": weights * (scales / x.grid.step).reshape(shape)}
    if chain.bias:
        if (bias := stored_array(inference, chain.bias)) is None:
            return None
        if chain.nodes[-2] is layer:
            constants["bias"] = bias * scales
        else:
            constants["added"] = bias * along_channels(layer, weights, scales)
    if inference.dtype(last.outputs[0]) != dtype:
        return None
    constants = {name: each.astype(dtype.numpy()) for name, each in constants.items()}
    return ToFloat(last, layer, x, constants, ("Relu",) if settings["relu_flag"] else ())


def _replace_pair(
    rewriter: Rewriter, node: ir.Node, x: Rounded, dtype: DataType, rounds: bool
) -> None:
    """Replaces the second node of a pair of quantisers by Ascend's pair, or by no rounding at all."""
    grid = x.grid
    if rounds:
        settings = {
            "scale": grid.step,
            "offset": float(grid.zero + grid.shift),
            "dtype": int(dtype == DataType.FLOAT16),
        }
        end = ir.node("AscendAntiQuant", [x.quantised(rewriter)], settings)
    else:
        end = x.clamp(rewriter, dtype)
    name = node.outputs[0].name or ""
    rewriter.replace(node, Fragment([], [end], end.outputs))
    if not rounds:
        record_of(rewriter.model).anchors.append(Anchor("unrounded", name, x.original, grid))


@node_rule(
    "quantised-pair", "tidy", "DequantizeLinear AscendAntiQuant",
    fix="writes AscendQuant and AscendAntiQuant, or with `--dequantize` leaves the rounding out", source=_AMCT,
)  # fmt: skip
def _pair(n: RuleNode) -> Diagnostic | None:
    """A tensor is rounded to 8 bits and widened again, and no quantised layer reads that."""
    context, node = n.context, n.node
    rounds, x = not context.options.dequantize, None
    if not n.is_sound or n.result_type not in (DataType.FLOAT, DataType.FLOAT16):
        return None
    if n.op_type == "DequantizeLinear":
        x = rounded_by(context, node)
    elif not rounds and (x := ascend_input(context, next(iter(node.predecessors()), None))):
        own = vars(context.inference.read[node].op)
        is_inverse = (
            not own["sqrt_mode"]
            and own["offset"] == x.grid.zero
            and abs(own["scale"] / x.grid.step - 1) < 1e-6
        )
        x = x if is_inverse and context.inference.dtype(x.value) == n.result_type else None
    if x is None:
        return None
    return Diagnostic(
        "it widens what was just rounded",
        Edit(_replace_pair, node, x, n.result_type, rounds),
        stage=Stage.PAIRS,
    )


def anchors_for(n: RuleNode) -> list[Anchor]:
    """The anchors of a node whose rewrite may give other integers on a tie, rounds inside, or adds in another
    order.
    """
    node = n.untracked
    name = node.outputs[0].name or ""
    is_quantiser = (n.domain, n.op_type) == ("", "QuantizeLinear")
    if is_quantiser and (grid := grid_of(n.context, node)) and (x := node.inputs[0]):
        return [Anchor("steps", name, name, grid, "" if is_approximate(node) else x.name or "")]
    if n.op_type in ("DFT", "STFT"):
        return [Anchor("sums", name, name)]
    rounds = n.op_type in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QAttention") or (
        n.op_type == "MatMulNBits" and node.attributes.get_int("accuracy_level", 0) not in (0, 1)
    )
    return [Anchor("result", y.name, y.name) for y in node.outputs if y.name] if rounds else []
