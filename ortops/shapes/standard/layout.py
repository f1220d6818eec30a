"""Shape rules of operators that make, move or select elements."""

import functools
import math

import sympy

from ortops.definition import (
    Dim,
    agree,
    between,
    ceil_div,
    exact_div,
    known,
    maximum,
    minimum,
    require,
)
from ortops.definition.dims import broadcast, greater_equal, never_below
from ortops.shapes.extents import Select
from ortops.shapes.standard.table import Operands, PartialShape, rule
from ortops.shapes.standard.values import exact_values, mostly_negative


@rule("ConstantOfShape")
def _constant_of_shape(call: Operands) -> list[PartialShape]:
    shape = call.numbers("input")
    return [] if shape is None else [shape]


@rule("Expand")
def _expand(call: Operands) -> list[PartialShape]:
    target = call.numbers("shape")
    return [] if target is None else [broadcast(call.shapes[0], target)]


@rule("Concat")
def _concat(call: Operands) -> list[PartialShape]:
    shape, axis = call.shapes[0], call.settings["axis"] % len(call.shapes[0])
    for other in call.shapes[1:]:
        shape = [
            a + b if index == axis else agree(b, a, f"axis {index} of an input")
            for index, (a, b) in enumerate(zip(shape, other, strict=True))
        ]
    return [shape]


@rule("Split")
def _split(call: Operands) -> list[PartialShape]:
    x, axis, count = call.tensors[0], call.settings.get("axis", 0), call.outputs
    extent, sizes = x.extent(axis), call.numbers("split")
    if sizes:
        agree(extent, sum(sizes), f"the extent of axis {axis}")
    elif "split" in call.inputs:
        sizes = [between(0, extent) for _ in range(count)]
    elif "num_outputs" in call.settings:
        most = ceil_div(extent, count)
        sizes = [*[most] * (count - 1), extent - most * (count - 1)]
        require(sizes[-1] >= 0, f"the extent {{}} cannot be cut into {count} pieces", extent)
    else:
        message = f"axis {axis} has extent {{}}, expected a multiple of {count}"
        sizes = [exact_div(extent, count, message, extent)] * count
    return [x.with_extent(axis, size).shape or () for size in sizes]


@rule("Slice")
def _slice(call: Operands) -> list[PartialShape]:
    shape, starts, ends = call.shapes[0], call.numbers("starts"), call.numbers("ends")
    count = len(starts) if starts is not None else call.inputs["starts"].size
    axes = call.numbers("axes", range(count)) if known(count) else None
    if axes is None or not known(*axes):
        return [[between(0, extent) for extent in shape]]
    steps = call.numbers("steps", [1] * len(axes))
    for index, axis in enumerate(axes):
        if starts is None or ends is None or steps is None or not known(steps[index]):
            shape[axis] = between(0, shape[axis])
        else:
            shape[axis] = _slice_length(shape[axis], starts[index], ends[index], steps[index])
    return [shape]


def _slice_length(extent: Dim, start: Dim, end: Dim, step: int) -> Dim:
    require(step != 0, "a step is 0")

    def position(index: Dim) -> Dim:
        """The index from the front, not yet clamped. Exporters write "the end" as a limit."""
        if known(index) and abs(index) >= 2**31 - 1:
            return extent if index > 0 else -1
        if never_below(0, index):
            return Select.of(-index - 1, extent + index, 0)
        if mostly_negative(index):
            return Select.of(-index - 1, extent + index, index)
        return Select.of(index, index, extent + index)

    first, stop = position(start), position(end)
    if step > 0:
        distance = minimum(stop, extent) - maximum(first, 0)
    else:
        # ONNX Runtime takes the largest integer for "to the end" in this direction too.
        stop = -1 if known(end) and end in (2**31 - 1, 2**63 - 1) else stop
        distance = minimum(maximum(first, 0), extent - 1) - maximum(stop, -1)
    return ceil_div(maximum(distance, 0), abs(step))


@rule("Reshape")
def _reshape(call: Operands) -> list[PartialShape]:
    x, target = call.tensors[0], call.numbers("shape")
    if target is None:
        length = call.inputs["shape"].size
        full = known(x.size) and x.size > 0
        return (
            [[between(1, x.size) if full else None for _ in range(length)]] if known(length) else []
        )
    shape, extents = list(target), call.shapes[0]
    for index, entry in enumerate(target):
        copies = index < len(extents) and not call.settings.get("allowzero")
        if entry == 0 and copies:
            shape[index] = extents[index]
        elif known(entry) or entry in extents:
            continue
        elif not never_below(entry, 0):
            # A computed entry may turn out as 0 or -1, which mean something else.
            special = Select.of(entry, extents[index] if copies else 0, between(0, x.size))
            shape[index] = Select.of(entry - 1, entry, special)
        elif copies and not _factors(entry) <= set().union(
            *map(_factors, extents)
        ):  # Else a 0 means no elements.
            shape[index] = Select.of(entry - 1, entry, extents[index])
    if -1 not in shape:
        agree(x.size, math.prod(shape), "the number of elements of the input")
        return [shape]
    rest = math.prod(each for each in shape if each != -1)
    require(greater_equal(rest, 1), "-1 stands beside an extent of 0")
    top, bottom = sympy.factor_terms(sympy.sympify(x.size) / rest).as_numer_denom()
    message = "the input has {} elements, expected a multiple of {}"
    inferred = exact_div(top, bottom, message, x.size, rest)
    return [[inferred if each == -1 else each for each in shape]]


