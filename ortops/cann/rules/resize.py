"""Rules on Resize, Upsample, GridSample and RoiAlign."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ortops.cann.resampling import Axis, Taps, nearest_on_chip, taps
from ortops.cann.rule import CV, LIKELY, NN, Hit, node_rule
from ortops.cann.subject import FIX_THE_SIZES, Subject
from ortops.definition.builder import Builder
from ortops.definition.dims import known
from ortops.definition.dtypes import Array, widened
from ortops.lowering.opsets.call import Misfit
from ortops.lowering.opsets.formulas.table import Results

_MODE = "coordinate_transformation_mode"
_DROPPED = {"cubic_coeff_a": -0.75, "exclude_outside": 0, "antialias": 0}
_GATHERS = "gathers and weighs the elements itself"
_LATER = range(11, 19)
_MAX_EXTENT = 2**24
# Where sizes are open, these stand in for them.
_TRIAL_EXTENTS = (5, 12, 32, 7, 100)
_TRIAL_SCALES = (2.0, 0.4, 1.5, 0.75, 3.25)


class _Resize:
    """What a Resize does to each axis."""

    def __init__(self, n: Subject) -> None:
        self.n, self.nearest = n, n["mode"] == "nearest"
        defaults = {_MODE: "asymmetric", "nearest_mode": "floor", "mode": "", **_DROPPED}
        self.settings: dict[str, Any] = {
            k: v if n[k] is None else n[k] for k, v in defaults.items()
        }
        self.axes = [axis % n.rank for axis in n["axes"] or range(n.rank)]
        self.by = "sizes" if (sizes := n.input("sizes")) and sizes.size != 0 else "scales"
        self.given = n.array(self.by) if n.input(self.by) else np.array(n["scales"])
        crops = self.settings[_MODE] == "tf_crop_and_resize"
        self.roi = n.array("roi") if crops else np.repeat([0.0, 1.0], len(self.axes))
        self.is_open = self.given is None or self.roi is None
        self.is_open |= not known(*(n.shape[axis] for axis in self._changing))

    @property
    def _changing(self) -> list[int]:
        """The axes that may be resized. Of computed sizes, the first two are taken to stay."""
        n, source = self.n, self.n.scene.tensor(self.n.source(self.by))
        if self.settings[_MODE] == "tf_crop_and_resize":
            return self.axes
        if self.given is not None:
            stay = [1 if self.by == "scales" else n.shape[axis] for axis in self.axes]
            stretches = n["keep_aspect_ratio_policy"] in (None, "stretch")
            pairs = zip(self.axes, self.given.tolist(), stay, strict=True)
            return [axis for axis, new, old in pairs if new != old or not stretches]
        if source and source.values and self.by == "sizes" and (x := n.scene.tensor(n.source("X"))):
            sizes = zip(self.axes, source.values, strict=True)
            return [axis for axis, size in sizes if size != x.extent(axis)]
        return [axis for axis in self.axes if axis >= min(2, n.rank - 1)]

    def trials(self) -> Iterator[dict[int, Axis]]:
        """The axes that change: as they are, or else at a few sizes that they might have."""
        n, changing = self.n, self._changing
        trials = zip(_TRIAL_EXTENTS, _TRIAL_SCALES, strict=True)
        for extent, scale in trials if self.is_open else [(1, 1.0)]:
            before = [int(n.shape[axis]) if known(n.shape[axis]) else extent for axis in self.axes]
            guess = [scale if self.by == "scales" else math.ceil(each * scale) for each in before]
            axes = self._resized(before, guess if self.given is None else self.given.tolist())
            if any(max(each[:2]) > _MAX_EXTENT for each in axes.values()):
                raise Misfit(f"an axis has more than {_MAX_EXTENT} elements")
            yield {axis: axes[axis] for axis in changing if min(axes[axis][:2]) > 0}

    def _resized(self, before: list[int], given: list[Any]) -> dict[int, Axis]:
        if self.by == "scales":
            after = [int(np.float32(n) * np.float32(s)) for n, s in zip(before, given, strict=True)]
            # A scale such as 0.6 is meant to give a whole size, though float32 cannot hold it.
            scales = [
                new / old if abs(old * scale - new) < 1e-6 * new else scale
                for old, new, scale in zip(before, after, given, strict=True)
            ]
        else:
            after, scales = (
                given,
                [new / max(old, 1) for old, new in zip(before, given, strict=True)],
            )
            if pick := {"not_larger": min, "not_smaller": max}.get(
                self.n["keep_aspect_ratio_policy"]
            ):
                scales = [pick(scales)] * len(scales)
                after = [int(scales[0] * old + 0.5) for old in before]
        roi = np.repeat([0.1, 1.1], len(before)) if self.roi is None else self.roi
        crops = zip(*roi.reshape(2, -1).tolist(), strict=True)
        return dict(zip(self.axes, map(Axis, before, after, scales, crops), strict=True))

    def hit(
        self,
        what: str,
        on_chip: Callable[[Axis], Taps],
        meant: Callable[[Axis], Axis] | None = None,
    ) -> Hit | None:
        """If the chip reads an axis otherwise, and would even if the axis were as `meant` makes it."""

        def differs(axis: Axis) -> bool:
            # What the rounding of float32 alone causes, or hides, is no difference.
            ways = [taps(axis, self.settings, dtype) for dtype in (np.float32, np.float64)]
            ways += [taps(meant(axis), self.settings, np.float64)] if meant else []
            return not any(each.matches(on_chip(axis), axis.before) for each in ways)

        if not any(differs(axis) for axes in self.trials() for axis in axes.values()):
            return None
        return Hit(what, self.n.rewrite(_gathered), open=self.is_open)


def _gathered(g: Builder, n: Subject) -> Results:
    resize = _Resize(n)
    if resize.is_open:
        raise Misfit(FIX_THE_SIZES)
    if not (resize.nearest or n.x.dtype.is_floating_point()):
        raise Misfit("it interpolates integers; cast them to float32")
    y = n.x if resize.nearest else g.cast(n.x, widened(n.x.dtype))
    outside: Array = np.zeros([1] * n.rank, bool)
    for place, axis in next(resize.trials()).items():
        found, later = taps(axis, resize.settings, np.float32), [1] * (n.rank - 1 - place)
        outside = outside | found.outside.reshape(-1, *later)
        if resize.nearest:
            y = g.Gather(y, found.places[:, 0], axis=place)
        else:
            terms = g.Gather(y, found.places, axis=place)
            weights = found.weights.reshape(*found.weights.shape, *later)
            y = g.ReduceSum(terms * weights, axes=[place + 1], keepdims=0)
    if outside.any():
        y = g.Where(outside, np.array(n["extrapolation_value"]).astype(y.dtype.numpy()), y)
    return g.cast(y, n.x.dtype)


@node_rule("resize-inputs", "refused", "Resize", "", NN)
def _malformed(n: Subject) -> Hit | None:
    """From opset 11 on, it has fewer than three inputs, or an unknown `mode`."""
    if n.version >= 11 and len(n.inputs) < 3:
        return Hit("the parser needs scales or sizes, as the third or fourth input", "add one")
    if n.version >= 11 and n["mode"] not in ("nearest", "linear", "cubic"):
        return Hit(f"the parser knows no mode '{n['mode']}'", "use nearest, linear or cubic")
    return None


def _is_modern(n: Subject) -> bool:
    return n.version >= 11 and _malformed.find(n) is None and n.node not in n.scene.inference.faults


@node_rule("resize-axes", "misread", "Resize", "gives the sizes of all axes", NN)
def _axes(n: Subject) -> Hit | None:
    """`axes` and `keep_aspect_ratio_policy` are dropped."""
    policy = n["keep_aspect_ratio_policy"] not in (None, "stretch")
    if not _is_modern(n) or not (n["axes"] or policy):
        return None
    resize = _Resize(n)
    if policy and resize.by == "sizes":
        axes = next(resize.trials()).values()
        stretched = resize.given is not None and [a.after for a in axes] == resize.given.tolist()
        if resize.is_open or not stretched or any(a.scale != a.after / a.before for a in axes):
            what = "keep_aspect_ratio_policy is dropped: it stretches to the sizes"
            return Hit(what, n.rewrite(_gathered), open=resize.is_open)
    if resize.axes == list(range(n.rank)):
        return None

    def all_axes(g: Builder, n: Subject) -> Results:
        others = n.shape if resize.by == "sizes" else [1] * n.rank
        n.set_input(resize.by, n.spread(n.operand(n.place(resize.by) or 0), resize.axes, others))
        if (roi := n.input("roi")) and roi.size != 0:
            places = [axis + side * n.rank for side in (0, 1) for axis in resize.axes]
            n.set_input("roi", n.spread(roi, places, [0] * n.rank + [1] * n.rank))
        return n.emit(axes=None, keep_aspect_ratio_policy=None)

    return Hit(f"axes = {list(n['axes'])} is dropped", n.rewrite(all_axes))


@node_rule(
    "resize-nearest-axes", "misread", "Resize", f"adds an axis, or {_GATHERS}", NN,
    "certain with four axes; likely refused with any other number",
)  # fmt: skip
def _nearest_axes(n: Subject) -> Hit | None:
    """A nearest Resize changes the batch or the channels, or has not four axes. ATC resizes only
    axes 2 and 3.
    """
    if not _is_modern(n) or n["mode"] != "nearest":
        return None
    resize = _Resize(n)
    leading = [
        axis
        for axes in resize.trials()
        for axis, each in axes.items()
        if axis < 2 and each.scale != 1
    ]
    if n.rank == 4 and not leading:
        return None

    def as_image(g: Builder, n: Subject) -> Results:
        given = n.spread(n.operand(n.place(resize.by) or 0), [0, 1, 3], [1] * 4)
        n.set_input(resize.by, given)
        return g.Squeeze(n.emit(g.Unsqueeze(n.x, axes=[2]), *n.inputs[1:])[0], axes=[2])

    plain = n.rank == 3 and not leading and resize.settings[_MODE] != "tf_crop_and_resize"
    mend = n.rewrite(as_image if plain and not n["axes"] else _gathered)
    if n.rank != 4:
        return Hit(f"it has {n.rank} axes, but ATC resizes axes 2 and 3 of four", mend, likely=True)
    what = f"axis {leading[0]} keeps its size: ATC resizes only axes 2 and 3"
    return Hit(what, mend, open=not known(n.shape[leading[0]]) and resize.by == "sizes")


@node_rule(
    "resize-nearest", "misread", "Resize", _GATHERS,
    f"{NN}; `ops-cv`, the kernel of ResizeNearestNeighborV2",
)  # fmt: skip
def _nearest(n: Subject) -> Hit | None:
    """`nearest_mode` is dropped, and ATC's own rounding reads other elements at these sizes."""
    if not _is_modern(n) or n["mode"] != "nearest":
        return None
    resize = _Resize(n)
    what = f"nearest_mode = {n['nearest_mode']} is dropped, and other elements are read"
    return resize.hit(what, lambda axis: nearest_on_chip(axis, n[_MODE]), _as_sizes)


