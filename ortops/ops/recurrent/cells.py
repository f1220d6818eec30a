"""The steps that the recurrent operators share."""

from collections.abc import Callable, Sequence

from ortops.definition import Builder, Dim, Value


def lstm_step(g: Builder, sums: Value, c: Value, order: str) -> list[Value]:
    """The new h and c, then the gates i, g, f and o, and tanh(c). `order` is that of the blocks."""
    blocks = _blocks(g, sums, order)
    (entry, forget, leave), new = (g.Sigmoid(blocks[each]) for each in "ifo"), g.Tanh(blocks["g"])
    c = forget * c + entry * new
    squashed = g.Tanh(c)
    return [leave * squashed, c, entry, new, forget, leave, squashed]


def gru_step(g: Builder, of_x: Value, of_h: Value, h: Value, order: str) -> list[Value]:
    """The new h, then the gates z, r and n, and the part of n that comes from h."""
    u, v = _blocks(g, of_x, order), _blocks(g, of_h, order)
    update, reset = (g.Sigmoid(u[each] + v[each]) for each in "zr")
    new = g.Tanh(u["n"] + reset * v["n"])
    return [(1.0 - update) * new + update * h, update, reset, new, v["n"]]


def _blocks(g: Builder, sums: Value, order: str) -> dict[str, Value]:
    count = len(order) if g.opset >= 18 else None
    parts = g.several("Split", len(order), sums, axis=1, num_outputs=count)
    return dict(zip(order, parts, strict=True))


def recur(
    g: Builder, steps: Dim, step: Callable[..., Sequence[Value]], *state: Value
) -> list[Value]:
    """`g.loop`, but a single step needs no Loop."""
    if steps != 1:
        return g.loop(steps, step, *state)
    results = step(g.constant(0), *state)
    return [*results[: len(state)], *(each[None] for each in results[len(state) :])]
