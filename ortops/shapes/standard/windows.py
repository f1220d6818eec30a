"""Shape rules of convolutions, pools and resizing."""

from fractions import Fraction

from ortops.definition import Dim, agree, ceil_div, minimum, require
from ortops.definition.dims import floor_div, greater_equal, never_below
from ortops.model.window import WindowAttributes
from ortops.shapes.extents import Scaled, Truncated
from ortops.shapes.standard.table import Operands, PartialShape, rule


@rule("Conv ConvInteger MaxPool AveragePool LpPool")
def _window(call: Operands) -> list[PartialShape]:
    convolves, settings = "Conv" in call.op_type, call.settings
    image = call.shapes[0][2:]
    window = WindowAttributes(settings.get, settings.get("kernel_shape") or call.shapes[1][2:])
    pads, rank = window.stated_pads, len(image)
    shape: list[Dim | None] = [None, None]
    if convolves:
        agree(call.shapes[0][1], call.shapes[1][1] * settings.get("group", 1), "the channel count")
    for axis, extent in enumerate(image):
        stride, span = window.strides[axis], window.spans[axis]
        slack = extent + pads[axis] + pads[rank + axis] - span
        if window.same:
            slack = (ceil_div(extent, stride) - 1) * stride
        message = f"on axis {axis + 2}, the window spans {{}}, but the input has extent {{}}"
        # Its pools, unlike its Conv, take a window that is somewhat too large.
        fits = (
            greater_equal(slack, 0)
            if convolves
            else greater_equal(slack, 1 - 2 * stride) & greater_equal(extent, 1)
        )
        require(fits, message, span, extent)
        if settings.get("ceil_mode"):
            shape.append(
                minimum(ceil_div(slack, stride) + 1, ceil_div(extent + pads[axis], stride))
            )
        elif convolves or stride == 1 or never_below(slack + 1, extent):
            shape.append(floor_div(slack, stride) + 1)
        else:
            shape.append(Truncated.of(slack, stride) + 1)
    return [shape] * call.outputs


@rule("ConvTranspose")
def _transposed_window(call: Operands) -> list[PartialShape]:
    settings, image = call.settings, call.shapes[0][2:]
    shape: list[Dim | None] = [call.shapes[0][0], call.shapes[1][1] * settings.get("group", 1)]
    if "output_shape" in settings:
        return [[*shape, *settings["output_shape"][-len(image) :]]]
    window = WindowAttributes(settings.get, call.shapes[1][2:])
    for axis, (extent, stride) in enumerate(zip(image, window.strides, strict=True)):
        full = (extent - 1) * stride + window.spans[axis] + window.extras[axis]
        pads = sum(window.stated_pads[axis :: len(image)])
        shape.append(minimum(full, extent * stride) if window.same else full - pads)
    return [shape]


@rule("Resize Upsample")
def _resize(call: Operands) -> list[PartialShape]:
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
                floor_div(extent * scale.numerator, scale.denominator)
                if exact
                else Scaled.of(extent, scales[index])
            )
        else:
            shape[axis] = None
    return [shape]
