"""Rules on pools."""

import functools
import math

import numpy as np

from ortops.cann.formulas.padding import by_concat, constant_pads, spatially_padded
from ortops.cann.kernels.ge_types import is_large_pool
from ortops.cann.kernels.matching import read_only_by
from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.releases import span
from ortops.cann.rule import KERNELS, LIST, NN, TREE_OF_2022, node_rule
from ortops.definition import Builder, Dim, ceil_div, known, maximum
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import FIX_THE_SIZES, CannotRewrite, static
from ortops.rewrite.opsets.formulas.windows import summing_pool, without_same
from ortops.rewrite.opsets.window import SlidingWindow, overhanging_axes
from ortops.rewrite.patterns import Diagnostic, Rewrite, Unfixable

_POOLS = "MaxPool AveragePool LpPool"
_PADS = "writes explicit `pads`"


def _unless_zero(what: str, amounts: list[Dim], fix: Rewrite) -> Diagnostic | None:
    if all(each == 0 for each in amounts):
        return None
    return Diagnostic(what, fix, open=not any(known(each) and each != 0 for each in amounts))


def _padded(n: RuleNode, window: SlidingWindow) -> Rewrite:
    if window.same and not n.is_dialect:
        return n.rewrite(without_same)
    if not known(*(pads := window.whole_pads)):
        return Unfixable(FIX_THE_SIZES)
    return n.edit(pads=list(map(int, pads)), auto_pad=None, ceil_mode=None)


@node_rule("pool-rank", "refused", _POOLS, source=NN)
def _rank(n: RuleNode) -> Diagnostic | None:
    """It has more than three spatial axes."""
    if (rank := len(n["kernel_shape"])) <= 3:
        return None
    return Diagnostic(
        f"it has {rank} spatial axes, but ATC takes three", Unfixable("pool in two steps")
    )


@node_rule(
    "maxpool-dilation",
    "misread",
    "MaxPool",
    fix="takes the maximum of slices",
    source=NN,
    computes={"dilations": None},
)
def _dilated_max(n: RuleNode) -> Diagnostic | None:
    """In one or two dimensions, `dilations` is dropped."""
    window = SlidingWindow(n)
    if window.rank > 2 or not window.is_dilated:
        return None
    return Diagnostic(f"dilations = {window.dilations} is dropped", n.rewrite(_max_of_slices))


def _max_of_slices(g: Builder, n: RuleDraft) -> Results:
    window = SlidingWindow(n)
    if n.gives(1):
        raise CannotRewrite("the model reads its indices")
    y = spatially_padded(g, n.x, window.whole_pads, lowest=True)
    steps = zip(window.spans, window.dilations, window.strides, window.counts, strict=True)
    for axis, (reach, dilation, stride, count) in enumerate(steps, 2):
        taps = [
            g.Slice(y, [start], [start + (count - 1) * stride + 1], [axis], [stride])
            for start in range(0, reach, dilation)
        ]
        y = functools.reduce(g.Max, taps)
    return y


@node_rule(
    "lppool-window",
    "misread",
    "LpPool",
    fix="writes it with a Conv",
    source=NN,
    computes={"dilations": None, "ceil_mode": None},
)
def _lp_window(n: RuleNode) -> Diagnostic | None:
    """`ceil_mode` and `dilations` are dropped."""
    window, fix = SlidingWindow(n), n.rewrite(summing_pool)
    if window.is_dilated:
        return Diagnostic(f"dilations = {window.dilations} is dropped", fix)
    if not n["ceil_mode"]:
        return None
    return _unless_zero("ceil_mode is dropped", window.overhangs, fix)


@node_rule(
    "pool-same-lower", "misread", _POOLS, fix=_PADS, source=NN, computes={"auto_pad": "SAME_UPPER"}
)
def _same_lower(n: RuleNode) -> Diagnostic | None:
    """`auto_pad` is SAME_LOWER, and an axis has an odd padding. ATC takes it for SAME_UPPER."""
    if n["auto_pad"] != "SAME_LOWER":
        return None
    window = SlidingWindow(n)
    odd = [total % 2 for total in window.totals]
    return _unless_zero("SAME_LOWER is taken for SAME_UPPER", odd, _padded(n, window))


