"""A node taken out of its model, for tools that judge one at a time."""

import itertools
from collections.abc import Mapping

import onnx
import onnx_ir as ir
from onnx import helper

from ortops.definition.tensor_type import TensorType
from ortops.shapes.protos import Spellings, Types, small_constant


def one_node_model(
    node: ir.Node,
    attributes: Mapping[str, ir.Attr],
    inputs: Types,
    opsets: Mapping[str, int],
    spellings: Spellings | None = None,
) -> bytes:
    """Its outputs have no declared types. Equal nodes give equal bytes."""
    spellings, graph = spellings or Spellings(), onnx.GraphProto(name="node")
    proto = graph.node.add(op_type=node.op_type, domain=node.domain)
    proto.attribute.extend(map(ir.serde.serialize_attribute, attributes.values()))
    for index, found in enumerate(inputs):
        proto.input.append(f"in{index}" if found else "")
        tensor = small_constant(found) if index and isinstance(found, TensorType) else None
        if tensor is not None:
            tensor.name = proto.input[-1]
            graph.initializer.append(tensor)
        elif found:
            graph.input.add(name=proto.input[-1], type=spellings.to_proto(found))
    for index, value in enumerate(node.outputs):
        proto.output.append(graph.output.add(name=f"out{index}").name if value.name else "")
    imports = {domain: opsets.get(domain, 1) for domain in ("", node.domain)}
    listed = list(itertools.starmap(helper.make_opsetid, imports.items()))
    return helper.make_model(graph, opset_imports=listed, ir_version=10).SerializeToString()


def malformation(node: ir.Node, opset: int) -> str:
    """What is wrong with a standard node's attributes or its number of inputs, if anything."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: opset}
    try:
        onnx.checker.check_node(ir.serde.serialize_node(node), context)
    except onnx.checker.ValidationError as fault:
        return "" if "is deprecated" in str(fault) else str(fault).partition("\n")[0]
    return ""
