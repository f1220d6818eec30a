"""Which elements a Resize or an Upsample reads on each axis, and forms of it that ATC reads rightly."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ortops.cann.node import RuleDraft, RuleNode
from ortops.definition import Array, Builder, DataType, Dim, equal, known
from ortops.definition.dtypes import widened
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import FIX_THE_SIZES, CannotRewrite

_TIE = 1e-6
"""ONNX Runtime takes a coordinate this near to a half for a tie."""
_UP_FROM = {
    "round_prefer_floor": 0.5 + _TIE,
    "round_prefer_ceil": 0.5 - _TIE,
    "floor": 1.0,
    "ceil": 0.0,
}
"""For each `nearest_mode`, the fraction above which a coordinate is rounded up."""
_COMPUTED_MODES = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")
MODE = "coordinate_transformation_mode"
PLAIN_FILTER = {"cubic_coeff_a": -0.75, "exclude_outside": 0, "antialias": 0}
_BEFORE_OPSET_11 = {MODE: "asymmetric", "nearest_mode": "floor", "mode": "", **PLAIN_FILTER}
_POLICIES = {"not_larger": min, "not_smaller": max}
_LINEAR_MODES = {"pytorch_half_pixel": "half_pixel", "align_corners": "align_corners"}
_MAX_EXTENT = 2**24
# Where an extent or a scale is open, these stand in for it. A small scale needs a long odd extent.
_TRIALS = (
    (5, 2.0), (12, 0.4), (32, 1.5), (7, 0.75), (100, 3.25), (18, 2.0), (27, 0.4), (619, 0.75)
)  # fmt: skip


class ResizedAxis(NamedTuple):
    """One axis of a Resize."""

    before: int
    after: int
    scale: float
    """Not always `after / before`: given scales count as they are."""
    crop: tuple[float, float] = (0.0, 1.0)

    def by_sizes(self) -> "ResizedAxis":
        return self._replace(scale=self.after / self.before)


class ResizeTaps(NamedTuple):
    """Which elements each element of a result reads, and with which weights: a row for each."""

    places: Array
    weights: Array
    outside: Array
    """Whether it is the `extrapolation_value` instead."""

    def matches(self, other: "ResizeTaps", before: int) -> bool:
        """Whether both make the same of random numbers."""
        x = np.random.default_rng(0).standard_normal(before)
        a, b = (np.where(t.outside, 0, (x[t.places] * t.weights).sum(1)) for t in (self, other))
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-5)


def taps(
    axis: ResizedAxis, settings: Mapping[str, Any], dtype: type[np.floating[Any]]
) -> ResizeTaps:
    """The taps of one axis. ONNX Runtime computes its coordinates in float32; in float64 they are exact."""
    at = _coordinates(axis, settings[MODE], dtype)
    at = np.round(at, 9) if dtype is np.float64 else at.astype(np.float64)
    last = axis.before - 1
    outside = ((at < 0) | (at > last)) & (settings[MODE] == "tf_crop_and_resize")
    if settings["mode"] == "nearest":
        places = (np.floor(at) + (at % 1 > _UP_FROM[settings["nearest_mode"]]))[:, None]
        return ResizeTaps(places.clip(0, last).astype(np.int64), np.ones_like(places), outside)
    cubic, stretch = settings["mode"] == "cubic", min(axis.scale, 1) if settings["antialias"] else 1
    reach = math.ceil((2 if cubic else 1) / stretch)
    places = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
    d, a = np.abs(places - at[:, None]) * stretch, settings["cubic_coeff_a"]
    if cubic:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.select([d <= 1, d < 2], [near, far])
    else:
        weights = np.maximum(1 - d, 0)
    if settings["exclude_outside"]:
        weights *= ((places >= 0) & (places <= last)) | outside[:, None]
    weights /= weights.sum(1, keepdims=True)
    return ResizeTaps(places.clip(0, last).astype(np.int64), weights, outside)


def nearest_on_chip(axis: ResizedAxis, mode: str) -> ResizeTaps:
    i, before, after = np.arange(axis.after), axis.before, axis.after
    if mode in ("half_pixel", "pytorch_half_pixel"):
        places = (2 * i + 1) * before // (2 * after)
    elif mode == "align_corners":
        places = (2 * i * (before - 1) + after - 1) // max(2 * (after - 1), 1)
    else:
        places = i * before // after
    return ResizeTaps(
        places.clip(0, before - 1)[:, None], np.ones((after, 1)), np.zeros(after, bool)
    )


def linear_on_chip(axis: ResizedAxis, mode: str) -> ResizeTaps:
    """The taps of ResizeBilinearV2, which knows three kinds of coordinates and takes them from the two sizes."""
    kind = _LINEAR_MODES.get(mode, "asymmetric")
    settings = {MODE: kind, "mode": "linear", **PLAIN_FILTER}
    return taps(axis.by_sizes(), settings, np.float64)


def _coordinates(axis: ResizedAxis, mode: str, dtype: type[np.floating[Any]]) -> Any:
    i, half, one = np.arange(axis.after, dtype=dtype), dtype(0.5), dtype(1)
    before, after, scale, start, end = map(dtype, (*axis[:3], *axis.crop))
    if scale == 1:  # ONNX Runtime does not even crop such an axis.
        return i
    if mode == "tf_crop_and_resize":
        if after == 1:
            return i + half * (start + end) * (before - one)
        return start * (before - one) + i * (end - start) * (before - one) / (after - one)
    if after == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return i
    if mode == "align_corners":
        return i * (before - one) / (after - one)
    if mode == "asymmetric":
        return i / scale
    if mode == "tf_half_pixel_for_nn":
        return (i + half) / scale
    if mode == "half_pixel_symmetric":  # Here alone, ONNX Runtime divides in float64.
        shift = before / 2 * (one - after / (scale * before))
        return (shift + (i.astype(np.float64) + 0.5) / scale - 0.5).astype(dtype)
    return (i + half) / scale - half


class Resizing:
    """A Resize or an Upsample of any opset, in one form."""

    def __init__(self, n: RuleNode) -> None:
        self.n, self.nearest = n, n["mode"] == "nearest"
        self.settings: dict[str, Any] = {
            name: old if n[name] is None else n[name] for name, old in _BEFORE_OPSET_11.items()
        }
        self.axes = [axis % n.rank for axis in n["axes"] or range(n.rank)]
        self.by = "sizes" if (sizes := n.input("sizes")) and sizes.size != 0 else "scales"
        self.policy = _POLICIES.get(n["keep_aspect_ratio_policy"]) if self.by == "sizes" else None
        self.crops = self.settings[MODE] == "tf_crop_and_resize"
        self._roi = n.array("roi") if self.crops else np.repeat([0.0, 1.0], len(self.axes))
        self.wanted = self._wanted()
        """For each axis that may change, its size or scale. None if only the run can tell."""
        self.is_open = (
            self._roi is None
            or None in self.wanted.values()
            or not known(*(n.shape[axis] for axis in self.wanted))
        )

    def _wanted(self) -> dict[int, Any]:
        x, source = self.n.tensor("X"), self.n.tensor(self.by)
        array = self.n.array(self.by) if source else np.array(self.n["scales"])
        given: list[Dim | float | None] = [None] * len(self.axes)
        if array is not None:
            given = array.ravel().tolist()
        elif source and source.values:  # PyTorch reads the batch and the channels from the shape.
            given = list(source.values)
        if len(given) != len(self.axes):
            raise CannotRewrite(f"it has {len(given)} {self.by} for {len(self.axes)} axes")

        def stays(axis: int, new: Dim | float | None) -> bool:
            if new is None:  # Nothing is known, so the first two axes are taken to stay.
                return axis < min(2, max(self.axes))
            return bool(new == (x.extent(axis) if x and self.by == "sizes" else 1))

        return {
            axis: new if isinstance(new, int | float) else None
            for axis, new in zip(self.axes, given, strict=True)
            if self.policy or not stays(axis, new)
        }

    def trials(self) -> Iterator[dict[int, ResizedAxis]]:
        """The axes that may change: as they are, or else at a few sizes that they might have."""
        for extent, scale in _TRIALS if self.is_open else _TRIALS[:1]:
            axes = {place: self._axis(place, extent, scale) for place in self.wanted}
            if self.policy:
                common = self.policy(axis.scale for axis in axes.values())
                axes = {
                    place: axis._replace(after=int(common * axis.before + 0.5), scale=common)
                    for place, axis in axes.items()
                }
            if any(max(axis.before, axis.after) > _MAX_EXTENT for axis in axes.values()):
                raise CannotRewrite(f"an axis has more than {_MAX_EXTENT} elements")
            # ONNX Runtime copies a tensor whose shape stays, whatever the scales are. With
            # `antialias`, it does so for each axis.
            kept = [place for place, axis in axes.items() if axis.before == axis.after]
            if len(kept) == len(axes) or self.settings["antialias"]:
                axes |= {place: axes[place]._replace(scale=1.0) for place in kept}
            yield {place: axis for place, axis in axes.items() if min(axis.before, axis.after) > 0}

    def any_axis(self, key: object, test: Callable[[ResizedAxis], bool]) -> bool:
        """Whether a test holds in any trial. It may depend only on `key`, the settings and the axis."""
        kind = key, *self.settings.items()
        axes = (axis for trial in self.trials() for axis in trial.values())
        return any(self.n.cache.once((*kind, x), functools.partial(test, x)) for x in axes)

    def _axis(self, place: int, some_extent: int, some_scale: float) -> ResizedAxis:
        extent, wanted = self.n.shape[place], self.wanted[place]
        before = int(extent) if known(extent) else some_extent
        if self.by == "sizes":
            after = math.ceil(before * some_scale) if wanted is None else wanted
            scale = after / max(before, 1)
        else:
            scale = some_scale if wanted is None else wanted
            after = int(np.float32(before) * np.float32(scale))
            # A scale such as 0.6 is meant to give a whole size, though float32 cannot hold it.
            scale = after / before if abs(before * scale - after) < 1e-6 * after else scale
        if self._roi is None:
            return ResizedAxis(before, after, scale, (0.1, 1.1))
        start, end = self._roi.reshape(2, -1)[:, self.axes.index(place)].tolist()
        return ResizedAxis(before, after, scale, (start, end))


def gathered(g: Builder, n: RuleDraft) -> Results:
    resizing = Resizing(n)
    if not (resizing.nearest or n.x.dtype.is_floating_point()):
        raise CannotRewrite("it interpolates integers; cast them to float32")
    if resizing.is_open:
        return _gathered_in_gears(g, n, resizing)
    if len(axes := next(resizing.trials())) < len(resizing.wanted):
        raise CannotRewrite("its result is empty")
    y = n.x if resizing.nearest else g.cast(n.x, widened(n.x.dtype))
    outside: Array = np.zeros([1] * n.rank, bool)
    for place, axis in axes.items():
        found, later = taps(axis, resizing.settings, np.float32), [1] * (n.rank - 1 - place)
        outside = outside | found.outside.reshape(-1, *later)
        if resizing.nearest:
            y = g.Gather(y, found.places[:, 0], axis=place)
        else:
            terms = g.Gather(y, found.places, axis=place)
            weights = found.weights.reshape(*found.weights.shape, *later)
            y = g.ReduceSum(terms * weights, axes=[place + 1], keepdims=0)
    if outside.any():
        y = g.Where(outside, np.array(n["extrapolation_value"]).astype(y.dtype.numpy()), y)
    return g.cast(y, n.x.dtype)


def _gathered_in_gears(g: Builder, n: RuleDraft, resizing: Resizing) -> Results:
    """Resizes by Gathers, with taps that the graph computes from the shape.

    Only in gears does ATC fold those, and not round them.
    """
    mode, settings = resizing.settings[MODE], resizing.settings
    is_plain = n["mode"] != "cubic" and not (resizing.policy or settings["antialias"])
    if not (n.context.options.gears and is_plain and mode in _COMPUTED_MODES):
        raise CannotRewrite(FIX_THE_SIZES)
    given = n.input(resizing.by) or g.constant(n["scales"], DataType.FLOAT)
    before = g.cast(g.Gather(g.Shape(n.x), resizing.axes), DataType.FLOAT)
    given = g.cast(given, DataType.FLOAT)
    after = given if resizing.by == "sizes" else g.Floor(before * given)
    scales = given / before if resizing.by == "sizes" else given
    # ONNX Runtime copies a tensor whose shape stays, whatever the scales are.
    scales = g.Where(g.ReduceSum(abs(after - before)) > 0.0, scales, 1.0)
    y = n.x if resizing.nearest else g.cast(n.x, widened(n.x.dtype))
    for place, axis in enumerate(resizing.axes):
        if axis not in resizing.wanted and None not in resizing.wanted.values():
            continue
        last, count, scale = before[place] - 1.0, after[place], scales[place]
        i = g.cast(g.Range(0, g.cast(count, DataType.INT64), 1), DataType.FLOAT)
        at = i / scale if mode == "asymmetric" else (i + 0.5) / scale - 0.5
        if mode == "align_corners":
            at = i * last / g.Max(count - 1.0, 1.0)
        elif mode == "pytorch_half_pixel":
            at = g.Where(count > 1.0, at, i)
        at = g.Clip(at, 0.0, last)
        low = g.Floor(at)
        if resizing.nearest:
            is_up = at - low > _UP_FROM[settings["nearest_mode"]]
            y = g.Gather(y, g.cast(low + g.cast(is_up, DataType.FLOAT), DataType.INT64), axis=axis)
        else:
            first, second = (
                g.Gather(y, g.cast(each, DataType.INT64), axis=axis) for each in (low, g.Ceil(at))
            )
            share = g.cast(g.Reshape(at - low, [-1, *[1] * (n.rank - 1 - axis)]), y.dtype)
            y = first * (1.0 - share) + second * share
    return g.cast(y, n.x.dtype)


def with_pytorch_coordinates(g: Builder, n: RuleDraft) -> Results:
    """A linear Resize with half pixels, under the one name for them that ATC passes on.

    Under that name, an axis that shrinks to one element takes its first and not its middle. The
    middle one of three is the same, so such an axis gets three.
    """
    resizing, renamed = Resizing(n), {MODE: "pytorch_half_pixel"}
    if not (shrinking := [axis for axis in resizing.wanted if may_shrink_to_one(resizing, axis)]):
        return n.emit(**renamed)
    if not resizing.is_open or (n.context.options.gears and resizing.by != "sizes"):
        return gathered(g, n)
    if resizing.by != "sizes" or resizing.policy:
        raise CannotRewrite(
            "an axis may shrink to one element; give sizes or ranges with --input_shape"
        )
    sizes, places = n.operand(3), list(map(resizing.axes.index, shrinking))
    extra = g.Max(2 - sizes, 0) * np.isin(range(len(resizing.axes)), places).astype(np.int64)
    n.set_input("sizes", sizes + extra * 2)
    starts = g.Gather(extra, places)
    return g.Slice(n.emit(**renamed)[0], starts, starts + g.Gather(sizes, places), shrinking)


def may_shrink_to_one(resizing: Resizing, axis: int) -> bool:
    wanted, n = resizing.wanted[axis], resizing.n
    if not resizing.is_open:
        found = next(resizing.trials()).get(axis)
        return found is not None and found.after == 1 < found.before
    enough = 2 if resizing.by == "sizes" else 1
    if wanted is not None and wanted >= enough and not resizing.policy:
        return False
    extents = n.context.extents
    before, after = (extents.of(each, axis) for each in (n.node.inputs[0], n.node.outputs[0]))
    return extents.may_exceed(before, 1, where=equal(after, 1))


def as_on_chip(g: Builder, n: RuleDraft) -> Results:
    """The Resize that the chip computes: of two sizes, with the coordinates that ATC passes on."""
    resizing, is_old = Resizing(n), n.version < 11
    if resizing.axes != list(range(n.rank)) or (resizing.nearest and n.rank != 4):
        return None  # Its sizes no longer fit its axes, which may well stop the build.
    sizes = n.input(resizing.by) or g.constant(n["scales"], DataType.FLOAT)
    if resizing.by == "scales":
        sizes = g.cast(g.cast(g.Shape(n.x), DataType.FLOAT) * sizes, DataType.INT64)
    mode, is_image = resizing.settings[MODE], n.rank == 4 and n["mode"] != "cubic"
    if is_image:
        sizes = g.Concat(g.Slice(g.Shape(n.x), [0], [2]), g.Slice(sizes, [2], [4]), axis=0)
    is_centred = is_old and (n.op_type == "Upsample" if resizing.nearest else not is_image)
    if is_centred or (resizing.nearest and mode == "half_pixel"):
        mode = "half_pixel"
    elif resizing.nearest or is_image:
        mode = _LINEAR_MODES.get(mode, "asymmetric")
    roi = n.input("roi") if mode == "tf_crop_and_resize" else None
    rounding = "floor" if mode == "asymmetric" else "round_prefer_ceil"
    return g.Resize(n.x, roi, None, sizes, mode=n["mode"], **{MODE: mode}, nearest_mode=rounding)
