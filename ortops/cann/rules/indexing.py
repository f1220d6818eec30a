"""Rules on operators that move elements, or that take or give indices."""

import math
from typing import Any

import numpy as np
from onnx_ir import DataType

from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.releases import RELEASES, Releases, shared_releases, span
from ortops.cann.rule import LIST, MATH, NN, TREE_OF_2022, WITHOUT_IT, node_rule
from ortops.definition import Builder, ceil_div, known
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import CannotRewrite, fixed, static
from ortops.rewrite.opsets.formulas.table import FORMULAS
from ortops.rewrite.patterns import Diagnostic, Diagnostics, SetInputs, Unfixable

_TAKE_INT32 = {("Cast", 0), ("Gather", 1), ("GatherElements", 1)}
_COMBINES, _WRAPS = "gathers and combines first", "adds the length of the axis"
_COMBINERS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@node_rule(
    "shape-range",
    "misread",
    "Shape",
    fix="slices the whole shape",
    source=MATH,
    computes={"start": None, "end": None},
)
def _shape(n: RuleNode) -> Diagnostic | None:
    """`start` and `end` are dropped."""
    start, end = n["start"] or 0, n["end"]
    axes = range(len(n.x.shape) if n.x.shape is not None else 2**63 - 1)
    if axes[start:end] == axes:
        return None
    return Diagnostic(
        "start and end are dropped: it gives the whole shape", n.rewrite(FORMULAS["Shape"])
    )


@node_rule("transpose-perm", "refused", "Transpose", fix="writes out `perm`", source=MATH)
def _transpose(n: RuleNode) -> Diagnostic | None:
    """It has no `perm`."""
    if n.has("perm"):
        return None

    def reversed_axes(g: Builder, n: RuleDraft) -> Results:
        return n.emit(perm=list(range(n.rank))[::-1]) if n.rank else g.Identity(n.x)

    return Diagnostic("the parser needs perm", n.rewrite(reversed_axes))


@node_rule(
    "split-count",
    "refused",
    "Split",
    fix="gives it the sizes",
    source=MATH,
    confidence="certain where the count does not divide the axis; else likely",
)
def _split(n: RuleNode) -> Diagnostic | None:
    """It has `num_outputs`. That must divide the axis, which the parser reads before it infers shapes.
    One user reports that a Split with it was refused.
    """
    if not (count := n["num_outputs"]):
        return None
    extent = n.x.extent(n["axis"])
    what = "with num_outputs, the parser needs the extent of the axis before it is inferred"
    if uneven := known(extent) and extent % count != 0:
        what = f"num_outputs = {count} does not divide the extent {extent}"

    def with_sizes(g: Builder, n: RuleDraft) -> Results:
        whole = n.x.extent(n["axis"])
        sizes = [part := ceil_div(whole, count)] * (count - 1) + [whole - part * (count - 1)]
        return n.emit(n.x, g.tensor(sizes), num_outputs=None)

    return Diagnostic(what, n.rewrite(with_sizes), likely=not uneven)


@node_rule("depthtospace-block", "refused", "DepthToSpace", fix="writes an Identity", source=MATH)
def _depth_to_space(n: RuleNode) -> Diagnostic | None:
    """`blocksize` is 1."""
    if n["blocksize"] != 1:
        return None
    return Diagnostic("the parser takes no blocksize of 1", n.rewrite(lambda g, n: g.Identity(n.x)))


@node_rule(
    "arg-last-index", "refused", "ArgMax ArgMin", fix="finds the last tie apart", source=MATH
)
def _last_index(n: RuleNode) -> Diagnostic | None:
    """`select_last_index` is 1."""
    if not n["select_last_index"]:
        return None
    return Diagnostic("the parser takes no select_last_index", n.rewrite(FORMULAS[n.op_type]))


