"""Ways to open fewer sessions: share one among equal nodes, do without, or run the next nodes in one."""

import contextlib
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import sympy

from ortops.definition import Array
from ortops.definition.dtypes import HALVES
from ortops.definition.nesting import all_nodes, subgraphs
from ortops.definition.tensor_type import MAX_FOLLOWED
from ortops.errors import InputError
from ortops.model.collector import collector_paused
from ortops.model.graph import definition_of, is_random, stored
from ortops.runtime.session import InferenceSession
from ortops.runtime.simulation import UNROUNDED, Roundings
from ortops.runtime.stepping.runner import NodeRunner

_MOST_POOLS = 8
_WORTH_A_POOL = 2**25
"""Multiplications that take one core about as long as it takes to open a session."""
_MOST_NODES, _MOST_BYTES = 200, 2**27
_ARITHMETIC = {"Add": np.add, "Div": np.divide, "Mul": np.multiply, "Sub": np.subtract}
"""IEEE 754 fixes each bit of their results, so NumPy gives ONNX Runtime's."""


class _Opened(NamedTuple):
    """A small session that is kept for reuse."""

    session: InferenceSession
    names: list[str]
    """Of its inputs, in the order of the node's."""
    content: bytes = b""
    """Its graph, if it is shared."""


class SharingRunner(NodeRunner):
    """Keeps its sessions. Standard nodes that are alike share one, which takes weights as inputs.

    A random node gets a new session each time, and so draws the same again if it has a seed. So
    does one that opens only if it knows its inputs' sizes, as Resize with `sizes` does at opset 11.

    Sessions cannot share a thread pool. So those that are kept have none, and large products run in
    a few that do.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._by_use: dict[object, _Opened | None] = {}
        self._by_content: dict[bytes, InferenceSession] = {}
        self._pooled = dict[bytes, InferenceSession]()
        self._weights: dict[ir.Value, Array] = {}

    def run(
        self,
        node: ir.Node,
        reads: list[ir.Value],
        inputs: Mapping[ir.Value, Any],
        roundings: Roundings = UNROUNDED,
    ) -> dict[int, Any]:
        if not self.simulation and (result := self._in_numpy(node, inputs)) is not None:
            return {0: result}
        nested, places = (all_nodes([node]), [i for i, y in enumerate(node.outputs) if y.name])
        if not places or any(map(is_random, nested)):
            return super().run(node, reads, inputs, roundings)
        fed = inputs
        if shares := not definition_of(node) and not subgraphs(node):
            fed = {x: array for x in reads if (array := self._fed(x, inputs)) is not None}
        ranks = [(x, getattr(array, "ndim", None)) for x, array in fed.items()]
        if (key := (node, *ranks, *map(roundings.get, nested))) not in self._by_use:
            try:
                self._by_use[key] = self._opened(node, reads, fed, roundings, shares=shares)
            except InputError:
                self._by_use[key] = None
        if (opened := self._by_use[key]) is None:
            return super().run(node, reads, inputs, roundings)
        is_large = opened.content and _multiplications(node, fed) >= _WORTH_A_POOL
        session = self._with_pool(opened.content, node) if is_large else opened.session
        results = session.run(None, dict(zip(opened.names, fed.values(), strict=True)))
        return dict(zip(places, results, strict=True))

    def _in_numpy(self, node: ir.Node, inputs: Mapping[ir.Value, Any]) -> Array | None:
        """The result of plain arithmetic on float32. A session is left to refuse what is invalid."""
        function, is_plain = _ARITHMETIC.get(node.op_type), not (node.domain or node.attributes)
        if not (function and is_plain and node.outputs[0].name):
            return None
        arrays: list[Any] = [
            inputs[x] if x in inputs else self._weight(x) for x in node.inputs if x
        ]
        if [getattr(x, "dtype", None) for x in arrays] == [np.float32] * 2:
            with contextlib.suppress(ValueError), np.errstate(all="ignore"):
                return np.asarray(function(arrays[0], arrays[1], order="C"))
        return None

    def _with_pool(self, content: bytes, node: ir.Node) -> InferenceSession:
        """The newest session makes room: runs go round, so the oldest is the next to be needed."""
        if content not in self._pooled:
            if len(self._pooled) == _MOST_POOLS:
                self._pooled.popitem()
            self._pooled[content] = self.open(onnx.GraphProto.FromString(content), node)
        return self._pooled[content]

    def _fed(self, value: ir.Value, inputs: Mapping[ir.Value, Any]) -> Any:
        if value in inputs or (tensor := stored(value)) is None or tensor.size <= MAX_FOLLOWED:
            return inputs.get(value)
        return self._weight(value)

    def _weight(self, value: ir.Value) -> Array | None:
        if value not in self._weights and (tensor := stored(value)) is not None:
            self._weights[value] = np.asarray(tensor.numpy(), order="C")
        return self._weights.get(value)

    def _opened(
        self,
        node: ir.Node,
        reads: list[ir.Value],
        inputs: Mapping[ir.Value, Any],
        roundings: Roundings,
        *,
        shares: bool,
    ) -> _Opened:
        names = [value.name or "" for value in inputs]
        if not shares:
            return _Opened(
                self.session(node, reads, inputs, roundings, least_detail=1, threads=1), names
            )
        graph = self.graph(node, reads, inputs, roundings, detail=1)
        _anonymise(graph, renamed := {"": ""})
        if (content := graph.SerializeToString()) not in self._by_content:
            self._by_content[content] = self.open(graph, node, threads=1)
        return _Opened(self._by_content[content], [renamed[name] for name in names], content)


def _multiplications(node: ir.Node, inputs: Mapping[ir.Value, Any]) -> int:
    """A rough count for a product or a convolution, and 0 for any other node."""
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return 0
    x, weights = (np.shape(inputs.get(each, ()) if each else ()) for each in node.inputs[:2])
    if node.op_type in ("Gemm", "MatMul"):
        return math.prod((*x, *weights[-1:]))
    return math.prod((*x[:1], *x[2:], *weights))


def _anonymise(graph: onnx.GraphProto, renamed: dict[str, str]) -> None:
    for node in graph.node:
        node.name, node.doc_string = "", ""
        del node.metadata_props[:]
        for names in (node.input, node.output):
            names[:] = [renamed.setdefault(name, f"t{len(renamed)}") for name in names]
        for body in (each.g for each in node.attribute if each.HasField("g")):
            _anonymise(body, renamed)
    # A misreading may leave an input unread.
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = renamed.setdefault(value.name, f"t{len(renamed)}")
    for tensor in graph.initializer:
        tensor.name = renamed.setdefault(tensor.name, f"t{len(renamed)}")


class LookAhead:
    """Runs the next nodes in one session, and hands out their results one by one."""

    def __init__(self, runner: NodeRunner, live: Mapping[ir.Value, Any]) -> None:
        self._runner, self._live, self._tensor = runner, live, runner.inference.tensor
        self._next = dict(itertools.pairwise(runner.model.graph))
        self._results: dict[ir.Node, dict[int, Any] | None] = {}
        self._extents = {
            dim: extent
            for value, array in live.items()
            if isinstance(array, np.ndarray)
            for dim, extent in zip(runner.inference.shape(value) or (), array.shape, strict=False)
            if isinstance(dim, sympy.Symbol)
        }

    @collector_paused()
    def results(self, node: ir.Node) -> dict[int, Any] | None:
        """The named outputs by their place, or None if the node must run alone."""
        if node not in self._results:
            nodes = self._stretch(node)
            self._results = dict.fromkeys([node, *nodes])
            # After a failure they run one by one, which finds the node to blame.
            with contextlib.suppress(InputError):
                if len(nodes) > 1:
                    self._results.update(self._runner.run_together(nodes, self._live))
        return self._results.pop(node)

    def _stretch(self, node: ir.Node | None) -> list[ir.Node]:
        nodes, total = list[ir.Node](), 0.0
        while node is not None and len(nodes) < _MOST_NODES and self._may_join(node):
            weights = (x for x in node.inputs if x and x.is_initializer())
            total += sum(self._bytes(each) for each in (*weights, *node.outputs) if each.name)
            if total > _MOST_BYTES:
                break
            nodes.append(node)
            node = self._next.get(node)
        return nodes

    def _may_join(self, node: ir.Node) -> bool:
        types = [self._tensor(x) for x in (*node.inputs, *node.outputs) if x and x.name]
        # ONNX Runtime computes a run of halves in float32, which would hide an overflow on the way.
        is_plain = all(t and t.dtype not in HALVES for t in types)
        is_call = node.op_identifier() in self._runner.model.functions
        return is_plain and not (subgraphs(node) or is_call or is_random(node))

    def _bytes(self, value: ir.Value) -> float:
        if (found := self._tensor(value)) is None or found.shape is None:
            return math.inf
        size = sympy.sympify(sympy.sympify(found.size).xreplace(self._extents))
        is_known = size.is_Integer and found.dtype != ir.DataType.STRING
        return float(size * found.dtype.itemsize) if is_known else math.inf
