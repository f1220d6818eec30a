"""Rules on Conv and ConvTranspose."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ortops.cann.context import RuleContext
from ortops.cann.kernels.dynamic import FIXED_OR_GEARS
from ortops.cann.node import RuleNode
from ortops.cann.rule import KERNELS, NN, WITHOUT_IT, model_rule, node_rule
from ortops.definition import Dim, known, maximum
from ortops.model.graph import label
from ortops.rewrite.node_view import CannotRewrite, static
from ortops.rewrite.opsets.formulas.windows import without_same
from ortops.rewrite.opsets.window import SlidingWindow
from ortops.rewrite.patterns import Change, Diagnostic, Rewrite, Together, Unfixable

_PADS = "writes explicit `pads`"
_KERNEL = "writes `kernel_shape`"


@dataclass
class RestateWindow(Rewrite):
    """Sets attributes that follow from the windows of some nodes."""

    nodes: Sequence[RuleNode]
    attributes: Callable[[SlidingWindow], dict[str, object]]

    def plan(self) -> Change:
        if isinstance(self._edits, CannotRewrite):
            raise CannotRewrite(str(self._edits))
        return self._edits

    @functools.cached_property
    def _edits(self) -> Together | CannotRewrite:
        # Many diagnostics may share this rewrite, so it is planned once, and made once.
        try:
            return Together([n.edit(**self.attributes(SlidingWindow(n))) for n in self.nodes])
        except CannotRewrite as reason:
            return reason


def _kernel(window: SlidingWindow) -> dict[str, object]:
    return {"kernel_shape": window.kernel}


@node_rule("conv-rank", "refused", "Conv ConvTranspose", source=NN, likely=True)
def _rank(n: RuleNode) -> Diagnostic | None:
    """It has more than three spatial axes."""
    if (rank := len(n["kernel_shape"] or (n.operand(1).shape or ())[2:])) <= 3:
        return None
    return Diagnostic(f"it has {rank} spatial axes, but ATC takes three", WITHOUT_IT)


@node_rule("conv-attributes", "refused", "Conv", fix=_KERNEL, source=NN)
def _bare_conv(n: RuleNode) -> Diagnostic | None:
    """It has none of `kernel_shape`, `strides`, `pads` and `dilations`."""
    if any(map(n.has, ("kernel_shape", "strides", "pads", "dilations"))):
        return None
    return Diagnostic(
        "the parser finds no attribute that tells its number of axes", RestateWindow([n], _kernel)
    )


@node_rule("conv3d-same", "refused", "Conv", fix=_PADS, source=NN)
def _same_in_3d(n: RuleNode) -> Diagnostic | None:
    """In three dimensions, `auto_pad` is SAME_UPPER or SAME_LOWER."""
    if not n["auto_pad"].startswith("SAME") or SlidingWindow(n).rank != 3:
        return None
    what = f"the parser takes no {n['auto_pad']} in three dimensions"
    if n.is_dialect:  # An integer layer stays as it is, but for its attributes.
        return Diagnostic(
            what, RestateWindow([n], lambda each: {"pads": static(*each.pads), "auto_pad": None})
        )
    return Diagnostic(what, n.rewrite(without_same))


@node_rule("conv-dynamic-kernel", "refused", "Conv", source=KERNELS, likely=True)
def _large_kernel(n: RuleNode) -> Diagnostic | None:
    """With a dynamic shape, a side of the kernel is above 255, or above 511 on the 310B, 910B and A3.
    The 950 has no such limit.
    """
    side, family = max(n["kernel_shape"] or (), default=0), n.chip.family
    most = 511 if family in ("310B", "910B", "A3") else 255
    if side <= most or family == "950" or not n.context.dynamic.reach(n.node):
        return None
    what = f"with a dynamic shape, its kernel may be {most} wide, but is {side}"
    return Diagnostic(what, Unfixable(FIXED_OR_GEARS), open=not n.context.options.is_dynamic)


@node_rule(
    "convtranspose-limits",
    "refused",
    "ConvTranspose",
    source="the operator's prototype in CANN 8.1",
    likely=True,
    confidence="certain as a stated limit; unknown what happens beyond it",
)
def _limits(n: RuleNode) -> Diagnostic | None:
    """A side of the kernel is above 255, a stride above 63, or a side of its result above
    4,096. The 950 has no such limits.
    """
    result = (n.inference.shape(n.node.outputs[0]) or ())[2:]
    limits = {
        "a side of its kernel": (n["kernel_shape"] or (), 255),
        "a stride": (n["strides"] or (), 63),
        "a side of its result": (list(filter(known, result)), 4096),
    }
    for what, (sizes, most) in limits.items() if n.chip.family != "950" else ():
        if (size := max(sizes, default=0)) > most:
            remedy = "try it, or export the model with a smaller one"
            return Diagnostic(
                f"{what} is {size}, and {most} is the stated limit", Unfixable(remedy)
            )
    return None


@node_rule("convtranspose-kernel", "refused", "ConvTranspose", fix=_KERNEL, source=NN)
def _bare_transpose(n: RuleNode) -> Diagnostic | None:
    """It has no `kernel_shape`."""
    if n.has("kernel_shape"):
        return None
    return Diagnostic("the parser needs kernel_shape", RestateWindow([n], _kernel))


@node_rule("convtranspose-output-shape", "refused", "ConvTranspose", fix=_PADS, source=NN)
def _short_output_shape(n: RuleNode) -> Diagnostic | None:
    """In one dimension, `output_shape` has one entry."""
    if len(n["output_shape"] or ()) != 1:
        return None
    return Diagnostic(
        "the parser takes no output_shape of one entry", RestateWindow([n], _explicit)
    )


@node_rule(
    "convtranspose1d-same",
    "misread",
    "ConvTranspose",
    fix=_PADS,
    source=NN,
    computes={"auto_pad": None},
)
def _same_in_1d(n: RuleNode) -> Diagnostic | None:
    """In one dimension, `auto_pad` is dropped."""
    if not n["auto_pad"].startswith("SAME"):
        return None
    window = SlidingWindow(n)
    if window.rank != 1 or _surplus(window) == [0]:
        return None
    return Diagnostic(f"{window.auto_pad} is dropped", RestateWindow([n], _explicit))


def _surplus(window: SlidingWindow) -> list[Dim]:
    """How much of a ConvTranspose's whole result SAME or `output_shape` cuts off, or lacks."""
    axes = zip(window.spans, window.extras, window.strides, strict=True)
    same = [span + extra - stride for span, extra, stride in axes]
    if not (wanted := window.n["output_shape"]):
        return [maximum(each, 0) for each in same]
    sizes = zip(same, window.image, window.strides, wanted[-window.rank :], strict=True)
    return [each + extent * stride - size for each, extent, stride, size in sizes]


