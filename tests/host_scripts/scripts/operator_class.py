"""An operator class is compiled, registered and used in a model. PyTorch finds the device without an import."""

import torch

from pyasc import CompileConfig, DataType, Operator, OpRegistry, Tensor, compile_op


@Operator.register("Square")
class SquareOp:
    def forward(self, x: Tensor) -> Tensor:
        output = Tensor(shape=x.shape, dtype=x.dtype)
        output[:] = x * x
        return output

    def backward(self, grad_output: Tensor, x: Tensor) -> Tensor:
        return grad_output * x * 2

    def infer_dtype(self, dtype):
        assert dtype == DataType.FLOAT32
        return dtype


x = torch.randn(3, 4).to("npu:0")
debugged = compile_op(SquareOp(), config=CompileConfig(python_only=True))
torch.testing.assert_close(debugged.forward(x), x * x)

compile_op(SquareOp(), config=CompileConfig(output_dir="build"))
OpRegistry().register(op_name="Square", op_lib_path="build/libsquare.so", op_desc_path="build/square.json")

from pyasc.torch import Square  # noqa: E402

model = torch.nn.Sequential(torch.nn.Linear(4, 5), Square()).to("npu:0")
gradients = [torch.autograd.grad(y.sum(), model[0].weight) for y in (model(x), model[0](x) ** 2)]
torch.testing.assert_close(*gradients)

graph = torch.npu.NPUGraph()
with torch.no_grad(), torch.npu.graph(graph):
    y = model(x) + 1
x.normal_()
graph.replay()
torch.testing.assert_close(y, model[0](x) ** 2 + 1)
print("agrees on", y.device)
