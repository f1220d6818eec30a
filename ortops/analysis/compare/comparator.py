"""Makes the rows of a comparison: each recorded tensor against the reference's."""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ortops.analysis.accuracy.causes import count_nan
from ortops.analysis.accuracy.meaning import is_quantised
from ortops.analysis.accuracy.metrics import UNMEASURED, Distance, Metrics, is_text, measure
from ortops.analysis.accuracy.noise import excess, numbers_in
from ortops.analysis.accuracy.outputs import OutputError, Tolerance, off_by
from ortops.analysis.accuracy.parts import has_scores
from ortops.analysis.accuracy.profile import error_profile
from ortops.analysis.compare.local_error import Explanation, is_copy
from ortops.analysis.compare.reference import Reference, in_shape_of
from ortops.analysis.compare.result import Row
from ortops.analysis.compare.rule import Judgement, LocalRule
from ortops.cann.line.outputs import as_handed
from ortops.chip.dump.contents import DumpTensor, FileError, Key, ShapeError
from ortops.chip.dump.matching import INPUT
from ortops.definition import Array

_LOOKS, _THREADS = 20, 2
_WAITING_BYTES = 2**25
"""Of the reference's tensors that wait for a thread, unless each thread has only one."""
_SMALL_ERROR = 0.005
"""Below this, many right elements dwarf the wrong ones, so those are counted."""
_NO_FAULT = Explanation("right")


class Pair(NamedTuple):
    """One copy of a tensor, with what it is held against."""

    tensor: DumpTensor
    expected: Array
    found: Array | None
    """None if it has another shape."""
    judgement: Judgement = Judgement(_NO_FAULT, None, None)


@dataclass
class Entry:
    """A row, with what a diagnosis needs to know of it."""

    row: Row
    tensor: DumpTensor
    explanation: Explanation
    is_copy: bool
    """Whether the row is about a copy of the tensor, which itself passes."""
    is_reshaped: bool
    output: OutputError | None = None
    pair: Pair | None = None
    """Only kept for the first tensor that fails, and the first output."""
    own_detail: str = ""
    """By how much an unexplained tensor is wrong, as the end of a sentence."""


