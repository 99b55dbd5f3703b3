"""Calls of PyTorch's functions from rewritten code, with arguments that PyTorch's parser would refuse."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pypto._recording.objects import values
from pypto._session import pytorch
from pypto._types import to_torch_dtype


def has_recorded_value(value: Any) -> bool:
    if type(value) is slice:
        value = (value.start, value.stop, value.step)
    return any(map(has_recorded_value, value)) if isinstance(value, tuple | list) else values.is_recorded(value)


def call(
    function: Any, plain: Callable[..., Any], used: Callable[[Any], Any], /, *arguments: Any, **keywords: Any
) -> Any:
    """`plain` calls the function when nothing of the kernel's is involved, and `used` guards an argument."""
    given = (*arguments, *keywords.values())
    if isinstance(function, type) or not has_recorded_value(given):
        return plain(*map(to_torch_dtype, arguments), **{key: to_torch_dtype(each) for key, each in keywords.items()})
    used(given)
    if hasattr(receiver := getattr(function, "__self__", None), "__dlpack__"):
        function, arguments = getattr(type(receiver), function.__name__), (receiver, *arguments)
    return pytorch.spelling().call(function, arguments, keywords)