def _as_sizes(axis: Axis) -> Axis:
    return axis._replace(scale=axis.after / axis.before)


@node_rule("resize-filter", "misread", "Resize", _GATHERS, NN)
def _filter(n: Subject) -> Hit | None:
    """`cubic_coeff_a`, `exclude_outside`, `antialias` and `extrapolation_value` are dropped."""
    changed = [name for name, usual in _DROPPED.items() if n[name] not in (None, usual)]
    if not _is_modern(n) or not (changed or n["extrapolation_value"]):
        return None
    resize = _Resize(n)
    axes = (axis for trial in resize.trials() for axis in trial.values())
    if n["extrapolation_value"] and any(
        taps(a, resize.settings, np.float32).outside.any() for a in axes
    ):
        what = f"extrapolation_value = {n['extrapolation_value']:g} is dropped"
        return Hit(what, n.rewrite(_gathered), open=resize.is_open)
    what = f"{' and '.join(f'{name} = {n[name]:g}' for name in changed)} is dropped"
    return resize.hit(what, lambda axis: taps(axis, resize.settings | _DROPPED, np.float64))


@node_rule("resize-scales", "misread", "Resize", _GATHERS, NN, LIKELY)
def _fractional_scales(n: Subject) -> Hit | None:
    """A scale does not give a whole size. ATC computes its coordinates from the two sizes instead."""
    if not _is_modern(n) or (resize := _Resize(n)).by != "scales":
        return None
    what = "its coordinates follow from the sizes, not from the scales"
    if resize.nearest:
        explained = _nearest.find(n) is not None
        return None if explained else resize.hit(what, lambda axis: nearest_on_chip(axis, n[_MODE]))
    return resize.hit(what, lambda axis: taps(_as_sizes(axis), resize.settings, np.float64))