@node_rule(
    "large-pool",
    "misread",
    "MaxPool LpPool",
    fix=_PADS,
    source=NN,
    computes={"auto_pad": None, "ceil_mode": None},
)
def _large(n: RuleNode) -> Diagnostic | None:
    """In one or two dimensions, the kernel has more than 255 elements or a stride is above 63.
    `auto_pad` and `ceil_mode` are then dropped, except on the Ascend 950.
    """
    window = SlidingWindow(n)
    large = is_large_pool(window.kernel, window.strides)
    if window.rank > 2 or not large or n.chip.family == "950":
        return None
    if not window.same and not (n["ceil_mode"] and n.op_type == "MaxPool"):
        return None
    what = f"{'auto_pad' if window.same else 'ceil_mode'} is dropped in a pool this large"
    amounts = window.totals if window.same else window.overhangs
    return _unless_zero(what, amounts, _padded(n, window))


@node_rule(
    "pool3d-same",
    "misread",
    "AveragePool LpPool",
    fix=_PADS,
    source=NN,
    computes={"auto_pad": None},
)
def _same_in_3d(n: RuleNode) -> Diagnostic | None:
    """In three dimensions, `auto_pad` is dropped."""
    window = SlidingWindow(n)
    if window.rank != 3 or not window.same:
        return None
    return _unless_zero(f"{window.auto_pad} is dropped", window.totals, _padded(n, window))


def _by_whole_windows(g: Builder, n: RuleDraft) -> Results:
    # One formula serves the node, and this rule comes first. So it has the spare windows too.
    window = SlidingWindow(n)
    spare, x = _spare_windows(window), spatially_padded(g, n.x, window.whole_pads)
    (y,) = n.emit(x, pads=None, auto_pad=None, ceil_mode=None)
    return spatially_padded(g, y, [0] * window.rank + spare)


@node_rule(
    "averagepool-divisor",
    "misread",
    "AveragePool",
    fix="pads with zeros before it",
    source=f"{KERNELS}; {TREE_OF_2022}",
    likely=True,
    computes=_by_whole_windows,
)
def _divisor(n: RuleNode) -> Diagnostic | None:
    """With `ceil_mode` and `count_include_pad`, a window reaches beyond the pads. The chip divides by
    the whole window, and ONNX by the part within.
    """
    if not (n["ceil_mode"] and n["count_include_pad"]):
        return None

    def padded_first(g: Builder, n: RuleDraft) -> Results:
        window = SlidingWindow(n)
        if not known(*window.overhangs):
            return summing_pool(g, n)
        pads = [0] * window.rank + static(*window.overhangs)
        x = spatially_padded(g, n.x, window.pads)
        return n.emit(x, pads=pads, auto_pad=None, ceil_mode=None, count_include_pad=None)

    what = "a window that reaches beyond the pads is divided by its whole size"
    return _unless_zero(what, SlidingWindow(n).overhangs, n.rewrite(padded_first))


def _spare_windows(window: SlidingWindow) -> list[Dim]:
    """How many windows `ceil_mode` would start behind the input, on each axis."""
    axes = zip(window.slacks, window.strides, window.counts, strict=True)
    may = overhanging_axes(window.n)
    return [
        ceil_div(slack, s) + 1 - n if at in may else 0 for at, (slack, s, n) in enumerate(axes, 2)
    ]


def _with_spare_windows(g: Builder, n: RuleDraft) -> Results:
    spare = _spare_windows(window := SlidingWindow(n))
    return spatially_padded(g, n.emit()[0], [0] * window.rank + spare)


