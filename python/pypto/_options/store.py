"""Where option values live: in the process, in a scope that it has open, or in the kernel that is being recorded."""

from __future__ import annotations

import contextlib
import copy
import difflib
import os
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tilewright import KernelTypeError
from tilewright._caller import fail, warn

from .table import GROUPS, OPTIONS

# A kernel depends on an entry here once it has read it. One entry sums up the options that every kernel depends on.
process_values: dict[str, Any] = {}
_ACTING = "<acting>"

# What was set outside any `pypto.options`, and then in each that is open. Threads may close those in any order.
_layers: list[dict[str, Any]] = [{}]
_layers_lock = threading.RLock()
os.register_at_fork(
    before=_layers_lock.acquire, after_in_parent=_layers_lock.release, after_in_child=_layers_lock.release
)
_own_layer: ContextVar[dict[str, Any]] = ContextVar("layer", default=_layers[0])


@dataclass
class Scope:
    """The options of one recording."""

    values: dict[str, Any]
    inherited: dict[str, Any] = field(default_factory=dict)  # The entries of `process_values` that it depends on.


_scope: ContextVar[Scope | None] = ContextVar("options", default=None)


def _sum_up() -> None:
    process_values.update({key: value for layer in _layers for key, value in layer.items()})
    process_values[_ACTING] = tuple(process_values[key] for key, option in OPTIONS.items() if option.check)


@contextlib.contextmanager
def kernel_scope(values: Mapping[str, Any]) -> Iterator[Scope]:
    scope = Scope(dict(values), {_ACTING: process_values[_ACTING]})
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        _scope.reset(token)


@contextlib.contextmanager
def restoring() -> Iterator[None]:
    """What is set inside lasts until its end."""
    scope = _scope.get()
    if scope is not None:
        before = dict(scope.values)
        try:
            yield
        finally:
            scope.values = before
        return
    layer: dict[str, Any] = {}
    with _layers_lock:
        _layers.append(layer)
    token = _own_layer.set(layer)
    try:
        yield
    finally:
        _own_layer.reset(token)
        with _layers_lock:
            _layers[:] = [each for each in _layers if each is not layer]
            _sum_up()


def get(key: str) -> Any:
    scope = _scope.get()
    if scope is not None and key in scope.values:
        return copy.copy(scope.values[key])
    if scope is not None and OPTIONS[key].check is None:
        scope.inherited[key] = process_values[key]
    return copy.copy(process_values[key])


def put(values: Mapping[str, Any]) -> None:
    scope = _scope.get()
    if scope is not None:
        scope.values.update(values)
        return
    with _layers_lock:
        # A task keeps the context that it was made in, whose layer may have been closed since.
        next((each for each in _layers if each is _own_layer.get()), _layers[0]).update(values)
        _sum_up()


def reset() -> None:
    put({key: option.default for key, option in OPTIONS.items() if key != "scope_name"})


def get_group(group: str) -> dict[str, Any]:
    values = {key: get(key) for key in GROUPS[group]}
    return {key: list(value) if OPTIONS[key].is_list else value for key, value in values.items()}


def checked(group: str, values: Mapping[str, Any] | None) -> dict[str, Any]:
    """The given options of a group, as they are stored. None leaves an option alone."""
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        fail(KernelTypeError, f"{group}_options must be a dict, not {values!r}")
    accepted = {}
    for key, value in values.items():
        if key not in GROUPS[group]:
            warn(f"{key!r} is not one of the {group} options, and is ignored. {_advice(group, str(key))}")
        elif value is not None:
            check = OPTIONS[key].check
            accepted[key] = check(key, value) if check else copy.copy(value)
    return accepted


def _advice(group: str, key: str) -> str:
    homes = {name: home for home in (*GROUPS, group) for name in GROUPS[home]}
    for name in difflib.get_close_matches(key, homes, n=1):
        return f"Did you mean {name!r}" + ("?" if homes[name] == group else f", in the {homes[name]} options?")
    return f"They are: {', '.join(GROUPS[group])}."


put({key: option.default for key, option in OPTIONS.items()})