@node_rule(
    "int32-indices",
    "misread",
    "ArgMin TopK",
    fix="casts them to int64",
    source="the operators' plugins, and TopK's prototype in CANN 8.1; users' logs",
    likely=True,
    confidence="likely to matter; certain that they are int32",
)
def _index_type(n: RuleNode) -> Diagnostic | None:
    """The indices are int32, and are an output of the model. Up to CANN 7.0, any reader but a Cast or
    a Gather may fail too. From 9.2 on, the Ascend 950 gives int64 for ArgMin.
    """
    indices = n.node.outputs[int(n.op_type == "TopK")]
    readers = {(use.node.op_type, use.idx) for use in indices.uses()}
    if indices.is_graph_output():
        what = "its indices are int32, and the program that runs the model expects int64"
        releases = span(last="9.1") if (n.op_type, n.chip.family) == ("ArgMin", "950") else ()
    elif not readers <= _TAKE_INT32:
        what = "its indices are int32, and a reader that needs int64 may fail"
        releases = span(last="7.0")
    else:
        return None

    def cast(g: Builder, n: RuleDraft) -> Results:
        *values, found = n.emit()
        return [*values, g.Cast(found, to=DataType.INT64)]

    return Diagnostic(what, n.rewrite(cast), releases=releases)


@node_rule("slice-axes", "refused", "Slice", source=TREE_OF_2022, likely=True)
def _slice_axes(n: RuleNode) -> Diagnostic | None:
    """Its `axes` do not follow from constants."""
    if not n.input("axes") or n.source("axes") in n.context.constants:
        return None
    return Diagnostic("its axes must be constants", Unfixable("export them as such"))


@node_rule(
    "trilu-diagonal",
    "refused",
    "Trilu",
    fix="drops a `k` of 0, or writes it with Where",
    source=f"{TREE_OF_2022}; a user's report",
    likely=True,
    releases=span(last="7.0"),
)
def _diagonal(n: RuleNode) -> Diagnostic | None:
    """It has the input `k`."""
    if not n.input("k"):
        return None
    is_idle = (k := n.array("k")) is not None and not k.any()
    fix = SetInputs(n.node, [0]) if is_idle else n.rewrite(FORMULAS["Trilu"])
    return Diagnostic("the parser takes no input k", fix)


@node_rule(
    "trilu-input",
    "tidy",
    "Trilu",
    fix="drops a `k` of 0, or writes it with Where",
    source=LIST,
    releases=span("8.0", "8.3"),
)
def _unknown_diagonal(n: RuleNode) -> Diagnostics:
    """It has the input `k`. Only from CANN 8.5 on is the parser known to take that."""
    return _diagonal.match(n)


@node_rule("gathernd-batch", "refused", "GatherND", fix="adds the batch's coordinates", source=NN)
def _gather_nd(n: RuleNode) -> Diagnostic | None:
    """`batch_dims` is not 0."""
    if not (batch := n["batch_dims"]):
        return None

    def unbatched(g: Builder, n: RuleDraft) -> Results:
        indices = n.operand(1)
        *outer, _ = indices.dims(*static(indices.rank))
        coordinates = [
            g.Reshape(g.Range(0, outer[axis], 1), [-1] + [1] * (len(outer) - axis))
            for axis in range(batch)
        ]
        columns = [g.Expand(each, [*outer, 1]) for each in coordinates]
        return n.emit(n.x, g.Concat(*columns, indices, axis=-1), batch_dims=None)

    return Diagnostic("the parser takes no batch_dims", n.rewrite(unbatched))


def unwrapped(g: Builder, n: RuleDraft) -> Results:
    """What the chip computes for negative indices.

    A write to a negative index is lost. What a read gives is unknown, and 0 stands for it.
    """
    indices = n.operand(1)
    negative = g.cast(indices < 0, indices.dtype)
    if n.op_type == "ScatterND":  # Those writes go to a spare row.
        lost = g.ReduceMax(negative, axes=[-1])
        spare = g.Shape(n.x, end=1) * g.cast(g.Range(0, indices.extent(-1), 1) == 0, indices.dtype)
        x = g.Concat(n.x, g.Slice(n.x, [0], [1], [0]), axis=0)
        (y,) = n.emit(x, indices * (1 - lost) + spare * lost, n.operand(2))
        return g.Slice(y, [0], [-1], [0])
    if n.op_type == "GatherND":
        negative = g.ReduceMax(negative, axes=[-1], keepdims=0)
        later = n.rank - (n["batch_dims"] or 0) - static(indices.extent(-1))[0]
    else:
        later = n.rank - 1 - n["axis"] % n.rank
    lost = g.Unsqueeze(negative, axes=list(range(-later, 0))) if later else negative
    if (dtype := n.x.dtype) == DataType.STRING:
        return None
    wide = dtype if dtype.is_floating_point() else DataType.INT64  # Where has few kernels.
    return g.cast(g.Where(lost > 0, 0, g.cast(n.emit()[0], wide)), dtype)


