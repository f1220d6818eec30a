"""Runs one node of a model in a session of its own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from ortops.definition.nesting import subgraphs
from ortops.definition.tensor_type import TensorType
from ortops.errors import InternalError, OrtOpsError
from ortops.model.functions import called_by
from ortops.model.marks import marks
from ortops.model.nodes import definition_of, label
from ortops.model.tensors import external_tensors
from ortops.runtime.options import share_external_data
from ortops.runtime.prepare import Backend
from ortops.runtime.session import InferenceSession
from ortops.shapes.inference import Inference

Detail = Callable[[tuple[int, ...]], tuple[int | None, ...] | None]
"""How much of an input's shape the session is told."""

_DETAILS: list[Detail] = [lambda shape: shape, lambda shape: (None,) * len(shape), lambda _: None]


class NodeRunner:
    def __init__(self, inference: Inference, backend: Backend) -> None:
        self.model, self._types, self._backend = inference.model, inference.types, backend
        self._external = external_tensors(self.model)

    def stored(self, value: ir.Value) -> ir.TensorProtocol | None:
        """The tensor of an initializer or a constant."""
        found = self._types.get(value)
        return value.const_value or (found.constant if isinstance(found, TensorType) else None)

    def run(
        self, node: ir.Node, reads: list[ir.Value], inputs: Mapping[ir.Value, Any]
    ) -> dict[int, Any]:
        """The named outputs by their place. What `inputs` lacks of `reads` must be stored."""
        places = [place for place, value in enumerate(node.outputs) if value.name]
        if not places:
            return {}
        feeds = {value.name or "": array for value, array in inputs.items()}
        return dict(zip(places, self._session(node, reads, inputs).run(None, feeds), strict=True))

    def _session(
        self, node: ir.Node, reads: list[ir.Value], inputs: Mapping[ir.Value, Any]
    ) -> InferenceSession:
        """A branch that will not run may be invalid for these shapes, and ONNX Runtime checks it."""
        functions, refusals = called_by(node, self.model), []
        branches = bool(functions) or next(subgraphs(node), None) is not None
        for detail in _DETAILS if branches else _DETAILS[:1]:
            imports = {"ortops": 1, **self.model.opset_imports}
            model = onnx.helper.make_model(
                self._graph(node, reads, inputs, detail),
                ir_version=max(self.model.ir_version, 8),
                producer_name=self.model.producer_name or "",
                opset_imports=[onnx.helper.make_opsetid(*each) for each in imports.items()],
                functions=list(map(ir.serde.serialize_function, functions)),
            )
            options = onnxruntime.SessionOptions()
            options.enable_cpu_mem_arena, options.log_severity_level = False, 4
            share_external_data(self._external, options)
            try:
                return InferenceSession(model, options, backend=self._backend)
            except InternalError:
                raise
            except OrtOpsError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _graph(
        self, node: ir.Node, reads: list[ir.Value], inputs: Mapping[ir.Value, Any], detail: Detail
    ) -> onnx.GraphProto:
        graph = onnx.GraphProto(name="step", node=[_standing_alone(node)])
        for value in reads:
            if isinstance(array := inputs.get(value), np.ndarray):
                told = onnx.helper.make_tensor_type_proto(dtype_of(array), detail(array.shape))
                graph.input.add(name=value.name, type=told)
            elif value in inputs:
                graph.input.add(name=value.name, type=self._type(value))
            elif (stored := self.stored(value)) is not None:
                graph.initializer.append(ir.serde.serialize_tensor(stored))
                graph.initializer[-1].name = value.name or ""
        for value in node.outputs:
            if value.name:
                graph.output.add(name=value.name, type=self._type(value))
        return graph

    def _type(self, value: ir.Value) -> onnx.TypeProto | None:
        found = self._types.get(value)
        if isinstance(found, TensorType):
            return onnx.helper.make_tensor_type_proto(found.dtype, None)
        return found


def dtype_of(array: Any) -> ir.DataType:
    try:
        return ir.DataType.from_numpy(array.dtype)
    except (AttributeError, TypeError) as error:
        raise OrtOpsError(
            f"found a {type(array).__name__} as an input, expected a NumPy array"
        ) from error


def _standing_alone(node: ir.Node) -> onnx.NodeProto:
    """The node, with what its neighbours imply of it spelt out."""
    proto = ir.serde.serialize_node(node)
    proto.name, implied = label(node), marks(node).implied
    if definition := definition_of(node):
        proto.op_type, proto.domain = definition.name, definition.domains[0]
        kept = [attribute for attribute in proto.attribute if attribute.name not in implied]
        del proto.attribute[:]
        proto.attribute.extend([*kept, *map(ir.serde.serialize_attribute, implied.values())])
    return proto