def _explicit(window: SlidingWindow) -> dict[str, object]:
    surplus = static(*_surplus(window))
    extras = [extra + max(-each, 0) for extra, each in zip(window.extras, surplus, strict=True)]
    return {
        "pads": window.halves([max(each, 0) for each in surplus]),
        "output_padding": extras if any(extras) else None,
        "output_shape": None,
        "auto_pad": None,
    }


@model_rule(
    "convtranspose-inherited-pad",
    "misread",
    fix="writes the earlier node with explicit `pads`",
    source=NN,
    likely=True,
    confidence="likely to pad wrongly; certain that it is set",
    computes={"auto_pad": "SAME_LOWER", "pads": None},
)
def _inherited_padding(context: RuleContext) -> Iterator[Diagnostic]:
    """An earlier ConvTranspose has `output_shape`, and none so far has `auto_pad`. The parser then
    sets SAME_LOWER on this one too, as its flags are never reset.
    """
    earlier: list[RuleNode] = []
    fix = RestateWindow(earlier, _explicit)
    for node in context.standard("ConvTranspose"):
        if "auto_pad" in node.attributes:
            return
        if not context.inference.is_sound(node):
            continue
        if (n := RuleNode(node, context)).has("output_shape"):
            earlier.append(n)
        elif earlier and not _is_padded_like_same_lower(n):
            what = f"it gets SAME_LOWER from '{label(earlier[0].node)}', which has output_shape"
            yield Diagnostic(what, fix, node)


def _is_padded_like_same_lower(n: RuleNode) -> bool:
    if not n.has("kernel_shape"):
        return False
    window = SlidingWindow(n)
    fits = all(span >= stride for span, stride in zip(window.spans, window.strides, strict=True))
    return fits and window.pads == window.halves(_surplus(window), "SAME_LOWER")
