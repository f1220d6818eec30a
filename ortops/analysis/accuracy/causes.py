"""Causes that the graph shows: the weight behind a NaN, and the node that decides a length."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.metrics import is_text
from ortops.analysis.summaries import tensors
from ortops.definition import Array
from ortops.definition.nesting import all_nodes, subgraphs
from ortops.errors import InputError, warn
from ortops.model.graph import definition_of, label, made_by, reads_of, stored, upstream
from ortops.runtime.simulation import UNROUNDED
from ortops.runtime.stepping.executor import Executor, Policy

# They turn a small difference between floats into a whole number, a choice or a count.
DECIDING = frozenset({
    "ArgMax", "ArgMin", "Cast", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less",
    "LessOrEqual", "NonMaxSuppression", "NonZero", "Range", "Round", "Sign", "TopK", "Unique",
})  # fmt: skip


_PICKING = DECIDING - {"Ceil", "Floor", "NonZero", "Range", "Round", "Sign", "Unique"}
_RANKING, _FILLING = ("ArgMax", "ArgMin", "TopK"), ("Pad", "Where")
# From this input on, values decide the result's shape. Those of a node with a body may too.
_SIZED_FROM = {
    **dict.fromkeys(("ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"), 0),
    **dict.fromkeys(("Compress", "Expand", "OneHot", "Pad", "Reshape", "Resize"), 1),
    **dict.fromkeys(("Slice", "Split", "Tile", "TopK", "Upsample"), 1),
}


def deciding_node(
    graph: ir.Graph, value: ir.Value, may_differ: Callable[[ir.Node], bool]
) -> ir.Node | None:
    """The first node that can change a tensor's length, among those whose result `may_differ`."""
    sizing = set(all_nodes(list(_sizing_nodes(value))))
    nodes = (node for node in all_nodes(graph) if node in sizing and node.op_type in DECIDING)
    return next((node for node in nodes if not _casts_to_float(node) and may_differ(node)), None)


def _sizing_nodes(value: ir.Value) -> set[ir.Node]:
    """The nodes whose values reach the shape of a tensor."""
    before, found, sizes = upstream([value]), set[ir.Node](), list[ir.Value | None]()
    for node in before:
        if subgraphs(node) or node.domain or definition_of(node):
            found.add(node)
            sizes += reads_of(node)
        elif node.op_type in _SIZED_FROM:
            found.add(node)
            sizes += node.inputs[_SIZED_FROM[node.op_type] :]
    return found | upstream(filter(None, sizes), lambda x: bool(made_by(x, "Shape")))


def _casts_to_float(node: ir.Node) -> bool:
    return (
        node.op_type == "Cast"
        and ir.DataType(node.attributes.get_int("to") or 1).is_floating_point()
    )


def _picks(node: ir.Node) -> bool:
    """Whether its result does not show that it was given a NaN. `x == x` is a test for one."""
    is_test = node.op_type == "Equal" and len(set(node.inputs)) == 1
    return node.op_type in _PICKING and not (_casts_to_float(node) or is_test)


class NanWeight(NamedTuple):
    """A constant that holds NaN, and the node that reads it."""

    weight: ir.Value
    reader: ir.Node

    @property
    def is_fill(self) -> bool:
        """Whether it is one number that marks elements without a value. That harms only a ranking of them."""
        tensor = stored(self.weight)
        return self.reader.op_type in _FILLING and tensor is not None and tensor.size == 1

    def __str__(self) -> str:
        return f"the weight '{self.weight.name}' of '{label(self.reader)}' holds NaN"


class NanWeights:
    """Follows the NaN of a model's constants through a run. A row of a table that is never read does no harm."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._picks = any(map(_picks, executor.model.graph))
        self._last: tuple[object, dict[ir.Value, NanWeight]] = None, {}

    @functools.cached_property
    def _read_by(self) -> dict[ir.Node, NanWeight]:
        @functools.cache
        def has_nan(x: ir.Value) -> bool:
            tensor = stored(x)
            is_float = tensor is not None and tensor.dtype.is_floating_point()
            return bool(tensor is not None and is_float and count_nan(tensor.numpy()))

        return {
            node: NanWeight(x, inner)
            for node in self._executor.model.graph
            for inner in all_nodes([node])
            for x in inner.inputs
            if x and has_nan(x)
        }

    def behind(self, value: ir.Value, result: Array, feeds: Mapping[str, Any]) -> NanWeight | None:
        """The weight that has made a `result` NaN, or whose NaN a choice or a test before it has hidden."""
        if not ((self._picks or count_nan(result)) and self._read_by):
            return None
        if self._last[0] is not feeds:
            self._last = feeds, self._origins(feeds)
        return self._last[1].get(value)

    def _origins(self, feeds: Mapping[str, Any]) -> dict[ir.Value, NanWeight]:
        origins, picked = dict[ir.Value, NanWeight](), set[ir.Value]()
        for node, place, y, _ in self._executor.run(feeds, Policy(roundings=UNROUNDED)):
            if (
                not (spoilt := [x for x in reads_of(node) if x in origins])
                and node not in self._read_by
            ):
                continue
            own = [self._read_by[node]] if node in self._read_by else []
            origin = min([*(origins[x] for x in spoilt), *own], key=lambda each: each.is_fill)
            hides = node.op_type in _RANKING if origin.is_fill else _picks(node)
            follows_pick = not picked.isdisjoint(spoilt) and node.op_type not in ("Shape", "Size")
            if is_pick := follows_pick or (bool(spoilt) and hides):
                picked.add(node.outputs[place])
            if is_pick or any(count_nan(each) for _, each in tensors({"": y})):
                origins[node.outputs[place]] = origin
        return {x: each for x, each in origins.items() if x in picked or not each.is_fill}


def count_nan(x: Array) -> int:
    return 0 if is_text(x) else int(np.count_nonzero(x != x))


class ReferenceCheck:
    """Refuses or warns of a reference that is NaN or empty, which would pass any comparison."""

    def __init__(self, executor: Executor) -> None:
        self._ends = {y.name: y for y in executor.model.graph.outputs}
        self._weights, self._weight = NanWeights(executor), ""
        self._numbers: dict[str, int] = {}
        self._first_nan: dict[str, str] = {}

    def see(self, sample: str, feeds: Mapping[str, Any], outputs: Mapping[str, Array]) -> None:
        for name, y in outputs.items():
            nans = count_nan(y)
            if name in self._ends and (weight := self._weights.behind(self._ends[name], y, feeds)):
                nans, self._weight = nans or y.size, self._weight or str(weight)
            self._numbers[name] = self._numbers.get(name, 0) + y.size - nans
            if nans:
                self._first_nan.setdefault(name, sample)

    def judge(self) -> None:
        gaps = [
            f"the output '{name}' holds NaN on {self._first_nan[name]}"
            if name in self._first_nan
            else f"the output '{name}' is empty on every sample"
            for name, count in self._numbers.items()
            if name in self._first_nan or not count
        ]
        weight = self._weight
        if gaps and not any(self._numbers.values()):
            advice = weight or "give inputs that the model is made for"
            raise InputError(f"there is no number to compare with: in float32, {gaps[0]}; {advice}")
        for gap in gaps:
            warn(
                f"even in float32, {gap}, so its error says little{f'; {weight}' if weight else ''}"
            )
