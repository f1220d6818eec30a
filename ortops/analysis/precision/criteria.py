"""What a plan is judged by: the outputs' errors, or a metric of the user's."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import starmap
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np

from ortops.analysis.accuracy.metrics import NO_LIMITS, Thresholds, is_text
from ortops.analysis.accuracy.outputs import Errors, OutputError, Tolerance, off_by, tolerance_of
from ortops.definition import Array
from ortops.errors import InputError, suggestion
from ortops.shapes.inference import Inference

Outputs = Mapping[str, Array]
_FAR_OFF = 10


class NamedList(list[Array]):
    """The outputs in their order, as a session gives them. A name serves as an index too."""

    def __init__(self, outputs: Outputs) -> None:
        outputs = {name: y.copy() for name, y in outputs.items()}  # A metric may work in place.
        super().__init__(outputs.values())
        self.keys, self.values, self.items = outputs.keys, outputs.values, outputs.items
        self._by_name = outputs

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._by_name

    def __getitem__(self, index: Any) -> Any:
        return self._by_name[index] if isinstance(index, str) else super().__getitem__(index)


Metric = Callable[[Any, Any], float]
"""Takes the reference's outputs and the simulation's, and gives an error."""


class Criterion(Protocol):
    """Says how far outputs are from their reference."""

    def errors(self, reference: Outputs, found: Outputs) -> Errors: ...


class Goal(NamedTuple):
    """All that the user has said about the outputs."""

    max_error: float | None = None
    limits: Thresholds = NO_LIMITS
    metric: Metric | str | None = None

    def criterion(self, inference: Inference) -> Criterion:
        tolerance = tolerance_of(inference, self.max_error, self.limits)
        if self.metric is None:
            return tolerance
        if callable(self.metric):
            return _ByFunction(tolerance, self.metric)
        name, colon, axis = str(self.metric).strip().lower().partition(":")
        if name != "argmax" or (colon and not axis.strip().removeprefix("-").isdecimal()):
            expected = "argmax, argmax:AXIS or a function"
            raise InputError(
                f"metric is {self.metric!r}, expected {expected}{suggestion(name, ['argmax'])}"
            )
        return _ByArgmax(tolerance, int(axis) if colon else -1)


def _of_given_limits(tolerance: Tolerance, reference: Outputs, found: Outputs) -> Errors:
    """The failures by limits that hold beside any metric."""
    if not tolerance.limits.given:
        return []
    only = replace(tolerance, max_error=math.inf, per_element=math.inf, differing=math.inf)
    return [each for each in only.errors(reference, found) if each.failures]


@dataclass(frozen=True)
class _ByFunction:
    """Judges by a function of the user's."""

    tolerance: Tolerance
    function: Metric

    def errors(self, reference: Outputs, found: Outputs) -> Errors:
        name = getattr(self.function, "__name__", "").strip("<>") or "metric"
        if not found:  # A node has refused its inputs.
            return [OutputError(name, math.inf, ("shape",), "the model does not run to its end")]
        given = self.function(NamedList(reference), NamedList(found))
        if isinstance(given, np.ndarray) and given.size == 1:
            given = given.item()
        # True would count as a large error, and False as none.
        if isinstance(given, bool) or not isinstance(given, Real):
            raise InputError(f"the metric has given {given!r:.80}, expected one number: the error")
        error = math.inf if math.isnan(number := float(given)) else number
        own = OutputError(name, error, ())
        if error >= (limit := self.tolerance.max_error):
            detail = f"the metric gives {number:.3g}, and must be below {limit:g}"
            own = OutputError(name, error, ("metric",), detail)
        return [own, *_of_given_limits(self.tolerance, reference, found)]


@dataclass(frozen=True)
class _ByArgmax:
    """Judges a classifier. An output's error is the share of places at which another class wins."""

    tolerance: Tolerance
    axis: int

    def errors(self, reference: Outputs, found: Outputs) -> Errors:
        count = sum(starmap(self._has_classes, reference.items()))
        errors = [self._error(name, a, found.get(name), count > 1) for name, a in reference.items()]
        if not count:
            shapes = ", ".join(
                f"'{name}' is {a.dtype}{list(a.shape)}" for name, a in reference.items()
            )
            raise InputError(
                f"argmax needs an output with several floats along axis {self.axis}, but {shapes}"
            )
        errors += _of_given_limits(self.tolerance, reference, found)
        return list({each.name: each for each in errors}.values())

    def _has_classes(self, name: str, a: Array) -> bool:
        is_float = not is_text(a) and (
            a.dtype.kind not in "biuc" or self.tolerance.is_quantised(name, a)
        )
        return is_float and -a.ndim <= self.axis < a.ndim and a.shape[self.axis] > 1

    def _error(self, name: str, a: Array, b: Array | None, is_one_of_many: bool) -> OutputError:
        if b is None or a.shape != b.shape or not self._has_classes(name, a):
            return self.tolerance.error(name, a, b)
        gains_nan = (np.isnan(b) > np.isnan(a)).any(self.axis)
        differs = (a.argmax(self.axis) != b.argmax(self.axis)) | gains_nan
        share = (count := int(differs.sum())) / max(differs.size, 1)
        if share < self.tolerance.max_error:
            # Nothing says which of several outputs hold classes, so none may be far off.
            error = self.tolerance.error(name, a, b).error if is_one_of_many else 0
            if error < _FAR_OFF * self.tolerance.max_error:
                return OutputError(name, share, ())
            detail = f"'{name}' keeps its argmax, but is {off_by(error)}, and may hold no classes"
            return OutputError(name, error, ("euclidean",), detail)
        detail = f"the argmax of '{name}' differs at {count:,} of {differs.size:,} places"
        return OutputError(name, share, ("argmax",), detail)
