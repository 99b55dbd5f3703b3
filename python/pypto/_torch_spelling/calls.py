"""One call of a function of PyTorch's, from the kernel's arguments to the kernel's results."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from pypto._aten import NotLowered, dtypes
from pypto._ops import core, creation, subscripts
from pypto._ops.core import Tensor
from pypto._recording.guards import guard_set
from pypto._session import context
from pypto._session.grad_mode import grad_mode
from pypto._shape import Shape
from pypto._symbolic import SymbolicScalar
from pypto._types import DataType, Element
from tilewright import Error
from tilewright._core import ErrorKind, GuardKind

from . import numbers
from .dispatch import record
from .functions import REPLACEMENTS
from .proxies import Proxy, leaves, map_leaves, same_sizes

_ERROR_KINDS = {
    TypeError: ErrorKind.Type,
    IndexError: ErrorKind.Index,
    AttributeError: ErrorKind.Type,
    ValueError: ErrorKind.Value,
    ArithmeticError: ErrorKind.Value,
    NotImplementedError: ErrorKind.Unsupported,
    RuntimeError: ErrorKind.Check,
    AssertionError: ErrorKind.Check,
}


@contextlib.contextmanager
def _at_the_users_line(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except NotLowered as refusal:
        kind, text = ErrorKind.Unsupported, f"`{name}` cannot be used in a kernel: {refusal}"
    except tuple(_ERROR_KINDS) as error:
        kind, text = next(each for base, each in _ERROR_KINDS.items() if isinstance(error, base)), str(error)
        text = text.partition("\nException raised from")[0].replace(Proxy.__name__, "Tensor")
    else:
        return
    try:
        core.fail(kind, text)
    except Error as error:
        raise error from None


@functools.cache
def _named_tuple(kind: Any) -> Any:
    """In place of one of `torch.return_types`, which loops and branches could not take apart."""
    return collections.namedtuple(kind.__name__, kind.__match_args__)


class _Call:
    def __init__(self) -> None:
        self._proxies: dict[int, tuple[Tensor, Proxy]] = {}
        self._written: dict[int, Tensor] = {}

    def argument(self, value: Any) -> Any:
        if isinstance(value, Element):
            value = creation.full([], value, value.dtype)
        if core.is_tensor(value):
            if id(value) not in self._proxies:
                self._proxies[id(value)] = value, Proxy(value)
            return self._proxies[id(value)][1]
        if isinstance(value, torch.Tensor):
            core.as_tensor(value)
        return dtypes.to_torch(value) if isinstance(value, DataType) else numbers.to_torch(value)

    def store_changes(self) -> None:
        changed = [
            (tensor, proxy, proxy.value) for tensor, proxy in self._proxies.values() if proxy.value is not tensor
        ]
        for tensor, proxy, value in changed:
            self._written[id(proxy)] = tensor
            if not proxy.has_new_shape:
                core.update(tensor, value)
                continue
            tensor._value = core.builder().move_tensor(tensor._value, value._value, False)
            if tensor._is_argument or not same_sizes(tensor.shape, value.shape):
                raise NotLowered("this tensor cannot change its shape in place. Give the result a name instead")

    def result(self, value: Any) -> Any:
        if isinstance(value, torch.Size):
            return Shape(map(numbers.from_torch, value))
        if isinstance(value, list | tuple):
            items = map(self.result, value)
            return type(value)(items) if type(value) in (list, tuple) else _named_tuple(type(value))(*items)
        if not isinstance(value, Proxy):
            return numbers.from_torch(value)
        if id(value) in self._written:
            return self._written[id(value)]
        if value.is_view or id(value.value) in self._proxies:
            # As with a slice, a write to it is an error if nothing reads it afterwards.
            return subscripts.window(value.value, [...])
        return value.value


def _known(value: Any) -> Any:
    return value.concrete() if isinstance(value, SymbolicScalar) else value


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls `function`, which is written for PyTorch's tensors, on the kernel's."""
    if not context.active() and not any(map(core.is_tensor, leaves((args, kwargs)))):
        return function(*map_leaves(_known, args), **map_leaves(_known, kwargs))
    if guards := guard_set.current():
        guards.note(GuardKind.Result, torch.get_default_dtype, (), torch.get_default_dtype())
    current = _Call()
    # What the caller of the kernel has turned on is no part of the kernel.
    with (
        _at_the_users_line(getattr(function, "__name__", repr(function))),
        grad_mode().held(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        _disable_current_modes(),
        torch.inference_mode(),
    ):
        args, kwargs = map_leaves(current.argument, (args, kwargs))
        result = record(REPLACEMENTS.get(function, function), args, kwargs)
        current.store_changes()
        return current.result(result)
