"""Rules on Resize, Upsample, GridSample and RoiAlign."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ortops.cann.formulas.resampling import (
    MODE,
    PLAIN_FILTER,
    ResizedAxis,
    ResizeTaps,
    Resizing,
    as_on_chip,
    gathered,
    linear_on_chip,
    may_shrink_to_one,
    nearest_on_chip,
    taps,
    with_pytorch_coordinates,
)
from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.rule import CV, NN, WITHOUT_IT, node_rule
from ortops.definition import Builder, TensorType, known
from ortops.definition.intervals import FAR
from ortops.rewrite.draft import Results
from ortops.rewrite.patterns import Diagnostic, Unfixable

_GATHERS = "gathers and weighs the elements itself"
_FROM_SIZES = "its coordinates follow from the sizes, not from the scales"
_FUSION = "`ops-cv`, `resize_fusion_pass.cpp`"
_LATER = range(11, 19)
_misread_resize = functools.partial(
    node_rule, effect="misread", operators="Resize", source=NN, computes=as_on_chip
)


def _to_gather(resize: Resizing, what: str, *, likely: bool = False) -> Diagnostic:
    """A diagnostic whose rewrite gathers the elements itself."""
    fix = resize.n.rewrite(gathered, at_any_size=True)
    return Diagnostic(what, fix, likely=likely, open=resize.is_open)


def _compared(
    resize: Resizing,
    what: str,
    on_chip: Callable[[ResizedAxis], ResizeTaps],
    intended: Callable[[ResizedAxis], ResizedAxis] | None = None,
) -> Diagnostic | None:
    """A diagnostic if the chip reads an axis otherwise, and would even if the axis were as `intended` makes it."""

    def differs(axis: ResizedAxis) -> bool:
        # What the rounding of float32 alone causes, or hides, is no difference.
        ways = [taps(axis, resize.settings, dtype) for dtype in (np.float32, np.float64)]
        ways += [taps(intended(axis), resize.settings, np.float64)] if intended else []
        return not any(each.matches(on_chip(axis), axis.before) for each in ways)

    return _to_gather(resize, what) if resize.any_axis(on_chip.__code__, differs) else None


@node_rule("resize-inputs", "refused", "Resize", source=NN)
def _malformed(n: RuleNode) -> Diagnostic | None:
    """From opset 11 on, it has fewer than three inputs, or an unknown `mode`."""
    if n.version < 11:
        return None
    if len(n.inputs) < 3:
        what = "the parser needs scales or sizes, as the third or fourth input"
        return Diagnostic(what, Unfixable("add one"))
    if n["mode"] not in ("nearest", "linear", "cubic"):
        what = f"the parser knows no mode '{n['mode']}'"
        return Diagnostic(what, Unfixable("use nearest, linear or cubic"))
    return None


def _is_modern(n: RuleNode) -> bool:
    """Whether it is a valid Resize of opset 11 or later. An empty result has a rule of its own."""
    if n.version < 11 or _malformed.match(n) or n.is_faulty:
        return False
    return not isinstance(y := n.output_types[0], TensorType) or 0 not in (y.shape or ())


@node_rule("resize-symmetric", "refused", "Resize", fix=_GATHERS, source="the ONNX standard")
def _symmetric(n: RuleNode) -> Diagnostic | None:
    """Its coordinates are `half_pixel_symmetric`, which no opset that ATC reads has, and a scale or
    `keep_aspect_ratio_policy` makes them differ from `half_pixel`.
    """
    if not _is_modern(n) or n[MODE] != "half_pixel_symmetric":
        return None
    resize = Resizing(n)
    axes = ((resize.wanted[place], a) for trial in resize.trials() for place, a in trial.items())
    whole = (scale and math.isclose(a.before * scale, a.after, rel_tol=1e-6) for scale, a in axes)
    if not resize.policy and (resize.by == "sizes" or all(whole)):
        return None
    return _to_gather(resize, "opset 18 has no half_pixel_symmetric")


@_misread_resize("resize-axes", fix="gives the sizes of all axes")
def _axes(n: RuleNode) -> Diagnostic | None:
    """`axes` and `keep_aspect_ratio_policy` are dropped."""
    if not _is_modern(n) or not (n["axes"] or n.has("keep_aspect_ratio_policy")):
        return None
    resize = Resizing(n)
    if resize.policy and (resize.is_open or not _stretches(resize)):
        return _to_gather(resize, "keep_aspect_ratio_policy is dropped: it stretches to the sizes")
    if resize.axes == list(range(n.rank)):
        return None

    def all_axes(g: Builder, n: RuleDraft) -> Results:
        others = n.shape if resize.by == "sizes" else [1] * n.rank
        n.set_input(resize.by, n.spread(n.operand(n.place(resize.by) or 0), resize.axes, others))
        if (roi := n.input("roi")) and roi.size != 0:
            places = [axis + side * n.rank for side in (0, 1) for axis in resize.axes]
            n.set_input("roi", n.spread(roi, places, [0] * n.rank + [1] * n.rank))
        return n.emit(axes=None, keep_aspect_ratio_policy=None)

    return Diagnostic(f"axes = {list(n['axes'])} is dropped", n.rewrite(all_axes))


def _stretches(resize: Resizing) -> bool:
    """Whether the policy leaves the sizes as they are given."""
    axes = next(resize.trials()).items()
    return all(a.after == resize.wanted[place] and a == a.by_sizes() for place, a in axes)


@_misread_resize(
    "resize-nearest-axes",
    fix=f"adds an axis, or {_GATHERS}",
    confidence="certain with four axes; likely refused with any other number",
)
def _nearest_axes(n: RuleNode) -> Diagnostic | None:
    """A nearest Resize changes the batch or the channels, or has not four axes. ATC resizes only
    axes 2 and 3.
    """
    if not _is_modern(n) or n["mode"] != "nearest":
        return None
    unresized = _unresized(resize := Resizing(n))
    if n.rank == 4:
        return unresized

    def as_image(g: Builder, n: RuleDraft) -> Results:
        given = n.spread(n.operand(n.place(resize.by) or 0), [0, 1, 3], [1] * 4)
        n.set_input(resize.by, given)
        return g.Squeeze(n.emit(g.Unsqueeze(n.x, axes=[2]), *n.inputs[1:])[0], axes=[2])

    plain = n.rank == 3 and not (unresized or resize.crops or resize.policy or n["axes"])
    fix = n.rewrite(as_image if plain else gathered)
    return Diagnostic(
        f"it has {n.rank} axes, but ATC resizes axes 2 and 3 of four", fix, likely=True
    )


def _unresized(resize: Resizing) -> Diagnostic | None:
    """A diagnostic if the batch or the channels are resized."""
    axes = (each for trial in resize.trials() for each in trial.items())
    if not (leading := [place for place, axis in axes if place < 2 and axis.scale != 1]):
        return None
    what = f"axis {leading[0]} keeps its size: ATC resizes only axes 2 and 3"
    is_open = not known(resize.n.shape[leading[0]]) and resize.by == "sizes"
    return Diagnostic(what, resize.n.rewrite(gathered, at_any_size=True), open=is_open)


@_misread_resize("resize-linear-axes", fix=_GATHERS, source=_FUSION, likely=True)
def _linear_axes(n: RuleNode) -> Diagnostic | None:
    """A linear Resize of four axes changes the batch or the channels. ATC resizes only axes 2 and 3."""
    if not _is_modern(n) or n["mode"] != "linear" or n.rank != 4:
        return None
    return _unresized(Resizing(n))


@node_rule("resize-linear-rank", "refused", "Resize", fix=_GATHERS, source=_FUSION, likely=True)
def _linear_rank(n: RuleNode) -> Diagnostic | None:
    """A linear Resize has five axes or more. Only the Ascend 950 has a kernel for five."""
    if not _is_modern(n) or n["mode"] != "linear":
        return None
    if n.rank <= (5 if n.chip.family == "950" else 4):
        return None
    return Diagnostic(
        f"this chip interpolates no tensor of {n.rank} axes", n.rewrite(gathered, at_any_size=True)
    )


@_misread_resize(
    "resize-nearest", fix=_GATHERS, source=f"{NN}; `ops-cv`, the kernel of ResizeNearestNeighborV2"
)
def _nearest(n: RuleNode) -> Diagnostic | None:
    """`nearest_mode` is dropped, and ATC's own rounding reads other elements at these sizes."""
    if not _is_modern(n) or n["mode"] != "nearest":
        return None
    resize = Resizing(n)
    what = f"nearest_mode = {n['nearest_mode']} is dropped, and other elements are read"
    return _compared(
        resize, what, lambda axis: nearest_on_chip(axis, n[MODE]), ResizedAxis.by_sizes
    )


