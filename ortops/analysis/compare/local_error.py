"""Whether each node of a dump is right for its own inputs, and what explains it if it is not."""

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
from onnx_ir import DataType

from ortops.analysis.accuracy.meaning import is_quantised
from ortops.analysis.accuracy.metrics import LARGEST, as_floats
from ortops.analysis.accuracy.noise import (
    MARGIN,
    NO_EXCESS,
    Excess,
    Numbers,
    excess,
    is_explained,
    is_within_floor,
    numbers_in,
)
from ortops.analysis.compare.as_compiled import AsCompiled, Misread
from ortops.analysis.compare.recorded import Recorded
from ortops.analysis.compare.reference import in_shape_of
from ortops.analysis.compare.reruns import INFINITE, SATURATING, Narrowing, Rerunner, is_narrow
from ortops.analysis.compare.ties import TIES, picks_the_same
from ortops.analysis.tensor_keys import draws, key_of
from ortops.cann.kernels.matching import operand
from ortops.cann.target import RuleMatch
from ortops.chip.dump.contents import DumpTensor, FileError, ShapeError
from ortops.definition import Array
from ortops.errors import InputError
from ortops.runtime.rounding import Format, with_misreadings
from ortops.runtime.simulation import UNROUNDED, Roundings

Kind = Literal[
    "right", "rounding", "length", "overflow", "misread", "random", "unexplained", "unjudged"
]
"""A tensor is `right` within the floor. With `length`, rounding can give it another shape."""

_DRAWS, _DRAWS_IF_SMALL, _SMALL = 3, 8, 1000


class Hypothesis(NamedTuple):
    """One way in which the chip may have computed a group."""

    rerunner: Rerunner
    roundings: Roundings = UNROUNDED
    overflow: Format | None = None


class Explanation(NamedTuple):
    """What accounts for a tensor's error, if anything does."""

    kind: Kind
    nodes: tuple[str, ...] = ()
    """Those of the group that are not constant."""
    sources: tuple[str, ...] = ()
    hypothesis: Hypothesis | None = None
    misreadings: tuple[RuleMatch, ...] = ()
    """Those that give the chip's numbers, the decisive one first. If unexplained, any that may apply."""
    why: str = ""
    """The node that draws, the reason why it is unjudged, or `TIES`."""


