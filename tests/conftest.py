"""What every test can rely on: a cache of its own run, fixed seeds, and a way to run compiled and interpreted."""

import contextlib
import gc
import os
from collections import Counter
from pathlib import Path

import pytest

# PyTorch is imported where it is used, since xdist starts no worker until its controller has loaded this file.

# The files of these folders are short, so at the end of the queue they leave no worker waiting for another.
LAST_FOLDERS = {"formats", "language", "numerics", "onnx_nodes", "passes", "recording"}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make a million objects that never die, and each full collection would visit them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent.name in LAST_FOLDERS)


def pytest_terminal_summary(terminalreporter):
    """Adds up what the parts of a sweep have counted, in any worker, with `record_property("counts", ...)`."""
    totals = Counter()
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        totals.update(dict(report.user_properties).get("counts", {}))
    if totals:
        terminalreporter.section("counts")
        terminalreporter.line("\n".join(f"{count:6}  {what}" for what, count in sorted(totals.items())))


@pytest.fixture(scope="session", autouse=True)
def cache_of_the_run(tmp_path_factory, request):
    """It starts empty, and all of xdist's workers share it."""
    folder = tmp_path_factory.getbasetemp()
    is_worker = hasattr(request.config, "workerinput")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str((folder.parent if is_worker else folder) / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_subprocesses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("startup")), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def cache_of_the_module(tmp_path_factory):
    """For tests that count or remove entries, which other workers would add meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fixed_seed():
    import torch

    torch.default_generator.manual_seed(0)


@pytest.fixture
def compiled(monkeypatch, request):
    """For the CPU or, with `--simulate`, for the Ascend simulator, a GPU or an NPU."""
    from device_copies import copying_to
    from emulator import emulating_gpu
    from helpers import simulating

    monkeypatch.delenv("TILEWRIGHT_INTERPRET", raising=False)
    chip = request.config.getoption("simulate")
    if chip in ("cuda", "npu"):
        is_emulated = chip == "cuda" and not request.config.getoption("gpu")
        with emulating_gpu(raises_at_once=True) if is_emulated else copying_to(chip):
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