@node_rule(
    "old-resize", "misread", "Resize Upsample", "converts the model to opset 11",
    "the operators' plugins, and Resize's prototype in CANN 8.1", LIKELY,
)  # fmt: skip
def _old_coordinates(n: Subject) -> Hit | None:
    """A linear Upsample or Resize of opset 10, or a nearest Upsample with a fractional scale. ATC
    takes `half_pixel` coordinates where the standard has `asymmetric` ones.
    """
    if n.version >= 11 or not (
        n["mode"] == "linear" or (n.op_type, n["mode"]) == ("Upsample", "nearest")
    ):
        return None
    resize, centred = _Resize(n), {_MODE: "half_pixel", "nearest_mode": "round_prefer_ceil"}
    what = "its coordinates are taken for half_pixel, not asymmetric"
    hit = resize.hit(
        what, lambda axis: taps(_as_sizes(axis), resize.settings | centred, np.float64)
    )
    return hit and hit._replace(mend="export the model at opset 11 or later", opsets=_LATER)


@node_rule(
    "upsample", "refused", "Upsample", "converts the model to opset 11", CV,
    "certain for the mode; likely for the opset",
)  # fmt: skip
def _upsample(n: Subject) -> Hit | None:
    """`mode` is neither nearest nor linear, or `scales` is an attribute, as at opset 8."""
    if n["mode"] not in ("nearest", "linear"):
        return Hit(f"the parser knows no mode '{n['mode']}'", "use nearest or linear")
    if n.version > 8:
        return None
    what, remedy = "the parser never reads the attribute scales", "export the model at opset 11"
    return Hit(what, remedy, likely=True, opsets=_LATER)


@node_rule(
    "gridsample-attributes", "refused", "GridSample", "writes both attributes",
    f"{CV}; CANN 8.1, `grid_sampler_2d.py`", LIKELY,
)  # fmt: skip
def _grid_sample(n: Subject) -> Hit | None:
    """`mode` or `padding_mode` is absent, and is passed on as an empty text. Or it has five axes."""
    if n.x.rank == 5:
        return Hit("it has five axes, but ATC samples only images", "export the model without it")
    if not (absent := {name: n[name] for name in ("mode", "padding_mode") if not n.has(name)}):
        return None
    return Hit(f"without {' and '.join(absent)}, the kernel gets an empty text", n.edit(**absent))


@node_rule("roialign-max", "misread", "RoiAlign", "", CV)
def _roi_align(n: Subject) -> Hit | None:
    """`mode` is dropped, so it always averages."""
    if n["mode"] == "avg":
        return None
    return Hit(f"mode = {n['mode']} is dropped: it averages", "export the model with mode = avg")
