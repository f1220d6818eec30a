"""Computes a few nodes anew from the chip's tensors, exactly or as narrower hardware might."""

import functools
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.analysis.accuracy.metrics import LARGEST
from ortops.analysis.tensor_keys import steps_of, varying
from ortops.cann.precision.assign import COMPOUND, SIZING
from ortops.definition import Array
from ortops.model.graph import branches_of, definition_of, reads_of, stored
from ortops.runtime.rounding import Format, rounded_array
from ortops.runtime.simulation import UNROUNDED, Roundings
from ortops.runtime.stepping.executor import Executor, Policy

_GOLDEN, _APPROXIMATION = 0x9E3779B1, 2.0**-9
_APPROXIMATED = frozenset({
    "Cos", "Div", "Elu", "Erf", "Exp", "Gelu", "Log", "Mish", "Pow", "Reciprocal", "Sigmoid", "Sin",
    "Softmax", "Softplus", "Sqrt", "Tanh",
})  # fmt: skip
_ROUNDING_INSIDE = COMPOUND | {
    "GroupNormalization", "Loop", "ReduceProd", "Resize", "RNN", "Scan", "Upsample"
}  # fmt: skip
SATURATING, INFINITE = Format(DataType.FLOAT16, True, True), Format(DataType.FLOAT16)


class Group(NamedTuple):
    """The nodes between one tensor and the nearest recorded ones: a fused node, as a rule."""

    nodes: list[ir.Node]
    """In graph order, with those that give constants."""
    sources: list[ir.Value]
    result: ir.Value


class Narrowing(NamedTuple):
    """What happens to each float32 that a node reads. The range and the digits are lost apart."""

    overflow: Format | None = None
    """What becomes of a number that float16 cannot hold."""
    draw: int | None = None
    """Rounds the digits: draw 0 to the nearest, and any other up or down by chance.
    From draw 2 on, the results of functions are off as well, as a chip approximates those."""
    dtype: DataType = DataType.FLOAT16
    only: Container[str] | None = None
    """The results of the nodes that are narrowed or rounded, if not all are."""

    @np.errstate(all="ignore")
    def of(self, x: Any, *, is_constant: bool = False) -> Any:
        if not isinstance(x, np.ndarray) or x.dtype != np.float32:
            return x
        if self.overflow:
            form = Format(DataType.FLOAT16, True) if is_constant else self.overflow
            lost = ~(((size := np.abs(x)) > 2.0**-25) & (size <= LARGEST))
            x = np.array(x)
            x[lost] = rounded_array(x[lost], form)
        return x if self.draw is None or is_narrow(x, self.dtype) else self._rounded(x, self.draw)

    @np.errstate(all="ignore")
    def disturbed(self, x: Any) -> Any:
        """`x`, off by one rounding even if it is narrow. A kernel that rounds inside is exact for some such input."""
        if not (self.draw and isinstance(x, np.ndarray) and x.dtype == np.float32):
            return x
        if np.array_equal(np.rint(x), x):  # Labels and counts come through such a kernel whole.
            return x
        error = np.float32(_step(self.dtype) * 2.0**-24)
        return np.asarray(x * np.where(_hashed(x, self.draw) < 2**31, 1 + error, 1 - error))

    def _rounded(self, x: Array, draw: int) -> Array:
        step = _step(self.dtype)
        up = _hashed(x, draw) >> np.uint32(33 - step.bit_length()) if draw else step // 2
        y = np.asarray((x.view(np.uint32) + up) & ~np.uint32(step - 1)).view(np.float32)
        if self.dtype == DataType.FLOAT16:  # The sum has the steps of the subnormal numbers.
            np.copyto(y, x + 0.75 - 0.75, where=np.abs(x) < 2.0**-14)
        np.copyto(y, x, where=~(np.abs(y - x) < np.abs(x)))
        return y


def _hashed(x: Array, draw: int) -> Array:
    """Random bits that follow from each number, so that equal numbers stay equal."""
    return np.multiply(x.view(np.uint32), np.uint32(_GOLDEN * (2 * draw - 1) % 2**32))


def _step(dtype: DataType) -> int:
    """The last digit of a 16-bit type, among the bits of a float32."""
    return 2**13 if dtype == DataType.FLOAT16 else 2**16


def is_narrow(x: Array, dtype: DataType = DataType.FLOAT16) -> bool:
    """Whether floats have no more digits than the 16-bit type."""
    if x.dtype != np.float32:
        return x.dtype.itemsize == 2 and x.dtype.kind not in "iu"
    return not np.bitwise_or.reduce(x.view(np.uint32), None) % _step(dtype)


EXACT = Narrowing()


