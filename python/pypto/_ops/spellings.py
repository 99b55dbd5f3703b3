"""A name that PyPTO has keeps PyPTO's meaning. A call that PyPTO has no meaning for is PyTorch's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pypto._session import context, pytorch
from pypto._types import DataType, from_torch_dtype
from tilewright import Error
from tilewright._core import ErrorKind

from .core import is_constant, is_tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _takes(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _is_reshape(self: Any = None, *sizes: Any, **options: Any) -> bool:
    """A window has offsets, and a `view` as another dtype means the same in both."""
    is_window = len(sizes) > 1 and isinstance(sizes[0], list | tuple)
    return bool(sizes) and not options and not is_window and not isinstance(sizes[0], DataType)


def _has_tensor(*args: Any, **kwargs: Any) -> bool:
    return any(is_tensor(each) or hasattr(each, "__dlpack__") for each in (*args, *kwargs.values()))


def _has_unbiased(*args: Any, **kwargs: Any) -> bool:
    return len(args) == 2 and isinstance(args[1], bool)


def _infers_classes(input: Any = None, num_classes: Any = -1, *more: Any, **options: Any) -> bool:
    return is_constant(num_classes, -1)


# Calls that fit PyPTO's signature, but can only be PyTorch's.
_TESTS: dict[str, Callable[..., bool]] = {
    "view": _is_reshape,
    "max": _has_tensor,
    "min": _has_tensor,
    "var": _has_unbiased,
    "one_hot": _infers_classes,
}


def or_pytorchs(function: _Function, name: str, *, is_method: bool) -> _Function:
    """The function, taking PyTorch's dtypes too, and leaving calls of another form to PyTorch's of that name."""
    is_pytorchs = _TESTS.get(name)

    def counterpart() -> Any:
        is_possible = context.active() and pytorch.is_installed()
        return pytorch.spelling().counterpart(name, is_method=is_method) if is_possible else None

    @functools.wraps(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        for each in (*args, *kwargs.values()) if kwargs else args:
            if type(each).__name__ == "dtype":  # Every operation comes through here, so this makes no call.
                args = tuple(map(from_torch_dtype, args))
                kwargs = {key: from_torch_dtype(value) for key, value in kwargs.items()}
        if is_pytorchs is not None and is_pytorchs(*args, **kwargs) and (theirs := counterpart()):
            return theirs(*args, **kwargs)
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            fits = _takes(function, args, kwargs)
            if (fits and not isinstance(error, Error)) or (theirs := counterpart()) is None:
                raise
            refusal = error
        try:
            return theirs(*args, **kwargs)
        except Error as error:
            # PyTorch's complaint is the one to show only if the call has its form alone.
            if not fits and not isinstance(error, TypeError):
                raise
        if isinstance(refusal, Error):
            raise refusal
        context.fail(ErrorKind.Type, str(refusal))

    return cast("_Function", either)
