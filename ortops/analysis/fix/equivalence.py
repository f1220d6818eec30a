"""Whether a rewritten model gives the results of its original."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from ortops.analysis.accuracy.causes import count_nan
from ortops.analysis.accuracy.metrics import measure
from ortops.analysis.accuracy.outputs import Tolerance, largest, tolerance_of
from ortops.analysis.fix.anchored import AnchoredRuns, Deviation
from ortops.analysis.samples import Feeds
from ortops.analysis.summaries import tensors
from ortops.cann.anchors import kept_quantisers, record_of
from ortops.cann.options import InputSizes, Options
from ortops.definition.nesting import all_nodes
from ortops.errors import InputError, InternalError, is_runtime_error, suggestion
from ortops.model.graph import downstream, is_random, label, settings_of
from ortops.model.io.save import to_proto
from ortops.model.ort_probe import quiet_options
from ortops.model.tensors import external_tensors, holds_float16
from ortops.model.window import WindowAttributes
from ortops.runtime.exact_products import make_products_exact
from ortops.runtime.feeds import Draw, Input, completed, declared_inputs
from ortops.runtime.options import share_external_data
from ortops.runtime.session import InferenceSession, reference_session
from ortops.runtime.simulation import Rounder, Unrounded
from ortops.runtime.stepping.executor import pin_seeds
from ortops.shapes.inference import Inference

T = TypeVar("T")

# These are tried until the model runs. An integer may be an index, but also a divisor.
_DRAWS = [
    Draw(extents, integers)
    for integers in ((0, 1), (-7, -2, 3, 5), (1,))
    for extents in ((2, 8), (1, 64), (1, 224), (1, 1))
]
_POOLS = ("AveragePool", "LpPool", "MaxPool")
_MOST_NAMES = 8
_RTOL, _RTOL_OF_HALVES = 1e-3, 2e-2


@dataclass(frozen=True)
class Equivalence:
    """What the comparison runs covered, and what they found."""

    runs: int = 0
    outputs: int = 0
    """How many were compared by their values."""
    random: int = 0
    """How many more depend on draws that have changed, and were compared by their types alone."""
    blank: int = 0
    """How many of the compared ones were empty or all NaN in every run, and so prove nothing."""
    max_error: float = 0.0
    not_compared: str = ""
    """Why nothing was, if so."""
    unheld_error: float | None = None
    """The outputs' relative error in plain runs, if the comparison has set rounding aside."""


def require_equivalence(
    original: ir.Model, fixed: ir.Model, options: Options, given: Feeds, seed: int
) -> Equivalence:
    """Run both models, and raise if they differ. Inputs that are not given are drawn. This changes `original`."""
    redrawn, inputs = _behind_other_draws(original, fixed), declared_inputs(fixed)
    if name := next((each for each in given if each not in inputs), None):
        raise InputError(f"the model has no input '{name}'{suggestion(name, inputs)}")
    anchors, kept = record_of(fixed).anchors, kept_quantisers(original, fixed)
    draws = any(map(is_random, all_nodes(original.graph)))
    spare = original.clone() if anchors or kept or draws or holds_float16(original) else None
    session = _attempt(_session, original)
    if isinstance(session, InputError):
        return Equivalence(not_compared=f"the original does not open here: {session}")
    gears = options.gears or options.ends[-1:]
    runs, first_run = [], functools.partial(_first_run, session, inputs, _draws_for(original))
    for sizes in gears if gears and not given else [{}]:
        run = _attempt(first_run, sizes, given, seed)
        if isinstance(run, InputError):
            if given:
                raise InputError(f"the original does not run on the given inputs: {run}")
            cause = f"the original does not run on drawn inputs, so give some: {run}"
            return Equivalence(not_compared=cause)
        runs.append(run)
    if given:  # They are of one gear. The model need not take drawn inputs.
        drawn = (
            _attempt(first_run, sizes, {}, seed)
            for sizes in options.gears
            if not has_sizes(given, sizes)
        )
        runs += [run for run in drawn if not isinstance(run, InputError)]
    del session, first_run  # Two sessions would hold the weights twice.
    fed, expected = [feeds for feeds, _ in runs], [outputs for _, outputs in runs]
    del runs
    # A draw of inputs that was refused may have used up random numbers.
    if spare is not None and draws and not anchors:
        expected = _runs(spare.clone(), fed)
    results = _attempt(_runs, fixed.clone(), fed)
    if isinstance(results, InputError):
        raise _different(f"it does not run: {results}")
    names, unheld = [value.name or "" for value in fixed.graph.outputs], None
    difference = functools.partial(_difference, names, redrawn)

    def drift() -> float:
        return max(_unheld(names, *each, redrawn) for each in zip(expected, results, strict=True))

    try:
        if spare is not None and (anchors or (kept and not _are_equal(expected, results))):
            unheld = drift()
            pairs = list(map(AnchoredRuns(spare, fixed.clone(), anchors + kept).outputs, fed))
            max_error = difference([old for old, _ in pairs], [new for _, new in pairs], _RTOL)
        else:
            try:
                max_error = difference(expected, results, _RTOL)
            except Deviation:
                # A rewrite moves the places at which ONNX Runtime rounds float16, and a deep model
                # amplifies that. A larger drift is an overflow, which a later node hides.
                unrounded = spare and _without_float16(spare, fixed.clone(), fed)
                if not unrounded or (unheld := drift()) > _RTOL_OF_HALVES:
                    raise
                max_error = difference(*unrounded, _RTOL_OF_HALVES)
    except Deviation as deviation:
        fix = "fix --fast --no-compare" if options.fast else "fix --no-compare"
        ways_out = f"if rounding can explain that, give other inputs with --input, or use `{fix}`"
        raise _different(f"{deviation}; {ways_out}") from None
    outputs = zip(names, *expected, strict=True)
    blank = sum(all(map(_is_blank, each)) for name, *each in outputs if name not in redrawn)
    return Equivalence(
        len(fed), len(names) - len(redrawn), len(redrawn), blank, max_error, unheld_error=unheld
    )