@functools.lru_cache(maxsize=4096)
def _factors(dim: Dim) -> set[Dim]:
    """The factors that are not numbers."""
    factors = () if known(dim) else sympy.Mul.make_args(sympy.factor_terms(dim))
    return {each.as_base_exp()[0] for each in factors if not each.is_number}


@rule("SpaceToDepth DepthToSpace")
def _blocks(call: Operands) -> list[PartialShape]:
    (batch, channels, *image), size = call.tensors[0].dims(4), call.settings["blocksize"]
    message = "found the extent {}, expected a multiple of {}"
    if call.op_type == "SpaceToDepth":
        return [[batch, channels * size**2, *(exact_div(d, size, message, d, size) for d in image)]]
    return [
        [
            batch,
            exact_div(channels, size**2, message, channels, size**2),
            *(d * size for d in image),
        ]
    ]


@rule("Gather")
def _gather(call: Operands) -> list[PartialShape]:
    extent = call.tensors[0].extent(call.settings.get("axis", 0))
    indices = [each for each in call.numbers("indices") or () if known(each)]
    if indices:
        needed = max(max(indices) + 1, -min(indices))
        require(
            greater_equal(extent, needed),
            f"the indices need the extent {needed}, but found {{}}",
            extent,
        )
    return []


@rule("Pad")
def _pad(call: Operands) -> list[PartialShape]:
    shape = call.shapes[0]
    pads, axes = call.numbers("pads"), call.numbers("axes", range(len(shape)))
    if pads is None or axes is None or not known(*axes):
        return []
    for index, axis in enumerate(axes):
        shape[axis] += pads[index] + pads[len(axes) + index]
        require(
            greater_equal(shape[axis], 0),
            f"the pads leave axis {axis} with the extent {{}}",
            shape[axis],
        )
    return [shape]


@rule("Range")
def _range(call: Operands) -> list[PartialShape]:
    start, limit, delta = ((exact_values(each) or [None])[0] for each in call.tensors)
    if (
        start is None
        or limit is None
        or not delta
        or not known(delta)
        or not sympy.sympify(limit - start).is_integer
    ):
        return []
    return [[maximum(ceil_div((limit - start) * (1 if delta > 0 else -1), abs(delta)), 0)]]


@rule("Squeeze")
def _squeeze(call: Operands) -> list[PartialShape]:
    for axis in call.numbers("axes") or ():
        agree(call.tensors[0].extent(axis), 1, f"the extent of axis {axis}")
    return []


@rule("TopK")
def _top_k(call: Operands) -> list[PartialShape]:
    x, axis = call.tensors[0], call.settings.get("axis", -1)
    k = call.settings["k"] if "k" in call.settings else (call.numbers("K") or [None])[0]
    if k is not None:
        require(k <= x.extent(axis), "k is {}, but the axis has extent {}", k, x.extent(axis))
    return [x.with_extent(axis, between(0, x.extent(axis)) if k is None else k).shape or ()] * 2


@rule("NonZero")
def _non_zero(call: Operands) -> list[PartialShape]:
    # ONNX Runtime takes a scalar for a vector.
    return [[max(call.tensors[0].rank, 1), between(0, call.tensors[0].size)]]


@rule("Compress")
def _compress(call: Operands) -> list[PartialShape]:
    (x, condition), axis = call.tensors, call.settings.get("axis")
    kept = between(0, minimum(condition.size, x.size if axis is None else x.extent(axis)))
    return [[kept] if axis is None else x.with_extent(axis, kept).shape or ()]


@rule("Unique")
def _unique(call: Operands) -> list[PartialShape]:
    x, axis = call.tensors[0], call.settings.get("axis")
    total = x.size if axis is None else x.extent(axis)
    count = between(minimum(total, 1), total)
    return [
        [count] if axis is None else x.with_extent(axis, count).shape or (),
        [count],
        [total],
        [count],
    ]


@rule("NonMaxSuppression")
def _suppression(call: Operands) -> list[PartialShape]:
    batch, classes, boxes = call.tensors[1].dims(3)
    (limit,) = call.numbers("max_output_boxes_per_class", [0]) or [boxes]
    return [[between(0, batch * classes * minimum(boxes, maximum(limit, 0))), 3]]
