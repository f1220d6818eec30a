"""Writes layers in the deploy form of Huawei's quantisers, and in float."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ortops.cann.anchors import Anchor, Grid, record_of
from ortops.cann.chains import INT32_MAX, greatest_sums
from ortops.cann.kernels.matching import operand
from ortops.definition import Array
from ortops.definition.builder import Fragment
from ortops.definition.roles import Role
from ortops.model.graph import label, settings_of
from ortops.model.passes.integer_layers import mark_integer_layers
from ortops.rewrite.patterns import Change
from ortops.rewrite.rewriter import Rewriter


def channel_axis(layer: ir.Node, weights: Array) -> int:
    """The axis of the weights along which the result's channels lie."""
    is_turned = layer.op_type == "Gemm" and layer.attributes.get_int("transB")
    return 0 if is_turned or layer.op_type in ("Conv", "ConvInteger") else min(1, weights.ndim - 1)


def why_not_int8(layer: ir.Node, weights: Array) -> str:
    """What keeps a layer with these weights out of the deploy form, or ""."""
    settings = settings_of(layer)
    form = settings.get("alpha", 1), settings.get("beta", 1), settings.get("transA", 0)
    if layer.op_type == "Gemm" and form != (1, 1, 0):
        return "it has an alpha, a beta or a transposed input"
    if layer.op_type == "MatMul" and weights.ndim != 2:
        return "its weights are no matrix"
    if layer.op_type == "ConvTranspose" and settings.get("group", 1) != 1:
        return "it is a ConvTranspose with groups"
    return ""


def stored_in(rewriter: Rewriter, node: ir.Node, name: str, array: Array) -> ir.Value:
    """A new initializer for a node."""
    assert node.graph is not None
    return rewriter.store(node.graph, f"{label(node)}/{name}", array)


@dataclass
class Rounded:
    """A float tensor, and the grid that a layer wants it on."""

    reader: ir.Node
    """A node whose first input it is. The tensor itself may be replaced before this is used."""
    grid: Grid
    original: str = ""
    """The name of its integers in the original model, if it has them."""
    is_approximate: bool = False
    """Whether the original's kernel may be a step off anywhere."""
    bounds: tuple[float, float] | None = None
    """Those of a Relu or a Clip that a quantiser may have removed, since the grid clamps just so."""

    @property
    def value(self) -> ir.Value:
        return operand(self.reader)

    def quantised(self, rewriter: Rewriter) -> ir.Value:
        """The result of its AscendQuant, which all its layers share."""
        settings = {
            "scale": float(np.float32(1 / self.grid.step)),
            "offset": float(self.grid.zero + self.grid.shift),
        }
        for node in (each for each in self.value.consumers() if each.op_type == "AscendQuant"):
            if settings_of(node) == settings:
                return node.outputs[0]
        q = rewriter.after(self.value, ir.node("AscendQuant", [self.value], settings))
        if self.original:
            source = "" if self.is_approximate else self.value.name or ""
            record_of(rewriter.model).anchors.append(
                Anchor("steps", q.name or "", self.original, self.grid, source)
            )
        return q

    def clamp(self, rewriter: Rewriter, dtype: ir.DataType) -> ir.Node:
        """The node that is left of the quantiser without its rounding."""
        if self.bounds is None:
            return ir.node("Identity", [self.value])
        ends = (np.array(each, dtype.numpy()) for each in self.bounds)
        return ir.node(
            "Clip", [self.value, *(stored_in(rewriter, self.reader, "bound", x) for x in ends)]
        )

    def unrounded(self, rewriter: Rewriter, dtype: ir.DataType) -> ir.Value:
        """The tensor itself, behind a placeholder for the rounding that is left out."""
        y = rewriter.after(self.value, self.clamp(rewriter, dtype))
        record_of(rewriter.model).anchors.append(
            Anchor("unrounded", y.name or "", self.original, self.grid)
        )
        return y


def _copy(
    layer: ir.Node, op_type: str, inputs: list[ir.Value], without: tuple[str, ...] = ()
) -> ir.Node:
    return ir.Node(
        "", op_type, inputs, [x for name, x in layer.attributes.items() if name not in without]
    )


def along_channels(layer: ir.Node, weights: Array, x: Array) -> Array:
    """A number for each channel, shaped to broadcast against the layer's result."""
    return x.reshape(-1, *[1] * (weights.ndim - 2)) if "Conv" in layer.op_type else x