def releases_without_wrap(n: RuleNode) -> Releases:
    return span(last="6.3") if n.op_type == "Gather" and n.chip.family != "310" else RELEASES


@node_rule(
    "negative-index",
    "misread",
    "ScatterND GatherND Gather",
    fix=_WRAPS,
    source="the plugins in `ops-nn`; the kernels of CANN 8.1; Huawei's list of supported operators",
    confidence="certain for ScatterND; likely for the others",
    computes=unwrapped,
)
def _negative_index(n: RuleNode) -> Diagnostic | None:
    """The model gives it a negative index, which the chip does not count from the end. A write is
    lost, and a read is out of range. For Gather, that is so only on the Ascend 310, or before
    CANN 7.0. Indices that come from an input are left to `computed-index`.
    """
    if not shared_releases(releases := releases_without_wrap(n), n.releases) or n.is_folded:
        return None
    if not n.context.signs.negative(n.source("indices")):
        return None
    is_sure = n.op_type == "ScatterND" and n.source("indices") in n.context.constants
    what = "a negative index is not counted from the end"
    return Diagnostic(what, n.rewrite(with_wrapped_indices), likely=not is_sure, releases=releases)


@node_rule("negative-gather", "tidy", "Gather", fix=_WRAPS, source=LIST)
def _negative_gather(n: RuleNode) -> Diagnostic | None:
    """A constant index is negative, and the axis has a fixed size. Only from CANN 8.1 on is a Gather
    known to take that.
    """
    indices = fixed(n.operand(1)) if n.is_sound else None
    if indices is None or not (indices < 0).any() or not known(n.x.extent(n["axis"])):
        return None
    return Diagnostic("an index is negative", n.rewrite(with_wrapped_indices))


def with_wrapped_indices(g: Builder, n: RuleDraft) -> Results:
    indices, array = n.operand(1), n.array("indices")
    first, count = n["batch_dims"] or 0, indices.extent(-1) if n.op_type != "Gather" else 0
    if n.op_type == "Gather":
        lengths: Any = n.x.extent(n["axis"])
    elif known(count):
        lengths = [n.x.extent(first + axis) for axis in range(count)]
    else:
        lengths, array = g.Slice(g.Shape(n.x), [first], [first + count]), None
    if array is not None and known(*np.ravel(lengths)):
        wrapped = n.constant(array + (array < 0) * np.array(lengths), indices.dtype)
    else:
        wrapped = indices + g.cast(indices < 0, indices.dtype) * g.tensor(lengths, indices.dtype)
    return n.emit(n.x, wrapped, *n.inputs[2:])


@node_rule(
    "scatternd-reduction",
    "misread",
    "ScatterND",
    fix=_COMBINES,
    source=f"{MATH} up to v9.1.0",
    computes={"reduction": None},
)
def _scatter_nd(n: RuleNode) -> Diagnostic | None:
    """`reduction` is dropped, so updates overwrite. Only constant indices that do not repeat can be mended."""
    if (reduction := n["reduction"]) in (None, "none"):
        return None
    return Diagnostic(
        f"reduction = {reduction} is dropped: updates overwrite", n.rewrite(_combined)
    )


