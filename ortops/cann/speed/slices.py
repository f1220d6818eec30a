"""The rules on assigning to a slice, and on slicing a cache."""

import functools
import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortops.cann.kernels.matching import NoMatch, maker_of, need, only_reader, operand
from ortops.cann.speed.rule import BEV, QWEN, Candidate, Respell, slow_rule
from ortops.definition import Builder, Dim, Value, known
from ortops.definition.dims import INT64_MAX
from ortops.rewrite.patterns import Diagnostic, Rewrite, Unfixable

_RESHAPING = ("Cast", "Identity", "Reshape", "Unsqueeze")
_EMPTY_PIECE = Unfixable(
    "a piece of the Concat may be empty at one of the sizes, which ATC refuses"
)


class _Run(NamedTuple):
    """The consecutive places of one axis that are written."""

    start: int | ir.Value
    """As a Slice takes it."""
    length: Dim
    reaches_end: bool = False


@slow_rule(
    "slice-assignment",
    "ScatterND",
    fix="slices what stays, and joins it with the new part",
    source=BEV,
    measured="each took 50 ms for 192,000 positions (310P)",
    weight=200,
)
def _assignment(at: Candidate) -> Diagnostic | None:
    """Its indices follow from constants and shapes, as where PyTorch assigns to a slice."""
    if at.node.inputs[1] in at.context.dynamic.varying or at.n["reduction"] not in (None, "none"):
        return None
    if 0 in (at.context.inference.shape(operand(at.node, 2)) or ()):
        unchanged = Respell(at.context, at.node, [operand(at.node)], lambda _, x: x)
        return Diagnostic("it assigns to a slice that is always empty", unchanged)
    fix: Rewrite = Unfixable("it writes no single block; build the result with Concat or Where")
    for reading in (_runs_in_the_graph, _runs_in_a_constant):
        with suppress(NoMatch):
            fix = _as_concat(at, reading(at))
            break
    return Diagnostic("it assigns to a slice, position by position", fix)


def _indices(at: Candidate) -> ir.Value:
    """A ScatterND's indices, as they were before `fix` added the extents to the negative ones."""
    with suppress(NoMatch):
        total = maker_of(at.node.inputs[1], "Add")
        added = maker_of(total.inputs[1], "Mul")
        test = maker_of(maker_of(added.inputs[0], "Cast").inputs[0], "Less")
        need(test.inputs[0] is total.inputs[0] and at.number(test.inputs[1]) == 0)
        extents = tuple(at.tensor(added.inputs[1]).values or ())
        need(at.shape(total.inputs[0])[-1:] == at.shape(added.inputs[1]) == (len(extents),))
        need(extents == at.shape(at.node.inputs[0])[: len(extents)])
        return operand(total)
    return operand(at.node, 1)


def _runs_in_a_constant(at: Candidate) -> list[_Run]:
    indices, shape = at.array(_indices(at)), at.shape(at.node.inputs[0])
    need(indices.size)
    rows = indices.reshape(-1, indices.shape[-1])
    starts, lengths = rows[0], rows[-1] - rows[0] + 1
    need((lengths > 0).all() and lengths.prod(dtype=float) == len(rows))
    need((np.indices(lengths).reshape(len(lengths), -1).T + starts == rows).all())
    runs = []
    for start, length, extent in zip(starts.tolist(), lengths.tolist(), shape, strict=False):
        need(start >= 0 or start + length <= 0)
        runs.append(_Run(start, length, start + length in (0, extent)))
    return runs


def _runs_in_the_graph(at: Candidate) -> list[_Run]:
    """The block that computed indices write.

    Each column of the indices counts along one axis of the grid, and they come in the axes' order.
    """
    indices, shape = _indices(at), at.shape(at.node.inputs[0])
    *grid, depth = at.shape(indices)
    columns = [indices] if depth == 1 else list(maker_of(indices, "Concat").inputs)
    need(len(columns) == depth and all(at.shape(x) == (*grid, 1) for x in columns))
    axes, runs = [], []
    for column, extent in zip(columns, shape, strict=False):
        vector, axis = _vector_of(at, column, grid)
        axes += [] if axis is None else [axis]
        runs.append(_run_of(at, vector, extent))
    need(axes == [axis for axis, extent in enumerate(grid) if extent != 1])
    return runs


