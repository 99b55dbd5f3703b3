"""What PyPTO offers to those who compose operations of their own."""

from collections.abc import Callable
from typing import Any, TypeVar

__all__ = ["op_wrapper"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def op_wrapper(func: _Function) -> _Function:
    """Marks a function as an operation. It changes nothing: any function may take and return tensors."""
    return func
