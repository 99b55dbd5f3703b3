"""`pypto.options`: several groups of options at once, for a block or a function."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from tilewright import KernelTypeError
from tilewright._caller import fail

from .._options import store, tiles
from .._options.given import Given
from .._options.table import GROUPS
from .._recording import hooks
from .._session import context

Options = Mapping[str, Any] | None
_Function = TypeVar("_Function", bound=Callable[..., Any])

_given_to: weakref.WeakKeyDictionary[Callable[..., Any], Given] = weakref.WeakKeyDictionary()


class _Open(threading.local):
    def __init__(self) -> None:
        self.blocks: list[contextlib.AbstractContextManager[None]] = []


_open = _Open()


class ScopedOptions:
    """A context manager and a decorator. Its options hold inside, and are then restored with all that was set there."""

    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        self._name = name
        self._given = Given.of_groups(**{group: settings[f"{group}_options"] for group in GROUPS})
        self._shapes = {key: settings[key] for key in _SHAPE_SETTERS if settings[key] is not None}
        with self._held():  # So that a mistake is reported at the line that has it.
            pass

    def _apply(self) -> None:
        store.put(self._given.values())
        for key, value in self._shapes.items():
            _SHAPE_SETTERS[key](value)

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        marks = context.session().marks if context.active() else None
        try:
            with store.restoring():
                store.put({"scope_name": self._name})
                self._apply()
                yield
        finally:
            if marks is not None and context.active():
                context.session().marks = marks._replace(label=context.session().marks.label)

    def __enter__(self) -> ScopedOptions:
        block = self._held()
        block.__enter__()
        _open.blocks.append(block)
        return self

    def __exit__(self, *_: object) -> None:
        _open.blocks.pop().__exit__(None, None, None)

    def __call__(self, function: _Function) -> _Function:
        if not callable(function) or inspect.isclass(function):
            fail(KernelTypeError, f"pypto.options decorates a function, not {function!r}")

        @functools.wraps(function)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            with self._held():
                return (hooks.callee(hooks.outside(function)) if context.active() else function)(*args, **kwargs)

        _given_to[scoped] = self._given | given_to(function)
        return cast("_Function", scoped)


def given_to(function: Callable[..., Any]) -> Given:
    """What `options` has decorated the function with. A kernel that is made of it keeps those to its end."""
    return _given_to.get(function, Given()) if inspect.isfunction(function) else Given()


def _spread(key: str, setter: Callable[..., None], counts: range) -> Callable[[Any], None]:
    def set_from(items: Any) -> None:
        items = items if isinstance(items, list | tuple) else [items]
        if len(items) not in counts:
            fail(KernelTypeError, f"{key} is a list of the arguments of {setter.__name__}, not {items!r}")
        setter(*items)

    return set_from


_SHAPE_SETTERS: dict[str, Callable[[Any], None]] = {
    "vec_tile_shapes": tiles.set_vec_tile_shapes,
    "cube_tile_shapes": _spread("cube_tile_shapes", tiles.set_cube_tile_shapes, range(3, 5)),
    "conv_tile_shapes": _spread("conv_tile_shapes", tiles.set_conv_tile_shapes, range(1, 3)),
    "matrix_size": tiles.set_matrix_size,
}


def options(
    name: str = "",
    codegen_options: Options = None,
    host_options: Options = None,
    pass_options: Options = None,
    runtime_options: Options = None,
    verify_options: Options = None,
    operation_options: Options = None,
    debug_options: Options = None,
    vec_tile_shapes: Sequence[int] | None = None,
    cube_tile_shapes: Sequence[Any] | None = None,
    conv_tile_shapes: Any = None,
    matrix_size: Sequence[int] | None = None,
) -> ScopedOptions:
    """Options for a `with` block, or for each call of a function that this decorates, on the host or in a kernel.

    Each dict takes the keys of the matching `set_*_options`, and each of the last four is a list of its setter's
    arguments. `name` is a label.
    """
    settings = dict(locals())
    if not isinstance(name, str):
        fail(KernelTypeError, f"a scope's name is a str, not {name!r}. As a decorator, write @pypto.options(...)")
    return ScopedOptions(name, settings)


def set_options(
    codegen_options: Options = None,
    host_options: Options = None,
    pass_options: Options = None,
    runtime_options: Options = None,
    verify_options: Options = None,
    operation_options: Options = None,
    debug_options: Options = None,
    vec_tile_shapes: Sequence[int] | None = None,
    cube_tile_shapes: Sequence[Any] | None = None,
    conv_tile_shapes: Any = None,
    matrix_size: Sequence[int] | None = None,
) -> None:
    """Sets what `options` takes, for the rest of the current scope: such a block, a kernel, or else the process."""
    ScopedOptions("", locals())._apply()


@dataclass(frozen=True)
class CurrentScope:
    """The value of each parameter of `options`, as `get_current_scope` found them."""

    name: str
    codegen_options: dict[str, Any]
    host_options: dict[str, Any]
    pass_options: dict[str, Any]
    runtime_options: dict[str, Any]
    verify_options: dict[str, Any]
    operation_options: dict[str, Any]
    debug_options: dict[str, Any]
    vec_tile_shapes: list[int]
    cube_tile_shapes: list[Any]
    conv_tile_shapes: tuple[Any, ...]
    matrix_size: list[int]


def get_current_scope() -> CurrentScope:
    """All the options in force, with the name of the innermost `options`."""
    return CurrentScope(
        name=store.get("scope_name"),
        **{f"{group}_options": store.get_group(group) for group in GROUPS},
        vec_tile_shapes=tiles.get_vec_tile_shapes(),
        cube_tile_shapes=tiles.get_cube_tile_shapes(),
        conv_tile_shapes=tiles.get_conv_tile_shapes(),
        matrix_size=list(store.get("matrix_size")),
    )
