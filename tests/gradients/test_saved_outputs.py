"""A softmax's backward starts from its output, for as long as that is unchanged."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import pypto
from pypto import DYNAMIC, Tensor

Rows = Tensor([DYNAMIC, ...])

pytestmark = pytest.mark.usefixtures("interpreted")


@pypto.jit
def spelt_out(x: Rows):
    weights = pypto.exp(x - pypto.amax(x, -1, keepdim=True))
    return weights / pypto.sum(weights, -1, keepdim=True)


@pypto.jit
def guarded(x: Rows):
    weights = pypto.exp(x)
    total = pypto.sum(weights, -1, keepdim=True)
    return weights / pypto.where(total == 0, 1.0, total)


@pypto.jit
def down_the_columns(x: Rows):
    return pypto.softmax(x * x, 0)


@pypto.jit
def into(x: Rows, y: Rows):
    y[:] = torch.softmax(x, -1)


@pypto.jit
def by_rows(x: Rows):
    y = pypto.tensor(x.shape, x.dtype)
    for row in pypto.loop(0, x.shape[0], 2):
        y[row:] = pypto.softmax(x[row : row + 2], -1)
    return y


@pypto.jit
def by_the_wrong_sums(x: Tensor([...])):
    weights = pypto.exp(x)
    return weights / pypto.sum(weights, -1, keepdim=True).T


def written(x):
    y = torch.empty_like(x)
    into(x, y)
    return y


def written_to_a_view(x):
    y = torch.zeros(9, 5, dtype=x.dtype)
    into(x, y[2:7])
    return y[2:7]


def softmax(x):
    return torch.softmax(x, -1)


def assert_same_gradient(function, reference):
    x, seed = torch.randn(5, 5, dtype=torch.float64, requires_grad=True), torch.randn(5, 5, dtype=torch.float64)
    torch.testing.assert_close(*(torch.autograd.grad(each(x), x, seed) for each in (function, reference)))


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        *((each, softmax) for each in (spelt_out, by_rows, written, written_to_a_view)),
        (down_the_columns, lambda x: torch.softmax(x * x, 0)),
        (by_the_wrong_sums, lambda x: x.exp() / x.exp().sum(-1)),
    ],
)
@pytest.mark.parametrize("use", [lambda y: y, lambda y: y.mul_(3)], ids=["kept", "changed"])
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_the_gradient(function, reference, use, is_checkpointed):
    def ours(x):
        return checkpoint(lambda x: use(function(x)), x, use_reentrant=False) if is_checkpointed else use(function(x))

    assert_same_gradient(ours, lambda x: use(reference(x).clone()))


def test_a_row_that_is_all_masked():
    mask = torch.tensor([0, -torch.inf, 0, 0, 0])[:, None]
    assert_same_gradient(lambda x: guarded(x + mask), lambda x: softmax(x) * mask.isfinite())


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_buffer_that_a_later_call_fills(is_recorded):
    def ours(x):
        y = written(x)
        kept = y.clone()
        with torch.set_grad_enabled(is_recorded):
            into(torch.randn_like(x), y)
        return kept

    assert_same_gradient(ours, softmax)


@pytest.mark.parametrize("function", [spelt_out, written, guarded])
def test_the_input_is_not_read_again(function):
    def ours(x):
        scores = x.clone()
        y = function(scores)
        scores.detach().zero_()
        return y

    assert_same_gradient(ours, softmax)


def test_second_derivatives():
    assert torch.autograd.gradgradcheck(spelt_out, torch.randn(2, 5, dtype=torch.float64, requires_grad=True))
