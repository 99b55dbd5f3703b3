"""Errors and warnings about a call from the user's host code, which point to the line that made it."""

from __future__ import annotations

import linecache
from typing import NamedTuple, NoReturn

from tilewright import Error

from ._session.context import user_frame
from ._session.context import warn as warn

_announced: set[str] = set()


class Line(NamedTuple):
    file: str
    number: int
    text: str

    @staticmethod
    def at(file: str, number: int) -> Line:
        return Line(file, number, linecache.getline(file, number).strip())


def calling_line() -> Line:
    frame = user_frame()
    return Line.at(frame.f_code.co_filename, frame.f_lineno)


def fail(kind: type[Error], message: str, line: Line | None = None) -> NoReturn:
    raise kind(message, *(line or calling_line())) from None


def announce(message: str) -> None:
    """Warns, unless this process has already said the same."""
    if message not in _announced:
        _announced.add(message)
        warn(message)
