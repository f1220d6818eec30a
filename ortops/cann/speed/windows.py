"""The rules on slow convolutions, pools and pads."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops.cann.context import RuleContext
from ortops.cann.formulas.padding import margins, spatially_padded
from ortops.cann.kernels.ge_types import is_large_pool
from ortops.cann.kernels.matching import need
from ortops.cann.node import RuleDraft
from ortops.cann.rule import KERNELS, model_rule
from ortops.cann.speed.rule import MSIT, ZOO, Candidate, SpeedStage, slow_rule
from ortops.cann.speed.stretch import Ports, Stretch, reached
from ortops.definition import Array, Builder, Value, known
from ortops.definition.dtypes import SINGLE_OR_HALF
from ortops.model.graph import definition_of
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import CannotRewrite, static
from ortops.rewrite.opsets.window import SlidingWindow
from ortops.rewrite.patterns import Diagnostic

_WIDE, _LONG_KERNEL = 20_000, 192
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_ELEMENTWISE = (
    "Abs", "Add", "Clip", "Cos", "Div", "Elu", "Erf", "Exp", "HardSigmoid", "HardSwish", "LeakyRelu",
    "Mish", "Mul", "Neg", "Pow", "Relu", "Selu", "Sigmoid", "Sin", "Softplus", "Sub", "Tanh",
)  # fmt: skip
# What an added axis gets.
_WINDOW = {
    "kernel_shape": 1,
    "strides": 1,
    "dilations": 1,
    "output_padding": 0,
    "output_shape": 1,
    "pads": 0,
}


def _convolutions(context: RuleContext, rank: int) -> list[ir.Node]:
    def is_plain(node: ir.Node) -> bool:
        tensors = [context.tensor(x) for x in (*node.inputs[:2], *node.outputs)]
        fit = all(x and x.dtype in SINGLE_OR_HALF and x.rank == rank for x in tensors)
        return fit and context.runs(node) and not definition_of(node)

    return list(filter(is_plain, context.standard(*_CONVOLUTIONS)))


def _ports(context: RuleContext, node: ir.Node, rank: int) -> Ports | None:
    """Those of a node that does not mind what is done to the last axis."""
    result = context.tensor(node.outputs[0]) if len(node.outputs) == 1 else None
    if node.domain or not result or result.rank != rank or not context.runs(node):
        return None
    if node.op_type == "BatchNormalization":
        return Ports((0,))
    if node.op_type not in _ELEMENTWISE or context.units[node].types == ("LayerNorm",):
        return None
    tensors = {at: context.tensor(x) for at, x in enumerate(node.inputs) if x}
    large = [at for at, x in tensors.items() if not x or x.size != 1 or x.rank == rank]
    shapes = [context.inference.shape(node.inputs[at]) for at in large]
    return Ports(large) if all(len(each or ()) >= 2 for each in shapes) else None


def _stretch_of(context: RuleContext, seeds: list[ir.Node], rank: int) -> dict[ir.Node, Ports]:
    """The convolutions, and the elementwise nodes behind them."""
    ports = functools.cache(lambda node: _ports(context, node, rank))
    behind = {
        node: own for node in reached(seeds, ir.Node.successors, ports) if (own := ports(node))
    }
    return behind | dict.fromkeys(seeds, Ports((0, 1)))


def _windows(node: ir.Node) -> Iterator[tuple[str, list[int]]]:
    for name in _WINDOW if node.op_type in _CONVOLUTIONS else ():
        if given := node.attributes.get_ints(name):
            yield name, list(given)


class _OnPlanes(Stretch):
    """A stretch of 1-D windows, with a height of 1 before the last axis."""

    def fold(self, x: Array) -> Array:
        return np.expand_dims(x, -2)

    def enter(self, g: Builder, x: Value) -> Value:
        return g.Unsqueeze(x, axes=[x.rank - 1])

    def leave(self, g: Builder, y: Value) -> Value:
        return g.Squeeze(y, axes=[2])

    def attributes(self, node: ir.Node) -> dict[str, Any]:
        return {
            name: [n for each in given for n in (_WINDOW[name], each)]
            for name, given in _windows(node)
        }


@model_rule(
    "conv-1d",
    "slow",
    fix="writes the chain in 2-D, between one Unsqueeze and one Squeeze",
    source=f"{MSIT}; {ZOO}",
)
def _chains(context: RuleContext) -> Iterator[Diagnostic]:
    """1-D convolutions follow each other through elementwise nodes. ATC converts the layout around each."""
    if not (convs := _convolutions(context, 3)):
        return
    ports, own = _stretch_of(context, convs, 3), set(convs)
    later = [x for x in convs if x.inputs[0] and x.inputs[0].producer() in ports]
    linked = own.intersection({*later, *reached(later, ir.Node.predecessors, ports.__contains__)})
    seeds = [node for node in convs if node in linked]
    stretch = _OnPlanes(context, _stretch_of(context, seeds, 3))
    for node in seeds:
        fix = stretch.change(node, is_last=node is seeds[-1])
        what = "ATC converts the layout before and after each 1-D convolution of this chain"
        yield Diagnostic(what, fix, node, stage=SpeedStage.PLANES)


class _Swapped(Stretch):
    """A stretch of windows with height and width exchanged."""

    def fold(self, x: Array) -> Array:
        return x.swapaxes(-1, -2)

    def enter(self, g: Builder, x: Value) -> Value:
        return g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])

    def leave(self, g: Builder, y: Value) -> Value:
        return self.enter(g, y)

    def attributes(self, node: ir.Node) -> dict[str, Any]:
        return {name: [x[at ^ 1] for at in range(len(x))] for name, x in _windows(node)}


@model_rule("wide-conv", "slow", fix="swaps height and width", source=MSIT, weight=2)
def _wide(context: RuleContext) -> Iterator[Diagnostic]:
    """The input of a 2-D convolution is 20,000 wide or more. The kernel tiles the height better."""

    def is_wide(node: ir.Node) -> bool:
        height, width = (context.inference.shape(node.inputs[0]) or ())[2:]
        return node.op_type == "Conv" and known(height, width) and height < _WIDE <= width

    seeds = list(filter(is_wide, _convolutions(context, 4)))
    stretch = _Swapped(context, _stretch_of(context, seeds, 4))
    for node in seeds:
        fix = stretch.change(node, is_last=node is seeds[-1])
        yield Diagnostic("its input is very wide", fix, node, stage=SpeedStage.SWAPS)


def _in_pieces(g: Builder, n: RuleDraft) -> Results:
    window, weights = SlidingWindow(n), n.array("W")
    if weights is None:
        raise CannotRewrite("its weights are not constant")
    pads, length = static(*window.pads), max(window.kernel)
    axis = window.kernel.index(length)
    x = spatially_padded(g, n.x, pads)
    step, terms = window.dilations[axis], list[Value]()
    for taps in np.array_split(np.arange(length), math.ceil(length / _LONG_KERNEL)):
        first, rest = int(taps[0]), int(length - 1 - taps[-1])
        part = x[(*[slice(None)] * (axis + 2), slice(first * step, -rest * step or None))]
        own = weights.take(taps, axis + 2)
        settings = {name: n[name] for name in ("strides", "dilations", "group")}
        bias = [] if terms or not n.input("B") else [n.input("B")]
        terms.append(g.Conv(part, own, *bias, kernel_shape=list(own.shape[2:]), **settings))
    return functools.reduce(g.Add, terms)


@slow_rule("long-kernel", "Conv", fix="sums convolutions with pieces of it", source=MSIT, weight=2)
def _long_kernel(at: Candidate) -> Diagnostic | None:
    """A side of its kernel is above 192."""
    kernel = at.shape(at.node.inputs[1])[2:]
    need(kernel and known(*kernel) and max(kernel) > _LONG_KERNEL)
    return Diagnostic(f"its kernel is {max(kernel)} long", at.n.rewrite(_in_pieces))


def _in_stages(g: Builder, n: RuleDraft) -> Results:
    window, y = SlidingWindow(n), n.x
    is_tiling = window.kernel == window.strides and not (window.is_dilated or any(window.overhangs))
    if not is_tiling or any(window.pads):
        raise CannotRewrite("its windows overlap, or it pads")
    rest, most = window.kernel, min(63, int(255 ** (1 / window.rank)))
    while is_large_pool(rest, rest):
        sides = [max(k for k in range(1, most + 1) if side % k == 0) for side in rest]
        if max(sides) == 1:
            raise CannotRewrite("its window has no small factors")
        y = g.AveragePool(y, kernel_shape=sides, strides=sides)
        rest = [side // k for side, k in zip(rest, sides, strict=True)]
    return g.AveragePool(y, kernel_shape=rest, strides=rest) if max(rest) > 1 else y


@slow_rule(
    "large-average",
    "AveragePool",
    fix="writes smaller pools, if its stride is its window",
    source=f"{MSIT}; {KERNELS}",
    weight=20,
)
def _large_average(at: Candidate) -> Diagnostic | None:
    """Its window has over 255 elements. With a stride above 63, it runs on the AI CPU."""
    window = SlidingWindow(at.n)
    need(is_large_pool(window.kernel, window.strides))
    on_cpu = "it runs on the AI CPU, as its stride is above 63"
    what = on_cpu if max(window.strides) > 63 else "its window has over 255 elements"
    return Diagnostic(what, at.n.rewrite(_in_stages))


def _mirrored(g: Builder, n: RuleDraft) -> Results:
    y = n.x
    for axis, (before, after) in enumerate(margins(n)):
        if known(n.shape[axis]) and max(before, after) >= n.shape[axis]:
            raise CannotRewrite("it reflects more than once")
        whole, pieces = [slice(None)] * axis, []
        for count, part in ((before, slice(1, before + 1)), (after, slice(-after - 1, -1))):
            # Only a whole reversal stays on the AI Core.
            margin = y[(*whole, part)]
            pieces.append(
                [margin[(*whole, slice(None, None, -1))] if count > 1 else margin][:count]
            )
        y = g.Concat(*pieces[0], y, *pieces[1], axis=axis) if before or after else y
    return y


@slow_rule("reflect-pad", "Pad", fix="joins reversed slices", source=MSIT)
def _reflecting(at: Candidate) -> Diagnostic | None:
    """Its mode is `reflect`."""
    need(at.n["mode"] == "reflect")
    return Diagnostic("a Pad that reflects is slow", at.n.rewrite(_mirrored))
