"""Runs a model one node at a time, so that only the values still to be read are in memory."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from ortops.definition.tensor_type import TensorType
from ortops.errors import OrtOpsError, blame, suggestion
from ortops.model.load import load
from ortops.model.nodes import definition_of, label, subgraphs
from ortops.model.source import ModelSource
from ortops.model.support import require_runnable_opset
from ortops.model.tensors import external_tensors
from ortops.runtime.options import share_external_data
from ortops.runtime.prepare import Backend
from ortops.runtime.session import InferenceSession
from ortops.shapes.inference import Inference


class Output(NamedTuple):
    node: ir.Node
    place: int
    """Among the node's outputs."""
    array: Any


Swap = Callable[[ir.Node, int, Any], Any]
"""Takes a node, a place and an array, and returns the array to use."""


def _unchanged(_node: ir.Node, _place: int, array: Any) -> Any:
    return array


class Stepper:
    def __init__(self, model: ModelSource, backend: Backend = "auto") -> None:
        self.model, self.backend = load(model), backend
        require_runnable_opset(self.model.opset_imports[""])
        self.inference, self._external = Inference(self.model), external_tensors(self.model)
        self.inference.raise_first_fault()

    def keys(self) -> list[tuple[str, int]]:
        """The node and the place of each output, in graph order."""
        outputs = ((node, each) for node in self.model.graph for each in enumerate(node.outputs))
        return [(label(node), place) for node, (place, value) in outputs if value.name]

    def outputs_called(self, name: str) -> list[ir.Value]:
        """The outputs of the node of this name, or else the tensor of this name."""
        graph = self.model.graph
        found = [y for node in graph if label(node) == name for y in node.outputs if y.name]
        found = found or [y for node in graph for y in node.outputs if y.name == name]
        if not found:
            raise OrtOpsError(
                f"no node or tensor is called '{name}'{suggestion(name, map(label, graph))}"
            )
        return found

    def run(
        self,
        feeds: Mapping[str, Any],
        swap_input: Swap = _unchanged,
        swap_output: Swap = _unchanged,
    ) -> Iterator[Output]:
        """Each output as computed. Later nodes read what `swap_output` makes of it."""
        graph, live = self.model.graph, self._fed(feeds)
        reads = {node: _reads(node) for node in graph}
        last_reader = {value: node for node in graph for value in reads[node]}
        for node in graph:
            inputs = {value: live[value] for value in reads[node] if value in live}
            for place, value in enumerate(node.inputs):
                if value is not None and value in inputs:
                    inputs[value] = swap_input(node, place, inputs[value])
            with blame(label(node), node.op_type):
                results = self._step(node, reads[node], inputs)
            live = {
                value: array
                for value, array in live.items()
                if last_reader.get(value) not in (node, None)
            }
            for place, value in enumerate(node.outputs):
                if value.name:
                    yield Output(node, place, computed := results.pop(0))
                    used = swap_output(node, place, computed)
                    if used is not computed or self._stored(value) is None:
                        live[value] = used

    def _fed(self, feeds: Mapping[str, Any]) -> dict[ir.Value, Any]:
        inputs = {value.name: value for value in self.model.graph.inputs}
        needed = [name for name, value in inputs.items() if not value.is_initializer()]
        if not set(needed) <= feeds.keys() <= inputs.keys():
            raise OrtOpsError(f"found the inputs {list(feeds)}, expected {needed}")
        for name, array in feeds.items():
            wanted = self.inference.types.get(inputs[name])
            if isinstance(wanted, TensorType):
                found = TensorType(_dtype(array), np.shape(array), name=f"input '{name}'")
                found.require_dtype([wanted.dtype])
                found.require_shape(found.shape or () if wanted.shape is None else wanted.shape)
        return {inputs[name]: array for name, array in feeds.items()}

    def _stored(self, value: ir.Value) -> ir.TensorProtocol | None:
        found = self.inference.types.get(value)
        return value.const_value or (found.constant if isinstance(found, TensorType) else None)

    def _step(
        self, node: ir.Node, reads: list[ir.Value], inputs: Mapping[ir.Value, Any]
    ) -> list[Any]:
        graph = onnx.GraphProto(name="step", node=[_standing_alone(node)])
        for value in reads:
            if value in inputs:
                graph.input.add(name=value.name, type=self._type(value, inputs[value]))
            elif (stored := self._stored(value)) is not None:
                graph.initializer.append(ir.serde.serialize_tensor(stored))
                graph.initializer[-1].name = value.name or ""
        for value in node.outputs:
            if value.name:
                graph.output.add(name=value.name, type=self._type(value, None))
        imports = {"ortops": 1, **self.model.opset_imports}
        model = onnx.helper.make_model(
            graph,
            ir_version=max(self.model.ir_version, 8),
            producer_name=self.model.producer_name or "",
            opset_imports=[onnx.helper.make_opsetid(*each) for each in imports.items()],
            functions=list(map(ir.serde.serialize_function, self.model.functions.values())),
        )
        options = onnxruntime.SessionOptions()
        options.enable_cpu_mem_arena, options.log_severity_level = False, 4
        share_external_data(self._external, options)
        session = InferenceSession(model, options, backend=self.backend)
        return list(session.run(None, {value.name or "": array for value, array in inputs.items()}))

    def _type(self, value: ir.Value, array: Any) -> onnx.TypeProto | None:
        if isinstance(array, np.ndarray):
            return onnx.helper.make_tensor_type_proto(_dtype(array), array.shape)
        found = self.inference.types.get(value)
        return (
            onnx.helper.make_tensor_type_proto(found.dtype, None)
            if isinstance(found, TensorType)
            else found
        )


def _dtype(array: Any) -> ir.DataType:
    try:
        return ir.DataType.from_numpy(array.dtype)
    except (AttributeError, TypeError) as error:
        raise OrtOpsError(
            f"found a {type(array).__name__} as an input, expected a NumPy array"
        ) from error


def _reads(node: ir.Node) -> list[ir.Value]:
    """The values of the node's graph that it or its subgraphs read."""
    inner = [each for body in subgraphs(node) for each in body.all_nodes()]
    values = [value for each in (node, *inner) for value in each.inputs]
    values += [
        value for each in (node, *inner) for body in subgraphs(each) for value in body.outputs
    ]
    return [value for value in dict.fromkeys(values) if value and value.graph is node.graph]


def _standing_alone(node: ir.Node) -> onnx.NodeProto:
    """The node, with what its neighbours imply of it spelt out."""
    proto = ir.serde.serialize_node(node)
    proto.name, implied = label(node), node.meta.get("implied", {})
    if definition := definition_of(node):
        proto.op_type, proto.domain = definition.name, definition.domains[0]
        kept = [attribute for attribute in proto.attribute if attribute.name not in implied]
        del proto.attribute[:]
        proto.attribute.extend([*kept, *map(ir.serde.serialize_attribute, implied.values())])
    return proto