class Comparator(ThreadPoolExecutor):
    """Collects the rows.

    Other threads measure the tensors, while the caller's reads and reruns the next ones.
    """

    def __init__(self, reference: Reference, tolerance: Tolerance, rule: LocalRule | None) -> None:
        super().__init__(1 if rule else _THREADS)  # With reruns to make, the caller is the slower.
        self.entries: dict[Key, Entry] = {}
        self.left: list[str] = []
        self.skipped: dict[Key, str] = {}
        """Why a tensor has no row, where that is not for lack of a file."""
        self.reference, self.tolerance, self.rule = reference, tolerance, rule
        self._limits = tolerance.limits if rule else tolerance.limits.with_defaults()
        self._outputs = {key: name for name, key in reference.names.outputs.items()}
        self._pending = deque[tuple[Key, int, Future[Entry]]]()
        self._waiting_bytes = 0
        self._looks, self._held = 0, set[bool]()

    def add(self, key: Key, expected: Array, copies: Sequence[DumpTensor]) -> None:
        pairs = list[Pair]()
        for tensor in copies:
            try:
                pair = self._pair(key, expected, tensor, pairs[0] if pairs else None)
            except FileError as error:
                self.left.append(f"{tensor.file.name}: {error.cause}")
                self.skipped[key] = self.left[-1]
                continue
            if (own := pair.judgement.explanation).kind in ("unjudged", "length"):
                why = own.why or "rounding may have given it another shape"
                self.left.append(f"'{key[0]}' (output {key[1]}): {why}")
                if key not in self._outputs:
                    return
            pairs.append(pair)
        if pairs:
            work = self.submit(self._first_failing, key, pairs)
            self._pending.append((key, expected.nbytes, work))
            self._waiting_bytes += expected.nbytes
        while len(self._pending) > _THREADS and self._waiting_bytes > _WAITING_BYTES:
            self.collect(len(self._pending) - 1)

    def collect(self, spare: int = 0) -> None:
        """Wait for all rows but the latest few."""
        while len(self._pending) > spare:
            key, size, work = self._pending.popleft()
            self._waiting_bytes -= size
            self.entries[key] = entry = work.result()
            pair, entry.pair = entry.pair, None
            if pair and entry.row.failures:
                if (is_output := bool(entry.output and entry.output.failures)) not in self._held:
                    self._held.add(is_output)
                    entry.pair = pair
                self._add_look(entry, pair)

    def _add_look(self, entry: Entry, pair: Pair) -> None:
        a, b = pair.expected, pair.found
        if "unexplained" in entry.row.failures and pair.judgement.exact is not None:
            a, b = pair.judgement.exact, pair.judgement.found
        if b is not None and a.shape == b.shape and self._looks < _LOOKS:
            self._looks += 1
            entry.row = replace(entry.row, look=error_profile(*self.tolerance.unmasked(a, b)))

    def _pair(self, key: Key, expected: Array, tensor: DumpTensor, first: Pair | None) -> Pair:
        own = first and first.judgement.found
        like = expected if own is None or own.shape == expected.shape else own
        try:
            found, refusal = in_shape_of(tensor, like), None
        except ShapeError as error:
            if key[1] == INPUT and not error.is_other_tensor:  # Its readers get the given one.
                raise
            found, refusal = None, error
        judged = Judgement(_NO_FAULT, found, None)
        if self.rule and not first:
            judged = self.rule.judge(key, tensor, expected, found)
        elif self.rule and own is not None and found is not None and not is_copy(own, found):
            judged = Judgement(Explanation("unexplained"), found, own)
        is_other = judged.found is not None or judged.explanation.kind == "length"
        if refusal and not is_other and (first or not refusal.is_other_tensor):
            raise refusal
        if like is not expected or found is None:
            return Pair(tensor, expected, None, judged)
        return Pair(tensor, self._exact_if_it_passes(key, expected, found), found, judged)

    def _exact_if_it_passes(self, key: Key, expected: Array, found: Array) -> Array:
        """A chip may compute a 16-bit model's output more exactly than the model says, which is no fault."""
        if (name := self._outputs.get(key)) is None or not (self.rule and self.rule.has_halves):
            return expected
        error = partial(
            self.tolerance.error, name, b=found, quantised=self._is_quantised(key, expected)
        )
        if not error(expected).failures:
            return expected
        exact = self.rule.unrounded_outputs.get(name)
        return expected if exact is None or error(exact).failures else np.asarray(exact)

    def _first_failing(self, key: Key, pairs: list[Pair]) -> Entry:
        """The entry of the first copy that fails, or else of the first."""
        entries = [self._entry(key, pair, is_copy=pair is not pairs[0]) for pair in pairs]
        return next((each for each in entries if each.row.failures), entries[0])

    def _entry(self, key: Key, pair: Pair, *, is_copy: bool) -> Entry:
        explanation, own, exact = pair.judgement
        local = None if own is None or exact is None or own.shape != exact.shape else (exact, own)
        whole = None if pair.found is None else (pair.expected, pair.found)
        shown = local if self.rule and self.rule.isolate and local else whole
        metrics = self._measured(key, *shown) if shown else UNMEASURED
        failures = list(metrics.failures(self._limits)) if shown else []
        if not shown and (self._limits.given or explanation.kind == "unexplained"):
            failures.append("shape")
        is_certain = any(not each.pattern.by_values for each in explanation.misreadings)
        if explanation.kind in ("unexplained", "random") or (
            explanation.kind == "misread" and is_certain
        ):
            failures.insert(0, explanation.kind)
        output = self._output(key, pair) if key in self._outputs else None
        if whole and not (output or self.reference.knows_outputs) and has_scores(whole[0]):
            failures += self.tolerance.error(key[0], *whole).failures
        row = Row(
            key[0],
            self.reference.operators[key],
            max(key[1], 0),
            metrics,
            tuple(dict.fromkeys([*failures, *(output.failures if output else ())])),
            file=pair.tensor.file.name,
        )
        entry = Entry(row, pair.tensor, explanation, is_copy, pair.found is None, output, pair)
        if local and not is_text(local[0]):
            entry.row = replace(row, own_error=Distance().add(*self.tolerance.unmasked(*local)))
        if explanation.kind == "unexplained" and exact is not None:
            entry.own_detail = self._amount(key, exact, pair.tensor.array if own is None else own)
        return entry

    def _measured(self, key: Key, expected: Array, found: Array) -> Metrics:
        counts = expected.dtype.kind in "biu" and not self._is_quantised(key, expected)
        return measure(*self.tolerance.unmasked(expected, found), self._limits, counts=counts)

    def _amount(self, key: Key, exact: Array, found: Array) -> str:
        if exact.shape != found.shape:
            return f", with shape {list(found.shape)} for {list(exact.shape)}"
        own = self.tolerance.error("", exact, found, quantised=self._is_quantised(key, exact))
        if exact.dtype.kind == "f" and _SMALL_ERROR <= own.error < math.inf:
            return f", {off_by(own.error).removeprefix('off ')}"
        numbers = numbers_in(exact, quantised=self._is_quantised(key, exact))
        counted = excess(*self.tolerance.unmasked(exact, found), numbers)
        return f", in {counted.above + counted.unlike:,} of its elements"

    def _is_quantised(self, key: Key, x: Array) -> bool:
        if self.rule:
            return is_quantised(self.rule.executor.inference, self.rule.values[key], x)
        return "Quant" in self.reference.operators[key]

    def _output(self, key: Key, pair: Pair) -> OutputError:
        name, found = self._outputs[key], pair.found
        if found is None:
            found = pair.tensor.array if pair.judgement.found is None else pair.judgement.found
        error = self.tolerance.error(
            name, pair.expected, found, quantised=self._is_quantised(key, pair.expected)
        )
        if (wanted := self.reference.output_types.get(name)) is not None:
            lost = self.tolerance.error(name, pair.expected, as_handed(pair.expected, wanted))
            if lost.failures:
                detail = f"with --output_type, {lost.detail}"
                return OutputError(name, lost.error, ("output_type",), detail)
        if self.rule and (weight := self.rule.spoilt_by.get(key)):
            return OutputError(name, math.inf, ("not_finite",), str(weight))
        if self.rule and count_nan(pair.expected) == pair.expected.size > 0:
            return OutputError(
                name, math.inf, ("not_finite",), f"'{name}' is all NaN in the reference"
            )
        return error
