"""Activations, plain and gated."""

from collections.abc import Iterator

import numpy as np

from ortops.definition import (
    Array,
    Builder,
    Note,
    Operator,
    TensorType,
    Value,
    error,
    operator,
    require,
)
from ortops.definition.notes import NPU_OPSETS, opsets
from ortops.ops.checks import ignored_by_parser, one_float_type
from ortops.ops.nn.functions import QUICK, gated, gated_nodes, gelu, gelu_nodes, sigmoid
from ortops.ops.tensor.split import piece_length


class _Elementwise(Operator):
    confidence = "certain"
    cann_opsets = NPU_OPSETS

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(one_float_type(x), x.shape)


@operator(domain="npu")
class NPUFastGelu(_Elementwise):
    """`x * sigmoid(1.702 * x)`. This is not the tanh form that ONNX Runtime calls FastGelu."""

    source = "CANN `ops-nn`, `activation/fast_gelu`"

    def compute(self, x: Array) -> Array:
        return np.asarray(x * sigmoid(QUICK * x))

    def decompose(self, g: Builder, x: Value) -> Value:
        return x * g.Sigmoid(x * QUICK)


@operator(domain="npu")
class NPUGeluV2(_Elementwise):
    """GELU. `approximate` is "none" or "tanh"."""

    source = "CANN `ops-nn`, `activation/gelu_v2`"
    cann_opsets = {"npu": opsets(1, 1)}

    approximate: str = "none"

    def infer(self, x: TensorType) -> TensorType:
        require(
            self.approximate in ("none", "tanh"),
            "approximate is '{}', expected 'none' or 'tanh'",
            self.approximate,
        )
        return super().infer(x)

    def compute(self, x: Array) -> Array:
        return gelu(x, tanh=self.approximate == "tanh")

    def decompose(self, g: Builder, x: Value) -> Value:
        return gelu_nodes(g, x, tanh=self.approximate == "tanh")


@operator(domain="npu")
class NPUMish(_Elementwise):
    """`x * tanh(softplus(x))`."""

    source = "CANN `ops-nn`, `activation/mish`"

    def compute(self, x: Array) -> Array:
        return np.asarray(x * np.tanh(np.logaddexp(np.float32(0), x)))

    def decompose(self, g: Builder, x: Value) -> Value:
        return g.Mish(x) if g.opset >= 18 else x * g.Tanh(g.Softplus(x))


@operator(domain="npu", also=["NPUGeglu"])
class NPUGeGlu(Operator):
    """One half of `x` along `dim`, times the GELU of the other.

    The second half is activated, or the first with `activate_left`. `approximate` is 0 for erf and 1
    for tanh. The second output is the activated half. An infinity in the other half stays infinite
    where the activation merely rounds to 0.
    """

    source = "CANN `ops-nn`, `activation/ge_glu_v2`"
    confidence = "certain"
    outputs = ("y", "gelu")
    cann_opsets = NPU_OPSETS

    dim: int = -1
    approximate: int = 1
    activate_left: bool = False

    def infer(self, x: TensorType) -> list[TensorType]:
        one_float_type(x)
        require(self.approximate in (0, 1), "approximate is {}, expected 0 or 1", self.approximate)
        return [x.with_extent(self.dim, piece_length(x, self.dim, 2))] * 2

    def on_cann(self, x: TensorType) -> Iterator[Note]:
        if self.site.op_type == "NPUGeGlu":
            yield error(
                "the exporter writes NPUGeGlu, but the parser knows only NPUGeglu",
                "rename the node's type",
            )
        dim = -1 if self.dim + 1 == x.rank else self.dim
        yield from ignored_by_parser(
            dim=(dim, -1),
            approximate=(self.approximate, 1),
            activate_left=(int(self.activate_left), 0),
        )

    def compute(self, x: Array) -> list[Array]:
        plain, gate = np.split(x, 2, self.dim)[:: -1 if self.activate_left else 1]
        activated = gelu(gate, tanh=bool(self.approximate))
        return [gated(plain, gate, activated), activated]

    def decompose(self, g: Builder, x: Value) -> list[Value]:
        halves = g.split(x, self.dim, [piece_length(x, self.dim, 2)] * 2)
        plain, gate = halves[:: -1 if self.activate_left else 1]
        activated = gelu_nodes(g, gate, tanh=bool(self.approximate))
        return [gated_nodes(g, plain, gate, activated), activated]


@operator()
class SliceTransGeluMul(Operator):
    """The first half of the last axis, times NPUFastGelu of the second.

    The model zoo's scripts put it in the place of an exact GELU, but its kernel has the sigmoid form.
    An infinity in the first half stays infinite where the activation merely rounds to 0.
    """

    source = "Ascend's ModelZoo-PyTorch scripts, and the inference engine's kernel"
    confidence = "certain"

    def infer(self, x: TensorType) -> TensorType:
        one_float_type(x)
        return x.with_extent(-1, piece_length(x, -1, 2))

    def compute(self, x: Array) -> Array:
        plain, gate = np.split(x, 2, -1)
        return gated(plain, gate, gate * sigmoid(QUICK * gate))

    def decompose(self, g: Builder, x: Value) -> Value:
        plain, gate = g.split(x, -1, [piece_length(x, -1, 2)] * 2)
        return gated_nodes(g, plain, gate, gate * g.Sigmoid(gate * QUICK))
