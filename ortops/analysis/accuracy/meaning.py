"""What a model's graph says of the numbers in a tensor: quantised values, labels, logarithms, pieces."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.definition import Array, known
from ortops.model.graph import input_of, made_by, stored, upstream
from ortops.shapes.inference import Inference

MOVING = frozenset({
    "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity",
    "MaxPool", "Pad", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose",
    "Unsqueeze",
})  # fmt: skip
_SUMMING = ("Add", "AveragePool", "Conv", "ConvTranspose", "Gemm", "MatMul")
_INDEXING = ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK")
_TO_A_RANGE = ("Clip", "Floor", "Max", "Min", "Relu", "Round")
_LEVELS = 32
"""With fewer, one step is no small error."""
_CONTINUOUS = ("Conv", "ConvTranspose", "Exp", "Gemm", "MatMul", "Sigmoid", "Softmax", "Tanh")
_DISCRETE = (*_INDEXING, "Ceil", "Floor", "Hardmax", "OneHot", "Round", "Sign")
_MOST_PIECES, _MOST_NESTED = 16, 3
_VOCABULARY = 10_000


class Piece(NamedTuple):
    """One input of a Concat that leads to an output, such as a detector's scores beside its boxes."""

    start: int
    stop: int
    extent: int
    """Of the joined axis. Later nodes may move that, so it is found by its extent."""
    is_label: bool

    def places(self, shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
        """The piece's index along each axis that may be the joined one."""
        for axis in (axis for axis, extent in enumerate(shape) if extent == self.extent):
            yield *[slice(None)] * axis, slice(self.start, self.stop)


class Meaning(NamedTuple):
    """What the numbers of an output stand for."""

    pieces: tuple[Piece, ...] = ()
    is_label: bool = False
    """Whether they were cast from indices or classes."""
    is_logarithm: bool = False
    """Whether they are the logarithms of probabilities."""
    is_product: bool = False
    """Whether they come from a linear layer, as logits do."""

    def hides_logits(self, x: Array) -> bool:
        """Whether they are a language model's logits with an offset, such as -100, that dwarfs their errors."""
        if not (self.is_product and x.ndim and x.shape[-1] >= _VOCABULARY):
            return False
        return bool((np.abs(x.mean(-1)) > 4 * x.std(-1)).mean() > 0.5)

    def labels(self, x: Array) -> Array:
        """Which elements are labels. Only whole numbers confirm where a piece lies."""
        found = np.rint(x) == x if self.is_label else np.zeros(x.shape, bool)
        for at in (at for piece in self.pieces if piece.is_label for at in piece.places(x.shape)):
            found[at] |= (np.rint(x[at]) == x[at]).all()
        return np.asarray(found)


def meaning_of(inference: Inference, output: ir.Value) -> Meaning:
    node = _maker(inference, output)
    if node and node.op_type == "Log" and (before := _maker(inference, node.inputs[0])):
        return Meaning(is_logarithm=before.op_type == "Softmax")
    terms = () if node is None else node.inputs if node.op_type == "Add" else node.outputs
    return Meaning(
        tuple(dict.fromkeys(_pieces(inference, output, _MOST_NESTED))),
        _is_cast_from_labels(inference, node),
        node is not None and node.op_type == "LogSoftmax",
        any(made_by(x, "Gemm", "MatMul") for x in terms),
    )


def _maker(inference: Inference, value: ir.Value | None) -> ir.Node | None:
    """The last node before a tensor that does more than to move one tensor's floats."""
    while value is not None and (node := value.producer()):
        moves = node.op_type in (*MOVING, "Cast") and node.op_type != "Concat"
        repeats = (
            node.op_type == "Resize" and node.attributes.get_string("mode", "nearest") == "nearest"
        )
        if not (
            (moves or repeats)
            and node.inputs
            and inference.dtype(node.inputs[0]).is_floating_point()
        ):
            return node
        value = node.inputs[0]
    return None


def _is_cast_from_labels(inference: Inference, node: ir.Node | None) -> bool:
    """Whether it casts integers that follow from indices or from fed integers, and from no float."""
    if node is None or node.op_type != "Cast":
        return False

    def is_start(x: ir.Value) -> bool:
        return (maker := x.producer()) is None or maker.op_type in (*_INDEXING, "Shape", "Size")

    nodes = upstream(filter(None, node.inputs), is_start)
    reads = [x for each in (node, *nodes) for x in each.inputs if x]
    if not all(inference.dtype(x).is_integer() for x in reads):
        return False
    return any(
        x.is_graph_input() or ((by := x.producer()) and by.op_type in _INDEXING) for x in reads
    )


def _pieces(inference: Inference, value: ir.Value | None, depth: int) -> Iterator[Piece]:
    node = _maker(inference, value)
    if not depth or node is None or node.op_type != "Concat" or not node.inputs:
        return
    axis, tensors = node.attributes.get_int("axis", 0), map(inference.tensor, node.inputs)
    widths = [x.shape[axis or 0] if x and x.shape else None for x in tensors]
    if len(widths) > _MOST_PIECES or None in widths or not known(*widths):
        yield from _pieces(inference, node.inputs[0], depth - 1)  # Rows of one kind, as a rule.
        return
    ends = [0, *itertools.accumulate(int(each or 0) for each in widths)]
    for x, (start, stop) in zip(node.inputs, itertools.pairwise(ends), strict=True):
        if start < stop:
            yield Piece(
                start, stop, ends[-1], _is_cast_from_labels(inference, _maker(inference, x))
            )
        for each in _pieces(inference, x, depth - 1):
            if each.extent == stop - start:
                yield Piece(start + each.start, start + each.stop, ends[-1], each.is_label)
            yield each


def is_quantised(inference: Inference, value: ir.Value | None, x: Array | None) -> bool:
    """Whether its integers are quantised values, sums of those or pixels, and not indices or counts.

    `x` holds its true numbers. Their range, or the room that the graph leaves them, tells pixels
    from a rounded mask.
    """
    while value is not None and (node := value.producer()):
        if (
            "Quant" in node.op_type
            or node.op_type.startswith("QLinear")
            or node.op_type.endswith("Integer")
        ):
            return value.index() == 0
        if node.op_type == "Cast" and inference.dtype(value) in (DataType.UINT8, DataType.INT8):
            is_wide = x is not None and x.size > 0 and max(int(x.max()), -int(x.min())) >= _LEVELS
            is_wide = is_wide or _room(inference, node.inputs[0]) >= _LEVELS
            return is_wide and _is_continuous(inference, node.inputs[0])
        value = node.inputs[0] if node.op_type in (*MOVING, *_SUMMING) and node.inputs else None
    return False


def _room(inference: Inference, value: ir.Value | None) -> float:
    """The last upper bound or factor of a tensor, such as 255. It is 0 if there is none."""
    while (node := _maker(inference, value)) and node.op_type in (*_TO_A_RANGE, "Mul"):
        ends = {"Clip": node.inputs[2:], "Min": node.inputs, "Mul": node.inputs}.get(node.op_type)
        if tensors := [x for x in map(stored, ends or ()) if x is not None and x.size == 1]:
            return float(tensors[0].numpy().item())
        value = None if ends else input_of(node)
    return 0


def _is_continuous(inference: Inference, value: ir.Value | None) -> bool:
    """Whether it is continuous floats that are brought into a range, and not labels."""
    while (node := _maker(inference, value)) and node.op_type in _TO_A_RANGE and node.inputs:
        value = node.inputs[0]
    if node is None or not inference.dtype(node.outputs[0]).is_floating_point():
        return False
    pending, seen, is_continuous, is_fed = [node], {node}, False, False
    while pending:
        if (node := pending.pop()).op_type in _CONTINUOUS:
            is_continuous = True
            continue
        if node.op_type in _DISCRETE:
            return False
        for x in filter(None, node.inputs[: 1 if node.op_type == "Resize" else None]):
            dtype, maker = inference.dtype(x), x.producer()
            # Other inputs are shapes or axes, or choose among the numbers.
            is_data = dtype.is_floating_point() or (dtype.is_integer() and x is node.inputs[0])
            if maker is None:
                is_fed |= dtype.is_floating_point() and not x.is_initializer()
            elif is_data and maker not in seen:
                seen.add(maker)
                pending.append(maker)
    return is_continuous or (is_fed and any(each.op_type in ("Div", "Mul") for each in seen))
