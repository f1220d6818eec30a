"""Whether a model's outputs are good enough."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.meaning import Meaning, is_quantised, meaning_of
from ortops.analysis.accuracy.metrics import (
    LARGEST,
    NO_LIMITS,
    Thresholds,
    float_pair,
    is_text,
    measure,
    norm,
    not_finite,
    relative_error,
)
from ortops.analysis.accuracy.noise import MARGIN
from ortops.analysis.accuracy.parts import parts_of, zeroed_piece
from ortops.definition import Array
from ortops.definition.dtypes import SINGLE_OR_HALF
from ortops.definition.nesting import graphs_in
from ortops.errors import InputError
from ortops.model.graph import stored, values_of
from ortops.shapes.inference import Inference

MAX_ERROR = 0.01
MASK = -1e30
"""At or below this, a number stands for minus infinity."""
_LEAST_MASK, _CLAMPED = 1e5, -0.9 * LARGEST
_GROSS = 0.1
_LEAST_OF_A_LABEL = 32


@dataclass(frozen=True)
class OutputError:
    """How far one output is off, and which limits it fails."""

    name: str
    error: float
    """The relative error of its worst part, or for integers the share that differs. It is infinite
    if the shape differs, or if an element is not finite on one side only."""
    failures: tuple[str, ...]
    """The measures that are beyond their limits."""
    detail: str = ""
    """What fails, and where."""


Errors = list[OutputError]


@dataclass(frozen=True)
class Tolerance:
    """What outputs must meet. Each part of an output is judged at its own scale."""

    max_error: float
    """For the relative error."""
    per_element: float
    """No element may be off by this share of its size plus the typical size of its part."""
    unit: float = 1
    """A typical size is at least this, or the largest element. So scores are judged on a scale of 1."""
    differing: float = 0
    """The share of integers that may differ."""
    limits: Thresholds = NO_LIMITS
    inference: Inference | None = field(default=None, compare=False)
    """Its model tells what an output's numbers stand for, and which are masks."""

    @property
    def graph(self) -> ir.Graph | None:
        return self.inference.model.graph if self.inference else None

    @functools.cached_property
    def _meanings(self) -> dict[str | None, Meaning]:
        if (inference := self.inference) is None:
            return {}
        return {y.name: meaning_of(inference, y) for y in inference.model.graph.outputs}

    def errors(self, reference: Mapping[str, Array], found: Mapping[str, Array]) -> Errors:
        return [
            self.error(
                name,
                reference.get(name),
                found.get(name),
                quantised=self.is_quantised(name, reference.get(name)),
            )
            for name in {**reference, **found}
        ]

    def is_quantised(self, name: str, reference: Array | None) -> bool:
        if (inference := self.inference) is None:
            return False
        ends = (y for y in inference.model.graph.outputs if y.name == name)
        return is_quantised(inference, next(ends, None), reference)

    def error(
        self, name: str, a: Array | None, b: Array | None, *, quantised: bool = False
    ) -> OutputError:
        if a is None or b is None or a.shape != b.shape:
            found, wanted = (
                "missing" if x is None else f"of shape {list(x.shape)}" for x in (b, a)
            )
            return OutputError(name, math.inf, ("shape",), f"'{name}' is {found}, and not {wanted}")
        a, b = self.unmasked(a, b)
        if counts := is_text(a) or is_text(b) or (a.dtype.kind in "biu" and not quantised):
            error, failures = self._of_integers(name, a, b)
        else:
            step, meaning = float(a.dtype.kind in "iu"), self._meanings.get(name, Meaning())
            error, failures = self._of_numbers(name, *float_pair(a, b), step, meaning)
        if self.limits.given:
            for each in measure(a, b, self.limits, counts=counts).failures(self.limits):
                failures.setdefault(each, f"'{name}' breaks the given limit on {each}")
        return OutputError(name, error, tuple(failures), next(iter(failures.values()), ""))

    def _of_integers(self, name: str, a: Array, b: Array) -> tuple[float, dict[str, str]]:
        count = int(np.sum(a.astype(str) != b.astype(str) if is_text(a) else a != b))
        share = count / max(a.size, 1)
        if not count or (self.limits.atol is not None and not is_text(a)):
            return share, {}
        detail = _off_in(name, count, a) if share >= self.differing else self._lost(name, a, b)
        return share, {"differing": detail} if detail else {}

    def _lost(self, name: str, a: Array, b: Array) -> str:
        """A sentence on a label that has lost most of its places, as a small object in a large map may."""
        labels, places, counts = np.unique(a.ravel(), return_inverse=True, return_counts=True)
        lost = np.bincount(places, (a != b).ravel()) * (counts >= _LEAST_OF_A_LABEL)
        if lost[at := np.argmax(lost / counts)] <= max(self.per_element, 0.5) * counts[at]:
            return ""
        return f"'{name}' has lost {lost[at]:,.0f} of the {counts[at]:,} places of the label {labels[at]}"

    @np.errstate(all="ignore")
    def _of_numbers(
        self, name: str, a: Array, b: Array, step: float, meaning: Meaning
    ) -> tuple[float, dict[str, str]]:
        """The error of floats, and of the labels or probabilities that they stand for."""
        error, failures = self._of_floats(name, a, b, step, meaning)
        if (whole := meaning.labels(a)).any():
            share, more = self._of_integers(name, a[whole], np.rint(b[whole]))
            error = max(error, share)
            failures |= {each: f"of its labels, {detail}" for each, detail in more.items()}
        if meaning.hides_logits(a):
            moved, by_rounding = _moved(a, b), _moved(a, a.astype(np.float16).astype(a.dtype))
            if moved > self.per_element + MARGIN * by_rounding:
                failures.setdefault(
                    "outliers", f"'{name}' moves {moved:.0%} of a row's probability"
                )
        if meaning.is_logarithm:
            _, more = self._of_floats(name, np.exp(a), np.exp(b), 0, Meaning())
            if detail := more.get("outliers"):
                failures.setdefault("outliers", f"{detail}, as probabilities")
        return error, failures

    @np.errstate(all="ignore")
    def _of_floats(
        self, name: str, a: Array, b: Array, step: float, meaning: Meaning
    ) -> tuple[float, dict[str, str]]:
        if odd := int(not_finite(a, b).sum()):
            how = f"{_off_in(name, odd, a)}, which are NaN or infinite on one side only"
            return math.inf, {"not_finite": how}
        # The squares of larger numbers would overflow.
        a, b = (
            np.where(np.isfinite(x), x.astype(np.float64), 0).clip(-1e150, 1e150) for x in (a, b)
        )
        apart, sizes = np.abs(b - a), np.abs(a)
        if not apart.any():
            return 0.0, {}
        error, worst = relative_error(norm(apart.ravel()), size := norm(a.ravel())), ""
        typical = np.full(a.shape, whole := size / math.sqrt(a.size))
        for part in parts_of(a, meaning.pieces):
            own, count = norm(a[part.members]), int(np.count_nonzero(part.members))
            # Scores far below 1 mean "nothing here", so their last digits do not matter.
            part_error = relative_error(norm(apart[part.members]), max(own, min(sizes.max(), 1)))
            if part.is_large and part_error > error:
                error, worst = part_error, part.name
            scale = max(own / math.sqrt(count), min(whole, 1))
            np.minimum(typical, scale, out=typical, where=part.members)
        if error < 1 and (lost := zeroed_piece(a, b, meaning.pieces)):
            error, worst = 1.0, lost
        typical, failures = np.maximum(typical, min(sizes.max(), self.unit)), {}
        if error and error >= self.max_error:
            failures["euclidean"] = f"'{name}'{worst} is {off_by(error)}"
        is_outlier = apart > np.maximum(self.per_element * (sizes + typical), max(step, 1e-30))
        if count := int(np.count_nonzero(is_outlier)):
            at = np.unravel_index(np.argmax(apart * is_outlier), a.shape)
            numbers = f"{b[at]:.4g} for {a[at]:.4g} at {list(map(int, at))}"
            failures["outliers"] = f"{_off_in(name, count, a)}, such as {numbers}"
        return error, failures

    @np.errstate(all="ignore")
    def unmasked(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Both with minus infinity where `a` has a mask, and `b` has that too, or float16's form of it.

        A mask is a huge negative constant of the model, or any number up to `MASK`.
        """
        if self.graph is None or {a.dtype.kind, b.dtype.kind} != {"f"}:
            return a, b
        if not np.fmin.reduce(a, None, initial=0) <= np.float32(-_LEAST_MASK):
            return a, b
        is_mask = a <= np.float32(MASK)
        for size in self._masks:
            is_mask |= np.abs(a + size) <= size / 100
        is_mask &= b <= _CLAMPED
        return np.where(is_mask, -np.inf, a), np.where(is_mask, -np.inf, b)

    @functools.cached_property
    def _masks(self) -> set[np.float32]:
        """The magnitudes of the huge constants. A model may negate one to make a mask."""
        graphs = graphs_in(self.graph) if self.graph is not None else []
        tensors = (stored(value) for graph in graphs for value in values_of(graph))
        arrays = (
            x.numpy() for x in tensors if x is not None and x.dtype in SINGLE_OR_HALF and x.size
        )
        sizes = {np.float32(abs(end(x))) for x in arrays for end in (np.min, np.max)}
        return {each for each in sizes if _LEAST_MASK <= each < -MASK}


def tolerance_of(
    inference: Inference | None,
    max_error: float | None = None,
    limits: Thresholds = NO_LIMITS,
    default: float = MAX_ERROR,
) -> Tolerance:
    """The tolerance for what the user has given. Without any limit, integers must be equal."""
    if not isinstance(limits, Thresholds):
        raise InputError(f"thresholds is {limits!r}, expected an ortops.Thresholds")
    if max_error is not None and not max_error > 0:
        raise InputError(f"max_error is {max_error}, expected a number above 0")
    given = limits.given.get("euclidean") if max_error is None else max_error
    limit = default if given is None else given
    per_element = (
        math.inf if limits.is_elementwise else max(_GROSS, 10 * given if given else 4 * limit)
    )
    return Tolerance(limit, per_element, differing=given or 0, limits=limits, inference=inference)


def _moved(a: Array, b: Array) -> float:
    """The largest total variation between the probabilities that two rows of logits give."""
    p, q = (np.exp(x - x.max(-1, keepdims=True)) for x in (a, b))
    apart = np.abs(p / p.sum(-1, keepdims=True) - q / q.sum(-1, keepdims=True))
    return float(apart.sum(-1).max() / 2)


def off_by(error: float) -> str:
    if math.isinf(error):
        return "not 0, as it should be"
    return f"off by {error:,.0%}" if error >= 0.9995 else f"off by {100 * error:.3g}%"


def _off_in(name: str, count: int, x: Array) -> str:
    return f"'{name}' is off in {count:,} of {x.size:,} elements"


def worst_of(samples: Iterable[Errors]) -> Errors:
    """For each output, its worst error: that of a sample that fails, and among those the largest."""
    worst: dict[str, OutputError] = {}
    for each in (error for errors in samples for error in errors):
        worst[each.name] = max(
            worst.get(each.name, each), each, key=lambda e: (bool(e.failures), e.error)
        )
    return list(worst.values())


def passes(errors: Errors) -> bool:
    return not any(each.failures for each in errors)


def largest(errors: Errors) -> float:
    return max((each.error for each in errors), default=0.0)
