"""Rules on reductions, whose plugins differ from release to release, and a spelling that all read.

From opset 13 on, that leaves ReduceSum with `axes`, and up to opset 17 ReduceMean. The others are
written with those, with a global pool, whose plugin supplies its own axes, or with a TopK.
"""

import functools
from collections.abc import Callable, Sequence

from onnx_ir import DataType

from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.releases import span
from ortops.cann.rule import MATH, node_rule
from ortops.definition import Builder, Dim, TensorType, Value, known
from ortops.definition.dtypes import SINGLE_OR_HALF, widened
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import CannotRewrite, static
from ortops.rewrite.patterns import Diagnostic

_TAGS = f"{MATH} at v8.5.0, v9.0.0 and v9.1.0"
_EITHER_WAY = "ReduceMax ReduceMin ReduceProd ReduceLogSum ReduceLogSumExp"
_LOGARITHMS = ("ReduceLogSum", "ReduceLogSumExp")
_rule_at_tags = functools.partial(
    node_rule,
    source=_TAGS,
    likely=True,
    confidence="likely to be in the releases; certain at their tags",
)


def _over_nothing(g: Builder, n: RuleDraft) -> Value:
    return g.Log(n.x) if n.op_type == "ReduceLogSum" else g.Identity(n.x)


def _over_all(g: Builder, n: RuleDraft) -> Results:
    return n.emit(n.x, axes=None, noop_with_empty_axes=None)


def _without_axes(g: Builder, n: RuleDraft) -> Results:
    takes_all = n.op_type == "ReduceMean" or (n.version < 18 and n.op_type != "ReduceLogSumExp")
    return _over_all(g, n) if takes_all else _over_nothing(g, n)


@_rule_at_tags(
    "reduce-axes",
    "misread",
    f"ReduceMean {_EITHER_WAY}",
    fix="converts the model to opset 17, or writes it with a global pool, TopK, ReduceSum or Mul",
    releases=span(last="9.1"),
    computes=_without_axes,
)
def _ignored_axes(n: RuleNode) -> Diagnostic | None:
    """Its `axes` are ignored. CANN up to 9.0 ignores the input of opset 18, and 9.1 does for
    ReduceMean. For the others, 9.1 ignores the attribute of opsets 13 to 17.
    """
    if n.op_type == "ReduceMean":
        if not (n.input("axes") or n["noop_with_empty_axes"]):
            return None
        what = "its axes are ignored, and it takes the mean of all elements"
        return Diagnostic(what, n.rewrite(safe_reduction), easier_at=17)
    if n.version <= 12 or (axes := listed_axes(n)) == []:
        return None
    if n.version >= 18:
        what = "its axes are ignored, and it reduces nothing"
        return Diagnostic(what, n.rewrite(safe_reduction), easier_at=17, releases=span(last="9.0"))
    if len(axes or ()) == n.x.rank and n.op_type not in _LOGARITHMS:
        return None
    what = f"its axes are ignored, and it reduces {'nothing' if 'Exp' in n.op_type else 'all'}"
    return Diagnostic(what, n.rewrite(safe_reduction), releases=span("9.1", "9.1"))


@_rule_at_tags(
    "reduce-all",
    "misread",
    f"ReduceSum {_EITHER_WAY}",
    fix="lists the axes",
    releases=span(last="9.1"),
    computes=_over_nothing,
)
def _no_axes(n: RuleNode) -> Diagnostic | None:
    """It lists no axes. CANN up to 9.0 then reduces nothing, and a ReduceSum with
    `noop_with_empty_axes` lacks an input there. In 9.1, only Max, Min and Prod are sure to work.
    """
    if listed_axes(n) != [] or (n.x.rank == 0 and not n["noop_with_empty_axes"]):
        return None
    what = "without axes, it reduces nothing or is refused"
    if n["noop_with_empty_axes"]:
        what = "noop_with_empty_axes is not supported"
    releases = () if "Sum" in n.op_type else span(last="9.0")
    return Diagnostic(what, n.rewrite(safe_reduction), easier_at=17, releases=releases)


@_rule_at_tags(
    "reduce-keepdims",
    "misread",
    "ReduceSumSquare",
    fix="writes `keepdims`",
    releases=span("8.0", "9.1"),
    computes={"keepdims": 0},
)
def _keepdims(n: RuleNode) -> Diagnostic | None:
    """It has no `keepdims`. The reduced axes are then dropped, which ONNX keeps."""
    if n.has("keepdims"):
        return None
    return Diagnostic("without keepdims, the reduced axes are dropped", n.edit(keepdims=1))


