"""A node taken out of its model, for tools that judge or convert one at a time."""

import itertools

import onnx
import onnx_ir as ir
from onnx import helper

from ortops.definition.dims import known
from ortops.definition.tensor_type import TensorType
from ortops.shapes.inference import Inference
from ortops.shapes.onnx_rule import small_constant


def one_node_model(node: ir.Node, inference: Inference, opset: int) -> onnx.ModelProto:
    """Its inputs are called in0, in1 and so on, and its outputs out0, out1."""
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    graph = onnx.GraphProto(name="node")
    for stem, values, names, ends in (
        ("in", node.inputs, proto.input, graph.input),
        ("out", node.outputs, proto.output, graph.output),
    ):
        for index, value in enumerate(values):
            names.append(f"{stem}{index}" if value and value.name else "")
            if not value or not value.name:
                continue
            found = inference.types.get(value)
            if not isinstance(found, TensorType):
                ends.add(name=names[-1], type=found)
            elif stem == "in" and index and (tensor := small_constant(found)) is not None:
                tensor.name = names[-1]
                graph.initializer.append(tensor)
            else:
                shape = found.shape and [dim if known(dim) else None for dim in found.shape]
                ends.append(helper.make_tensor_value_info(names[-1], found.dtype, shape))
    graph.node.append(proto)
    opsets = {"": inference.model.opset_imports[""], node.domain: opset}
    return helper.make_model(
        graph, opset_imports=list(itertools.starmap(helper.make_opsetid, opsets.items()))
    )