def _without_reshaping(at: Candidate, value: ir.Value | None) -> ir.Value:
    assert value is not None
    while (node := value.producer()) and node.op_type in _RESHAPING and not node.domain:
        need(at.tensor(node.inputs[0]).dtype.is_integer())
        value = operand(node)
    return value


def _vector_of(
    at: Candidate, column: ir.Value | None, grid: list[Dim]
) -> tuple[ir.Value, int | None]:
    """The numbers that a column repeats, and the axis of the grid along which they lie."""
    source, shape = _without_reshaping(at, column), tuple(grid)
    if (node := source.producer()) and node.op_type == "Expand":
        need(at.shape(source) == shape)
        own = at.shape(node.inputs[0])
        source = _without_reshaping(at, node.inputs[0])
        shape = (*[1] * (len(grid) - len(own)), *own)
    axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    need(len(axes) <= 1 and all(shape[axis] == grid[axis] for axis in axes))
    return source, next(iter(axes), None)


def _run_of(at: Candidate, vector: ir.Value, extent: Dim) -> _Run:
    length = at.tensor(vector).size
    if vector in at.constants:
        places = at.array(vector).ravel()
        need(places.size and (places[0] >= 0 or places[-1] < 0) and (np.diff(places) == 1).all())
        return _Run(int(places[0]), length, places[-1] + 1 in (0, extent))
    node = maker_of(vector, "Range", "Slice")
    if node.op_type == "Range":
        need(at.number(node.inputs[2]) == 1 and (start := int(at.number(node.inputs[0]))) >= 0)
        return _Run(start, length, start + length == extent)
    need(len(at.shape(vector)) == 1 and all(at.number(x) == 1 for x in node.inputs[4:] if x))
    need(_run_of(at, operand(node), extent) == (0, extent, True))
    first, end = operand(node, 1), at.constants.of(operand(node, 2))
    given = int(at.array(first).item()) if first in at.constants else first
    return _Run(given, length, end is not None and end.item() >= 2**31 - 1)


def _as_concat(at: Candidate, runs: list[_Run]) -> Rewrite:
    node, data, updates = at.node, operand(at.node), operand(at.node, 2)
    grid, lengths = at.shape(node.inputs[1])[:-1], tuple(each.length for each in runs)
    need(all(known(n) or n in grid for n in lengths))
    axes = list(range(len(at.shape(data))))
    # PyTorch's newer exporter turns the sliced axis to the front, and back.
    with suppress(NoMatch):
        turns = [maker_of(x, "Transpose") for x in (data, updates)]
        back = only_reader(node, "Transpose")
        order, other, inverse = (list(x.attributes.get_ints("perm", ())) for x in (*turns, back))
        need(grid == lengths and order and order == other and [order[k] for k in inverse] == axes)
        node, (data, updates), axes = back, map(operand, turns), order
    cuts = [(axis, run) for axis, run in zip(axes, runs, strict=False) if run[::2] != (0, True)]
    if _may_leave_nothing(at, data, cuts):
        return _EMPTY_PIECE
    starts = [run.start for _, run in cuts if isinstance(run.start, ir.Value)]

    def formula(g: Builder, x: Value, new: Value, *computed: Value) -> Value:
        if grid != lengths:
            own = new.dims(len(grid) + len(axes) - len(runs))
            block = (n if known(n) else own[grid.index(n)] for n in lengths)
            new = g.reshape(new, [*block, *own[len(grid) :]])
        return _inserted(g, x, new, cuts, dict(zip(starts, computed, strict=True)))

    return Respell(at.context, node, [data, updates, *starts], formula)


