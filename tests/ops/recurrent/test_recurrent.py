import numpy as np

from tests.support.integers import int8, nibbles, pack
from tests.support.samples import Constant, example, held, normal, refused, sigmoid

LSTM, GRU = "BasicLSTMInplaceFillWindowCache", "BasicGRUInplaceFillWindowCache"
X, H, C = normal(3, 5, 4), normal(1, 5, 2), normal(1, 5, 2, seed=1)
LAYER = [X, normal(6, 8), normal(8)]
MASK = np.float32(normal(3, 5, 2) > 0)


def step(sums, c, order):
    gate = dict(zip(order, np.split(sums, 4, 1), strict=True))
    i, g, f, o = sigmoid(gate["i"]), np.tanh(gate["g"]), sigmoid(gate["f"]), sigmoid(gate["o"])
    c = f * c + i * g
    return o * np.tanh(c), c, i, g, f, o, np.tanh(c)


def lstm(name, mask, **attributes):
    def oracle(x, weight, bias, mask, h, c):
        outputs, h, c = np.zeros((8, len(x), *h.shape[1:])), h[0], c[0]
        for t in range(len(x))[:: -1 if attributes.get("direction") else 1]:
            y, new_c, *gates = step(np.c_[x[t], h] @ weight + bias, c, "ifgo")
            live = 1
            if attributes.get("flagSeq"):
                live = mask[t] if mask.ndim == 3 else t < mask[:, None]
            h, c = live * y + (1 - live) * h, live * new_c + (1 - live) * c
            outputs[:, t] = live * y, h, c, *gates
        return list(outputs)

    return held(name, "NPULstm", [*LAYER, mask, H, C], oracle, **attributes)


def cell(x, w_ih, w_hh, h, c, *biases):
    y, *others = step(x @ w_ih + h @ w_hh + sum(biases), c, "ifgo")
    return [each[None] for each in (y, y, *others)]


def gru(x, h, w_i, w_h, b_i, b_h, _):
    outputs, h = np.zeros((6, len(x), *h.shape[1:])), h[0]
    for t in range(len(x)):
        u, v = np.split(x[t] @ w_i + b_i, 3, 1), np.split(h @ w_h + b_h, 3, 1)
        r, z = sigmoid(u[0] + v[0]), sigmoid(u[1] + v[1])
        n = np.tanh(u[2] + r * v[2])
        h = (1 - z) * n + z * h
        outputs[:, t] = h, h, z, r, n, v[2]
    return list(outputs)