def _by_sizes(axis: ResizedAxis, settings: dict[str, Any]) -> ResizeTaps:
    """The exact taps, with coordinates that follow from the two sizes."""
    return taps(axis.by_sizes(), settings, np.float64)


@_misread_resize("resize-filter", fix=_GATHERS)
def _filter(n: RuleNode) -> Diagnostic | None:
    """`cubic_coeff_a`, `exclude_outside`, `antialias` and `extrapolation_value` are dropped."""
    changed = [name for name, usual in PLAIN_FILTER.items() if n[name] not in (None, usual)]
    if not _is_modern(n) or not (changed or n["extrapolation_value"]):
        return None
    resize = Resizing(n)
    axes = (axis for trial in resize.trials() for axis in trial.values())
    outside = (taps(axis, resize.settings, np.float32).outside.any() for axis in axes)
    if (fill := n["extrapolation_value"]) and any(outside):
        return _to_gather(resize, f"extrapolation_value = {fill:g} is dropped")
    what = f"{' and '.join(f'{name} = {n[name]:g}' for name in changed)} is dropped"
    return _compared(
        resize, what, lambda axis: taps(axis, resize.settings | PLAIN_FILTER, np.float64)
    )


@_misread_resize("resize-scales", fix=_GATHERS, likely=True)
def _fractional_scales(n: RuleNode) -> Diagnostic | None:
    """A scale does not give a whole size. ATC computes its coordinates from the two sizes instead."""
    if not _is_modern(n) or (resize := Resizing(n)).by != "scales":
        return None
    if not resize.nearest:
        return _compared(resize, _FROM_SIZES, lambda axis: _by_sizes(axis, resize.settings))
    if _nearest.match(n):  # That explains it.
        return None
    return _compared(resize, _FROM_SIZES, lambda axis: nearest_on_chip(axis, n[MODE]))


