"""Symbolic rules for the standard operators on which onnx-shape-inference is silent or unsound.

It assumes that a Slice never clamps and that two symbols which broadcast are equal, and it gives
no bounds and no requirements. Each rule here returns shapes, in which None leaves an extent to
the other rules. onnx's own rule has already checked the node and found the ranks.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import onnx_ir as ir
import sympy
from onnx.defs import OpSchema

from ortops.definition.dims import (
    Dim,
    agree,
    between,
    broadcast,
    ceil_div,
    exact_div,
    known,
    maximum,
    minimum,
    require,
)
from ortops.definition.tensor_type import TensorType
from ortops.errors import OrtOpsError
from ortops.shapes.extents import Scaled, Select, Truncated
from ortops.shapes.protos import Type, unknown_dim
from ortops.shapes.values import exact_values

Shape = Sequence[Dim | None]


class Call(NamedTuple):
    op_type: str
    settings: dict[str, Any]
    inputs: dict[str, TensorType]
    """By the names in the operator's schema."""
    tensors: list[TensorType]
    """The inputs that are present. All have a rank."""
    outputs: int

    @property
    def shapes(self) -> list[list[Dim]]:
        return [list(each.shape or ()) for each in self.tensors]

    def numbers(self, name: str, default: Sequence[Dim] | None = None) -> Sequence[Dim] | None:
        """An argument that is an attribute at some opsets and an input at others."""
        if name in self.inputs:
            return self.inputs[name].values
        return self.settings.get(name, default)


Rule = Callable[[Call], Sequence[Shape]]
RULES: dict[str, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def apply_own_rule(
    node: ir.Node,
    schema: OpSchema,
    attributes: Mapping[str, ir.Attr],
    inputs: Sequence[TensorType | None],
) -> Sequence[Shape]:
    present = [each for each in inputs if each]
    if any(each.shape is None for each in present):
        return []
    named = {formal.name: each for formal, each in zip(schema.inputs, inputs, strict=False) if each}
    settings = {name: attribute.value for name, attribute in attributes.items()}
    try:
        return RULES[node.op_type](Call(node.op_type, settings, named, present, len(node.outputs)))
    except (LookupError, ValueError, TypeError, ZeroDivisionError) as error:
        given = ", ".join(map(repr, present))
        raise OrtOpsError(f"its attributes {settings} do not fit its inputs {given}") from error


def filled(found: Type | None, shape: Shape | None) -> Type | None:
    """The type that onnx's rule found, with the extents of a better rule."""
    if not isinstance(found, TensorType) or shape is None:
        return found
    before = [unknown_dim() for _ in shape] if found.shape is None else found.shape
    if len(before) != len(shape):
        return found
    return TensorType(
        found.dtype, [a if b is None else b for a, b in zip(before, shape, strict=True)]
    )


@_rule(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less "
    "LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"
)
def _elementwise(call: Call) -> list[Shape]:
    return [broadcast(*call.shapes)]


@_rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> list[Shape]:
    shape = call.numbers("input")
    return [] if shape is None else [shape]


@_rule("Expand")
def _expand(call: Call) -> list[Shape]:
    target = call.numbers("shape")
    return [] if target is None else [broadcast(call.shapes[0], target)]


@_rule("MatMul MatMulInteger")
def _matmul(call: Call) -> list[Shape]:
    a, b = call.shapes[:2]
    agree(a[-1], b[-2:][0], "the inner extent of the first input")
    return [[*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else [])]]


@_rule("Gemm")
def _gemm(call: Call) -> list[Shape]:
    a, b = call.shapes[:2]
    inner = (a[not call.settings.get("transA")], b[bool(call.settings.get("transB"))])
    agree(*inner, "the inner extent of the first input")
    return []


@_rule("Concat")
def _concat(call: Call) -> list[Shape]:
    shape, axis = call.shapes[0], call.settings["axis"] % len(call.shapes[0])
    for other in call.shapes[1:]:
        shape = [
            a + b if index == axis else agree(b, a, f"axis {index} of an input")
            for index, (a, b) in enumerate(zip(shape, other, strict=True))
        ]
    return [shape]


@_rule("Split")
def _split(call: Call) -> list[Shape]:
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


