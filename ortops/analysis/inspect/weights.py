"""Holds the weights of an ONNX model against the constants of a compiled one.

The compiler rewrites some weights. So a weight that is not found is only unconfirmed, unless the
compiler is known to have left it alone.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir

from ortops.analysis.inspect.trace import MOVERS, Trace
from ortops.chip.layouts import undone
from ortops.definition import Array
from ortops.errors import InputError

_CONVOLUTIONS = {"Conv", "ConvTranspose"}
_ACTIVATIONS = {"PRelu", "Clip"}
_SCALINGS = {"Mul", "Div", "BatchNormalization"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max"}
_KEEP_WEIGHTS = {*_CONVOLUTIONS, *_ACTIVATIONS, "Gemm", "MatMul", "Add", "Mul"}
_TAKE_SETTINGS = {*MOVERS, "Resize", "Upsample", "Slice"}
_LONGEST_SETTING = 16
_HALF = np.finfo(np.float16)
_finfo: Callable[[object], Any] = ml_dtypes.finfo


class Weight(NamedTuple):
    """What a constant on the chip should hold."""

    label: str
    values: Array
    terms: Array | None = None
    """For one that the compiler computes: the size of what it adds up."""
    is_sure: bool = False
    """Whether the compiler is known to store it in this form, unless it folds another node in."""


class WeightCheck:
    """The comparison of the weights. `weighted` counts the nodes that have some, `equal` those that match."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._explained = trace, set[tuple[int, str]]()
        self._read = functools.lru_cache(maxsize=16)(self._constant)
        self._weighted = {node for node in trace.computing if self._inputs(node)}
        lost = set(trace.lost)
        self._beside_lost = {node for node, before in trace.feeders.items() if before & lost}
        self._beside_lost.update(*(trace.feeders[node] for node in lost))
        self.conflicts: list[str] = []
        self.unconfirmed: list[str] = []
        self.weighted, self.equal = len(self._weighted), 0
        if self._weighted and not trace.compiled.constants:
            self.unconfirmed.append("the compiled model has no weights in this file; give the .om")
            return
        with np.errstate(all="ignore"):
            found = (node for node in trace.computing if node in trace.homes)
            self._missing = {node: self._match(node) for node in found if node in self._weighted}
            for node, weights in self._missing.items():
                self.equal += not weights
                for weight in weights:
                    self._judge(node, weight)
            self.unconfirmed += self._surplus()

    def _inputs(self, node: ir.Node) -> dict[int, ir.Value]:
        # Axes, shapes and the like become attributes, and are no weights.
        constants = self._trace.constants

        def is_weight(x: ir.Value) -> bool:
            if (array := constants.of(x)) is None or node.op_type in _ARITHMETIC:
                return True
            return array.size > (_LONGEST_SETTING if array.dtype == np.int64 else 0)

        inputs = node.inputs[:1] if node.op_type in _TAKE_SETTINGS else node.inputs
        return {at: x for at, x in enumerate(inputs) if x and x in constants and is_weight(x)}

    def _arrays(self, node: ir.Node) -> dict[int, Array]:
        """What is no array of numbers is empty, and so matches nothing."""
        found = {at: self._trace.constants.of(x) for at, x in self._inputs(node).items()}
        return {at: x if x is not None and _is_real(x) else np.empty(0) for at, x in found.items()}

    def _forms(self, node: ir.Node) -> Iterator[list[Weight]]:
        """Each way in which the node's weights may be stored, the likeliest first."""
        name, arrays = self._trace.names[node], self._arrays(node)
        if pair := self._folded_pair(node):
            yield from self._folded(*pair)
        if node.op_type == "BatchNormalization" and (parts := self._normalization(node)):
            (scale, mean, shift), label = parts, f"the statistics of node '{name}'"
            for added, moved in ((shift / scale, mean), (shift, mean * scale)):
                offset = Weight(label, added - moved, abs(added) + abs(moved))
                yield [Weight(label, scale, abs(scale)), offset]
        factors = (node.attributes.get(each) for each in ("alpha", "beta"))
        is_sure = node.op_type in _KEEP_WEIGHTS and all(not f or f.value == 1 for f in factors)
        yield [
            Weight(f"weight '{x.name}' of node '{name}'", arrays[at], is_sure=is_sure)
            for at, x in self._inputs(node).items()
        ]

    def _folded_pair(self, node: ir.Node) -> tuple[ir.Node, ir.Node] | None:
        """The convolution and the BatchNormalization after it, if the node is in such a kernel."""
        for norm in self._kin(node):
            if norm.op_type == "BatchNormalization" and any(norm.inputs[:1]):
                conv = norm.inputs[0] and norm.inputs[0].producer()
                if conv in self._kin(node) and node in (conv, norm):
                    return (conv, norm) if conv and conv.op_type in _CONVOLUTIONS else None
        return None

    def _kin(self, node: ir.Node) -> list[ir.Node]:
        return [each for at in self._trace.homes[node] for each in self._trace.members[at]]

    def _normalization(self, node: ir.Node) -> tuple[Array, Array, Array] | None:
        """The node computes (x - mean) * scale + shift."""
        arrays = self._arrays(node)
        epsilon = each.value if (each := node.attributes.get("epsilon")) else 1e-5
        alike = len({x.shape for x in arrays.values()}) == 1
        if list(arrays) != [1, 2, 3, 4] or not alike or not isinstance(epsilon, float):
            return None
        gain, shift, mean, variance = (x.astype(np.float64).ravel() for x in arrays.values())
        return gain / np.sqrt(variance + epsilon), mean, shift

    def _folded(self, conv: ir.Node, norm: ir.Node) -> Iterator[list[Weight]]:
        arrays, parts = self._arrays(conv), self._normalization(norm)
        if parts is None or list(arrays) != [at for at, x in enumerate(conv.inputs) if at and x]:
            return
        scale, mean, shift = parts
        try:
            filters, bias = arrays[1], arrays.get(2, np.zeros(1)).ravel() * scale
            if conv.op_type == "Conv":
                scaled = filters.reshape(len(scale), -1) * scale[:, None]
            else:
                factors = scale.reshape(-1, 1, filters.shape[1], 1)
                scaled = filters.reshape(len(factors), -1, filters.shape[1], filters[0, 0].size)
                scaled = scaled * factors
        except (ValueError, LookupError):  # The model is invalid.
            return
        names = " and ".join(f"'{self._trace.names[each]}'" for each in (conv, norm))
        terms = abs(bias) + abs(mean * scale) + abs(shift)
        yield [
            Weight(f"the filters folded from nodes {names}", scaled, abs(scaled), True),
            Weight(f"the bias folded from nodes {names}", bias - mean * scale + shift, terms, True),
        ]

    def _constant(self, name: str) -> Array:
        """A constant's elements, flat and in the order of the source. Empty if its layout is unknown."""
        tensor = self._trace.compiled.constants[name].tensor
        array = self._trace.compiled.read_constant(name)
        try:
            shape = tensor.source_shape
            array = undone(array, tensor.layout, shape, tensor.original_layout, tensor.groups)
        except InputError:
            return np.empty(0)
        return array.ravel() if _is_real(array) else np.empty(0)

    def _stored(self, places: list[int]) -> Iterator[tuple[tuple[int, str], Array]]:
        for place in places:
            for name, _ in filter(None, self._trace.kernels[place].inputs):
                if name in self._trace.compiled.constants:
                    yield (place, name), self._read(name)

    def _match(self, node: ir.Node) -> list[Weight]:
        """The weights that are not found, in the form that fits best."""
        stored, tried = list(self._stored(self._trace.homes[node])), []
        for form in self._forms(node):
            hits = [[key for key, array in stored if _is_equal(each, array)] for each in form]
            missing = [each for each, keys in zip(form, hits, strict=True) if not keys]
            tried.append((len(missing) / len(form), missing, hits))
        _, missing, hits = min(tried, key=lambda each: each[0])
        self._explained.update(*hits)
        return missing

    def _judge(self, node: ir.Node, weight: Weight) -> None:
        rivals = [
            (_far(weight, array), key, array)
            for key, array in self._stored(self._trace.homes[node])
            if key not in self._explained and array.size == weight.values.size and _is_float(array)
        ]
        if not rivals:
            self.unconfirmed.append(f"{weight.label}: not found in the compiled model")
            return
        far, _, array = min(rivals, key=lambda each: int(each[0].sum()))
        if not far.any():
            self.unconfirmed.append(f"{weight.label}: differs, but by no more than rounding might")
            return
        values, first = weight.values.ravel(), int(np.argmax(far))
        found = (
            f"{weight.label}: {far.sum()} of {far.size} values differ, the first being "
            f"{float(values[first]):.6g} here and {float(array[first]):.6g} compiled"
        )
        # Where most values agree, the form is the right one.
        is_confirmed = weight.terms is not None and 2 * np.sum(~far & (array != 0)) > far.size
        is_kept = (weight.is_sure or is_confirmed) and not self._may_be_folded(node)
        if is_kept and not _is_shuffled(weight, array):
            self.conflicts.append(found)
        else:
            self.unconfirmed.append(f"{found}; the compiler may have rewritten them")

    def _may_be_folded(self, node: ir.Node) -> bool:
        own = self._folded_pair(node) or (node,)
        return not self._beside_lost.isdisjoint(own) or any(
            each.op_type in _SCALINGS or (self._missing[each] and each.op_type not in _ACTIVATIONS)
            for each in self._kin(node)
            if each not in own and each in self._missing
        )

    def _surplus(self) -> Iterator[str]:
        """Constants that no weight accounts for, such as a bias that the ONNX model lacks."""
        for place, members in enumerate(self._trace.members):
            takers = [each for each in members if each.op_type in {*_KEEP_WEIGHTS, *_ARITHMETIC}]
            if not takers or any(self._missing.get(each) for each in members):
                continue
            attributes = (each.value for node in members for each in node.attributes.values())
            scalars = [each for each in attributes if isinstance(each, float)]
            clips = any(each.op_type == "Clip" for each in members)
            for key, array in self._stored([place]):
                # As a bias, a zero does nothing. As a bound, it does.
                zero = [] if clips and array.size == 1 else [0.0]
                known = (_is_equal(Weight("", np.array(x)), array) for x in (*zero, *scalars))
                if key not in self._explained and _is_float(array) and not any(known):
                    yield (
                        f"node '{self._trace.names[takers[0]]}' is compiled with a constant of "
                        f"{array.size} values that it does not have here"
                    )


