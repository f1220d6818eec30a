"""Rules on faults that one user has reported, and for which Huawei's sources give no cause."""

import functools

import numpy as np

from ortops.cann.formulas.padding import by_concat, constant_pads
from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.releases import span
from ortops.cann.rule import node_rule
from ortops.definition import Builder, known
from ortops.rewrite.draft import Results
from ortops.rewrite.opsets.formulas.windows import summing_pool
from ortops.rewrite.opsets.window import SlidingWindow
from ortops.rewrite.patterns import Diagnostic, Unfixable

_reported = functools.partial(node_rule, likely=True, confidence="one user's report")


@_reported(
    "reported-averagepool",
    "misread",
    "AveragePool",
    fix="writes a Conv",
    source="green-hand-shandong/yolo26-310p",
    releases=span("8.2", "8.2"),
)
def _small_average(n: RuleNode) -> Diagnostic | None:
    """A pool of 2 by 2 with stride 1 gave wrong numbers on a 310P3."""
    window = SlidingWindow(n)
    is_small = (window.kernel, window.strides) == ([2, 2], [1, 1])
    if n.chip.family != "310P" or n.is_dialect or not is_small:
        return None

    def depthwise(g: Builder, n: RuleDraft) -> Results:
        channels = n.x.extent(1)
        if window.same or window.is_dilated or any(window.stated_pads) or not known(channels):
            return summing_pool(g, n)
        return g.Conv(n.x, np.full((channels, 1, 2, 2), 0.25), group=channels, kernel_shape=[2, 2])

    return Diagnostic("one user reports wrong numbers from such a pool", n.rewrite(depthwise))


@_reported(
    "reported-pad",
    "misread",
    "Pad",
    fix="writes it with Concat",
    source="zhouxzh/mediapipe_hand_ascend310b",
)
def _padded_channels(n: RuleNode) -> Diagnostic | None:
    """A Pad of an image's channels before an Add gave wrong numbers on a 310B, in one of two like models."""
    if n.chip.family != "310B" or len(pads := constant_pads(n) or []) != 8:
        return None
    readers = {each.op_type for each in n.node.outputs[0].consumers()}
    if "Add" not in readers or not (pads[1] > 0 or pads[5] > 0) or n.is_folded:
        return None
    what = "one user reports wrong numbers from padded channels before an Add"
    return Diagnostic(what, n.rewrite(by_concat))


@_reported("reported-lstm", "refused", "LSTM", source="a build through MindSpore Lite")
def _geared_length(n: RuleNode) -> Diagnostic | None:
    """A bidirectional LSTM with gears on its length was refused."""
    if n["direction"] != "bidirectional" or not n.context.options.gear_options:
        return None
    if known(n.x.extent(1 if n["layout"] else 0)):
        return None
    what = "one user reports that it is refused with gears on its length"
    return Diagnostic(what, Unfixable("try it, or compile one model for each length"))
