"""Follows the values of small integer tensors, so that computed shapes stay known."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import sympy

from ortops.definition import Array, Dim, TensorType, equal, known, maximum, minimum
from ortops.definition.dims import floor_div, is_small, never_below, plain
from ortops.definition.dtypes import INDICES
from ortops.definition.tensor_type import MAX_FOLLOWED
from ortops.shapes.extents import Truncated
from ortops.shapes.types import Type

_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE)


def exact_values(x: TensorType) -> Sequence[Dim] | None:
    """The elements, also of a float constant whose numbers are so simple that arithmetic on them is exact."""
    if (
        x.values is not None
        or x.constant is None
        or x.dtype not in _FLOATS
        or x.size > MAX_FOLLOWED
    ):
        return x.values
    numbers = x.constant.numpy().ravel().tolist()
    simple = all(abs(each) <= 2**12 and (each * 64).is_integer() for each in numbers)
    return [plain(sympy.Rational(each)) for each in numbers] if simple else None


def mostly_negative(dim: Dim) -> bool:
    """Whether it is 0 or less at all but small extents, as `1 - n` is."""
    return not known(dim) and bool(sympy.sympify(dim).as_coeff_Add()[1].is_nonpositive)


def _divided(a: Dim, b: Dim) -> Dim:
    # ONNX's Div rounds toward zero.
    if known(a, b):
        return Truncated.at(a, b)
    if never_below(a, 0) and never_below(b, 0):
        return floor_div(a, b)
    if not (known(b) and b > 0):
        return _unknown()
    return -Truncated.of(-a, b) if mostly_negative(a) else Truncated.of(a, b)


def _equal(a: Dim, b: Dim) -> Dim:
    verdict = equal(a, b)
    return int(bool(verdict)) if verdict in (True, False) else _unknown()


def _unknown() -> Dim:
    raise ValueError


_ELEMENTWISE: dict[str, Callable[..., Dim]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divided,
    "Equal": _equal,
    "Where": lambda condition, a, b: a if int(condition) else b,
    "Abs": lambda a: maximum(a, -a),
    "Floor": lambda a: plain(sympy.floor(a)),
    "Ceil": lambda a: plain(sympy.ceiling(a)),
    "Neg": operator.neg,
    "Min": minimum,
    "Max": maximum,
}
_REDUCTIONS = {
    f"Reduce{a}": _ELEMENTWISE[b]
    for a, b in (("Prod", "Mul"), ("Sum", "Add"), ("Min", "Min"), ("Max", "Max"))
}
_SAME_ELEMENTS = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


def with_values(
    node: ir.Node,
    attributes: Mapping[str, ir.Attr],
    inputs: Sequence[Type | None],
    outputs: list[Type | None],
) -> list[Type | None]:
    """`outputs`, with the elements of the first if they follow from what is known."""
    tensors = [each for each in inputs if each is None or isinstance(each, TensorType)]
    first = outputs[0]
    if node.domain or not isinstance(first, TensorType) or len(tensors) < len(inputs):
        return outputs
    values = _follow(node.op_type, attributes, tensors, first)
    if values is None or not all(map(is_small, values)):
        return outputs
    return [dataclasses.replace(first, values=values), *outputs[1:]]


def _follow(
    op_type: str,
    attributes: Mapping[str, ir.Attr],
    inputs: Sequence[TensorType | None],
    output: TensorType,
) -> Sequence[Dim] | None:
    followed = output.dtype in (*INDICES, *_FLOATS) or op_type == "Equal"
    followed |= op_type in _SAME_ELEMENTS and all(x and x.dtype == output.dtype for x in inputs[:1])
    followed &= output.dtype not in _FLOATS or op_type not in ("Div", "Mod", "ReduceProd")
    is_fixed = output.shape is not None and (known(*output.shape) or 0 in output.shape)
    if not (followed and is_fixed) or output.size > MAX_FOLLOWED:
        return None
    given = [each for each in inputs if each is not None]
    settings = {name: attribute.value for name, attribute in attributes.items()}
    if op_type == "Shape" and given[0].shape is not None:
        return given[0].shape[settings.get("start") : settings.get("end")]
    if op_type == "Size" and given[0].shape is not None:
        return [given[0].size]
    if op_type == "ConstantOfShape" and "value" in settings and settings["value"].size == 1:
        return list(exact_values(TensorType.of(settings["value"])) or ()) * output.size or None
    if op_type in _SAME_ELEMENTS:
        values = exact_values(given[0])
        if (
            values
            and output.dtype in INDICES
            and not all(sympy.sympify(v).is_integer for v in values)
        ):
            whole = all(never_below(v, 0) for v in values)
            values = [plain(sympy.floor(v)) for v in values] if whole else None
    elif not given or any(exact_values(each) is None for each in given):
        return None
    else:
        arrays = [
            None if each is None else np.array(exact_values(each), object).reshape(each.shape)
            for each in inputs
        ]
        try:
            result = _evaluate(op_type, settings, *arrays)
        except (ArithmeticError, IndexError, KeyError, TypeError, ValueError):
            return None  # Not computable here: a symbolic index, say, or a fault for the run.
        values = None if result is None else np.asarray(result, object).ravel().tolist()
    most = (
        2**17 if output.dtype in _FLOATS else 2**31 if output.dtype == ir.DataType.INT32 else 2**63
    )
    if values is None or any(known(v) and not -most <= v < most for v in values):
        return None
    return values if len(values) == output.size else None


def _evaluate(op_type: str, settings: Mapping[str, Any], *arrays: Any) -> Array | Dim | None:
    first = arrays[0]
    if op_type in _ELEMENTWISE:
        return np.frompyfunc(_ELEMENTWISE[op_type], len(arrays), 1)(*arrays)
    if op_type == "Mod" and not settings.get("fmod"):
        return first % arrays[1]
    if op_type == "Range":
        return np.array(range(*map(operator.index, (each.item() for each in arrays))), object)
    if op_type == "Concat":
        return np.concatenate(arrays, settings["axis"])
    if op_type == "Gather":
        return np.take(first, arrays[1].astype(np.int64), settings.get("axis", 0))
    if op_type == "Transpose":
        return first.transpose(settings.get("perm"))
    if op_type in _REDUCTIONS and first.ndim == 1 and not settings.get("noop_with_empty_axes"):
        return functools.reduce(_REDUCTIONS[op_type], first)
    if op_type == "Slice":
        given: list[Any] = (
            [*arrays[1:], None, None]
            if arrays[1:]
            else [*map(settings.get, ("starts", "ends", "axes")), None]
        )
        starts, ends, axes, steps = given[:4]
        for index, axis in enumerate(range(len(starts)) if axes is None else axes):
            # Unlike Python, ONNX starts a backward slice at 0 if its start lies before that.
            start = max(int(starts[index]), -first.shape[axis])
            step = 1 if steps is None else int(steps[index])
            first = first.swapaxes(0, axis)[start : int(ends[index]) : step].swapaxes(0, axis)
        return first
    return None
