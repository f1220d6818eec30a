"""Pads, as the rules read them and as their rewrites write them."""

import math
from collections.abc import Sequence

from ortops.cann.node import RuleDraft, RuleNode
from ortops.definition import Builder, Dim, Value
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import CannotRewrite


def constant_pads(n: RuleNode) -> list[int] | None:
    """The pads of all axes, if they follow from constants."""
    pads = n.array("pads") if n.input("pads") else n["pads"]
    return None if pads is None or n.input("axes") else list(map(int, pads))


def spatially_padded(g: Builder, x: Value, pads: Sequence[Dim], *, lowest: bool = False) -> Value:
    """`x` with the pads of a window, if it has any. They hold 0, or the `lowest` number."""
    if all(each == 0 for each in pads):
        return x
    least = -math.inf if x.dtype.is_floating_point() else x.dtype.min
    rank, value = len(pads) // 2, [g.constant(least, x.dtype)] if lowest else []
    return g.Pad(x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]], *value)


def margins(n: RuleNode) -> list[tuple[int, int]]:
    """What a Pad adds before and after each axis."""
    if (pads := constant_pads(n)) is None or min(pads) < 0:
        raise CannotRewrite("it crops, or its pads are computed in the run")
    return list(zip(pads, pads[n.rank :], strict=False))


def by_concat(g: Builder, n: RuleDraft) -> Results:
    """A Pad as a Concat, which no pass of ATC's merges into its reader."""
    pairs = margins(n)
    if n["mode"] not in ("constant", "edge", "reflect"):
        raise CannotRewrite(f"its mode is {n['mode']}, which no opset that ATC reads has")
    y, shape = n.x, list(n.shape)
    value = n.input("constant_value") or g.constant(n["value"] or 0, y.dtype)
    for axis, (before, after) in enumerate(pairs):
        step, last = int(n["mode"] == "reflect"), shape[axis] - 1
        head = [step * (before - at) for at in range(before)]
        tail = [last - step * (at + 1) for at in range(after)]

        def margin(places: Sequence[Dim], y: Value = y, axis: int = axis) -> list[Value]:
            if places and n["mode"] == "constant":
                return [g.Expand(value, [*shape[:axis], len(places), *shape[axis + 1 :]])]
            return [g.Gather(y, list(places), axis=axis)] if places else []

        y = g.Concat(*margin(head), y, *margin(tail), axis=axis) if head or tail else y
        shape[axis] += before + after
    return y
