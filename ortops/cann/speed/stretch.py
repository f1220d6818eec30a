"""Runs a stretch of nodes on tensors of another form, with one conversion at each of its ends."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from ortops.cann.context import RuleContext
from ortops.cann.speed.rule import builder
from ortops.definition import Array, Builder, TensorType, Value
from ortops.definition.builder import Fragment
from ortops.definition.roles import Role
from ortops.rewrite.patterns import Change, Edit
from ortops.rewrite.rewriter import Rewriter


class Ports(NamedTuple):
    """The places of the inputs and of the outputs that take the other form."""

    inputs: Collection[int]
    outputs: Collection[int] = (0,)


def reached(
    seeds: Iterable[ir.Node],
    neighbours: Callable[[ir.Node], Iterable[ir.Node]],
    passes: Callable[[ir.Node], object],
) -> set[ir.Node]:
    """The nodes that pass, and can be reached from a seed through such nodes."""
    found, pending = set[ir.Node](), list(seeds)
    while pending:
        node = pending.pop()
        new = [
            x for x in neighbours(node) if x not in found and x.graph is node.graph and passes(x)
        ]
        found.update(new)
        pending += new
    return found


class Stretch(ABC):
    """The nodes of a model that are to work in the other form. They are rewritten in their order."""

    def __init__(self, context: RuleContext, ports: dict[ir.Node, Ports]) -> None:
        self.context, self._ports = context, ports
        self._pending = deque(node for node in context.nodes if node in ports)
        self._inputs = {node: node.inputs for node in ports}
        self._inner: dict[ir.Value, ir.Value] = {}

    @abstractmethod
    def fold(self, x: Array) -> Array:
        """A constant in the other form."""

    @abstractmethod
    def enter(self, g: Builder, x: Value) -> Value: ...

    @abstractmethod
    def leave(self, g: Builder, y: Value) -> Value: ...

    def attributes(self, node: ir.Node) -> dict[str, Any]:
        """Those that change."""
        return {}

    def source(self, x: ir.Value) -> ir.Value:
        """The tensor that `x` is best converted from."""
        return x

    def change(self, node: ir.Node, *, is_last: bool) -> Change:
        """Rewrites the nodes up to this one, or all if it is the last that has a finding."""
        return Edit(self._rewrite_up_to, None if is_last else node)

    def _rewrite_up_to(self, rewriter: Rewriter, last: ir.Node | None) -> None:
        while self._pending and (last is None or last.graph is not None):
            if (node := self._pending.popleft()).graph is not None:
                self._rewrite(node, rewriter)

    def _rewrite(self, node: ir.Node, rewriter: Rewriter) -> None:
        g, ports = builder(self.context.opset), self._ports[node]
        inputs = [
            self._inside(g, old, rewriter) if old and at in ports.inputs else x
            for at, (old, x) in enumerate(zip(self._inputs[node], node.inputs, strict=True))
        ]
        settings = {**node.attributes, **self.attributes(node)}
        inner = ir.node(node.op_type, inputs, settings, num_outputs=len(node.outputs))
        Role(keeps_name=True).give(inner)
        g.nodes.append(inner)
        results: Sequence[ir.Value] = [
            self.leave(g, self._adopted(g, new, old)).handle if at in ports.outputs else new
            for at, (old, new) in enumerate(zip(node.outputs, inner.outputs, strict=True))
        ]
        self._inner.update({node.outputs[at]: inner.outputs[at] for at in ports.outputs})
        rewriter.replace(node, Fragment([], g.nodes, results), prune=False)

    def _inside(self, g: Builder, x: ir.Value, rewriter: Rewriter) -> ir.Value:
        """The other form of a tensor of the model as it was."""
        if x in self._inner:
            return self._inner[x]
        if (array := self.context.constants.of(x)) is not None:
            return g.constant(self.fold(array)).handle
        own, source = builder(self.context.opset), self.source(x)
        handle = rewriter.current(source)
        self._inner[x] = self.enter(own, self._adopted(own, handle, source)).handle
        if own.nodes:
            rewriter.after(handle, *own.nodes)
        return self._inner[x]

    def _adopted(self, g: Builder, handle: ir.Value, like: ir.Value) -> Value:
        found = self.context.tensor(like)
        assert found is not None
        return g.adopt(handle, TensorType(found.dtype, found.shape, name=f"{len(g.tensors)}"))
