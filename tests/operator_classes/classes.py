"""Operators that several tests compile."""

from pyasc import DataType, Operator, Tensor


@Operator.register("CustomReLU")
class Rectifier:
    def __init__(self, inplace=False):
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        if self.inplace:
            x[x < 0] = 0
            return x
        y = Tensor(shape=x.shape, dtype=x.dtype)
        y[:] = x.maximum(0)
        return y

    def backward(self, gradient: Tensor, x: Tensor) -> Tensor:
        passed = Tensor(shape=x.shape, dtype=x.dtype)
        passed[:] = gradient * (x > 0)
        return passed

    def infer_shape(self, shape):
        return shape

    def infer_dtype(self, dtype):
        return dtype

    def get_attrs(self):
        return {"inplace": self.inplace}


@Operator.register("CustomAdd")
class StrictSum:
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        total = Tensor(shape=a.shape, dtype=a.dtype)
        total[:] = a + b
        return total

    def infer_shape(self, a, b):
        assert a == b, "形状不同"
        return a

    def infer_dtype(self, a, b):
        assert a == b and a != DataType.INT64, "no such dtypes"
        return a


@Operator.register("GatedSquare")
class GatedSquare:
    def forward(self, x, gate, scale=0.5):
        return x * x * gate.sigmoid() * scale

    def backward(self, gradient, x, gate, scale: float):
        opened = gate.sigmoid()
        return 2 * scale * gradient * x * opened, scale * gradient * x * x * opened * (1 - opened)


@Operator.register("RMSNorm")
class RmsNorm:
    def forward(self, x: Tensor, weight: Tensor[1], epsilon: float = 1e-6):
        scale = ((x * x).mean(axis=-1, keepdims=True) + epsilon).rsqrt()
        return x * scale * weight, scale

    def infer_shape(self, x, weight):
        assert x[-1:] == weight, "the weight is one row"
        return x, x[:-1] + (1,)
