"""Watches a capture's block, through PyTorch's modes, for whatever a replay would leave out."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable
from typing import Any

from tilewright import _core

from .elements import ElementWatch
from .operator_calls import OperatorCall
from .sizes import SizeRead, SizeWatch

# These reach the elements without PyTorch's dispatcher.
_EXPORTS = frozenset({"tolist", "numpy", "__array__", "__dlpack__"})
_TAKE_LISTS = frozenset({"tensor", "as_tensor", "new_tensor", "asarray"})


class _Current(threading.local):
    watch: TorchWatch | None = None


current = _Current()


@functools.cache
def _dispatch_mode() -> Any:
    def dispatch(self: Any, operation: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        with sys.modules["torch"]._C.DisableTorchFunction():
            returned = operation(*args, **(kwargs or {}))
            self.elements.note_operation(operation, args, kwargs or {}, returned)
        return returned

    base = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode
    # Skipping Dynamo means importing it, which takes seconds.
    members = {"__torch_dispatch__": dispatch, "_should_skip_dynamo": classmethod(lambda _: False)}
    return type(base)("CaptureWatch", (base,), members)


@functools.cache
def _function_mode() -> Any:
    def call(self: Any, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        watch, kwargs = self.watch, kwargs or {}
        name = getattr(function, "__name__", "")
        name = getattr(function.__self__, "__name__", "") if name == "__get__" else name
        if name in _EXPORTS:
            watch.elements.note_read(name, args[0])
        elif name in _TAKE_LISTS:
            watch.elements.note_read(name, [each for each in args if isinstance(each, list | tuple)])
        watch.elements.is_printing = name in ("__repr__", "__format__")
        try:
            returned = function(*args, **kwargs)
        finally:
            watch.elements.is_printing = False
        return returned if watch.is_in_operator else watch.sizes.note_call(name, args, kwargs, returned)

    base = sys.modules["torch"].overrides.TorchFunctionMode
    return type(base)("CaptureWatch", (base,), {"__torch_function__": call})


class TorchWatch:
    """Watches this thread from its creation until `stop`. With `trusts_sizes`, it leaves out Python's reads."""

    def __init__(self, graph: _core.CapturedGraph, trusts_sizes: bool) -> None:
        self.elements, self.sizes = ElementWatch(graph.changes), SizeWatch()
        self.is_in_operator = False
        self._graph, self._trusts_sizes = graph, trusts_sizes
        self._operators: list[OperatorCall] = []
        self._modes = contextlib.ExitStack()
        self._modes.enter_context(_dispatch_mode()()).elements = self.elements
        if not trusts_sizes:
            self._modes.enter_context(_function_mode()()).watch = self
        current.watch = self

    def note_input(self, value: Any) -> None:
        self.elements.note_input(value)
        self.sizes.note_input(value)

    def call_operator(self, name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Only its launches are captured."""
        if self.is_in_operator or self._trusts_sizes:
            return function(*args, **kwargs)
        self.is_in_operator = True
        self._graph.trust(True)
        try:
            call = OperatorCall(name, function, args, kwargs)
            results = function(*args, **kwargs)
        finally:
            self.is_in_operator = False
            self._graph.trust(False)
        self._operators.append(call)
        return results

    def stop(self) -> list[SizeRead | OperatorCall]:
        """Gives what depends on the tensors' sizes."""
        current.watch = None
        self._modes.close()
        for read in self.sizes.reads:
            read.made = None
        return [*self.sizes.reads, *self._operators]
