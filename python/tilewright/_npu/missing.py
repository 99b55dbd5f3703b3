"""The error for what the real `torch_npu` and `torchair` have, and ours lack."""

from collections.abc import Callable
from typing import NoReturn

from tilewright._caller import fail
from tilewright._errors import UnsupportedError


class NotSuppliedError(UnsupportedError, AttributeError):
    """It is an AttributeError too, so that `hasattr` gives False."""


def refuse(name: str) -> NoReturn:
    fail(
        NotSuppliedError, f"{name} is not supplied by `tilewright run`, which has no NPU. Use PyTorch's own operations"
    )


def refusing(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for the module that users know by this name."""
    return lambda name: refuse(f"{module}.{name}")
