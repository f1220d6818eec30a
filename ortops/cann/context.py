"""A model as ATC would get it, with all that rules may ask about it."""

import collections
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import onnx
import onnx_ir as ir
import sympy
from onnx_ir import DataType

from ortops.cann.kernels.fusion import FusedModel, Unit
from ortops.cann.options import InputSizes, Options, declared_sizes, fed_inputs
from ortops.cann.precision.assign import Chooser
from ortops.cann.signs import Signs
from ortops.definition import Dim, Note, known
from ortops.definition.dims import Condition
from ortops.definition.intervals import FAR
from ortops.definition.nesting import all_nodes
from ortops.limits import MAX_UNROLLED_NODES
from ortops.model.graph import definition_of
from ortops.rewrite.node_view import CannotRewrite
from ortops.shapes.cache import Cache
from ortops.shapes.caveats import notes_of
from ortops.shapes.inference import Inference
from ortops.shapes.search import Search
from ortops.shapes.types import unknown_dim


class Extents:
    """Bounds on the extents of tensors, within the sizes that ATC's options allow."""

    def __init__(self, inference: Inference, options: Options) -> None:
        self._inference, self._search = inference, Search()
        self._greatest: dict[Dim, int | None] = {}
        self._box = collections.defaultdict[sympy.Symbol, tuple[int, int]](lambda: (0, FAR))
        for value in fed_inputs(inference.model.graph):
            name = value.name or ""
            for axis, (low, high) in enumerate(options.ranges.get(name, ())):
                if geared := [size for gear in options.gears if (size := gear[name][axis])]:
                    low, high = min(geared), max(geared)
                if isinstance(symbol := self.of(value, axis), sympy.Symbol):
                    self._box[symbol] = (low, FAR if high < 0 else high)

    def of(self, value: ir.Value | None, axis: int) -> Dim:
        return shape[axis] if (shape := self._inference.shape(value)) else unknown_dim()

    def greatest(self, extent: Dim) -> int:
        """A bound on the extent, which is huge if the options set none."""
        if known(extent):
            return int(extent)
        if extent not in self._greatest:
            self._greatest[extent] = self._search.greatest(extent, frozenset(), self._box)
        return FAR if (found := self._greatest[extent]) is None else int(found)

    def is_positive(self, extent: Dim) -> bool:
        """Whether that is proved."""
        return self.greatest(-extent) < 0

    def may_exceed(self, extent: Dim, limit: int, *, where: Condition) -> bool:
        """Whether the extent may exceed the limit at any sizes at which the condition holds. False is proved."""
        if (condition := sympy.sympify(where)) is sympy.false:
            return False
        greatest = self._search.greatest(extent, frozenset({condition}), self._box)
        return greatest is not None and greatest > limit


class LoadedFile(NamedTuple):
    """What the rules on a model's file can read."""

    proto: onnx.ModelProto
    bodies: list[onnx.GraphProto | onnx.FunctionProto]
    """Its graphs and local functions."""
    model: ir.Model
    """Loaded, but with its inputs and most local functions as the file has them."""
    options: Options


class RuleContext(FusedModel):
    """What rules may ask about a model, as it was when this was made. In a `gear`, all sizes are fixed."""

    def __init__(
        self, model: ir.Model, options: Options, cache: Cache | None = None, *, gear: bool = False
    ) -> None:
        super().__init__(Inference(model, report=True, compiled=True, cache=cache), options)
        self.model, self.gear = model, gear
        self.graph, self.opset = model.graph, model.opset_imports[""]
        self.nodes = all_nodes(model.graph)
        shapes = [declared_sizes(value) for value in fed_inputs(self.graph)]
        self.is_static = all(shape is not None and None not in shape for shape in shapes)
        self.tensor, self._notes = self.inference.tensor, dict[ir.Node, list[Note]]()
        self._room = MAX_UNROLLED_NODES - len(self.nodes)

    @contextmanager
    def resized(self, sizes: InputSizes, *, gear: bool) -> Iterator["RuleContext"]:
        """The context at these sizes, which the model has until the block ends."""
        shapes = [value.shape for value in self.graph.inputs]
        resize_inputs(self.graph, sizes)
        try:
            yield RuleContext(self.model, self.options, self.inference.cache, gear=gear)
        finally:
            for value, shape in zip(self.graph.inputs, shapes, strict=True):
                value.shape = shape

    def require_room(self, count: int) -> None:
        """Reserve room for the nodes that a loop or a recurrent layer is to be written out in."""
        if count > self._room:
            raise CannotRewrite(
                f"written out, the model would have more than {MAX_UNROLLED_NODES} nodes"
            )
        self._room -= count

    @functools.cached_property
    def signs(self) -> Signs:
        return Signs(self.inference, self.constants)

    def runs(self, node: ir.Node) -> bool:
        """Whether the chip computes a valid node in each run."""
        changing = (y for y in node.outputs if self.dynamic.may_change(y))
        return any(y not in self.constants for y in changing) and self.inference.is_sound(node)

    @functools.cached_property
    def chooser(self) -> Chooser:
        return Chooser(self.inference, self.options)

    def main_type(self, node: ir.Node) -> DataType:
        """The type that chooses a standard node's kernel. It is undefined for any other node."""
        at = 1 if node.op_type == "Where" else 0
        if node.domain or len(node.inputs) <= at or not node.outputs or definition_of(node):
            return DataType.UNDEFINED
        is_fill = node.op_type == "ConstantOfShape"
        return self.inference.dtype(node.outputs[0] if is_fill else node.inputs[at])

    def placed(self, node: ir.Node, dtype: DataType) -> tuple[Unit, str]:
        """The node's unit, and the engine that it gets with this main type."""
        unit = self.chooser.units[node] if self.options.may_pin else self.alone(node)
        is_pinned = self.options.may_pin and self.chooser.is_pinned(unit)
        return unit, self.engine(unit, dtype, pinned=is_pinned)

    @functools.cached_property
    def extents(self) -> Extents:
        return Extents(self.inference, self.options)

    @functools.cached_property
    def unsupported(self) -> set[ir.Node]:
        """The nodes that only ortops cannot take, and those behind them that it then fails on."""
        found, faults = set[ir.Node](), self.inference.faults
        if not any(each.unsupported for each in faults.values()):
            return found
        for node in self.nodes:
            lost = node in faults or not all(self.tensor(x) for x in node.inputs if x)
            behind = lost and not found.isdisjoint(node.predecessors())
            if behind or (node in faults and faults[node].unsupported):
                found.add(node)
        return found

    def notes(self, node: ir.Node) -> list[Note]:
        """What the operator of a dialect node says that ATC would do with it."""
        if node not in self._notes:
            self._notes[node] = list(notes_of(self.inference, node, "on_cann"))
        return self._notes[node]

    def standard(self, *op_types: str) -> Iterator[ir.Node]:
        wanted = set(op_types)
        return (node for node in self.nodes if node.op_type in wanted and not node.domain)


def resize_inputs(graph: ir.Graph, sizes: InputSizes) -> None:
    """Declare these shapes. An axis that stays open keeps its name."""
    for value in graph.inputs:
        if (shape := sizes.get(value.name or "")) is not None:
            old = [None] * len(shape) if value.shape is None else value.shape
            names = [dim if isinstance(dim, ir.SymbolicDim) else None for dim in old]
            value.shape = ir.Shape([size or name for size, name in zip(shape, names, strict=True)])
