"""An expression in PyTorch's spelling gives in a kernel what it gives in PyTorch."""

import inspect
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pypto

GELU = nn.GELU(approximate="tanh")
ROWS, COLUMNS = 5, 6

# `a` and `b` are FP32 [5, 6], and `n` is INT64 [5, 6], with values from 0 to 4.
FOR_ANY_SIZES = [
    # Functions.
    lambda a, b, n: torch.addcmul(a, b, torch.tanh(a), value=0.5),
    lambda a, b, n: torch.stack((a, b), -1).flatten(-2),
    lambda a, b, n: torch.sort(a, dim=0, descending=True),
    lambda a, b, n: torch.einsum("ik,jk->ji", a, b),
    lambda a, b, n: torch.einsum("hik,hjk->ihj", a[None], b[None]),
    lambda a, b, n: torch.einsum("ij,ij->j", a, b),
    lambda a, b, n: torch.einsum("iab,jbc->cjia", a.view(5, 3, 2), b.view(5, 2, 3)),
    lambda a, b, n: torch.einsum("ij,ij->", a, b),
    lambda a, b, n: torch.take_along_dim(a, n[:, :2], -1),
    lambda a, b, n: torch.linalg.norm(a, dim=0),
    lambda a, b, n: torch.special.xlog1py(a, b.abs()),
    lambda a, b, n: F.linear(a[None], b, b[:, 0]),
    lambda a, b, n: F.layer_norm(a, a.shape[-1:], b[0], b[1]),
    lambda a, b, n: F.cross_entropy(a, b.argmax(-1), label_smoothing=0.1),
    lambda a, b, n: F.binary_cross_entropy(a.sigmoid(), b.sigmoid()),
    lambda a, b, n: F.scaled_dot_product_attention(a, b, b, attn_mask=n[:, :5] > 0),
    lambda a, b, n: F.scaled_dot_product_attention(torch.stack([a, b]), b[None], a[None], enable_gqa=True),
    lambda a, b, n: F.glu(a),
    lambda a, b, n: F.pad(a, (1, 2), mode="circular"),
    lambda a, b, n: F.max_pool1d(a, 2),
    lambda a, b, n: F.instance_norm(a[None]),
    lambda a, b, n: F.dropout(a, 0.3, training=False),
    lambda a, b, n: GELU(a) + nn.Softmax(dim=0)(b),
    # Methods that PyPTO lacks, and calls that only PyTorch has.
    lambda a, b, n: a.min(0, keepdim=True).indices,
    lambda a, b, n: a.chunk(3, -1),
    lambda a, b, n: a.view(a.size(0), -1, 2).sum(axis=1),
    lambda a, b, n: a.view(a.shape[:-1] + (3, 2)),
    lambda a, b, n: a.view(b.shape) * a.dim(),
    lambda a, b, n: a.view(torch.int32),
    lambda a, b, n: a.var(False),
    lambda a, b, n: a.flip(0, 1),
    lambda a, b, n: a.div(b, rounding_mode="floor"),
    lambda a, b, n: a.argsort(stable=True),
    lambda a, b, n: a.softmax(0, dtype=torch.float64),
    lambda a, b, n: a.new_tensor([1, 2]) * a.numel(),
    lambda a, b, n: a.data.to(n),
    # Dtypes.
    lambda a, b, n: a.masked_fill(n == 0, torch.finfo(a.dtype).min),
    lambda a, b, n: a.to(device=b.device, dtype=torch.promote_types(n.dtype, torch.float64)),
    lambda a, b, n: a * (a.dtype == torch.float32) * (a.dtype is torch.float32) * (n.dtype in {torch.int64}),
    lambda a, b, n: a * a.dtype.is_floating_point * isinstance(a, torch.Tensor) * torch.is_tensor(a),
    # Factories.
    lambda a, b, n: torch.zeros(a.size(0), 3, dtype=n.dtype, device=a.device),
    lambda a, b, n: torch.arange(6).to(a.dtype) * a,
    lambda a, b, n: torch.ones(5, 6).tril().bool() & (a > 0),
    lambda a, b, n: torch.linspace(0, 1, 6)[n],
    lambda a, b, n: a[torch.arange(5), torch.tensor([3, 0, 0, 5, 1])],
    lambda a, b, n: torch.tensor([[a.size(0), 2], [n[0, 0], 4]]),
    lambda a, b, n: torch.eye(3),
    # Numbers, and sizes that depend on data.
    lambda a, b, n: a * a.std().item() + float(b.max()) + int(n.sum()) + n[1, 1].item() + n[1, 2].float(),
    lambda a, b, n: a.clamp(max=b.mean().item()) / math.sqrt(a.size(-1)),
    lambda a, b, n: a if torch.allclose(a, a + 1e-9) and not torch.equal(a, b) and a.shape == (5, 6) else b,
    lambda a, b, n: torch.nonzero(a > 0).sum(0),
    lambda a, b, n: a.masked_select(b > 0).mean(),
    lambda a, b, n: torch.bincount(n[0], a[0], minlength=7)[:7],
    lambda a, b, n: a.repeat_interleave(n[:, 0], dim=0).sum(0),
    lambda a, b, n: F.one_hot(n[0]).sum(1),
    # Writes.
    lambda a, b, n: a.mul_(2).clamp_(-1, 1).lerp_(b, 0.25),
    lambda a, b, n: a.scatter_add_(1, n, b),
    lambda a, b, n: a.exp().unsqueeze_(0),
    lambda a, b, n: F.relu(a, inplace=True),
    lambda a, b, n: torch.sub(a, 1, out=b),
    lambda a, b, n: torch.mm(a, b.T, out=torch.empty(0)),
    lambda a, b, n: torch.max(a, 1, out=(b.new_empty(5), n.new_empty(5))),
    lambda a, b, n: F.batch_norm(a, mean := b[0].clone(), b[1].abs(), training=True) + mean,
]
FOR_STATIC_SIZES = [
    lambda a, b, n: a.split(4, 1),
    lambda a, b, n: a.unbind(),
    lambda a, b, n: a.fill_diagonal_(7),
    lambda a, b, n: a * sum(b[0].tolist()),
]
WITH_EITHER_MODULE = [
    lambda m, a, b, n: m.cat([a, m.ones_like(b)], dim=1),
    lambda m, a, b, n: m.max(a, b) - m.min(a) + m.max(a, 0).values,
    lambda m, a, b, n: m.zeros(2, 3, dtype=torch.float16),
    lambda m, a, b, n: m.full((2,), m.finfo(a.dtype).eps, dtype=m.float64, device=a.device),
    lambda m, a, b, n: m.sum(a, axis=1),
    lambda m, a, b, n: m.rms_norm(a, [6], b[0]),
    lambda m, a, b, n: m.tensor([0.5, 2.0]),
    lambda m, a, b, n: m.nn.functional.mish(a) * m.linalg.norm(b),
]


