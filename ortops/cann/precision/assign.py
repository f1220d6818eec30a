"""Which float type ATC gives each node, and how a simulation must then round it."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.chips import SATURATING, SUMMING_IN_HALVES, WITH_HF32
from ortops.cann.kernels.engines import kernels_of, place, types_to_try
from ortops.cann.kernels.fusion import FusedModel, Unit
from ortops.cann.kernels.ge_types import CUBE, UNFUSED, parsed_types
from ortops.cann.options import Options
from ortops.cann.plugins import plugin_for
from ortops.cann.precision.files import BY_TYPE, Colour, Mixlist, is_malformed
from ortops.cann.precision.modes import Mode
from ortops.definition.dtypes import HALVES, SINGLE_OR_HALF
from ortops.definition.nesting import subgraphs
from ortops.errors import InputError, suggestion, warn
from ortops.model.graph import definition_of, input_of
from ortops.model.metadata import marks, origin_of
from ortops.runtime.rounding import HF32, Format, Rounding
from ortops.shapes.inference import Inference

SINGLE, HALF = DataType.FLOAT, DataType.FLOAT16

# Their results are among their inputs' elements, or as exact.
_EXACT = frozenset({
    "Abs", "Clip", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements",
    "GatherND", "GlobalMaxPool", "Identity", "Max", "MaxPool", "Min", "Neg", "Pad", "ReduceMax",
    "ReduceMin", "Relu", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK",
    "Transpose", "Trilu", "Unsqueeze", "Where",
})  # fmt: skip
# Of finite inputs they make no NaN. Looking for one would take longer than most of them do.
_WITHOUT_NAN = frozenset({
    "Add", "AveragePool", "Conv", "ConvTranspose", "Cos", "Einsum", "Erf", "Exp", "Gelu", "Gemm",
    "GlobalAveragePool", "HardSigmoid", "HardSwish", "LeakyRelu", "MatMul", "Mul", "PRelu",
    "ReduceSum", "Resize", "Sigmoid", "Sin", "Softmax", "Sub", "Tanh",
})  # fmt: skip
# From this place on, inputs say how large the result is. The compiler reads those itself.
SIZING = {"Shape": 0, "Size": 0, "Range": 0, "Resize": 1, "Upsample": 1, "CastLike": 1}
WITH_STEPS = ("Softmax", "LayerNormalization")
"""Their kernels are known to round on the way."""
COMPOUND = frozenset({
    "CumSum", "Det", "GRU", "GridSample", "InstanceNormalization", "LRN", "LSTM", "LogSoftmax",
    "LpNormalization", "LpPool", "MeanVarianceNormalization", "NonMaxSuppression", "ReduceL1",
    "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare", "RoiAlign",
})  # fmt: skip
"""Kernels of several steps, of which no public source tells the types."""


class Assignment(NamedTuple):
    """The float types of all kernels, and the rounding of each node."""

    roundings: dict[ir.Node, Rounding]
    types: dict[Unit, tuple[DataType, DataType]]
    """Of each float unit's inputs and of its results."""


