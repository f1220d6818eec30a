"""If, Loop and Scan, written out as plain nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from ortops.cann.command import MODEL, cut_command
from ortops.cann.context import RuleContext
from ortops.cann.node import OldOpset
from ortops.definition import Array, Builder, TensorType, Value
from ortops.definition.builder import BuildOptions, Fragment
from ortops.definition.nesting import all_nodes
from ortops.definition.roles import Role
from ortops.model.graph import label
from ortops.model.metadata import descend
from ortops.rewrite.node_view import CannotRewrite, static
from ortops.rewrite.patterns import Change, Edit, Rewrite
from ortops.rewrite.rewriter import Rewriter
from ortops.shapes.control_flow import runs_to_the_end

_MAX_FOLLOWED_TRIPS = 1024


class _Copies:
    """Emits the nodes of a body any number of times."""

    def __init__(self, context: RuleContext, node: ir.Node, body: ir.Graph) -> None:
        self.g, self._body = Builder(context.opset, BuildOptions()), body
        self.inputs = [self._adopted(ir.Value(), context.tensor(x)) for x in node.inputs]
        self._types = [context.tensor(y) for y in body.outputs]
        self._stored = {
            name: self.g.node("", "Constant", [], {"value": x.const_value}, [DataType.UNDEFINED])[0]
            for name, x in body.initializers.items()
        }

    def __call__(self, prefix: str, inputs: Sequence[Value]) -> list[Value]:
        copy = self._body.clone(allow_outer_scope_values=True)
        given = [*zip(copy.inputs, inputs, strict=False)]
        given += [(formal, self._stored[name]) for name, formal in copy.initializers.items()]
        actual = {formal: x.handle for formal, x in reversed(given)}
        results, nodes = [actual.get(y, y) for y in copy.outputs], list(copy)
        copy.outputs.clear()
        for formal, value in actual.items():
            formal.replace_all_uses_with(value)
        copy.remove(nodes)
        for old, node in zip(all_nodes(self._body), all_nodes(nodes), strict=True):
            descend(old, node)
            Role(f"{prefix}{label(node)}").give(node)
            for y in node.outputs:
                y.shape = None  # It may have been declared for one trip only.
        self.g.nodes += nodes
        return list(map(self._adopted, results, self._types))

    def _adopted(self, handle: ir.Value, found: TensorType | None) -> Value:
        return self.g.adopt(handle, TensorType(found.dtype if found else DataType.UNDEFINED))


def copy_body(
    rewriter: Rewriter,
    context: RuleContext,
    node: ir.Node,
    body: ir.Graph,
    write: Callable[[_Copies], Sequence[Value]],
) -> None:
    """Replaces a node by copies of its body. They read the values around them, so none is made early."""
    copies = _Copies(context, node, body)
    results = [y.handle for y in write(copies)][: len(node.outputs)]
    # An outer value must not take the name of the node's output.
    nodes, own = copies.g.nodes, set(copies.g.nodes)
    for place, y in enumerate(results):
        if y.producer() not in own:
            nodes.append(ir.node("Identity", [y]))
            results[place] = nodes[-1].outputs[0]
    rewriter.replace(node, Fragment([x.handle for x in copies.inputs], nodes, results))


@dataclass
class Unroll(Rewrite):
    """Writes out each trip of a Loop, or each step of a Scan."""

    context: RuleContext
    node: ir.Node

    def plan(self) -> Change:
        if self.node in self.context.inference.faults or not self.node.inputs:
            raise CannotRewrite("it is not valid")
        return (_loop if self.node.op_type == "Loop" else _scan)(self.context, self.node)


def _loop(context: RuleContext, node: ir.Node) -> Change:
    body, carried = node.attributes["body"].as_graph(), len(node.inputs) - 2
    trips = _trips(context, node, body)
    _require_opset(context, body, trips)
    _require_writable(context, body, trips, body.outputs[1 + carried :])
    # ONNX Runtime gives the counter and the condition the rank that the body declares.
    shapes = [[1] * len(formal.shape or ()) for formal in body.inputs[:2]]

    def write(copies: _Copies) -> list[Value]:
        state, steps = copies.inputs[2:], []
        for trip in range(trips):
            counters = map(copies.g.constant, map(np.full, shapes, (trip, True)))
            _, *results = copies(f"{trip}/", [*counters, *state])
            state = results[:carried]
            steps.append(results[carried:])
        return [*state, *(copies.g.stack(each, 0) for each in zip(*steps, strict=True))]

    return Edit(copy_body, context, node, body, write)


def _require_opset(context: RuleContext, body: ir.Graph, trips: int) -> None:
    if context.opset < 9:
        raise OldOpset("its counter needs the Constant of opset 9")
    handed_on = (y for y in body.outputs if not trips or y.producer() is None)
    if context.opset < 16 and not all(map(context.tensor, handed_on)):
        raise OldOpset("it hands on what is no tensor, which needs the Identity of opset 16")


def _trips(context: RuleContext, node: ir.Node, body: ir.Graph) -> int:
    """The number of trips. The condition is followed from trip to trip, with the carried numbers that are known."""
    sizes = "if it follows from open sizes, fix them with --input_shape, or else "
    remedy = f"{'' if context.is_static else sizes}export it with a fixed one"
    remedy += f", or run one step at a time: {cut_command(MODEL, 'step', body=[label(node)])}"
    open_ended = CannotRewrite(f"its number of trips is decided in the run; {remedy}")
    limit, goes_on, *state = (
        context.constants.of(x) if x and (t := context.tensor(x)) and t.size == 1 else None
        for x in node.inputs
    )
    if (node.inputs[0] and limit is None) or (node.inputs[1] and goes_on is None):
        raise open_ended
    trip, goes_on = 0, np.array(True) if goes_on is None else goes_on
    if limit is not None and (runs_to_the_end(body, []) or context.constants.of(body.outputs[0])):
        return max(int(limit.item()), 0) if goes_on.all() else 0
    while goes_on.all() and (limit is None or trip < limit.item()):
        if trip == _MAX_FOLLOWED_TRIPS:
            raise CannotRewrite(f"its condition still holds after {trip} trips")
        counters = [np.full([1] * len(body.inputs[0].shape or ()), trip), goes_on]
        pairs = zip(body.inputs, [*counters, *state], strict=True)
        given: dict[ir.Value, Array] = {x: array for x, array in pairs if array is not None}
        results = zip(body.outputs, [goes_on, *state], strict=False)
        test, *state = (
            None if old is None else context.constants.of(y, given) for y, old in results
        )
        if test is None:
            raise open_ended
        trip, goes_on = trip + 1, test
    return trip


def _scan(context: RuleContext, node: ir.Node) -> Change:
    if context.opset < 9:
        raise CannotRewrite("it is the Scan of opset 8; export the model at a later one")
    body = node.attributes["body"].as_graph()
    carried = len(node.inputs) - node.attributes["num_scan_inputs"].as_int()
    zeros = [0] * (len(body.inputs) + len(body.outputs))
    axes, backward, output_axes, output_backward = (
        [*node.attributes.get_ints(f"scan_{name}", ()), *zeros]
        for name in ("input_axes", "input_directions", "output_axes", "output_directions")
    )
    scanned = context.tensor(node.inputs[carried]) or TensorType(DataType.UNDEFINED)
    (trips,) = static(scanned.extent(axes[0]))
    _require_writable(context, body, trips, body.outputs[carried:])

    def write(copies: _Copies) -> list[Value]:
        state, steps = copies.inputs[:carried], []
        for trip in range(trips):
            rows = [
                copies.g.Gather(x, trips - 1 - trip if backward[i] else trip, axis=axes[i])
                for i, x in enumerate(copies.inputs[carried:])
            ]
            results = copies(f"{trip}/", [*state, *rows])
            state = results[:carried]
            steps.append(results[carried:])
        return state + [
            copies.g.stack(each[::-1] if output_backward[i] else each, output_axes[i])
            for i, each in enumerate(zip(*steps, strict=True))
        ]

    return Edit(copy_body, context, node, body, write)


def _require_writable(
    context: RuleContext, body: ir.Graph, trips: int, results: Sequence[ir.Value]
) -> None:
    context.require_room(trips * (1 + len(all_nodes(body))))
    if results and not trips:
        raise CannotRewrite("it makes no trip, so its results are empty")
    if not all(map(context.tensor, results)):
        raise CannotRewrite("the type of a result of its body is unknown; declare it")
