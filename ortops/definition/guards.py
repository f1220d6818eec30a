"""Symbolic dimensions and open requirements, turned into nodes that evaluate them in a run."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import sympy
from onnx_ir import DataType

from ortops.definition import dims
from ortops.definition.dims import Condition, Dim, Requirement, known
from ortops.definition.dtypes import widened
from ortops.definition.roles import Role
from ortops.definition.value import Value
from ortops.errors import InputError

if TYPE_CHECKING:
    from ortops.definition.builder import Builder

_FIELD, _MOST = 2**30, 2**28


class Guard(NamedTuple):
    """A Gather whose index goes out of bounds, and so fails the run, if a requirement is broken.

    ONNX Runtime prints that index, so it can carry the two numbers that the message needs most.
    """

    requirement: Requirement

    @property
    def reported(self) -> list[Dim]:
        return [fact for fact in self.requirement.facts if not known(fact)][:2]

    def packed(self) -> Dim:
        # A value read from a tensor may be anything, and must not spill into the other's field.
        fields = [
            dims.minimum(dims.maximum(fact, -_MOST), _MOST) if fact.has(dims.Element) else fact
            for fact in map(sympy.sympify, self.reported)
        ]
        packed = sum((field + _MOST) * _FIELD**index for index, field in enumerate(fields))
        return 4 * packed + 1  # Never 0 or -1, the valid indices, even if it overflows.

    def explain(self, index: int) -> str:
        numbers = (part - _MOST for part in reversed(divmod(index // 4, _FIELD)))
        shown = (f"{number} or beyond" if abs(number) == _MOST else number for number in numbers)
        found = dict(zip(self.reported, shown, strict=False))
        facts = tuple(f if known(f) else found.get(f, f) for f in self.requirement.facts)
        return str(dataclasses.replace(self.requirement, facts=facts))


class ShapeCode:
    """Emits the nodes that compute dimensions and check requirements. Each dimension is an int64 of shape [1]."""

    def __init__(self, g: Builder) -> None:
        self.g = g
        self.passed: Value | None = None
        """A zero that exists only after every guard so far has passed."""
        self.met: Collection[Condition] = ()
        """Requirements that earlier nodes have checked."""
        self.proven = False
        """Whether the model's own shapes, and those checks, prove all that the shape rule requires."""
        self._done: dict[object, Value] = {}

    def evaluated(self) -> Iterable[tuple[object, Value]]:
        return self._done.items()

    def fork(self) -> ShapeCode:
        """A copy for a branch, which may use what was computed before it but must not add to it."""
        fork = ShapeCode(self.g)
        fork.passed, fork._done = self.passed, dict(self._done)
        return fork

    def require(self, requirement: Requirement) -> None:
        """Fail the run unless the requirement holds."""
        if self.g.options.guards and requirement.condition not in self.met:
            self.fail_if(self.evaluate(sympy.Not(requirement.condition)), requirement)

    def fail_if(self, broken: Value, requirement: Requirement) -> None:
        """Fail the run if the one element of `broken` is true."""
        if not self.g.options.guards:
            return
        guard = Guard(requirement)
        if self.g.options.python_op is not None and guard.reported:
            index = self.g.Where(broken, self.evaluate(guard.packed()), 0)
        else:
            index = self.g.cast(broken, DataType.INT64)
        self.fail_unless_zero(index, f"check: {requirement}", guard)

    def fail_unless_zero(self, index: Value, name: str, guard: Guard | None = None) -> None:
        """Fail the run at a node of this name, which is what any runtime will print."""
        self.passed = self.g.Gather([0] if self.passed is None else self.passed, index)
        Role(name, checks=True, guard=guard).give(self.g.nodes[-1])

    def anchor(self) -> None:
        """Give the guards a reader of their own.

        If only the shape of a result is read, ONNX Runtime removes all that nothing else reads.
        """
        if self.passed is not None:
            self.g.Neg(self.passed)
            Role("checked", checks=True).give(self.g.nodes[-1])

    def gate(self, x: Value) -> Value:
        """`x`, but not before the guards have passed. ONNX Runtime copies nothing for this."""
        if self.passed is None:
            return x
        handle = self.g.Reshape(x, self.g.shape(x) + self.passed).handle
        return dataclasses.replace(x, handle=handle)

    def vector(self, entries: Sequence[Dim | Value]) -> Value:
        """Dimensions and int64 vectors, joined into one vector."""
        parts: list[Value] = []
        for fixed, run in itertools.groupby(
            entries, lambda entry: not isinstance(entry, Value) and known(entry)
        ):
            if fixed:
                parts.append(self.g.constant(list(run), DataType.INT64))
            else:
                parts += [e if isinstance(e, Value) else self.evaluate(e) for e in run]
        if (key := ("vector", *(each.handle for each in parts))) not in self._done:
            self._done[key] = parts[0] if len(parts) == 1 else self.g.Concat(*parts, axis=0)
        return self._after_guards(self._done[key])

    def _after_guards(self, vector: Value) -> Value:
        if self.passed is None:
            return vector
        if (key := (vector, self.passed)) not in self._done:
            self._done[key] = vector + self.passed
        return self._done[key]

    def evaluate(self, expression: sympy.Basic | int) -> Value:
        if expression not in self._done:
            self._done[expression] = self._emit(sympy.sympify(expression))
        return self._done[expression]

    def _emit(self, e: sympy.Basic) -> Value:
        g = self.g
        if e.is_Integer:
            # No extent reaches these limits, so a comparison with a larger number stays right.
            return g.constant([max(-dims.INT64_MAX, min(int(e), dims.INT64_MAX))])
        if isinstance(e, dims.Reading):
            return self._read(e)
        if isinstance(e, sympy.ceiling):
            return -self._quotient(-e.args[0])
        if isinstance(e, sympy.floor):
            return self._quotient(e.args[0])
        if isinstance(e, sympy.Rel) and any(_is_fraction(side) for side in e.args):
            return self.evaluate(e.func((e.lhs - e.rhs).as_numer_denom()[0], 0, evaluate=False))
        if _is_fraction(e):
            return self._quotient(e)
        if e.is_Pow and e.exp.is_Integer:
            return functools.reduce(g.Mul, [self.evaluate(e.base)] * int(e.exp))
        if isinstance(e, sympy.Mod):
            return self.evaluate(e.args[0]) % self._divisor(e.args[1])
        operands = [self.evaluate(argument) for argument in e.args]
        if isinstance(e, sympy.Not):
            return ~operands[0]
        combine = {
            sympy.Add: g.Add,
            sympy.Mul: g.Mul,
            sympy.And: g.And,
            sympy.Or: g.Or,
            sympy.Eq: g.Equal,
            sympy.Lt: g.Less,
            sympy.Gt: g.Greater,
            sympy.Ne: lambda a, b: ~g.Equal(a, b),
            sympy.Le: lambda a, b: ~(a > b),
            sympy.Ge: lambda a, b: ~(a < b),
            # Min and Max take no integers before opset 12. Shape inference follows Max, but not Where.
            sympy.Min: lambda a, b: g.Where(a < b, a, b),
            sympy.Max: lambda a, b: g.Max(a, b) if g.opset >= 12 else g.Where(a > b, a, b),
        }.get(e.func)
        if combine is None:
            raise InputError(f"the dimension {e} cannot be computed in a graph")
        return functools.reduce(combine, operands)

    def as_float(self, e: sympy.Expr, dtype: DataType) -> Value:
        """A scalar that follows from dimensions. Unlike a dimension, it keeps its fraction."""
        g = self.g
        if e.is_number:
            return g.constant(float(e), dtype)
        combine = {
            sympy.Add: g.Add,
            sympy.Mul: g.Mul,
            sympy.Pow: g.Pow,
            sympy.Min: g.Min,
            sympy.Max: g.Max,
            sympy.Mod: lambda a, b: a - b * g.Floor(a / b),
        }.get(e.func)
        if e.is_integer or combine is None:
            return g.cast(g.tensor(e), dtype)
        return functools.reduce(combine, (self.as_float(each, dtype) for each in e.args))

    def _quotient(self, fraction: sympy.Expr) -> Value:
        top, bottom = fraction.as_numer_denom()
        if top.is_nonnegative:
            return self.g.Div(self.evaluate(top), self._divisor(bottom))
        return self.evaluate(top) // self._divisor(bottom)

    def _divisor(self, divisor: Dim) -> Value:
        value = self.evaluate(divisor)
        return value if known(divisor) else self._after_guards(value)

    def _read(self, reading: dims.Reading) -> Value:
        g, x = self.g, self.g.tensors[reading.args[0].name]
        if isinstance(reading, dims.Element):
            flat = x if x.shape is not None and x.rank == 1 else g.Reshape(x, [-1])
            index = self.evaluate(reading.args[1])
            element = g.Gather(flat, index if known(x.size) else self._after_guards(index))
            return g.cast(element, DataType.INT64)
        if isinstance(reading, dims.Size):
            if widened(x.dtype) != x.dtype:  # ONNX Runtime's Size takes no narrow type.
                return g.ReduceProd(g.Concat(g.Shape(x), [1], axis=0))
            return g.Unsqueeze(g.Size(x), axes=[0])
        if x not in self._done:
            self._done[x] = g.shape(x)
        shape = self._done[x]
        if isinstance(reading, dims.Rank):
            return g.Shape(shape)
        if isinstance(reading, dims.ExtentOrOne):
            from_end = int(reading.args[1])
            return g.Gather(g.Concat([1] * -from_end, shape, axis=0), [from_end])
        if isinstance(reading, dims.Extent):
            axis, safe = self.evaluate(reading.args[1]), known(x.rank, reading.args[1])
            return g.Gather(shape, axis if safe else self._after_guards(axis))
        other = self._after_guards(g.shape(g.tensors[reading.args[1].name]))
        return g.ReduceSum(g.Abs(shape - other), keepdims=1)


def _is_fraction(e: sympy.Basic) -> bool:
    return isinstance(e, sympy.Expr) and e.as_numer_denom()[1] != 1
