"""Checks that several operators make."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ortops.definition import (
    Array,
    Builder,
    DataType,
    Dim,
    Note,
    TensorType,
    Value,
    known,
    require,
    warning,
)
from ortops.definition.dtypes import HALVES
from ortops.limits import MAX_ELEMENTS

SINGLE_OR_HALF = (DataType.FLOAT, *HALVES)


def one_float_type(first: TensorType, *others: TensorType | None) -> DataType:
    """The type that all these must share: float32, float16 or bfloat16."""
    first.require_dtype(SINGLE_OR_HALF)
    for other in filter(None, others):
        other.require_dtype([first.dtype])
    return first.dtype


def positive(most: int = 2**31 - 1, **attributes: int) -> None:
    for name, value in attributes.items():
        require(1 <= value <= most, f"{name} is {value}, expected 1 to {most}")


def result(dtype: DataType, shape: Sequence[Dim]) -> TensorType:
    """The type of a result whose size attributes decide, if that size is within the limit."""
    size = math.prod(dim for dim in shape if known(dim) and dim)
    require(
        size <= MAX_ELEMENTS,
        f"the result has shape {{}}; the limit is {MAX_ELEMENTS} elements",
        tuple(shape),
    )
    return TensorType(dtype, shape)


def require_finite(x: Array, name: str) -> None:
    require(bool(np.isfinite(x).all()), _not_finite(name))


def finite(g: Builder, x: Value, name: str) -> Value:
    """`x`, after the same check as nodes. ONNX Runtime's kernels would use such a value as an index."""
    return g.checked(x, g.Abs(x) < np.inf, _not_finite(name))


def _not_finite(name: str) -> str:
    return f"{name} holds a NaN or an infinity, expected finite coordinates"


def ignored_by_parser(**attributes: tuple[object, object]) -> Iterator[Note]:
    """Each attribute comes with its value, and with the one that Huawei's parser always uses."""
    for name, pair in attributes.items():
        found, used = (f"{each:.7g}" if isinstance(each, float) else each for each in pair)
        if found != used:
            cause = f"the parser ignores {name} = {found} and always uses {used}"
            yield warning(cause, "run `ortops lower` before compiling, so that the value counts")
