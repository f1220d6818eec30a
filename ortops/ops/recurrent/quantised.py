"""What AMCT turns an LSTM or a GRU into. The quantisation is inside the node."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple, Self

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import equal, known, require
from ortops.definition.notes import Notes, opsets, remark
from ortops.ops.checks import not_empty, one_float_type, positive, supported
from ortops.ops.indices import count_to, filled, scalar
from ortops.ops.quant import packed, products
from ortops.ops.quant.rounding import saturated
from ortops.ops.recurrent.cells import gru_step, lstm_step, recur

_DEFAULTS = {
    "direction": "forward",
    "activations": (),
    "activation_alpha": (),
    "activation_beta": (),
    "clip": -1,
    "input_forget": 0,
    "linear_before_reset": 1,
}


class _Inputs(NamedTuple):
    """Those after the states."""

    bias: Value | None
    sequence_lens: Value | None
    clean_cache: Value | None
    deq_scale: Value


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Quantised(Formula):
    """A recurrent layer with int8 weights."""

    source = "AMCT, `replace_rnn_pass.py`; CANN's kernel"
    confidence = "certain; likely that the offsets are removed, and for more than one step"
    cann_opsets = {"": opsets(8, 18)}
    omissible = ("h", "c", "bias", "sequence_lens", "clean_cache")
    gates: ClassVar[int]

    hidden_size: int
    quant_scale_x: float = 0.0
    quant_offset_x: float = 0.0
    quant_sqrt_mode_x: bool = False
    quant_scale_h: float = 0.0
    quant_offset_h: float = 0.0
    quant_sqrt_mode_h: bool = False
    quant_dtype: Literal[2, 6] = 2
    direction: str = "forward"
    activations: tuple[str, ...] = ()
    activation_alpha: tuple[float, ...] = ()
    activation_beta: tuple[float, ...] = ()
    clip: float = -1.0
    input_forget: int = 0
    linear_before_reset: int = 1
    packed: bool = False

    @property
    def _integers(self) -> DataType:
        return DataType.INT8 if self.quant_dtype == 2 else DataType.INT16

    def specialised(self, x: TensorType, w: TensorType, r: TensorType, *_: object) -> Self:
        halved = r.rank == 3 and known(r.extent(2)) and 2 * r.extent(2) == self.hidden_size
        return dataclasses.replace(self, packed=True) if halved else self

    def _infer(self, x: TensorType, *inputs: TensorType | None) -> list[TensorType]:
        w, r, *states, bias, sequence_lens, clean_cache, deq_scale = inputs
        for name, default in _DEFAULTS.items():
            found = getattr(self, name)
            message = f"{name} is {found!r}, and other values than its default are not supported"
            supported(found == default, message)
        least, most = self._integers.min, self._integers.max
        for name, offset in (("x", self.quant_offset_x), ("h", self.quant_offset_h)):
            whole = float(offset).is_integer() and least <= offset <= most
            require(whole, f"quant_offset_{name} is {offset}, expected a whole number of its type")
        message = "found sequence_lens, which is not supported: the chip's kernel ignores it"
        supported(not sequence_lens, message)
        assert w and r and deq_scale
        positive(hidden_size=self.hidden_size)
        (steps, batch, width), hidden = x.dims(3), self.hidden_size
        not_empty(x)
        rows = self.gates * hidden
        for weight, depth in ((w, width), (r, hidden)):
            weight.require_dtype([DataType.INT8, DataType.INT4])
            used = products.unpacked_type(weight, 2) if self.packed else weight
            used.require_shape([1, rows, depth])
        for state in filter(None, states):
            state.require_shape([1, batch, hidden])
        if bias:
            bias.require_dtype([DataType.INT32])
            bias.require_shape([1, 2 * rows])
        if clean_cache:
            message = "clean_cache is {}, expected 1 or 2: no state is kept from run to run"
            mode = scalar(clean_cache)
            require((mode > 0) & (mode < 3), message, mode)
        deq_scale.require_dtype(packed.PACKED)
        fits = equal(deq_scale.size, 2 * self.gates) | equal(deq_scale.size, 2 * rows)
        message = f"deq_scale has {{}} entries, expected {2 * self.gates} or {2 * rows}"
        require(fits, message, deq_scale.size)
        if (stored := packed.stored(deq_scale)) is not None:
            packed.require_no_weight_offset(stored)
        state = TensorType(one_float_type(x, *states), [1, batch, hidden])
        return [TensorType(state.dtype, [steps, 1, batch, hidden]), *[state] * len(states)]

    def on_cann(self, x: TensorType, *inputs: TensorType | None) -> Notes:
        if x.shape and x.shape[0] != 1:
            cause = f"x has {x.shape[0]} steps, but the chip's kernel is written for one"
            yield remark(cause, "feed one step at a time")

    def _linear(
        self, g: Builder, side: int, weight: Value, given: _Inputs
    ) -> Callable[[Value], Value]:
        """The quantised map of x (side 0) or of h (side 1)."""
        scale, offset, twice = (
            getattr(self, f"quant_{name}_{'xh'[side]}") for name in ("scale", "offset", "sqrt_mode")
        )
        rows = self.gates * self.hidden_size
        weight = products.unpacked(g, weight, 2) if self.packed else weight
        matrix, own = g.Transpose(weight[0]), count_to(g, rows) + side * rows
        scales = packed.scales(g, packed.without_weight_offset(g, given.deq_scale))
        steps = g.Reshape(scales, [-1])[own * given.deq_scale.size // (2 * rows)]
        bias = given.bias[0][own] if given.bias else 0

        def product(byte: Value, zero: int) -> Value:
            return products.matmul(g, byte, matrix, 1, (zero, 0))

        def linear(x: Value) -> Value:
            q = saturated(g, (x * scale * scale if twice else x * scale) + offset, self._integers)
            return g.cast(products.bytewise(g, q, int(offset), product) + bias, x.dtype) * steps

        return linear

    def decompose(self, g: Builder, x: Value, w: Value, r: Value, *others: Value) -> list[Value]:
        states, given = others[:-4], _Inputs(*others[-4:])
        zeros = filled(g, 0, [x.extent(1), self.hidden_size], x)
        start = [zeros if each is None else each[0] for each in states]
        if given.clean_cache:
            start = [g.Where(given.clean_cache == 1, zeros, each) for each in start]
        of_x, of_h = self._linear(g, 0, w, given)(x), self._linear(g, 1, r, given)

        def step(trip: Value, h: Value, *c: Value) -> list[Value]:
            if c:
                new = lstm_step(g, of_x[trip] + of_h(h), c[0], "iofg")[:2]
            else:
                new = gru_step(g, of_x[trip], of_h(h), h, "zrn")[:1]
            return [*new, new[0]]

        *last, y = recur(g, x.extent(0), step, *start)
        return [y[:, None], *(each[None] for each in last)]


@operator()
class BasicLSTMInplaceFillWindowCache(_Quantised):
    """ONNX's LSTM, with `x` and `h` quantised before each product and the sums scaled after it.

    The products are exact, in int8 or with `quant_dtype` 6 in int16, and the weights may be INT4.
    `deq_scale` has the scales for `w` and then those for `r`, one for each gate or for each row.
    `clean_cache` 1 starts from zeros. Refused are `clean_cache` 0, which would start from the state
    of the run before, `sequence_lens`, and other directions or activations.
    """

    outputs = ("y", "h", "c")
    gates = 4

    def infer(
        self,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        h: TensorType | None,
        c: TensorType | None,
        bias: TensorType | None,
        sequence_lens: TensorType | None,
        clean_cache: TensorType | None,
        deq_scale: TensorType,
    ) -> list[TensorType]:
        return self._infer(x, w, r, h, c, bias, sequence_lens, clean_cache, deq_scale)


@operator()
class BasicGRUInplaceFillWindowCache(_Quantised):
    """ONNX's GRU with `linear_before_reset`, quantised as BasicLSTMInplaceFillWindowCache is."""

    outputs = ("y", "h")
    gates = 3

    def infer(
        self,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        h: TensorType | None,
        bias: TensorType | None,
        sequence_lens: TensorType | None,
        clean_cache: TensorType | None,
        deq_scale: TensorType,
    ) -> list[TensorType]:
        return self._infer(x, w, r, h, bias, sequence_lens, clean_cache, deq_scale)
