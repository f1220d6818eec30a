"""The rules on nodes that miss the AI Core."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.context import RuleContext
from ortops.cann.kernels.dynamic import FIXED_OR_GEARS
from ortops.cann.kernels.engines import kernels_of
from ortops.cann.kernels.fusion import Unit
from ortops.cann.kernels.matching import Matcher, NoMatch, operand, read_only_by
from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.rule import KERNELS, model_rule
from ortops.cann.speed.integers import InInt32
from ortops.cann.speed.rule import BEV, VLA, Candidate, Respell, SpeedStage, slow_rule
from ortops.cann.speed.slices import one_place_as_concat
from ortops.definition import Builder, Value, known
from ortops.definition.dtypes import type_name
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import static
from ortops.rewrite.patterns import Diagnostic, Rewrite, Unfixable

_FEW = 512
"""So many integers are not worth two Casts."""
_ON_THE_HOST = "cut the model there, and compute that on the host"
_PRODUCTS = ("Einsum", "Gemm", "MatMul")
_ANY_NODE = (
    "a scalar Cast took 102 µs there, and the quickest kernel of the AI Core 1 µs (chip not stated)"
)


def _on_the_cpu(context: RuleContext) -> Iterator[tuple[ir.Node, Unit, DataType]]:
    """The nodes for which the tables have only a kernel of the AI CPU, each with the type that decides."""
    for node in context.nodes:
        if not (dtype := context.main_type(node)) or not context.runs(node):
            continue
        result = [context.inference.dtype(node.outputs[0])] if node.op_type == "Cast" else []
        for each in (dtype, *result):
            unit, engine = context.placed(node, each)
            if engine == "AI CPU" and node is unit.nodes[0]:
                yield node, unit, each
                break


def _cause(context: RuleContext, unit: Unit, dtype: DataType) -> tuple[str, str]:
    """Why the AI Core declines, and what would help."""
    kind = unit.types[0]
    lack = f"has no kernel of {kind}"
    if context.engine(unit, dtype) == "AI Core":
        remedy = "let it run in float16: use another mode, or take it out of the keep file"
        return f"{lack} for {type_name(dtype)}, in which the options keep it", remedy
    if context.engine(replace(unit, static=True), dtype) == "AI Core":
        return f"{lack} for a dynamic shape", FIXED_OR_GEARS
    if kind == "TopK":
        return "takes only a sorted TopK with a constant k", "sort it, and fix k"
    if not ((kernels := kernels_of(kind, context.family)) and kernels.core):
        return lack, _ON_THE_HOST
    other = "float32, which rounds" if dtype.is_floating_point() else "another type"
    return f"{lack} for {type_name(dtype)}", f"export the model with {other} there"


@model_rule(
    "ai-cpu",
    "slow",
    fix="computes int64 in int32 where the values provably fit; writes IsNaN with Equal",
    source=f"{KERNELS}; Ascend/msprof-analyze (8399c1cd)",
    measured=_ANY_NODE,
    confidence="certain; likely for int64, which a closed pass may narrow",
    weight=100,
)
def _by_the_tables(context: RuleContext) -> Iterator[Diagnostic]:
    """The AI Core has no kernel for the node: at all, for its type, for its dynamic shape, or for the
    float32 that the options keep it in. ATC warns with W11001.
    """
    found = [each for each in _on_the_cpu(context) if not _has_own_rule(each[0], each[2])]
    wide = [node for node, _, dtype in found if dtype == DataType.INT64]
    many = [node for node in wide if _size(context, node) > _FEW]
    stretch = InInt32(context, many) if many else None
    for node, unit, dtype in found:
        lack, remedy = _cause(context, unit, dtype)
        fix: Rewrite = Unfixable(remedy)
        if node.op_type == "IsNaN":
            fix = RuleNode(node, context).rewrite(lambda _, n: n.x != n.x)
        elif stretch and dtype == DataType.INT64 and _size(context, node) > _FEW:
            if obstacle := stretch.obstacle(node):
                fix = _casts_first(context, node) or Unfixable(obstacle)
            else:
                fix = stretch.change(node, is_last=node is stretch.seeds[-1])
        elif dtype == DataType.INT64:
            fix = Unfixable("on so few numbers, Casts would cost as much")
        what = f"it runs on the AI CPU, as the AI Core {lack}"
        yield Diagnostic(what, fix, node, stage=SpeedStage.INTEGERS)


def _size(context: RuleContext, node: ir.Node) -> int:
    shapes = (context.inference.shape(x) for x in (*node.inputs, *node.outputs) if x)
    return max(
        _FEW + 1 if x is None else math.prod(map(context.extents.greatest, x)) for x in shapes
    )


def _casts_first(context: RuleContext, node: ir.Node) -> Rewrite | None:
    """An Expand whose result is only cast can work in that type, whatever its values are."""
    if node.op_type != "Expand" or not (cast := read_only_by(node, "Cast")):
        return None
    dtype = context.inference.dtype(cast.outputs[0])
    if context.placed(node, dtype)[1] != "AI Core":
        return None

    def formula(g: Builder, x: Value, shape: Value) -> Value:
        return g.Expand(g.cast(x, dtype), shape)

    return Respell(context, cast, [operand(node), operand(node, 1)], formula)


def _has_own_rule(node: ir.Node, dtype: DataType) -> bool:
    is_product = node.op_type in _PRODUCTS and dtype == DataType.FLOAT
    return is_product or node.op_type == "ScatterElements"


@slow_rule(
    "float32-product",
    " ".join(_PRODUCTS),
    source=VLA,
    measured="such products took 423 ms in all, and 18 ms in float16 (310P3)",
    weight=200,
)
def _float32_product(at: Candidate) -> Diagnostic | None:
    """The options keep it in float32, which the matrix unit of the 310, 310P and 910 lacks. With four
    axes, one model took 1,633 ms, and 271 ms with batch and heads merged; another got slower so.
    """
    dtype = at.context.main_type(at.node)
    if dtype != DataType.FLOAT or at.context.placed(at.node, dtype)[1] != "AI CPU":
        return None
    remedy = (
        "let it run in float16, which rounds: use another mode, or take it out of the keep file"
    )
    return Diagnostic("it runs on the AI CPU, as the options keep it in float32", Unfixable(remedy))


@slow_rule(
    "scatter-elements",
    "ScatterElements",
    fix="writes an assignment to one place of an axis with Slice and Concat",
    source=f"{KERNELS}; {BEV}",
    measured="a model with one that sums into a grid took 1,801 ms, and 182 ms without (310P)",
    weight=200,
)
def _scatter_elements(at: Candidate) -> Diagnostic | None:
    """It runs on the AI CPU: on the 310 and 310P always, and on the others with a static shape."""
    unit, engine = at.context.placed(at.node, at.context.main_type(at.node))
    if engine != "AI CPU" and (not unit.static or at.n.chip.family == "950"):
        return None
    remedy = "if its indices are fixed, gather by the inverted table and sum; else cut the model"
    fix: Rewrite = Unfixable(remedy)
    with suppress(NoMatch):
        fix = one_place_as_concat(at)
    return Diagnostic("it runs on the AI CPU, as the AI Core has no kernel for this form", fix)


@model_rule(
    "ai-cpu-form",
    "slow",
    fix="writes such a Slice as a Gather",
    source=f"{KERNELS}; compiled models for the Ascend 310",
    measured=_ANY_NODE,
    likely=True,
    weight=100,
)
def _by_their_own_tests(context: RuleContext) -> Iterator[Diagnostic]:
    """The AI Core's kernel declines the node: a Slice backwards that is no whole reversal, a TopK with k
    below 8 on over 32,768 elements, a nearest GridSample, or on the 310 a Cast from a float to int64.
    Random numbers are drawn on the AI CPU too.
    """
    matcher = Matcher(context.inference, context.constants)
    for node in context.nodes if context.family != "950" else ():
        is_candidate = node.op_type in ("Cast", "GridSample", "Slice", "TopK") or _draws(node)
        if not is_candidate or not context.runs(node):
            continue
        try:
            found = _declined(RuleNode(node, context), matcher)
        except NoMatch:
            continue
        dtype = context.main_type(node)
        if found and (not dtype or context.placed(node, dtype)[1] == "AI Core"):
            yield Diagnostic(f"it runs on the AI CPU, as {found[0]}", found[1], node)


def _draws(node: ir.Node) -> bool:
    return node.op_type.startswith("Random") or node.op_type == "Bernoulli"


def _declined(n: RuleNode, matcher: Matcher) -> tuple[str, Rewrite] | None:
    if _draws(n.node):
        return "it draws random numbers", Unfixable("draw them on the host, and feed them")
    if n.is_dialect or n.domain:
        return None
    match n.op_type:
        case "Cast" if n.chip.family == "310" and n.x.dtype.is_floating_point():
            if n.result_type == DataType.INT64:
                return "it casts a float to int64", Unfixable("export the model with int32 there")
        case "GridSample" if n["mode"] == "nearest":
            return "its mode is nearest", Unfixable(_ON_THE_HOST)
        case "TopK":
            length, k = matcher.shape(n.node.inputs[0])[n["axis"]], n["k"]
            if known(length) and length > 32768 and (k or matcher.number(n.source("K"))) < 8:
                return "k is below 8 on so long an axis", Unfixable("ask for 8, and slice them")
        case "Slice" if n.input("steps") and not _is_forward_or_reversal(n, matcher):
            return "it steps backwards, and is no whole reversal", n.rewrite(_gathered)
    return None


def _parts(n: RuleNode) -> dict[int, slice]:
    names = "starts", "ends", "steps", "axes"
    given = [n.array(name) if n.input(name) else np.arange(n.rank) for name in names]
    columns = [each.tolist() for each in given if each is not None and each.ndim == 1]
    if len(columns) < len(names):
        raise NoMatch
    # To ONNX Runtime, the largest integer is an open end in either direction.
    return {
        axis: slice(start, None if end in (2**31 - 1, 2**63 - 1) else end, step)
        for start, end, step, axis in zip(*columns, strict=False)
    }


def _is_forward_or_reversal(n: RuleNode, matcher: Matcher) -> bool:
    if (matcher.array(n.source("steps")) > 0).all():
        return True
    shape = matcher.shape(n.node.inputs[0])
    lengths = {axis: int(shape[axis]) if known(shape[axis]) else 2**30 for axis in _parts(n)}
    wholes = ((range(lengths[axis]), part) for axis, part in _parts(n).items())
    return all(whole[part] in (whole, whole[::-1]) for whole, part in wholes)


def _gathered(g: Builder, n: RuleDraft) -> Results:
    y = n.x
    for axis, part in _parts(n).items():
        (length,) = static(n.shape[axis])
        # ONNX clamps a start before the axis to 0, where Python's slice would be empty.
        y = g.Gather(
            y, np.arange(length)[max(part.start, -length) : part.stop : part.step], axis=axis
        )
    return y


@slow_rule(
    "bool-expand",
    "Expand",
    fix="casts to int32 before it, and back after it",
    source="Huawei's case study on optimising inference",
    measured="one took 36 ms, and 0.02 ms as int32 (chip not stated)",
    weight=200,
)
def _bool_expand(at: Candidate) -> Diagnostic | None:
    """It repeats bools."""
    if at.tensor(at.node.inputs[0]).dtype != DataType.BOOL:
        return None

    def formula(g: Builder, n: RuleDraft) -> Results:
        return g.cast(g.Expand(g.cast(n.x, DataType.INT32), n.operand(1)), DataType.BOOL)

    return Diagnostic("an Expand of bool is very slow", at.n.rewrite(formula))
