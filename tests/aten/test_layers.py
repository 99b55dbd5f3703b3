"""Attention, norms and softmax, against PyTorch's own operators in double precision."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

import pypto
from pypto._aten import NotLowered, lower

aten = torch.ops.aten
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.bfloat16: 3e-2}


def lowered(op, *args, **kwargs):
    """The operator's results from a kernel."""
    given = {key: each for key, each in (*enumerate(args), *kwargs.items()) if isinstance(each, torch.Tensor)}
    meta_args, meta_kwargs = tree_map_only(torch.Tensor, lambda each: each.to("meta"), (args, kwargs))
    expected = tree_map_only(torch.Tensor, lambda each: torch.empty(0, dtype=each.dtype), op(*meta_args, **meta_kwargs))

    def call(tensors):
        own = [tensors.get(position, each) for position, each in enumerate(args)]
        results = lower(op, own, {name: tensors.get(name, each) for name, each in kwargs.items()}, expected)
        return [each if isinstance(each, pypto.Tensor) else None for each in _listed(results)]

    return pypto.jit(call)(given)


def _listed(results):
    return results if isinstance(results, tuple | list) else [results]


def doubled(arguments):
    return tree_map_only(torch.Tensor, lambda each: each.double() if each.is_floating_point() else each, arguments)


def assert_all_close(results, expected, dtype=torch.float32):
    for result, wanted in zip(results, _listed(expected), strict=True):
        assert (result is None) == (wanted is None)
        if wanted is not None:
            tolerance = TOLERANCES[dtype]
            torch.testing.assert_close(result.double(), wanted, rtol=tolerance, atol=tolerance, equal_nan=True)


def checked(op, *args, **kwargs):
    results = lowered(op, *args, **kwargs)
    assert_all_close(results, op(*doubled(args), **doubled(kwargs)), args[0].dtype)
    return results


def heads(queries, keys, dtype=torch.float32, kv_heads=2):
    return [torch.randn(2, count, size, 5, dtype=dtype) for count, size in [(2, queries), *[(kv_heads, keys)] * 2]]


def hiding_mask(*shape):
    """It hides a whole row, and a whole tile of keys."""
    mask = torch.randn(shape).masked_fill(torch.rand(shape) < 0.3, -math.inf)
    mask[..., :256] = -math.inf
    mask[..., 1:2, :] = -math.inf
    return mask


@pytest.mark.parametrize(
    ("queries", "keys", "dtype", "kv_heads", "causal", "mask_shape"),
    [
        (7, 9, torch.float32, 2, False, None),
        (100, 270, torch.bfloat16, 1, True, None),
        (9, 4, torch.float64, 2, True, None),
        (3, 270, torch.float32, 1, False, (2, 1, 3, 270)),
        (3, 270, torch.float32, 2, False, (1, 270)),
    ],
)
def test_the_cpus_attention(queries, keys, dtype, kv_heads, causal, mask_shape):
    q, k, v = heads(queries, keys, dtype, kv_heads)
    options = {"attn_mask": hiding_mask(*mask_shape), "scale": 0.3} if mask_shape else {}
    out, logsumexp = checked(aten._scaled_dot_product_flash_attention_for_cpu.default, q, k, v, 0.0, causal, **options)
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    checked(backward, torch.randn_like(out), q, k, v, out, logsumexp, 0.0, causal, **options)


