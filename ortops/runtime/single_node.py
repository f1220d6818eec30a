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
from ortops.model.tensors import external_tensors
from ortops.runtime.options import share_external_data
from ortops.runtime.session import Backend, InferenceSession
from ortops.runtime.simulation import UNROUNDED, Roundings, Simulation
from ortops.runtime.step_graph import step_of
from ortops.shapes.inference import Inference

Shape = tuple[int | None, ...]

# How much of an input's shape a session is told: all, the rank, or nothing.
_DETAILS: list[Callable[[Shape], Shape | None]] = [
    lambda shape: shape,
    lambda shape: (None,) * len(shape),
    lambda _: None,
]


class NodeRunner:
    def __init__(
        self, inference: Inference, backend: Backend, simulation: Simulation | None = None
    ) -> None:
        self.model, self._types, self._backend = inference.model, inference.types, backend
        self._external, self._simulation = external_tensors(self.model), simulation

    def stored(self, value: ir.Value) -> ir.TensorProtocol | None:
        """The tensor of an initializer or a constant."""
        found = self._types.get(value)
        return value.const_value or (found.constant if isinstance(found, TensorType) else None)

    def run(
        self,
        node: ir.Node,
        reads: list[ir.Value],
        inputs: Mapping[ir.Value, Any],
        roundings: Roundings = UNROUNDED,
    ) -> dict[int, Any]:
        """The named outputs by their place. What `inputs` lacks of `reads` must be stored."""
        places = [place for place, value in enumerate(node.outputs) if value.name]
        if not places:
            return {}
        feeds = {value.name or "": array for value, array in inputs.items()}
        results = self.session(node, reads, inputs, roundings).run(None, feeds)
        return dict(zip(places, results, strict=True))

    def session(
        self,
        node: ir.Node,
        reads: list[ir.Value],
        inputs: Mapping[ir.Value, Any],
        roundings: Roundings,
        least_detail: int = 0,
    ) -> InferenceSession:
        """A branch that will not run may be invalid for these shapes, and ONNX Runtime checks it."""
        branches = bool(called_by(node, self.model)) or next(subgraphs(node), None) is not None
        refusals = []
        for detail in range(least_detail, len(_DETAILS) if branches else least_detail + 1):
            try:
                return self.open(self.graph(node, reads, inputs, roundings, detail), node)
            except InternalError:
                raise
            except OrtOpsError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def open(self, graph: onnx.GraphProto, node: ir.Node) -> InferenceSession:
        imports = {"ortops": 1, **self.model.opset_imports}
        model = onnx.helper.make_model(
            graph,
            ir_version=max(self.model.ir_version, 8),
            producer_name=self.model.producer_name or "",
            opset_imports=[onnx.helper.make_opsetid(*each) for each in imports.items()],
            functions=list(map(ir.serde.serialize_function, called_by(node, self.model))),
        )
        options = step_options()
        share_external_data(self._external, options)
        return InferenceSession(model, options, backend=self._backend)

    def graph(
        self,
        node: ir.Node,
        reads: list[ir.Value],
        inputs: Mapping[ir.Value, Any],
        roundings: Roundings,
        detail: int,
    ) -> onnx.GraphProto:
        graph = step_of(node, self._simulation, roundings)
        for value in reads:
            if isinstance(array := inputs.get(value), np.ndarray):
                told = onnx.helper.make_tensor_type_proto(
                    dtype_of(array), _DETAILS[detail](array.shape)
                )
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
            widened = self._simulation and self._simulation.is_widened(value)
            dtype = ir.DataType.FLOAT if widened else found.dtype
            return onnx.helper.make_tensor_type_proto(dtype, None)
        return found


def step_options() -> onnxruntime.SessionOptions:
    """For one of many small sessions. Its threads must not spin while the next one runs."""
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena, options.log_severity_level = False, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def dtype_of(array: Any) -> ir.DataType:
    try:
        return ir.DataType.from_numpy(array.dtype)
    except (AttributeError, TypeError) as error:
        raise OrtOpsError(
            f"found a {type(array).__name__} as an input, expected a NumPy array"
        ) from error
