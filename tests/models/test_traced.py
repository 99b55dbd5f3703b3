"""Norms and activations get a kernel that is made from their own code, or else they stay stock."""

import copy
import logging
import random

import pytest
import torch
import transformers
from tiny_models import assert_close
from torch import nn
from transformers.models.convnext.modeling_convnext import ConvNextLayerNorm
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextRMSNormGated
from transformers.models.t5.modeling_t5 import T5LayerNorm

import pypto_gym
from tilewright import KernelWarning

WIDTH, FACTOR, SETTINGS, SEEN = 32, 3.0, {"factor": 2.0}, []


def patched(module):
    """It, a stock copy, and the report. The linear layer is there so that something can be replaced."""
    for weight in module.parameters():
        weight.uniform_(0.5, 1.5)
    stock = copy.deepcopy(module)
    return module, stock, pypto_gym.patch(nn.ModuleDict({"it": module, "other": nn.Linear(1, 1)}))


def module_of(forward):
    """Its name says nothing true."""

    def __init__(self):
        nn.Module.__init__(self)
        self.weight, self.eps, self.calls = nn.Parameter(torch.ones(WIDTH)), 1e-3, 0

    return type("LayerNorm", (nn.Module,), {"__init__": __init__, "forward": forward})()


def rows(*shape):
    return torch.randn(*(shape or (2, 5)), WIDTH) * 3


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(transformers.activations.ACT2CLS.keys() - {"linear", "gelu_10"}))
def test_the_activations_of_transformers(name):
    module, stock, report = patched(transformers.activations.ACT2FN[name].float())
    x = rows()
    assert_close(module(x), stock(x))
    assert report.replaced["it"] == "Traced" and not report.fallbacks


@pytest.mark.parametrize(
    "kind",
    [GemmaRMSNorm, *(pytest.param(each, marks=pytest.mark.slow) for each in (T5LayerNorm, nn.RMSNorm, nn.LayerNorm))],
)
def test_a_norm_at_any_size_and_after_a_change(kind):
    module, stock, report = patched(kind(WIDTH))
    for x in (rows(), rows(1, 1), rows(2, 3, 4), rows(3, 40)):
        assert_close(module(x), stock(x))
    assert module(rows(2, 0)).shape == (2, 0, WIDTH)
    for each in (module, stock):
        each.eps = each.variance_epsilon = 20.0
        each.weight = nn.Parameter(torch.arange(float(WIDTH)))
    assert_close(module(x), stock(x))
    assert report.replaced["it"] == "Traced" and not report.fallbacks


@pytest.mark.slow
def test_a_gate_and_weights_of_another_dtype():
    module, stock, report = patched(Qwen3NextRMSNormGated(WIDTH))
    for given in ([rows(), rows()], [rows(7), rows(7)], [rows().bfloat16(), rows().bfloat16()]):
        assert_close(module(*given), stock(*given), 1e-4 if given[0].dtype == torch.float32 else 0.05)
    assert report.replaced["it"] == "Traced" and not report.fallbacks


@pytest.mark.slow
@pytest.mark.parametrize(
    "module",
    [
        nn.GELU(),
        nn.LayerNorm(WIDTH),
        module_of(lambda self, x: (x.transpose(0, 1).contiguous() * 2).transpose(0, 1)),
        module_of(lambda self, x: (x * 2).add_(self.weight).relu_() + x),
    ],
)
def test_the_result_has_the_stock_strides(module):
    module, stock, report = patched(module)
    for x in (rows(), rows().transpose(0, 1), torch.randn(2, WIDTH, 5).mT, torch.randn(2, 5, 2 * WIDTH)[..., WIDTH:]):
        assert_close(module(x), stock(x))
        assert module(x).stride() == stock(x).stride()
    assert report.replaced["it"] == "Traced" and not report.fallbacks


def test_a_global_that_changes_is_followed(monkeypatch):
    module, stock, report = patched(module_of(lambda self, x: x * self.weight * FACTOR))
    x = rows()
    assert_close(module(x), stock(x))
    monkeypatch.setitem(globals(), "FACTOR", 5.0)
    assert_close(module(x), stock(x))
    assert report.replaced["it"] == "Traced" and not report.fallbacks


