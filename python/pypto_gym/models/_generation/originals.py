"""Whether the methods of transformers that generation passes over are still its own."""

import functools
from typing import Any

from .. import _origins as origins


@functools.lru_cache(maxsize=64)
def _is_original(owner: type, name: str, function: Any, _code: Any) -> bool:
    return origins.is_in_library(owner) and origins.is_original(owner.__module__, owner.__name__, name, function)


def has_original(thing: Any, name: str, owner: type | None = None) -> bool:
    """Whether its method is the one in the source of `owner`, which by default is its own class."""
    function = getattr(getattr(thing, name, None), "__func__", None)
    return function is not None and is_original(owner or type(thing), name, function)


def is_original(owner: type, name: str, function: Any) -> bool:
    return _is_original(owner, name, function, getattr(function, "__code__", None))
