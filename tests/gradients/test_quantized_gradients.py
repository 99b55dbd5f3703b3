"""A matmul by quantised weights gives the gradient of its activations, straight through their rounding."""

import pytest
import torch

import pypto
from helpers import assert_close
from quantized_matrices import KINDS, packed_matrix, random_matrix


@pypto.jit
def linear(x: pypto.Tensor([pypto.DYNAMIC, ...]), weight, in_int8: bool):
    return pypto.matmul(pypto.quantize_groups(x) if in_int8 else x, weight, x.dtype, b_trans=True)


def check(kernel, x, weight, values, *options):
    y = kernel(x.requires_grad_(), weight, *options)
    grad = torch.randn_like(y)
    expected = grad.double() @ values
    size = expected.abs().max()
    assert_close(torch.autograd.grad(y, x, grad)[0] / size.to(x.dtype), expected / size.to(x.dtype).double())


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_packed_weight(kind, interpreted):
    check(linear, torch.randn(3, 288), *packed_matrix(kind, 18, 288), True)


@pytest.mark.parametrize("in_int8", [False, True])
@pytest.mark.parametrize("make", [packed_matrix, random_matrix])
def test_batches_and_a_short_last_group(make, in_int8, interpreted):
    check(linear, torch.randn(2, 3, 40).bfloat16(), *make("4 bits", 5, 40), in_int8)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["4 bits", "4 bits in two levels", "8 bits, signed", "a table"])
def test_compiled(kind, compiled):
    check(linear, torch.randn(37, 512), *packed_matrix(kind, 70, 512), True)


def test_activations_that_are_rounded_once_for_a_loop_over_tiles(interpreted):
    @pypto.jit
    def tiled(x: pypto.Tensor([pypto.DYNAMIC, 64]), weight):
        y = pypto.zeros(x.shape[0], 18)
        for row in pypto.loop(0, x.shape[0], 4):
            rounded = pypto.quantize_groups(x[row : row + 4])
            for _ in pypto.loop(2):
                y[row:] = y[row : row + 4] + pypto.matmul(rounded, weight, b_trans=True) / 2
        return y

    check(tiled, torch.randn(7, 64), *packed_matrix("4 bits", 18, 64))


def test_scales_and_offsets_of_a_weight_can_be_trained(interpreted):
    codes, x = torch.randint(0, 16, (5, 64), dtype=torch.uint8), torch.randn(3, 64)
    factors = scale, offset = [torch.randn(5, 2, requires_grad=True) for _ in range(2)]
    y = linear(x, pypto.Quantized(codes, scale, offset), False)
    expected = x @ (codes.view(5, 2, 32) * scale[..., None] + offset[..., None]).flatten(1).T
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), factors) for each in (y, expected)), rtol=1e-4, atol=1e-4
    )