def test_the_modes_at_the_patch_do_not_enter_the_kernel(caplog):
    with torch.autocast("cpu"), torch.inference_mode():
        module, stock, _ = patched(nn.PReLU(init=0.3))
        assert "it" in patched(module_of(lambda self, x: nn.functional.avg_pool2d(x, 2, 0)))[2].left
    x = rows()
    assert_close(module(x), stock(x))
    assert not any(record.levelno >= logging.WARNING for record in caplog.records)


def scales_without_gradients(self, x):
    with torch.no_grad():
        scale = x.abs().mean(-1, keepdim=True)
    return x * self.weight / scale


@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
@pytest.mark.parametrize(
    ("forward", "is_fused"),
    [
        (lambda self, x: torch.relu(x.round() + (x - x.detach())) * self.weight, True),
        (lambda self, x: x * self.weight / x.data.abs().mean(-1, keepdim=True), None),
        (scales_without_gradients, False),
    ],
)
def test_gradients_stop_where_the_code_stops_them(forward, is_fused, interpreted):
    module, stock, report = patched(module_of(forward))
    x = rows().requires_grad_()
    with torch.enable_grad():
        found = [torch.autograd.grad(each(x).sum(), (x, each.weight)) for each in (module, stock)]
    torch.testing.assert_close(*found)
    assert is_fused in (None, "it" in report.replaced and not report.fallbacks)


def counts(self, x):
    self.calls += 1
    return x * self.calls


def registers(self, x):
    self.register_buffer("last", x * 2)
    return x * 2


STOCK = {
    "an attribute that it sets": counts,
    "a buffer that it adds": registers,
    "a list that it fills": lambda self, x: SEEN.append(1) or x * 2,
    "a dict that may change": lambda self, x: x * SETTINGS["factor"],
    "Python's random numbers": lambda self, x: x * random.random(),
    "PyTorch's random numbers": lambda self, x: x + torch.randn_like(x),
    "a branch on a size": lambda self, x: x * 2 if x.shape[1] == 1 else x * 3,
    "a branch on a value": lambda self, x: x * 2 if x.sum() > 0 else x * 3,
    "a size as a number": lambda self, x: x / (x.shape[1] + 1) ** 0.5,
    "a write to its input": lambda self, x: x.mul_(2),
    "a write to its weight": lambda self, x: x * self.weight.add_(1),
    "a view of its input": lambda self, x: (x * 2, x[..., :4])[1],
    "a write through a view": lambda self, x: (y := x * 2, y[..., :4].mul_(2))[0],
    "channels in the middle": lambda self, x: x * self.weight[:, None],
}


@pytest.mark.parametrize("case", STOCK)
def test_what_a_trace_would_miss_stays_stock(case):
    state = torch.get_rng_state()
    module = module_of(STOCK[case])
    report = pypto_gym.patch(nn.ModuleDict({"it": module, "other": nn.Linear(1, 1, device="meta")}))
    assert "it" in report.left and "forward" not in vars(module)
    assert not SEEN and module.calls == 0 and module.weight.eq(1).all() and torch.equal(state, torch.get_rng_state())


def test_a_norm_over_channels_that_come_first_is_right():
    module, stock, _ = patched(ConvNextLayerNorm(WIDTH, data_format="channels_first"))
    x = rows(2, WIDTH, 3)
    assert torch.equal(module(x), stock(x))


def test_a_call_that_cannot_be_traced_falls_back():
    module, stock, _ = patched(module_of(lambda self, x: x * 2 if x.dim() == 3 else x.mul_(2)))
    x = rows(5)
    with pytest.warns(KernelWarning, match="it writes to a tensor"):
        assert torch.equal(module(x.clone()), stock(x.clone()))
    with pytest.raises(RuntimeError, match="normalized_shape"), pytest.warns(KernelWarning):
        patched(nn.LayerNorm(WIDTH))[0](torch.randn(2, 3, 4))
