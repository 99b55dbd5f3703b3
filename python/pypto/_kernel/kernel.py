"""The object that `jit` makes of a function."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Mapping
from typing import Any, SupportsIndex, overload

from tilewright import KernelTypeError, _core
from tilewright._caller import fail
from tilewright._interop.tracers import is_under_dynamo

from .._options.given import Given, Overrides
from .._recording import Argument, Recording, hooks, record
from . import pickling, reloading
from .annotations import Parameter, read_parameters
from .base import BaseKernel
from .scopes import Options, given_to


class Kernel(BaseKernel):
    """A function that `jit` compiles. Call it as you would the function."""

    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: Given) -> None:
        functools.update_wrapper(self, function)
        self._options = options
        self._redefine()

    def _set_up(self, signature: inspect.Signature, parameters: list[Parameter]) -> None:
        reloading.follow_reloads(type(self))
        for name in ("_identity_carrier", "_state_carrier"):
            vars(self).pop(name, None)  # A decorator may have copied another kernel's.
        written = inspect.unwrap(self.__wrapped__)
        guards = [_core.Guard(_core.GuardKind.Function, written)] if inspect.isfunction(written) else []
        self._is_method = next(iter(signature.parameters), None) == "self"
        self._declare(signature, parameters, guards)

    def _with_options(self, options: Overrides) -> Kernel:
        return Kernel(self.__wrapped__, self._options | options)

    def __repr__(self) -> str:
        return f"<kernel {self.__module__}.{self.__qualname__}>"

    def __setattr__(self, name: str, value: Any) -> None:
        is_definition = name in ("__code__", "__defaults__", "__kwdefaults__")
        object.__setattr__(self.__wrapped__ if is_definition else self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.find, (self._identity_carrier,), self._state_carrier

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # The older protocols would find an attribute of the kernel by pickling the kernel.
        is_named = operator.index(protocol) < 4 and pickling.has_global_name(self)
        return self.__qualname__ if is_named else self.__reduce__()

    def __setstate__(self, carrier: Callable[[], Any]) -> None:
        if (state := pickling.state_in(carrier)) is not None:
            self._restore(state)

    @functools.cached_property
    def _identity_carrier(self) -> Callable[[], Any]:
        return pickling.identity_carrier(self, "_identity_carrier")

    @functools.cached_property
    def _state_carrier(self) -> Callable[[], Any]:
        return pickling.state_carrier(self, "_state_carrier")

    def _attributes(self) -> dict[str, Any]:
        """Those that it has from its function, or from the user."""
        return {name: value for name, value in vars(self).items() if name.endswith("__") or not name.startswith("_")}

    def _portable_state(self) -> dict[str, Any]:
        """The parameters go as they were read, since the names in an annotation may not reach the receiver."""
        return {**self._attributes(), "_options": self._options, "_parameters": self._parameters}

    def _restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_up(self.__signature__, self._parameters)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """A kernel in a class is a method only if its first parameter is `self`."""
        if instance is None or not self._is_method:
            return self
        return functools.partial(self, instance) if is_under_dynamo() else types.MethodType(self, instance)

    def _redefine(self) -> None:
        """The function is new, or has been given other code or defaults, as by IPython's %autoreload."""
        signature = inspect.signature(self.__wrapped__)
        self._set_up(signature, read_parameters(self.__wrapped__, signature))

    def _record(self, arguments: Mapping[str, Argument]) -> Recording:
        return record(self.__wrapped__, arguments)

    def _inline(self, /, *args: Any, **kwargs: Any) -> Any:
        return hooks.callee(self.__wrapped__)(*args, **kwargs)


@overload
def jit(function: Callable[..., Any], /) -> Kernel: ...
@overload
def jit(
    *,
    host_options: Options = None,
    runtime_options: Options = None,
    codegen_options: Options = None,
    pass_options: Options = None,
    verify_options: Options = None,
    debug_options: Options = None,
    new_ir: bool = True,
    create_new_logical_tensor: bool = False,
) -> Callable[[Callable[..., Any]], Kernel]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    host_options: Options = None,
    runtime_options: Options = None,
    codegen_options: Options = None,
    pass_options: Options = None,
    verify_options: Options = None,
    debug_options: Options = None,
    new_ir: bool = True,
    create_new_logical_tensor: bool = False,
) -> Kernel | Callable[[Callable[..., Any]], Kernel]:
    """Makes a function a kernel: `@jit`, or `@jit(runtime_options={...})`.

    The first call runs the body to record it, then compiles it. Later calls only launch, unless a dtype, a static dim,
    a constant argument or a captured value has changed. Each dict takes the keys of the matching `set_*_options`,
    and is kept by reference, so a later change to it counts. `new_ir` and `create_new_logical_tensor` have no effect.
    """
    options = Given.of_groups(
        host=host_options,
        runtime=runtime_options,
        codegen=codegen_options,
        verify=verify_options,
        debug=debug_options,
        **{"pass": pass_options},
    )

    def decorate(function: Callable[..., Any]) -> Any:
        if isinstance(function, Kernel):
            return Kernel(function.__wrapped__, function._options | options)
        if isinstance(function, BaseKernel):
            return function._with_options(options)
        if not inspect.isfunction(function):
            fail(KernelTypeError, f"jit takes a function made by def or lambda, and options by name, not {function!r}")
        return Kernel(function, options | given_to(function))

    return decorate if function is None else decorate(function)
