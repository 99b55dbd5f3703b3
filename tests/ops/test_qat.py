import pytest
import torch
from operator_checks import assert_backward, assert_gradients, assert_near, assert_refused, entry_of, no_recording

from pypto_gym._checking import check
from pypto_gym.ops.qat import (
    asymmetric_per_group,
    asymmetric_per_group_grad,
    symmetric_grad,
    symmetric_per_channel,
    symmetric_per_tensor,
)

pytestmark = pytest.mark.model("qat")


def round_through(x):
    return (x.round() - x).detach() + x


def learnable(weight, scale):
    scales, zeros = scale.flatten(), torch.zeros(len(scale))
    if len(scale) == 1:
        return torch._fake_quantize_learnable_per_tensor_affine(weight, scales, zeros, -128, 127, 1.0)
    return torch._fake_quantize_learnable_per_channel_affine(weight, scales, zeros, 0, -128, 127, 1.0)


@pytest.mark.parametrize("op", [symmetric_per_tensor, symmetric_per_channel])
def test_symmetric_is_pytorchs_learnable_fake_quantisation(op):
    # PyTorch multiplies by a reciprocal, which is exact for powers of two.
    scale = 2.0 ** -torch.randint(6, 8, (1 if op is symmetric_per_tensor else 37, 1))
    weight = torch.randn(37, 203)
    assert (weight / scale).abs().max() > 130
    assert_near(op(weight, scale), learnable(weight, scale), 0)
    assert_gradients(op, learnable, (weight, scale), [0, 1], 1e-5)
    assert_backward(symmetric_grad, learnable, (weight, scale), 2, 1e-5)


def test_a_scale_at_its_minimum_gets_no_gradient():
    def straight_through(weight, scale, eps, lo, hi):
        step = scale.clamp(min=eps)
        rounded = round_through(weight / step)
        return torch.where((rounded >= lo) & (rounded <= hi), rounded, rounded.detach().clamp(lo, hi)) * step

    scale = torch.rand(37, 1) / 2 - 0.1
    assert_gradients(symmetric_per_channel, straight_through, (torch.randn(37, 203), scale, 0.1, -8, 7), [0, 1], 1e-5)


@pytest.mark.parametrize(("group_size", "bits"), [(128, 4), pytest.param(64, 2, marks=pytest.mark.slow)])
def test_asymmetric_is_autograds(group_size, bits):
    def straight_through(weight, scale, offset, group_size, bits):
        n, step = 2 ** (bits - 1), scale.clamp(min=1e-4)
        u = (weight.view(-1, group_size) - offset) / (step * n)
        return ((round_through(u.clamp(-0.99, 0.99) * n - 0.5) + 0.5) * step + offset).view(weight.shape)

    groups = 7 * 384 // group_size
    arguments = torch.randn(7, 384), torch.rand(groups, 1) / 2 - 0.05, torch.randn(groups, 1) / 4, group_size, bits
    assert_near(asymmetric_per_group(*arguments), straight_through(*arguments), 1e-6)
    assert_gradients(asymmetric_per_group, straight_through, arguments, [0, 1, 2], 1e-5)
    assert_backward(asymmetric_per_group_grad, straight_through, arguments, 3, 1e-5)


@pytest.mark.parametrize("name", ["symmetric_per_channel", "asymmetric_per_group"])
def test_any_number_of_rows_only_launches(name):
    entry = entry_of("qat", name)
    example = entry.example()
    entry.op(*example)
    with no_recording():
        for rows in (0, 1, 8, 300):
            check(entry, tuple(x.repeat(9, 1)[: rows * len(x) // 37] for x in example))


def test_bad_arguments_are_refused():
    weight, scale, offset = entry_of("qat", "asymmetric_per_group").example()
    assert_refused(asymmetric_per_group, (weight, scale, offset, 64), "a scale for each group")
    assert_refused(symmetric_per_tensor, (weight, scale), r"'scale' must be \[1, 1\]")
