import pytest
import torch

import pypto
from accelerator import Accelerator
from npu_mock import the_mock
from tilewright import _caller


def pytest_ignore_collect(collection_path, config):
    """A process cannot give up its `npu` device, so without `--npu` one test runs the others in a new one."""
    if collection_path.name.startswith("test_"):
        return (collection_path.name == "test_on_the_mock.py") == bool(config.getoption("npu")) or None
    return None


class Npu(Accelerator):
    def __init__(self, option):
        self.kind, self.name = "npu", "npu:0"
        # The chips have no FP64 functions, and say so.
        self.pytest_options = ["-k", "compiled and not (_floats and float64)", f"--npu={option}"]
        self._is_mock = option == "mock"

    def launches(self):
        return the_mock().settings.launches if self._is_mock else None


@pytest.fixture
def device(request, monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_INTERPRET", raising=False)
    monkeypatch.setattr(_caller, "_announced", set())
    yield Npu(request.config.getoption("npu"))
    pypto.reset_options()
    torch.npu.synchronize()
    pypto.runtime.synchronize()


@pytest.fixture
def mock(request, device):
    if request.config.getoption("npu") != "mock":
        pytest.skip("looks inside the mock")
    return the_mock()
