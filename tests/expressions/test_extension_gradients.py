"""An operator of a C++ extension has the derivative that it was given, or refuses one."""

import subprocess
from pathlib import Path

import pytest
import torch

import tilewright

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]

SOURCE = """
#include <tilewright_torch.h>

namespace {
at::Tensor square(const at::Tensor& x) { return x.detach() * x.detach(); }
at::Tensor plain_square(const at::Tensor& x) { return x * x; }
void clear(const at::Tensor& x) { x.data_ptr<float>()[0] = 0; }
}  // namespace

TORCH_LIBRARY_IMPL(extension, PrivateUse1, m) {
  for (const char* name : {"bare", "given_in_cpp", "given_in_python"}) m.impl(name, square);
  m.impl("clear", clear);
}
TORCH_LIBRARY_FRAGMENT(extension, m) {
  m.def("bare(Tensor x) -> Tensor");
  m.def("given_in_cpp(Tensor x) -> Tensor");
  m.def("given_in_python(Tensor x) -> Tensor");
  m.def("clear(Tensor(a!) x) -> ()");
}
TORCH_LIBRARY_IMPL(extension, AutogradPrivateUse1, m) { m.impl("given_in_cpp", plain_square); }
"""


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    library, root = tmp_path_factory.mktemp("extension") / "extension.so", Path(torch.__file__).parent
    ours = tilewright.cmake_dir().parents[2] / "include"
    headers = [ours, ours / "atvoss", ours / "torch_host", root / "include", root / "include/torch/csrc/api/include"]
    flags = [f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}", *(f"-I{each}" for each in headers)]
    linked = [f"-L{root / 'lib'}", "-ltorch_cpu", "-lc10"]
    command = ["c++", "-std=c++20", "-shared", "-fPIC", *flags, "-x", "c++", "-", "-o", library, *linked]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    torch.ops.load_library(library)
    return torch.ops.extension


def test_a_missing_derivative_is_an_error(ops):
    x = torch.tensor([2.0, 3.0], requires_grad=True)
    assert ops.bare(x).tolist() == [4, 9]
    with pytest.raises(RuntimeError, match="extension::bare"):
        (ops.bare(x) + x).sum().backward()
    with pytest.raises(RuntimeError, match="extension::bare"):
        torch.func.jvp(ops.bare, (x.detach(),), (torch.ones(2),))


def test_a_derivative_that_is_given_is_used(ops):
    torch.library.register_autograd(
        "extension::given_in_python",
        lambda ctx, dy: 2 * ctx.saved_tensors[0] * dy,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    x = torch.tensor([2.0, 3.0], requires_grad=True)
    for op in ops.given_in_cpp, ops.given_in_python:
        assert torch.autograd.grad(op(x).sum(), x)[0].tolist() == [4, 6]


def test_autograd_learns_of_a_write(ops):
    x, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    with pytest.raises(RuntimeError, match="writes an argument"):
        ops.clear(x * 2)
    loss = (x * saved).sum()
    ops.clear(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
