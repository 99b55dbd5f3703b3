"""Attention and cross-entropy never hold all their scores."""

import re

import pytest
import torch
import torch.nn.functional as F
from backend_checks import assert_like_eager, launches, with_backend

import pypto

Fixed = pypto.Tensor([...])
Rows = pypto.Tensor([pypto.DYNAMIC, ...])


def largest_temporary(kernel, *arguments):
    """In elements."""
    *_, graph = kernel.compile(*arguments).graphs.values()
    shapes = re.findall(r"\[([\d, ]+)\] = declare", graph)
    return max(torch.Size(map(int, shape.split(","))).numel() for shape in shapes)


def spelt_out(q, k, v, bias):
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    scores = torch.tanh(q @ k.mT / 5) * 5 + bias
    return (scores.softmax(-1) @ v).transpose(1, 2).contiguous()


def test_attention_that_is_spelt_out_is_one_kernel():
    assert launches(assert_like_eager(spelt_out, *torch.randn(3, 2, 19, 3, 8), torch.randn(2, 1, 19, 19))) == 1


def test_the_first_layer_to_need_a_shared_mask_is_like_the_others():
    def layers(x, lengths):
        mask = torch.where(torch.arange(19) < lengths[:, None, None, None], 0.0, -1e9)
        for _ in range(4):
            x = spelt_out(x, x, x, mask)
        return x

    report = assert_like_eager(layers, torch.randn(2, 19, 3, 8), torch.tensor([19, 7]))
    assert launches(report) == 5


def test_matmuls_with_a_flattened_batch_hold_a_tile_of_scores():
    @pypto.jit
    def attention(q: Fixed, k: Fixed, v: Fixed, bias: Fixed):
        weights = pypto.softmax(pypto.reshape(q @ k.mT, [2, 3, 300, 300]) + bias, -1)
        return pypto.reshape(weights, [6, 300, 300]) @ v

    assert largest_temporary(attention, *torch.randn(3, 6, 300, 8), torch.randn(2, 1, 300, 300)) <= 128 * 300


def test_attention_of_any_length_compiles_once():
    def attention(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    compiled = with_backend(attention, dynamic=True, fullgraph=True)
    for queries, keys, stance in ((7, 9, "default"), (130, 270, "fail_on_recompile")):
        inputs = [torch.randn(3, *sizes, 8, requires_grad=True) for sizes in ((4, queries), (2, keys), (2, keys))]
        with torch.compiler.set_stance(stance):
            results = compiled(*inputs), attention(*inputs)
        ours, theirs = ([out, *torch.autograd.grad(out.square().sum(), inputs)] for out in results)
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "reduction", "is_weighted"),
    [((40,), "none", True), ((9, 40), "mean", True), ((2, 40, 3, 4), "sum", False)],
)
def test_cross_entropy_saves_no_log_probabilities(shape, reduction, is_weighted):
    def loss(x, target):
        return F.cross_entropy(x, target, weight, ignore_index=2, reduction=reduction)

    x, weight = torch.randn(shape, requires_grad=True), torch.rand(40) if is_weighted else None
    target = torch.randint(4, shape[:1] + shape[2:]) if len(shape) > 1 else torch.tensor(3)
    results = with_backend(loss, fullgraph=True)(x, target), loss(x, target)
    saved = [each for each in results[0].grad_fn.saved_tensors if each.shape == shape]
    assert [each.data_ptr() for each in saved] == [x.data_ptr()]
    ours, theirs = ([out, *torch.autograd.grad(out.sum(), x)] for out in results)
    torch.testing.assert_close(ours, theirs)


@pypto.jit
def cross_entropy(x: Rows, target: Rows):
    return F.cross_entropy(x, target)


def test_cross_entropy_in_a_kernel_computes_only_the_targets_log_probabilities():
    x, target = torch.randn(9, 100), torch.tensor([-100, *range(8)])
    torch.testing.assert_close(cross_entropy(x, target), F.cross_entropy(x, target))
    assert not re.search(r"100\] = declare", [*cross_entropy.compile(x, target).graphs.values()][-1])


@pytest.mark.parametrize("wrong", [-1, 100])
def test_a_target_out_of_range_is_an_error(wrong):
    with pytest.raises(IndexError, match="out of range"):
        cross_entropy(torch.randn(9, 100), torch.tensor([wrong, *range(8)]))