def _is_float(array: Array) -> bool:
    return "float" in array.dtype.name and bool(array.size)


def _is_real(array: Array) -> bool:
    return any(kind in array.dtype.name for kind in ("float", "int", "bool"))


def _saturated(values: Array, dtype: np.dtype[np.generic]) -> Array:
    # A value too large for the type may be stored as infinity or as the largest number.
    limit = _finfo(dtype).max
    return np.asarray(np.clip(values.ravel().astype(dtype), -limit, limit))


def _is_equal(weight: Weight, stored: Array) -> bool:
    """Whether two weights are equal in the chip's type. A single value may have been repeated."""
    if not stored.size or weight.values.size not in (1, stored.size):
        return False
    if not _is_float(stored):
        return bool(np.all(weight.values.ravel() == stored))
    wanted, found = _saturated(weight.values, stored.dtype), _saturated(stored, stored.dtype)
    same = (wanted == found) | (np.isnan(wanted) & np.isnan(found))
    if weight.terms is not None:
        # The compiler computes in float32, and then rounds.
        exact, kind = weight.values.ravel(), _finfo(stored.dtype)
        step = float(kind.eps) * abs(exact) + float(kind.smallest_subnormal)
        same |= abs(exact - found.astype(np.float64)) <= step / 2 + 1e-6 * weight.terms.ravel()
    return bool(same.all())


def _is_shuffled(weight: Weight, stored: Array) -> bool:
    order, other = (np.argsort(x.astype(np.float64), None) for x in (weight.values, stored))
    terms = None if weight.terms is None else weight.terms.ravel()[order]
    return _is_equal(Weight("", weight.values.ravel()[order], terms), stored[other])


def _far(weight: Weight, stored: Array) -> Array:
    """Where no way of rounding, by way of float16 or not, explains the difference."""
    wanted, found = (
        _saturated(x, stored.dtype).astype(np.float64) for x in (weight.values, stored)
    )
    size = abs(wanted) if weight.terms is None else weight.terms.ravel()
    step = max(float(_finfo(stored.dtype).eps), float(_HALF.eps)) * size
    apart = abs(wanted - found) > 2 * step + float(_HALF.smallest_normal)
    return np.asarray(apart | (np.isnan(wanted) != np.isnan(found)))