def quantised(name, op, per_row=True, int4=False, clean=None, bits=8):
    gates = 4 if op == LSTM else 3
    weights = [int8(1, gates * 2, depth) // (16 if int4 else 1) for depth in (4, 2)]
    bias = np.int32(normal(1, gates * 4) * 500)
    steps = (1.5 + abs(normal(gates * (4 if per_row else 2)))) * 2.0 ** (-4 - bits)
    scales, offsets = (2.0 ** (bits - 3), 2.0 ** (bits - 2)), (-3, 5)

    def linear(side, v):
        limit = 2 ** (bits - 1)
        q = np.clip(np.rint(v * scales[side] + offsets[side]), -limit, limit - 1) - offsets[side]
        sums = q @ weights[side][0].T + bias.reshape(2, -1)[side]
        return sums * np.repeat(steps.reshape(2, -1)[side], 1 if per_row else 2)

    def oracle(x, _w, _r, *states):
        ys, state = [], [each[0] * (clean != 1) for each in states[: gates - 2]]
        for row in x:
            u, v = linear(0, row), linear(1, state[0])
            if op == LSTM:
                state = step(u + v, state[1], "iofg")[:2]
            else:
                z, r = np.split(sigmoid(u + v), 3, 1)[:2]
                state = [(1 - z) * np.tanh(u[:, 4:] + r * v[:, 4:]) + z * state[0]]
            ys.append(state[0][None])
        return [np.stack(ys), *(each[None] for each in state)]

    stored = [Constant(nibbles(each, 2) if int4 else each) for each in weights]
    rest = [Constant(bias), None, clean and np.int32([clean]), Constant(pack(steps))]
    attributes = {"hidden_size": 2, "quant_dtype": 2 if bits == 8 else 6}
    for side, scale, offset in zip("xh", scales, offsets, strict=True):
        attributes |= {f"quant_scale_{side}": scale, f"quant_offset_{side}": float(offset)}
    inputs = [X if bits == 8 else X[:1], *stored, *[H, C][: gates - 2], *rest]
    return held(name, op, inputs, oracle, **attributes)


def card(gates):
    weights = np.int8([4, 8, 12, 16][:gates]).reshape(1, -1, 1), np.full((1, gates, 1), 8, np.int8)
    states = [[[[0.5]]], [[[1]]]][: gates - 2]
    return [[[[1]]], *weights, *states, None, None, None, pack([2**-8] * 2 * gates)]


CARD = {"hidden_size": 1, "quant_scale_x": 16.0, "quant_scale_h": 16.0}
CARD |= {"quant_offset_x": -3.0, "quant_offset_h": 5.0}
ROWS = [[0.1, 0.2, 0.3, 0.4], [0.5, 0.6, 0.7, 0.8]]
CELL = [X[0], normal(4, 8), normal(2, 8), H[0], C[0], normal(8), normal(8, seed=1)]
GRU_INPUTS = [X, H, normal(4, 6), normal(2, 6), normal(6), normal(6, seed=1), np.int32([3])]

SAMPLES = [
    lstm("plain", np.int8([0])),
    lstm("masked, backwards", MASK, flagSeq=1, direction=1),
    lstm("lengths", np.int32([3, 0, 1, 2, 3]), flagSeq=1),
    example(
        "NPULstm",
        [[[[1]], [[2]]], ROWS, [0] * 4, None, [[[0]]], [[[1]]]],
        [*[[[[0.3629]], [[0.5244]]]] * 2, [[[0.7028]], [[0.8685]]]],
    ),
    held("biases", "NPULstmCell", CELL, cell),
    held("ignored biases", "NPULstmCell", CELL, lambda *x: cell(*x[:5]), hasBias=0),
    example(
        "NPULstmCell",
        [[[1]], ROWS[:1], ROWS[1:], [[0]], [[1]]],
        [[[[y]]] for y in (0.3629, 0.3629, 0.7028, 0.525, 0.2913, 0.5498, 0.5987, 0.6061)],
    ),
    held("three steps", "NPUGru", GRU_INPUTS, gru),
    example(
        "NPUGru",
        [[[[1]]], [[[0.5]]], [[0.1, 0.2, 0.3]], [[0.4, 0.5, 0.6]], [0, 0, 0], [0, 0, 1]],
        [[[[y]]] for y in (0.6092, 0.6092, 0.6106, 0.5744, 0.7805, 1.3)],
    ),
    quantised("by row", LSTM),
    quantised("int16, from zeros", LSTM, clean=1, bits=16),
    example(LSTM, card(4), [[[[[0.5779]]]], [[[0.5779]]], [[[1.2591]]]], **CARD),
    quantised("by gate", GRU, per_row=False, clean=2),
    quantised("INT4", GRU, int4=True),
    example(GRU, card(3), [[[[[0.5852]]]], [[[0.5852]]]], **CARD),
]

INVALID = [
    refused("NPULstm", [*LAYER, MASK * 2, H, C], "other than 0 and 1", in_run=True, flagSeq=1),
    refused("NPULstm", [X, normal(5, 8), normal(8), None, H, C], r"expected \[6, 8\]"),
    refused("NPULstmCell", [*CELL[:3], normal(5, 3), C[0]], r"expected \[5, 2\]"),
    refused("NPUGru", [X, H, normal(4, 8), *GRU_INPUTS[3:]], r"expected \[4, 6\]"),
    refused(LSTM, [*card(4)[:7], np.int32([0]), card(4)[8]], "clean_cache is 0", **CARD),
    refused(LSTM, [*card(4)[:8], pack([1] * 3)], "deq_scale has 3 entries", **CARD),
    refused(GRU, [*card(3)[:5], np.int32([1]), *card(3)[6:]], "found sequence_lens", **CARD),
    refused(GRU, card(3), "linear_before_reset is 0", linear_before_reset=0, **CARD),
    refused(GRU, card(3), "activations is", activations=["Relu", "Tanh"], **CARD),
]
