"""The steps between two versions of an operator at which a meaning or a default changed.

A rule edits the call so that it means the same on the other side, or raises CannotRewrite.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.definition import TensorType, ceil_div, known
from ortops.definition.dtypes import HALVES
from ortops.model.graph import constant_tensor
from ortops.model.tensors import as_tensor
from ortops.rewrite.draft import Draft
from ortops.rewrite.node_view import CannotRewrite
from ortops.rewrite.opsets.window import SlidingWindow, overhanging_axes

Adapter = Callable[[Draft], None]
Adapters = dict[tuple[str, int], Adapter]
UPWARD: Adapters = {}
DOWNWARD: Adapters = {}
"""By operator, and by the opset that brought the change."""

REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
SOFTMAXES = "Softmax LogSoftmax Hardmax"


def _at(opset: int, names: str, *tables: Adapters) -> Callable[[Adapter], Adapter]:
    def register(rule: Adapter) -> Adapter:
        for table in tables:
            table.update({(name, opset): rule for name in names.split()})
        return rule

    return register


def _lacks(table: Adapters, opset: int, names: str, attribute: str, *values: str) -> None:
    """Register that an attribute has some values on one side only."""

    @_at(opset, names, table)
    def rule(call: Draft) -> None:
        if call[attribute] in values:
            change = "came" if table is DOWNWARD else "went"
            raise CannotRewrite(f"{attribute} = '{call[attribute]}' {change} with opset {opset}")


_lacks(DOWNWARD, 19, "Pad", "mode", "wrap")
_lacks(UPWARD, 13, "Resize", "coordinate_transformation_mode", "tf_half_pixel_for_nn")
_lacks(DOWNWARD, 18, "ScatterElements ScatterND", "reduction", "max", "min")
_lacks(DOWNWARD, 29, "ScatterElements ScatterND", "reduction", "mean")


@_at(19, "Resize", DOWNWARD)
def _symmetric_pixels(call: Draft) -> None:
    # They are the usual half pixels, unless a scale gives a size that is not whole.
    if call[mode := "coordinate_transformation_mode"] != "half_pixel_symmetric":
        return
    whole = call["keep_aspect_ratio_policy"] == "stretch"
    if not call.input("sizes"):
        scales = zip(call["axes"] or range(call.rank), call.numbers("scales") or (), strict=True)
        extents = ((call.x.extent(axis), scale) for axis, scale in scales)
        whole = all(np.float32(scale * (n if known(n) else 1)) % 1 == 0 for n, scale in extents)
    if not whole:
        raise CannotRewrite(f"opset 18 has no {mode} 'half_pixel_symmetric'")
    call[mode] = "half_pixel"


@_at(11, "Resize", UPWARD, DOWNWARD)
@_at(9, "Scan", UPWARD, DOWNWARD)
@_at(21, "GroupNormalization", UPWARD, DOWNWARD)
@_at(24, "Attention", DOWNWARD)
@_at(28, "BitShift", DOWNWARD)
def _another_operator(call: Draft) -> None:
    raise CannotRewrite(f"{call.op_type} means something else there")


@_at(6, "Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor HardSigmoid", UPWARD)
@_at(6, "InstanceNormalization LeakyRelu Log Max Mean Min Mul Neg Reciprocal Relu", UPWARD)
@_at(6, "Sigmoid Sqrt Sub Sum Tanh Gemm", UPWARD)
@_at(5, "Reshape", UPWARD)
@_at(7, "AveragePool BatchNormalization Dropout", UPWARD)
def _hints_to_caffe2(call: Draft) -> None:
    call["consumed_inputs"] = call["is_test"] = None


@_at(7, "Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor", UPWARD)
def _broadcast_became_implicit(call: Draft) -> None:
    if call["broadcast"] and call["axis"] is not None and (b := call.input("B") or call.input("Y")):
        if b.shape is None:
            raise CannotRewrite("the rank of its second input is unknown; declare it")
        if later := call.rank - call["axis"] % call.rank - len(b.shape):
            aligned = call.g.Unsqueeze(b, axes=[*range(-later, 0)])
            call.set_input(call.schema.inputs[1].name, aligned)
    call["broadcast"] = call["axis"] = None


@_at(8, "Max Mean Min Sum", DOWNWARD)
def _broadcast_came(call: Draft) -> None:
    shapes = {each.shape if isinstance(each, TensorType) else None for each in call.input_types}
    if len(call.inputs) > 1 and (len(shapes) > 1 or None in shapes):
        raise CannotRewrite("its inputs may differ in shape, and broadcasting came with opset 8")


@_at(11, "ArgMax ArgMin Compress Concat Flatten Gather OneHot Split Squeeze TopK", DOWNWARD)
@_at(11, f"{REDUCTIONS} {SOFTMAXES} Unsqueeze Slice", DOWNWARD)
def _negative_axes_came(call: Draft) -> None:
    for name in ("axis", "axes"):
        axes = call.numbers(name) or []
        if min(axes, default=0) < 0:
            added = len(axes) if call.op_type in ("OneHot", "Unsqueeze") else 0
            axes = [axis + (call.rank + added) * (axis < 0) for axis in axes]
            if given := call.input(name):
                call.set_input(name, call.constant(axes, given.dtype))
            else:
                call[name] = axes[0] if name == "axis" else axes


@_at(11, "Scan", DOWNWARD)
def _negative_scan_axes_came(call: Draft) -> None:
    if min((0, *(call["scan_input_axes"] or ()), *(call["scan_output_axes"] or ()))) < 0:
        raise CannotRewrite("negative axes came with opset 11")


@_at(13, SOFTMAXES, UPWARD, DOWNWARD)
def _softmax_no_longer_flattens(call: Draft) -> None:
    call["axis"] = axis = call["axis"]
    if axis != -1 and axis != call.rank - 1:
        raise CannotRewrite("before opset 13, it spans all axes from `axis` on")


@_at(25, "Attention", UPWARD, DOWNWARD)
def _kernel_gave_way_to_body(call: Draft) -> None:
    if call.gives(3) or ((mask := call.input("attn_mask")) and mask.dtype != DataType.BOOL):
        raise CannotRewrite("from opset 25 on, ONNX Runtime masks otherwise")


@_at(14, "BatchNormalization", UPWARD)
def _training_became_explicit(call: Draft) -> None:
    if len(call.outputs) > 1:
        raise CannotRewrite("the outputs that it has for training changed with opset 14")


@_at(19, "Cast CastLike QuantizeLinear", DOWNWARD)
def _saturate_is_for_float8(call: Draft) -> None:
    call["saturate"] = None


@_at(24, "Cast CastLike", DOWNWARD)
def _round_mode_is_for_float8e8m0(call: Draft) -> None:
    call["round_mode"] = None


@_at(11, "Clip", DOWNWARD)
def _bounds_may_cross(call: Draft) -> None:
    low, high = call.numbers("min"), call.numbers("max")
    if not (low or [DataType.FLOAT.min])[0] <= (high or [DataType.FLOAT.max])[0]:
        raise CannotRewrite("ONNX Runtime takes no `min` above `max` before opset 11")


@_at(12, "Clip", UPWARD, DOWNWARD)
def _kernel_for_halves_came(call: Draft) -> None:
    # Without one, an absent bound is the largest float32, which is infinite in float16.
    if call.x.dtype == DataType.FLOAT16:
        widest = np.inf if call.version < 12 else call.x.dtype.max
        for name, bound in (("min", -widest), ("max", widest)):
            call.set_input(name, call.input(name) or call.constant(bound, call.x.dtype))


@_at(11, "If", DOWNWARD)
def _branches_may_differ(call: Draft) -> None:
    for pair in zip(call["then_branch"].outputs, call["else_branch"].outputs, strict=True):
        shapes = set(map(call.inference.shape, pair))
        if len(shapes) > 1 or None in shapes:
            raise CannotRewrite("its branches may differ in shape, which came with opset 11")


@_at(13, "MeanVarianceNormalization", UPWARD)
def _body_needs_the_axes(call: Draft) -> None:
    # onnx's checker does not hand the default to the function body.
    call["axes"] = call["axes"]


@_at(12, "Constant", DOWNWARD)
def _short_forms_came(call: Draft) -> None:
    for attribute in list(call.attributes.values()):
        if attribute.name in ("value_string", "value_strings"):
            texts = np.array(attribute.value, object)
            call.attributes = {"value": ir.AttrTensor("value", as_tensor(texts))}
        elif attribute.name != "value" and (tensor := constant_tensor(attribute)) is not None:
            call.attributes = {"value": ir.AttrTensor("value", tensor)}


@_at(20, "DFT", UPWARD, DOWNWARD)
def _default_axis_changed(call: Draft) -> None:
    if call.version < 20:
        call["axis"] = call["axis"]
    elif (axis := (call.numbers("axis") or [-2])[0]) < 0:
        call.set_input("axis", call.constant(axis + call.rank, DataType.INT64))


@_at(10, "Dropout", UPWARD, DOWNWARD)
@_at(12, "Dropout", UPWARD, DOWNWARD)
def _dropout_learnt_to_train(call: Draft) -> None:
    if call.gives(1) or any(call.numbers("training_mode") or ()):
        raise CannotRewrite("its mask and its training mode changed with opsets 10 and 12")
    call["seed"], call.inputs[1:], call.output_types[1:] = None, [], []


@_at(11, "Gemm", DOWNWARD)
def _bias_became_optional(call: Draft) -> None:
    if call.input("C") is None:
        call.set_input("C", call.constant([0], call.result_type))


@_at(29, "Gemm", DOWNWARD)
def _batches_came(call: Draft) -> None:
    if call.rank != 2:
        raise CannotRewrite("a first input that is no matrix came with opset 29")


@_at(20, "GridSample", UPWARD, DOWNWARD)
def _modes_were_renamed(call: Draft) -> None:
    if call.version >= 20 and call.rank != 4:
        raise CannotRewrite("images that are not 2-D came with opset 20")
    if call["mode"] != "nearest":
        call["mode"] = ("bi" if call.version >= 20 else "") + call["mode"].removeprefix("bi")


@_at(22, "AveragePool LpPool MaxPool", DOWNWARD)
def _windows_in_the_padding_went(call: Draft) -> None:
    if call["ceil_mode"] and overhanging_axes(call):
        raise CannotRewrite(
            "before opset 22, the standard keeps a last window that starts in the padding"
        )


@_at(19, "AveragePool", DOWNWARD)
def _same_windows_may_end_early(call: Draft) -> None:
    if not (window := SlidingWindow(call)).same:
        return
    axes = zip(window.strides, window.spans, range(2, 2 + window.rank), strict=True)
    for stride, span, axis in axes:
        extent = call.x.extent(axis)
        if stride > span and not (known(extent) and (extent - 1) % stride < span):
            raise CannotRewrite("before opset 19, ONNX Runtime needs SAME windows to reach the end")


@_at(18, "LpPool", DOWNWARD)
def _same_pads_leave_nothing_to_round(call: Draft) -> None:
    if call["auto_pad"].startswith("SAME") and set(call["dilations"] or ()) <= {1}:
        call["ceil_mode"] = None


@_at(28, "Mod", DOWNWARD)
def _floored_floats_came(call: Draft) -> None:
    if not call["fmod"] and call.result_type.is_floating_point():
        raise CannotRewrite("fmod = 0 for floats came with opset 28")


@_at(13, "QuantizeLinear DequantizeLinear", DOWNWARD)
def _axis_came(call: Draft) -> None:
    if any(each and each.size != 1 for each in call.inputs[1:]):
        raise CannotRewrite("a scale for each channel came with opset 13")
    call["axis"] = None


@_at(23, "QuantizeLinear", UPWARD, DOWNWARD)
def _precision_came(call: Draft) -> None:
    # Before, ONNX Runtime divides in float32. Since, it divides in the type of the scale.
    if call.version < 23:
        call["precision"] = None if division_type(call) == scale_type(call) else DataType.FLOAT
    elif division_type(call) == DataType.FLOAT:
        call["precision"] = None
    else:
        raise CannotRewrite("before opset 23, it divides in float32")


def scale_type(call: Draft) -> DataType:
    if not (scale := call.input("y_scale")) or not scale.dtype:
        raise CannotRewrite("the type of its scale is unknown; declare it")
    return scale.dtype


def division_type(call: Draft) -> DataType:
    """The type in which a QuantizeLinear divides."""
    return DataType.FLOAT if call.version < 23 else DataType(call["precision"] or scale_type(call))


@_at(27, "Range", DOWNWARD)
def _stash_type_is_for_halves(call: Draft) -> None:
    if call.result_type not in HALVES:
        call["stash_type"] = None


@_at(18, REDUCTIONS, DOWNWARD)
@_at(13, "ReduceSum", DOWNWARD)
def _noop_is_for_empty_axes(call: Draft) -> None:
    if call.numbers("axes"):
        call["noop_with_empty_axes"] = None


@_at(14, "Reshape", DOWNWARD)
def _allowzero_is_for_empty_tensors(call: Draft) -> None:
    x, shape = call.input_types[:2]
    if not (isinstance(x, TensorType) and isinstance(shape, TensorType)):
        return
    extents, entries = x.shape or (), shape.values
    # Beside a -1, no entry can be 0. Elsewhere a 0 does no harm if the input has one there too.
    harmless = entries is not None and (
        -1 in entries
        or all(
            (known(entry) and entry != 0) or (entry,) == extents[axis : axis + 1]
            for axis, entry in enumerate(entries)
        )
    )
    if harmless or (known(x.size) and x.size > 0):
        call["allowzero"] = None


@_at(13, "Resize", DOWNWARD)
def _inputs_became_optional(call: Draft) -> None:
    for name in ("roi", "scales"):
        call.set_input(name, call.input(name) or call.constant([], DataType.FLOAT))


@_at(18, "Resize", DOWNWARD)
def _resize_axes_came(call: Draft) -> None:
    if call["keep_aspect_ratio_policy"] != "stretch":
        raise CannotRewrite("keep_aspect_ratio_policy came with opset 18")
    if not call["axes"]:
        return
    axes, rank = [axis % call.rank for axis in call["axes"]], call.rank
    defaults = {"roi": [0] * rank + [1] * rank, "scales": [1] * rank, "sizes": call.x.dims(rank)}
    for name, default in defaults.items():
        if (given := call.input(name)) and given.size != 0:
            places = axes + ([axis + rank for axis in axes] if name == "roi" else [])
            call.set_input(name, call.spread(given, places, default))
    call["axes"] = None


@_at(18, "Pad", DOWNWARD)
def _pad_axes_came(call: Draft) -> None:
    if (axes := call.numbers("axes")) is not None and (pads := call.input("pads")):
        places = [axis % call.rank + side for side in (0, call.rank) for axis in axes]
        call.set_input("pads", call.spread(pads, places, [0] * 2 * call.rank))
        call.set_input("axes", None)


@_at(16, "RoiAlign", UPWARD, DOWNWARD)
def _default_became_half_pixel(call: Draft) -> None:
    if call.version >= 16 and call["coordinate_transformation_mode"] != "output_half_pixel":
        raise CannotRewrite("coordinate_transformation_mode = 'half_pixel' came with opset 16")
    call["coordinate_transformation_mode"] = "output_half_pixel" if call.version < 16 else None


@_at(10, "Slice", DOWNWARD)
def _steps_came(call: Draft) -> None:
    if set(call.numbers("steps") or ()) <= {1}:
        call.set_input("steps", None)


@_at(18, "Split", UPWARD, DOWNWARD)
def _num_outputs_came(call: Draft) -> None:
    count = len(call.outputs)
    if call.version < 18:
        call["num_outputs"] = None if call.input("split") else count
    elif call["num_outputs"]:
        call["num_outputs"], extent = None, call.x.extent(call["axis"])
        if count > 1 and not (known(extent) and extent % count == 0):
            most = ceil_div(extent, count)
            sizes = [*[most] * (count - 1), extent - most * (count - 1)]
            vector = call.constant(sizes, DataType.INT64) if known(extent) else call.g.tensor(sizes)
            call.set_input("split", vector)


@_at(13, "Split", DOWNWARD)
def _empty_pieces_came(call: Draft) -> None:
    if min(call.numbers("split") or (), default=1) < 1:
        raise CannotRewrite("ONNX Runtime takes no empty piece before opset 13")
