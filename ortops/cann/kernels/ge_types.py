"""The operators of GE, ATC's graph engine, that ONNX's become: in the parser, and after fusion.

ATC's precision options speak of these, and not of ONNX's.
"""

import math
from collections.abc import Sequence

import onnx_ir as ir

from ortops.cann.chips import Family
from ortops.definition import Dim
from ortops.model.graph import definition_of, input_of
from ortops.runtime.stepping.constants import Constants
from ortops.shapes.inference import Inference

# Where they differ from the ONNX name. The first does the work; the others are its variants.
_GE_TYPES = {
    "And": "LogicalAnd", "BitShift": "RightShift LeftShift", "BitwiseNot": "Invert",
    "GlobalAveragePool": "ReduceMean", "Not": "LogicalNot", "Or": "LogicalOr",
    "ArgMax": "ArgMaxV2", "AveragePool": "AvgPoolV2", "BatchNormalization": "BatchNorm",
    "Clip": "ClipByValue", "Col2Im": "Col2ImV2", "Concat": "ConcatD",
    "ConstantOfShape": "Fill",
    "Conv": "Conv2D", "ConvTranspose": "Conv2DTranspose",
    "CumSum": "Cumsum", "Det": "MatrixDeterminant", "Div": "RealDiv",
    "Einsum": "BatchMatMulV2 Einsum", "GRU": "DynamicGRUV2 CommonGRU", "Gather": "GatherV2",
    "GatherND": "GatherNd", "Gemm": "MatMulV2", "GlobalMaxPool": "ReduceMax",
    "GreaterOrEqual": "GreaterEqual", "GridSample": "GridSampler2D", "Hardmax": "HardMax",
    "InstanceNormalization": "InstanceNorm", "IsNaN": "IsNan", "LSTM": "DynamicRNN CommonLSTM",
    "LayerNormalization": "LayerNorm", "LessOrEqual": "LessEqual", "LogSoftmax": "LogSoftmaxV2",
    "LpNormalization": "LpNormV2", "LpPool": "AvgPoolV2 Power", "MatMul": "BatchMatMulV2",
    "Max": "Maximum", "MaxPool": "MaxPoolV3 MaxPool", "MaxRoiPool": "ROIPooling",
    "Mean": "AccumulateNV2", "MeanVarianceNormalization": "MVNV2", "Min": "Minimum",
    "NonMaxSuppression": "NonMaxSuppressionV7 NonMaxSuppressionV6", "Pad": "PadV3",
    "ReduceL1": "LpNormV2", "ReduceL2": "LpNormV2", "ReduceLogSum": "ReduceSum Log",
    "ReduceSumSquare": "SquareSumV1", "Resize": "Resize ResizeNearestNeighborV2",
    "RoiAlign": "ROIAlign", "Scatter": "ScatterElements",
    "ScatterND": "TensorScatterUpdate ScatterNdUpdate", "Slice": "StridedSliceV2",
    "Softmax": "SoftmaxV2", "Split": "Split SplitV", "Squeeze": "Squeeze SqueezeV3",
    "Sum": "AccumulateNV2", "Unsqueeze": "Unsqueeze UnsqueezeV3", "Upsample": "Resize",
    "Where": "SelectV2",
}  # fmt: skip

_IN_3D = {
    "AveragePool": "AvgPool3D", "Conv": "Conv3D", "ConvTranspose": "Conv3DTranspose",
    "MaxPool": "MaxPool3D",
}  # fmt: skip
# Fusion makes these of what the parser gives.
_MADE_LATER = {
    "Conv": "DepthwiseConv2D", "Einsum": "BatchMatMulV2", "GRU": "DynamicGRUV2",
    "LSTM": "DynamicRNN", "NonMaxSuppression": "NonMaxSuppressionV7",
}  # fmt: skip

