"""What a shape rule knows of a tensor."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir
import sympy
from onnx_ir import DataType

from ortops.definition import dims as symbols
from ortops.definition.dims import Dim, agree, equal, known, plain, require
from ortops.definition.dtypes import INTEGERS, Array, type_name
from ortops.errors import InputError

# Integer tensors up to this size may be shapes or axes, so their values are followed.
MAX_FOLLOWED = 64
_MAX_OPEN_RANK = 6


@dataclass(frozen=True, eq=False)
class TensorType:
    """An element type and a shape. Methods answer with a symbol where the answer is not known."""

    dtype: DataType
    shape: Sequence[Dim] | None = None
    values: Sequence[Dim] | None = None
    """The elements of a small integer tensor, flat, where they are known."""
    constant: ir.TensorProtocol | None = None
    """The tensor itself, if the model fixes it."""
    name: str = "x"
    """The parameter of `infer` that received it."""

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, DataType):
            raise InputError(f"found {self.dtype!r} as an element type, expected a DataType")
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(map(plain, self.shape)))
        if self.values is not None:
            object.__setattr__(self, "values", tuple(map(plain, self.values)))

    @staticmethod
    def of(data: Array | ir.TensorProtocol) -> "TensorType":
        tensor = ir.Tensor(data) if isinstance(data, np.ndarray) else data
        dtype, shape = tensor.dtype, tensor.shape.numpy()
        followed = dtype in INTEGERS and math.prod(shape) <= MAX_FOLLOWED
        return TensorType(
            dtype, shape, tensor.numpy().ravel().tolist() if followed else None, tensor
        )

    def called(self, name: str) -> Self:
        """The same under another name. Each input of each node gets one, and `replace` is slow."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), name=name)
        return copy

    @property
    def symbol(self) -> sympy.Symbol:
        return sympy.Symbol(self.name)

    @property
    def rank(self) -> Dim:
        return symbols.Rank(self.symbol) if self.shape is None else len(self.shape)

    @property
    def size(self) -> Dim:
        return symbols.Size(self.symbol) if self.shape is None else plain(math.prod(self.shape))

    def extent(self, axis: Dim) -> Dim:
        """The extent of an axis, which must exist. Negative axes count from the end."""
        message = f"axis {{}} is out of range for {self.name} of rank {{}}"
        require((axis >= -self.rank) & (axis < self.rank), message, axis, self.rank)
        if self.shape is not None and known(axis):
            return self.shape[axis]
        return symbols.Extent(self.symbol, axis)

    def dims(self, rank: int) -> tuple[Dim, ...]:
        """The extents of a tensor that must have this rank."""
        agree(self.rank, rank, f"the rank of {self.name}")
        if self.shape is None:
            return tuple(symbols.Extent(self.symbol, axis) for axis in range(rank))
        return tuple(self.shape)

    def elements(self, count: int) -> tuple[Dim, ...]:
        """The values of an integer tensor that must hold this many."""
        agree(self.size, count, f"the length of {self.name}")
        if self.values is None:
            return tuple(symbols.Element(self.symbol, index) for index in range(count))
        return tuple(self.values)

    def require_dtype(self, allowed: Collection[DataType]) -> None:
        """Require one of these types. UNDEFINED, the type behind an unknown operator, fits any."""
        if self.dtype and all(allowed) and self.dtype not in allowed:
            wanted = " or ".join(map(type_name, allowed))
            require(False, f"{self.name} has type {type_name(self.dtype)}, expected {wanted}")

    def require_shape(self, shape: Sequence[Dim]) -> tuple[Dim, ...]:
        """Require these extents. Returns them, with what this tensor adds to them."""
        own = self.dims(len(shape))
        if any(known(a, b) and a != b for a, b in zip(own, shape, strict=True)):
            require(False, f"{self.name} has shape {list(own)}, expected {list(shape)}")
        return tuple(
            agree(own[axis], wanted, f"axis {axis} of {self.name}")
            for axis, wanted in enumerate(shape)
        )

    def require_broadcast_to(self, shape: Sequence[Dim]) -> None:
        """Require that broadcasting against this tensor leaves `shape` as it is."""
        require(
            self.rank <= len(shape),
            f"{self.name} has rank {{}}, expected at most {len(shape)}",
            self.rank,
        )
        for axis in range(-len(shape if self.shape is None else self.shape), 0):
            own = symbols.ExtentOrOne(self.symbol, axis) if self.shape is None else self.shape[axis]
            message = f"axis {axis} of {self.name} is {{}}, expected 1" + (
                " or {}" if shape[axis] != 1 else ""
            )
            require(equal(own, 1) | equal(own, shape[axis]), message, own, shape[axis])

    def require_broadcast_like(self, other: "TensorType") -> None:
        """The same, for the shape of a tensor whose rank may be open."""
        if other.shape is None:
            require(
                self.rank <= other.rank,
                f"{self.name} has rank {{}}, expected at most {{}}",
                self.rank,
                other.rank,
            )
            require(
                other.rank <= _MAX_OPEN_RANK,
                f"{other.name} has rank {{}}; declare its shape",
                other.rank,
            )
        open_axes = [symbols.ExtentOrOne(other.symbol, axis) for axis in range(-_MAX_OPEN_RANK, 0)]
        self.require_broadcast_to(open_axes if other.shape is None else other.shape)

    def require_like(self, other: "TensorType") -> "TensorType":
        """Require the type and shape of `other`. Returns all that the two say together."""
        self.require_dtype([other.dtype])
        shape = None
        if other.shape is not None:
            shape = self.require_shape(other.shape)
        elif self.shape is not None:
            shape = other.require_shape(self.shape)
        else:
            agree(self.rank, other.rank, f"the rank of {self.name}")
            difference = symbols.ShapeDifference(self.symbol, other.symbol)
            require(equal(difference, 0), f"{self.name} and {other.name} differ in shape")
        return TensorType(self.dtype, shape, name=other.name)

    def with_extent(self, axis: int, extent: Dim) -> "TensorType":
        """This type with one axis changed."""
        if self.shape is None:
            return TensorType(self.dtype, name=self.name)
        shape = list(self.shape)
        shape[axis] = extent
        return TensorType(self.dtype, shape, name=self.name)

    def __repr__(self) -> str:
        shape = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{type_name(self.dtype)}[{shape}]"
