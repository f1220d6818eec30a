"""Checks that several operators make."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

import numpy as np

from ortops.definition import Builder, DataType, TensorType, Value
from ortops.definition.dims import Dim, equal, exact_div, known, require
from ortops.definition.dtypes import SINGLE_OR_HALF, type_name
from ortops.definition.notes import AtcRule, Notes, error, misparsed
from ortops.errors import Unsupported
from ortops.limits import MAX_ELEMENTS, MAX_RANK

ENGINE = "Ascend's ModelZoo-PyTorch scripts, and the inference engine's kernel"
"""The source of the operators that the model zoo inserts."""

Number = TypeVar("Number", int, float)


def one_float_type(first: TensorType, *others: TensorType | None) -> DataType:
    """The type that all these must share: float32, float16 or bfloat16."""
    first.require_dtype(SINGLE_OR_HALF)
    for other in filter(None, others):
        other.require_dtype([first.dtype])
    return first.dtype


def supported(holds: bool, message: str) -> None:
    """Like `require`, for what CANN takes and only ortops does not."""
    if not holds:
        raise Unsupported(message)


def within(least: int, most: int, **attributes: float) -> None:
    for name, value in attributes.items():
        require(least <= value <= most, f"{name} is {value}, expected {least} to {most}")


def positive(**attributes: int) -> None:
    within(1, 2**31 - 1, **attributes)


def at_least(least: int, found: Dim, message: str) -> None:
    """Requires a least number. `message` has a {} for what was found, as in "x has {} channels"."""
    require(found >= least, f"{message}, expected {least} or more", found)


def rank_within(least: int, most: int, x: TensorType) -> None:
    wanted = f"{least} or {most}" if most == least + 1 else f"{least} to {most}"
    message = f"{x.name} has rank {{}}, expected {wanted}"
    require((x.rank >= least) & (x.rank <= most), message, x.rank)


def not_empty(*tensors: TensorType) -> None:
    for x in tensors:
        at_least(1, x.size, f"{x.name} has {{}} elements")


def divided(found: Dim, message: str, **divisor: int) -> Dim:
    """`found` over one attribute, which must leave no remainder."""
    ((name, value),) = divisor.items()
    return exact_div(found, value, f"{message}, expected a multiple of {name} = {value}", found)


def one_or(found: Dim, wanted: Dim, message: str, why: str = "") -> None:
    message += ", expected 1" if wanted == 1 else ", expected 1 or {}" + why
    require(equal(found, 1) | equal(found, wanted), message, found, wanted)


def require_per_channel(parameter: TensorType, channels: Dim) -> None:
    one_or(parameter.size, channels, f"{parameter.name} has {{}} entries", ", one for each channel")


def entries(name: str, values: tuple[Number, ...], count: int) -> tuple[Number, ...]:
    """A list attribute that must have this length."""
    require(len(values) == count, f"{name} is {{}}, expected {count} entries", values)
    return values


def per_axis(name: str, values: tuple[int, ...], count: int, least: int) -> tuple[int, ...]:
    """A list attribute. If it is empty, each entry is `least`."""
    values = values or (least,) * count
    fits = len(values) == count and least <= min(values) and max(values) < 2**31
    require(fits, f"{name} is {{}}, expected {count} entries of {least} or more", values)
    return values


def height_and_width(name: str, values: tuple[int, ...]) -> tuple[int, ...]:
    require(bool(values), f"{name} is empty, expected 2 entries")
    return per_axis(name, values, 2, 1)


def result(dtype: DataType, shape: Sequence[Dim]) -> TensorType:
    """The type of a result whose size attributes decide, if that size is within the limit."""
    size = math.prod(dim for dim in shape if known(dim) and dim)
    message = f"the result has shape {{}}; the limit is {MAX_ELEMENTS} elements"
    require(size <= MAX_ELEMENTS, message, tuple(shape))
    return TensorType(dtype, shape)


def as_typed(attribute: float) -> Fraction:
    """The decimal number that a finite FLOAT attribute was rounded from."""
    return Fraction(str(np.float32(attribute)))


def has_shape(g: Builder, x: Value, shape: Sequence[Dim | Value]) -> bool | Value:
    """Checks in the run what `infer` cannot ask, such as the shape of a tensor whose rank is open."""
    plain = not any(isinstance(each, Value) for each in shape)
    if plain and x.shape is not None and (tuple(shape) == x.shape or known(*x.shape, *shape)):
        return tuple(shape) == x.shape
    found, wanted = (
        g.Concat(each, [-1] * MAX_RANK, axis=0)[:MAX_RANK] for each in (g.Shape(x), g.tensor(shape))
    )
    return g.ReduceSum(abs(found - wanted), keepdims=0) == 0


def require_finite(g: Builder, x: Value, name: str, what: str = "coordinates") -> None:
    """Call it last if no node minds such values: later shapes would wait for it, and not fold."""
    g.check(g.Abs(x) < np.inf, f"{name} holds a NaN or an infinity, expected finite {what}")


def finite(g: Builder, x: Value, name: str, what: str = "coordinates") -> Value:
    """`x`, which must be finite. ONNX Runtime's kernels would use any other value as an index."""
    require_finite(g, x, name, what)
    return g.shapes.gate(x)


def ignored_by_parser(**attributes: tuple[object, object]) -> Notes:
    """Warns of attributes that ATC ignores.

    Each attribute comes with its value, and with the one that Huawei's parser always uses.
    """
    for name, pair in attributes.items():
        found, used = (f"{each:.7g}" if isinstance(each, float) else each for each in pair)
        if found != used:
            cause = f"the parser ignores {name} = {found} and always uses {used}"
            advice = "lower it, so that the value counts"
            yield misparsed(cause, advice, AtcRule.IGNORED_ATTRIBUTE, **{name: pair[1]})


def untaken_type(x: TensorType, taker: str, taken: Sequence[DataType]) -> Notes:
    if x.dtype and x.dtype not in taken:
        cause = f"x has type {type_name(x.dtype)}; {taker} takes {', '.join(map(type_name, taken))}"
        yield error(cause, "cast around the node")
