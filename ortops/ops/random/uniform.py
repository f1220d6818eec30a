"""RandomUniformLike and RandomUniform."""

import dataclasses
import math
from typing import Any

import numpy as np

from ortops.definition import Array, Builder, DataType, Operator, TensorType, Value, operator
from ortops.definition.base import LeaveAsIs
from ortops.definition.dims import require
from ortops.definition.dtypes import FLOATS, HALVES, type_name, widened
from ortops.definition.notes import AtcRule, Notes, error, opsets, remark, stock_refuses, warning
from ortops.limits import MAX_RANK
from ortops.ops.checks import result
from ortops.ops.random import generators, philox


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Uniform(Operator):
    """Uniform random numbers from the chip's Philox generator."""

    source = "CANN `ops-math`, `random_uniform_like_onnx_plugin.cpp` and `random/random_uniform_v2`"
    confidence = "certain for the Ascend 950 kernel; likely for other chips and for float64"
    cann_opsets = {"": opsets(8, 18)}
    shape_only = True
    stateful = True

    low: float = 0.0
    high: float = 1.0
    seed: float = 0.0
    dtype: int | None = None

    def __post_init__(self) -> None:
        require(-(2**31) - 1 < self.seed < 2**31, "seed is {}, expected an int32", self.seed)
        # Made here, not on first use, where two threads could each make one.
        self.__dict__["_stream"] = philox.Stream(int(self.seed))

    def _type(self, *like: TensorType) -> DataType:
        declared = self.site.declared[0] if self.site.declared else None
        inherited = like[0].dtype if like and like[0].dtype in FLOATS else DataType.FLOAT
        code = self.dtype if self.dtype is not None else declared or inherited
        wanted = "1 (float32), 10 (float16), 11 (float64) or 16 (bfloat16)"
        require(code in FLOATS, f"the output type is {int(code)}, expected {wanted}")
        return DataType(code)

    def on_cann(self, *like: TensorType) -> Notes:
        dtype = self._type(*like)
        taken = (DataType.FLOAT, DataType.FLOAT16, *[DataType.DOUBLE] * len(like))
        name, wanted = type_name(dtype), ", ".join(map(type_name, taken))
        if dtype not in taken and self.dtype is not None:
            cause = f"dtype is {name}; the parser takes {wanted}"
            yield error(cause, "cast the result", AtcRule.RANDOM_TYPE)
        if self.dtype is None and dtype != DataType.FLOAT:
            cause = f"without dtype, the parser may give float32 where the model has {name}"
            yield warning(cause, "set dtype", AtcRule.RANDOM_TYPE)
        if not float(self.seed).is_integer():
            cause = f"the seed {self.seed:g} is truncated to {int(self.seed)}"
            yield remark(cause, "use a whole number")
        if int(self.seed) == 0:
            cause = "a seed of 0, or none, means fresh entropy: no run can be reproduced"
            yield remark(cause, "set a seed of 1 or more to compare with the chip")

    def on_stock_runtime(self, *like: TensorType) -> Notes:
        dtype = self._type(*like)
        if self.dtype is None and like and (given := like[0].dtype) != dtype:
            yield stock_refuses(f"without dtype, it takes the input's type, {type_name(given)}")
        elif self.site.opset >= generators.FIRST_OPSET_WITHOUT_KERNELS:
            yield stock_refuses(f"it has no kernel for this operator at opset {self.site.opset}")
        elif dtype in HALVES:
            yield stock_refuses(f"it has no {type_name(dtype)} kernel for this operator")

    def _bounds(self, dtype: DataType) -> tuple[Any, Any]:
        """The width and the start of the range: float32 numbers, rounded to `dtype`, widened."""
        with np.errstate(all="ignore"):
            low = np.float32(self.low)
            pair = np.array([np.float32(self.high) - low, low])
            width, start = pair.astype(dtype.numpy()).astype(widened(dtype).numpy())
        return width, start

    def _draw(self, shape: tuple[int, ...], dtype: DataType) -> Array:
        stream, count = self.__dict__["_stream"], math.prod(shape)
        counter, bounds = stream.advance(count), self._bounds(dtype)
        drawn = philox.uniform(stream.key, counter, count, dtype, bounds, self.site.threads)
        return drawn.reshape(shape)

    def accelerate(self, g: Builder, *like: Value) -> list[Value]:
        return g.python_op(self, *like)

    def _decompose(self, g: Builder, shape: Value, *like: Value) -> Value:
        """CANN's own decomposition: a generator, Mul and Add, each rounded to the output type."""
        dtype = self._type(*like)
        if g.options.random == "kernel":
            generator = dataclasses.replace(self, low=0.0, high=1.0, dtype=dtype)
            unit = g.cast(g.python_op(generator, *like)[0], widened(dtype))
        elif g.options.random == "philox":
            unit = generators.exact_stream(g, shape, int(self.seed), dtype)
        elif self._is_target_generator(g, *like):
            raise LeaveAsIs
        else:
            unit = generators.target_generator(g, shape, int(self.seed), dtype)
        width, start = self._bounds(dtype)
        # Given half-precision nodes, ONNX Runtime would skip the rounding between the two.
        return g.Add(g.cast(g.cast(unit * width, dtype), widened(dtype)), start)

    def _is_target_generator(self, g: Builder, *like: Value) -> bool:
        """Whether the node is already what `lower` would write as its generator."""
        return (
            g.opset < generators.FIRST_OPSET_WITHOUT_KERNELS
            and self.site.standard
            and (self.low, self.high) == (0, 1)
            and self.dtype in (DataType.FLOAT, DataType.DOUBLE)
            and [x.dtype for x in like] == [DataType.FLOAT]
            and (self.seed.is_integer() and (self.seed != 0 or "seed" not in self.site.attributes))
        )


@operator()
class RandomUniformLike(_Uniform):
    """Uniform random numbers in the shape of `x`, from CANN's Philox stream.

    The stream is TensorFlow's, as in the Ascend 950 kernel. `seed` is truncated to an integer, and
    0 means fresh entropy. Each node of each session starts the stream anew, and each run advances
    it. The result is `u * (high - low) + low`, with both steps rounded to the output type. Without
    `dtype`, that is the type that the graph declares, else the float type of `x`, else float32.
    """

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self._type(x), x.shape)

    def compute(self, x: Array) -> Array:
        return self._draw(x.shape, self._type(TensorType(DataType.from_numpy(x.dtype))))

    def decompose(self, g: Builder, x: Value) -> Value:
        return self._decompose(g, g.shape(x), x)


@operator()
class RandomUniform(_Uniform):
    """Uniform random numbers in a fixed shape, exactly as RandomUniformLike draws them.

    CANN's integer forms use another generator, and are refused.
    """

    shape: tuple[int, ...]

    def infer(self) -> TensorType:
        message = "shape is {}, expected no negative extent"
        require(min(self.shape, default=0) >= 0, message, self.shape)
        rank = len(self.shape)
        require(rank <= MAX_RANK, f"shape has {rank} axes; the limit is {MAX_RANK}")
        return result(self._type(), self.shape)

    def compute(self) -> Array:
        return self._draw(self.shape, self._type())

    def decompose(self, g: Builder) -> Value:
        return self._decompose(g, g.constant(self.shape, DataType.INT64))