class Chooser(FusedModel):
    """Assigns each node its float types, as ATC would. It warns of each setting that matches no node."""

    def __init__(self, inference: Inference, options: Options) -> None:
        super().__init__(inference, options)
        self._softmax_axis = 1 if inference.model.opset_imports[""] < 13 else -1
        self.names = {node: origin_of(node).name for node in self.units}
        """As ATC's options know the nodes. Those that stand for one node of the file share its name."""
        self.kept = self._kept()
        """The nodes that the settings name."""
        self._beside_casts = self._cast_neighbours()
        if options.mixlist:
            self._warn_of_idle_types(options.mixlist)

    def _warn_of_idle_types(self, mixlist: Mixlist) -> None:
        named = {*mixlist.added, *(name for name, _ in mixlist.removed)}
        present = {name for unit in self.units.values() for name in unit.types}
        if idle := sorted(named - present):
            fused = (x for x in sorted(present) if UNFUSED.get(x) in idle)
            hints = "".join(f"; after fusion, {UNFUSED[x]} is {x} here" for x in fused)
            warn(f"no node of the model is of the mixlist's type {', '.join(idle)}{hints}")

    def _cast_neighbours(self) -> set[ir.Node]:
        """A Cast between int32 and float32 keeps its producer and its last reader, on the chips that are known to."""
        found = set[ir.Node]()
        for node in self.units if self.family in ("910B", "A3") else ():
            types = set(map(self.inference.dtype, (*node.inputs, *node.outputs)))
            if node.op_type == "Cast" and types == {DataType.INT32, SINGLE}:
                found.update(node.predecessors(), node.outputs[0].consumers()[-1:])
        return {node for node in found if self.engine_if_kept(self.units[node]) == "AI Core"}

    def engine_if_kept(self, unit: Unit) -> str:
        return self.engine(unit, SINGLE, pinned=True)

    def is_pinned(self, unit: Unit) -> bool:
        """Whether the options forbid ATC to narrow the unit."""
        mode = self.options.mode
        is_black = "mix" in mode and self._colour(unit) == "black"
        return is_black or mode == "must_keep_origin_dtype" or self.kept.issuperset(unit.nodes)

    def _kept(self) -> set[ir.Node]:
        by_entry: dict[str, list[ir.Node]] = {}
        for node, name in self.names.items():
            for entry in (name, *(BY_TYPE + each for each in parsed_types(node))):
                by_entry.setdefault(entry, []).append(node)
        entries = [
            x.replace(" ", "") if x.startswith(BY_TYPE) else x for x in self.options.keep.entries
        ]
        if unmatched := [each for each in entries if each not in by_entry]:
            if malformed := next(filter(is_malformed, unmatched), None):
                raise InputError(
                    f"keep_dtype has '{malformed}', expected one of GE's types, such as Pow"
                )
            listed = ", ".join(map(repr, unmatched[:5])) + (
                f" and {len(unmatched) - 5} more" if len(unmatched) > 5 else ""
            )
            warn(f"keep_dtype matches no node with {listed}{suggestion(unmatched[0], by_entry)}")
        kept = {node for entry in entries for node in by_entry.get(entry, ())}
        for unit in {
            self.units[node] for node in kept if not kept.issuperset(self.units[node].nodes)
        }:
            rest = ", ".join(self.names[node] for node in unit.nodes if node not in kept)
            warn(
                f"keep_dtype names only part of a fused {unit.types[0]}, which is taken not to be kept; add {rest}"
            )
        return kept

    def declared_dtype(self, value: ir.Value | None) -> DataType | None:
        """A value's type in the model, if precision options concern that type."""
        return dtype if (dtype := self.inference.dtype(value)) in SINGLE_OR_HALF else None

    def is_typed(self, value: ir.Value) -> bool:
        return self.inference.tensor(value) is not None

    def _is_empty(self, value: ir.Value) -> bool:
        # An empty constant stands for an absent input of a dialect node, unless it is rounded.
        return 0 in (self.inference.shape(value) or ())

    def is_constant(self, value: ir.Value) -> bool:
        """Whether the value follows from constants and compiled sizes. ATC computes those before it narrows."""
        return (
            value.is_initializer() or value in self.constants or not self.dynamic.may_change(value)
        )

    def named(self, nodes: Collection[ir.Node]) -> list[str]:
        """The names of the nodes, in graph order."""
        return list(dict.fromkeys(name for node, name in self.names.items() if node in nodes))

    def choose(self, kept: Collection[ir.Node], mode: Mode | None = None) -> Assignment:
        choice, held, names = Assignment({}, {}), dict[ir.Value, DataType](), set(self.named(kept))
        for node, unit in self.units.items():
            origin = next(
                filter(None, map(self.declared_dtype, (*node.inputs, *node.outputs))), None
            )
            passes_on = node.op_type == "Constant" or bool(subgraphs(node))
            if origin is None or passes_on or marks(node).definition:
                continue
            if node.op_type == "Cast" or all(map(self.is_constant, node.outputs)):
                rounding = self._of_own_type(node, unit, held)
            else:
                if unit not in choice.types:
                    keeps = all(self.names[each] in names for each in unit.nodes)
                    feeding = self._feeding(node, held) or origin
                    chosen = self._chosen(unit, mode or self.options.mode, origin, feeding)
                    choice.types[unit] = (origin, origin) if keeps else chosen
                rounding = self._rounding(node, unit, origin, choice.types[unit], held)
            if any((*rounding.inputs, *rounding.outputs)) or rounding.inside:
                choice.roundings[node] = rounding
        return choice

    def _feeding(self, node: ir.Node, held: Mapping[ir.Value, DataType]) -> DataType | None:
        """The type of the first float input that is no constant."""
        inputs = (
            x for x in node.inputs if x and self.declared_dtype(x) and not self.is_constant(x)
        )
        return next((held.get(x) or self.declared_dtype(x) for x in inputs), None)

    def _chosen(
        self, unit: Unit, mode: Mode, origin: DataType, feeding: DataType
    ) -> tuple[DataType, DataType]:
        kind, narrow = unit.types[0], DataType.BFLOAT16 if "bf16" in mode else HALF
        colour = self._colour(unit) if "mix" in mode else None
        if mode == "force_fp32" and kind in CUBE:
            return HALF, SINGLE
        if mode == "force_fp16":
            wanted = origin if self._beside_casts.issuperset(unit.nodes) else HALF
        elif mode == "force_fp32":
            wanted = SINGLE
        elif mode == "must_keep_origin_dtype" or origin != SINGLE or colour == "black":
            return origin, origin
        elif colour:
            wanted = narrow if colour == "white" else feeding
        else:
            wanted = HALF if kind in CUBE and narrow == HALF else SINGLE
        tried = types_to_try(wanted, narrow)
        chosen = place(kind, self.family, origin, tried, static=unit.static).dtype
        return chosen, chosen

    def _colour(self, unit: Unit) -> Colour:
        kernels, mixlist = kernels_of(unit.types[0], self.family), self.options.mixlist
        own = kernels.colour if kernels else "gray"
        if mixlist is None:
            return own
        if any((name, own) in mixlist.removed for name in unit.types):
            own = "gray"
        return next((mixlist.added[name] for name in unit.types if name in mixlist.added), own)

    def _format(self, dtype: DataType | None, *, may_be_nan: bool = True) -> Format | None:
        if not dtype or dtype not in HALVES:
            return None
        saturates = self.family in SATURATING
        return Format(dtype, saturates, saturates and may_be_nan)

    def _of_own_type(self, node: ir.Node, unit: Unit, held: dict[ir.Value, DataType]) -> Rounding:
        # A Cast keeps its types, and what follows from constants is computed in them.
        outputs: list[Format | None] = []
        for y in node.outputs:
            dtype, x = self.declared_dtype(y), input_of(node)
            if dtype and dtype in HALVES and y not in unit.wide:
                clamped = node.op_type in ("Cast", "CastLike") and self.is_constant(y)
                outputs.append(Format(dtype, True) if clamped else self._format(dtype))
                held[y] = dtype
                continue
            outputs.append(None)
            if dtype and x and (before := held.get(x) or self.declared_dtype(x)):
                held[y] = before  # Widening changes nothing, and the mixed modes look through it.
        return Rounding((None,) * len(node.inputs), tuple(outputs))

    def _rounding(
        self,
        node: ir.Node,
        unit: Unit,
        origin: DataType,
        types: tuple[DataType, DataType],
        held: dict[ir.Value, DataType],
    ) -> Rounding:
        def port(value: ir.Value | None, dtype: DataType) -> DataType | None:
            """The type of one input or output. Some have their own, as the float32 scales of a float16 node do."""
            own = None if value in unit.wide else self.declared_dtype(value)
            return dtype if own == origin else own

        inputs: list[Format | None] = []
        for at, x in enumerate(node.inputs):
            dtype = port(x, types[0]) if at < SIZING.get(node.op_type, len(node.inputs)) else None
            is_rounded = x and dtype in HALVES and held.get(x) == dtype
            if x is None or dtype is None or is_rounded or self._is_empty(x):
                inputs.append(None)
            elif dtype == SINGLE:
                conv = node.op_type in ("Conv", "ConvTranspose") and at < 2
                inputs.append(Format(HF32) if conv and self.family in WITH_HF32 else None)
            elif not self.is_constant(x):
                inputs.append(self._format(dtype))
            elif dtype != self.declared_dtype(x):
                # A constant is clamped on every chip, if it is cast.
                inputs.append(Format(dtype, True))
            else:
                inputs.append(self._format(dtype, may_be_nan=False))
        exact = node.op_type in _EXACT and not definition_of(node) and not node.domain
        outputs: list[Format | None] = []
        for y in node.outputs:
            if dtype := port(y, types[1]):
                held[y] = dtype
            may_be_nan = node.op_type not in _WITHOUT_NAN or unit.types[0] == "LayerNorm"
            outputs.append(None if exact else self._format(dtype, may_be_nan=may_be_nan))
        if node.op_type == "ConstantOfShape" and outputs[0] and types[1] != origin:
            outputs[0] = Format(types[1], True)  # ATC makes a constant of its value.
        if node.op_type == "Gather" and inputs[0]:  # Fewer elements come out than a table holds.
            inputs[0], outputs[0] = None, inputs[0]
        inside = self._format(types[0], may_be_nan=False) if self._has_inside(node, unit) else None
        scales = unit.weight_scales if node.op_type == "Conv" else ()
        return Rounding(tuple(inputs), tuple(outputs), inside, scales)

    def _has_inside(self, node: ir.Node, unit: Unit) -> bool:
        x = self.inference.tensor(input_of(node))
        if node.domain or x is None:
            return False
        if node.op_type == "ReduceMean":
            return len(unit.nodes) == 1 and self.family in SUMMING_IN_HALVES
        if node.op_type not in WITH_STEPS:
            return False
        # An axis that is counted from the front tells the axes after it only with the rank.
        usual = self._softmax_axis if node.op_type == "Softmax" else -1
        return x.shape is not None or (node.attributes.get_int("axis", usual) or 0) < 0


def unsimulated(chooser: Chooser, choice: Assignment) -> Iterator[str]:
    """A sentence for each node at which the simulation knows that it is not the chip."""
    for node, unit in chooser.units.items():
        narrow = DataType.FLOAT not in choice.types.get(unit, (DataType.FLOAT,))[:1]
        compound = node.op_type in COMPOUND or not plugin_for(node.domain, node.op_type)
        if node.op_type in WITH_STEPS and node in choice.roundings:
            compound |= not choice.roundings[node].inside
        if not all(chooser.is_typed(y) for y in node.outputs if y.name):
            yield "the type of the result is unknown or no tensor, so it is not rounded"
        elif narrow and (compound or definition_of(node)):
            yield "the inputs and results are rounded, but not the steps inside the kernel"
        elif narrow and len(unit.nodes) == 1 and node.op_type == "ReduceMean":
            if chooser.family in SUMMING_IN_HALVES:
                yield "the chip adds in float16, but only the whole sum is rounded"
        elif narrow and chooser.family == "310" and unit.types[0] in ("SoftmaxV2", "LayerNorm"):
            yield "the chip has more steps in float16 inside the kernel than are rounded"