def text_of(expression):
    return inspect.getsourcelines(expression)[0][0].partition(": ")[2].strip()


def compare(in_kernel, in_pytorch, dynamic):
    given = [*torch.randn(2, ROWS, COLUMNS), torch.randint(5, (ROWS, COLUMNS))]
    copies = [each.clone() for each in given]
    actual = pypto.jit(in_kernel)(*(pypto.from_torch(each, dynamic_axis=[0, 1] * dynamic) for each in given))
    expected = in_pytorch(*copies)
    torch.testing.assert_close(*(tuple(each) if isinstance(each, tuple) else each for each in (actual, expected)))
    torch.testing.assert_close(given, copies)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("expression", FOR_ANY_SIZES, ids=text_of)
def test_any_sizes(expression, dynamic, interpreted):
    compare(expression, expression, dynamic)


@pytest.mark.parametrize("expression", FOR_STATIC_SIZES, ids=text_of)
def test_static_sizes(expression, interpreted):
    compare(expression, expression, dynamic=False)


@pytest.mark.parametrize("expression", WITH_EITHER_MODULE, ids=text_of)
def test_pypto_has_the_names_of_torch(expression, interpreted):
    compare(lambda a, b, n: expression(pypto, a, b, n), lambda a, b, n: expression(torch, a, b, n), dynamic=True)
