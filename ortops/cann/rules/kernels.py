"""The rule on nodes that neither engine of the chip takes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from onnx_ir import DataType

from ortops.cann.context import RuleContext
from ortops.cann.kernels.dynamic import FIXED_OR_GEARS
from ortops.cann.kernels.fusion import Unit
from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.rule import model_rule
from ortops.cann.rules.arithmetic import lrn_written_out
from ortops.cann.rules.recurrent import unrolled
from ortops.definition import Builder, TensorType
from ortops.definition.dtypes import SINGLE_OR_HALF, type_name
from ortops.rewrite.draft import Results
from ortops.rewrite.opsets.formulas.table import FORMULAS
from ortops.rewrite.patterns import Diagnostic, Unfixable

_SMALL_INTEGERS = (DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16)
_EXACT_IN = {
    "MaxPool": DataType.FLOAT,
    **dict.fromkeys(("Abs", "Equal", "Max", "Min", "Mod", "Neg", "Sign"), DataType.INT32),
}
_SPELT_OUT: dict[str, Callable[[Builder, RuleDraft], Results]] = {
    **{name: FORMULAS[name] for name in ("Celu", "Mish")},
    "GRU": unrolled,
    "LRN": lrn_written_out,
}


@model_rule(
    "missing-kernel",
    "refused",
    fix="casts around small integers, and writes out Celu, GRU, LRN and Mish",
    source="the kernel tables of CANN 8.1; builds for the Ascend 310 and 310B",
    confidence="certain for a dynamic shape on the 310, and for a pool in float32; else likely",
)
def _missing_kernels(context: RuleContext) -> Iterator[Diagnostic]:
    """Neither the AI Core nor the AI CPU takes the node (EZ3002): for its type, for its dynamic shape,
    or because the mode, `--keep_dtype` or the black list holds it in float32. The 950's tables are
    not public.
    """
    options, family = context.options, context.family
    for node in context.nodes:
        # Most nodes are of this kind, for which all chips after the 310 have each kernel.
        is_float = (dtype := context.main_type(node)) in SINGLE_OR_HALF
        is_usual = (
            is_float and family != "310" and not (options.may_pin or context.dynamic.reach(node))
        )
        if is_usual or not dtype or node.outputs[0] in context.constants:
            continue
        unit, engine = context.placed(node, dtype)
        if engine == "none" and node is unit.nodes[0] and context.inference.is_sound(node):
            yield _refusal(RuleNode(node, context), unit, dtype)._replace(node=node)


def _refusal(n: RuleNode, unit: Unit, dtype: DataType) -> Diagnostic:
    lack, options = f"{n.chip.soc} has no kernel of {unit.types[0]} for", n.context.options
    if n.context.engine(unit, dtype) != "none":
        remedy = "let it run in float16: use another mode, or take it out of the keep file or the black list"
        what = f"{lack} {type_name(dtype)}, in which the options hold it (EZ3002)"
        return Diagnostic(what, Unfixable(remedy), likely="Pool" not in n.op_type)
    if n.context.engine(replace(unit, static=True), dtype) != "none":
        formula = _SPELT_OUT.get(n.op_type)
        fix = n.rewrite(formula) if formula else Unfixable(FIXED_OR_GEARS)
        is_open = not (options.is_dynamic or n.context.is_static)
        what = f"{lack} a dynamic shape (EZ3002)"
        return Diagnostic(what, fix, likely=n.chip.family != "310", open=is_open)
    fix = Unfixable("export the model with float32 or int32 there")
    if dtype in _SMALL_INTEGERS and n.op_type in _EXACT_IN:
        fix = n.rewrite(_in_a_wider_type)
    return Diagnostic(f"{lack} {type_name(dtype)} (EZ3002)", fix, likely=True)


def _in_a_wider_type(g: Builder, n: RuleDraft) -> Results:
    wide, result = _EXACT_IN[n.op_type], n.result_type
    n.output_types[0] = TensorType(result if result == DataType.BOOL else wide)
    y, *others = n.emit(*(g.cast(x, wide) for x in n.inputs if x))
    return [g.cast(y, result), *others]
