"""What PyTorch's spelling cannot do is an error at the user's line, and kernels without it need no PyTorch."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import pypto
from helpers import raises_at

OUTSIDE = torch.ones(4, 6)

# `x` is FP32 [4, 6], with a dynamic first dim.
MISTAKES = [
    (lambda x: torch.mm(x, x[:3]), RuntimeError, "reduction dim"),
    (lambda x: x[:4].view(5, 5), RuntimeError, "invalid for input of size 24"),
    (lambda x: torch.softmax(x, 2), IndexError, "out of range"),
    (lambda x: torch.sum(x, dimension=1), TypeError, r"got \(Tensor, dimension=int\)"),
    (lambda x: x.sum(dimension=1), TypeError, "dimension"),
    (lambda x: F.linear(x, x.double()), RuntimeError, "needs one dtype"),
    (lambda x: x.long().add_(0.5), RuntimeError, "can't be cast"),
    (lambda x: torch.add(x, OUTSIDE), TypeError, "pass it to the kernel as an argument"),
    (lambda x: x + OUTSIDE * torch.ones(6), TypeError, "pass it to the kernel as an argument"),
    (lambda x: F.dropout(x), NotImplementedError, "`dropout` cannot be used in a kernel: it draws random numbers"),
    (lambda x: x + torch.rand(6), NotImplementedError, "`rand` cannot be used in a kernel: it draws random numbers"),
    (lambda x: torch.linalg.svdvals(x), NotImplementedError, "has no lowering"),
    (lambda x: x.unbind(), NotImplementedError, "Mark that dim pypto.STATIC"),
    (lambda x: x.stride(), NotImplementedError, "no memory or strides"),
    (lambda x: x.t_(), NotImplementedError, "cannot change its shape in place"),
    (lambda x: x.narrow(1, 0, 2).zero_().ndim, ValueError, "never read"),
    (lambda x: x.contiguous().zero_().ndim, ValueError, "never read"),
    (lambda x: x[0, 0] * torch.tensor([1.0] * 2000), NotImplementedError, "2000 elements"),
]


@pytest.mark.parametrize(("body", "kind", "text"), MISTAKES, ids=[text for _, _, text in MISTAKES])
def test_mistakes(body, kind, text, interpreted):
    with raises_at(kind, "lambda x: ", text):
        pypto.jit(body)(pypto.from_torch(torch.ones(4, 6), dynamic_axis=[0]))


@pytest.mark.parametrize(
    ("body", "nearest"),
    [
        (lambda x: x.masked_fil(x > 0, 1), "masked_fill"),
        (lambda x: x.valid_shap, "valid_shape"),
        (lambda x: pypto.zero_like(x), "zeros_like"),
        (lambda x: pypto.asemble, "assemble"),
    ],
)
def test_a_missing_name_gets_the_nearest(body, nearest, interpreted):
    with pytest.raises(AttributeError, match=f"The nearest is '{nearest}'"):
        pypto.jit(body)(torch.ones(3))


def test_pyptos_spelling_imports_no_pytorch(interpreted):
    script = (
        "import sys, numpy, pypto\n"
        "from pypto import experimental, pypto_impl\n"
        "kernel = pypto.jit(lambda x: pypto.exp(x).to(pypto.DT_FP16).sum(dim=-1) * x.dim() * (x.shape == (2, 3)))\n"
        "assert kernel(numpy.zeros((2, 3), 'float32')).tolist() == [6, 6]\n"
        "assert 'torch' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
