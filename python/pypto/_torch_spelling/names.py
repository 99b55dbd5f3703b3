"""Finds what PyTorch has under a name that the language lacks."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch

from pypto._ops import creation
from pypto._ops.core import Tensor
from pypto._session.pytorch import suggestion
from pypto._symbolic import SymbolicScalar, type_of
from pypto._types import DT_BOOL, DT_INT64, from_torch_dtype

from .calls import call

_AS_THEY_ARE = ("nn", "linalg", "special", "inf", "nan", "pi", "e", "newaxis")


def _in_kernels(function: Callable[..., Any]) -> Callable[..., Any]:
    def recorded(*args: Any, **kwargs: Any) -> Any:
        return call(function, args, kwargs)

    recorded.__name__, recorded.__doc__ = function.__name__, function.__doc__
    return recorded


@functools.cache
def _functions() -> dict[str, Callable[..., Any]]:
    """Those of `torch` that compute with tensors, and those that only `torch.nn.functional` has."""
    layers = {
        name: function
        for name, function in vars(torch.nn.functional).items()
        if inspect.isroutine(function) and str(function.__module__).startswith(("torch.nn.f", "torch._C", "torch._jit"))
    }
    names = [*dir(torch._C._VariableFunctions), *torch.functional.__all__, "finfo", "iinfo", "is_tensor"]
    found = layers | {name: vars(torch)[name] for name in names if name in vars(torch)}
    return {name: function for name, function in found.items() if not name.startswith("_")}


def counterpart(name: str, *, is_method: bool) -> Callable[..., Any] | None:
    """PyTorch's method or function of that name, for the kernel's tensors."""
    function = getattr(torch.Tensor, name, None) if is_method else _functions().get(name)
    return _in_kernels(function) if callable(function) else None


def member(tensor: Tensor, name: str) -> Any:
    if method := counterpart(name, is_method=True):
        return functools.partial(method, tensor)
    if hasattr(torch.Tensor, name):
        return call(operator.attrgetter(name), (tensor,), {})
    raise AttributeError(f"a tensor has no attribute {name!r}{suggestion(name, [*dir(tensor), *dir(torch.Tensor)])}")


def element_member(element: SymbolicScalar, name: str) -> Any:
    """An element of an integer tensor is a number, whose dtype is no longer known, and in PyTorch a tensor."""
    return getattr(creation.full([], element, DT_BOOL if type_of(element).is_bool else DT_INT64), name)


@functools.cache
def module_members() -> dict[str, Any]:
    """What `pypto` has where it has nothing of its own."""
    return {
        **{name: _in_kernels(function) for name, function in _functions().items()},
        **{name: from_torch_dtype(value) for name, value in vars(torch).items() if isinstance(value, torch.dtype)},
        **{name: getattr(torch, name) for name in _AS_THEY_ARE},
    }