def has_sizes(feeds: Feeds, sizes: InputSizes) -> bool:
    return all(np.shape(x) == tuple(sizes[name]) for name, x in feeds.items() if name in sizes)


def _without_float16(
    original: ir.Model, fixed: ir.Model, fed: Sequence[Feeds]
) -> tuple[list[list[Any]], list[list[Any]]] | None:
    """The results of both in float32. None if that fails, or if only weights are stored in float16."""
    reads = (x for node in all_nodes(original.graph) if node.op_type != "Cast" for x in node.inputs)
    if ir.DataType.FLOAT16 in map(Inference(original).dtype, reads):
        with suppress(InputError):
            return _runs(original, fed, Unrounded()), _runs(fixed, fed, Unrounded())
    return None


def _are_equal(old: list[list[Any]], new: list[list[Any]]) -> bool:
    a, b = ([y for _, y in tensors({"": runs})] for runs in (old, new))
    return len(a) == len(b) and all(map(np.array_equal, a, b))


def _unheld(names: list[str], old: list[Any], new: list[Any], redrawn: set[str]) -> float:
    a, b = (
        dict(tensors({k: y for k, y in zip(names, x, strict=True) if k not in redrawn}))
        for x in (old, new)
    )
    for name in a.keys() & b.keys():
        if count_nan(b[name]) and not count_nan(a[name]):
            raise _different(f"output '{name}' holds NaN")
    return largest(tolerance_of(None).errors(a, b))


def _is_blank(output: Any) -> bool:
    arrays = (array for _, array in tensors({"": output}))
    return all((array != array).all() for array in arrays)


def _attempt(work: Callable[..., T], *arguments: object) -> T | InputError:
    try:
        return work(*arguments)
    except InternalError:  # It may be one of ONNX Runtime's errors too.
        raise
    except Exception as error:
        if isinstance(error, InputError | ValueError) or is_runtime_error(error):
            return InputError(str(error).strip()[:500])
        raise


def _different(how: str) -> InputError:
    return InputError(f"the mended model differs from the original, so nothing is written: {how}")


def _session(model: ir.Model, precision: Rounder | None = None) -> InferenceSession:
    """A session without graph optimisations, which change numbers, and with a seed on each random node."""
    pin_seeds(model)
    make_products_exact(model)
    options = quiet_options(threads=0)
    share_external_data(external_tensors(model), options)
    proto = to_proto(model, self_contained=False, for_session=True)
    return reference_session(model)(proto, options, precision=precision)


def _runs(
    model: ir.Model, feeds: Sequence[Feeds], precision: Rounder | None = None
) -> list[list[Any]]:
    session = _session(model, precision)
    return [session.run(None, each) for each in feeds]


