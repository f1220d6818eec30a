"""Builds the fragment that replaces a dialect node, once for all nodes that are alike."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir
import sympy

from ortops.definition import Builder, Dim, Operator, TensorType, Value
from ortops.definition.base import as_list, faults_of
from ortops.definition.builder import RUN_NUMBER, BuildOptions, Fragment
from ortops.definition.dims import Condition, Extent, Reading, Requirement
from ortops.definition.dtypes import INDICES, movable, type_name, widened
from ortops.definition.nesting import needed
from ortops.errors import DefinitionError
from ortops.rewrite.node_view import as_run
from ortops.shapes.cache import Cache, ReadTracker
from ortops.shapes.dialect import Checked

Emit = Callable[[Builder, Operator, Sequence[Value | None]], Sequence[Value]]
_MAX_KEPT = 32


def build(g: Builder, checked: Checked, emit: Emit) -> Fragment:
    with faults_of(checked.op, "rewriting it"):
        return _build(g, checked, emit)


def _build(g: Builder, checked: Checked, emit: Emit) -> Fragment:
    readings: dict[Dim, Dim] = {}
    inputs = [
        g.adopt(ir.Value(), as_run(each, readings)) if each else None for each in checked.arguments
    ]
    outputs = [
        g.cast(y, t.dtype)
        for y, t in zip(emit(g, checked.op, inputs), checked.outputs, strict=True)
    ]
    outputs = [
        _rounded_for_good(g, y) if consumed else y
        for y, consumed in zip(outputs, checked.op.site.consumed, strict=True)
    ]
    given = {x.handle for x in inputs if x is not None}
    outputs = [g.Identity(y) if y.handle in given else y for y in outputs]
    if any(checked.op.site.consumed):
        g.shapes.anchor()
    return Fragment(
        [None if x is None else x.handle for x in inputs], g.nodes, [v.handle for v in outputs]
    )


def _rounded_for_good(g: Builder, y: Value) -> Value:
    # ONNX Runtime drops a Cast to float16 if the next node computes in float32, overflow and all.
    producer = y.handle.producer()
    if y.dtype != ir.DataType.FLOAT16 or producer is None or producer.op_type != "Cast":
        return y
    return g.cast(g.cast(y, ir.DataType.FLOAT), y.dtype)


def guarded(
    method: Callable[..., Any], g: Builder, op: Operator, inputs: Sequence[Value | None]
) -> list[Value]:
    """Emit a method of `op`, after checks of all that its shape rule could not decide."""
    types, requirements = op.check(inputs)
    if not g.shapes.proven:
        for requirement in requirements:
            g.shapes.require(requirement)

    # Holding back the first tensor of data holds back all that is computed from it.
    data = next(
        (x for x in inputs if x is not None and x.dtype not in INDICES),
        inputs[-1] if inputs else None,
    )

    def prepared(x: Value) -> Value:
        wide = movable(x.dtype) if op.moves_data else widened(x.dtype)
        cast = x if op.shape_only else g.cast(x, wide)
        return g.shapes.gate(cast) if x is data else cast

    with faults_of(op, "its decomposition"):
        results = as_list(
            method(g, *op.marked([None if x is None else prepared(x) for x in inputs]))
        )
        _require_types(results, types)
    return [g.cast(result, wanted.dtype) for result, wanted in zip(results, types, strict=False)]


def _require_types(results: Sequence[Value], types: Sequence[TensorType]) -> None:
    if not all(isinstance(each, Value) for each in results):
        raise DefinitionError(f"its decomposition gives {results}, expected Values of the Builder")
    if len(results) < len(types):
        counts = f"{len(results)} results, expected {len(types)}"
        raise DefinitionError(f"its decomposition gives {counts}")
    for result, wanted in zip(results, types, strict=False):
        if result.dtype not in (wanted.dtype, widened(wanted.dtype)):
            found, expected = type_name(result.dtype), type_name(wanted.dtype)
            raise DefinitionError(f"its decomposition gives {found}, expected {expected}")


def decomposed(g: Builder, op: Operator, inputs: Sequence[Value | None]) -> list[Value]:
    """Emit the operator as nodes, unless it has only a kernel."""
    return (
        guarded(op.decompose, g, op, inputs)
        if op.implements("decompose")
        else g.python_op(op, *inputs)
    )


def accelerated(g: Builder, op: Operator, inputs: Sequence[Value | None]) -> list[Value]:
    return (
        guarded(op.accelerate, g, op, inputs)
        if op.implements("accelerate")
        else decomposed(g, op, inputs)
    )


class Facts:
    """The requirements that the guards of earlier nodes have checked. It is asked in the nodes' order."""

    def __init__(self, nodes: Sequence[ir.Node]) -> None:
        self._before: dict[ir.Value | None, tuple[Condition, ...]] = {}
        self._pending = iter(nodes)

    def met(self, node: ir.Node, checked: Checked) -> frozenset[Condition]:
        for each in self._pending:
            if each is node:
                break
            if self._before:
                self.passed(each)
        known = self._inherited(node)
        return frozenset(each.condition for each in checked.requirements if each.condition in known)

    def passed(self, node: ir.Node, guarded: Sequence[Requirement] = ()) -> None:
        facts = self._inherited(node)
        new = [each.condition for each in guarded]
        if new := [each for each in new if each not in facts and _is_general(each)]:
            facts = (*new, *facts)[:_MAX_KEPT]
        # ONNX Runtime may know a shape without running what comes before it.
        if facts and node.op_type not in ("Shape", "Size"):
            self._before.update(dict.fromkeys(node.outputs, facts))

    def _inherited(self, node: ir.Node) -> tuple[Condition, ...]:
        found = {id(facts): facts for x in node.inputs if (facts := self._before.get(x))}
        if len(found) < 2:
            return next(iter(found.values()), ())
        return tuple(dict.fromkeys(each for facts in found.values() for each in facts))[:_MAX_KEPT]


