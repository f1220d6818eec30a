"""Operators that the standard itself defines by a function of other nodes."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortops.definition import Builder, TensorType, Value, known
from ortops.definition.nesting import all_nodes
from ortops.rewrite.draft import Draft, Results
from ortops.rewrite.node_view import CannotRewrite
from ortops.rewrite.opsets.formulas.table import formula
from ortops.shapes.types import Type


# Each was held against ONNX Runtime. Left out are LayerNormalization's, whose variance cancels,
# and AffineGrid's, whose Range of floats can have an element too many.
@formula(
    "BlackmanWindow CastLike CausalConvWithState Celu CenterCropPad "
    "DepthToSpace GreaterOrEqual GroupNormalization HammingWindow HannWindow HardSwish LessOrEqual "
    "LinearAttention NegativeLogLikelihoodLoss RotaryEmbedding Shrink SoftmaxCrossEntropyLoss "
    "SpaceToDepth SwiGLU Swish ThresholdedRelu"
)
def _body(g: Builder, call: Draft) -> list[Value | None]:
    proto = _function(call)
    wanted = [name for place, name in enumerate(proto.output) if call.gives(place)]
    names, proto.output[:] = list(proto.output), wanted
    graph = ir.serde.deserialize_function(proto).graph
    inputs = [*call.inputs, *[None] * len(proto.input)]
    for formal, given in zip(graph.inputs, inputs, strict=False):
        for use in list(formal.uses()):
            use.node.replace_input_with(use.idx, given.handle if given else None)
    for node in all_nodes(graph):
        node.version = graph.opset_imports[""]
        for name, attribute in list(node.attributes.items()):
            if attribute.ref_attr_name:
                del node.attributes[name]
                if (value := call[attribute.ref_attr_name]) is not None:
                    node.attributes.add(ir.Attr(name, attribute.type, value))
    results, nodes = dict(zip(wanted, graph.outputs, strict=True)), list(graph)
    graph.outputs.clear()
    graph.remove(nodes)
    g.nodes += nodes
    untyped = TensorType(ir.DataType.UNDEFINED)
    return [g.adopt(results[name], untyped) if name in results else None for name in names]


@formula("Attention")
def _attention(g: Builder, call: Draft) -> Results:
    # ONNX Runtime's kernel masks with the lowest float, where the body masks with -infinity.
    mask, lowest = call.input("attn_mask"), call.result_type.min
    biased = mask is not None and mask.dtype.is_floating_point()
    results = _body(g, call)
    if call.version >= 25:  # It has no kernel there.
        return results
    if call.gives(3) and call["qk_matmul_output_mode"] == 2 and (scores := results[3]) is not None:
        windows = (call[f"{side}_window_size"] not in (None, -1) for side in ("left", "right"))
        if biased and (call["is_causal"] or call.input("nonpad_kv_seqlen") or any(windows)):
            raise CannotRewrite(
                "ONNX Runtime and the standard disagree on its masked qk_matmul_output"
            )
        results[3] = scores if biased else g.Max(replace(scores, dtype=call.result_type), lowest)
    if mask and biased:
        call.set_input("attn_mask", g.Where(g.Equal(mask, lowest), -np.inf, mask))
        again = _body(g, call)
        return again if call["qk_matmul_output_mode"] == 3 else [*again[:3], results[3]]
    return results


def _function(call: Draft) -> onnx.FunctionProto:
    schema: Any = call.schema  # onnx's stubs lack these members.
    if not schema.has_context_dependent_function:
        if not schema.has_function:
            raise CannotRewrite(f"the standard has no formula for it at opset {call.version}")
        return onnx.FunctionProto.FromString(schema.function_body.SerializeToString())
    node = ir.serde.serialize_node(call.untracked).SerializeToString()
    types = [_type_proto(each).SerializeToString() for each in call.input_types]
    try:
        body = schema.get_context_dependent_function(node, types)
    except (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise CannotRewrite(f"onnx cannot expand it: {error}") from error
    proto = onnx.FunctionProto.FromString(body)
    if not proto.node:
        raise CannotRewrite(
            "onnx cannot expand it without more of its inputs' shapes; declare them"
        )
    return proto


def _type_proto(found: Type | None) -> onnx.TypeProto:
    if not isinstance(found, TensorType):
        return found or onnx.TypeProto()
    shape = found.shape and [dim if known(dim) else None for dim in found.shape]
    return onnx.helper.make_tensor_type_proto(found.dtype, shape)
