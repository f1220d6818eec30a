"""What patterns of several nodes are matched with."""

from typing import NamedTuple, TypeVar

import onnx_ir as ir

from ortops.definition import Array, Dim, TensorType
from ortops.model.graph import input_of, made_by
from ortops.runtime.stepping.constants import Constants
from ortops.shapes.inference import Inference

T = TypeVar("T")


class NoMatch(Exception):
    """Raised if the nodes are not of the pattern."""


def need(condition: object) -> None:
    if not condition:
        raise NoMatch


def _present(found: T | None) -> T:
    if found is None:
        raise NoMatch
    return found


def read_only_by(node: ir.Node, *op_types: str) -> ir.Node | None:
    """The one reader of the node's result, if it is of one of these types."""
    readers = () if node.outputs[0].is_graph_output() else node.outputs[0].consumers()
    return readers[0] if len(readers) == 1 and readers[0].op_type in op_types else None


def only_reader(node: ir.Node, *op_types: str) -> ir.Node:
    reader = _present(read_only_by(node, *op_types))
    need(not reader.domain)
    return reader


def maker_of(value: ir.Value | None, *op_types: str) -> ir.Node:
    return _present(made_by(value, *op_types))


def operand(node: ir.Node, place: int = 0) -> ir.Value:
    return _present(input_of(node, place))


def other_operand(node: ir.Node, maker: ir.Node) -> ir.Value:
    """The operand that does not come from `maker`."""
    need(len(node.inputs) == 2)
    return operand(node, node.inputs[0] is maker.outputs[0])


class SpeltGelu(NamedTuple):
    """A Gelu that is written out with Erf."""

    x: ir.Value
    nodes: tuple[ir.Node, ...]
    is_fusable: bool
    """Whether it divides by the root of 2, and does not halve the sum first."""


class Matcher:
    """Reads types and constants. Each method raises NoMatch where it cannot."""

    def __init__(self, inference: Inference, constants: Constants) -> None:
        self.inference, self.constants = inference, constants

    def tensor(self, value: ir.Value | None) -> TensorType:
        return _present(self.inference.tensor(value))

    def shape(self, value: ir.Value | None) -> tuple[Dim, ...]:
        return tuple(_present(self.tensor(value).shape))

    def array(self, value: ir.Value | None) -> Array:
        return _present(self.constants.of(value))

    def number(self, value: ir.Value | None) -> float:
        need(self.tensor(value).size == 1)
        return float(self.array(value).item())

    def trailing_axes(self, mean: ir.Node) -> int:
        """How many a reduction takes, if they are the last and it keeps them."""
        rank = len(self.shape(mean.inputs[0]))
        given = (
            self.array(mean.inputs[1]) if mean.inputs[1:] else mean.attributes.get_ints("axes", ())
        )
        need(rank and len(given) and mean.attributes.get_int("keepdims", 1))
        need(sorted(int(axis) % rank for axis in given) == list(range(rank - len(given), rank)))
        return len(given)

    def gelu(self, erf: ir.Node) -> SpeltGelu:
        """Matches x / 2 * (1 + erf(x / sqrt(2))), with its three factors in any order."""
        scaled = maker_of(erf.inputs[0], "Div", "Mul")
        is_swapped = scaled.op_type == "Mul" and scaled.inputs[0] in self.constants
        x, factor = operand(scaled, is_swapped), operand(scaled, not is_swapped)
        power = 0.5 if scaled.op_type == "Div" else -0.5
        need(only_reader(scaled, "Erf") and abs(self.number(factor) - 2**power) < 1e-3)
        plus_one = only_reader(erf, "Add")
        first = only_reader(plus_one, "Mul")
        need(self.number(other_operand(plus_one, erf)) == 1)
        beside = other_operand(first, plus_one)
        halved = beside.producer() if beside is not x else None
        if halved and halved.op_type == "Mul" and x in halved.inputs:
            need(only_reader(halved, "Mul"))
            products, factors = (halved, first), halved.inputs
        else:
            second = only_reader(first, "Mul")
            products, factors = (first, second), (beside, other_operand(second, first))
        need(x in factors and self.number(factors[factors[0] is x]) == 0.5)
        is_fusable = scaled.op_type == "Div" and beside not in self.constants
        return SpeltGelu(x, (scaled, erf, plus_one, *products), is_fusable)
