"""A model's multiplications and bytes, and the least time that a chip needs for them."""

import math
from dataclasses import dataclass

import onnx_ir as ir
import sympy

from ortops.cann.chips import peak_of
from ortops.cann.context import RuleContext
from ortops.cann.options import InputSizes, Options, fed_inputs
from ortops.definition import Dim, known
from ortops.definition.dims import plain
from ortops.definition.nesting import subgraphs
from ortops.model.graph import definition_of, downstream
from ortops.shapes.search import symbols_of, value_at

_NOMINAL = 64
"""What an axis counts as whose size nothing bounds."""
_ONLY_RENAMING = ("Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze")
_UNCOUNTED = (
    "Attention",
    "ConvInteger",
    "DeformConv",
    "MatMulInteger",
    "QLinearConv",
    "QLinearMatMul",
)


class LargestSizes:
    """Numbers for a model's extents: those of the largest gear, or of the high end of each range."""

    def __init__(self, context: RuleContext) -> None:
        self._inference, chosen = context.inference, _largest(context.options)
        self._symbols = {
            symbol: size
            for x in fed_inputs(context.graph)
            for axis, size in enumerate(chosen.get(x.name or "", ()))
            if size and isinstance(symbol := context.extents.of(x, axis), sympy.Symbol)
        }
        self._numbers: dict[Dim, int] = {}
        self.are_guessed = False
        """Whether any extent so far was open."""

    def shape(self, value: ir.Value | None) -> list[int]:
        if (shape := self._inference.shape(value)) is None:
            self.are_guessed |= self._inference.tensor(value) is not None
            return [_NOMINAL]
        return [int(dim) if known(dim) else self._number(dim) for dim in shape]

    def elements(self, value: ir.Value | None) -> int:
        return math.prod(self.shape(value))

    def _number(self, dim: Dim) -> int:
        if dim not in self._numbers:
            spelt = sympy.sympify(plain(dim))
            sizes = {x: self._symbols.get(x, _NOMINAL) for x in symbols_of(spelt)}
            found = value_at(spelt, sizes)
            self.are_guessed |= found is None or not sizes.keys() <= self._symbols.keys()
            self._numbers[dim] = _NOMINAL if found is None else max(found, 0)
        return self._numbers[dim]


def _largest(options: Options) -> InputSizes:
    return max(options.gears or options.ends[-1:] or [{}], key=_volume)


def _volume(sizes: InputSizes) -> int:
    return sum(math.prod(n or 1 for n in shape) for shape in sizes.values())


@dataclass
class OperatorWork:
    """The work of all the nodes of one operator."""

    operator: str
    nodes: int = 0
    multiplications: int = 0
    """Those of matrix products and convolutions."""
    bytes: int = 0
    """Of the inputs and results, in the types that the model has."""


@dataclass(frozen=True)
class Work:
    """The work of a whole model."""

    operators: list[OperatorWork]
    """The most multiplications first. There are none if sizes are open."""
    bound: float | None
    """The seconds that the multiplications take at the chip's peak, if that is known."""
    uncounted: int
    """How many nodes may multiply besides: fused ones, bodies, and those whose size the data decides."""


def work_at_largest(context: RuleContext) -> Work:
    """Where no expression gives an extent, the shapes are inferred anew for those sizes."""
    work = _work(context)
    if work.operators or not (sizes := _largest(context.options)):
        return work
    with context.resized(sizes, gear=True) as sized:
        return _work(sized)


def _work(context: RuleContext) -> Work:
    """The work of the main graph's nodes which ATC does not fold."""
    sizes, rows = LargestSizes(context), dict[str, OperatorWork]()
    in_halves, uncounted = 0.0, 0
    deciding = [*context.dynamic.data_dependent, *context.standard("NonMaxSuppression")]
    behind_data = downstream(context.graph, (y for node in deciding for y in node.outputs))
    for node in context.graph:
        if node.op_type in _ONLY_RENAMING or not context.runs(node):
            continue
        sizes.are_guessed = False
        count, size = _multiplications(node, sizes), _bytes(context, node, sizes)
        if sizes.are_guessed and node.outputs[0] not in behind_data:
            return Work([], None, uncounted)
        if sizes.are_guessed:
            uncounted += bool(count)
            continue
        row = rows.setdefault(node.op_type, OperatorWork(node.op_type))
        row.nodes += 1
        row.multiplications, row.bytes = row.multiplications + count, row.bytes + size
        is_narrow = node.inputs and context.inference.dtype(node.inputs[0]).is_integer()
        in_halves += count / 2 if is_narrow else count
        uncounted += not count and may_multiply(node)
    peak = peak_of(context.options.chip)
    ranked = sorted(rows.values(), key=lambda x: (x.multiplications, x.bytes), reverse=True)
    return Work(ranked, in_halves / peak if peak else None, uncounted)


def may_multiply(node: ir.Node) -> bool:
    is_fused = (node.domain or definition_of(node)) and not node.op_type.startswith("Ascend")
    is_long_einsum = node.op_type == "Einsum" and len(node.inputs) > 2
    return bool(is_fused or subgraphs(node) or node.op_type in _UNCOUNTED or is_long_einsum)


def _bytes(context: RuleContext, node: ir.Node, sizes: LargestSizes) -> int:
    is_lookup = node.op_type.startswith(("Gather", "Slice"))  # It reads only what it gives.
    read = (*node.outputs, *node.inputs[1:]) if is_lookup else node.inputs
    tensors = ((x, context.inference.dtype(x)) for x in (*read, *node.outputs) if x and x.name)
    unsized = (ir.DataType.UNDEFINED, ir.DataType.STRING)
    return sum(sizes.elements(x) * t.bitwidth // 8 for x, t in tensors if t not in unsized)


def _multiplications(node: ir.Node, sizes: LargestSizes) -> int:
    if node.domain:
        return 0
    match node.op_type:
        case "Conv" | "ConvTranspose":
            places = node.outputs[0] if node.op_type == "Conv" else node.inputs[0]
            return sizes.elements(places) * math.prod(sizes.shape(node.inputs[1])[1:])
        case "Gemm" | "MatMul":
            depth = sizes.shape(node.inputs[0])[0 if node.attributes.get_int("transA") else -1]
            return sizes.elements(node.outputs[0]) * depth
        case "GRU" | "LSTM" | "RNN":
            steps = math.prod(sizes.shape(node.inputs[0])[:2])
            return steps * sum(map(sizes.elements, node.inputs[1:3]))
        case "Einsum" if len(node.inputs) == 2:
            terms = (node.attributes.get_string("equation") or "").replace(" ", "").split("->")[0]
            lengths: dict[object, int] = {}
            for term, shape in zip(terms.split(","), map(sizes.shape, node.inputs), strict=False):
                before, _, after = term.partition("...")
                labels = [*before, *range(len(shape) - len(before) - len(after), 0, -1), *after]
                for label, length in zip(labels, shape, strict=False):
                    lengths[label] = max(lengths.get(label, 0), length)
            return math.prod(lengths.values())
    return 0