@_misread_resize(
    "resize-linear",
    fix=f"writes `pytorch_half_pixel`, or {_GATHERS}",
    source=f"{_FUSION}; errors measured on Ascend 310B boards",
    confidence="certain for `half_pixel`; likely for the others",
)
def _linear(n: RuleNode) -> Diagnostic | None:
    """A linear Resize of images has `half_pixel` coordinates, as PyTorch's bilinear upsampling does.
    The chip computes `asymmetric` ones, as for all but `pytorch_half_pixel` and `align_corners`. It
    takes `pytorch_half_pixel` for `half_pixel`, which differs where an axis shrinks to one element.
    """
    if not _is_modern(n) or n["mode"] != "linear" or n.rank < 4:
        return None
    resize, mode = Resizing(n), n[MODE]
    if mode in ("asymmetric", "align_corners"):
        return None
    if mode == "pytorch_half_pixel":
        what = "an axis that shrinks to one element takes its middle, not its first"
        if resize.is_open and _to_one(n):
            return Diagnostic(what, n.rewrite(_of_the_first))
        if resize.is_open:
            return _in_ranges(resize, what)
    else:
        what = f"its coordinates are computed as asymmetric, not {mode}"

    def differs(axis: ResizedAxis) -> bool:
        intended = _by_sizes(axis, resize.settings | PLAIN_FILTER)
        return not intended.matches(linear_on_chip(axis, mode), axis.before)

    if not resize.any_axis(differs.__code__, differs):
        return None
    # With whole sizes, the symmetric half pixels are the usual ones.
    if mode == "half_pixel" or (mode == "half_pixel_symmetric" and not _symmetric.match(n)):
        is_open = resize.is_open and (resize.by == "sizes" or None in resize.wanted.values())
        return Diagnostic(what, n.rewrite(with_pytorch_coordinates), open=is_open)
    return _to_gather(resize, what, likely=True)


def _to_one(n: RuleNode) -> list[int]:
    """The axes of the image that `sizes` shrinks to one element."""
    resize = Resizing(n)
    wanted = resize.wanted if resize.by == "sizes" and not resize.policy else {}
    return [axis for axis, size in wanted.items() if axis > 1 and size == 1 and n.shape[axis] != 1]