@node_rule(
    "reduce-norm-opset",
    "refused",
    "ReduceL1 ReduceL2",
    fix="converts the model to opset 17, or writes it with ReduceSum",
    source=f"{MATH}; msit's table",
    likely=True,
)
def _norms(n: RuleNode) -> Diagnostic | None:
    """At opset 18 these have no public plugin, and their GE operator has no input for `axes`."""
    if n.version != 18:
        return None
    return Diagnostic("the parser has it up to opset 17 only", n.rewrite(_summed), easier_at=17)


@node_rule(
    "reduce-square-axes",
    "misread",
    "ReduceSumSquare",
    fix="converts the model to opset 17, or writes it with ReduceSum",
    source=f"{_TAGS}; the operator's prototype in CANN 8.1",
    likely=True,
    computes=_over_all,
)
def _squares(n: RuleNode) -> Diagnostic | None:
    """It has an `axes` input or `noop_with_empty_axes`, which GE's operator lacks."""
    if not (n.input("axes") or n["noop_with_empty_axes"]):
        return None
    return Diagnostic("GE's operator has no input for axes", n.rewrite(_summed), easier_at=17)


@node_rule(
    "reduce-square-all",
    "refused",
    "ReduceSumSquare",
    fix="writes it with ReduceSum",
    source="`ops-nn`, `square_sum_v1_infershape.cpp` at v8.5.0, v9.0.0 and v9.1.0",
    likely=True,
    releases=span("8.0", "9.1"),
)
def _all_squares(n: RuleNode) -> Diagnostic | None:
    """It lists no axes."""
    if listed_axes(n) != [] or n["noop_with_empty_axes"]:
        return None
    return Diagnostic("GE's operator needs its axes listed", n.rewrite(_summed))


def _summed(g: Builder, n: RuleDraft) -> Results:
    rooted = n.op_type == "ReduceL2"
    x = g.cast(n.x, DataType.DOUBLE if rooted and n.x.dtype.is_integer() else widened(n.x.dtype))
    terms = g.Abs(x) if n.op_type == "ReduceL1" else x * x
    settings = {name: n[name] for name in ("keepdims", "noop_with_empty_axes")}
    total = g.ReduceSum(terms, axes=n.input("axes"), **settings)
    return g.cast(g.Sqrt(total) if rooted else total, n.x.dtype)


def listed_axes(n: RuleNode) -> list[int] | None:
    """The axes that the node names, if any. None if only the run can tell."""
    if (given := n.input("axes")) is None or given.size == 0:
        return list(n["axes"] or ())
    array = n.array("axes")
    return None if array is None else list(array.ravel().tolist())


def safe_reduction(g: Builder, n: RuleDraft) -> Value:
    """The node's result, by operators that all releases read alike."""
    x, axes, keep = n.x, listed_axes(n), bool(n["keepdims"])
    if axes is None and n.op_type in ("ReduceMean", "ReduceLogSum"):
        return _by_sum(g, n, x, n.operand(1), keep)
    if axes is None:
        raise CannotRewrite("its axes are computed in the run")
    if axes:
        return _reduced(g, n, x, axes, keep)
    if n["noop_with_empty_axes"] or x.rank == 0:
        return _over_nothing(g, n)
    if x.shape is not None:
        return _reduced(g, n, x, list(range(n.rank)), keep)
    y = _reduced(g, n, _shaped(g, g.Reshape(x, [-1]), [x.size]), [0], keep=False)
    return g.Reshape(y, g.Shape(x) * 0 + 1) if keep else y


def _reduced(g: Builder, n: RuleDraft, x: Value, axes: list[int], keep: bool) -> Value:
    if x.shape is not None:
        axes = sorted({axis % len(x.shape) for axis in axes})
    is_whole = len(axes) == x.rank and n.op_type not in _LOGARITHMS
    if n.version <= (17 if is_whole else 12) or n.op_type == "ReduceSum":
        if n.place("axes") is None:
            return n.emit(x, axes=axes, keepdims=int(keep))[0]
        return n.emit(x, n.constant(axes, DataType.INT64), keepdims=int(keep))[0]
    match n.op_type:
        case "ReduceMax" | "ReduceMin":
            return _extreme(g, n, x, axes, keep, largest=n.op_type == "ReduceMax")
        case "ReduceMean" if x.shape is not None and x.dtype in SINGLE_OR_HALF:
            return _pooled(g, n, g.GlobalAveragePool, x, axes, keep)
        case "ReduceProd":
            return _product(g, x, axes, keep)
        case "ReduceLogSumExp":
            return _log_sum_exp(g, n, x, axes, keep)
    return _by_sum(g, n, x, axes, keep)


