"""Rules on which nodes the parser has a plugin for."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
from onnx_ir import DataType

from ortops.cann import plugins
from ortops.cann.anchors import Anchored
from ortops.cann.context import RuleContext
from ortops.cann.folding import Fold
from ortops.cann.node import OldOpset, RuleDraft, RuleNode, is_unparsed
from ortops.cann.plugins import FIRST_OPSET, format_runs, is_parsed, plugin_for
from ortops.cann.releases import span
from ortops.cann.rule import KERNELS, TREE_OF_2022, model_rule, node_rule
from ortops.cann.rules.dialect import Lower
from ortops.cann.rules.quantised import Stage, anchors_for
from ortops.cann.rules.recurrent import unrolled
from ortops.definition import Builder, Value
from ortops.definition.schemas import standard_schema
from ortops.model.graph import definition_of, input_of, is_standard, label, opset_of
from ortops.rewrite.contrib import is_contrib, spelt_out
from ortops.rewrite.draft import Results
from ortops.rewrite.opsets.formulas.table import FORMULAS
from ortops.rewrite.patterns import Diagnostic, Rewrite, Unfixable

_REGISTRATIONS = "the registrations in `ops-math`, `ops-nn` and `ops-cv`; msit's table"
_PRE_CHECK = "`ge`, `pre_checker.cc`"
_FEW_BITS = "only its weights are quantised"
_WITH_OWN_RULE = ("Loop", "Scan", "SequenceMap")


@node_rule(
    "opset",
    "refused",
    is_unparsed,
    fix="converts the model to an opset that has one",
    source=_REGISTRATIONS,
)
def _opset(n: RuleNode) -> Diagnostic | None:
    """A standard operator has a plugin, but not at the model's opset. None has one after opset 18,
    or after 15 up to CANN 7.0, and few have one before opset 8.
    """
    if n.op_type not in plugins.STANDARD or not is_standard(n.node):
        return None
    if not FIRST_OPSET <= n.opset <= n.last_opset:
        what = f"the model imports opset {n.opset}, but ATC reads {FIRST_OPSET} to {n.last_opset}"
        versions: Collection[int] = range(FIRST_OPSET, n.last_opset + 1)
    elif n.op_type.startswith("ReduceL"):
        return None  # These have a rule of their own.
    else:
        versions = plugin_for("", n.op_type)[""]
        what = f"the parser has it at opset {format_runs(versions)}, but not at {n.opset}"
    fix = Unfixable("export the model at such an opset")
    return Diagnostic(f"{what} (E13010)", fix, opsets=versions)


def _is_unknown(n: RuleNode) -> bool:
    has_own_rule = n.is_dialect or n.op_type in (*plugins.INFERENCE_ENGINE, *_WITH_OWN_RULE)
    return is_unparsed(n) and not (has_own_rule or plugin_for(n.domain, n.op_type))


@node_rule(
    "no-plugin", "refused", _is_unknown, fix="writes it with other operators", source=_PRE_CHECK
)
def _no_plugin(n: RuleNode) -> Diagnostic:
    """ATC knows no such operator, at any opset. That is so for the domains `com.microsoft` and
    `ai.onnx.ml`, and for standard operators such as Gelu, RNN and QuantizeLinear.
    [Files from others](other-files.md) lists those that `fix` can write.
    """
    fix: Rewrite = Unfixable("export the model without it, or write a plugin for it")
    formula, stage = _FORMULAS.get(n.op_type) or FORMULAS.get(n.op_type), None
    if counterpart := plugins.COUNTERPARTS.get((n.domain, n.op_type)):
        fix = Unfixable(
            f"export it as {counterpart}, which does its job on the chip; "
            f"`ortops ops {counterpart}` says what that takes"
        )
    elif _has_infinite_scale(n):
        fix = Unfixable(
            "its scale is infinite, as behind a mask of minus infinity, so it gives NaN; quantise "
            "again, with only Conv, Gemm and MatMul as `op_types_to_quantize`"
        )
    elif is_contrib(n):
        fix, stage = n.rewrite(_contrib), Stage.SPELL_OUT
    elif n.op_type in ("DequantizeLinear", "QuantizeLinear") and not n.domain and n.is_folded:
        fix = Fold(n.context, n.node)
    elif formula and not n.domain and standard_schema(n.op_type, n.opset):
        fix = n.rewrite(formula)
    name = f"{n.domain}::{n.op_type}".removeprefix("::")
    floats = {label(n.untracked): _FEW_BITS} if n.op_type == "MatMulNBits" else {}
    if ((anchors := anchors_for(n)) or floats) and not isinstance(fix, Unfixable):
        fix = Anchored(fix, anchors, floats)
    return Diagnostic(f"there is no plugin for {name} (E13010)", fix, stage=stage)


def _has_infinite_scale(n: RuleNode) -> bool:
    if n.op_type not in ("DequantizeLinear", "QuantizeLinear"):
        return False
    scale = n.context.constants.of(input_of(n.untracked, 1))
    return scale is not None and bool(np.isinf(scale.astype(np.float64)).any())


def _contrib(g: Builder, n: RuleDraft) -> Results:
    if n.op_type.startswith("Q") and n.opset < 13:
        raise OldOpset("below opset 13, DequantizeLinear has no scales by channel")
    return spelt_out(g, n)


def _dynamic_quantiser(g: Builder, n: RuleDraft) -> Results:
    # As ONNX Runtime's kernel, which unlike the standard's formula takes a tensor of zeros.
    low = g.Min(g.ReduceMin(n.x, keepdims=0), 0.0)
    span = g.Max(g.ReduceMax(n.x, keepdims=0), 0.0) - low
    scale = g.Where(span > 0.0, span / 255.0, 1.0)
    zero = g.Round(g.Clip(-low / scale, 0.0, 255.0))
    y = g.Clip(g.Round(n.x / scale) + zero, 0.0, 255.0)
    return [g.cast(y, DataType.UINT8), scale, g.cast(zero, DataType.UINT8)]


def _integer_product(g: Builder, n: RuleDraft) -> Results:
    def centred(x: Value, zero: Value | None) -> Value:
        x = g.cast(x, DataType.INT32)
        return x if zero is None else x - g.cast(zero, DataType.INT32)

    rows = n.input("a_zero_point")
    rows = g.Unsqueeze(rows, axes=[1]) if rows and rows.rank == 1 and n.rank > 1 else rows
    return centred(n.x, rows) @ centred(n.operand(1), n.input("b_zero_point"))


_FORMULAS: dict[str, Callable[[Builder, RuleDraft], Results]] = {
    "DynamicQuantizeLinear": _dynamic_quantiser,
    "MatMulInteger": _integer_product,
    "RNN": unrolled,
}


_ADDED_IN_8_0 = """Bernoulli CastLike ConcatFromSequence GridSample SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence"""


@node_rule(
    "later-plugin",
    "refused",
    f"Col2Im Unique {_ADDED_IN_8_0}",
    fix="writes Col2Im and CastLike with other operators",
    source=f"{TREE_OF_2022}; {KERNELS}; msit's table",
    likely=True,
    releases=span(last="8.3"),
)
def _later_plugin(n: RuleNode) -> Diagnostic:
    """Col2Im and Unique came with CANN 8.5, and the others with 8.0."""
    fix: Rewrite = Unfixable("use a later release, and name it with --cann")
    if n.is_dialect or n.op_type in FORMULAS:
        fix = Lower(n) if n.is_dialect else n.rewrite(FORMULAS[n.op_type])
    releases = span(last="7.0") if n.op_type in _ADDED_IN_8_0.split() else ()
    return Diagnostic(f"there is no plugin for {n.op_type} yet (E13010)", fix, releases=releases)


@model_rule("invalid-node", "refused", source="the ONNX standard, and `ortops ops`")
def _invalid(context: RuleContext) -> Iterator[Diagnostic]:
    """A node does not fit its inputs. That is a warning in a branch, which may never run."""
    for node, fault in context.inference.faults.items():
        if node not in context.unsupported:
            remedy = "correct the node or its inputs"
            if definition_of(node):
                remedy += f"; `ortops ops {node.op_type}` says what it takes"
            in_branch = node.graph is not context.graph and not definition_of(node)
            yield Diagnostic(fault.cause, Unfixable(remedy), node, likely=in_branch)


def _is_not_standard(n: RuleNode) -> bool:
    return n.is_dialect or not standard_schema(n.op_type, opset_of(n.node, n.opset), n.domain)


@node_rule("unchecked", "note", _is_not_standard, source="ortops")
def _unchecked(n: RuleNode) -> Diagnostic | None:
    """ATC has a plugin for the node, but ortops cannot follow its types. The nodes behind it are
    judged by their attributes alone.
    """
    if (fault := n.inference.faults.get(n.node)) and fault.unsupported:
        cause = fault.cause
    elif not n.is_dialect and is_parsed(n.domain, n.op_type, n.context.model.opset_imports):
        cause = "it has no such operator"
    else:
        return None
    what = f"ATC has it, but ortops cannot check it: {cause}"
    return Diagnostic(what, Unfixable("nothing is known against it"))
