"""A GPU's caller has the results before a failed check is raised."""

import pytest
import torch

import pypto
import tilewright
from device_kernels import centred, lookup
from pypto._kernel import cuda


def test_a_failed_launch_leaves_zeros(emulator):
    result = lookup(torch.ones(5, 8), torch.tensor([0, 5, 1], dtype=torch.int32))
    with pytest.raises(IndexError):
        pypto.runtime.synchronize()
    assert set(result.flatten().tolist()) <= {0.0, 2.0} and not result[1].any()


def test_a_launch_that_cannot_fail_clears_nothing(emulator, monkeypatch):
    made, empty = [], cuda.empty
    x = torch.ones(3, 8)
    centred(x)
    monkeypatch.setattr(cuda, "empty", lambda *arguments: made.append(empty(*arguments)) or made[-1])
    emulator.settings.next_status = 1  # The driver refuses the launch, so only a clearing could write.
    with pytest.raises(tilewright.Error, match="launch the kernel"):
        centred(x)
    assert made[0].isnan().all()
