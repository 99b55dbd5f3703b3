"""Pickles a kernel as its pickler does a function: by name for `pickle`, and by value where cloudpickle needs to.

An object cannot ask which pickler it has. So a kernel is sent as two functions that are named as its attributes. A
pickler that sends those by name finds the receiver's own kernel through them, and any other sends what they hold.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any

from tilewright._library_code import is_library_namespace

from .._recording.objects.reach import Reach
from .._recording.rewriting import source


class _Payload:
    """Stays as it is in this process, and arrives in another as `function(*arguments())`."""

    def __init__(self, kernel: object, function: Callable[..., Any], arguments: Callable[[], tuple[Any, ...]]) -> None:
        self.kernel, self._function, self._arguments = kernel, function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._arguments()


def _carrier(kernel: Any, attribute: str, payload: _Payload) -> Callable[[], Any]:
    def carrier() -> Any:
        return payload

    carrier.__module__, carrier.__qualname__ = kernel.__module__, f"{kernel.__qualname__}.{attribute}"
    return carrier


def _blank(kind: Any) -> Any:
    return kind.__new__(kind)


def _definitions(function: Any) -> dict[str, source.Definition]:
    """Those of the function and its helpers, but for helpers that the receiver will import."""
    reach = Reach(for_writes=False)
    reach.follow(function, "")
    reach.finish()
    found = {}
    for each in reach.objects.values():
        if not isinstance(each, types.FunctionType) or is_library_namespace(each.__globals__):
            continue
        is_imported = each.__module__ in sys.modules and each.__module__ not in ("__main__", function.__module__)
        if (not is_imported or "<" in each.__qualname__) and (definition := source.find_definition(each)):
            found[source.key_of(each.__code__)] = definition
    return found


def _received(definitions: dict[str, source.Definition], state: dict[str, Any]) -> dict[str, Any]:
    source.received.update(definitions)
    return state


def identity_carrier(kernel: Any, attribute: str) -> Callable[[], Any]:
    return _carrier(kernel, attribute, _Payload(kernel, _blank, lambda: (type(kernel),)))


def state_carrier(kernel: Any, attribute: str) -> Callable[[], Any]:
    """It travels apart, since a kernel's state may lead back to the kernel."""
    payload = _Payload(kernel, _received, lambda: (_definitions(kernel.__wrapped__), kernel._portable_state()))
    return _carrier(kernel, attribute, payload)


def find(carrier: Callable[[], Any]) -> Any:
    content = carrier()
    return content.kernel if isinstance(content, _Payload) else content


def state_in(carrier: Callable[[], Any]) -> dict[str, Any] | None:
    """None if the kernel came by name."""
    content = carrier()
    return None if isinstance(content, _Payload) else content


def has_global_name(kernel: Any) -> bool:
    found: Any = sys.modules.get(kernel.__module__)
    for name in kernel.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kernel
