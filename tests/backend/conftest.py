import pytest


@pytest.fixture(autouse=True)
def fresh_dynamo():
    """Dynamo gives up on a function after a few compilations, and would then run it eagerly."""
    import torch

    torch.compiler.reset()