def plain_attention(q, k, v, mask, grad):
    """The result, the logsumexp and the gradients."""
    q, k, v = (each.double().requires_grad_() for each in (q, k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + mask
    out = scores.softmax(-1) @ v
    return out, scores.logsumexp(-1), torch.autograd.grad(out, (q, k, v), grad.double())


@pytest.mark.parametrize("name", ["flash", "efficient", "cudnn"])
def test_cudas_attention(name):
    (q, k, v), grad, bias = heads(3, 7), torch.randn(2, 2, 3, 5), torch.randn(2, 2, 3, 7)
    forward, backward = (
        getattr(aten, f"_scaled_dot_product_{name}_attention{end}").default for end in ("", "_backward")
    )
    unused, hidden = torch.zeros((), dtype=torch.int64), torch.full((3, 7), -math.inf)
    out, logsumexp, *_ = lowered(forward, q, k, v, *([] if name == "flash" else [bias, True]), 0.0, True)
    arguments = {
        "flash": (out, logsumexp, None, None, 3, 7, 0.0, True, unused, unused),
        "efficient": (bias, out, logsumexp, unused, unused, 0.0, [True, True, True, False], True),
        "cudnn": (out, logsumexp, unused, unused, bias, None, None, 3, 7, 0.0, True),
    }[name]
    gradients = lowered(backward, grad, q, k, v, *arguments)[:3]
    *wanted, wanted_gradients = plain_attention(
        q, k, v, hidden.triu(5) if name == "flash" else bias + hidden.triu(1), grad
    )
    assert logsumexp.shape[2:] == {"flash": (3,), "efficient": (32,), "cudnn": (3, 1)}[name]
    assert_all_close([out, logsumexp.flatten(2)[..., :3], *gradients], [*wanted, *wanted_gradients])


def test_attention_with_dropout_is_left_to_pytorch():
    with pytest.raises(NotLowered, match="dropout"):
        lowered(aten._scaled_dot_product_flash_attention.default, *heads(2, 2), 0.5)


@pytest.mark.parametrize(("shape", "dims", "is_affine"), [((3, 5, 7), 2, True), ((19,), 1, True), ((4, 33), 1, False)])
def test_layer_norm(shape, dims, is_affine):
    x, own = torch.randn(shape) + 30, shape[-dims:]
    weight, bias = torch.randn(2, *own) if is_affine else (None, None)
    _, mean, rstd = checked(aten.native_layer_norm.default, x, own, weight, bias, 1e-5)
    wanted = [True, is_affine, is_affine]
    checked(aten.native_layer_norm_backward.default, torch.randn(shape), x, own, mean, rstd, weight, bias, wanted)


@pytest.mark.skipif(not hasattr(aten, "_fused_rms_norm_backward"), reason="this PyTorch has no such operator")
def test_rms_norm():
    x, grad, weight = torch.randn(3, 5, 7), torch.randn(3, 5, 7), torch.randn(5, 7)
    out, rstd = lowered(aten._fused_rms_norm.default, x, [5, 7], weight, None)
    gradients = lowered(aten._fused_rms_norm_backward.default, grad, x, [5, 7], rstd, weight, [True, True])
    x, weight = (each.double().requires_grad_() for each in (x, weight))
    wanted = F.rms_norm(x, [5, 7], weight, torch.finfo(torch.float32).eps)
    assert_all_close([out, *gradients], [wanted, *torch.autograd.grad(wanted, (x, weight), grad.double())])


@pytest.mark.parametrize("spatial", [(), (3, 5)])
def test_group_norm(spatial):
    x, (weight, bias), sizes = torch.randn(2, 12, *spatial), torch.randn(2, 12), (2, 12, math.prod(spatial), 3)
    _, mean, rstd = checked(aten.native_group_norm.default, x, weight, bias, *sizes, 1e-5)
    checked(aten.native_group_norm_backward.default, torch.randn_like(x), x, mean, rstd, weight, *sizes, [True] * 3)


def test_softmax():
    x = torch.randn(3, 19, 2) * 30
    (out,) = checked(aten._softmax.default, x, 1, False)
    grad, backward = torch.randn_like(x), aten._softmax_backward_data.default
    assert_all_close(lowered(backward, grad, out, 1, x.dtype), backward(grad.double(), out.double(), 1, torch.float64))


def test_safe_softmax_gives_zeros_only_for_a_masked_row():
    x = torch.tensor([[-math.inf, -math.inf], [-math.inf, 1.0], [math.nan, -math.inf], [math.inf, 0.0]])
    checked(aten._safe_softmax.default, x, -1)