@node_rule(
    "scatterelements-reduction",
    "misread",
    "ScatterElements",
    fix=_COMBINES,
    source="the operator's plugin at v8.5.0 and v9.0.0",
    releases=span(last="9.0"),
    computes={"reduction": None},
)
def _scatter_elements(n: RuleNode) -> Diagnostics:
    """`reduction` is dropped, so updates overwrite. Only constant indices that do not repeat can be mended."""
    return _scatter_nd.match(n)


def _combined(g: Builder, n: RuleDraft) -> Results:
    indices, by_rows = n.array("indices"), n.op_type == "ScatterND"
    if n["reduction"] not in _COMBINERS:
        raise CannotRewrite(f"ortops knows only the reductions {', '.join(_COMBINERS)}")
    if indices is None:
        raise CannotRewrite("its indices are computed in the run, and may repeat")
    if (indices < 0).any():
        extents = n.shape[: indices.shape[-1]] if by_rows else [n.x.extent(n["axis"])]
        indices = indices % static(*extents)
    if by_rows:
        rows = indices.reshape(math.prod(indices.shape[:-1]), -1)
        repeats, old = len(np.unique(rows, axis=0)) < len(rows), g.GatherND(n.x, n.operand(1))
    else:
        repeats = not np.diff(np.sort(indices, n["axis"]), axis=n["axis"]).all()
        old = g.GatherElements(n.x, n.operand(1), axis=n["axis"])
    if repeats:
        raise CannotRewrite("its indices repeat")
    updates = getattr(g, _COMBINERS[n["reduction"]])(old, n.operand(2))
    return n.emit(n.x, n.operand(1), updates, reduction=None)


def _wrapped_around(g: Builder, n: RuleDraft) -> Results:
    indices, depth = (g.cast(n.operand(index), DataType.INT64) for index in (0, 1))
    return n.emit(g.Mod(indices, g.Reshape(depth, [])), depth, n.operand(2))


@node_rule(
    "onehot-range",
    "misread",
    "OneHot",
    fix="compares with a range instead",
    source=MATH,
    computes=_wrapped_around,
)
def _one_hot(n: RuleNode) -> Diagnostic | None:
    """An index outside [-depth, depth) wraps around, where it should give a row that is all off.
    This is a warning if only the run can tell.
    """
    indices, depth = n.array("indices"), n.array("depth")
    sure = indices is not None and depth is not None
    if depth is not None and depth.size == 1:
        count = int(depth.item())
        if indices is not None and ((np.trunc(indices) >= -count) & (indices < count)).all():
            return None
        maker = n.node.inputs[0].producer() if n.node.inputs[0] else None
        if maker and maker.op_type in ("ArgMax", "ArgMin"):
            searched = RuleNode(maker, n.context)
            if known(extent := searched.x.extent(searched["axis"])) and extent <= count:
                return None

    def compared(g: Builder, n: RuleDraft) -> Results:
        size = g.Reshape(g.cast(n.operand(1), DataType.INT64), [])
        wanted, axis = g.cast(n.x, DataType.INT64), n["axis"]
        wanted = g.Unsqueeze(g.Where(wanted < 0, wanted + size, wanted), axes=[axis])
        later = -1 - axis if axis < 0 else n.rank - axis
        places = g.Reshape(g.Range(0, size, 1), [-1] + [1] * later)
        return g.Gather(n.operand(2), g.cast(wanted == places, DataType.INT64))

    what = "an index outside [-depth, depth) wraps around, and does not give a row that is all off"
    return Diagnostic(what, n.rewrite(compared), likely=not sure)


def _of_single_elements(g: Builder, n: RuleDraft) -> Results:
    y, *others = n.emit(axis=None)
    return [y, *(x * 0 for x in others[:1]), *others[1:]]


@node_rule("unique-axis", "misread", "Unique", source=NN, computes=_of_single_elements)
def _unique(n: RuleNode) -> Diagnostic | None:
    """`axis` is dropped, and the output `indices` is all zeros."""
    if n.gives(1):
        return Diagnostic("its indices are all zeros", Unfixable("export the model without them"))
    if n.has("axis") and n.x.rank != 1:
        return Diagnostic("axis is dropped: it works on single elements", WITHOUT_IT)
    return None