def _by_sum(g: Builder, n: RuleDraft, x: Value, axes: list[int] | Value, keep: bool) -> Value:
    is_mean = n.op_type == "ReduceMean"
    wide = g.cast(x, widened(x.dtype) if x.dtype.is_floating_point() else DataType.DOUBLE)
    skips = n["noop_with_empty_axes"] if isinstance(axes, Value) else None
    total = g.ReduceSum(wide, axes=axes, keepdims=int(keep), noop_with_empty_axes=skips or None)
    if not is_mean:
        return g.cast(g.Log(total), x.dtype)
    count = g.Size(wide) / g.Max(g.Size(total), 1)
    return g.cast(total / g.cast(count, total.dtype), x.dtype)


def _extreme(
    g: Builder, n: RuleDraft, x: Value, axes: list[int], keep: bool, *, largest: bool
) -> Value:
    if x.shape is not None and any(x.extent(axis) == 0 for axis in axes):
        raise CannotRewrite("it compares no elements")
    y = g.cast(x, DataType.FLOAT) if x.dtype.bitwidth == 8 else x
    if x.shape is not None and y.dtype in SINGLE_OR_HALF:
        pool = functools.partial(_max_pool, g) if x.dtype in SINGLE_OR_HALF else g.GlobalMaxPool
        y = _pooled(g, n, pool, y if largest else _shaped(g, -y, x.shape), axes, keep)
        return g.cast(y if largest else -y, x.dtype)
    for axis in axes:
        settings = {"axis": axis, "largest": int(largest), "results": [y.dtype, DataType.INT64]}
        y, _ = g.several("TopK", 2, y, [1], **settings)
    return g.cast(y if keep else g.Squeeze(y, axes=axes), x.dtype)


def _max_pool(g: Builder, x: Value) -> Value:
    """ONNX Runtime's gives the lowest float32 for -inf.

    Pooled in halves and doubled, that is -inf again, but a tiny number has lost its last bit.
    """
    y, doubled = g.GlobalMaxPool(x), g.GlobalMaxPool(x * 0.5) * 2.0
    return g.Where(doubled + 1.0 < y, doubled, y)


def _pooled(
    g: Builder, n: RuleDraft, pool: Callable[[Value], Value], x: Value, axes: list[int], keep: bool
) -> Value:
    """The kept axes become the batch, as ONNX Runtime's pools take no other axis that is empty."""
    shape = list(x.shape or ())
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if (kept, axes) == ([0, 1], [2, 3]):
        y = pool(x)
        return y if keep else g.Squeeze(y, axes=axes)
    y = x if kept + axes == sorted(kept + axes) else g.Transpose(x, perm=kept + axes)
    y = pool(g.Unsqueeze(g.Flatten(y, axis=len(kept)), axes=[1, 3]))
    result = [
        1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis in kept
    ]
    if len(kept) < 2:
        return g.Reshape(y, [1 if size == 1 else -1 for size in result])
    return g.Reshape(y, result, allowzero=1 if n.version >= 14 and not known(*result) else None)


def _product(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    """A product in Muls. The two halves of an axis are multiplied, until one element is left."""
    y = g.cast(x, widened(x.dtype))
    for axis, count in zip(axes, static(*map(x.extent, axes)), strict=True):
        spares = []
        while count > 1:
            half = count // 2
            if count % 2:
                spares.append(g.Slice(y, [count - 1], [count], [axis]))
            y = g.Slice(y, [0], [half], [axis]) * g.Slice(y, [half], [2 * half], [axis])
            count = half
        if not count:
            raise CannotRewrite("it multiplies no elements")
        y = functools.reduce(g.Mul, spares, y)
    return g.cast(g.Identity(y) if keep else g.Squeeze(y, axes=axes), x.dtype)


def _log_sum_exp(g: Builder, n: RuleDraft, x: Value, axes: list[int], keep: bool) -> Value:
    if not x.dtype.is_floating_point():
        raise CannotRewrite("it takes the logarithm of integers; cast them to float32")
    wide = g.cast(x, widened(x.dtype))
    # An infinite maximum would leave a NaN.
    top = g.Clip(_extreme(g, n, wide, axes, True, largest=True), wide.dtype.min, wide.dtype.max)
    y = g.Log(g.ReduceSum(g.Exp(wide - top), axes=axes)) + top
    return g.cast(y if keep else g.Squeeze(y, axes=axes), x.dtype)


def _shaped(g: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    return g.adopt(x.handle, TensorType(x.dtype, shape, name=x.name))
