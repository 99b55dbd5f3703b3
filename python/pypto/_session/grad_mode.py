"""Lets `torch.no_grad()` and its like stop gradients inside a kernel.

One recording serves calls with gradients and without. So a body starts with PyTorch's grad mode on, whatever the
caller's is, and each operation looks at whether the body has turned it off.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from pypto._session import context
from tilewright._core import ErrorKind


def _torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "autograd") else None


def is_query(function: object) -> bool:
    return (torch := _torch()) is not None and function is torch.is_grad_enabled


class GradMode:
    def __init__(self) -> None:
        self.of_caller = True
        self._is_on = True

    def _pass_on(self) -> None:
        torch = _torch()
        if torch is None or torch.is_grad_enabled() == self._is_on:
            return
        # Only inference mode and the `forward` of an autograd function turn off tangents too.
        if self._is_on and not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
            context.fail(
                ErrorKind.Unsupported,
                "this torch.autograd.Function would lose its backward. Call its `apply` directly from the kernel, or "
                "from a helper whose source can be read",
            )
        self._is_on = not self._is_on
        context.session().builder.stop_gradients(not self._is_on)

    def _stop_following(self) -> None:
        context.session().before_operation = None
        context.session().builder.stop_gradients(False)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Around a body."""
        with contextlib.ExitStack() as stack:
            if torch := _torch():
                self.of_caller = torch.is_grad_enabled()
                stack.enter_context(torch.enable_grad())
                stack.enter_context(torch.autograd.forward_ad._set_fwd_grad_enabled(True))
            context.session().before_operation = self._pass_on
            stack.callback(self._stop_following)
            yield

    def reveal_callers(self) -> None:
        """For code that asks PyTorch itself. A guard must then keep the recording from calls with gradients."""
        if not self.of_caller:
            self._stop_following()
            _torch().set_grad_enabled(False)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """For our own code, which changes PyTorch's mode for reasons of its own."""
        session = context.session()
        before, session.before_operation = session.before_operation, None
        try:
            if before is not None:
                before()
            yield
        finally:
            session.before_operation = before

    def as_caller(self) -> contextlib.AbstractContextManager[object]:
        """For an operation on PyTorch's own tensors."""
        return contextlib.nullcontext() if self.of_caller else _torch().no_grad()


def grad_mode() -> GradMode:
    return context.state(GradMode)
