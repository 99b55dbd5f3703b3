import sys

import pytest
import torch

if sys.version_info < (3, 11):  # The supported releases of transformers need that.
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(autouse=True)
def quick_compiles(request, monkeypatch):
    """Halves the time that tiny models take to compile.

    Their kernels are still optimised in `make test-all`, with trained weights, and in the operators' tests.
    """
    if request.config.getoption("markexpr") == "not slow" and request.path.name != "test_real_weights.py":
        monkeypatch.setenv("TILEWRIGHT_CXXFLAGS", "-Og")
