"""Does a piece of work once for all nodes that are alike.

Nodes are alike if they have one operator and equal attributes, and tensors that differ only in the
names of their symbols. The elements of a constant count only for work that has read them.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import onnx_ir as ir
import sympy

from ortops.definition import Dim, TensorType
from ortops.model.tensors import reading
from ortops.shapes.types import Types

T = TypeVar("T")
_MAX_COMPARED = 8
_MISSING: Any = object()
_NEEDS_DATA = object()
_FLOATS = (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS)
_SIMPLE = {
    ir.AttributeType.INT, ir.AttributeType.INTS, ir.AttributeType.STRING, ir.AttributeType.STRINGS
}  # fmt: skip


class ReadTracker:
    """Records what a piece of work has read beyond its key."""

    read_data = False
    """Whether that is the elements of a small constant."""
    is_particular = False
    """Whether it is anything else, so that the result serves no other node."""

    def over(self, x: T) -> T:
        """`x`, with a constant that reports to this tracker."""
        if not isinstance(x, TensorType) or x.constant is None or x.values is not None:
            return x
        return dataclasses.replace(x, constant=_Tracked(x.constant, self))


class _Tracked:
    """A tensor that reports when its values are read."""

    def __init__(self, tensor: ir.TensorProtocol, tracker: ReadTracker) -> None:
        self._tensor, self._tracker = tensor, tracker
        self.dtype, self.shape, self.size = tensor.dtype, tensor.shape, tensor.size

    def __getattr__(self, name: str) -> Any:
        self._tracker.read_data = True
        self._tracker.is_particular |= not _is_comparable(self._tensor)
        return getattr(self._tensor, name)


class CacheKey(NamedTuple):
    """Says which nodes are alike."""

    form: object
    """None for a node that is like no other."""
    types: Types
    symbols: tuple[sympy.Symbol, ...]
    """Those of the types, in an order that is the same for all such nodes."""


class Cache:
    """Shape rules' answers and rewrites' templates. One serves all passes of a command."""

    def __init__(self) -> None:
        self._results: dict[object, Any] = {}
        self._numbers: dict[Hashable, int] = {}
        self._forms: dict[object, tuple[int, tuple[sympy.Symbol, ...]]] = {}

    def key(self, kind: object, types: Types) -> CacheKey:
        """The key of some work on these types. `kind` is all else that it depends on, or None if that is unknown."""
        forms: list[int | None] = []
        places: dict[sympy.Symbol, int] = {}
        for x in types:
            if isinstance(x, TensorType):
                whole = x.dtype, x.shape, x.values, x.constant is None
                number, own = self._forms.get(whole) or self._forms.setdefault(whole, self._form(x))
                forms.append(number)
                for each in own:
                    forms.append(places.setdefault(each, len(places)))
            elif x is None:
                forms.append(None)
            else:
                kind = None
        return CacheKey(None if kind is None else (kind, *forms), types, tuple(places))

    def get(self, key: CacheKey, tracker: ReadTracker, work: Callable[[], T]) -> T:
        """The result of `work`, which must read the key's constants through the tracker."""
        if key.form is None:
            tracker.is_particular = True
            return work()
        place = key.form
        if (result := self._results.get(place, _MISSING)) is _NEEDS_DATA:
            result = self._results.get(place := (key.form, _data(key.types)), _MISSING)
        if result is _MISSING:
            result = work()
            if tracker.read_data and not tracker.is_particular:
                self._results[key.form], place = _NEEDS_DATA, (key.form, _data(key.types))
            if not tracker.is_particular:
                self._results[place] = result
        return result  # type: ignore[no-any-return]

    def once(self, key: object, work: Callable[[], T]) -> T:
        """The result of `work`, which depends on `key` alone."""
        if (result := self._results.get(key, _MISSING)) is _MISSING:
            result = self._results[key] = work()
        return result  # type: ignore[no-any-return]

    def _form(self, x: TensorType) -> tuple[int, tuple[sympy.Symbol, ...]]:
        """A number for the type less its symbols, and those."""
        places: dict[sympy.Symbol, int] = {}

        def numbered(dims: Sequence[Dim] | None) -> Hashable:
            return dims and tuple(
                dim
                if type(dim) is int
                else (_pattern(dim), *(places.setdefault(s, len(places)) for s in symbols_in(dim)))
                for dim in dims
            )

        form = x.dtype, numbered(x.shape), numbered(x.values), x.constant is None
        return self._numbers.setdefault(form, len(self._numbers)), tuple(places)


def _is_comparable(tensor: ir.TensorProtocol) -> bool:
    return tensor.size <= _MAX_COMPARED and not tensor.dtype.is_string()


def _data(types: Types) -> Hashable:
    stored = (x.constant for x in types if isinstance(x, TensorType) and x.values is None)
    return tuple(each.numpy().tobytes() for each in stored if each and _is_comparable(each))


def attributes_key(attributes: Mapping[str, ir.Attr]) -> Hashable:
    """A key that is equal for equal attributes. None if they are not worth comparing."""
    key: list[Hashable] = []
    for name, each in attributes.items():
        kind, value = each.type, each.value
        if kind in _SIMPLE:
            key.append((name, kind, tuple(value) if isinstance(value, list) else value))
        elif kind in _FLOATS:
            key.append((name, kind, repr(value)))  # Equality would take -0.0 for 0.0.
        elif kind == ir.AttributeType.TENSOR and value and _is_comparable(value):
            with reading(value):
                key.append((name, value.name, value.dtype, value.shape.numpy(), value.tobytes()))
        else:
            return None
    return tuple(key)


@functools.lru_cache(maxsize=4096)
def symbols_in(dim: Dim) -> tuple[sympy.Symbol, ...]:
    """The symbols of an expression, in the order in which they first occur."""
    if isinstance(dim, int):
        return ()
    if dim.is_Symbol:
        return (dim,)
    return tuple(dict.fromkeys(each for part in dim.args for each in symbols_in(part)))


@functools.lru_cache(maxsize=4096)
def _pattern(dim: sympy.Expr) -> Hashable:
    """The tree of an expression, with its symbols numbered. Building one anew would simplify it."""
    places = {each: place for place, each in enumerate(symbols_in(dim))}

    def tree(part: sympy.Basic) -> Any:
        if part.is_Symbol:
            return type(part), places[part], part.is_nonnegative
        return (type(part), *map(tree, part.args)) if part.args else part

    return (tree(dim),)
