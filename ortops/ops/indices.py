"""Index arithmetic that several operators share. Indices are int64."""

from ortops.definition import Builder, DataType, Dim, TensorType, Value, known
from ortops.definition.dtypes import INDICES, widened
from ortops.ops.non_finite import surely_finite


def wide(g: Builder, x: Value) -> Value:
    return g.cast(x, DataType.INT64)


def count_to(g: Builder, end: Dim | Value) -> Value:
    return g.Range(0, end, 1)


def leading(g: Builder, x: Value, count: Dim, axis: int) -> Value:
    """The first entries along an axis that has at least so many.

    The tools that a lean file goes to guess the extent of such a Slice, and guess wrong.
    """
    if g.options.guards or known(count):
        return g.Slice(x, [0], [count], [axis])
    return g.Gather(x, count_to(g, count), axis=axis)


def scalar(x: TensorType) -> Dim:
    """The one element of an integer input."""
    x.require_dtype(INDICES)
    return x.elements(1)[0]


def in_range(g: Builder, indices: Value, end: Dim | Value, name: str = "") -> Value:
    """The indices, once they are known to lie from 0 up to `end`. None wraps."""
    message = f"{name or indices.name} holds a value that is negative or too large"
    indices = wide(g, indices)
    return g.checked(indices, (indices > -1) & (indices < end), message)


def at_most(g: Builder, x: Value, bound: Dim | Value) -> Value:
    """The lesser of the two. Min takes no integers before opset 12."""
    return g.Where(x > bound, bound, x)


def clamped(g: Builder, x: Value, low: object, high: object) -> Value:
    """Floats, held between two bounds. Unlike those of Clip, the bounds need not be scalars."""
    return g.Min(g.Max(x, low), high)


def total(g: Builder, x: Value) -> Value:
    """As a scalar. ONNX Runtime's sum of no elements is not to be trusted."""
    return g.CumSum(g.Concat(g.Reshape(x, [-1]), [0], axis=0), 0)[-1]


def starts_of(g: Builder, lengths: Value) -> Value:
    """Where each of these runs begins, if they follow one another."""
    return g.CumSum(lengths, 0) - lengths


def places_in_runs(g: Builder, lengths: Value) -> tuple[Value, Value]:
    """For each element of such runs, the number of its run and its place in that."""
    starts, filled = starts_of(g, lengths), g.NonZero(lengths > 0)[0]
    places = count_to(g, total(g, lengths))
    firsts = g.ScatterElements(places * 0, starts[filled], filled * 0 + 1)
    runs = filled[g.CumSum(firsts, 0) - 1]
    return runs, places - starts[runs]


def inverse(g: Builder, order: Value, name: str, axis: int = 0) -> Value:
    """Of a permutation along an axis, which is the last. Its entries must be in range."""
    places = g.Expand(count_to(g, g.Shape(order)[axis]), g.Shape(order))
    found = g.ScatterElements(places * 0 - 1, order, places, axis=axis)
    return g.checked(found, found > -1, f"{name} holds a value twice, expected a permutation")


def combined_at(g: Builder, start: Value, rows: Value, updates: Value, how: str = "add") -> Value:
    """The matrix `start`, with each row of `updates` merged into the row that `rows` names.

    ONNX Runtime's ScatterND would do that on several threads, which race.
    """
    places = g.Expand(rows[:, None], g.Shape(updates))
    return g.ScatterElements(start, places, updates, reduction=how)


def filled(g: Builder, value: float, shape: list[Dim | Value], like: Value) -> Value:
    return g.Expand(g.constant(value, like.dtype), shape)


def first_maximum(g: Builder, x: Value, axis: int) -> Value:
    """Its index, with the axis kept. A NaN is above all numbers, as in PyTorch."""

    def minding_nan() -> Value:
        nan = g.cast(g.IsNaN(x), DataType.FLOAT)
        numbers = g.ArgMax(g.Where(g.IsNaN(x), 0.0, x), axis=axis)
        return g.Where(g.ReduceSum(nan, axes=[axis]) > 0.0, g.ArgMax(nan, axis=axis), numbers)

    plain = not g.options.guards or surely_finite(g, x)
    return g.either(plain, lambda: g.ArgMax(x, axis=axis), minding_nan)


def lengths_up_to(g: Builder, ends: Value, message: str = "") -> Value:
    """The lengths of runs that start at 0 and end at these places. With a message, checks that none is negative."""
    lengths = ends - g.Concat([0], ends, axis=0)[:-1]
    return g.checked(lengths, lengths > -1, message) if message else lengths


def comparable(g: Builder, x: Value) -> Value:
    """In a type for which ONNX Runtime has Equal and Where. Casting back restores it."""
    if x.dtype.is_floating_point():
        return g.cast(x, widened(x.dtype))
    return x if x.dtype in INDICES else wide(g, x)


def choice(g: Builder, condition: Value, then: Value, otherwise: Value) -> Value:
    """Where, for any number or bool."""
    return g.cast(g.Where(condition, comparable(g, then), comparable(g, otherwise)), then.dtype)