@node_rule(
    "pool-last-window",
    "misread",
    "AveragePool MaxPool",
    fix=_PADS,
    source=f"`ops-nn`, the shape rule of AvgPoolV2; {LIST}; {TREE_OF_2022}",
    confidence="certain for AveragePool; likely for MaxPool",
    computes=_with_spare_windows,
)
def _last_window(n: RuleNode) -> Diagnostic | None:
    """With `ceil_mode`, the last window would start behind the input. ONNX drops it, and the chip gives
    one more row or column, for which 0 is simulated. A MaxPool is right from CANN 8.5 on.
    """
    if not n["ceil_mode"] or (window := SlidingWindow(n)).same:
        return None
    is_max = n.op_type == "MaxPool"
    fix = _padded(n, window)
    if isinstance(fix, Unfixable):
        fix = n.rewrite(_max_of_slices if is_max else summing_pool)
    what = "it keeps a window that starts behind the input"
    found = _unless_zero(what, _spare_windows(window), fix)
    return found and found._replace(likely=is_max, releases=span(last="8.3") if is_max else ())


@node_rule(
    "maxpool-valid",
    "refused",
    "MaxPool",
    fix="drops `auto_pad`",
    source=f"{LIST}; {TREE_OF_2022}",
    likely=True,
)
def _valid_and_ceil(n: RuleNode) -> Diagnostic | None:
    """`auto_pad` is VALID, and `ceil_mode` is set."""
    if n["auto_pad"] != "VALID" or not n["ceil_mode"]:
        return None
    return Diagnostic("VALID and ceil_mode exclude each other", n.edit(auto_pad=None, pads=None))


@node_rule(
    "averagepool-same",
    "refused",
    "AveragePool",
    fix=_PADS,
    source="`ops-nn`, the shape rule of AvgPoolV2",
    likely=True,
)
def _short_windows(n: RuleNode) -> Diagnostic | None:
    """`auto_pad` is SAME_UPPER or SAME_LOWER, and the windows end before the input does."""
    if not (window := SlidingWindow(n)).same:
        return None
    axes = zip(window.image, window.strides, window.spans, strict=True)
    left = [maximum((size - 1) % s + 1 - reach, 0) if s > reach else 0 for size, s, reach in axes]
    return _unless_zero("its windows end before the input does", left, _padded(n, window))


def _with_zeros(g: Builder, n: RuleDraft) -> Results:
    n.inputs = n.inputs[:2]
    return n.emit(mode=None, value=None)


@node_rule(
    "pad-averagepool",
    "misread",
    "Pad",
    fix="writes it with Concat",
    source=TREE_OF_2022,
    likely=True,
    confidence="likely for 6.0; unknown since",
    computes=_with_zeros,
)
def _merged_pad(n: RuleNode) -> Diagnostic | None:
    """It reflects, repeats or has a value, and only an AveragePool without pads reads it. The two are
    merged, with zeros for the padding.
    """
    if not (pool := read_only_by(n.node, "AveragePool")):
        return None
    window = SlidingWindow(RuleNode(pool, n.context))
    value = n.array("constant_value") if n.input("constant_value") else np.array(n["value"] or 0)
    if window.same or any(window.stated_pads) or value is None:
        return None
    if not any(constant_pads(n) or ()) or (n["mode"] == "constant" and not value.any()):
        return None
    return Diagnostic("it is merged into the pool, and pads with zeros", n.rewrite(by_concat))


@node_rule(
    "globalaveragepool-rank",
    "refused",
    "GlobalAveragePool",
    fix="writes a ReduceMean",
    source=TREE_OF_2022,
    likely=True,
)
def _global_average(n: RuleNode) -> Diagnostic | None:
    """It has six axes or more."""
    if len(n.x.shape or ()) < 6:
        return None
    fix = n.rewrite(lambda g, n: g.ReduceMean(n.x, axes=list(range(2, n.rank))))
    return Diagnostic(f"it has {n.rank} axes, but ATC takes five", fix)


@node_rule(
    "globalmaxpool-rank",
    "misread",
    "GlobalMaxPool",
    fix="writes a ReduceMax",
    source=NN,
    computes=lambda g, n: g.ReduceMax(n.x, axes=[2, -1]),
)
def _global_max(n: RuleNode) -> Diagnostic | None:
    """With five axes or more, only axis 2 and the last are reduced."""
    fix = n.rewrite(lambda g, n: g.ReduceMax(n.x, axes=list(range(2, n.rank))))
    what = "it reduces only axis 2 and the last"
    return None if math.prod(n.shape[3:-1]) == 1 else Diagnostic(what, fix)
