"""torch_npu's LSTM and GRU: one layer in one direction."""

import dataclasses

from ortops.definition import Builder, Formula, TensorType, Value, operator, require
from ortops.definition.dtypes import INDICES, SINGLE_OR_HALF
from ortops.definition.notes import NPU_OPSETS
from ortops.ops.checks import not_empty, one_float_type
from ortops.ops.indices import count_to, wide
from ortops.ops.recurrent.cells import gru_step, lstm_step, recur

_LSTM_OUTPUTS = ("y", "h", "c", "i", "g", "f", "o", "tanh_c")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Layer(Formula):
    """The exporter writes these attributes, and neither PyTorch nor the parser reads them."""

    cann_opsets = NPU_OPSETS

    has_biases: bool = True
    num_layers: int = 1
    dropout: float = 0.0
    train: bool = False
    bidirectional: bool = False
    batch_first: bool = False


@operator(domain="npu")
class NPULstm(_Layer):
    """An LSTM on [S, B, I], whose `weight` has the rows for `x` first and the blocks i, f, g, o.

    Each output is [S, B, H]: `h` and `c` are given after every step. `direction` 1 goes from the last
    step to the first. With `flagSeq`, `seq_mask` is zeros and ones of that shape, or int32 lengths
    [B]; where it is 0, `y` is 0 and the state stays. The other attributes have no effect.
    """

    source = "CANN `ops-nn`, `rnn/dynamic_rnn`"
    confidence = "certain; likely for the gates' outputs and for lengths"
    outputs = _LSTM_OUTPUTS
    omissible = ("seq_mask",)

    flagSeq: bool = False
    direction: bool = False

    def infer(
        self,
        x: TensorType,
        weight: TensorType,
        bias: TensorType,
        seq_mask: TensorType | None,
        h: TensorType,
        c: TensorType,
    ) -> list[TensorType]:
        (steps, batch, width), hidden = x.dims(3), h.dims(3)[2]
        _, batch, hidden = c.require_shape(h.require_shape([1, batch, hidden]))
        weight.require_shape([width + hidden, 4 * hidden])
        bias.require_shape([4 * hidden])
        not_empty(x, h)
        if self.flagSeq:
            require(seq_mask is not None, "flagSeq is 1, but there is no seq_mask")
            assert seq_mask
            seq_mask.require_dtype([*SINGLE_OR_HALF, *INDICES])
            seq_mask.require_shape([batch] if seq_mask.dtype in INDICES else [steps, batch, hidden])
        return [TensorType(one_float_type(x, weight, bias, h, c), [steps, batch, hidden])] * 8

    def decompose(
        self, g: Builder, x: Value, weight: Value, bias: Value, mask: Value, h: Value, c: Value
    ) -> list[Value]:
        steps, _, width = x.dims(3)
        of_x, recurrent, live = x @ weight[:width] + bias, weight[width:], None
        if self.flagSeq and mask.dtype in INDICES:
            live = count_to(g, steps)[:, None, None] < wide(g, mask)[:, None]
        elif self.flagSeq:
            message = "seq_mask holds a value other than 0 and 1"
            live = g.checked(mask, (mask == 0.0) | (mask == 1.0), message) > 0.0

        def step(trip: Value, h: Value, c: Value) -> list[Value]:
            at = (steps - 1) - trip if self.direction else trip
            y, new_c, *gates = lstm_step(g, of_x[at] + h @ recurrent, c, "ifgo")
            if live is None:
                return [y, new_c, y, y, new_c, *gates]
            h, c, y = (g.Where(live[at], *each) for each in ((y, h), (new_c, c), (y, 0.0)))
            return [h, c, y, h, c, *gates]

        results = recur(g, steps, step, h[0], c[0])[2:]
        return [each[::-1] for each in results] if self.direction else results


@operator(domain="npu")
class NPULstmCell(Formula):
    """One step of NPULstm on [B, I]. Each output is [1, B, H]. `hasBias` 0 ignores the biases."""

    source = "CANN `ops-nn`, `rnn/dynamic_rnnv2`"
    confidence = "certain; likely for the gates' outputs"
    signature = (
        "float[b, i], float[i, 4 * n], float[n, 4 * n], float[b, n], float[b, n], float[4 * n], "
        "float[4 * n] -> " + ", ".join(["float[1, b, n]"] * 8)
    )
    outputs = _LSTM_OUTPUTS
    cann_opsets = NPU_OPSETS

    hasBias: bool = True

    def infer(self, x: TensorType, *others: TensorType) -> list[TensorType]:
        types = super().infer(x, *others)
        not_empty(x, others[2])
        return list(types)

    def decompose(
        self,
        g: Builder,
        x: Value,
        w_ih: Value,
        w_hh: Value,
        h: Value,
        c: Value,
        b_ih: Value | None = None,
        b_hh: Value | None = None,
    ) -> list[Value]:
        sums = sum(filter(None, (b_ih, b_hh) * self.hasBias), x @ w_ih + h @ w_hh)
        y, *others = (each[None] for each in lstm_step(g, sums, c, "ifgo"))
        return [y, g.Identity(y), *others]


@operator(domain="npu")
class NPUGru(_Layer):
    """A GRU on [S, B, I] with PyTorch's blocks r, z, n. The reset gate comes after the linear map.

    Each output is [S, B, H], in the type of `b_i`. `seq_length` and the attributes have no effect.
    """

    source = "CANN `ops-nn`, `npu_gru_onnx_plugin.cpp`"
    confidence = "certain; likely for the last four outputs"
    outputs = ("y", "h", "z", "r", "n", "n_of_h")

    def infer(
        self,
        x: TensorType,
        h: TensorType,
        w_i: TensorType,
        w_h: TensorType,
        b_i: TensorType,
        b_h: TensorType,
        seq_length: TensorType | None = None,
    ) -> list[TensorType]:
        steps, batch, width = x.dims(3)
        _, batch, hidden = h.require_shape([1, batch, h.dims(3)[2]])
        for each, rows in ((w_i, [width]), (w_h, [hidden]), (b_i, []), (b_h, [])):
            each.require_shape([*rows, 3 * hidden])
        not_empty(x, h)
        h.require_dtype({one_float_type(x, w_i, w_h), b_i.dtype})
        return [TensorType(one_float_type(b_i, b_h), [steps, batch, hidden])] * 6

    def decompose(self, g: Builder, x: Value, h: Value, *weights: Value) -> list[Value]:
        w_i, w_h, b_i, b_h = weights[:4]
        of_x = x @ w_i + b_i

        def step(trip: Value, h: Value) -> list[Value]:
            h, *gates = gru_step(g, of_x[trip], h @ w_h + b_h, h, "rzn")
            return [h, h, h, *gates]

        return recur(g, x.extent(0), step, h[0])[1:]
