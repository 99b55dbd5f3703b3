"""The functions of `torch.npu` and `torch_npu`, and the error for those that are not supplied."""

import importlib.metadata

import pytest
import torch
import torch_npu
import torchair

import tilewright


def test_the_current_device_and_stream_are_restored():
    side = torch.npu.Stream(2)
    with torch.npu.device("npu:1"):
        assert torch.ones(1).npu().device.index == torch.ones(1, device="npu").device.index == 1
        with torch.npu.stream(side):
            assert (torch.npu.current_device(), torch.npu.current_stream()) == (2, side)
        assert torch.npu.current_device() == 1
    assert (torch.npu.current_device(), torch.npu.current_stream(2)) == (0, torch.npu.default_stream(2))
    for choose in torch.npu.set_device, torch.ones(1).npu:
        with pytest.raises(RuntimeError, match="there are 8 NPUs"):
            choose(8)


def test_events_keep_their_order():
    first, second = (torch.npu.Event(enable_timing=True) for _ in range(2))
    first.record()
    with pytest.raises(RuntimeError, match="must be recorded"):
        first.elapsed_time(second)
    side = torch.npu.Stream()
    side.wait_event(first)
    side.record_event(second).synchronize()
    torch.npu.current_stream().wait_stream(side)
    assert second.query() and first.elapsed_time(second) == -second.elapsed_time(first) > 0


def test_memory_is_counted_by_device():
    torch.npu.reset_peak_memory_stats(5)
    x = torch.ones(1000, device="npu:5")
    (x + 1).sum()
    assert (torch.npu.memory_allocated(5), torch.npu.max_memory_allocated(5)) == (4000, 8004)
    del x
    assert torch.npu.memory_allocated(5) == 0
    assert torch.ones(2).pin_memory().is_pinned() and not torch.ones(2).is_pinned()


def test_a_format_is_kept_and_changes_no_value():
    x = torch.randn(32, 48).npu()
    weight = torch_npu.npu_format_cast(x, 29)
    assert [torch_npu.get_npu_format(each) for each in (x, weight, weight.detach().T)] == [2, 29, 29]
    assert torch.equal(weight, x)
    assert torch_npu.get_npu_format(torch_npu.npu_format_cast(weight, torch_npu.Format.ND)) == 2
    with pytest.raises(ValueError, match="one on cpu"):
        torch_npu.npu_format_cast(x.cpu(), 29)
    with pytest.raises(ValueError, match="99 is not a format"):
        torch_npu.npu_format_cast(x, 99)


@pytest.mark.parametrize("name", ["torch_npu.npu_rms_norm", "torch.npu.set_option", "torchair.get_npu_backend"])
def test_anything_else_is_refused_by_name(name):
    module, _, attribute = name.rpartition(".")
    owner = {"torch_npu": torch_npu, "torch.npu": torch.npu, "torchair": torchair}[module]
    assert not hasattr(owner, attribute)
    with pytest.raises(tilewright.UnsupportedError, match=f"{name} is not supplied") as caught:
        getattr(owner, attribute)
    assert caught.value.file == __file__


def test_libraries_that_probe_for_it_find_it():
    from torch_npu import npu_fusion_attention

    assert "emulated" in importlib.metadata.version("torch_npu")
    with pytest.raises(tilewright.UnsupportedError, match="npu_fusion_attention"):
        npu_fusion_attention()
