"""Parameters that have one name in PyPTO's documents and another in its code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tilewright._core import ErrorKind

from .core import fail

_Function = TypeVar("_Function", bound=Callable[..., Any])


def also_named(**documented: str) -> Callable[[_Function], _Function]:
    """Has a function take each of these keywords for the parameter that it is given here."""

    def decorate(function: _Function) -> _Function:
        parameters = list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def renaming(*args: Any, **kwargs: Any) -> Any:
            for other in documented.keys() & kwargs:
                name = documented[other]
                if name in kwargs or name in parameters[: len(args)]:
                    fail(ErrorKind.Type, f"{function.__name__} got both {name} and {other}, which are one parameter")
                kwargs[name] = kwargs.pop(other)
            return function(*args, **kwargs)

        return cast("_Function", renaming)

    return decorate
