"""`detach`, `data`, `item` and PyTorch's grad modes stop in a kernel the gradients that they stop in PyTorch."""

import pytest
import torch
from gradient_comparisons import assert_like_pytorch

import pypto

pytestmark = pytest.mark.usefixtures("interpreted")


def under_no_grad(x):
    with torch.no_grad():
        y = torch.cat([x.exp(), x])[2:7]
    return x * y


def under_inference_mode(x):
    with torch.inference_mode():
        y = x.exp()
    return x * y.clone()


def switched_off_and_on(x):
    torch.set_grad_enabled(False)
    y = x.exp()
    torch.set_grad_enabled(True)
    return x * y


def enabled_again(x):
    with torch.no_grad():
        y = x.exp()
        with torch.enable_grad():
            z = x.sin()
    return y * z


@torch.no_grad()
def decorated(x):
    return x.exp()


def rebound_only(x):
    with torch.no_grad():
        y = x
    return x * y


def written_in_place(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(-0.5, 0.5)
        y += x
    return y * x


def written_in_parts(x):
    y = x * 2
    with torch.no_grad():
        y[1:3] = x[3:5].exp()
        y[torch.tensor([4, 0])] = x[:2].sin()
    return y * x


def replaced_data(x):
    y = x * 2
    y.data = y.round()
    return y * x


def detached_in_place(x):
    y = x * 2
    y.detach_()
    return y * x


def at_the_end_of_a_loop(x):
    total = x[0] * 0
    for i in range(x.shape[0]):
        total = total * 0.5 + x[i]
        with torch.no_grad():
            scale = total.abs()
    return total * scale


CASES = {
    "method": lambda x: x * x.detach(),
    "function": lambda x: x * torch.detach(x),
    "operator": lambda x: x * torch.ops.aten.detach(x),
    "data": lambda x: x * x.data,
    "item": lambda x: x / x.abs().max().item(),
    "float": lambda x: x * float(x[1]),
    "torch.tensor": lambda x: x * torch.tensor([x[0], x[1], 1.0, 2.0, x[4]], dtype=x.dtype),
    "straight through": lambda x: x + (x.round() - x).detach(),
    "decorator": lambda x: x * decorated(x),
    **{
        each.__name__: each
        for each in (
            *(under_no_grad, under_inference_mode, switched_off_and_on, enabled_again, rebound_only),
            *(written_in_place, written_in_parts, replaced_data, detached_in_place, at_the_end_of_a_loop),
        )
    },
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
def test_like_pytorch(name):
    assert_like_pytorch(CASES[name], torch.randn(5, dtype=torch.float64))


@pytest.mark.parametrize("mode", ["interpreted", pytest.param("compiled", marks=pytest.mark.slow)], indirect=True)
def test_detach_in_a_run_time_loop(mode):
    @pypto.jit
    def kernel(x: pypto.Tensor([pypto.DYNAMIC, 3])):
        total = pypto.zeros([3])
        for i in pypto.loop(x.shape[0]):
            total = total + x[i] * pypto.detach(x[i])
            with torch.no_grad():
                total *= 1.0
        return total

    x = torch.randn(7, 3, requires_grad=True)
    kernel(x).sum().backward()
    torch.testing.assert_close(x.grad, x.detach())


@pytest.mark.parametrize("outer", [torch.no_grad, torch.inference_mode])
def test_the_callers_mode_is_no_part_of_a_recording(outer):
    kernel = pypto.jit(under_no_grad)
    x = torch.randn(5, requires_grad=True)
    with outer():
        kernel(x)
        assert not torch.is_grad_enabled()
    torch.testing.assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (kernel, under_no_grad)))


def test_constants_are_computed_in_the_callers_mode():
    weight = torch.nn.Parameter(torch.tensor([2.0]))

    @pypto.jit
    def kernel(x):
        return x * float((weight * 3).numpy()[0])

    with torch.no_grad():
        assert kernel(torch.ones(2)).tolist() == [6, 6]


def test_a_body_cannot_change_the_callers_mode():
    @pypto.jit
    def kernel(x):
        y = x * 2
        torch.set_grad_enabled(False)
        return y

    x = torch.ones(2, requires_grad=True)
    kernel(x).sum().backward()
    assert torch.is_grad_enabled()
    assert x.grad.tolist() == [2, 2]
