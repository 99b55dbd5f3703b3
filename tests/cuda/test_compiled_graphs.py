"""The back end of torch.compile, for tensors on a GPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from pypto import _aten
from tilewright._backend import compiled, host


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.qkv, self.norm = nn.Conv1d(5, 16, 3), nn.Linear(16, 48), nn.LayerNorm(16)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, scale):
        self.calls += 1
        x = self.convolution(x).mT
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return self.norm(mixed + x) * scale


@pytest.fixture
def on_gpu(gpu, monkeypatch):
    """The emulator's tensors are the CPU's, as far as PyTorch knows."""
    torch.compiler.reset()
    monkeypatch.setattr(host, "gpu_of", lambda device: 0)
    with gpu.active():
        yield gpu


@pytest.mark.parametrize("trains", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_block_matches_eager_on_the_cpu(on_gpu, trains):
    theirs = Block()
    ours = copy.deepcopy(theirs).to(on_gpu.name)
    fast, before = torch.compile(ours, backend="tilewright", dynamic=True, fullgraph=True), on_gpu.launches()
    for length, scale in [(21, 0.5), (30, 2.0)]:
        x = torch.randn(3, 5, length)
        with torch.set_grad_enabled(trains):
            actual, expected = fast(x.to(on_gpu.name), scale), theirs(x, scale)
        torch.testing.assert_close(actual.cpu(), expected, rtol=1e-3, atol=1e-3)
        for y in (actual, expected) if trains else ():
            y.sin().sum().backward()
    assert ours.calls == 2
    assert before is None or on_gpu.launches() >= before + 8
    for mine, other in zip(ours.parameters(), theirs.parameters()) if trains else ():
        torch.testing.assert_close(mine.grad.cpu(), other.grad, rtol=1e-3, atol=1e-3)


@pytest.mark.emulator
def test_cudas_own_operators_are_lowered(monkeypatch):
    def function(q, scale):
        mixed = torch.ops.aten._scaled_dot_product_flash_attention(q, q, q, is_causal=True)[0]
        return torch.ops.aten.mul(mixed, scale), torch.ops.aten.mul(scale, scale)

    devices = []
    monkeypatch.setenv("TILEWRIGHT_INTERPRET", "0")
    monkeypatch.setattr(compiled._core, "compile_ahead", lambda kernel, _, examples, gpu: devices.append(gpu))
    with FakeTensorMode():
        inputs = torch.empty(2, 3, 40, 16, dtype=torch.bfloat16, device="cuda:0"), torch.empty(())
        module = make_fx(function, _aten.decompositions())(*inputs)
    summary = compiled.CompiledGraph(module, "forward")._summary
    assert sorted(devices, key=str) == [0, None]
    assert [(each.operator, each.reason) for each in summary.fallbacks] == [
        ("aten._to_copy", "its tensors are on several devices")
    ]
