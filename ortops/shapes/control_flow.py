"""Shape rules of If, Loop and Scan. They never trust the shapes that a body declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir
from onnx_ir import DataType

from ortops.definition import Dim, TensorType, between, known, maximum, minimum
from ortops.errors import InputError
from ortops.model.graph import made_from
from ortops.shapes.extents import Select
from ortops.shapes.types import Type, Types, shapeless, unknown_dim

RunBody = Callable[[ir.Graph, Types], Types]
NodeAttributes = Mapping[str, ir.Attr]


def if_rule(run: RunBody, attributes: NodeAttributes, inputs: Types) -> Types:
    first, second = (run(_body(attributes, name), []) for name in ("then_branch", "else_branch"))
    if len(first) != len(second):
        raise InputError(f"one branch has {len(first)} outputs and the other {len(second)}")
    either = list(map(_either, first, second))
    test = inputs[0].values if inputs and isinstance(inputs[0], TensorType) else None
    if test and known(*test):
        return [a or b for a, b in zip(first if test[0] else second, either, strict=True)]
    return either


def loop_rule(run: RunBody, attributes: NodeAttributes, inputs: Types) -> Types:
    body, limit = _body(attributes, "body"), inputs[0] if inputs else None
    counters = [TensorType(DataType.INT64, ()), TensorType(DataType.BOOL, _shape(inputs[1:2], ()))]
    carried, results = _settle(lambda state: run(body, [*counters, *state])[1:], inputs[2:])
    trips = unknown_dim()
    if isinstance(limit, TensorType) and limit.values:
        trips = maximum(limit.values[0], 0)
        if not runs_to_the_end(body, inputs[1:2]):
            trips = between(0, trips)
    return [*carried, *(_stacked(each, 0, trips, may_skip=True) for each in results)]


def scan_rule(run: RunBody, attributes: NodeAttributes, inputs: Types) -> Types:
    body, count = _body(attributes, "body"), _setting(attributes, "num_scan_inputs")
    if not count or not 0 < count[0] <= len(inputs):
        raise InputError(f"num_scan_inputs is {count}, expected 1 to {len(inputs)}")
    axes, slices, trips = _setting(attributes, "scan_input_axes"), [], unknown_dim()
    for index, scanned in enumerate(inputs[-count[0] :]):
        if isinstance(scanned, TensorType) and scanned.shape is not None:
            axis, shape = axes[index] if index < len(axes) else 0, list(scanned.shape)
            trips = scanned.extent(axis)
            del shape[axis]
            scanned = TensorType(scanned.dtype, shape)
        slices.append(scanned)
    carried, results = _settle(lambda state: run(body, [*state, *slices]), inputs[: -count[0]])
    axes = _setting(attributes, "scan_output_axes") + [0] * len(results)
    return [*carried, *(_stacked(each, axes[i], trips) for i, each in enumerate(results))]


RULES = {"If": if_rule, "Loop": loop_rule, "Scan": scan_rule}


def _settle(step: Callable[[Types], Types], initial: Types) -> tuple[Types, Types]:
    """Types that hold for the carried values at every trip, and the body's other results."""
    state = [TensorType(t.dtype, t.shape) if isinstance(t, TensorType) else t for t in initial]
    free: set[Dim] = set()

    def widen(before: Type | None, after: Type | None) -> Type | None:
        if not isinstance(before, TensorType):
            return before and shapeless(before)
        if before.shape is None:
            return before
        if not isinstance(after, TensorType) or after.rank != before.rank or after.shape is None:
            return TensorType(before.dtype)
        shape = [
            a if a == b or a in free else unknown_dim()
            for a, b in zip(before.shape, after.shape, strict=True)
        ]
        free.update(set(shape) - set(before.shape))
        return before if tuple(shape) == before.shape else TensorType(before.dtype, shape)

    while True:
        results = step(state)
        if len(results) < len(state):
            raise InputError(f"its body returns {len(results)} values, expected {len(state)}")
        wider = [widen(before, after) for before, after in zip(state, results, strict=False)]
        if wider == state:
            # A body may turn an optional into its content, and then so does the loop.
            pairs = zip(state, results, strict=False)
            last = [a if isinstance(a, TensorType) or not b else shapeless(b) for a, b in pairs]
            return last, results[len(state) :]
        state = wider


def _either(a: Type | None, b: Type | None) -> Type | None:
    if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        either = a or b
        return either and shapeless(either)
    if a.dtype != b.dtype:
        raise InputError(f"one branch gives {a!r} and the other {b!r}, expected one type")
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return TensorType(a.dtype)
    pairs = zip(a.shape, b.shape, strict=True)
    return TensorType(
        a.dtype, [x if x == y else between(minimum(x, y), maximum(x, y)) for x, y in pairs]
    )


def _stacked(each: Type | None, axis: int, trips: Dim, may_skip: bool = False) -> Type | None:
    if not isinstance(each, TensorType):
        return None
    if each.shape is None:
        return TensorType(each.dtype)
    axis %= len(each.shape) + 1
    # Without a trip, ONNX Runtime gives 0 for each extent that it cannot infer.
    shape = [Select.of(trips - 1, dim, between(0, dim)) if may_skip else dim for dim in each.shape]
    return TensorType(each.dtype, [*shape[:axis], trips, *shape[axis:]])


def runs_to_the_end(body: ir.Graph, condition: Types) -> bool:
    """Whether the loop starts with a true condition that its body only passes on."""
    given = condition[0] if condition else None
    if given is not None and not (
        isinstance(given, TensorType) and given.constant and given.constant.numpy().all()
    ):
        return False
    passed = made_from(body.outputs[0], "Identity") if body.outputs else None
    return len(body.inputs) > 1 and passed is body.inputs[1]


def _shape(types: Types, default: Sequence[Dim]) -> Sequence[Dim] | None:
    return types[0].shape if types and isinstance(types[0], TensorType) else default


def _body(attributes: NodeAttributes, name: str) -> ir.Graph:
    if name not in attributes or attributes[name].type != ir.AttributeType.GRAPH:
        raise InputError(f"the required attribute '{name}' (GRAPH) is missing")
    return attributes[name].as_graph()


def _setting(attributes: NodeAttributes, name: str) -> list[int]:
    attribute = attributes.get(name)
    if attribute is None or attribute.type not in (ir.AttributeType.INT, ir.AttributeType.INTS):
        return []
    return [attribute.value] if isinstance(attribute.value, int) else list(attribute.value)
