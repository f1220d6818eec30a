"""Which tensors have a shape that ATC does not know while it compiles."""

import functools

import onnx_ir as ir

from ortops.cann.options import Options, fed_inputs
from ortops.definition import known
from ortops.definition.nesting import all_nodes, graphs_in
from ortops.definition.schemas import standard_schema
from ortops.model.graph import definition_of, downstream, is_random
from ortops.shapes.inference import Inference

FIXED_OR_GEARS = "fix its sizes with --input_shape, or give gears"
# NonMaxSuppression is not among these: ATC gives it a fixed number of rows.
_SIZED_BY_ALL = ("Compress", "ConstantOfShape", "NonZero", "Range", "Unique")
_MEASURING = ("Shape", "Size")
_SIZING = (
    "K", "axes", "cond", "depth", "ends", "output_shape", "pads", "repeats", "scales", "shape",
    "sizes", "split", "starts", "steps",
)  # fmt: skip


class DynamicShapes:
    """The open sizes of a model that the options leave open too, and those that the data decides."""

    def __init__(self, inference: Inference, options: Options) -> None:
        self._inference, graph = inference, inference.model.graph
        nodes = all_nodes(graph)
        self._open = {y for node in nodes for y in node.outputs if y.name and self._is_open(y)}
        self.data_dependent = self._data_dependent(nodes) if self._open else []
        """The nodes whose result has a shape that depends on the values of an input."""
        fed = [
            x
            for x in ([] if options.gear_options else fed_inputs(graph))
            if self._is_open(x) and None in options.sizes.get(x.name or "", [None])
        ]
        self._open.update(fed)
        sources = [y for node in self.data_dependent for y in node.outputs]
        self._dynamic = downstream(graph, [*fed, *sources]) & self._open

    def reach(self, node: ir.Node) -> bool:
        """Whether any tensor of the node is dynamic."""
        ports = (
            node.inputs if node.op_type == "NonMaxSuppression" else (*node.inputs, *node.outputs)
        )
        return bool(self._dynamic) and not self._dynamic.isdisjoint(ports)

    def may_change(self, value: ir.Value) -> bool:
        """Whether it can differ between runs of one compiled graph. ATC computes the rest beforehand."""
        return value in self.varying or value in self._sized

    @functools.cached_property
    def varying(self) -> set[ir.Value]:
        """The values that depend on more than constants and shapes."""
        graph = self._inference.model.graph
        drawn = (y for node in filter(is_random, all_nodes(graph)) for y in node.outputs)
        carried = (x for body in graphs_in(graph) if body is not graph for x in body.inputs)
        return downstream(graph, (*fed_inputs(graph), *drawn, *carried), _MEASURING)

    @functools.cached_property
    def _sized(self) -> set[ir.Value]:
        graph = self._inference.model.graph
        nodes = (x for x in all_nodes(graph) if x.op_type in _MEASURING and self.reach(x))
        return downstream(graph, (y for node in nodes for y in node.outputs))

    def _is_open(self, value: ir.Value) -> bool:
        found = self._inference.tensor(value)
        return found is not None and (found.shape is None or not known(*found.shape))

    def _data_dependent(self, nodes: list[ir.Node]) -> list[ir.Node]:
        graph = self._inference.model.graph
        drawn = (y for node in filter(is_random, nodes) for y in node.outputs)
        varying = downstream(graph, (*fed_inputs(graph), *drawn), _MEASURING)
        return [
            node
            for node in nodes
            if not self._open.isdisjoint(node.outputs) and self._is_sized_by(node, varying)
        ]

    def _is_sized_by(self, node: ir.Node, varying: set[ir.Value]) -> bool:
        inference = self._inference
        if definition_of(node):
            is_fed = node in inference.checked and not varying.isdisjoint(node.outputs)
            return is_fed and not any(self._is_open(x) for x in node.inputs if x)
        places = _sizing_places(node.domain, node.op_type, inference.model.opset_imports[""])
        return any(x in varying for place in places for x in node.inputs[place : place + 1])


@functools.cache
def _sizing_places(domain: str, op_type: str, opset: int) -> list[int]:
    """Which of an operator's inputs decide the shape of its result by their values."""
    schema = standard_schema(op_type, opset, domain)
    formals = enumerate(schema.inputs if schema else ())
    return [at for at, formal in formals if op_type in _SIZED_BY_ALL or formal.name in _SIZING]