@functools.lru_cache(maxsize=4096)
def _is_general(condition: Condition) -> bool:
    """Whether it speaks only of the model's extents, and not of one node's inputs."""
    return not sympy.sympify(condition).has(Reading)


class Template(NamedTuple):
    """A dialect node's fragment, in the form in which nodes that are alike share it."""

    fragment: Fragment
    """With only the nodes that are needed. It is copied, and never spliced itself."""
    readings: Mapping[ir.Value, Dim]
    """The values that hold an extent of an input."""
    run_number: ir.Value | None


class Use(NamedTuple):
    """A template, for one node."""

    template: Template
    extents: Mapping[Dim, Dim]
    """What each of its readings is in the model's own symbols."""


class Recipe(NamedTuple):
    """How dialect nodes are built."""

    emit: Emit
    options: BuildOptions
    opset: int

    def use(self, cache: Cache, checked: Checked, met: frozenset[Condition] = frozenset()) -> Use:
        """The template for a node. `met` are those of its requirements that earlier nodes have checked."""
        readings = _readings(tuple((x.name, x.shape) for x in checked.arguments if x))
        proven = self.options.tuned and all(x.condition in met for x in checked.requirements)
        met = frozenset(sympy.sympify(each).xreplace(readings) for each in met)
        kind = self, checked.kind, met, proven, *(y.dtype for y in checked.outputs)
        tracker = ReadTracker()

        def built() -> Template:
            g = Builder(self.opset, self.options)
            g.shapes.met, g.shapes.proven = met, proven
            tracked = checked._replace(arguments=list(map(tracker.over, checked.arguments)))
            template = _template(g, build(g, tracked, self.emit), checked.op.site.unread)
            # A Python op holds its node's name, and a random one a state of its own.
            calls_python = any(each.domain.startswith("ortops") for each in template.fragment.nodes)
            tracker.is_particular |= calls_python or checked.op.stateful
            return template

        template = cache.get(cache.key(kind, checked.arguments), tracker, built)
        return Use(template, {reading: dim for dim, reading in readings.items()})


@functools.lru_cache(maxsize=1024)
def _readings(inputs: Sequence[tuple[str, Sequence[Dim] | None]]) -> Mapping[Dim, Dim]:
    """For each symbolic extent of these named shapes, how a template reads it in the run."""
    readings: dict[Dim, Dim] = {}
    for name, shape in inputs:
        as_run(TensorType(ir.DataType.UNDEFINED, shape, name=name), readings)
    return readings


def _template(g: Builder, fragment: Fragment, unread: frozenset[int]) -> Template:
    outputs = [None if index in unread else y for index, y in enumerate(fragment.outputs)]
    nodes = needed(fragment.nodes, [y for y in outputs if y is not None])
    made = {y for node in nodes for y in node.outputs}
    outputs = [y if y in made else None for y in fragment.outputs]
    readings = {x.handle: dim for dim, x in g.shapes.evaluated() if isinstance(dim, Extent)}
    run_number = g.tensors[RUN_NUMBER].handle if RUN_NUMBER in g.tensors else None
    return Template(Fragment(fragment.inputs, nodes, outputs), readings, run_number)
