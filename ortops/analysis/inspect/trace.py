"""Finds the nodes of an ONNX model in a compiled one, by their names."""

import onnx_ir as ir

from ortops.cann.options import declared_sizes
from ortops.chip.om.compiled import CompiledModel, mentioned_names, working_nodes
from ortops.definition.nesting import all_nodes
from ortops.model.graph import reads_of, upstream
from ortops.model.metadata import origin_of, record_origins
from ortops.runtime.stepping.constants import Constants
from ortops.shapes.inference import Inference

MOVERS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Cast", "Transpose"}
"""The compiler drops and adds these without a record."""


class Trace:
    """Which ONNX nodes each compiled node holds. The latter are known by their place in `kernels`."""

    def __init__(self, compiled: CompiledModel, model: ir.Model) -> None:
        self.compiled, self.graph = compiled, model.graph
        _fill_open_axes(model.graph, compiled)
        inference = Inference(model, compiled=True)
        self.tensor, self.constants = inference.tensor, Constants(inference)
        record_origins(model.graph)
        needed = upstream(model.graph.outputs)
        self.names = {
            node: origin_of(node).name
            for node in all_nodes(model.graph)
            if node in needed or node.graph is not model.graph
        }
        """Of the nodes that an output needs."""
        self.by_name = {name: node for node, name in self.names.items()}
        self.nodes = [
            node
            for node in self.names
            if not all(y in self.constants for y in node.outputs if y.name)
        ]
        """Those that are left once constants are folded."""
        left = {self.names[node]: node for node in self.nodes}
        self.kernels = working_nodes(compiled)
        self.members = [
            [left[name] for name in mentioned_names(kernel) if name in left]
            for kernel in self.kernels
        ]
        """The ONNX nodes of each kernel."""
        self.homes: dict[ir.Node, list[int]] = {}
        """The kernels of each ONNX node that has some."""
        for place, members in enumerate(self.members):
            for node in members:
                self.homes.setdefault(node, []).append(place)
        self.computing = [node for node in self.nodes if not self._only_moves(node)]
        self.lost = [node for node in self.computing if node not in self.homes]
        self.feeders = self._feeders()

    def _only_moves(self, node: ir.Node) -> bool:
        are_extents = all(y and y.values is not None for y in map(self.tensor, node.outputs))
        return node.op_type in MOVERS or are_extents

    def _feeders(self) -> dict[ir.Node, set[ir.Node]]:
        """The nodes that each reads, through the movers that the compiled model does not name."""
        found: dict[ir.Node, set[ir.Node]] = {}
        stops = {*self.computing, *self.homes}
        for node in self.nodes:
            producers = filter(None, (x.producer() for x in reads_of(node)))
            found[node] = {
                feeder
                for each in producers
                for feeder in ([each] if each in stops else found.get(each, ()))
            }
        return found


def _fill_open_axes(graph: ir.Graph, compiled: CompiledModel) -> None:
    """Give open axes the compiled sizes, so that the same nodes are constant as were for the compiler."""
    tensors = {node.name: each for node in compiled.inputs for each in node.output_tensors[:1]}
    for value in graph.inputs:
        tensor, declared = tensors.get(value.name or ""), declared_sizes(value)
        if tensor and declared and value.shape and len(declared) == len(tensor.source_shape):
            axes = zip(value.shape, declared, tensor.source_shape, strict=True)
            value.shape = ir.Shape([n if own is None and n > 0 else dim for dim, own, n in axes])