class Case:
    """One tensor of the dump, with the reruns that may explain it."""

    def __init__(
        self,
        name: str,
        tensor: DumpTensor,
        recorded: Recorded,
        compiled: Callable[[], AsCompiled | None],
        known: Array | None,
    ) -> None:
        """`known` is the tensor, if it has been read."""
        self._name, self._tensor, self._recorded = name, tensor, recorded
        self._compiled, self._plain = compiled, Hypothesis(recorded.rerunner)
        self._group = recorded.rerunner.group(name, recorded)
        self._read = {} if known is None else {known.shape: known}
        self._ran: list[str] = []
        self._is_spoilt, self._sizes = False, set[int]()
        self.found: Array | None = None
        """The chip's tensor, in the shape of the rerun that fits it."""

    @functools.cached_property
    def exact(self) -> Array:
        """The result of the group for the chip's inputs."""
        recorded, result = self._recorded, np.zeros(0)
        for value, array in recorded.rerunner.steps(self._group, recorded.read):
            if value in recorded.varying or value is self._group.result:
                self._ran.append(key_of(value)[0])
            result = np.asarray(array) if value is self._group.result else result
        return result

    def explained(self) -> Explanation:
        try:
            self.found = self._in_shape(self.exact)
        except InputError as refusal:
            if isinstance(refusal, FileError):
                raise
            return Explanation("unjudged", why=f"it refuses the other dump's values: {refusal}")
        names = self._recorded.rerunner.names
        base = Explanation(
            "right", tuple(dict.fromkeys(self._ran)), tuple(names[x] for x in self._group.sources)
        )
        if self.found is not None and is_within_floor(self.exact, self.found, self._numbers):
            return base
        drawing = (key_of(y)[0] for x in self._group.nodes if draws(x) for y in x.outputs[:1])
        if name := next((each for each in drawing if each in base.nodes), None):
            return base._replace(kind="random", why=name)
        self._is_spoilt = self._recorded.is_spoilt(base.sources)
        if not self._is_in_float32 and self._fits(self._plain):
            return base._replace(kind="rounding")
        for hypothesis in self._overflows(self._plain):
            if self._fits(hypothesis):
                return base._replace(kind="overflow", hypothesis=hypothesis)
        found = self._as_compiled(base)
        if found.kind == "unexplained" and self._picks_among_ties():
            return base._replace(kind="rounding", why=TIES)
        is_open = found.kind == "unexplained" and self.found is None and self._may_have_its_size
        return base._replace(kind="length") if is_open else found

    def _picks_among_ties(self) -> bool:
        node, sources = self._group.result.producer(), self._group.sources
        if node is None or self.found is None or not node.inputs or node.inputs[0] not in sources:
            return False
        name = self._recorded.rerunner.names[operand(node)]
        return picks_the_same(node, self._recorded.read(name), self.found, self.exact)

    def _as_compiled(self, base: Explanation) -> Explanation:
        if (compiled := self._compiled()) is None or self._name not in compiled.rerunner.values:
            return base._replace(kind="unexplained")
        group = compiled.rerunner.group(self._name, self._recorded)
        chip = Hypothesis(compiled.rerunner, compiled.roundings)
        other = chip._replace(roundings=compiled.other_overflow(group))
        rounded, otherwise = self._result(chip), self._result(other)
        if (
            rounded is not None
            and otherwise is not None
            and rounded.tobytes() == otherwise.tobytes()
        ):
            if not self._is_in_float32 and (self._fits(self._plain, rounded) or self._fits(chip)):
                return base._replace(kind="rounding")
        elif self._may_overflow and (fitting := next(filter(self._fits, (chip, other)), None)):
            return base._replace(kind="overflow", hypothesis=fitting)
        if steps := compiled.stepwise(group):
            results = (self._result(chip._replace(roundings=steps), x) for x in range(_DRAWS))
            if (drawn := [x for x in results if x is not None]) and self._fits(self._plain, *drawn):
                return base._replace(kind="rounding")
        for misread in (choices := list(compiled.misreadings(group))):
            alone = chip._replace(roundings=with_misreadings({}, misread.instead))
            whole = chip._replace(roundings=with_misreadings(chip.roundings, misread.instead))
            # A misreading that changes nothing here proves nothing.
            tried = [alone, *self._overflows(alone)] if self._differ(self.exact, alone) else []
            if any(map(self._fits, tried)) or (self._differ(rounded, whole) and self._fits(whole)):
                matches = self._decisive_first(misread, choices, chip)
                return base._replace(kind="misread", hypothesis=alone, misreadings=matches)
        return base._replace(kind="unexplained", misreadings=tuple(compiled.suspected(group)))

    def _differ(self, result: Array | None, hypothesis: Hypothesis) -> bool:
        return self._distance(result, hypothesis) != NO_EXCESS

    def _distance(self, result: Array | None, hypothesis: Hypothesis) -> Excess:
        other = self._result(hypothesis)
        if result is None or other is None or result.shape != other.shape:
            return Excess(np.inf)
        return self._excess(result, other)

    def _decisive_first(
        self, misread: Misread, choices: list[Misread], chip: Hypothesis
    ) -> tuple[RuleMatch, ...]:
        """The matches, by how far each rule alone moves the result."""
        effects = dict[object, tuple[int, float]]()
        for each in choices:
            alone = chip._replace(roundings=with_misreadings({}, each.instead))
            far = self._distance(self.exact, alone)
            effects.setdefault(each.matches[0].pattern, (far.unlike, far.norm))
        return tuple(sorted(misread.matches, key=lambda x: effects[x.pattern], reverse=True))

    @functools.cached_property
    def _is_in_float32(self) -> bool:
        """Whether it is one sum with more digits than 16 bits have. Such a kernel has one type for all its tensors."""
        node, found = self._group.result.producer(), self.found
        is_sum = node is not None and node.op_type in ("Add", "Sub") and len(self._ran) == 1
        return is_sum and found is not None and found.dtype == np.float32 and not is_narrow(found)

    @property
    def _may_overflow(self) -> bool:
        """Whether an overflow may explain the tensor. Not in a dump that shows no sign of float16."""
        found, recorded = self.found, self._recorded
        if recorded.is_narrow or found is None or self._numbers != "floats":
            return True
        return is_narrow(found) and (bool(found.any()) or not recorded.is_wide)

    @functools.cached_property
    def _in_bfloat16(self) -> bool:
        """A dump of ours holds that type as float32, so its digits must tell."""
        found = np.zeros(0) if self.found is None else self.found.ravel()[:_SMALL]
        has_its_digits = (
            found.dtype == np.float32
            and is_narrow(found, DataType.BFLOAT16)
            and np.unique(found).size > _DRAWS_IF_SMALL
        )
        return self._recorded.in_bfloat16 or self._tensor.dtype == "bfloat16" or has_its_digits

    def _overflows(self, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
        if self._may_overflow:
            yield from (hypothesis._replace(overflow=each) for each in (SATURATING, INFINITE))

    def _fits(self, hypothesis: Hypothesis, *rounded: Array) -> bool:
        """Whether the chip's tensor is as near to the hypothesis as its rounded forms are."""
        centre = self._result(hypothesis)
        if centre is None or (found := self._in_shape(centre)) is None:
            others = (*rounded, *self._draws(hypothesis)) if hypothesis is self._plain else ()
            self._sizes.update(each.size for each in others)
            return False
        given, draws = found, iter(rounded or self._draws(hypothesis))
        if hypothesis.overflow and self._numbers == "floats" and is_narrow(found):
            limited = functools.partial(_in_float16, hypothesis.overflow)
            centre, given, draws = limited(centre), _clamped(found), map(limited, draws)
        if (
            self._is_spoilt and self._numbers == "floats"
        ):  # Kernels differ in what they make of a NaN.
            given = np.where(np.isfinite(centre) & np.isfinite(given), given, centre)
        if fits := is_explained(centre, given, draws, self._numbers):
            self.found = found
        return fits

    @property
    def _may_have_its_size(self) -> bool:
        """Whether the chip's tensor is about as much longer or shorter as rounding makes it."""
        reach = MARGIN * max((abs(size - self.exact.size) for size in self._sizes), default=0)
        size, width = self._tensor.array.size, self.exact.itemsize
        sizes = (size / width, 2 * size / width) if self._tensor.is_plain_bytes else (size,)
        return reach > 0 and any(abs(each - self.exact.size) <= reach for each in sizes)

    def _draws(self, hypothesis: Hypothesis) -> Iterator[Array]:
        """Results with all tensors rounded. One draw says little about a few numbers, or about indices."""
        is_small = self.exact.size < _SMALL or self._numbers == "indices" or self.found is None
        results = (
            self._result(hypothesis, x) for x in range(_DRAWS_IF_SMALL if is_small else _DRAWS)
        )
        return (each for each in results if each is not None)

    def _result(self, hypothesis: Hypothesis, draw: int | None = None) -> Array | None:
        """The group's result under a hypothesis. None if a node refuses its inputs then."""
        if hypothesis is self._plain and draw is None:
            return self.exact
        rerunner, recorded = hypothesis.rerunner, self._recorded
        group = (
            self._group if rerunner is recorded.rerunner else rerunner.group(self._name, recorded)
        )
        narrowing = Narrowing(
            hypothesis.overflow, draw, DataType.BFLOAT16 if self._in_bfloat16 else DataType.FLOAT16
        )
        with suppress(InputError):
            return rerunner.run(group, recorded.read, hypothesis.roundings, narrowing)
        return None

    def _in_shape(self, like: Array) -> Array | None:
        """The chip's tensor, or None if it has another shape. It raises if its layout is unknown."""
        if like.shape not in self._read:
            try:
                self._read[like.shape] = in_shape_of(self._tensor, like)
            except ShapeError as error:
                if like is self.exact and not (
                    error.is_other_tensor or self._tensor.kind == "result"
                ):
                    raise
        return self._read.get(like.shape)

    @functools.cached_property
    def _numbers(self) -> Numbers:
        inference = self._recorded.rerunner.executor.inference
        return numbers_in(
            self.exact, quantised=is_quantised(inference, self._group.result, self.exact)
        )

    def _excess(self, reference: Array, other: Array) -> Excess:
        return excess(reference, other, self._numbers)


def is_copy(original: Array, copy: Array) -> bool:
    """Whether a tensor is another one, stored in any type."""
    numbers = numbers_in(original, quantised=False)
    if numbers == "floats" and is_narrow(copy):
        original, copy = _clamped(original), _clamped(copy)
    return is_within_floor(original, copy, numbers)


def _in_float16(overflow: Format, x: Array) -> Array:
    return _clamped(Narrowing(overflow).of(x))


def _clamped(x: Array) -> Array:
    """The numbers within float16's range.

    Chips differ in whether an overflow gives infinity, and so do constants and results.
    """
    return np.asarray(as_floats(x).clip(-LARGEST, LARGEST))
