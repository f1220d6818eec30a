"""The types of one node that is not of the dialect, from the rules that can be trusted with it.

onnx's rule finds types, ranks and faults. Rules of our own, and onnx-shape-inference, fill in the
extents that it leaves open. What no rule understands has an unknown shape, which is no fault.
"""

import functools
from collections.abc import Mapping

import onnx_ir as ir
import sympy
from onnx.defs import OpSchema

from ortops.definition import TensorType, known
from ortops.definition.dims import collect_requirements
from ortops.definition.dtypes import INDICES
from ortops.definition.schemas import standard_schema
from ortops.errors import InputError
from ortops.model.ort_probe import has_kernel
from ortops.shapes.answers import Answer
from ortops.shapes.standard.evaluation import evaluated
from ortops.shapes.standard.external import (
    agreed,
    apply_library_rule,
    apply_onnx_rule,
    apply_runtime_rule,
    confirmed,
)
from ortops.shapes.standard.table import RULES, apply_own_rule, filled
from ortops.shapes.standard.values import with_values
from ortops.shapes.types import Type, Types, shapeless
from ortops.versions import crashes_old_inference

# onnx's rules for these are sound on open extents, and too common to try on numbers each time.
_SOUND = frozenset({
    "Add", "And", "Concat", "Conv", "Div", "Equal", "Expand", "Flatten", "Gather", "Gemm",
    "Greater", "Less", "MatMul", "Mul", "Or", "Pow", "Reshape", "Shape", "Size", "Slice", "Split",
    "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where",
})  # fmt: skip
# ONNX Runtime's own operators that it infers by a standard operator's rule, and so needs no second opinion on.
_LIKE_THE_STANDARD = (
    "DequantizeLinear", "DynamicQuantizeMatMul", "FusedConv", "MatMulIntegerToFloat", "QuantizeLinear",
)  # fmt: skip
# For these, onnx infers other extents than ONNX Runtime's kernels produce.
_DISPUTED = (
    "AveragePool", "ConvTranspose", "Einsum", "LpPool", "MaxPool", "NonZero", "Resize", "Upsample",
)  # fmt: skip


def apply_node_rule(
    node: ir.Node,
    attributes: Mapping[str, ir.Attr],
    inputs: Types,
    opsets: Mapping[str, int],
    *,
    expressions: bool,
) -> Answer:
    """The node's output types. Without `expressions`, an extent that is no number and no input's may stay unknown."""
    opset = opsets.get(node.domain, 0)
    schema = standard_schema(node.op_type, opset, node.domain)
    library = functools.partial(apply_library_rule, node, opset, attributes)
    if schema is None:
        guessed = library(inputs)
        known_to_runtime = has_kernel(node.domain, node.op_type, opset)
        seen = apply_runtime_rule(node, attributes, inputs, opsets) if known_to_runtime else None
        if seen and node.op_type in _LIKE_THE_STANDARD:

            def runtime_rule(types: Types) -> Types:
                return apply_runtime_rule(node, attributes, types, opsets) or []

            return Answer(confirmed(runtime_rule, runtime_rule, inputs) or seen)
        return Answer(agreed(seen, guessed, {}) if seen else agreed(guessed, [], {}))
    if crashes_old_inference(node.op_type, [getattr(each, "shape", None) for each in inputs]):
        raise InputError(f"an input has a shape that the operator does not take: {list(inputs)}")
    if (
        node.op_type == "STFT"
        and isinstance(x := next(iter(inputs), None), TensorType)
        and _rank(x) == 2
    ):
        # PyTorch leaves out the last axis of a real signal, which only onnx minds.
        inputs = [TensorType(x.dtype, [*(x.shape or ()), 1]), *inputs[1:]]
    onnx_rule = functools.partial(apply_onnx_rule, schema, node, attributes)
    try:
        outputs = onnx_rule(inputs)
    except InputError:
        if (seen := apply_runtime_rule(node, attributes, inputs, opsets)) is None:
            raise
        return Answer([each and shapeless(each) for each in seen])
    if node.op_type not in _SOUND and _is_doubtful(outputs, inputs):
        outputs = confirmed(onnx_rule, onnx_rule, inputs)
    if node.op_type not in _SOUND and any(
        isinstance(x, TensorType) and x.shape is None for x in inputs
    ):
        # A rule that gives up early may leave an empty shape behind, which reads as a scalar.
        outputs = [each and shapeless(each) if _rank(each) == 0 else each for each in outputs]
    if _misleads_onnx(schema, inputs):
        outputs = [each and shapeless(each) for each in outputs]
    found = Answer(outputs)
    if not node.domain and node.op_type in RULES:
        found = _by_own_rule(node, schema, attributes, inputs, outputs, expressions=expressions)
    elif expressions and _has_new_symbols(outputs, inputs):
        found = Answer(
            list(map(_improved, outputs, [*confirmed(library, onnx_rule, inputs), *outputs]))
        )
    followed: Types = with_values(node, attributes, inputs, list(found.outputs))
    if expressions:
        followed = evaluated(node, attributes, inputs, followed, opset)
    return found._replace(outputs=followed)


