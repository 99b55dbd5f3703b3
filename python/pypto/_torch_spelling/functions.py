"""Functions of PyTorch's that would read a tensor's memory, or a number's value, with no operator to show it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from pypto._aten import NotLowered, dtypes
from pypto._ops import gradients

from . import literals
from .proxies import Proxy, from_torch, leaves, map_leaves, to_torch

_STAND_INS = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}


def _stand_in(value: Any) -> Any:
    return torch.zeros((), dtype=value.dtype) if isinstance(value, Proxy) else _STAND_INS.get(type(value), value)


def _from_data(make: Callable[..., Any], data: Any, dtype: Any = None, **placement: Any) -> Any:
    if make is torch.tensor or not isinstance(data, Proxy):
        data = map_leaves(lambda each: each.detach() if isinstance(each, Proxy) else each, data)
    if isinstance(data, Proxy):
        return data.to(dtype or data.dtype, copy=make is torch.tensor)
    with torch.utils._python_dispatch._disable_current_modes():
        model = make(map_leaves(_stand_in, data), dtype=dtype)
        if not any(isinstance(each, (Proxy, *_STAND_INS)) for each in leaves(data)):
            return Proxy(literals.of_tensor(model))
    elements = leaves(map_leaves(from_torch, data))
    return Proxy(literals.of_elements(elements, list(model.shape), dtypes.from_torch(model.dtype)))


def _new_tensor(self: Proxy, data: Any, dtype: Any = None, **placement: Any) -> Any:
    return _from_data(torch.tensor, data, dtype or self.dtype)


def _detach_in_place(input: Proxy) -> Proxy:
    input.store(gradients.detach(input.value))
    return input


def _equal(input: Proxy, other: Proxy) -> Any:
    if input.ndim != other.ndim or input.shape != other.shape:
        return False
    return torch.eq(input, other).all().item()


def _allclose(*args: Any, **kwargs: Any) -> Any:
    return torch.isclose(*args, **kwargs).all().item()


def _refuse(reason: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotLowered(reason)


def _refusals(reason: str, names: str) -> dict[Any, Callable[..., Any]]:
    owners = (torch, torch.Tensor)
    functions = [getattr(owner, name) for owner in owners for name in names.split() if hasattr(owner, name)]
    return dict.fromkeys(functions, functools.partial(_refuse, reason))


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **{each: functools.partial(_from_data, each) for each in (torch.tensor, torch.as_tensor, torch.asarray)},
    **dict.fromkeys((torch.detach, torch.Tensor.detach), lambda input: Proxy(gradients.detach(input.value))),
    **dict.fromkeys((torch.detach_, torch.Tensor.detach_), _detach_in_place),
    torch.Tensor.new_tensor: _new_tensor,
    torch.Tensor.tolist: lambda self: map_leaves(to_torch, literals.to_list(self.value)),
    **dict.fromkeys((torch.equal, torch.Tensor.equal), _equal),
    **dict.fromkeys((torch.allclose, torch.Tensor.allclose), _allclose),
    **dict.fromkeys((torch.is_nonzero, torch.Tensor.is_nonzero), lambda input: to_torch(input.value._truth())),
    **_refusals(
        "a kernel's tensors are values, with no memory or strides of their own",
        "numpy data_ptr const_data_ptr stride storage storage_offset untyped_storage dim_order set_ is_set_to "
        "as_strided as_strided_ as_strided_copy as_strided_scatter resize_ resize_as_ share_memory_ apply_ map_ map2_",
    ),
    **_refusals(
        "a kernel is differentiated as a whole, by its caller", "backward requires_grad_ retain_grad register_hook"
    ),
}
