"""The patterns that ATC fuses into one kernel, whose inner tensors are then never narrowed."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ortops.cann.kernels.dynamic import DynamicShapes
from ortops.cann.kernels.engines import place, types_to_try
from ortops.cann.kernels.ge_types import fused_types
from ortops.cann.kernels.matching import Matcher, NoMatch, need, only_reader, other_operand
from ortops.cann.options import Options
from ortops.definition.nesting import all_nodes
from ortops.model.graph import definition_of
from ortops.runtime.stepping.constants import Constants
from ortops.shapes.inference import Inference


@dataclass(frozen=True, eq=False)
class Unit:
    """Nodes that get their precision together."""

    nodes: tuple[ir.Node, ...]
    types: tuple[str, ...]
    """As `fused_types` gives them."""
    static: bool
    wide: frozenset[ir.Value | None] = frozenset()
    """What stays float32 within it."""
    weight_scales: tuple[float, ...] = ()


class FusedModel:
    """A model's kernels on one target: the nodes of each, and the engine that runs it."""

    def __init__(self, inference: Inference, options: Options) -> None:
        self.inference, self.options = inference, options
        self.family, self.constants = options.chip.family, Constants(inference)

    @functools.cached_property
    def dynamic(self) -> DynamicShapes:
        return DynamicShapes(self.inference, self.options)

    def alone(self, node: ir.Node) -> Unit:
        """The node as a unit of its own."""
        static = not self.dynamic.reach(node)
        types = fused_types(node, self.inference, self.constants, self.family, static=static)
        wide = node.inputs[1:] if types == ("Muls",) else ()
        return Unit((node,), types, static, frozenset(wide))

    @functools.cached_property
    def units(self) -> dict[ir.Node, Unit]:
        """The unit of each node, in the order of the nodes."""
        nodes = all_nodes(self.inference.model.graph)
        found = {node: self.alone(node) for node in nodes}
        patterns = _Fuser(self.inference, self.constants, found).patterns
        for node in nodes:
            if (pattern := patterns.get(node.op_type)) and node not in self.inference.faults:
                with suppress(NoMatch):
                    unit = pattern(node)
                    need(
                        all(len(found[x].nodes) == 1 and x.graph is node.graph for x in unit.nodes)
                    )
                    found.update(dict.fromkeys(unit.nodes, unit))
        return found

    def engine(self, unit: Unit, dtype: ir.DataType, *, pinned: bool = False) -> str:
        """The engine that runs a unit of this type. Unless it is `pinned`, a float may become float16."""
        tried = types_to_try(dtype, None if pinned else ir.DataType.FLOAT16)
        return place(unit.types[0], self.family, dtype, tried, static=unit.static).engine


class _Fuser(Matcher):
    """Matches each fusion pattern at a node."""

    def __init__(
        self, inference: Inference, constants: Constants, alone: Mapping[ir.Node, Unit]
    ) -> None:
        super().__init__(inference, constants)
        self._alone = alone
        self.patterns: dict[str, Callable[[ir.Node], Unit]] = {
            "ReduceMean": self._layer_norm,
            "Erf": self._gelu,
            "Conv": self._conv_and_norm,
        }

    def _layer_norm(self, mean: ir.Node) -> Unit:
        x, axes = self.tensor(mean.inputs[0]), self.trailing_axes(mean)
        centre = only_reader(mean, "Sub")
        need(centre.inputs == (mean.inputs[0], mean.outputs[0]))
        readers = sorted(centre.outputs[0].consumers(), key=lambda node: node.op_type == "Div")
        need(len(readers) == 2 and not centre.outputs[0].is_graph_output())
        squaring = readers[:1]
        if readers[0].op_type == "Cast":
            squaring.append(only_reader(readers[0], "Pow"))
        need(squaring[-1].op_type == "Pow" and self.number(squaring[-1].inputs[1]) == 2)
        variance = only_reader(squaring[-1], "ReduceMean")
        shifted = only_reader(variance, "Add")
        epsilon, root = other_operand(shifted, variance), only_reader(shifted, "Sqrt")
        divided = only_reader(root, "Div")
        need(self.trailing_axes(variance) == axes and self.number(epsilon) <= 0.1)
        need(divided.inputs == (centre.outputs[0], root.outputs[0]))
        affine = list(self._affine(divided, tuple(x.shape or ())[-axes:]))
        need(affine or self._alone[mean].static)
        nodes = (mean, centre, *squaring, variance, shifted, root, divided, *affine)
        inner = {node.outputs[0] for node in nodes[:-1] if node not in (mean, variance)}
        return Unit(nodes, ("LayerNorm",), self._alone[mean].static, frozenset({epsilon, *inner}))

    def _affine(self, divided: ir.Node, shape: tuple[object, ...]) -> Iterator[ir.Node]:
        try:
            scaled = only_reader(divided, "Mul")
            moved = only_reader(scaled, "Add")
            for value in (other_operand(scaled, divided), other_operand(moved, scaled)):
                need(self.array(value).shape == shape)
        except NoMatch:
            return
        yield from (scaled, moved)

    def _gelu(self, erf: ir.Node) -> Unit:
        found = self.gelu(erf)
        need(found.is_fusable)
        inner = {value for node in found.nodes for value in node.inputs} - {found.x}
        return Unit(found.nodes, ("Gelu",), self._alone[erf].static, frozenset(inner))

    def _conv_and_norm(self, conv: ir.Node) -> Unit:
        """Matches a Conv and its norm. That is folded into the filters, and the result is what must fit."""
        norm = only_reader(conv, "BatchNormalization")
        need(not definition_of(conv) and len(norm.inputs) == 5 and conv.inputs[1] in self.constants)
        need(self.tensor(conv.inputs[1]).shape)
        gamma, _, _, variance = (self.array(x).astype(np.float64) for x in norm.inputs[1:])
        with np.errstate(all="ignore"):
            scales = gamma / np.sqrt(variance + (norm.attributes.get_float("epsilon", 1e-5) or 0))
        wide = frozenset({*conv.inputs[2:], *norm.inputs})
        own = self._alone[conv]
        return Unit((conv, norm), own.types, own.static, wide, tuple(scales.ravel().tolist()))
