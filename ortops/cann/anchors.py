"""The places at which a rewritten model may round otherwise than its original.

One step there would grow through all later layers. So `fix` checks each such place by itself, and
then goes on from the original's value.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import onnx_ir as ir

from ortops.definition.builder import Fragment
from ortops.definition.nesting import all_nodes
from ortops.model.graph import input_of, settings_of
from ortops.rewrite.patterns import Change, Rewrite
from ortops.rewrite.rewriter import Rewriter

_KEY = "ortops.anchors"


class Grid(NamedTuple):
    """The numbers that a tensor is rounded to: `(q - zero) * step` for integers `q` of a type."""

    step: float
    zero: int
    dtype: ir.DataType

    @property
    def shift(self) -> int:
        """What brings its integers into int8."""
        return -128 if self.dtype == ir.DataType.UINT8 else 0


class Anchor(NamedTuple):
    """A tensor at which a rewritten model is held to its original."""

    kind: Literal["steps", "unrounded", "dynamic", "result", "sums"]
    """`steps` are integers that may differ on a tie. The original rounds an `unrounded` tensor to the
    grid, and a `dynamic` one to a grid of its own range. A `result` is computed from such a tensor.
    `sums` are added in another order, which decides the sign of a zero, and so a phase."""
    name: str
    """Of the tensor in the rewritten model."""
    original: str = ""
    grid: Grid | None = None
    source: str = ""
    """The floats that `steps` are rounded from. Empty if any of them may be a step off."""


@dataclass
class Record:
    """What the rewrites of one `fix` tell its comparison run."""

    anchors: list[Anchor] = field(default_factory=list)
    float_layers: dict[str, str] = field(default_factory=dict)
    """The quantised layers that now have float weights, each with the reason."""


def record_of(model: ir.Model) -> Record:
    found: Record = model.meta.setdefault(_KEY, Record())
    return found


@dataclass
class Anchored(Change):
    """A rewrite that leaves anchors, and perhaps a float layer."""

    rewrite: Rewrite
    anchors: list[Anchor]
    float_layer: dict[str, str] = field(default_factory=dict)

    def plan(self) -> "Anchored":
        return Anchored(self.rewrite.plan(), self.anchors, self.float_layer)

    def apply(self, rewriter: Rewriter) -> None:
        self.rewrite.plan().apply(rewriter)
        record = record_of(rewriter.model)
        record.anchors += self.anchors
        record.float_layers |= self.float_layer


def kept_quantisers(original: ir.Model, fixed: ir.Model) -> list[Anchor]:
    """An anchor for each AscendQuant that both models have. A rewrite before it may tip its ties."""

    def quantisers(model: ir.Model) -> dict[str, ir.Node]:
        nodes = (x for x in all_nodes(model.graph) if x.op_type == "AscendQuant" and x.outputs)
        return {node.outputs[0].name or "": node for node in nodes}

    anchors, before = [], quantisers(original)
    for name, node in quantisers(fixed).items():
        settings = settings_of(node)
        scale, x = settings.get("scale"), input_of(node)
        is_usual = settings.get("round_mode", "Round") == "Round" and not settings.get("sqrt_mode")
        if name in before and x and isinstance(scale, float) and scale and is_usual:
            grid = Grid(1 / scale, settings.get("offset", 0), ir.DataType.INT8)
            anchors.append(Anchor("steps", name, name, grid, x.name or ""))
    return anchors


def _placeholders(model: ir.Model, *kinds: str) -> list[ir.Node]:
    """The Identity nodes that stand at the anchors of these kinds."""
    names = {x.name for x in record_of(model).anchors if x.kind in kinds}
    nodes = all_nodes(model.graph) if names else []
    return [node for node in nodes if node.op_type == "Identity" and node.outputs[0].name in names]


def drop_placeholders(model: ir.Model) -> None:
    """Remove the Identity nodes that stand where the original rounds."""
    for node in _placeholders(model, "unrounded", "dynamic"):
        if (x := input_of(node)) and node.graph and not node.outputs[0].is_graph_output():
            node.outputs[0].replace_all_uses_with(x)
            node.graph.remove(node, safe=True)


def restore_dynamic_rounding(model: ir.Model) -> None:
    """Round where the original rounds by a tensor's own range, to measure what that does."""
    rewriter = Rewriter(model)
    for node in _placeholders(model, "dynamic"):
        quantiser = ir.node("DynamicQuantizeLinear", node.inputs, num_outputs=3)
        back = ir.node("DequantizeLinear", quantiser.outputs)
        rewriter.replace(node, Fragment([], [quantiser, back], back.outputs))
