"""A linear layer with 8-bit weights. The scale, the bias and the activation are fused into the matmul."""

import torch

import pypto


@pypto.jit
def linear_gelu(
    x: pypto.Tensor([pypto.DYNAMIC, ...], pypto.DT_FP32),
    codes: pypto.Tensor([], pypto.DT_INT8),
    scales: pypto.Tensor,
    bias: pypto.Tensor,
) -> pypto.Tensor:
    return pypto.gelu(pypto.matmul(x, pypto.cast(codes, pypto.DT_FP32), b_trans=True) * scales + bias)


def main() -> None:
    layer = torch.nn.Linear(256, 512).requires_grad_(False)
    scales = layer.weight.abs().amax(1) / 127
    codes = (layer.weight / scales[:, None]).round().to(torch.int8)
    x = torch.randn(20, 256)

    y = linear_gelu(x, codes, scales, layer.bias)
    torch.testing.assert_close(y, torch.nn.functional.gelu(x @ (codes * scales[:, None]).T + layer.bias))
    print(f"Quantising changed the result by at most {(y - torch.nn.functional.gelu(layer(x))).abs().max():.1e}")
    print(linear_gelu.explain(x, codes, scales, layer.bias))


if __name__ == "__main__":
    main()