def _in_ranges(resize: Resizing, what: str) -> Diagnostic | None:
    """Where the given ranges let an axis shrink to one element. Their ends alone may not show that."""
    extents, y = resize.n.context.extents, resize.n.node.outputs[0]
    bounded = (axis for axis in resize.wanted if extents.greatest(extents.of(y, axis)) < FAR)
    if any(axis > 1 and may_shrink_to_one(resize, axis) for axis in bounded):
        return Diagnostic(
            what, Unfixable("give ranges in which no axis shrinks to one element"), open=True
        )
    return None


def _of_the_first(g: Builder, n: RuleDraft) -> Results:
    x = n.x
    for axis in _to_one(n):
        x = g.Gather(x, [0], axis=axis)
    return n.emit(x, *n.inputs[1:])


@node_rule(
    "old-resize",
    "misread",
    "Resize Upsample",
    fix=f"converts the model to opset 11, or {_GATHERS}",
    source=f"the operators' plugins, and Resize's prototype in CANN 8.1; {_FUSION}",
    likely=True,
    computes=as_on_chip,
)
def _old_coordinates(n: RuleNode) -> Diagnostic | None:
    """An Upsample or a Resize of opset 10 has `asymmetric` coordinates. A linear one of four axes
    keeps those, but takes them from the sizes, which matters if a scale gives no whole size. Any
    other linear one, and a nearest Upsample, gets `half_pixel` coordinates.
    """
    is_linear = n["mode"] == "linear"
    if n.version >= 11 or not (is_linear or (n.op_type, n["mode"]) == ("Upsample", "nearest")):
        return None
    resize = Resizing(n)
    if is_linear and n.rank == 4:
        if unresized := _unresized(resize):
            return unresized
        return _compared(resize, _FROM_SIZES, lambda axis: linear_on_chip(axis, "asymmetric"))
    centred = {MODE: "half_pixel", "nearest_mode": "round_prefer_ceil"}
    what = "its coordinates are taken for half_pixel, not asymmetric"
    diagnostic = _compared(resize, what, lambda axis: _by_sizes(axis, resize.settings | centred))
    fix = Unfixable("export the model at opset 11 or later")
    return diagnostic and diagnostic._replace(fix=fix, opsets=_LATER)


@node_rule(
    "upsample",
    "refused",
    "Upsample",
    fix="converts the model to opset 11",
    source=CV,
    confidence="certain for the mode; likely for the opset",
)
def _upsample(n: RuleNode) -> Diagnostic | None:
    """`mode` is neither nearest nor linear, or `scales` is an attribute, as at opset 8."""
    if n["mode"] not in ("nearest", "linear"):
        return Diagnostic(
            f"the parser knows no mode '{n['mode']}'", Unfixable("use nearest or linear")
        )
    if n.version > 8:
        return None
    what, remedy = "the parser never reads the attribute scales", "export the model at opset 11"
    return Diagnostic(what, Unfixable(remedy), likely=True, opsets=_LATER)


@node_rule(
    "gridsample-attributes",
    "refused",
    "GridSample",
    fix="writes both attributes",
    source=f"{CV}; CANN 8.1, `grid_sampler_2d.py`",
    likely=True,
)
def _grid_sample(n: RuleNode) -> Diagnostic | None:
    """`mode` or `padding_mode` is absent, and is passed on as an empty text. Or it has five axes."""
    if n.x.rank == 5:
        return Diagnostic("it has five axes, but ATC samples only images", WITHOUT_IT)
    if not (absent := {name: n[name] for name in ("mode", "padding_mode") if not n.has(name)}):
        return None
    return Diagnostic(
        f"without {' and '.join(absent)}, the kernel gets an empty text", n.edit(**absent)
    )


@node_rule("roialign-max", "misread", "RoiAlign", source=CV, computes={"mode": "avg"})
def _roi_align(n: RuleNode) -> Diagnostic | None:
    """`mode` is dropped, so it always averages."""
    if n["mode"] == "avg":
        return None
    return Diagnostic(
        f"mode = {n['mode']} is dropped: it averages", Unfixable("export the model with mode = avg")
    )