CUBE = frozenset(
    {"BatchMatMulV2", "MatMulV2", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"}
    | {"Conv2DTransposeD", "Conv3DTransposeD", "FullyConnection"}
)
"""What runs on the chip's matrix unit, which accumulates in float32."""

# A static graph gets these forms, which have a constant input as an attribute.
_WITH_ATTRIBUTE = {
    "AvgPool3D": "AvgPool3DD", "Conv2DTranspose": "Conv2DTransposeD",
    "Conv3DTranspose": "Conv3DTransposeD", "Cumsum": "CumsumD", "ReduceMax": "ReduceMaxD",
    "ReduceMean": "ReduceMeanD", "ReduceMin": "ReduceMinD", "ReduceProd": "ReduceProdD",
    "ReduceSum": "ReduceSumD", "Split": "SplitVD SplitD", "StridedSliceV2": "StridedSliceD",
    "Tile": "TileD",
}  # fmt: skip
_IN_FUSION = {
    "BatchMatMulV2": "BatchMatMulV2 MatMulV2", "BatchNorm": "BNInferenceD BNInfer",
    "Split": "SplitV Split", "StridedSliceV2": "StridedSliceV3", "Trilu": "Triu Tril",
    "TensorScatterUpdate": "ScatterNdUpdate",
}  # fmt: skip
_MULTIPLYING: tuple[Family, ...] = ("310P", "310B", "910", "910B", "A3")
"""They multiply by the reciprocal of a constant divisor."""
_ONE_FLOAT = (ir.DataType.FLOAT, 1)
UNFUSED = {
    **{fused.split()[0]: plain for plain, fused in _WITH_ATTRIBUTE.items()},
    "ArgMaxD": "ArgMaxV2", "FullyConnection": "Conv2D", "Muls": "RealDiv", "SplitVD": "SplitV",
    "Square": "Pow", "StridedSliceV3": "StridedSliceV2", "TopKD": "TopK",
}  # fmt: skip
"""The type that a node keeps where the kernel of its fused type does not take it."""


def ge_types(node: ir.Node) -> tuple[str, ...]:
    """The types that the node has wherever it stands. The first does its work."""
    if (definition := definition_of(node)) and definition.name.startswith("NPU"):
        return (definition.name.removeprefix("NPU"),)
    if node.op_type in _IN_3D and _spatial_axes(node) == 3:
        return (_IN_3D[node.op_type],)
    if node.op_type == "Pad" and node.attributes.get_string("mode") == "reflect":
        return ("MirrorPad",)
    if node.op_type == "Conv" and node.attributes.get_int("group", 1) != 1:
        return ("Conv2D", "DepthwiseConv2D")
    return tuple(_GE_TYPES.get(node.op_type, node.op_type).split())


def parsed_types(node: ir.Node) -> list[str]:
    """The types that `--keep_dtype` can name, since ATC applies it right after parsing."""
    if node.op_type == "GlobalAveragePool":
        return [node.op_type]
    return [each for each in ge_types(node) if each != _MADE_LATER.get(node.op_type)]


def fused_types(
    node: ir.Node, inference: Inference, constants: Constants, family: Family, *, static: bool
) -> tuple[str, ...]:
    """The types after fusion, which comes before precision. The first decides, and a mixlist may name any."""
    if node in inference.faults:  # Its attributes may be of any type.
        return tuple(_GE_TYPES.get(node.op_type, node.op_type).split())
    types, attributes = ge_types(node), node.attributes

    def number() -> float:
        """The second input, if it is a float32 constant of one element. Else NaN."""
        x = inference.tensor(input_of(node, 1))
        array = constants.of(node.inputs[1]) if x and (x.dtype, x.size) == _ONE_FLOAT else None
        return math.nan if array is None else float(array.item())

    if node.domain:
        return types
    match types[0]:
        case "Pow" if number() == 2:
            return ("Square",)
        case "RealDiv" if family in _MULTIPLYING and 1e-6 < abs(number()) < math.inf:
            return ("Muls",)
        case "Conv2D" if static and len(types) == 1 and _is_one_pixel(node, inference):
            return ("FullyConnection",)
        case "ArgMaxV2" if static and family in ("310", "310P"):
            return ("ArgMaxD",)
        case "TopK" if attributes.get_int("sorted", 1) and all(
            x in constants for x in node.inputs[1:]
        ):
            return ("TopKD", "TopKV2")
        case "MaxPoolV3" if is_large_pool(
            attributes.get_ints("kernel_shape", ()), attributes.get_ints("strides", ())
        ):
            return ("MaxPool",)
        case "NonMaxSuppressionV7" if not static and family == "310P":
            return ("NonMaxSuppressionV6",)
        case "InstanceNorm" if family != "310":
            return ("INTrainingUpdateV2", "INTrainingReduceV2")
        case "Resize" if attributes.get_string("mode", "nearest") == "nearest":
            return ("ResizeNearestNeighborV2",)
        case "Resize" if (
            attributes.get_string("mode") == "linear"
            and len(inference.shape(node.inputs[0]) or ()) == 4
        ):
            return ("ResizeBilinearV2",)
        case name if name in _WITH_ATTRIBUTE and static and family != "950":
            if "Conv" in name or all(x in constants for x in node.inputs[1:] if x):
                return (*_WITH_ATTRIBUTE[name].split(), *types[1:])
    return (*_IN_FUSION.get(types[0], types[0]).split(), *types[1:])


def is_large_pool(kernel: Sequence[Dim], strides: Sequence[int]) -> bool:
    """Whether the parser takes another operator for the pool than its usual one."""
    return bool(math.prod(kernel) > 255 or max(strides, default=1) > 63)


def _is_one_pixel(conv: ir.Node, inference: Inference) -> bool:
    shape = inference.shape(conv.outputs[0]) or ()
    return tuple(shape[2:]) == (1, 1)


def _spatial_axes(node: ir.Node) -> int:
    ranks = (len(x.shape) - 2 for x in node.inputs[:2] if x and x.shape is not None)
    return len(node.attributes.get_ints("kernel_shape") or ()) or next(ranks, 2)