def _draws_for(model: ir.Model) -> list[Draw]:
    """Sizes below a pool's window come last. ONNX Runtime takes some, which the standard does not."""
    pools = (node for node in all_nodes(model.graph) if node.op_type in _POOLS and not node.domain)
    settings = map(settings_of, pools)
    windows = (WindowAttributes(each.get, each.get("kernel_shape", ())) for each in settings)
    span = max((span for each in windows for span in each.spans), default=1)
    return sorted(_DRAWS, key=lambda draw: draw.extents[1] < span)


def _first_run(
    session: InferenceSession,
    inputs: dict[str, Input],
    draws: list[Draw],
    sizes: InputSizes,
    given: Feeds,
    seed: int,
) -> tuple[Feeds, list[Any]]:
    """The feeds and the results of the first draw that the model takes."""
    sized = {
        name: each._replace(shape=list(sizes[name])) if name in sizes else each
        for name, each in inputs.items()
    }
    tried: dict[object, InputError] = {}
    for draw in itertools.chain(draws[:1], _draws_with_a_sum(sized), draws[1:]):
        feeds = _attempt(completed, sized, given, seed, draw)
        if isinstance(feeds, InputError):
            tried[draw] = feeds
            continue
        integers = any(each.dtype.kind in "iu" for n, each in feeds.items() if n not in given)
        if (kind := (*map(np.shape, feeds.values()), integers and draw.integers)) not in tried:
            if not isinstance(results := _attempt(session.run, None, feeds), InputError):
                return feeds, results
            tried[kind] = results
    raise next(iter(tried.values()))


def _draws_with_a_sum(inputs: dict[str, Input]) -> Iterator[Draw]:
    """Draws in which one named axis is as long as two others together, as a mask over the past and the new tokens."""
    axes = (
        dim for each in inputs.values() for dim in (each.shape or ())[1:] if isinstance(dim, str)
    )
    names, usual = list(dict.fromkeys(axes)), _DRAWS[0]
    for name in names if 3 <= len(names) <= _MOST_NAMES else ():
        yield usual._replace(named=((name, 2 * usual.extents[1]),))


def _behind_other_draws(original: ir.Model, fixed: ir.Model) -> set[str]:
    """The outputs that depend on a random node that was rewritten."""

    def form(node: ir.Node) -> object:
        settings = {name: repr(each.value) for name, each in node.attributes.items()}
        return label(node), node.op_type, frozenset(settings.items())

    before = {form(node) for node in all_nodes(original.graph) if is_random(node)}

    def draws_anew(node: ir.Node) -> bool:
        return any(is_random(each) and form(each) not in before for each in all_nodes([node]))

    behind = downstream(
        fixed.graph, (y for n in filter(draws_anew, fixed.graph) for y in n.outputs)
    )
    return {value.name or "" for value in fixed.graph.outputs if value in behind}


def _difference(
    names: list[str],
    redrawn: set[str],
    expected: list[list[Any]],
    results: list[list[Any]],
    rtol: float,
) -> float:
    """The largest of any element. It raises if that is too large."""
    errors = (
        error
        for before, after in zip(expected, results, strict=True)
        for name, old, new in zip(names, before, after, strict=True)
        for error in _errors(name, old, new, rtol, by_value=name not in redrawn)
    )
    return max(errors, default=0.0)


def _errors(name: str, old: Any, new: Any, rtol: float, *, by_value: bool) -> Iterator[float]:
    before, after = dict(tensors({name: old})), dict(tensors({name: new}))
    if by_value and before.keys() != after.keys():
        raise _different(f"output '{name}' has {len(after)} tensors, not {len(before)}")
    for part in before.keys() & after.keys():
        a, b = before[part], after[part]
        if a.dtype != b.dtype or (by_value and a.shape != b.shape):
            forms = f"{b.dtype}{list(b.shape)}, not {a.dtype}{list(a.shape)}"
            raise _different(f"output '{part}' is {forms}")
        if not by_value:
            continue
        tolerance = Tolerance(math.inf, rtol if a.itemsize > 2 else _RTOL_OF_HALVES, unit=0)
        if (error := tolerance.error(part, a, b)).failures:
            is_rounding = "not_finite" not in error.failures
            raise (Deviation if is_rounding else _different)(f"output {error.detail}")
        yield measure(a, b).max_error
