"""What the rules on speed share: their decorator, their sources, and the rewrite of several nodes."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Unpack

import onnx_ir as ir

from ortops.cann.chips import STATIC
from ortops.cann.context import RuleContext
from ortops.cann.kernels.dynamic import FIXED_OR_GEARS
from ortops.cann.kernels.matching import Matcher, NoMatch
from ortops.cann.node import RuleNode
from ortops.cann.rule import About, Rule, node_rule
from ortops.definition import Builder, Dim, Value
from ortops.definition.builder import BuildOptions, Fragment
from ortops.rewrite.node_view import as_run
from ortops.rewrite.patterns import Change, Diagnostic, Edit, Rewrite, Together, Unfixable
from ortops.rewrite.rewriter import Rewriter
from ortops.shapes.inference import UNTYPED

YOLO = "OutFRid/edge-perception-bench (4c730811)"
QWEN = "Captainphiora/qwen-ascend-llm (b9033143)"
VLA = "StoneStar-Aiknow/IB_Robot (e5436033)"
BEV = "Pla-Yer/BEVFusion_Ascend310P (f2fe26f5)"
MSIT = "Ascend/msit (6987886e), the knowledge of its optimiser"
ZOO = "Ascend/ModelZoo-PyTorch (6a2804a)"


class SpeedStage(IntEnum):
    """The order of the rewrites. A stretch comes after the patterns that it may run through."""

    PATTERNS = 0
    INTEGERS = 1
    PLANES = 2
    SWAPS = 3


class Candidate(Matcher):
    """A node that a rule on speed looks at."""

    def __init__(self, n: RuleNode) -> None:
        super().__init__(n.inference, n.context.constants)
        self.n, self.node, self.context = n, n.node, n.context


def slow_rule(
    name: str, operators: str, **about: Unpack[About]
) -> Callable[[Callable[[Candidate], Diagnostic | None]], Rule]:
    """A rule on the standard nodes that run on the chip. Its function may raise NoMatch."""

    def register(match: Callable[[Candidate], Diagnostic | None]) -> Rule:
        @functools.wraps(match)
        def matching(n: RuleNode) -> Diagnostic | None:
            try:
                found = match(Candidate(n)) if not n.is_dialect and n.context.runs(n.node) else None
            except NoMatch:
                return None
            if not found or isinstance(found.fix, Unfixable):
                return found
            if why := _no_gain(n.context, n.node):
                return found._replace(fix=Unfixable(why))
            return found

        return node_rule(name, "slow", operators, **about)(matching)

    return register


def _no_gain(context: RuleContext, node: ir.Node) -> str:
    """Why any rewrite of the node would be as slow, or would undo an option."""
    options = context.options
    if options.chip.family in STATIC and context.dynamic.reach(node):
        return FIXED_OR_GEARS
    if context.inference.dtype(node.outputs[0]) == ir.DataType.DOUBLE:
        return "export the model with float32 there, which rounds"
    if options.keep.entries and not context.chooser.kept.isdisjoint([node, *node.predecessors()]):
        return "take it out of the keep file, if float16 serves"
    return ""


def builder(opset: int) -> Builder:
    return Builder(opset, BuildOptions(fixed_opset=True, static=True, guards=False))


@dataclass
class Respell(Rewrite):
    """Replaces a node by a formula of other tensors than its inputs. What then has no reader is pruned."""

    context: RuleContext
    node: ir.Node
    reads: Sequence[ir.Value]
    formula: Callable[..., Value]
    """It gets a Builder, and a Value for each of `reads`."""

    def plan(self) -> Change:
        g, readings = builder(self.context.opset), dict[Dim, Dim]()
        types = (self.context.tensor(x) or UNTYPED for x in self.reads)
        given = [
            g.adopt(ir.Value(), as_run(x.called(f"input {at}"), readings))
            for at, x in enumerate(types)
        ]
        y = self.formula(g, *given)
        reads = dict(zip((x.handle for x in given), self.reads, strict=True))
        return Edit(_splice, self.node, reads, g.nodes, y.handle)


def _splice(
    rewriter: Rewriter,
    node: ir.Node,
    reads: dict[ir.Value, ir.Value],
    nodes: list[ir.Node],
    result: ir.Value,
) -> None:
    """Puts new nodes in the place of a node's result. `reads` has the tensor for each placeholder."""
    if node.graph is None:  # Another rewrite was first, and the next round looks again.
        return
    if result in reads:  # An Identity keeps the name of what it hands on.
        nodes = [ir.node("Identity", [result])]
        result = nodes[0].outputs[0]
    for placeholder, x in reads.items():
        placeholder.replace_all_uses_with(rewriter.current(x))
    rewriter.replace(node, Fragment([], nodes, [result]))


@dataclass
class AllOf(Rewrite):
    """Several rewrites that are made together or not at all."""

    rewrites: Sequence[Rewrite]

    def plan(self) -> Change:
        return Together([each.plan() for each in self.rewrites])
