"""MatMul and Gemm on int8 data."""

from ortops.definition import Array, Builder, DataType, TensorType, Value, operator, require
from ortops.ops.quant import products
from ortops.ops.quant.layer import Layer


@operator(domain="ortops")
class IntegerMatMul(Layer):
    """A deploy model's MatMul: `(x - offset) @ weight`, exactly, in int32."""

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        self._require_types(x, weight)
        if x.shape is not None and len(x.shape) > 1:
            rows, columns, batch = products.matmul_shape(x, weight)
            return TensorType(DataType.INT32, None if batch is None else [*batch, rows, columns])
        products.require_depth(x.extent(-1), weight.extent(-2), "x")
        if x.shape is None or weight.shape is None:
            return TensorType(DataType.INT32)
        return TensorType(DataType.INT32, [*weight.shape[:-2], weight.shape[-1]])

    def compute(self, x: Array, weight: Array) -> Array:
        return products.wrapped(self._centred(x) @ weight)

    def decompose(self, g: Builder, x: Value, weight: Value) -> Value:
        return products.matmul_nodes(g, x, weight, weight.extent(-2), (int(self.offset), 0))


@operator(domain="ortops")
class IntegerGemm(Layer):
    """A deploy model's Gemm, exact in the same way. `alpha` and `beta` other than 1 are refused."""

    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False

    def infer(
        self, x: TensorType, weight: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        self._require_types(x, weight, bias)
        message = (
            "alpha is {} and beta is {}, expected 1: what the compiler makes of others is unknown"
        )
        require(self.alpha == self.beta == 1, message, self.alpha, self.beta)
        for matrix in (x, weight):
            matrix.dims(2)
        rows, columns, _ = products.matmul_shape(x, weight, (self.transA, self.transB))
        if bias:
            bias.require_broadcast_to([rows, columns])
        return TensorType(DataType.INT32, [rows, columns])

    def compute(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        y = self._centred(x.T if self.transA else x) @ (weight.T if self.transB else weight)
        return products.wrapped(y if bias is None else y + bias)

    def decompose(self, g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
        depth = weight.extent(int(self.transB))
        x, weight = (
            g.Transpose(v, perm=[1, 0]) if swap else v
            for v, swap in ((x, self.transA), (weight, self.transB))
        )
        y = products.matmul_nodes(g, x, weight, depth, (int(self.offset), 0))
        return y + bias if bias else y
