"""Normalisation over the last axes, and over groups of channels."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ortops.definition import (
    Array,
    Builder,
    DataType,
    Note,
    Operator,
    TensorType,
    Value,
    equal,
    error,
    exact_div,
    known,
    operator,
    require,
)
from ortops.definition.notes import NPU_OPSETS
from ortops.limits import MAX_RANK
from ortops.ops.channels import along, along_nodes
from ortops.ops.checks import ignored_by_parser, one_float_type
from ortops.ops.nn.functions import sigmoid


def _normalised(x: TensorType, *weights: TensorType) -> tuple[TensorType, TensorType]:
    """The types of the result and of a statistic, over the last axes that the weights span."""
    first, dtype = weights[0], one_float_type(x)
    require(known(first.rank), f"the rank of {first.name} is unknown; declare it")
    require(
        (x.rank >= first.rank) & (first.rank > 0),
        f"{first.name} has rank {{}}, expected 1 to {{}}",
        first.rank,
        x.rank,
    )
    last = [x.extent(axis) for axis in range(-first.rank, 0)]
    for each in weights:
        each.require_dtype({dtype, DataType.FLOAT})
        last = list(each.require_shape(last))
    require(first.size > 0, f"{first.name} has {{}} elements, expected 1 or more", first.size)
    if x.shape is None:
        return TensorType(dtype), TensorType(DataType.FLOAT)
    outer = x.shape[: -len(last)]
    return TensorType(dtype, [*outer, *last]), TensorType(
        DataType.FLOAT, [*outer, *[1] * len(last)]
    )


def _last_axes(rank: Any) -> tuple[int, ...]:
    return tuple(range(-rank, 0))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _RmsNorm(Operator):
    """Of one input or of the sum of two. The last input is gamma."""

    confidence = "certain"
    outputs = ("y", "rstd", "sum")
    cann_opsets = NPU_OPSETS

    epsilon: float = 1e-6

    def _infer(self, *inputs: TensorType | None) -> list[TensorType]:
        x, *more, gamma = (each for each in inputs if each is not None)
        y, rstd = _normalised(more[0].require_like(x) if more else x, gamma)
        return [y, rstd, *[y] * len(more)]

    def on_cann(self, *inputs: TensorType | None) -> Iterator[Note]:
        return ignored_by_parser(epsilon=(self.epsilon, 1e-6))

    def compute(self, *inputs: Array | None) -> list[Array]:
        x, *more, gamma = (each for each in inputs if each is not None)
        x = x + more[0] if more else x
        rstd = 1 / np.sqrt(np.square(x).mean(_last_axes(gamma.ndim), keepdims=True) + self.epsilon)
        return [x * rstd * gamma, rstd, x]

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
class NPURmsNorm(_RmsNorm):
    """`x / sqrt(mean(x²) + epsilon) * gamma`, over the last axes that `gamma` spans.

    `rstd` is always float32. With three inputs the node is an NPUAddRmsNorm, as the exporter writes it.
    """

    source = "CANN `ops-nn`, `norm/rms_norm`"

    def infer(
        self, x: TensorType, gamma: TensorType, gamma_of_sum: TensorType | None = None
    ) -> list[TensorType]:
        return self._infer(x, gamma, gamma_of_sum)

    def on_cann(self, *inputs: TensorType | None) -> Iterator[Note]:
        if sum(each is not None for each in inputs) == 3:
            yield error(
                "with three inputs, the parser needs the name NPUAddRmsNorm",
                "rename the node's type",
            )
        yield from super().on_cann(*inputs)


@operator(domain="npu")
class NPUAddRmsNorm(_RmsNorm):
    """NPURmsNorm of `x1 + x2`. The sum is not rounded first, as on chips after the Ascend 910B."""

    source = "CANN `ops-nn`, `norm/add_rms_norm`"

    def infer(self, x1: TensorType, x2: TensorType, gamma: TensorType) -> list[TensorType]:
        return self._infer(x1, x2, gamma)


@operator(domain="npu")
class NPUDeepNorm(Operator):
    """Layer normalisation of `alpha * x + gx`. `beta` comes before `gamma`, and `y` comes last."""

    source = "CANN `ops-nn`, `norm/deep_norm`"
    confidence = "certain"
    outputs = ("mean", "rstd", "y")

    alpha: float = 0.3
    epsilon: float = 1e-6

    def infer(
        self, x: TensorType, gx: TensorType, beta: TensorType, gamma: TensorType
    ) -> list[TensorType]:
        y, statistic = _normalised(gx.require_like(x), gamma, beta)
        return [statistic, statistic, y]

    def compute(self, x: Array, gx: Array, beta: Array, gamma: Array) -> list[Array]:
        mean, rstd, unit = _standardised(self.alpha * x + gx, _last_axes(gamma.ndim), self.epsilon)
        return [mean, rstd, unit * gamma + beta]

    def decompose(self, g: Builder, x: Value, gx: Value, beta: Value, gamma: Value) -> list[Value]:
        u = x * self.alpha + gx
        mean, rstd, unit = _standardised_nodes(g, u, _last_axes(gamma.rank), self.epsilon)
        if g.opset >= 17:
            return [
                mean,
                rstd,
                g.LayerNormalization(u, gamma, beta, axis=-gamma.rank, epsilon=self.epsilon),
            ]
        return [mean, rstd, unit * gamma + beta]


@operator(domain="npu")
class NPUGroupNormSilu(Operator):
    """Group normalisation, then SiLU. `mean` and `rstd` are [N, group], in the type of `x`."""

    source = "CANN `ops-nn`, `norm/group_norm_silu`"
    confidence = "certain"
    outputs = ("y", "mean", "rstd")
    cann_opsets = NPU_OPSETS

    group: int | None = None
    num_groups: int | None = None
    eps: float = 1e-5

    @property
    def _groups(self) -> int:
        given = {self.group, self.num_groups} - {None}
        count = given.pop() if len(given) == 1 else None
        require(
            (count or 0) > 0,
            "group is {} and num_groups {}, expected one count of 1 or more",
            self.group,
            self.num_groups,
        )
        return count or 0

    def infer(
        self, x: TensorType, gamma: TensorType | None = None, beta: TensorType | None = None
    ) -> list[TensorType]:
        dtype, channels = one_float_type(x), x.extent(1)
        exact_div(
            channels,
            self._groups,
            "x has {} channels, expected a multiple of group = {}",
            channels,
            self._groups,
        )
        require(
            (x.size > 0) | (equal(x.extent(0), 0) & (channels > 0)),
            "the groups of x are empty, expected 1 element or more",
        )
        for each in filter(None, (gamma, beta)):
            each.require_dtype({dtype, DataType.FLOAT})
            each.require_shape([channels])
        return [TensorType(dtype, x.shape), *[TensorType(dtype, [x.extent(0), self._groups])] * 2]

    def compute(
        self, x: Array, gamma: Array | None = None, beta: Array | None = None
    ) -> list[Array]:
        grouped = x.reshape(len(x), self._groups, x[:1].size // self._groups or 1)
        mean, rstd, unit = _standardised(grouped, (-1,), self.eps)
        z = unit.reshape(x.shape) * (1 if gamma is None else along(gamma, x.ndim - 2))
        z += 0 if beta is None else along(beta, x.ndim - 2)
        return [z * sigmoid(z), mean[..., 0], rstd[..., 0]]

    def decompose(
        self, g: Builder, x: Value, gamma: Value | None = None, beta: Value | None = None
    ) -> list[Value]:
        length = g.Div(g.ReduceProd(g.Slice(g.Shape(x), [1], [MAX_RANK])), self._groups)
        mean, rstd, unit = _standardised_nodes(
            g, g.reshape(x, [x.extent(0), self._groups, length]), (-1,), self.eps
        )
        z = g.reshape(unit, [g.Shape(x)]) * (
            along_nodes(g, gamma, gamma.size, x.rank - 2) if gamma else 1
        )
        z += along_nodes(g, beta, beta.size, x.rank - 2) if beta else 0
        return [z * g.Sigmoid(z), g.Squeeze(mean, axes=[2]), g.Squeeze(rstd, axes=[2])]


def _standardised(x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array, Array]:
    """The mean, the reciprocal standard deviation, and `x` with both applied."""
    mean = x.mean(axes, keepdims=True)
    rstd = 1 / np.sqrt(np.square(x - mean).mean(axes, keepdims=True) + epsilon)
    return mean, rstd, (x - mean) * rstd


def _standardised_nodes(
    g: Builder, x: Value, axes: Sequence[int], epsilon: float
) -> tuple[Value, Value, Value]:
    mean = g.ReduceMean(x, axes=axes)
    centred = x - mean
    rstd = g.Reciprocal(g.Sqrt(g.ReduceMean(centred * centred, axes=axes) + epsilon))
    return mean, rstd, centred * rstd
