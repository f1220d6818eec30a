"""Softmaxes with a scale and a mask."""

from ortops.definition import Builder, DataType, Formula, TensorType, Value, operator
from ortops.definition.dims import Dim, agree, equal, exact_div, is_equal, require
from ortops.definition.notes import NPU_OPSETS, Notes, misparsed, opsets, remark
from ortops.ops.checks import at_least, one_float_type, rank_within
from ortops.ops.indices import count_to
from ortops.ops.nn.functions import softmax

_MASKED = -10000.0


@operator(domain="npu")
class NPUScaledMaskedSoftmax(Formula):
    """The softmax of `x * scale` along the last of four axes, with -10000 wherever `mask` is true.

    That value is finite, so a row that is wholly masked comes out uniform. `fixed_triu_mask` ignores
    `mask`, and masks everything above the diagonal.
    """

    source = "CANN `ops-transformer`, `npu_scaled_masked_softmax_onnx_plugin.cpp`"
    confidence = "certain; likely for fixed_triu_mask"
    cann_opsets = NPU_OPSETS

    scale: float = 1.0
    fixed_triu_mask: bool = False

    def infer(self, x: TensorType, mask: TensorType) -> TensorType:
        if not self.fixed_triu_mask:
            mask.require_dtype([DataType.BOOL])
            mask.require_broadcast_to(x.dims(4))
        return TensorType(one_float_type(x), x.dims(4))

    def decompose(self, g: Builder, x: Value, mask: Value) -> Value:
        if self.fixed_triu_mask:
            mask = count_to(g, x.extent(3)) > count_to(g, x.extent(2))[:, None]
        return g.Softmax(g.Where(mask, _MASKED, x * self.scale))


@operator(domain="npu")
class NPUMaskedSoftmaxWithRelPosBias(Formula):
    """Swin's `softmax(x * scale_value + atten_mask + relative_pos_bias)`.

    `x` is [B·W, N, S1, S2] or [B, W, N, S1, S2]. The mask has a matrix for each of the W windows, and
    the bias one for each of the N heads. Either may have further axes of extent 1.
    """

    source = "CANN `ops-nn`, `norm/masked_softmax_with_rel_pos_bias`"
    cann_opsets = {"npu": opsets(1, 1), "": opsets(11, 19)}
    omissible = ("atten_mask",)

    scale_value: float = 1.0
    inner_precision_mode: int = 0

    def infer(
        self, x: TensorType, atten_mask: TensorType | None, relative_pos_bias: TensorType
    ) -> TensorType:
        rank_within(4, 5, x)
        cells, bias = x.extent(-2) * x.extent(-1), relative_pos_bias
        at_least(1, x.extent(-3) * cells, "a window of x has {} elements")
        for each in filter(None, (atten_mask, bias)):
            rank_within(3, 5, each)
            for axis in (-2, -1):
                agree(each.extent(axis), x.extent(axis), f"axis {axis} of {each.name}")
        agree(bias.extent(-3), x.extent(-3), f"the number of heads of {bias.name}")
        agree(bias.size, x.extent(-3) * cells, f"the size of {bias.name}")
        if mask := atten_mask:
            at_least(1, windows := self._windows(mask), "atten_mask has {} windows")
            agree(mask.size, windows * cells, "the size of atten_mask, which all heads share,")
            message = "x has {} windows, expected a multiple of {}"
            exact_div(x.extent(-4), windows, message, x.extent(-4), windows)
            message = "x has {} windows in an image, expected {}"
            require(equal(x.rank, 4) | equal(x.extent(-4), windows), message, x.extent(-4), windows)
        return TensorType(one_float_type(x, atten_mask, bias), x.shape)

    def _windows(self, mask: TensorType) -> Dim:
        return mask.extent(is_equal(mask.rank, 5))

    def on_cann(self, *inputs: TensorType | None) -> Notes:
        if "scale_value" not in self.site.attributes:
            cause = "without scale_value, the parser takes 0 where PyTorch has 1"
            yield misparsed(cause, "set it", scale_value=0.0)

    def decompose(self, g: Builder, x: Value, mask: Value | None, bias: Value) -> Value:
        heads, *cells = (x.extent(axis) for axis in (-3, -2, -1))
        windows = self._windows(mask) if mask else 1
        scores = g.Reshape(x, [-1, windows, heads, *cells]) * self.scale_value
        scores += g.Reshape(mask, [windows, 1, *cells]) if mask else 0
        return g.reshape(g.Softmax(scores + g.Reshape(bias, [heads, *cells])), [g.Shape(x)])


@operator(domain="npu")
class NPUDropoutWithAddSoftmax(Formula):
    """`softmax(alpha * a + b)` along `dim`, twice, after a mask of ones.

    Like the parser, it drops nothing, whatever `prob` is.
    """

    source = "CANN `ops-nn`, `npu_dropout_with_add_softmax_onnx_plugin.cpp`"
    signature = "float[...], float[...] -> uint8[...], float[...], float[...]"
    outputs = ("mask", "softmax", "y")
    cann_opsets = NPU_OPSETS

    alpha: float
    prob: float = 0.0
    dim: int = -1

    def infer(self, a: TensorType, b: TensorType) -> list[TensorType]:
        at_least(1, a.extent(self.dim), "the axis dim has extent {}")
        return list(super().infer(a, b))

    def on_cann(self, a: TensorType, b: TensorType) -> Notes:
        if a.dtype != DataType.FLOAT16:
            yield remark("the parser computes and returns float16", "expect that much error")

    def decompose(self, g: Builder, a: Value, b: Value) -> list[Value]:
        y = softmax(g, a * self.alpha + b, self.dim)
        return [g.Expand(g.constant(1, DataType.UINT8), g.Shape(a)), y, g.Identity(y)]
