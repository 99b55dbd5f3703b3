"""What every test can rely on: a cache of its own run, fixed seeds, and a way to run compiled and interpreted."""

import contextlib

import pytest
import torch

from emulator import copying_to_gpu, emulating_gpu
from helpers import simulating


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.default_generator.manual_seed(0)


@pytest.fixture
def compiled(monkeypatch, request):
    """For the CPU or, with `--simulate`, for the Ascend simulator or the GPU emulator."""
    monkeypatch.delenv("TILEWRIGHT_INTERPRET", raising=False)
    chip = request.config.getoption("simulate")
    if chip == "cuda":
        with copying_to_gpu() if request.config.getoption("gpu") else emulating_gpu(raises_at_once=True):
            yield "compiled"
        return
    with simulating(chip, request.getfixturevalue("tmp_path")) if chip else contextlib.nullcontext():
        yield "compiled"


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_INTERPRET", "1")
    return "interpreted"


@pytest.fixture(params=["compiled", "interpreted"])
def mode(request):
    """Runs a test once in each mode."""
    return request.getfixturevalue(request.param)