def one_place_as_concat(at: Candidate) -> Rewrite:
    """The rewrite of a ScatterElements that fills one place of its axis, as `y[:, 1] = ...` does."""
    data, indices, updates = (operand(at.node, place) for place in range(3))
    need(at.n["reduction"] in (None, "none") and (shape := at.shape(data)))
    axis = at.n["axis"] % len(shape)
    need(at.shape(updates) == (*shape[:axis], 1, *shape[axis + 1 :]) == at.shape(indices))
    source = indices if indices in at.constants else operand(maker_of(indices, "Expand"))
    need(len(places := np.unique(at.array(source))) == 1)
    cuts = [(axis, _Run(place := int(places[0]), 1, place + 1 in (0, shape[axis])))]
    if _may_leave_nothing(at, data, cuts):
        return _EMPTY_PIECE
    formula = functools.partial(_inserted, cuts=cuts, computed={})
    return Respell(at.context, at.node, [data, updates], formula)


def _may_leave_nothing(at: Candidate, data: ir.Value, cuts: Sequence[tuple[int, _Run]]) -> bool:
    """Whether a piece beside the block may be empty at a gear, or at an end of a range."""
    options = at.context.options
    pieces = (n for axis, run in cuts for n in _beside(run, at.shape(data)[axis]))
    return bool(options.gears or options.ends) and not all(
        map(at.context.extents.is_positive, pieces)
    )


def _beside(run: _Run, extent: Dim) -> list[Dim]:
    """The lengths of the pieces that stay."""
    if run.start == 0 or run.reaches_end:
        return [extent - run.length]
    if isinstance(run.start, ir.Value):
        return [0]
    head = run.start if run.start > 0 else extent + run.start
    return [head, extent - head - run.length]


def _inserted(
    g: Builder,
    x: Value,
    new: Value,
    cuts: Sequence[tuple[int, _Run]],
    computed: dict[ir.Value, Value],
) -> Value:
    """`x` with the block `new` in it, cut along one axis after the other."""
    if not cuts:
        return new
    (axis, run), *rest = cuts
    part = functools.partial(g.Slice, x, axes=[axis])
    start = computed[run.start] if isinstance(run.start, ir.Value) else [run.start]
    head = [] if run.start == 0 else [part(starts=[0], ends=start)]
    stop: Value | list[Dim]
    if run.reaches_end:
        stop = [INT64_MAX]
    elif (
        isinstance(run.start, int)
        and known(run.length)
        and (run.start >= 0 or run.start + run.length < 0)
    ):
        stop = [run.start + run.length]
    else:
        stop = functools.reduce(g.Add, (g.Shape(each)[axis : axis + 1] for each in (*head, new)))
    middle = _inserted(g, part(starts=start, ends=stop), new, rest, computed)
    tail = [] if run.reaches_end else [part(starts=stop, ends=[INT64_MAX])]
    return g.Concat(*head, middle, *tail, axis=axis)


@slow_rule(
    "sliced-cache",
    "Slice",
    source=QWEN,
    measured="that took 49 of 241 ms, and Gathers in its place 13 ms (likely an A3)",
    weight=5,
)
def _sliced_cache(at: Candidate) -> Diagnostic | None:
    """Four or more Slices read one float input of four axes or more, as where all layers share a cache."""
    x = operand(at.node)
    need(x.is_graph_input() and at.tensor(x).dtype.is_floating_point() and len(at.shape(x)) >= 4)
    slices = (each for each in x.consumers() if each.op_type == "Slice")
    need(all((at.array(steps) == 1).all() for steps in at.node.inputs[4:] if steps))
    need(len(list(itertools.islice(slices, 4))) == 4)
    remedy = "pick each layer's part with a Gather; one input for each layer was 2.5 times slower"
    return Diagnostic(f"it is one of many slices of the large input '{x.name}'", Unfixable(remedy))
