"""Calls the operators of `extension.cpp`, whose library is the argument."""

import sys

import torch_npu  # noqa: F401

# isort: split
import pytest
import torch

torch.ops.load_library(sys.argv[1])
ops = torch.ops.extension

x = torch.tensor([[4.0, 16.0]]).npu()
y = ops.root(x)
assert y.tolist() == [[2, 4]]

x.requires_grad_()
assert torch.autograd.grad(ops.root_with_derivative(x).sum(), x)[0].tolist() == [[0.25, 0.125]]
with pytest.raises(RuntimeError, match="extension::root"):
    ops.root(x).sum().backward()
torch.library.register_autograd("extension::root", lambda _, gradient: 3 * gradient)
assert torch.autograd.grad(ops.root(x).sum(), x)[0].tolist() == [[3, 3]]
print("agrees on", y.device)
