"""The Builder, in which decompositions are written."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir
import sympy
from onnx_ir import DataType

from ortops.definition.base import Operator, as_list
from ortops.definition.dims import Condition, Dim, Requirement, known
from ortops.definition.dtypes import CARRIED, SUB_BYTE, movable, type_name
from ortops.definition.guards import ShapeCode
from ortops.definition.schemas import NeedsOpset, in_todays_meaning, signature
from ortops.definition.tensor_type import TensorType
from ortops.definition.value import Value
from ortops.errors import InputError

RUN_NUMBER = "ortops_run"

PythonOp = Callable[["Builder", Operator, Sequence[Value | None]], list[Value]]


@dataclass(frozen=True)
class BuildOptions:
    """What the nodes that a Builder emits are meant for."""

    random: Literal["runtime", "philox", "kernel"] = "runtime"
    """Who draws random numbers: the target's generator, integer nodes, or a Python op."""
    python_op: PythonOp | None = None
    """Emits an operator as a Python op. None when the result must be standard ONNX."""
    fixed_opset: bool = False
    static: bool = False
    """Whether they are for a compiler, which wants no Loop and no shape that data decides."""
    guards: bool = True
    """Whether nodes check, in the run, what could not be checked before it."""
    tuned: bool = False
    """Whether speed comes first: ONNX Runtime's own operators may stand in, and proven guards go."""


class Fragment(NamedTuple):
    """Nodes that can take the place of one node. None stands for an absent input or output."""

    inputs: Sequence[ir.Value | None]
    nodes: Sequence[ir.Node]
    outputs: Sequence[ir.Value | None]