def _by_own_rule(
    node: ir.Node,
    schema: OpSchema,
    attributes: Mapping[str, ir.Attr],
    inputs: Types,
    outputs: list[Type | None],
    *,
    expressions: bool,
) -> Answer:
    first, image = outputs[0], inputs[0] if inputs else None
    if not isinstance(first, TensorType):
        return Answer(outputs)
    if node.op_type == "ConvTranspose" and _rank(first) != _rank(image):
        # onnx stops after two axes if `output_shape` is smaller than the input.
        first = outputs[0] = TensorType(first.dtype)
    disputable = _is_disputed(node.op_type, inputs) and any(map(known, first.shape or ()))
    # onnx cannot follow a Reshape's computed target.
    if not (expressions or disputable or node.op_type == "Reshape" or first.shape is None):
        return Answer(outputs)
    with collect_requirements() as requirements:
        shapes = apply_own_rule(node, schema, attributes, inputs)
    disputed = {}
    for index, shape in enumerate(shapes[: len(outputs)]):
        if disputable and len(shape) == first.rank:
            pairs = zip(first.shape or (), shape, strict=True)
            true = [int(b) if b is not None and known(a, b) and a != b else 0 for a, b in pairs]
            disputed.update({index: true} if any(true) else {})
        outputs[index] = filled(outputs[index], shape)
    return Answer(outputs, list(requirements.values()), disputed)


def _is_disputed(op_type: str, inputs: Types) -> bool:
    """Whether onnx and ONNX Runtime may differ, as they do on where the largest integer ends a backward Slice."""
    steps = inputs[4] if op_type == "Slice" and len(inputs) > 4 else None
    if isinstance(steps, TensorType):
        return any(known(step) and step < 0 for step in steps.values or ())
    return op_type in _DISPUTED


def _misleads_onnx(schema: OpSchema, inputs: Types) -> bool:
    # Its rules take optional integers of unknown rank for absent, and empty axes for no axes.
    return any(
        (x.shape is None and x.dtype in INDICES) or (schema.name == "Squeeze" and x.size == 0)
        for formal, x in zip(schema.inputs, inputs, strict=False)
        if isinstance(x, TensorType) and formal.option == OpSchema.FormalParameterOption.Optional
    )


def _rank(found: Type | None) -> int | None:
    return len(found.shape) if isinstance(found, TensorType) and found.shape is not None else None


def _is_doubtful(outputs: Types, inputs: Types) -> bool:
    """Whether open extents went in, and a shape came out that is not simply an input's."""
    shapes = [each.shape for each in inputs if isinstance(each, TensorType)]
    return not all(known(*shape or ()) for shape in shapes) and any(
        isinstance(each, TensorType) and each.shape and each.shape != shapes[0] for each in outputs
    )


def _has_new_symbols(outputs: Types, inputs: Types) -> bool:
    old = {dim for each in inputs if isinstance(each, TensorType) for dim in each.shape or ()}
    return any(
        isinstance(dim, sympy.Dummy) and dim not in old
        for each in outputs
        if isinstance(each, TensorType)
        for dim in each.shape or ()
    )


def _improved(old: Type | None, new: Type | None) -> Type | None:
    # The library may know less than onnx does, and is not trusted with ranks.
    if not (
        isinstance(old, TensorType) and isinstance(new, TensorType) and old.shape and new.shape
    ):
        return old
    pairs = zip(old.shape, new.shape, strict=False)
    return filled(old, [None if known(a) or isinstance(b, sympy.Dummy) else b for a, b in pairs])
