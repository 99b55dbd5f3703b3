"""Compares the gradients of a function, run as a kernel, with those that PyTorch's autograd gives."""

import torch
from torch.utils import _pytree

import pypto
from helpers import assert_close


def as_kernel(function):
    return pypto.jit(lambda tensors: function(*tensors))


def results_and_gradients(function, inputs):
    """Each result is weighed by numbers that depend only on its shape."""
    inputs = [each.detach().clone().requires_grad_(each.is_floating_point()) for each in inputs]
    results = [each for each in _pytree.tree_leaves(function(*inputs)) if isinstance(each, torch.Tensor)]
    floats = [each for each in results if each.is_floating_point()]
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randint(4, 17, each.shape, generator=generator) / 8 for each in floats]
    seeds = [(each, weight.to(each.dtype)) for each, weight in zip(floats, weights) if each.requires_grad]
    wanted = [each for each in inputs if each.requires_grad]
    found = [None] * len(wanted)
    if seeds:
        outputs, grads = zip(*seeds)
        found = torch.autograd.grad(outputs, wanted, grads, allow_unused=True)
    return floats, [torch.zeros_like(each) if grad is None else grad for each, grad in zip(wanted, found)]


def assert_like_pytorch(function, *inputs, reference=None, tolerance=None):
    """Where PyTorch's gradient is not finite, any is right."""
    kernel = as_kernel(function)
    results, gradients = results_and_gradients(lambda *tensors: kernel(tensors), inputs)
    expected_results, expected = results_and_gradients(reference or function, inputs)
    if tolerance is None and all(each.dtype is torch.float64 for each in gradients):
        tolerance = 1e-9
    for actual, wanted in zip(results, expected_results, strict=True):
        assert_close(actual.detach(), wanted.detach(), tolerance)
    for actual, wanted in zip(gradients, expected, strict=True):
        assert_close(*(each.where(wanted.isfinite(), 0) for each in (actual, wanted)), tolerance)
