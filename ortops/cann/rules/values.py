"""Rules on what the chip gets wrong only for some values. A run finds those, and `check` does not."""

import functools
import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.chips import SATURATING, Family
from ortops.cann.context import RuleContext
from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.rule import KERNELS, TREE_OF_2022, model_rule, node_rule
from ortops.cann.rules.arithmetic import (
    by_a_vector,
    clip_to_maximum,
    clip_to_minimum,
    floored_quotient,
    is_muls,
    quotient_in_doubles,
    times_reciprocal,
    to_int32,
)
from ortops.cann.rules.indexing import releases_without_wrap, unwrapped, with_wrapped_indices
from ortops.definition import Builder, TensorType
from ortops.definition.dtypes import SINGLE_OR_HALF
from ortops.model.graph import label, upstream
from ortops.rewrite.draft import Results
from ortops.rewrite.patterns import Diagnostic, Unfixable

_AFTER_310: tuple[Family, ...] = ("310P", "310B", "910", "910B", "A3")
_THROUGH_FLOAT32: dict[str, tuple[Family, ...]] = {
    "Div": ("310", *_AFTER_310, "950"),
    "Less": ("310P", "910"),
    "Mod": _AFTER_310,
    "Where": ("310", *_AFTER_310),
}
_OVERFLOWING = ("Cosh", "Div", "Exp", "Log", "Pow", "Reciprocal", "Sinh")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_misread_values = functools.partial(node_rule, effect="misread", by_values=True)


def _in_float32(g: Builder, n: RuleDraft) -> Results:
    if n.op_type == "Div":
        return floored_quotient(g, n)
    a, b = (g.cast(n.operand(at), DataType.FLOAT) for at in (len(n.inputs) - 2, len(n.inputs) - 1))
    if n.op_type == "Less":
        return a < b
    if n.op_type == "Where":
        return to_int32(g, g.Where(n.x, a, b))
    return to_int32(g, a - g.Sign(a / b) * g.Floor(g.Abs(a / b)) * b)


def _without_float32(g: Builder, n: RuleDraft) -> Results:
    if n.op_type == "Div":
        return quotient_in_doubles(g, n)
    if n.op_type == "Less":
        return g.Greater(n.operand(1), n.x)
    n.output_types[0] = TensorType(DataType.INT64)
    wide = (x if x.dtype == DataType.BOOL else g.cast(x, DataType.INT64) for x in n.inputs if x)
    return g.cast(n.emit(*wide)[0], DataType.INT32)


@_misread_values(
    "large-int32",
    operators=" ".join(_THROUGH_FLOAT32),
    fix="computes it in a wider type, or writes Greater",
    source=KERNELS,
    computes=_in_float32,
)
def _large_int32(n: RuleNode) -> Diagnostic | None:
    """int32 passes through float32, which rounds numbers above 2^24. Less does so on the 310P and 910,
    Mod on all chips but the 310 and 950, and Where on all but the 950.
    """
    chips = _THROUGH_FLOAT32[n.op_type]
    if n.operand(1).dtype != DataType.INT32 or n.chip.family not in chips or n.is_folded:
        return None
    what = "int32 passes through float32, which rounds numbers above 2^24"
    return Diagnostic(what, n.rewrite(_without_float32))


def _in_int32(g: Builder, n: RuleDraft) -> Results:
    x = n.x if n.op_type == "Cast" else n.emit()[0]
    narrow = g.cast(x, DataType.INT32) if x.dtype == DataType.INT64 else to_int32(g, x)
    return g.cast(narrow, n.result_type)


def _without_int32(g: Builder, n: RuleDraft) -> Results:
    if n.op_type == "Cast":
        return g.cast(g.cast(n.x, DataType.DOUBLE), n.result_type)
    return g.Where(g.Abs(n.x) < 2.0**23, n.emit()[0], n.x)


@_misread_values(
    "beyond-int32",
    operators="Cast Floor Round",
    fix="casts through float64, or passes on what is whole already",
    source=KERNELS,
    confidence="certain for Cast; likely for the others",
    computes=_in_int32,
)
def _beyond_int32(n: RuleNode) -> Diagnostic | None:
    """A number passes through int32, and is lost from 2^31 on: in a Cast between int64 and float32 on
    the 310P, and in Floor and Round of float32 on the 310P and 910.
    """
    types = {n.inference.dtype(each) for each in (*n.node.inputs, *n.node.outputs)}
    if n.op_type == "Cast":
        applies = n.chip.family == "310P" and types == {DataType.INT64, DataType.FLOAT}
    else:
        applies = n.chip.family in ("310P", "910") and types == {DataType.FLOAT}
    if not applies or n.is_folded:
        return None
    return Diagnostic("it passes through int32, which ends at 2^31", n.rewrite(_without_int32))


@_misread_values(
    "computed-index",
    operators="ScatterND GatherND Gather",
    fix="adds the length of the axis",
    source="as for `negative-index`",
    likely=True,
    computes=unwrapped,
)
def _computed_index(n: RuleNode) -> Diagnostic | None:
    """An index that is computed in the run turns out negative. A write is lost, and 0 is simulated
    for what a read gives.
    """
    indices, signs = n.source("indices"), n.context.signs
    if indices in n.context.constants or signs.nonnegative(indices):
        return None
    if signs.negative(indices) and not n.is_folded:  # `negative-index` has found it.
        return None
    what, fix = "a negative index is not counted from the end", n.rewrite(with_wrapped_indices)
    return Diagnostic(what, fix, releases=releases_without_wrap(n))


