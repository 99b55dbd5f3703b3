"""Each registered operator as an `nn.Module`: `from pyasc.torch import CustomReLU`."""

from __future__ import annotations

import functools as _functools

from ._modules import module_class as _module_class
from ._registry import registered as _registered

_class_of = _functools.cache(_module_class)


def __getattr__(name: str) -> type:
    if name in _registered:
        return _class_of(_registered[name])
    # `from ... import` would replace the message of an AttributeError.
    kind = ImportError if name[:1].isupper() else AttributeError
    raise kind(f"no operator '{name}' is registered. Call OpRegistry().register first. These are: {[*_registered]}")


def __dir__() -> list[str]:
    return list(_registered)
