"""Normalisation over the last axes, and over groups of channels."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import equal, known, require
from ortops.definition.notes import NPU_OPSETS, AtcRule, Notes, error, opsets
from ortops.limits import MAX_RANK
from ortops.ops.checks import divided, ignored_by_parser, not_empty, one_float_type
from ortops.ops.nn.functions import standardised
from ortops.ops.reshaping import along


def _normalised(x: TensorType, *weights: TensorType) -> tuple[TensorType, TensorType]:
    """The types of the result and of a statistic, over the last axes that the weights span."""
    first, dtype = weights[0], one_float_type(x)
    require(known(first.rank), f"the rank of {first.name} is unknown; declare it")
    message = f"{first.name} has rank {{}}, expected 1 to {{}}"
    require((x.rank >= first.rank) & (first.rank > 0), message, first.rank, x.rank)
    last = [x.extent(axis) for axis in range(-first.rank, 0)]
    for each in weights:
        each.require_dtype({dtype, DataType.FLOAT})
        last = list(each.require_shape(last))
    not_empty(first)
    if x.shape is None:
        return TensorType(dtype), TensorType(DataType.FLOAT)
    outer, ones = x.shape[: -len(last)], [1] * len(last)
    return TensorType(dtype, [*outer, *last]), TensorType(DataType.FLOAT, [*outer, *ones])


def _last_axes(rank: Any) -> tuple[int, ...]:
    return tuple(range(-rank, 0))


@operator(domain="npu")
class NPUAddRmsNorm(Formula):
    """NPURmsNorm of `x1 + x2`. The sum is not rounded first, as on chips after the Ascend 910B."""

    source = "CANN `ops-nn`, `norm/add_rms_norm`"
    outputs = ("y", "rstd", "sum")
    cann_opsets = NPU_OPSETS

    epsilon: float = 1e-6

    def infer(self, x1: TensorType, x2: TensorType, gamma: TensorType, /) -> Sequence[TensorType]:
        y, rstd = _normalised(x2.require_like(x1), gamma)
        return [y, rstd, y]

    def on_cann(self, *inputs: TensorType | None) -> Notes:
        return ignored_by_parser(epsilon=(self.epsilon, 1e-6))

    def decompose(self, g: Builder, *inputs: Value | None, fused: bool = False) -> list[Value]:
        x, *more, gamma = (each for each in inputs if each is not None)
        x, settings = x + more[0] if more else x, {"axis": -gamma.rank, "epsilon": self.epsilon}
        rstd = g.Reciprocal(g.Sqrt(g.ReduceMean(x * x, axes=_last_axes(gamma.rank)) + self.epsilon))
        if g.opset >= 23:
            y = g.RMSNormalization(x, gamma, **settings)
        elif fused:
            (y,) = g.node("", "SimplifiedLayerNormalization", [x, gamma], settings, [x.dtype])
        else:
            y = x * rstd * gamma
        return [y, rstd, x]

    def accelerate(self, g: Builder, *inputs: Value | None) -> list[Value]:
        return self.decompose(g, *inputs, fused=True)


@operator(domain="npu")
class NPURmsNorm(NPUAddRmsNorm):
    """`x / sqrt(mean(x²) + epsilon) * gamma`, over the last axes that `gamma` spans.

    `rstd` is always float32. With three inputs the node is an NPUAddRmsNorm, as the exporter writes it.
    """

    source = "CANN `ops-nn`, `norm/rms_norm`"

    def infer(
        self, x: TensorType, gamma: TensorType, gamma_of_sum: TensorType | None = None
    ) -> Sequence[TensorType]:
        return super().infer(x, gamma, gamma_of_sum) if gamma_of_sum else _normalised(x, gamma)

    def on_cann(self, *inputs: TensorType | None) -> Notes:
        if sum(each is not None for each in inputs) == 3:
            cause = "with three inputs, the parser needs the name NPUAddRmsNorm"
            yield error(cause, "rename the node's type", AtcRule.OTHER_NAME)
        yield from super().on_cann(*inputs)


@operator(domain="npu")
class NPUFusedAddRmsNorm(NPUAddRmsNorm):
    """NPUAddRmsNorm of `x1 * scale` and `x2`."""

    source = "CANN `ops-nn`, `experimental/norm/fused_add_rms_norm`"
    confidence = "certain; likely for the order of the outputs"

    scale: float = 1.0

    def on_cann(self, *inputs: TensorType | None) -> Notes:
        yield from ()  # This parser does read epsilon.

    def decompose(self, g: Builder, *inputs: Any, fused: bool = False) -> list[Value]:
        return super().decompose(g, inputs[0] * self.scale, *inputs[1:], fused=fused)


@operator(domain="npu")
class NPUDeepNorm(Formula):
    """Layer normalisation of `alpha * x + gx`. `beta` comes before `gamma`, and `y` comes last."""

    source = "CANN `ops-nn`, `norm/deep_norm`"
    outputs = ("mean", "rstd", "y")

    alpha: float = 0.3
    epsilon: float = 1e-6

    def infer(
        self, x: TensorType, gx: TensorType, beta: TensorType, gamma: TensorType
    ) -> list[TensorType]:
        y, statistic = _normalised(gx.require_like(x), gamma, beta)
        return [statistic, statistic, y]

    def decompose(self, g: Builder, x: Value, gx: Value, beta: Value, gamma: Value) -> list[Value]:
        u = x * self.alpha + gx
        mean, _, rstd, unit = standardised(g, u, _last_axes(gamma.rank), self.epsilon)
        if g.opset >= 17:
            y = g.LayerNormalization(u, gamma, beta, axis=-gamma.rank, epsilon=self.epsilon)
            return [mean, rstd, y]
        return [mean, rstd, unit * gamma + beta]


@operator(domain="npu")
class NPUGroupNormSilu(Formula):
    """Group normalisation, then SiLU. `mean` and `rstd` are [N, group], in the type of `x`."""

    source = "CANN `ops-nn`, `norm/group_norm_silu`"
    outputs: ClassVar[tuple[str, ...]] = ("y", "mean", "rstd")
    cann_opsets = NPU_OPSETS

    group: int | None = None
    num_groups: int | None = None
    eps: float = 1e-5

    @property
    def _groups(self) -> int:
        count, *others = {self.group, self.num_groups} - {None} or {0}
        message = "group is {} and num_groups {}, expected one count of 1 or more"
        require((count or 0) > 0 and not others, message, self.group, self.num_groups)
        return count or 0

    def infer(
        self, x: TensorType, gamma: TensorType | None = None, beta: TensorType | None = None
    ) -> Sequence[TensorType]:
        dtype, channels = one_float_type(x), x.extent(1)
        divided(channels, "x has {} channels", group=self._groups)
        filled = (x.size > 0) | (equal(x.extent(0), 0) & (channels > 0))
        require(filled, "the groups of x are empty, expected 1 element or more")
        for each in filter(None, (gamma, beta)):
            each.require_dtype({dtype, DataType.FLOAT})
            each.require_shape([channels])
        return [TensorType(dtype, x.shape), *[TensorType(dtype, [x.extent(0), self._groups])] * 2]

    def _activated(self, g: Builder, z: Value) -> Value:
        return z * g.Sigmoid(z)

    def decompose(
        self, g: Builder, x: Value, gamma: Value | None = None, beta: Value | None = None
    ) -> list[Value]:
        length = g.Div(g.ReduceProd(g.Slice(g.Shape(x), [1], [MAX_RANK])), self._groups)
        grouped = g.reshape(x, [x.extent(0), self._groups, length])
        mean, _, rstd, unit = standardised(g, grouped, (-1,), self.eps)
        z = g.reshape(unit, [g.Shape(x)]) * (along(g, gamma, x.rank - 2) if gamma else 1)
        z += along(g, beta, x.rank - 2) if beta else 0
        return [self._activated(g, z), g.Squeeze(mean, axes=[2]), g.Squeeze(rstd, axes=[2])]


@operator()
class GroupNormRelu(NPUGroupNormSilu):
    """Group normalisation, then ReLU. Without `eps`, the parser takes 0."""

    source = "CANN `ops-nn`, `group_normal_relu_onnx_plugin.cpp`"
    outputs = ("y",)
    cann_opsets = {"": opsets(8, 16)}

    eps: float = 0.0

    def infer(
        self, x: TensorType, gamma: TensorType | None = None, beta: TensorType | None = None
    ) -> Sequence[TensorType]:
        require(self.num_groups is not None, "the required attribute 'num_groups' is missing")
        return super().infer(x, gamma, beta)[:1]

    def _activated(self, g: Builder, z: Value) -> Value:
        return g.Max(z, 0.0)
