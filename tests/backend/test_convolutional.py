"""Convolutional networks, whose hidden tensors the back end stores channels-last."""

import copy

import pytest
import torch
import torch.nn.functional as F
from backend_checks import assert_like_eager, with_backend
from torch import nn

pytestmark = pytest.mark.usefixtures("interpreted")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.SiLU(), nn.MaxPool2d(3, 1, 1))
        self.depthwise, self.norm, self.mix = nn.Conv2d(6, 6, 3, groups=6), nn.LayerNorm(6), nn.Linear(6, 6)
        self.up, self.head = nn.ConvTranspose2d(12, 4, 3, 2), nn.Conv2d(4, 5, 1)

    def forward(self, x):
        x = self.stem(x)
        y = self.depthwise(F.pad(x, [2, 0, 1, 1]))
        y = x + self.mix(self.norm(y.permute(0, 2, 3, 1))).permute(0, 3, 1, 2)
        y = self.up(torch.cat([x, y], 1))
        tokens = y.flatten(2).transpose(1, 2).softmax(-1)
        return self.head(F.avg_pool2d(y, 2, ceil_mode=True)), tokens, y[:, 1:3].sum((2, 3))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_results_have_eagers_values_and_strides(memory_format):
    network = Network().eval().requires_grad_(False).to(memory_format=memory_format)
    assert_like_eager(network, torch.randn(2, 3, 9, 7).contiguous(memory_format=memory_format))


def test_training_at_sizes_that_change():
    theirs = Network()
    ours = copy.deepcopy(theirs)
    compiled = with_backend(ours, dynamic=True, fullgraph=True)
    for shape in [(2, 3, 9, 7), (4, 3, 6, 11)]:
        x = torch.randn(shape)
        for network in (compiled, theirs):
            sum(each.square().mean() for each in network(x)).backward()
    gradients = [[each.grad for each in network.parameters()] for network in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