class Rerunner:
    """Reruns groups of nodes.

    It knows tensors by their names, with the prefix of their branch, which all forms of a model
    share.
    """

    def __init__(self, executor: Executor) -> None:
        self.executor, graph = executor, executor.model.graph
        steps = list(steps_of(graph))
        self.places = {node: place for place, (node, _) in enumerate(steps)}
        self.names = {x: x.name or "" for x in graph.inputs}
        self.names |= {y: at + y.name for node, at in steps for y in node.outputs if y.name}
        self.values = {name: value for value, name in self.names.items()}

    @functools.cached_property
    def computed(self) -> set[ir.Value]:
        """The tensors that the chip computes. What follows from constants and shapes, it does not."""
        return varying(self.executor.model.graph, stop=("Shape", "Size"))

    def group(self, name: str, recorded: Container[str]) -> Group:
        result = self.values[name]
        nodes, sources, seen, pending = set[ir.Node](), [], {result}, [result]
        while pending:
            if (value := pending.pop()) is not result and self.names.get(value) in recorded:
                sources.append(value)
            elif node := value.producer():
                nodes.add(node)
                pending += (fresh := [x for x in _needs(node, value) if x not in seen])
                seen.update(fresh)
        return Group(sorted(nodes, key=self.places.__getitem__), sources, result)

    def steps(
        self,
        group: Group,
        read: Callable[[str], Any],
        roundings: Roundings = UNROUNDED,
        narrowing: Narrowing = EXACT,
    ) -> Iterator[tuple[ir.Value, Any]]:
        """Each tensor of the group as it is computed. `read` gives the sources."""
        given = {x: read(self.names[x]) for x in group.sources}
        if narrowing.only is not None:
            roundings = {x: each for x, each in roundings.items() if self._is_in(narrowing, x)}
        policy = Policy(roundings=roundings, enters_branches=True)
        if narrowing != EXACT:
            given = self._constants(group) | given
            policy = replace(
                policy,
                input_stand_in=functools.partial(self._narrowed, narrowing, set(group.nodes)),
            )
        run = self.executor.rerun(group.nodes, given, policy)
        return ((node.outputs[place], array) for node, place, array, _ in run)

    def run(
        self,
        group: Group,
        read: Callable[[str], Any],
        roundings: Roundings = UNROUNDED,
        narrowing: Narrowing = EXACT,
    ) -> Array:
        steps = self.steps(group, read, roundings, narrowing)
        return np.asarray(next(array for value, array in steps if value is group.result))

    def _constants(self, group: Group) -> dict[ir.Value, Any]:
        """The float32 constants, but for those that a dialect node may need as constants."""
        reads = (
            x
            for node in group.nodes
            for at, x in enumerate(node.inputs)
            if x and self._narrows(node, at)
        )
        tensors = {x: stored(x) for x in reads if not any(map(definition_of, x.consumers()))}
        return {
            x: t.numpy() for x, t in tensors.items() if t is not None and t.dtype == DataType.FLOAT
        }

    def _narrows(self, node: ir.Node, place: int) -> bool:
        return place < SIZING.get(node.op_type, place + 1) and not self.computed.isdisjoint(
            node.outputs
        )

    def _is_in(self, narrowing: Narrowing, node: ir.Node | None) -> bool:
        """Whether it applies to the node. It does to all in the body of a Loop, which have no names here."""
        if node is None or narrowing.only is None or node not in self.places:
            return node is not None
        return any(self.names.get(y) in narrowing.only for y in node.outputs)

    def _narrowed(
        self,
        narrowing: Narrowing,
        nodes: Container[ir.Node | None],
        node: ir.Node,
        place: int,
        x: Any,
    ) -> Any:
        is_constant = (value := node.inputs[place]) not in self.computed
        maker, draw = value.producer() if value else None, narrowing.draw or 0
        is_approximate = maker is not None and maker in nodes and maker.op_type in _APPROXIMATED
        if (
            draw > 1
            and (is_approximate or node.op_type == "AscendQuant")  # Older chips scale in float16.
            and not is_constant
            and getattr(x, "dtype", None) == np.float32
        ):
            with np.errstate(over="ignore"):
                x = np.asarray(x * np.float32(1 + (-1) ** draw * _APPROXIMATION))
        is_chosen = self._is_in(narrowing, node) or self._is_in(narrowing, maker)
        if not (is_chosen and self._narrows(node, place)):
            return x
        x = narrowing.of(x, is_constant=is_constant)
        return narrowing.disturbed(x) if node.op_type in _ROUNDING_INSIDE and not is_constant else x


def _needs(node: ir.Node, result: ir.Value) -> list[ir.Value]:
    """What one result of a node is computed from. That of an If comes from within its branches."""
    ends = [branch.outputs[result.index() or 0] for branch in branches_of(node).values()]
    return list(dict.fromkeys([*filter(None, node.inputs), *ends])) if ends else reads_of(node)
