"""Choosing tests by model, by device and by what the machine can run."""

import os

import pytest

from tilewright import _core

# Kernels run on the CPU, which is device 0. It can be any number of ranks, up to its cores or 2.
DEVICES = 1
MOST_RANKS = max(os.cpu_count() or 1, 2)


def socs():
    return {"cpu", _core.host_isa()}


def pytest_addoption(parser):
    parser.addoption("--simulate", metavar="CHIP", help="run compiled kernels on a simulated chip, `cuda` or `npu`")
    parser.addoption("--gpu", action="store_true", help="run the CUDA tests on a real GPU, and not on the emulator")
    parser.addoption("--npu", choices=["mock", "real"], help="give the process an NPU, and run tests/npu on it")
    parser.addoption("--model", action="append", help="run only the operators' tests of this model or group")
    parser.addoption("--device", help="the device's number, in place of TILE_FWK_DEVICE_ID")


def pytest_configure(config):
    device = config.getoption("device") or os.environ.get("TILE_FWK_DEVICE_ID") or "0"
    if not device.isdecimal() or int(device) >= DEVICES:
        raise pytest.UsageError(f"there is no device '{device}': the only one is the CPU, which is 0")
    os.environ["TILE_FWK_DEVICE_ID"] = device
    if config.getoption("gpu"):
        import torch

        if not torch.cuda.is_available():
            raise pytest.UsageError("--gpu needs a GPU, and PyTorch finds none")
    provide_npu(config.getoption("npu"))
    if config.getoption("simulate") == "npu" and not config.getoption("npu"):
        raise pytest.UsageError("--simulate=npu needs --npu=mock or --npu=real")


def provide_npu(kind):
    if kind == "mock":
        from npu_mock import the_mock

        the_mock()
    elif kind == "real":
        import torch

        if not hasattr(torch, "npu") or _core.emulates_npu() or not torch.npu.is_available():
            raise pytest.UsageError("--npu=real needs an NPU and torch_npu, and PyTorch finds none")


def _marked(item, name):
    return {argument for mark in item.iter_markers(name) for argument in mark.args}


def pytest_collection_modifyitems(config, items):
    if models := set(config.getoption("model") or ()):
        chosen = [item for item in items if _marked(item, "model") & models]
        if not chosen:
            raise pytest.UsageError(f"no test is of {', '.join(sorted(models))}. See `tilewright ops list`")
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = chosen
    for item in items:
        if item.get_closest_marker("emulator" if config.getoption("gpu") else "real_gpu"):
            item.add_marker(
                pytest.mark.skip(reason="is for the emulator" if config.getoption("gpu") else "needs --gpu")
            )
        if (wanted := _marked(item, "soc")) and not wanted & socs():
            item.add_marker(pytest.mark.skip(reason=f"needs one of these processors: {', '.join(sorted(wanted))}"))
        if (ranks := max(_marked(item, "world_size"), default=1)) > MOST_RANKS:
            item.add_marker(pytest.mark.skip(reason=f"needs {ranks} ranks"))
