"""Steps through a model one node at a time, for the analyses that look between its nodes."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.definition.tensor_type import TensorType
from ortops.errors import OrtOpsError, blame, suggestion
from ortops.model.load import load
from ortops.model.nodes import label, reads_of
from ortops.model.source import ModelSource
from ortops.model.support import require_runnable_opset
from ortops.runtime.prepare import Backend
from ortops.runtime.single_node import NodeRunner, dtype_of
from ortops.shapes.inference import Inference

Swap = Callable[[ir.Node, int, Any], Any]
"""Takes a node, a place among its inputs or outputs, and an array. Returns the array to use."""


def _unchanged(_node: ir.Node, _place: int, array: Any) -> Any:
    return array


@dataclass(frozen=True)
class Policy:
    """What happens to tensors between nodes, in the order of these fields."""

    input_stand_in: Swap = _unchanged
    """What one node reads in place of a fed or computed input."""
    rounding: Swap = _unchanged
    """Applied to each result, which already has its declared type."""
    stand_in: Swap = _unchanged
    """What all later nodes read in place of a result."""
    keep: Container[ir.Value] = ()
    """The tensors that stay in `Run.live`. Any other is freed after its last reader."""


class Output(NamedTuple):
    node: ir.Node
    place: int
    """Among the node's outputs."""
    computed: Any
    """After rounding."""
    used: Any
    """What later nodes read: `computed`, or its stand-in."""


class Executor:
    def __init__(self, model: ModelSource, backend: Backend = "auto") -> None:
        self.model = load(model)
        require_runnable_opset(self.model.opset_imports[""])
        self.inference = Inference(self.model)
        self.inference.raise_first_fault()
        self.runner = NodeRunner(self.inference, backend)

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

    def run(self, feeds: Mapping[str, Any], policy: Policy | None = None) -> "Run":
        return Run(self.runner, self._fed(feeds), policy or Policy())

    def _fed(self, feeds: Mapping[str, Any]) -> dict[ir.Value, Any]:
        inputs = {value.name: value for value in self.model.graph.inputs}
        needed = [name for name, value in inputs.items() if not value.is_initializer()]
        if not set(needed) <= feeds.keys() <= inputs.keys():
            raise OrtOpsError(f"found the inputs {list(feeds)}, expected {needed}")
        for name, array in feeds.items():
            wanted = self.inference.types.get(inputs[name])
            if isinstance(wanted, TensorType):
                found = TensorType(dtype_of(array), np.shape(array), name=f"input '{name}'")
                found.require_dtype([wanted.dtype])
                found.require_shape(found.shape or () if wanted.shape is None else wanted.shape)
        return {inputs[name]: array for name, array in feeds.items()}


class Run:
    """One pass through the model. Iterating gives each output as soon as it is computed."""

    def __init__(self, runner: NodeRunner, feeds: dict[ir.Value, Any], policy: Policy) -> None:
        self._runner, self._policy = runner, policy
        self.live = feeds
        """The tensors in memory."""

    def __iter__(self) -> Iterator[Output]:
        graph, policy = self._runner.model.graph, self._policy
        reads = {node: reads_of(node) for node in graph}
        last_use = {value: node for node in graph for value in (*node.outputs, *reads[node])}
        dying = defaultdict(list)
        for value, node in last_use.items():
            if value not in policy.keep:
                dying[node].append(value)
        for node in graph:
            yield from self._step(node, reads[node])
            for value in dying[node]:
                self.live.pop(value, None)

    def _step(self, node: ir.Node, reads: list[ir.Value]) -> Iterator[Output]:
        policy = self._policy
        inputs = {value: self.live[value] for value in reads if value in self.live}
        for place, value in enumerate(node.inputs):
            if value is not None and value in inputs:
                inputs[value] = policy.input_stand_in(node, place, inputs[value])
        with blame(label(node), node.op_type):
            results = self._runner.run(node, reads, inputs)
        for place, result in results.items():
            value, computed = node.outputs[place], policy.rounding(node, place, result)
            used = policy.stand_in(node, place, computed)
            # A dialect node may need an unchanged constant as a constant, and not as an input.
            if used is not result or value in policy.keep or self._runner.stored(value) is None:
                self.live[value] = used
            yield Output(node, place, computed, used)
