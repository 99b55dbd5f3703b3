"""Errors and warnings about a call from the user's host code, which point to the line that made it."""

from __future__ import annotations

import linecache
import sys
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from tilewright._errors import Error, KernelWarning
from tilewright._library_code import is_library_namespace

_Result = TypeVar("_Result")

_announced: set[str] = set()


class _Thread(threading.local):
    is_recording = False
    """Whether the caller is the body of a kernel that a front end is recording."""


this_thread = _Thread()


class Line(NamedTuple):
    file: str
    number: int
    text: str

    @staticmethod
    def at(file: str, number: int) -> Line:
        return Line(file, number, linecache.getline(file, number).strip())


def user_frame() -> types.FrameType:
    """The innermost frame that is not a library's."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_library_namespace(frame.f_globals):
        frame = frame.f_back
    return frame


def position() -> tuple[str, int]:
    frame = user_frame()
    return frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno


def calling_line() -> Line:
    frame = user_frame()
    return Line.at(frame.f_code.co_filename, frame.f_lineno)


def fail(kind: type[Error], message: str, line: Line | None = None) -> NoReturn:
    raise kind(message, *(line or calling_line())) from None


def at_caller(method: Callable[..., _Result], *args: Any) -> _Result:
    """Native errors that name no line of a kernel belong to the line that called."""
    try:
        return method(*args)
    except Error as error:
        if error.file is not None:
            raise
        fail(type(error), error.message)


def warn(message: str) -> None:
    """Warns at the user's current line."""
    namespace = user_frame().f_globals
    registry = namespace.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, KernelWarning, *position(), namespace.get("__name__", "?"), registry)


def announce(message: str) -> None:
    """Warns, unless this process has already said the same."""
    if message not in _announced:
        _announced.add(message)
        warn(message)
