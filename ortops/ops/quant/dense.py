"""MatMul and Gemm on int8 data."""

from ortops.definition import Builder, DataType, Dim, TensorType, Value, operator, require
from ortops.ops.quant import products
from ortops.ops.quant.layer import Weighted


@operator(domain="ortops")
class IntegerMatMul(Weighted):
    """A deploy model's MatMul: `(x - offset) @ weight`, exactly, in int32."""

    _summed_axis = -2

    def _depth(self, x: TensorType) -> Dim:
        return x.extent(-1)

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        weight = self._weight_type(x, weight, None)
        if x.shape is not None and len(x.shape) > 1:
            rows, columns, batch = products.matmul_shape(x, weight)
            return TensorType(DataType.INT32, None if batch is None else [*batch, rows, columns])
        products.require_depth(x.extent(-1), weight.extent(-2), "x")
        if x.shape is None or weight.shape is None:
            return TensorType(DataType.INT32)
        return TensorType(DataType.INT32, [*weight.shape[:-2], weight.shape[-1]])

    def decompose(self, g: Builder, x: Value, weight: Value) -> Value:
        weight = self.weights(g, weight)
        return _product(g, x, int(self.offset), weight, weight.extent(-2))


@operator(domain="ortops")
class IntegerGemm(Weighted):
    """A deploy model's Gemm, exact in the same way. `alpha` and `beta` other than 1 are refused."""

    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False

    @property
    def _summed_axis(self) -> int:
        return int(self.transB)

    def _depth(self, x: TensorType) -> Dim:
        return x.extent(int(not self.transA))

    def infer(
        self, x: TensorType, weight: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        weight = self._weight_type(x, weight, bias)
        message = "alpha is {} and beta is {}, expected 1: the compiler's use of others is unknown"
        require(self.alpha == self.beta == 1, message, self.alpha, self.beta)
        for matrix in (x, weight):
            matrix.dims(2)
        rows, columns, _ = products.matmul_shape(x, weight, (self.transA, self.transB))
        if bias:
            bias.require_broadcast_to([rows, columns])
        return TensorType(DataType.INT32, [rows, columns])

    def decompose(self, g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
        weight = self.weights(g, weight)
        a = products.swapped(g, x) if self.transA else x
        b = products.swapped(g, weight) if self.transB else weight
        return _product(g, a, int(self.offset), b, weight.extent(self._summed_axis)) + (bias or 0)


def _product(g: Builder, x: Value, offset: int, weight: Value, depth: Dim) -> Value:
    return products.bytewise(
        g, x, offset, lambda byte, own: products.matmul(g, byte, weight, depth, (own, 0))
    )
