"""Operators that copy elements to other places, or into another type or memory layout."""

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import agree, require
from ortops.definition.dtypes import INTEGERS, NUMBERS
from ortops.definition.notes import NPU_OPSETS, Notes, error, opsets
from ortops.ops.checks import at_least, one_or, positive, rank_within, result
from ortops.ops.indices import at_most, choice, count_to, in_range, lengths_up_to, places_in_runs

_TYPES = (*NUMBERS, DataType.BOOL)


@operator(domain="npu")
class NPUTranspose(Formula):
    """Transpose."""

    source = "The exporter of a preview of torch_npu 5.0.RC1"

    perms: tuple[int, ...]
    require_contiguous: bool = True

    @property
    def _order(self) -> list[int]:
        return [axis + len(self.perms) * (axis < 0) for axis in self.perms]

    def infer(self, x: TensorType) -> TensorType:
        x.require_dtype(_TYPES)
        valid = sorted(self._order) == list(range(len(self.perms)))
        require(valid, "perms is {}, expected each axis once", self.perms)
        return TensorType(x.dtype, [x.dims(len(self.perms))[axis] for axis in self._order])

    def decompose(self, g: Builder, x: Value) -> Value:
        return g.Transpose(x, perm=self._order or None)


@operator(domain="npu")
class NPUBroadcast(Formula):
    """`x`, broadcast to `sizes`."""

    source = "The exporter of a preview of torch_npu 5.0.RC1"

    sizes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        x.require_dtype(_TYPES)
        at_least(0, min(self.sizes, default=0), "sizes has the entry {}")
        x.require_broadcast_to(self.sizes)
        return result(x.dtype, self.sizes)

    def decompose(self, g: Builder, x: Value) -> Value:
        return g.Expand(x, g.constant(self.sizes))


@operator()
class Triu(Formula):
    """Zeroes what lies below the main diagonal of the last two axes.

    The parser reads no attribute, so a `diagonal` other than 0 is refused.
    """

    source = "CANN `ops-math`, `similar_opp_onnx_plugin.cpp`"
    signature = "number|bool[..., m, n] -> number[..., m, n]"
    cann_opsets = {"": opsets(13, 16)}

    diagonal: int = 0

    def infer(self, x: TensorType) -> list[TensorType]:
        require(self.diagonal == 0, f"diagonal is {self.diagonal}, but the parser always uses 0")
        return list(super().infer(x))

    def decompose(self, g: Builder, x: Value) -> Value:
        below = count_to(g, x.extent(-1)) < count_to(g, x.extent(-2))[:, None]
        return choice(g, below, g.constant(0, x.dtype), x)


@operator()
class RepeatWithPad(Formula):
    """NumPy's `repeat` along `axis`, cut or padded at the end to the length `capacity`."""

    source = "CANN `ops-math`, `repeat_with_pad_onnx_plugin.cpp`"
    confidence = "likely"
    cann_opsets = {"": opsets(8, 18)}

    capacity: int = 0
    axis: int = 0

    def infer(self, x: TensorType, repeats: TensorType, pad_value: TensorType) -> TensorType:
        positive(capacity=self.capacity)
        x.require_dtype(_TYPES)
        pad_value.require_dtype([x.dtype])
        agree(pad_value.size, 1, "the size of pad_value")
        repeats.require_dtype(INTEGERS)
        rank_within(0, 1, repeats)
        one_or(repeats.size, x.extent(self.axis), "repeats has {} entries")
        shape = x.with_extent(self.axis, self.capacity).shape
        return TensorType(x.dtype) if shape is None else result(x.dtype, shape)

    def decompose(self, g: Builder, x: Value, repeats: Value, pad_value: Value) -> Value:
        counts = at_most(g, in_range(g, repeats, 2**63 - 1), self.capacity)
        ends = at_most(g, g.CumSum(g.Expand(counts, [x.extent(self.axis)]), 0), self.capacity)
        sources, _ = places_in_runs(g, lengths_up_to(g, g.Concat(ends, [self.capacity], axis=0)))
        axis, shape = self.axis + x.rank * int(self.axis < 0), g.Shape(x)
        pad = g.Expand(g.Reshape(pad_value, [1]), [shape[:axis], 1, shape[axis + 1 :]])
        return g.Gather(g.Concat(x, pad, axis=self.axis), sources, axis=self.axis)


@operator(domain="npu")
class NPUDtypeCast(Formula):
    """Cast, to the type that the model declares for the result.

    No public source says how a node would name that type, so one without a declaration is refused.
    """

    source = "CANN `ops-math`, `npu_dtype_onnx_plugin.cpp`"
    confidence = "likely"
    cann_opsets = NPU_OPSETS
    needs_declared_types = True

    def infer(self, x: TensorType) -> TensorType:
        x.require_dtype(_TYPES)
        dtype = self.site.declared[0]
        require(dtype is not None, "nothing says which type to cast to; declare its output's")
        y = TensorType(dtype or x.dtype, x.shape, name="its output")
        y.require_dtype(_TYPES)
        return y

    def on_cann(self, x: TensorType) -> Notes:
        yield error("the parser sets no type to cast to", "use the standard Cast")

    def decompose(self, g: Builder, x: Value) -> Value:
        return g.cast(x, self.site.declared[0] or x.dtype)


@operator(domain="npu")
class NPUFormatCast(Formula):
    """The identity. Only the device's layout changes, and even Huawei's parser ignores the attributes."""

    source = "CANN `ops-math`, `conversion/npu_format_cast`"
    cann_opsets = NPU_OPSETS
    moves_data = True

    acl_format: int = 0
    customize_dtype: int | None = None

    def infer(self, x: TensorType) -> TensorType:
        return x

    def decompose(self, g: Builder, x: Value) -> Value:
        return x
