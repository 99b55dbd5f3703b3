"""What the passes make of sliding windows, and of a matmul between two reshapes."""

import pytest
import torch.nn.functional as F

import pypto
from device_cases import whole
from helpers import assert_same
from plans import Plan

pytestmark = pytest.mark.usefixtures("compiled")
Batch = pypto.Tensor([pypto.DYNAMIC, ...])
within_a_megabyte = pypto.jit(runtime_options={"max_workspace_kb": 1024})


def test_an_epilogue_behind_a_reshape_follows_the_tiles():
    @within_a_megabyte
    def layer(x: Batch, weight):
        return (x.reshape([-1, 19]) @ weight).reshape([x.shape[0], 77, 130]).relu()

    x, weight = whole(61, 77, 19), whole(19, 130)
    assert_same(layer(x, weight), (x @ weight).relu())


def test_windows_are_made_a_tile_at_a_time():
    @within_a_megabyte
    def layer(x: Batch, weight):
        return F.conv2d(x.permute(0, 3, 1, 2), weight, padding=1).relu().permute(0, 2, 3, 1)

    x, weight = whole(9, 37, 41, 19), whole(21, 19, 3, 3)
    assert_same(layer(x, weight), F.conv2d(x.permute(0, 3, 1, 2), weight, padding=1).relu().permute(0, 2, 3, 1))


def test_what_windows_share_is_stored_once_and_channels_last():
    @pypto.jit
    def layer(x):
        return F.max_pool2d(x.permute(0, 3, 1, 2).exp2(), 3, 1, 1).permute(0, 2, 3, 1)

    x = whole(1, 5, 6, 117)
    plan = Plan(layer, x)
    assert_same(plan.result, F.max_pool2d(x.permute(0, 3, 1, 2).exp2(), 3, 1, 1).permute(0, 2, 3, 1))
    assert plan.temporaries == ["f32[1, 5, 6, 117]"]
    assert "StripReduction" in plan.source
