"""ONNX's RNN, GRU and LSTM in simpler operators: step after step, or as a Loop."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ortops.definition import Builder, Value
from ortops.definition.dims import INT64_MAX
from ortops.definition.dtypes import widened
from ortops.model.deviations import ACTIVATION_DEFAULTS, GATES
from ortops.rewrite.node_view import CannotRewrite, static

Inputs = Sequence[Value | None]
Function = Callable[[Value], Value]
Step = Callable[..., list[Value]]
"""Takes the time and the state. Gives the next state, and after it the result for that time."""
Repeat = Callable[[Step, bool, list[Value]], list[Value]]
"""Takes a step, whether to go backward, and the first state. Gives the last one, and all results."""

_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "relu": lambda g, x: g.Relu(x),
    "tanh": lambda g, x: g.Tanh(x),
    "sigmoid": lambda g, x: g.Sigmoid(x),
    "softsign": lambda g, x: g.Softsign(x),
    "softplus": lambda g, x: g.Softplus(x),
    "leakyrelu": lambda g, alpha, x: g.LeakyRelu(x, alpha=alpha),
    "thresholdedrelu": lambda g, alpha, x: g.ThresholdedRelu(x, alpha=alpha),
    "elu": lambda g, alpha, x: g.Elu(x, alpha=alpha),
    "affine": lambda g, alpha, beta, x: x * alpha + beta,
    "scaledtanh": lambda g, alpha, beta, x: g.Tanh(x * beta) * alpha,
    "hardsigmoid": lambda g, alpha, beta, x: g.HardSigmoid(x, alpha=alpha, beta=beta),
}


@dataclass
class Layer:
    """A recurrent node, by its operator and its attributes."""

    op_type: str
    settings: Mapping[str, Any]

    @property
    def directions(self) -> list[bool]:
        """For each direction, whether it runs backward."""
        direction = self.settings.get("direction", "forward")
        return {"forward": [False], "reverse": [True]}.get(direction, [False, True])

    @property
    def usual_activations(self) -> list[str]:
        return _USUAL[self.op_type] * len(self.directions)

    @property
    def activations(self) -> list[str]:
        return [name.lower() for name in self.settings.get("activations", self.usual_activations)]

    def results(
        self, g: Builder, inputs: Inputs, repeat: Repeat, rounded: Function = lambda x: x
    ) -> list[Value]:
        """All outputs, for inputs that have the time first. Gates and states are `rounded`."""
        given = {name: x for name, x in zip(_INPUTS, inputs, strict=False) if x is not None}
        functions, count = list(self._functions(g)), len(_USUAL[self.op_type])
        results = []
        for side, backward in enumerate(self.directions):
            cell = _Cell(g, self, given, side, functions[side * count :][:count], rounded)
            *state, y = repeat(cell.step, backward, cell.initial())
            # ONNX Runtime ends an empty sequence with zeros, not with the initial state.
            if (lengths := given.get("sequence_lens")) is not None:
                state = [g.Where(g.Unsqueeze(lengths > 0, axes=[1]), x, 0.0) for x in state]
            results.append([y, *state])
        sides = enumerate(zip(*results, strict=True))
        return [g.cast(g.stack(each, int(at == 0)), given["W"].dtype) for at, each in sides]

    def looped(self, g: Builder, inputs: Inputs, rounded: Function) -> list[Value]:
        """All outputs, from a Loop for each direction."""

        def time_major(inputs: Inputs) -> list[Value]:
            steps = g.Gather(g.Shape(inputs[0]), 0)

            def repeat(step: Step, backward: bool, state: list[Value]) -> list[Value]:
                if not backward:
                    return g.loop(steps, step, *state)
                *state, y = g.loop(steps, lambda trip, *x: step(steps - 1 - trip, *x), *state)
                return [*state, g.Slice(y, [-1], [-INT64_MAX], [0], [-1])]

            return self.results(g, inputs, repeat, rounded)

        return self.with_time_first(g, inputs, time_major)

    def with_time_first(
        self, g: Builder, inputs: Inputs, layer: Callable[[Inputs], list[Value]]
    ) -> list[Value]:
        """The results of a `layer` that knows nothing of `layout`."""
        if not self.settings.get("layout"):
            return layer(inputs)
        swapped = functools.partial(g.Transpose, perm=[1, 0, 2])
        y, *states = layer(
            [
                swapped(x) if x is not None and name in ("X", "initial_h", "initial_c") else x
                for name, x in zip(_INPUTS, inputs, strict=False)
            ]
        )
        return [g.Transpose(y, perm=[2, 0, 1, 3]), *map(swapped, states)]

    def _functions(self, g: Builder) -> Iterator[Function]:
        # Each takes the next alpha and beta, if it needs them.
        given = [iter(self.settings.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
        for name in self.activations:
            if name not in _ACTIVATIONS:
                raise CannotRewrite(f"'{name}' is no activation")
            function, defaults = _ACTIVATIONS[name], ACTIVATION_DEFAULTS.get(name, ())
            settings = [next(each, default) for each, default in zip(given, defaults, strict=False)]
            yield functools.partial(function, g, *settings)


class _Cell:
    """One direction of a layer."""

    def __init__(
        self,
        g: Builder,
        layer: Layer,
        given: Mapping[str, Value],
        side: int,
        functions: list[Function],
        rounded: Function,
    ) -> None:
        self.g, self.layer, self.given, self.side = g, layer, given, side
        self.functions, self.rounded = functions, rounded
        (self.size,) = static(layer.settings.get("hidden_size") or given["R"].extent(2))
        self.count = count = GATES[layer.op_type]
        self.weights = self._gates(g.Transpose(self._own("R"), perm=[1, 0]), count)
        self.biases = self._gates(self._own("B"), 2 * count) if "B" in given else [0] * 2 * count
        self.peepholes = self._gates(self._own("P"), 3) if "P" in given else None
        self.x = g.cast(given["X"], widened(given["W"].dtype))
        gates = self._gates(self.x @ g.Transpose(self._own("W"), perm=[1, 0]), count)
        self.of_input = [gate + bias for gate, bias in zip(gates, self.biases, strict=False)]
        """The share of the input in each gate, at all steps."""

    def _own(self, name: str) -> Value:
        x = self.given[name]
        return self.g.Gather(self.g.cast(x, widened(x.dtype)), self.side, axis=0)

    def _gates(self, x: Value, count: int) -> list[Value]:
        return [self.g.Slice(x, [i * self.size], [(i + 1) * self.size], [-1]) for i in range(count)]

    def initial(self) -> list[Value]:
        g, names = self.g, ["initial_h", "initial_c"][: 1 + (self.layer.op_type == "LSTM")]
        batch = g.Slice(g.Shape(self.x), [1], [2])
        zeros = g.Expand(g.constant(0, self.x.dtype), [batch, self.size])
        return [self._own(name) if name in self.given else zeros for name in names]

    def step(self, time: int | Value, *state: Value) -> list[Value]:
        g, lengths = self.g, self.given.get("sequence_lens")
        of_input = [g.Gather(each, time, axis=0) for each in self.of_input]
        new = list(map(self.rounded, self._next_state(of_input, state)))
        if lengths is None:
            return [*new, new[0]]
        live = g.Unsqueeze(lengths > g.cast(g.tensor(time, lengths.dtype), lengths.dtype), axes=[1])
        kept = (g.Where(live, a, b) for a, b in zip(new, state, strict=True))
        return [*kept, g.Where(live, new[0], 0.0)]

    def _from_state(self, h: Value, gate: int) -> Value:
        return h @ self.weights[gate] + self.biases[self.count + gate]

    def _activated(self, which: int, x: Value) -> Value:
        if (limit := self.layer.settings.get("clip")) is not None:
            x = self.g.Clip(x, -limit, limit)
        return self.rounded(self.functions[which](self.rounded(x)))

    def _next_state(self, x: list[Value], state: Sequence[Value]) -> list[Value]:
        h, settings = state[0], self.layer.settings
        if self.layer.op_type == "RNN":
            return [self._activated(0, x[0] + self._from_state(h, 0))]
        if self.layer.op_type == "GRU":
            update, reset = (self._activated(0, x[i] + self._from_state(h, i)) for i in (0, 1))
            if settings.get("linear_before_reset"):
                past = reset * self._from_state(h, 2)
            else:
                past = self._from_state(reset * h, 2)
            return [(1.0 - update) * self._activated(1, x[2] + past) + update * h]

        def gate(index: int, c: Value) -> Value:
            total = x[index] + self._from_state(h, index)
            return self._activated(
                0, total + c * self.peepholes[index] if self.peepholes else total
            )

        let_in = gate(0, state[1])
        keep = 1.0 - let_in if settings.get("input_forget") else gate(2, state[1])
        c = keep * state[1] + let_in * self._activated(1, x[3] + self._from_state(h, 3))
        return [gate(1, c) * self.functions[2](c), c]
