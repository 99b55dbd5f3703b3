"""Running a function for the shapes of its results alone: its kernels are not launched."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tilewright import UnsupportedError, _core
from tilewright._caller import fail


class Skipped:
    """What a call that was skipped returns."""

    def __init__(self, kernel: str) -> None:
        self._kernel = kernel

    def refuse(self, *_: object) -> NoReturn:
        fail(
            UnsupportedError,
            f"PyTorch needs the shape of what the kernel '{self._kernel}' returns, without running it. "
            "Allocate the results and pass them to the kernel, or give custom_op a `fake` function",
        )

    __getattr__ = __getitem__ = __iter__ = refuse


class _Log(threading.local):
    launches: list[Any]


_log = _Log()


def skip(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Skipped:
    _log.launches.append((kernel, args, kwargs))
    return Skipped(kernel.__name__)


@contextlib.contextmanager
def skipping_launches() -> Iterator[list[Any]]:
    """Lists each kernel that this thread would have launched, with its arguments."""
    was_skipping = _core.skip_launches(True)
    if not was_skipping:
        _log.launches = []
    try:
        yield _log.launches
    finally:
        _core.skip_launches(was_skipping)
        if not was_skipping:
            del _log.launches


def without_launches(function: Callable[..., Any]) -> Callable[..., Any]:
    def for_shapes(*args: Any, **kwargs: Any) -> Any:
        with skipping_launches():
            results = function(*args, **kwargs)
        for result in results if isinstance(results, (tuple, list)) else (results,):
            if isinstance(result, Skipped):
                result.refuse()
        return results

    return for_shapes
