"""Rules on If, Loop and Scan."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ortops.cann.context import RuleContext
from ortops.cann.formulas.unroll import Unroll, copy_body
from ortops.cann.node import RuleDraft, RuleNode, given_inputs
from ortops.cann.rule import WITHOUT_IT, model_rule, node_rule
from ortops.cann.rules.recurrent import neutral_input
from ortops.definition import Builder, Value
from ortops.definition.nesting import subgraphs
from ortops.definition.schemas import standard_schema
from ortops.model.graph import definition_of, label
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import CannotRewrite, static
from ortops.rewrite.patterns import Diagnostic, Edit, Rewrite, SetInputs, Unfixable
from ortops.rewrite.rewriter import Rewriter

_ADAPTER = "`ge`, `if_subgraph_adapter.cc`"
_BRANCHES = ("then_branch", "else_branch")


@node_rule(
    "loop",
    "refused",
    "Loop Scan SequenceMap",
    fix="unrolls it, if its number of trips is constant",
    source=_ADAPTER,
)
def _loops(n: RuleNode) -> Diagnostic:
    """ATC reads no subgraphs but those of If."""
    fix = WITHOUT_IT if n.op_type == "SequenceMap" else Unroll(n.context, n.node)
    return Diagnostic(f"there is no plugin for {n.op_type} (E13010)", fix)


@node_rule(
    "constant-condition", "tidy", "If", fix="keeps only the branch that runs", source=_ADAPTER
)
def _constant_condition(n: RuleNode) -> Diagnostic | None:
    """Its condition follows from constants and fixed shapes. ATC would parse both branches."""
    if not (both := n.context.constants.branches(n.node)):
        return None
    fix = Edit(copy_body, n.context, n.node, both[0], lambda copies: copies("", []))
    return Diagnostic("its condition is constant", fix)


@node_rule("if-attributes", "refused", "If", fix="drops the others", source=_ADAPTER)
def _if_attributes(n: RuleNode) -> Diagnostic | None:
    """It has an attribute besides its two branches."""
    if not (others := [name for name in n.attributes if name not in _BRANCHES]):
        return None
    what = f"the parser takes the two branches only, but it has {others}"
    return Diagnostic(what, n.edit(**dict.fromkeys(others)))


def _branches(context: RuleContext) -> Iterator[ir.Graph]:
    return (body for node in context.standard("If") for body in subgraphs(node))


@model_rule(
    "nested-if", "refused", fix="adds an Identity to the outer branch", source=_ADAPTER, likely=True
)
def _nested_ifs(context: RuleContext) -> Iterator[Diagnostic]:
    """An If inside a branch reads a value from outside that branch, which the branch itself does
    not read. The parser loses it.
    """
    for middle in _branches(context):
        passed = {x for node in middle for x in node.inputs}
        for node in (each for each in middle if each.op_type == "If"):
            bodies = subgraphs(node)
            reads = (x for body in bodies for inner in body for x in inner.inputs if x)
            lost = [x for x in reads if x not in passed and x.graph not in (middle, *bodies)]
            if lost:
                what = f"'{lost[0].name}' comes from two graphs further out, and is lost"
                yield Diagnostic(what, Edit(_relay, node, lost), node)


def _relay(rewriter: Rewriter, node: ir.Node, values: list[ir.Value]) -> None:
    """Lets the branches of an If read these values from an Identity just before it."""
    copies = {value: ir.node("Identity", [value]) for value in dict.fromkeys(values)}
    rewriter.name(label(node), copies.values())
    node.prepend(copies.values())
    for inner in (each for body in subgraphs(node) for each in body):
        for index, value in enumerate(inner.inputs):
            if value in copies:
                inner.replace_input_with(index, copies[value].outputs[0])


@model_rule(
    "omitted-input-in-branch",
    "refused",
    fix="gives it a neutral input",
    source=_ADAPTER,
    likely=True,
)
def _omitted_inputs(context: RuleContext) -> Iterator[Diagnostic]:
    """A node in a branch omits an input by an empty name. The parser looks for that name outside."""
    for node in (each for body in _branches(context) for each in body if None in each.inputs):
        if node.op_type == "Loop":  # It has no plugin, and unrolling does away with its inputs.
            continue
        fix: Rewrite = Unfixable("export the model without the If")
        if node.inputs[-1] is None and not definition_of(node):
            fix = SetInputs(node, given_inputs(node))
        elif not node.domain and standard_schema(node.op_type, context.opset):
            fix = RuleNode(node, context).rewrite(_with_neutral_inputs)
        yield Diagnostic("the parser takes its omitted input for an outer value", fix, node)


def _with_neutral_inputs(g: Builder, n: RuleDraft) -> Results:
    for formal in n.schema.inputs[: len(n.inputs)]:
        if not n.input(formal.name):
            n.set_input(formal.name, _neutral(g, n, formal.name))
    return n.emit()


def _neutral(g: Builder, n: RuleDraft, name: str) -> Value:
    dtype = n.x.dtype
    match n.op_type, name:
        case "Resize", _:
            return g.constant(np.zeros(0, np.float32))
        case "Clip", "min":
            return g.constant(dtype.min, dtype)
        case "Pad", "constant_value":
            return g.constant(0, dtype)
        case "Slice", "axes":
            return g.constant(np.arange(*static(n.operand(1).size)), n.operand(1).dtype)
        case (("LSTM" | "GRU" | "RNN"), _):
            return neutral_input(g, n, name)
    raise CannotRewrite(f"ortops knows no neutral '{name}'; export the model without the If")
