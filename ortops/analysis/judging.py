"""Holds each recorded tensor against the reference's, and makes the rows of a comparison."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ortops.analysis.closer_look import closer_look
from ortops.analysis.comparison import Row
from ortops.analysis.metrics import UNMEASURED, Metrics, Thresholds, measure
from ortops.analysis.recorded import in_shape_of
from ortops.chip.contents import DumpTensor, FileError, Key, ShapeError
from ortops.definition.dtypes import Array

_LOOKS = 20
_SCALED = ("rmse", "divergence")
_ACCUMULATING = ("AveragePool", "Conv", "ConvTranspose", "Gemm", "MatMul")


class Judge:
    def __init__(self, operators: Mapping[Key, str], limits: Thresholds) -> None:
        self.rows: dict[Key, Row] = {}
        self.tensors: dict[Key, DumpTensor] = {}
        """The copy that each row is about."""
        self.left: list[str] = []
        self._operators, self._limits, self._looks = operators, limits, 0
        self._accumulators, previous = set[Key](), ""
        for key, operator in operators.items():
            if operator in _ACCUMULATING or (operator == "Add" and previous in _ACCUMULATING):
                self._accumulators.add(key)
            previous = previous if operator == "Constant" else operator

    def add(self, key: Key, expected: Array, copies: Sequence[DumpTensor]) -> None:
        """The row is about the first copy that fails, if any does."""
        operator, index = self._operators[key], max(key[1], 0)
        for tensor in copies:
            row = Row(key[0], operator, index, UNMEASURED, ("shape",), file=tensor.file.name)
            try:
                found = in_shape_of(tensor, expected)
            except FileError as error:
                self.left.append(f"{tensor.file.name}: {error.cause}")
                if (
                    not (isinstance(error, ShapeError) and error.is_other_tensor)
                    or key in self.rows
                ):
                    continue
            else:
                metrics, failures = self.measured(key, expected, found)
                row = replace(row, metrics=metrics, failures=failures)
                if failures and self._looks < _LOOKS:
                    self._looks += 1
                    row = replace(row, look=closer_look(*_real(expected, found)))
            if row.failures or key not in self.rows:
                self.rows[key], self.tensors[key] = row, tensor
            if row.failures:
                return

    def measured(self, key: Key, expected: Array, found: Array) -> tuple[Metrics, tuple[str, ...]]:
        limits, dtype, operator = self._limits, expected.dtype, self._operators[key]
        is_sum = dtype == np.int32 and key in self._accumulators
        if is_sum:  # One input that rounds the other way moves it by a whole weight.
            limits = replace(limits, rmse=math.inf)
        is_quantised = "Quant" in operator or (dtype.itemsize == 1 and operator != "Cast")
        counts = dtype.kind == "b" or (dtype.kind in "iu" and not is_sum and not is_quantised)
        metrics = measure(*_real(expected, found), limits, exact=counts and limits.atol is None)
        if found.dtype == np.float16 and metrics.euclidean <= np.finfo(np.float16).eps:
            # Storing a right tensor breaks these limits if it is large, or nearly constant.
            kept = (name for name in _SCALED if getattr(limits, name) == getattr(Thresholds, name))
            limits = replace(limits, **dict.fromkeys(kept, math.inf))
        return metrics, metrics.failures(limits)


def _real(a: Array, b: Array) -> tuple[Array, Array]:
    if "c" not in (a.dtype.kind, b.dtype.kind):
        return a, b
    return np.stack([a.real, a.imag], -1), np.stack([b.real, b.imag], -1)
