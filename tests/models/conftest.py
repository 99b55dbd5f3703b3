import sys

import pytest
import torch

if sys.version_info < (3, 11):  # The supported releases of transformers need that.
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield
