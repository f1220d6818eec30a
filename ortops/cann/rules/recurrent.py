"""Rules on LSTM and GRU, and any recurrent layer written out step by step."""

import functools
from collections.abc import Callable, Iterator

from onnx_ir import DataType

from ortops.cann.formulas.unroll import stacked
from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.rule import NN, TREE_OF_2022, node_rule
from ortops.definition import Builder, Value
from ortops.definition.dtypes import widened
from ortops.rewrite.draft import Results
from ortops.rewrite.node_view import CannotRewrite, static
from ortops.rewrite.patterns import Diagnostic

Activation = Callable[[Value], Value]

_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_NODES_A_STEP = 40
# Each activation with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda g, x: g.Relu(x), ()),
    "tanh": (lambda g, x: g.Tanh(x), ()),
    "sigmoid": (lambda g, x: g.Sigmoid(x), ()),
    "softsign": (lambda g, x: g.Softsign(x), ()),
    "softplus": (lambda g, x: g.Softplus(x), ()),
    "leakyrelu": (lambda g, alpha, x: g.LeakyRelu(x, alpha=alpha), (0.01,)),
    "thresholdedrelu": (lambda g, alpha, x: g.ThresholdedRelu(x, alpha=alpha), (1.0,)),
    "elu": (lambda g, alpha, x: g.Elu(x, alpha=alpha), (1.0,)),
    "affine": (lambda g, alpha, beta, x: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda g, alpha, beta, x: g.Tanh(x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda g, alpha, beta, x: g.HardSigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
}


def _directions(n: RuleNode) -> list[bool]:
    """For each direction, whether it runs backward."""
    return {"forward": [False], "reverse": [True]}.get(n["direction"], [False, True])


def _names(n: RuleNode) -> list[str]:
    usual = _USUAL[n.op_type] * len(_directions(n))
    return [name.lower() for name in n["activations"]] if n.has("activations") else usual


@node_rule(
    "rnn-layout",
    "misread",
    "LSTM GRU",
    fix="transposes around it",
    source=NN,
    computes={"layout": None},
)
def _layout(n: RuleNode) -> Diagnostic | None:
    """`layout` is dropped, so the batch is taken for the time."""
    fix = n.rewrite(lambda g, n: _time_first(g, n, lambda _, n: n.emit(layout=None)))
    return Diagnostic("layout = 1 is dropped", fix) if n["layout"] else None


def _time_first(
    g: Builder, n: RuleDraft, layer: Callable[[Builder, RuleDraft], list[Value]]
) -> Results:
    for name in ("X", "initial_h", "initial_c"):
        if x := n.input(name):
            n.set_input(name, g.Transpose(x, perm=[1, 0, 2]))
    y, *states = layer(g, n)
    return [g.Transpose(y, perm=[2, 0, 1, 3]) if n.gives(0) else None] + [
        g.Transpose(x, perm=[1, 0, 2]) if n.gives(place) else None
        for place, x in enumerate(states, 1)
    ]


@node_rule(
    "rnn-attributes",
    "misread",
    "LSTM GRU",
    fix="unrolls it",
    source=NN,
    computes=dict.fromkeys(
        ("activations", "activation_alpha", "activation_beta", "clip", "input_forget")
    ),
)
def _attributes(n: RuleNode) -> Diagnostic | None:
    """`activations` with their parameters, `clip` and `input_forget` are dropped."""
    dropped = ["activations"] if _names(n) != _USUAL[n.op_type] * len(_directions(n)) else []
    dropped += ["clip"] if n["clip"] is not None else []
    dropped += ["input_forget"] if n["input_forget"] else []
    return Diagnostic(f"it drops {' and '.join(dropped)}", n.rewrite(unrolled)) if dropped else None


@node_rule(
    "gru-reset",
    "misread",
    "GRU",
    fix="unrolls it",
    source=f"{NN}, and DynamicGRUV2's prototype in CANN 8.1",
    likely=True,
    confidence="likely to change the result; certain that it is dropped",
    computes={"linear_before_reset": 1},
)
def _reset(n: RuleNode) -> Diagnostic | None:
    """`linear_before_reset` is 0, the default. ATC computes as if it were 1, which PyTorch writes."""
    if n["linear_before_reset"]:
        return None
    return Diagnostic("linear_before_reset = 0 is taken for 1", n.rewrite(unrolled))


@node_rule(
    "gru-reverse",
    "misread",
    "GRU",
    fix="unrolls it",
    source=TREE_OF_2022,
    likely=True,
    confidence="likely for 6.0; unknown since",
    computes={"direction": None},
)
def _reverse(n: RuleNode) -> Diagnostic | None:
    """`direction` is reverse. It runs forward; a bidirectional one is right."""
    if n["direction"] != "reverse":
        return None
    return Diagnostic("it runs forward", n.rewrite(unrolled))


@node_rule(
    "lstm-peepholes",
    "misread",
    "LSTM",
    fix="unrolls it",
    source=TREE_OF_2022,
    likely=True,
    computes=lambda _, n: n.emit(*n.inputs[:7]),
)
def _peepholes(n: RuleNode) -> Diagnostic | None:
    """It has peepholes other than 0, which are never read."""
    if not n.input("P") or ((weights := n.array("P")) is not None and not weights.any()):
        return None
    return Diagnostic("its peepholes are dropped", n.rewrite(unrolled))


@node_rule("lstm-weights", "refused", "LSTM", fix="unrolls it", source=TREE_OF_2022, likely=True)
def _weights(n: RuleNode) -> Diagnostic | None:
    """W, R or B does not follow from constants."""
    if all(x in n.context.constants for x in n.node.inputs[1:4] if x):
        return None
    return Diagnostic("its weights must be constants", n.rewrite(unrolled))


def neutral_input(g: Builder, n: RuleDraft, name: str) -> Value:
    """What an omitted optional input stands for."""
    (first, second, _), (sides, gates, size) = n.x.dims(3), n.operand(2).dims(3)
    steps, batch = (second, first) if n["layout"] else (first, second)
    if name == "sequence_lens":
        return g.Expand(g.tensor([steps], DataType.INT32), [batch])
    state = [batch, sides, size] if n["layout"] else [sides, batch, size]
    return g.Expand(g.constant(0, n.x.dtype), [sides, 2 * gates] if name == "B" else state)


def unrolled(g: Builder, n: RuleDraft) -> Results:
    return _time_first(g, n, _steps) if n["layout"] else _steps(g, n)


def _activations(g: Builder, n: RuleDraft) -> Iterator[Activation]:
    # Each takes the next alpha and beta, if it needs them.
    given = [iter(n[f"activation_{name}"] or ()) for name in ("alpha", "beta")]
    for name in _names(n):
        if name not in _ACTIVATIONS:
            raise CannotRewrite(f"'{name}' is no activation")
        function, defaults = _ACTIVATIONS[name]
        settings = [next(each, default) for each, default in zip(given, defaults, strict=False)]
        yield functools.partial(function, g, *settings)


def _steps(g: Builder, n: RuleDraft) -> list[Value]:
    """The results with the time first, as are the inputs by now."""
    dtype, source = n.operand(1).dtype, n.tensor("X")
    assert source is not None
    (steps,) = static(source.extent(1 if n["layout"] else 0))
    n.context.require_room(steps * len(_directions(n)) * _NODES_A_STEP)
    activations = list(_activations(g, n))
    count, x = len(_USUAL[n.op_type]), g.cast(n.x, widened(dtype))
    results = []
    for side, backward in enumerate(_directions(n)):
        cell = _Cell(g, n, side, activations[side * count :][:count])
        projected, lengths = cell.projected(x), n.input("sequence_lens")
        state, outputs = cell.initial(x), {}
        for step in range(steps)[:: -1 if backward else 1]:
            new = cell.step([g.Gather(each, step, axis=0) for each in projected], state)
            outputs[step] = new[0]
            if lengths:
                live = g.Unsqueeze(lengths > step, axes=[1])
                outputs[step] = g.Where(live, new[0], 0.0)
                new = [g.Where(live, a, b) for a, b in zip(new, state, strict=True)]
            state = new
        if lengths:  # ONNX Runtime ends an empty sequence with zeros, not with the initial state.
            state = [g.Where(g.Unsqueeze(lengths > 0, axes=[1]), each, 0.0) for each in state]
        results.append([stacked(g, [outputs[step] for step in range(steps)], 0), *state])
    sides = enumerate(zip(*results, strict=True))
    return [g.cast(stacked(g, each, int(place == 0)), dtype) for place, each in sides]


class _Cell:
    """One direction of a layer."""

    def __init__(self, g: Builder, n: RuleDraft, side: int, activations: list[Activation]) -> None:
        self.g, self.n, self.side, self.activations = g, n, side, activations
        (self.size,) = static(n["hidden_size"] or n.operand(2).extent(2))
        self.count = count = _GATES[n.op_type]
        self.weights = self._gates(g.Transpose(self._own("R"), perm=[1, 0]), count)
        self.biases = self._gates(self._own("B"), 2 * count) if n.input("B") else [0] * 2 * count
        self.peepholes = self._gates(self._own("P"), 3) if n.input("P") else None

    def _own(self, name: str) -> Value:
        x = self.g.tensor(self.n.input(name))
        return self.g.Gather(self.g.cast(x, widened(x.dtype)), self.side, axis=0)

    def _gates(self, x: Value, count: int) -> list[Value]:
        return [self.g.Slice(x, [i * self.size], [(i + 1) * self.size], [-1]) for i in range(count)]

    def projected(self, x: Value) -> list[Value]:
        """The share of the input in each gate, at all steps."""
        gates = self._gates(x @ self.g.Transpose(self._own("W"), perm=[1, 0]), self.count)
        return [gate + bias for gate, bias in zip(gates, self.biases, strict=False)]

    def initial(self, x: Value) -> list[Value]:
        g, names = self.g, ["initial_h", "initial_c"][: 1 + (self.n.op_type == "LSTM")]
        zeros = g.Expand(g.constant(0, x.dtype), [g.Slice(g.Shape(x), [1], [2]), self.size])
        return [self._own(name) if self.n.input(name) else zeros for name in names]

    def _from_state(self, h: Value, gate: int) -> Value:
        return h @ self.weights[gate] + self.biases[self.count + gate]

    def _activated(self, which: int, x: Value) -> Value:
        limit = self.n["clip"]
        return self.activations[which](x if limit is None else self.g.Clip(x, -limit, limit))

    def step(self, x: list[Value], state: list[Value]) -> list[Value]:
        h = state[0]
        if self.n.op_type == "RNN":
            return [self._activated(0, x[0] + self._from_state(h, 0))]
        if self.n.op_type == "GRU":
            update, reset = (self._activated(0, x[i] + self._from_state(h, i)) for i in (0, 1))
            linear_first = self.n["linear_before_reset"]
            past = (
                reset * self._from_state(h, 2) if linear_first else self._from_state(reset * h, 2)
            )
            return [(1.0 - update) * self._activated(1, x[2] + past) + update * h]

        def gate(index: int, c: Value) -> Value:
            total = x[index] + self._from_state(h, index)
            return self._activated(
                0, total + c * self.peepholes[index] if self.peepholes else total
            )

        let_in = gate(0, state[1])
        keep = 1.0 - let_in if self.n["input_forget"] else gate(2, state[1])
        c = keep * state[1] + let_in * self._activated(1, x[3] + self._from_state(h, 3))
        return [gate(1, c) * self.activations[2](c), c]