@_rule("Slice")
def _slice(call: Call) -> list[Shape]:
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
        """Counted from the front, and not yet clamped. Exporters write "the end" as a limit."""
        if known(index) and abs(index) >= 2**31 - 1:
            return extent if index > 0 else -1
        if sympy.sympify(index).is_nonpositive:
            return Select.of(-index - 1, extent + index, 0)
        return Select.of(index, index, extent + index)

    first, stop = position(start), position(end)
    if step > 0:
        distance = minimum(stop, extent) - maximum(first, 0)
    else:
        # ONNX Runtime takes the largest integer for "to the end" in this direction too.
        stop = -1 if known(end) and end in (2**31 - 1, 2**63 - 1) else stop
        distance = minimum(maximum(first, 0), extent - 1) - maximum(stop, -1)
    return ceil_div(maximum(distance, 0), abs(step))


@_rule("Reshape")
def _reshape(call: Call) -> list[Shape]:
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
        elif not known(entry) and entry not in extents and not sympy.sympify(entry).is_nonnegative:
            # A computed entry may turn out as 0 or -1, which mean something else.
            special = Select.of(entry, extents[index] if copies else 0, between(0, x.size))
            shape[index] = Select.of(entry - 1, entry, special)
    if -1 not in shape:
        agree(x.size, math.prod(shape), "the number of elements of the input")
        return [shape]
    rest = math.prod(each for each in shape if each != -1)
    require(rest > 0, "-1 stands beside an extent of 0")
    top, bottom = sympy.factor_terms(sympy.sympify(x.size) / rest).as_numer_denom()
    message = "the input has {} elements, expected a multiple of {}"
    inferred = exact_div(top, bottom, message, x.size, rest)
    return [[inferred if each == -1 else each for each in shape]]


