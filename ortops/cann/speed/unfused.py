"""The rules on a LayerNorm or a Gelu that is spelt so that ATC leaves it in pieces."""

import math
from contextlib import suppress

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.kernels.matching import (
    NoMatch,
    maker_of,
    need,
    only_reader,
    operand,
    other_operand,
)
from ortops.cann.rule import NN, TREE_OF_2022
from ortops.cann.speed.rule import VLA, Candidate, Respell, slow_rule
from ortops.definition import Array, Builder, Value, known
from ortops.definition.dtypes import SINGLE_OR_HALF
from ortops.ops.nn.functions import gelu_formula
from ortops.rewrite.node_view import FIX_THE_SIZES
from ortops.rewrite.patterns import Diagnostic, Rewrite, Unfixable

_GELU_COST = "a Gelu in generic kernels took 870 µs, and 389 µs as one (A3)"
_GELU_NOTES = "public notes on fusing attention and Gelu, of October 2026"


@slow_rule(
    "unfused-gelu",
    "Erf",
    fix="writes the spelling that is fused, which the chip then computes with Tanh",
    source=f"{TREE_OF_2022}; {_GELU_NOTES}",
    measured=_GELU_COST,
    likely=True,
    weight=2,
)
def _gelu(at: Candidate) -> Diagnostic | None:
    """A Gelu multiplies where ATC looks for a Div, or halves its sum first, as PyTorch's default export does."""
    x, nodes, is_fusable = at.gelu(at.node)
    if is_fusable:
        return None
    (factor,) = (at.number(each) for each in nodes[0].inputs if each is not x)
    root, dtype = factor if nodes[0].op_type == "Div" else 1 / factor, at.tensor(x).dtype
    fix: Rewrite = Unfixable("its constants are not just those of a Gelu")
    is_exact = math.isclose(root, math.sqrt(2), rel_tol=max(float(dtype.eps), 1e-5))
    if is_exact and at.shape(x) == at.shape(nodes[-1].outputs[0]):
        fix = Respell(at.context, nodes[-1], [x], lambda g, x: gelu_formula(g, x, tanh=False))
    return Diagnostic("its Gelu is spelt so that ATC does not fuse it", fix)


@slow_rule("tanh-gelu", "Tanh", source=_GELU_NOTES, measured=_GELU_COST, weight=2)
def _tanh_gelu(at: Candidate) -> Diagnostic | None:
    """A Gelu is spelt with Tanh."""
    scaled, plus_one = maker_of(at.node.inputs[0], "Mul"), only_reader(at.node, "Add")
    need(at.number(other_operand(plus_one, at.node)) == 1 and only_reader(plus_one, "Mul"))
    factors = (at.number(x) for x in scaled.inputs if x in at.constants)
    need(any(abs(each - math.sqrt(2 / math.pi)) < 1e-3 for each in factors))
    remedy = "export the form with Erf, which differs by up to 0.00047; most chips compute that with Tanh"
    return Diagnostic("a Gelu that is spelt with Tanh is not fused", Unfixable(remedy))


def _uncast(at: Candidate, value: ir.Value) -> ir.Value:
    """The tensor before Casts that lose nothing."""
    while (node := value.producer()) and node.op_type == "Cast":
        before, after = (at.tensor(x).dtype for x in (node.inputs[0], value))
        if before not in SINGLE_OR_HALF or after not in (before, DataType.FLOAT):
            break
        value = operand(node)
    return value


def _centred(at: Candidate, value: ir.Value) -> tuple[ir.Value, int]:
    """For x less its mean: x, and the number of last axes that the mean is over."""
    difference = maker_of(_uncast(at, value), "Sub")
    x = _uncast(at, operand(difference))
    mean = maker_of(_uncast(at, operand(difference, 1)), "ReduceMean")
    need(_uncast(at, operand(mean)) is x)
    return x, at.trailing_axes(mean)


def _squared(at: Candidate, value: ir.Value) -> ir.Value:
    node = maker_of(value, "Mul", "Pow")
    x, other = operand(node), node.inputs[1]
    need(at.number(other) == 2 if node.op_type == "Pow" else other is x)
    return x


def _quotient(at: Candidate) -> tuple[ir.Node, ir.Value]:
    """The node that divides by the root, or multiplies by its reciprocal, and its other operand."""
    node = only_reader(at.node, "Div", "Reciprocal")
    if node.op_type == "Div":
        need(node.inputs[1] is at.node.outputs[0])
        if node.inputs[0] not in at.constants:
            return node, operand(node)
        need(at.number(node.inputs[0]) == 1)
    product = only_reader(node, "Mul")
    return product, other_operand(product, node)


@slow_rule(
    "unfused-layer-norm",
    "Sqrt",
    fix="writes LayerNormalization, or before opset 17 the spelling that is fused",
    source=f"{NN.split(',')[0]}, the notes on its fusion pass; {VLA}",
    measured="50 with Casts inside took 514 ms, and 2.7 ms as LayerNormalization (310P3)",
    likely=True,
    weight=20,
)
def _layer_norm(at: Candidate) -> Diagnostic | None:
    """A LayerNorm has Casts inside, squares by Mul, multiplies by a reciprocal, or centres its input
    twice. With a dynamic shape, it is also left alone if it lacks the scale or the bias.
    """
    shifted = maker_of(at.node.inputs[0], "Add")
    variance, epsilon = sorted(map(operand, [shifted] * 2, (0, 1)), key=at.constants.__contains__)
    mean, (last, centred) = maker_of(variance, "ReduceMean"), _quotient(at)
    x, count = _centred(at, centred)
    need(_centred(at, _squared(at, operand(mean))) == (x, count))
    need(at.trailing_axes(mean) == count)
    need(0 <= at.number(epsilon) <= 0.1 and at.tensor(x).dtype in SINGLE_OR_HALF)
    need(len(at.shape(last.outputs[0])) == len(at.shape(x)))  # Its constants are single numbers.
    if at.context.units[at.node].types == ("LayerNorm",):
        return None
    what, shape = "its LayerNorm is spelt so that ATC does not fuse it", at.shape(x)[-count:]
    if not known(*shape):
        return Diagnostic(what, Unfixable(FIX_THE_SIZES))
    with suppress(NoMatch):
        cast = only_reader(last, "Cast")
        need(at.tensor(cast.outputs[0]).dtype == at.tensor(x).dtype)
        last = cast
    affine: dict[str, Array] = {"Mul": np.ones(shape), "Add": np.zeros(shape)}
    for op_type in affine:
        with suppress(NoMatch):
            reader = only_reader(last, op_type)
            need((given := at.array(other_operand(reader, last))).shape == shape)
            affine[op_type], last = given, reader
    result, small = at.tensor(last.outputs[0]).dtype, at.number(epsilon)

    def formula(g: Builder, x: Value) -> Value:
        x = g.cast(x, result if g.opset >= 17 and result == x.dtype else DataType.FLOAT)
        scale, bias = (g.constant(each, x.dtype) for each in affine.values())
        if g.opset >= 17:
            return g.cast(g.LayerNormalization(x, scale, bias, axis=-count, epsilon=small), result)
        axes = list(range(-count, 0))
        centred = x - g.ReduceMean(x, axes=axes)
        spread = g.ReduceMean(g.Pow(centred, g.constant(2, x.dtype)), axes=axes)
        return g.cast(centred / g.Sqrt(spread + small) * scale + bias, result)

    return Diagnostic(what, Respell(at.context, last, [x], formula))
