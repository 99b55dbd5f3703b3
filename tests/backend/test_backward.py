"""Forward and backward graphs, from AOTAutograd."""

import copy

import pytest
import torch
import torch.nn.functional as F
from backend_checks import with_backend
from torch import nn

import tilewright


class Classifier(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.embedding, self.norm, self.head = nn.Embedding(11, 8), nn.BatchNorm1d(8), nn.Linear(8, 5)
        self.layer = nn.TransformerEncoderLayer(8, 2, 12, dropout, "gelu", batch_first=True)

    def forward(self, tokens, labels):
        return F.cross_entropy(self.head(self.norm(self.layer(self.embedding(tokens)).mean(1))), labels)


def train(model, call, sizes):
    torch.manual_seed(5)
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
    for batch, length in sizes:
        optimiser.zero_grad()
        losses.append(call(torch.randint(11, (batch, length)), torch.randint(5, (batch,))))
        losses[-1].backward()
        optimiser.step()
    return losses, model.state_dict()


@pytest.mark.parametrize("dropout", [0.0, pytest.param(0.25, marks=pytest.mark.slow)])
def test_steps_of_changing_sizes_follow_eager(dropout, interpreted):
    theirs = Classifier(dropout)
    ours = copy.deepcopy(theirs)
    sizes = [(6, 7), (4, 9), (5, 3)]
    actual = train(ours, with_backend(ours, fullgraph=True, dynamic=True), sizes)
    torch.testing.assert_close(actual, train(theirs, theirs, sizes), rtol=1e-3, atol=1e-4)


def test_explain_shows_a_backward_that_the_call_runs(interpreted):
    model = Classifier()
    report = tilewright.explain(lambda *batch: model(*batch).backward(), torch.randint(11, (4, 3)), torch.arange(4))
    assert "backward" in str(report)
    assert not report.fallbacks


@pytest.mark.usefixtures("compiled")
def test_gradients_under_autocast():
    def function(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            return F.linear(x, w).relu().float().square().mean()

    x, w = torch.randn(9, 20, requires_grad=True), torch.randn(7, 20, requires_grad=True)
    actual, expected = (torch.autograd.grad(call(x, w), (x, w)) for call in (with_backend(function), function))
    torch.testing.assert_close(actual, expected, rtol=2e-2, atol=2e-2)


def test_a_result_may_be_changed_in_place_before_the_backward(interpreted):
    x = torch.randn(3, 4, requires_grad=True)
    y = with_backend(lambda x: x.T * 2)(x)
    y.mul_(3).sum().backward()
    assert torch.equal(x.grad, torch.full_like(x, 6))


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimisers_step_is_one_launch_for_each_weight(foreach, interpreted):
    def stepper(weights):
        optimiser = torch.optim.AdamW(weights, 0.1, foreach=foreach)
        return lambda: (nn.utils.clip_grad_norm_(weights, 1.0, foreach=foreach), optimiser.step())

    theirs = [torch.randn(3, 5, requires_grad=True) for _ in range(6)]
    ours = copy.deepcopy(theirs)
    our_step, their_step = stepper(ours), stepper(theirs)
    for _ in range(2):
        for mine, other in zip(ours, theirs):
            mine.grad = torch.randn(3, 5)
            other.grad = mine.grad.clone()
        report = tilewright.explain(our_step)
        their_step()
    torch.testing.assert_close(ours, theirs)
    assert not report.fallbacks
    assert sum(kernel.launches for kernel in report.kernels if "aten.sqrt" in kernel.operators) == 6