@_misread_values(
    "computed-bounds",
    operators="Clip",
    fix="writes Max and Min",
    source=KERNELS,
    computes=clip_to_minimum,
)
def _computed_bounds(n: RuleNode) -> Diagnostic | None:
    """A `min` that is computed in the run turns out above `max`. The chip gives `min`, but for the 950."""
    if n.chip.family == "950" or not (n.input("min") and n.input("max")):
        return None
    if all(x in n.context.constants for x in n.node.inputs[1:]):
        return None
    return Diagnostic("where min is above max, it gives min", n.rewrite(clip_to_maximum))


def _saturated(g: Builder, n: RuleDraft) -> Results:
    return g.Clip(n.emit()[0], float(DataType.FLOAT.min), float(DataType.FLOAT.max))


@model_rule(
    "guarded-infinity",
    "misread",
    source="Huawei's case study of a Zipformer on an Ascend 310P with CANN 8.0.RC3",
    likely=True,
    by_values=True,
    computes=_saturated,
)
def _guarded_infinity(context: RuleContext) -> Iterator[Diagnostic]:
    """A result such as an Exp's is infinite, and a later node tests for that. The 310, 310P, 310B and
    910 give the largest finite number even in float32, so the test fails.
    """
    guarded: dict[ir.Node, ir.Node] = {}
    for test in context.standard("IsInf", *_COMPARISONS):
        constants = (
            context.constants.of(x)
            for x in test.inputs
            if context.inference.dtype(x).is_floating_point()
        )
        if test.op_type == "IsInf" or any(x is not None and np.isinf(x).any() for x in constants):
            before = upstream(filter(None, test.inputs), lambda x: x.producer() in guarded)
            guarded.update(dict.fromkeys(before, test))
    for node, test in guarded.items() if context.family in SATURATING else ():
        y = node.outputs[0]
        is_float = context.inference.dtype(y) in SINGLE_OR_HALF and y not in context.constants
        if node.op_type in _OVERFLOWING and not node.domain and is_float:
            what = (
                f"its infinity becomes the largest finite number, and '{label(test)}' never sees it"
            )
            remedy = "test its input against a finite limit, or clip that first"
            yield Diagnostic(what, Unfixable(remedy), node)


@_misread_values(
    "rounded-reciprocal",
    operators="Div",
    fix="gives the divisor several elements",
    source="as for `div-reciprocal`",
    computes=times_reciprocal,
)
def _rounded_reciprocal(n: RuleNode) -> Diagnostic | None:
    """It divides by a float32 constant of one element. The chip multiplies by the rounded reciprocal."""
    what = "it multiplies by the rounded reciprocal of its divisor"
    return Diagnostic(what, n.rewrite(by_a_vector)) if is_muls(n) else None


def _by_tanh(g: Builder, n: RuleDraft) -> Results:
    x = n.x * math.sqrt(2)
    return g.Tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))


@model_rule(
    "gelu-tanh",
    "misread",
    fix="negates around the Erf, so that it is not fused",
    source=f"{TREE_OF_2022}; {KERNELS}",
    likely=True,
    by_values=True,
    computes=_by_tanh,
)
def _gelu(context: RuleContext) -> Iterator[Diagnostic]:
    """A Gelu that is spelt with Erf is fused, and computed with Tanh. That is off by up to 0.00047. The
    950 has an exact one.
    """
    family, functions = context.family, list(context.standard("Erf"))
    if family == "950" or not functions:
        return
    for node in (each for each in functions if context.units[each].types == ("Gelu",)):
        fix = RuleNode(node, context).rewrite(lambda g, n: -n.emit(-n.x)[0])
        yield Diagnostic("its Gelu is computed with Tanh", fix, node)


def _by_raw_moments(g: Builder, n: RuleDraft) -> Results:
    axes, column = list(range(2, n.rank)), [-1, *[1] * (n.rank - 2)]
    mean = g.ReduceMean(n.x, axes=axes)
    variance = g.ReduceMean(n.x * n.x, axes=axes) - mean * mean
    if n.chip.family in ("310B", "910B", "A3"):
        variance = g.Relu(variance)
    scale, bias = (g.Reshape(n.operand(at), column) for at in (1, 2))
    return (n.x - mean) / g.Sqrt(variance + n["epsilon"]) * scale + bias


@_misread_values(
    "instancenorm-variance",
    operators="InstanceNormalization",
    fix="subtracts the mean first",
    source=f"{TREE_OF_2022}; {KERNELS}",
    likely=True,
    computes=_by_raw_moments,
)
def _variance(n: RuleNode) -> Diagnostic | None:
    """The variance is the mean of the squares less the squared mean, in float32, but on the 310. That
    cancels where the mean is far larger than the spread.
    """
    if n.chip.family == "310":
        return None
    fix = n.rewrite(lambda g, n: n.emit(n.x - g.GlobalAveragePool(n.x), *n.inputs[1:]))
    return Diagnostic("its variance cancels, as it is computed from the mean of the squares", fix)
