"""Generated code builds and is right at -O0, as a debug library has it."""

import pytest
import torch

import pypto
from helpers import assert_close


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float64,
        *(pytest.param(each, marks=pytest.mark.slow) for each in (torch.int64, torch.bfloat16, torch.int8)),
    ],
    ids=str,
)
def test_a_kernel_is_right(compiled, monkeypatch, dtype):
    monkeypatch.setenv("TILEWRIGHT_CXXFLAGS", "-O0")

    @pypto.jit
    def kernel(x):
        return pypto.where(x > 0, x, x * 2), pypto.cumsum(pypto.cast(x, pypto.DT_FP32), 1), pypto.amax(x, 0)

    x = torch.randint(-9, 9, [5, 37]).to(dtype)
    for ours, expected in zip(kernel(x), (torch.where(x > 0, x, x * 2), x.double().cumsum(1), x.amax(0))):
        assert_close(ours.double(), expected.double())
