"""One graph, and one set of kernels, serves every size."""

import math

import pytest
import torch
import torch.nn.functional as F
from backend_checks import with_backend

import tilewright


def attention_block(x, w):
    batch, length, _ = x.shape
    q, k, v = F.linear(x, w).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return F.layer_norm(mixed.transpose(1, 2).reshape(batch, length, 8) + x, [8])


def sizes_as_numbers(x, w):
    length = x.shape[1]
    return x[:, : length // 2].sum(1) / length, x.flatten()[3:] * length**-0.5, torch.arange(length + 1), length * 2


def growing(x, w):
    return torch.cat([x, x[:, 1:]], 1).transpose(0, 1) @ w.T


def resized(x, w):
    return F.interpolate(x.mT, scale_factor=1.5).sin() @ torch.ones(int(x.shape[1] * 1.5), 2)


@pytest.mark.parametrize("function", [attention_block, sizes_as_numbers, growing, resized])
def test_no_size_compiles_anything_new(function, mode):
    w, ours = torch.nn.Parameter(torch.randn(24, 8), requires_grad=False), with_backend(function, fullgraph=True)
    first = torch.randn(3, 10, 8)
    torch._dynamo.mark_dynamic(first, [0, 1])
    assert not tilewright.explain(function, first, w).fallbacks
    seconds = tilewright._core.seconds_compiling()
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, length in [(2, 6), (5, 37), (8, 8), (2, 130)]:
            x = torch.randn(batch, length, 8)
            torch.testing.assert_close(ours(x, w), function(x, w), check_stride=True, rtol=1e-4, atol=1e-4)
    assert tilewright._core.seconds_compiling() == seconds


def test_changing_floats_and_integers(interpreted):
    def function(x, scale, shift):
        return x * scale + shift

    x, ours = torch.randn(5), with_backend(function)
    for scale, shift in [(0.5, 2), (1.25, 3), (-3.0, -7), (1e30, 0)]:
        torch.testing.assert_close(ours(x, scale, shift), function(x, scale, shift))


def test_sizes_that_come_from_data(interpreted):
    def function(x):
        rows = x[x[:, 0] > 0]
        return (rows.sin() @ x.T).sum(0), rows.T * 2, torch.ones(x.gt(1).sum().item()).cumsum(0)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        ours = with_backend(function, fullgraph=True)
        for x in (torch.randn(9, 3), -torch.rand(9, 3), torch.eye(9, 3)):
            torch.testing.assert_close(ours(x), function(x))


def test_a_check_on_data_still_fails(interpreted):
    def function(count):
        size = count.item()
        torch._check(size == 4)
        return torch.ones(size) * 2

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        ours = with_backend(function, fullgraph=True)
        assert ours(torch.tensor(4)).tolist() == [2] * 4
        with pytest.raises(RuntimeError):
            ours(torch.tensor(5))


# Each gives another size if its constants are shortened, or are combined first.
ROUNDED_SIZES = {
    "int": lambda n: int(n * (1 / 3)),
    "ceil": lambda n: math.ceil(n * 0.1 * 3),
    "floor": lambda n: math.floor(n * 0.7 + n * 0.1),
    "round": lambda n: round(n * 0.15 * 3),
    "inside a sum": lambda n: int(n * 0.7 + 0.1 + 0.2) * 2 + 1,
}


@pytest.mark.parametrize("size", ROUNDED_SIZES.values(), ids=ROUNDED_SIZES)
def test_a_size_that_depends_on_a_floats_last_digit(interpreted, size):
    def function(x):
        return (torch.arange(size(x.shape[0])) * x.sum()).sin()

    ours = with_backend(function, dynamic=True)
    for length in (11, 9, 10, 21, 30, 300):
        x = (torch.randn(length) / length).requires_grad_()
        actual, expected = ours(x), function(x)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(*(torch.autograd.grad(each.mean(), x) for each in (actual, expected)))
