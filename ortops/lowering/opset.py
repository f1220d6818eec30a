"""Moves standard nodes to another opset, with their meaning unchanged.

onnx's converter gets one node at a time. On a whole model it would stop at dialect nodes, drop
metadata, and need the weights in memory.
"""

import functools
from collections.abc import Collection

import onnx
import onnx_ir as ir

from ortops.definition.builder import Builder, Fragment, Target
from ortops.definition.standard import standard_schema
from ortops.definition.tensor_type import TensorType
from ortops.errors import NodeError, OrtOpsError
from ortops.lowering.adapters import BEFORE_OPSET_11
from ortops.model.nodes import all_graphs, label, subgraphs
from ortops.shapes.inference import Inference
from ortops.shapes.one_node import one_node_model


class ConversionError(NodeError):
    """A standard node has no equal at the other opset."""


def conversions(
    inference: Inference, opset: int, skip: Collection[ir.Node]
) -> dict[ir.Node, Fragment]:
    """What to put in the place of each node that must change. The model is left as it is."""
    source, fragments = inference.model.opset_imports[""], {}
    for node in inference.model.graph.all_nodes() if opset != source else ():
        before = None if node.domain or node in skip else standard_schema(node.op_type, source)
        after = standard_schema(node.op_type, opset)
        if before is None or (after and after.since_version == before.since_version):
            continue
        try:
            if fragment := _convert(node, inference, source, opset):
                fragments[node] = fragment
        except OrtOpsError as error:
            cause = f"cannot be converted from opset {source} to {opset}: {error}"
            raise ConversionError(label(node), node.op_type, cause) from error
    return fragments


def set_opset(model: ir.Model, opset: int) -> None:
    """Import `opset`, and of the dialect's domains just those still in use."""
    used = {node.domain for graph in all_graphs(model) for node in graph}
    for domain in {"npu", "mmdeploy", "ortops"} - used:
        model.opset_imports.pop(domain, None)
    for domain in sorted(used - model.opset_imports.keys()):
        model.opset_imports[domain] = 1
    model.opset_imports[""] = opset


def _convert(node: ir.Node, inference: Inference, source: int, opset: int) -> Fragment | None:
    if next(subgraphs(node), None) is not None:
        if node.op_type == "Scan" and min(source, opset) < 9:
            raise OrtOpsError("Scan lost its batch axis with opset 9")
        if standard_schema(node.op_type, opset) is None:
            raise OrtOpsError("that opset lacks the operator")
        return None  # If, Loop and Scan only ever gained types.
    if node.op_type == "Constant" and opset > source:
        return None
    if source < 11 <= opset and node.op_type in BEFORE_OPSET_11:
        return _adapted(node, inference, opset)
    alone = one_node_model(node, inference, source)
    converted = _run_converter(alone.SerializeToString(), opset)
    if list(converted.graph.node) == list(alone.graph.node):
        return None
    graph = ir.serde.deserialize_graph(converted.graph)
    by_name = {value.name: value for value in (*graph.inputs, *graph.initializers.values())}
    inputs = [by_name.pop(f"in{index}", None) for index in range(len(node.inputs))]
    nodes, results = list(graph), {value.name: value for value in graph.outputs}
    graph.outputs.clear()
    graph.remove(nodes)
    for added in by_name.values():
        nodes.insert(0, ir.node("Constant", [], {"value": added.const_value}))
        added.replace_all_uses_with(nodes[0].outputs[0])
    for each in nodes:
        for output in each.outputs:
            output.type = output.shape = None
    return Fragment(inputs, nodes, [results.get(f"out{i}") for i in range(len(node.outputs))])


def _adapted(node: ir.Node, inference: Inference, opset: int) -> Fragment:
    if node in inference.faults:
        raise OrtOpsError(inference.faults[node].cause)
    g, inputs = Builder(opset, Target()), []
    for value in node.inputs:
        found = inference.types.get(value) if value else None
        if not isinstance(found, TensorType):
            raise OrtOpsError("the type of an input is unknown")
        inputs.append(g.adopt(ir.Value(), found))
    settings = {name: attribute.value for name, attribute in node.attributes.items()}
    result = BEFORE_OPSET_11[node.op_type](g, settings, *inputs)
    return Fragment([x.handle for x in inputs], g.nodes, [result.handle])


@functools.lru_cache(maxsize=256)
def _run_converter(model: bytes, opset: int) -> onnx.ModelProto:
    try:
        return onnx.version_converter.convert_version(onnx.ModelProto.FromString(model), opset)
    except Exception as error:  # Its C++ raises many unrelated types.
        raise OrtOpsError(str(error).rsplit("failed: ", 1)[-1].strip()[:300]) from error