@_rule("Conv ConvInteger MaxPool AveragePool LpPool")
def _window(call: Call) -> list[Shape]:
    convolves, settings = "Conv" in call.op_type, call.settings
    image = call.shapes[0][2:]
    kernel, rank = settings.get("kernel_shape") or call.shapes[1][2:], len(image)
    pads = settings.get("pads") or [0] * 2 * rank
    shape: list[Dim | None] = [None, None]
    if convolves:
        agree(call.shapes[0][1], call.shapes[1][1] * settings.get("group", 1), "the channel count")
    for axis, extent in enumerate(image):
        stride, dilation = ((settings.get(n) or [1] * rank)[axis] for n in ("strides", "dilations"))
        span = dilation * (kernel[axis] - 1) + 1
        slack = extent + pads[axis] + pads[rank + axis] - span
        if str(settings.get("auto_pad")).startswith("SAME"):
            # ONNX Runtime's pools leave the dilation out of this padding.
            short = 0 if convolves else span - kernel[axis]
            slack = (ceil_div(extent, stride) - 1) * stride - short
        message = f"on axis {axis + 2}, the window spans {{}}, but the input has extent {{}}"
        # Its pools, unlike its Conv, take a window that is somewhat too large.
        require(
            slack >= 0 if convolves else (slack > -2 * stride) & (extent > 0), message, span, extent
        )
        if settings.get("ceil_mode"):
            shape.append(
                minimum(ceil_div(slack, stride) + 1, ceil_div(extent + pads[axis], stride))
            )
        elif convolves or stride == 1 or sympy.sympify(slack - extent + 1).is_nonnegative:
            shape.append(slack // stride + 1)
        else:
            shape.append(Truncated.of(slack, stride) + 1)
    return [shape] * call.outputs


@_rule("ConvTranspose")
def _transposed_window(call: Call) -> list[Shape]:
    settings, image = call.settings, call.shapes[0][2:]
    shape: list[Dim | None] = [None, call.shapes[1][1] * settings.get("group", 1)]
    for axis, extent in enumerate(() if "output_shape" in settings else image):
        stride, dilation, extra = (
            (settings.get(name) or [default] * len(image))[axis]
            for name, default in (("strides", 1), ("dilations", 1), ("output_padding", 0))
        )
        full = (extent - 1) * stride + dilation * (call.shapes[1][axis + 2] - 1) + 1 + extra
        pads = sum(settings.get("pads", ())[axis :: len(image)])
        same = str(settings.get("auto_pad")).startswith("SAME")
        shape.append(minimum(full, extent * stride) if same else full - pads)
    return [shape]


@_rule("Einsum")
def _einsum(call: Call) -> list[Shape]:
    terms, arrow, result = (
        call.settings["equation"].replace(" ", "").replace("...", ".").partition("->")
    )
    extents: dict[str, list[Sequence[Dim]]] = {}
    for term, shape in zip(terms.split(","), call.shapes, strict=True):
        for letter in term:
            count = len(shape) - (len(term) - 1 - term.index(".")) if letter == "." else 1
            extents.setdefault(letter, []).append(shape[:count])
            del shape[:count]
    if not arrow:
        result = "".join(sorted(each for each in extents if each == "." or terms.count(each) == 1))
    return [[dim for letter in result for dim in broadcast(*extents.get(letter, [[]]))]]


@_rule("SpaceToDepth DepthToSpace")
def _blocks(call: Call) -> list[Shape]:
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


@_rule("Gather")
def _gather(call: Call) -> list[Shape]:
    extent = call.tensors[0].extent(call.settings.get("axis", 0))
    indices = [each for each in call.numbers("indices") or () if known(each)]
    if indices:
        needed = max(max(indices) + 1, -min(indices))
        require(extent >= needed, f"the indices need the extent {needed}, but found {{}}", extent)
    return []


@_rule("BatchNormalization InstanceNormalization")
def _per_channel(call: Call) -> list[Shape]:
    if call.settings.get("spatial", 1) and len(call.shapes[0]) > 1:
        agree(call.shapes[0][1], call.tensors[1].size, "the channel count")
    return []


@_rule("Resize Upsample")
def _resize(call: Call) -> list[Shape]:
    shape: list[Dim | None] = list(call.shapes[0])
    axes, sizes = call.settings.get("axes", range(len(shape))), call.numbers("sizes")
    scales = call.settings.get("scales", ())
    if "scales" in call.inputs and (stored := call.inputs["scales"].constant) is not None:
        scales = stored.numpy().tolist()
    plain_crop = call.settings.get("coordinate_transformation_mode") != "tf_crop_and_resize"
    stretches = call.settings.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    for index, axis in enumerate(axes):
        if sizes and stretches:
            shape[axis] = sizes[index]
        elif scales and plain_crop and 0 < scales[index] < 2**31:
            extent, scale = call.shapes[0][axis], Fraction(scales[index])
            exact = max(scale.numerator, scale.denominator) <= 64
            shape[axis] = (
                extent * scale.numerator // scale.denominator
                if exact
                else Scaled.of(extent, scales[index])
            )
        else:
            shape[axis] = None
    return [shape]


@_rule("Pad")
def _pad(call: Call) -> list[Shape]:
    shape = call.shapes[0]
    pads, axes = call.numbers("pads"), call.numbers("axes", range(len(shape)))
    if pads is None or axes is None or not known(*axes):
        return []
    for index, axis in enumerate(axes):
        shape[axis] += pads[index] + pads[len(axes) + index]
        require(shape[axis] >= 0, f"the pads leave axis {axis} with the extent {{}}", shape[axis])
    return [shape]


@_rule("Range")
def _range(call: Call) -> list[Shape]:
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


@_rule("TopK")
def _top_k(call: Call) -> list[Shape]:
    x, axis = call.tensors[0], call.settings.get("axis", -1)
    k = call.settings["k"] if "k" in call.settings else (call.numbers("K") or [None])[0]
    if k is not None:
        require(k <= x.extent(axis), "k is {}, but the axis has extent {}", k, x.extent(axis))
    return [x.with_extent(axis, between(0, x.extent(axis)) if k is None else k).shape or ()] * 2


@_rule("Squeeze")
def _squeeze(call: Call) -> list[Shape]:
    for axis in call.numbers("axes") or ():
        agree(call.tensors[0].extent(axis), 1, f"the extent of axis {axis}")
    return []


@_rule("NonZero")
def _non_zero(call: Call) -> list[Shape]:
    return [[None, between(0, call.tensors[0].size)]]


@_rule("Compress")
def _compress(call: Call) -> list[Shape]:
    (x, condition), axis = call.tensors, call.settings.get("axis")
    kept = between(0, minimum(condition.size, x.size if axis is None else x.extent(axis)))
    return [[kept] if axis is None else x.with_extent(axis, kept).shape or ()]


@_rule("Unique")
def _unique(call: Call) -> list[Shape]:
    x, axis = call.tensors[0], call.settings.get("axis")
    total = x.size if axis is None else x.extent(axis)
    count = between(minimum(total, 1), total)
    return [
        [count] if axis is None else x.with_extent(axis, count).shape or (),
        [count],
        [total],
        [count],
    ]


@_rule("NonMaxSuppression")
def _suppression(call: Call) -> list[Shape]:
    batch, classes, boxes = call.tensors[1].dims(3)
    (limit,) = call.numbers("max_output_boxes_per_class", [0]) or [boxes]
    return [[between(0, batch * classes * minimum(boxes, maximum(limit, 0))), 3]]