@dataclass
class ToInt8(Change):
    """Replaces a float layer by AscendQuant, the layer on integers, and AscendDequant."""

    layer: ir.Node
    x: Rounded
    weights: Array
    """In int8, laid out as the layer has them."""
    steps: Array
    """Of the weights: one, or one for each channel."""
    bias: Array | None
    """In floats. It is added in int32 if it lies on that grid and cannot wrap, and else afterwards."""
    dtype: ir.DataType

    def apply(self, rewriter: Rewriter) -> None:
        layer, q = self.layer, self.x.quantised(rewriter)
        scales = (self.steps.ravel().astype(np.float64) * self.x.grid.step).astype(np.float32)
        turns = layer.op_type == "Gemm" and layer.attributes.get_int("transB")
        weights = stored_in(rewriter, layer, "weight", self.weights.T if turns else self.weights)
        operands = [q, weights]
        if (whole := self._whole_bias(scales)) is not None:
            operands.append(stored_in(rewriter, layer, "bias", whole))
        elif layer.op_type == "Gemm" and rewriter.model.opset_imports[""] < 11:  # It needs one.
            zeros = np.zeros(len(greatest_sums(layer, self.weights)), np.int32)
            operands.append(stored_in(rewriter, layer, "bias", zeros))
        nodes = [_copy(layer, layer.op_type, operands, without=("transB", "alpha", "beta"))]
        Role(keeps_name=True).give(nodes[0])
        packed = stored_in(rewriter, layer, "deq_scale", scales.view(np.uint32).astype(np.uint64))
        is_half = int(self.dtype == ir.DataType.FLOAT16)
        nodes.append(ir.node("AscendDequant", [nodes[0].outputs[0], packed], {"dtype": is_half}))
        if self.bias is not None and whole is None:
            bias = along_channels(layer, self.weights, self.bias).astype(self.dtype.numpy())
            nodes.append(
                ir.node("Add", [nodes[-1].outputs[0], stored_in(rewriter, layer, "bias", bias)])
            )
        rewriter.replace(layer, Fragment([], nodes, nodes[-1].outputs))
        mark_integer_layers([each for each in [q.producer()] if each])

    def _whole_bias(self, scales: Array) -> Array | None:
        room = INT32_MAX - greatest_sums(self.layer, self.weights)
        if self.bias is None or self.bias.shape != room.shape:
            return None
        whole = np.rint(counts := self.bias.astype(np.float64) / scales)
        fits = np.allclose(counts, whole, rtol=1e-6, atol=1e-3) and (np.abs(whole) <= room).all()
        return whole.astype(np.int32) if fits else None


@dataclass
class ToFloat(Change):
    """Replaces the last node of a quantised layer by that layer in float."""

    last: ir.Node
    layer: ir.Node
    x: Rounded | ir.Node
    """A node is the DynamicQuantizeLinear that rounds it in the original."""
    constants: Mapping[str, Array]
    """The layer's further inputs, and perhaps what is to be "added" to its result."""
    then: tuple[str, ...] = ()
    """Operators of one input that follow."""

    def apply(self, rewriter: Rewriter) -> None:
        layer, record = self.layer, record_of(rewriter.model)
        if isinstance(self.x, Rounded):
            x = self.x.unrounded(rewriter, ir.DataType.from_numpy(self.constants["weight"].dtype))
        else:
            x = rewriter.after(source := operand(self.x), ir.node("Identity", [source]))
            record.anchors.append(Anchor("dynamic", x.name or ""))
        given = {
            name: stored_in(rewriter, layer, name, each) for name, each in self.constants.items()
        }
        added = given.pop("added", None)
        nodes = [_copy(layer, layer.op_type.removesuffix("Integer"), [x, *given.values()])]
        if added is not None:
            nodes.append(ir.node("Add", [nodes[0].outputs[0], added]))
        for op_type in self.then:
            nodes.append(ir.node(op_type, nodes[-1].outputs))
        result = self.last.outputs[0].name or ""
        rewriter.replace(self.last, Fragment([], nodes, nodes[-1].outputs))
        if layer.name:
            nodes[0].name, layer.name = layer.name, None
        record.anchors.append(Anchor("result", result, result))