class Builder:
    """Emits standard nodes: `g.Slice(x, starts=[0], ends=[n], axes=[1])`.

    An operand may be a Value, an array, a number, a dimension or a list of dimensions. A keyword
    becomes an attribute or an input, whichever the opset wants. If the opset lacks what a call
    needs, the whole decomposition is built again at one that has it.
    """

    def __init__(self, opset: int, options: BuildOptions) -> None:
        self.opset, self.options = opset, options
        self.nodes: list[ir.Node] = []
        self.tensors: dict[str, Value] = {}
        self.shapes = ShapeCode(self)
        self._constants: dict[object, Value] = {}

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self._single, op_type)

    def _single(self, op_type: str, *operands: Any, **keywords: Any) -> Value:
        return self.several(op_type, 1, *operands, **keywords)[0]

    def several(self, op_type: str, count: int, *operands: Any, **keywords: Any) -> list[Value]:
        """Emit a standard node with `count` outputs. `results` gives types that its inputs do not."""
        keywords = {name: value for name, value in keywords.items() if value is not None}
        shape = getattr(operands[0], "shape", None) if operands else None
        keywords = in_todays_meaning(op_type, self.opset, keywords, len(shape or ()))
        stated, result = keywords.pop("results", None), _stated_type(keywords)
        dtypes = tuple(each.dtype if isinstance(each, Value) else None for each in operands)
        computed = frozenset(name for name, value in keywords.items() if _is_computed(value))
        formal = signature(op_type, self.opset, dtypes, frozenset(keywords), computed, result)
        inputs = list(operands)
        for index, name in enumerate(formal.input_names):
            if name in keywords and name not in formal.attributes:
                inputs += [None] * (index + 1 - len(inputs))
                inputs[index] = keywords.pop(name)
        bound = {name: only[0] for name, only in formal.allowed.items() if len(only) == 1}
        for index, operand in enumerate(inputs):
            if isinstance(operand, Value):
                bound[formal.input_type(index)] = operand.dtype
        for index, operand in enumerate(inputs):
            if operand is not None:
                inputs[index] = self.tensor(operand, bound.get(formal.input_type(index)))
                bound[formal.input_type(index)] = inputs[index].dtype
        types = stated or [result or bound[formal.output_type(index)] for index in range(count)]
        return self.node("", op_type, inputs, keywords, types)

    def node(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[Value | None],
        attributes: dict[str, Any],
        outputs: Sequence[DataType],
    ) -> list[Value]:
        """Emit a node exactly as given."""
        handles = [None if value is None else value.handle for value in inputs]
        converted = ir.convenience.convert_attributes(
            {name: _with_plain_integers(value) for name, value in attributes.items()}
        )
        node = ir.Node(domain, op_type, handles, converted, num_outputs=len(outputs))
        self.nodes.append(node)
        return [
            self.adopt(handle, TensorType(dtype, name=f"{op_type}#{len(self.tensors)}"))
            for handle, dtype in zip(node.outputs, outputs, strict=True)
        ]

    def adopt(self, handle: ir.Value, known_as: TensorType) -> Value:
        fields: dict[str, Any] = vars(known_as) | {"graph": self, "handle": handle}
        self.tensors[known_as.name] = value = Value(**fields)
        return value

    def tensor(self, operand: Any, dtype: DataType | None = None) -> Value:
        """Any operand as a Value."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, sympy.Expr) and not known(operand):
            if dtype and dtype.is_floating_point():
                return self.shapes.as_float(operand, dtype)
            value = self.Squeeze(self.shapes.vector([operand]), axes=[0])
        elif isinstance(operand, list | tuple) and not all(map(_is_number, operand)):
            value = self.shapes.vector(operand)
        else:
            return self.constant(operand, dtype)
        return self.cast(value, dtype or value.dtype)

    def constant(self, data: Any, dtype: DataType | None = None) -> Value:
        data = _with_plain_integers(data)
        if dtype is None and not isinstance(data, np.ndarray | np.generic):
            kind = np.asarray(data).dtype.kind if np.size(data) else "i"
            dtype = {"f": DataType.FLOAT, "b": DataType.BOOL}.get(kind, DataType.INT64)
        try:
            array = np.asarray(data, dtype.numpy() if dtype else None)
        except OverflowError:
            raise InputError(f"it needs the number {data}, which is too large") from None
        if (
            array.dtype.kind in "biu"
            and np.asarray(data).dtype.kind == "f"
            and np.any(array != data)
        ):
            raise InputError(
                f"its decomposition uses {data} as {array.dtype}, which cannot hold it"
            )
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            tensor = ir.Tensor(array.copy())
            signature("Constant", self.opset, (), frozenset(), frozenset(), tensor.dtype)
            attributes = {"value": ir.AttrTensor("value", tensor)}
            (self._constants[key],) = self.node("", "Constant", [], attributes, [tensor.dtype])
        return self._constants[key]

    def cast(self, x: Value, dtype: DataType) -> Value:
        """`x` in another element type, with all else that is known of it."""
        if x.dtype == dtype:
            return x
        if (
            x.constant is not None and x.dtype in SUB_BYTE and self.opset < 21
        ):  # It has no Cast yet.
            stored = self.constant(x.constant.numpy().astype(dtype.numpy()))
            return dataclasses.replace(x, dtype=dtype, handle=stored.handle)
        # The default would turn an infinite float8 into a finite one.
        saturate = 0 if dtype.name.startswith("FLOAT8") else None
        handle = self.Cast(x, to=dtype, saturate=saturate).handle
        cast = dataclasses.replace(x, dtype=dtype, handle=handle)
        if movable(x.dtype) != x.dtype:
            # ONNX Runtime moves a Shape ahead of a Cast, even to a type that Shape cannot take.
            return dataclasses.replace(cast, handle=self.Max(cast, cast).handle)
        return cast

    def reshape(self, x: Value, shape: Sequence[Dim | Value]) -> Value:
        """Reshape. Below opset 14 an extent of 0 must be at an axis where `x` has one too."""
        return self.Reshape(x, shape, allowzero=1 if self.opset >= 14 else None)

    def restated(self, x: Value, shape: Sequence[Dim]) -> Value:
        """`x`, which has this shape. A lean file says so, for tools that cannot prove it."""
        return x if self.options.guards or known(*shape) else self.reshape(x, shape)

    def split(self, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
        """Cut `x` into consecutive pieces."""
        if len(set(sizes)) == 1 and not (known(*sizes) or self.options.guards):
            # ONNX Runtime's symbolic inference takes no computed sizes.
            count = len(sizes) if self.opset >= 18 else None
            return self.several("Split", len(sizes), x, axis=axis, num_outputs=count)
        if known(*sizes) or self.opset >= 13:
            # ONNX Runtime takes no zeros in the attribute form.
            even = self.opset < 13 and set(sizes) == {0}
            return self.several("Split", len(sizes), x, axis=axis, split=None if even else sizes)
        if len(set(sizes)) == 1:
            return self.several("Split", len(sizes), x, axis=axis)
        starts = [sum(sizes[:index]) for index in range(len(sizes) + 1)]
        return [
            self.Slice(x, starts=[starts[index]], ends=[starts[index + 1]], axes=[axis])
            for index in range(len(sizes))
        ]

    def stack(self, pieces: Sequence[Value], axis: int) -> Value:
        """Join the pieces along a new axis."""
        return self.Concat(*(self.Unsqueeze(x, axes=[axis]) for x in pieces), axis=axis)

    def shape(self, x: Value) -> Value:
        """Shape, for a tensor of any type."""
        if self.options.python_op and x.dtype not in CARRIED and not known(x.size):
            found = type_name(x.dtype)
            raise InputError(
                f"{x.name} has type {found}, whose open shape ONNX Runtime cannot read"
            )
        return self.Shape(self.cast(x, movable(x.dtype)))

    def either(
        self,
        condition: Condition | Value,
        then: Callable[[], Value],
        otherwise: Callable[[], Value],
    ) -> Value:
        """The result of one of two ways. Only if the run must decide is there an If."""
        if isinstance(condition, bool | sympy.logic.boolalg.BooleanAtom):
            return then() if condition else otherwise()
        test = condition if isinstance(condition, Value) else self.shapes.evaluate(condition)
        branches = {}
        for name, way in (("then_branch", then), ("else_branch", otherwise)):
            branches[name], (result,) = self._subgraph(name, [], way)
        return self.node("", "If", [test], branches, [result.dtype])[0]

    def loop(
        self, trips: Dim | Value, step: Callable[..., Sequence[Value]], *state: Value
    ) -> list[Value]:
        """Emit a Loop. `step(trip, *state)` gives the next state, and may give further values after it.

        Returns the last state, then each further value stacked, for which there must be a trip.
        """
        scalars = [TensorType(DataType.INT64, ()), TensorType(DataType.BOOL, ())]
        trip, going, *carried = formals = [
            self.adopt(
                ir.val("", each.dtype, each.shape),
                dataclasses.replace(each, name=f"carried#{len(self.tensors)}"),
            )
            for each in (*scalars, *(TensorType(x.dtype) for x in state))
        ]
        body, (_, *results) = self._subgraph(
            "body", formals, lambda: [going, *step(trip, *carried)]
        )
        inputs = [self.tensor(trips, DataType.INT64), self.constant(True), *state]
        return self.node("", "Loop", inputs, {"body": body}, [y.dtype for y in results])

    def _subgraph(
        self, name: str, inputs: Sequence[Value], way: Callable[[], Value | Sequence[Value]]
    ) -> tuple[ir.Graph, list[Value]]:
        outer = (self.nodes, self._constants, self.shapes)
        # It has its own constants: onnx infers no shape from those outside it.
        self.nodes, self._constants, self.shapes = [], {}, self.shapes.fork()
        results: list[Value] = []
        for y in as_list(way()):  # Each result needs a node of its own in here.
            made = y.handle.producer() in self.nodes and all(y.handle != z.handle for z in results)
            results.append(y if made else self.Identity(y))
            results[-1].handle.dtype = y.dtype
        ends = ([x.handle for x in values] for values in (inputs, results))
        graph = ir.Graph(*ends, nodes=self.nodes, name=name)
        self.nodes, self._constants, self.shapes = outer
        return graph, results

    def check(self, holds: Value, message: str) -> None:
        """Fail the run with `message` unless all of `holds` is true."""
        broken = self.ReduceSum(self.cast(self.Reshape(~holds, [-1]), DataType.INT64)) > 0
        self.shapes.fail_if(broken, Requirement(False, message, ()))

    def checked(self, x: Value, holds: Value, message: str) -> Value:
        """The same, and `x` once that has passed, for nodes that must not see it otherwise."""
        self.check(holds, message)
        return self.shapes.gate(x)

    def stay_below(self, opset: int, feature: str) -> None:
        """Take the model back before `opset`, unless the caller asked for this one."""
        if self.opset >= opset and not self.options.fixed_opset:
            raise NeedsOpset(opset - 1, feature)

    def python_op(self, op: Operator, *inputs: Value | None) -> list[Value]:
        """Run the kernel of `op` in place of nodes. Only sessions can."""
        if self.options.python_op is None:
            raise InputError("it has no decomposition, so it cannot be lowered; name it in `keep`")
        return self.options.python_op(self, op, inputs)

    def run_number(self) -> Value:
        """The optional graph input that counts the earlier runs of a model."""
        if RUN_NUMBER not in self.tensors:
            self.adopt(ir.Value(), TensorType(DataType.INT64, (), name=RUN_NUMBER))
        return self.tensors[RUN_NUMBER]


def _with_plain_integers(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return [int(each) if isinstance(each, sympy.Integer) else each for each in data]
    return int(data) if isinstance(data, sympy.Integer) else data


def _is_computed(operand: Any) -> bool:
    if isinstance(operand, list | tuple):
        return any(map(_is_computed, operand))
    return isinstance(operand, Value) or (isinstance(operand, sympy.Expr) and not known(operand))


def _is_number(operand: object) -> bool:
    return not isinstance(operand, Value) and known(operand)


def _stated_type(keywords: dict[str, Any]) -> DataType | None:
    """The result type of the operators that state it in an attribute."""
    stated = keywords.get("to") or keywords.get("dtype") or keywords.get("value")
    if isinstance(stated, ir.Tensor):
        return stated.dtype
    return stated if isinstance(stated, DataType) else None
