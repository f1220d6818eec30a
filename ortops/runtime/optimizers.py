"""The optimisers of ONNX Runtime that a session must do without, since they change results."""

from collections.abc import Collection, Iterator

import onnx_ir as ir
from onnxruntime import SessionOptions

from ortops.model.graph import definition_of, every_node, input_of, made_by, made_from, stored
from ortops.shapes.inference import Inference
from ortops.versions import BREAKS_RESHAPES

_DISABLED = "optimization.disable_specified_optimizers"
_ACCURACY = "session.qdq_matmulnbits_accuracy_level"
NEVER_WORTH_IT = (
    "DivMulFusion",  # It takes 1 / a * b for b / a, also in integers.
    "DoubleQDQPairsRemover",  # It drops one of two roundings.
    "EliminateDropout",  # It may hand on a computed ratio in the place of the data.
    "ExpandElimination",  # It drops an Expand from 1 to 0.
    "FuseReluClip",  # It does not look at which input of the Clip the Relu gives.
    "GatherToSliceFusion",  # It takes the negative numbers of a Range for a Slice's.
    "NoopElimination",  # It takes a float64 near 1 for 1.
    "Pad_Fusion",  # It takes padded weights for the image.
    "QDQPropagationTransformer",  # Without a zero point, it takes int8 for uint8.
    "ReluQuantRewrite",  # It takes each scale to be positive.
    "SkipLayerNormFusion",  # It ignores `axis`.
)
_NORMS = ("LayerNormFusionL1", "LayerNormFusionL2", "LayerNormFusion", "SimplifiedLayerNormFusion")
_LAYOUTS = ("NchwcTransformer", "TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider")


def faulty_optimizers(inference: Inference) -> Iterator[str]:
    """Those that may get this model wrong. The useful ones stay on where a node is of their usual case."""
    yield from NEVER_WORTH_IT
    if BREAKS_RESHAPES:
        yield "ReshapeFusion"
    counts = set[int]()
    for node in every_node(inference.model):
        match node.op_type:
            case "MatMul" if any(len(inference.shape(x) or ()) < 2 for x in node.inputs):
                yield "MatmulTransposeFusion"  # It would transpose a vector too.
            case "MatMulInteger" if _has_scales_by_row(inference, node):
                yield "MatMulIntegerToFloatFusion"  # It would scale the bias too.
            case "Pow" if inference.model.functions or _may_pass_for_a_norm(inference, node):
                yield from _NORMS
            case "Pad" if input_of(node, 3):
                yield from _LAYOUTS  # They ignore `axes`.
            case "Resize" if {"axes", "keep_aspect_ratio_policy"} & node.attributes.keys():
                yield from _LAYOUTS
            case "QuantizeLinear" if inference.model.opset_imports[""] >= 21:
                yield "QDQS8ToU8Transformer"  # It leaves `output_dtype` as it was.
            case "Split" | "PhonySplit" if definition_of(node) or not _has_sizes(node):
                counts.add(len(node.outputs))
    if len(counts) > 1:
        yield "CommonSubexpressionElimination"  # It takes a Split in two for one in three.


def _has_sizes(split: ir.Node) -> bool:
    return bool(input_of(split, 1) or {"split", "num_outputs"} & split.attributes.keys())


def _reader(node: ir.Node | None, op_type: str) -> ir.Node | None:
    """The first node of this operator that reads the node's result, also through Casts."""
    pending = [node] if node else []
    while pending:
        for each in pending.pop().successors():
            if each.op_type == op_type:
                return each
            pending += [each] if each.op_type in ("Cast", "Identity") else []
    return None


def _has_scales_by_row(inference: Inference, product: ir.Node) -> bool:
    """Unless one number scales the first input, and one or a vector the second."""
    scaling = _reader(product, "Mul")
    for scale in scaling.inputs if scaling else ():
        if (shape := inference.shape(scale)) is not None and len(shape) < 2:
            both = made_by(scale, "Mul")
            return bool(both and {(), (1,)}.isdisjoint(map(inference.shape, both.inputs)))
    return True


def _may_pass_for_a_norm(inference: Inference, power: ir.Node) -> bool:
    """Whether it is anything but the square in x / sqrt(mean(x²) + eps), where x may be centred."""
    if all(each.op_type in ("Add", "Mul") for each in power.successors()):  # As in a Gelu.
        return False
    x, exponent = input_of(power), stored(input_of(power, 1))
    total = _reader(mean := _reader(power, "ReduceMean"), "Add")
    division = _reader(_reader(total, "Sqrt"), "Div")
    if not (mean and total and division and input_of(division) is x):
        return True
    epsilons = [each for each in map(stored, total.inputs) if each is not None]
    if (x_type := inference.tensor(x)) is None or exponent is None or not epsilons:
        return True
    means = [mean]
    if centring := made_by(made_from(x, "Cast", "Identity"), "Sub"):
        if made_by(input_of(centring), "ReduceMean"):
            return True
        means += filter(None, [made_by(input_of(centring, 1), "ReduceMean")])
    return not (
        bool((exponent.numpy() == 2).all())
        and all(len(each.shape) < 2 for each in (exponent, *epsilons))
        and all(not (keeps := each.attributes.get("keepdims")) or keeps.value for each in means)
        and (x_type.shape or ())[-1:] != (1,)
    )


def disabled_optimizers(options: SessionOptions | None) -> set[str]:
    return set(filter(None, _entry(options, _DISABLED).split(";"))) if options else set()


def make_exact(options: SessionOptions, faulty: Collection[str]) -> None:
    """Turn these optimisers off too, and keep a product with dequantised weights in float32."""
    if not (before := disabled_optimizers(options)).issuperset(faulty):
        options.add_session_config_entry(_DISABLED, ";".join(sorted(before.union(faulty))))
    if not _entry(options, _ACCURACY):
        options.add_session_config_entry(_ACCURACY, "1")


def _entry(options: SessionOptions, key: str) -> str:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return ""
