"""Tensors that PyTorch takes for its own, and that stand for the kernel's during one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from pypto import _symbolic
from pypto._aten import dtypes
from pypto._ops import core, creation, indexing, layout, unary
from pypto._ops.core import Int, Ints, Tensor
from pypto._types import DT_INT64

from . import numbers


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Through lists, tuples, dicts and slices."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map_leaves(function, each) for each in value)
    if isinstance(value, dict):
        return {key: map_leaves(function, each) for key, each in value.items()}
    if isinstance(value, slice):
        return slice(*map_leaves(function, (value.start, value.stop, value.step)))
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def same_sizes(a: Ints, b: Ints) -> bool:
    """Whether that is known while recording."""
    return core.syms(a) == core.syms(b)


def _strides(shape: Sequence[Int]) -> list[Int]:
    strides: list[Int] = [1] * len(shape)
    for dim in reversed(range(len(shape) - 1)):
        strides[dim] = core.integer(strides[dim + 1] * _symbolic.max(shape[dim + 1], 1))
    return strides


class View(NamedTuple):
    """How one proxy shows part of another."""

    base: Proxy
    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor, Tensor], Tensor] | None
    """Takes the base and the new part, and gives the new base."""

    def written(self, part: Tensor) -> Tensor:
        whole = self.base.value
        if self.write is not None:
            return self.write(whole, part)
        positions = self.read(creation.ramp(whole.shape, _strides(whole.shape), dtype=DT_INT64))
        flat = unary.clone(layout.reshape(whole, [core.product(whole.shape)]))
        indexing.put(flat, [0], [positions], part)
        return layout.reshape(flat, whole.shape)


class Proxy(torch.Tensor):  # type: ignore[misc]
    """PyTorch's own code writes through views, so proxies alias as its tensors do, though the kernel's are values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    _value: Tensor
    _view: View | None = None
    _base_value: Tensor | None = None
    """What `_value` was read from."""
    has_new_shape = False

    @staticmethod
    def __new__(cls: type[Proxy], value: Tensor, view: View | None = None) -> Proxy:
        sizes, strides = map_leaves(numbers.to_torch, (value.shape, _strides(value.shape)))
        proxy: Proxy = torch.Tensor._make_wrapper_subclass(
            cls, sizes, strides, dtype=dtypes.to_torch(value.dtype), device="cpu"
        )
        proxy._value, proxy._view, proxy._base_value = value, view, view and view.base.value
        return proxy

    @classmethod
    def __torch_dispatch__(cls, op: Any, *_: Any) -> Any:
        raise NotImplementedError(f"PyTorch kept one of the kernel's tensors, and later used it in {op}")

    def __repr__(self) -> str:
        return repr(self._value)

    @property
    def value(self) -> Tensor:
        if self._view is not None and (whole := self._view.base.value) is not self._base_value:
            self._value, self._base_value = self._view.read(whole), whole
        return self._value

    @property
    def is_view(self) -> bool:
        return self._view is not None

    def store(self, value: Tensor) -> None:
        """The kernel's own tensor changes only when the call ends."""
        self._value = value
        if self._view is not None:
            self._view.base.store(self._view.written(value))
            self._base_value = self._view.base.value

    def become(self, value: Tensor) -> None:
        """Takes another shape, and ceases to be a view."""
        with torch._C._DisableTorchDispatch():
            self.data = Proxy(value)
        self._value, self._view, self.has_new_shape = value, None, True


def to_torch(value: Any) -> Any:
    return Proxy(value) if core.is_tensor(value) else numbers.to_torch(value)


def from_torch(value: Any) -> Any:
    return value.value if isinstance(value, Proxy) else numbers.from_torch(value)
