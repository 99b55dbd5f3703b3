"""Makes a function that launches kernels an operator of PyTorch's."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar

from tilewright import KernelTypeError, KernelValueError, UnsupportedError, _core
from tilewright._caller import fail
from tilewright._interop.tracers import is_intercepted

from .capturing.torch_watch import current
from .operators.batching import call_for_each
from .operators.schema import implementation_of
from .skipping import without_launches

_DEVICE_KEYS = "CPU", "CUDA", "PrivateUse1"

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result", covariant=True)


class CustomOp(Protocol[_Parameters, _Result]):
    """The decorated function."""

    __name__: str
    overload: Any
    """The same in `torch.ops`."""

    def __call__(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result: ...

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., None] | None = None
    ) -> None:
        """Replaces the derived backward with a formula, as for `torch.library.custom_op`."""


def _watcher(torch: Any, definition: Any, name: str) -> Callable[[Sequence[Any]], bool]:
    """Makes a test of whether PyTorch must see a call. If not, going past its dispatcher saves tens of microseconds."""
    plain = frozenset({torch.Tensor, torch.nn.Parameter})
    constants = frozenset({int, float, bool, str, type(None), torch.dtype})
    native, profiler, may_intercept = torch._C, torch.autograd.profiler, _core.torch_may_intercept

    def has_watched(arguments: Sequence[Any], wants_gradients: bool) -> bool:
        for argument in arguments:
            kind = type(argument)
            if kind in plain:
                if argument.is_meta or (wants_gradients and argument.requires_grad):
                    return True
            elif kind not in constants and (
                has_watched(argument, wants_gradients)
                if isinstance(argument, (list, tuple))
                else hasattr(kind, "__torch_function__")
            ):
                return True
        return False

    def is_cast() -> bool:
        return any(native._dispatch_has_kernel_for_dispatch_key(name, f"Autocast{device}") for device in _DEVICE_KEYS)

    def is_watched(arguments: Sequence[Any]) -> bool:
        return bool(
            has_watched(arguments, torch.is_grad_enabled())
            # A capture must see the launches, and not the operator around them.
            or (may_intercept() and is_intercepted(ignored_modes=current.watch is not None))
            or (native._is_any_autocast_enabled() and is_cast())
            or len(definition._backend_fns) > 1  # From `torch.library.register_kernel`.
            or profiler._is_profiler_enabled
        )

    return is_watched


def _register(torch: Any, name: str, function: Callable[..., Any], mutates_args: Sequence[str]) -> tuple[Any, Any]:
    """Gives the operator's definition, and its entry in `torch.ops`."""
    from .operators.autograd import AutogradRule

    try:
        implementation = implementation_of(name, function, bool(mutates_args))
        definition = torch.library.custom_op(name, implementation, mutates_args=tuple(mutates_args))
    except (ValueError, NameError, AttributeError) as error:
        fail(KernelTypeError, f"PyTorch cannot make a schema of '{function.__name__}': {error}")
    space, _, short_name = name.partition("::")
    overload = getattr(getattr(torch.ops, space), short_name).default
    rule = AutogradRule(definition, overload, function)
    record = torch._disable_dynamo(lambda *args, **kwargs: rule.record(*args, **kwargs))
    for device in (*_DEVICE_KEYS, "Meta"):
        definition._lib.impl(short_name, record, f"Autograd{device}", with_keyset=True)
    definition.register_vmap(functools.partial(call_for_each, overload))
    return definition, overload


def _refuse_functionalising(torch: Any, name: str, written: Sequence[Any]) -> None:
    for tensor in torch.utils._pytree.tree_leaves(written):
        while isinstance(tensor, torch.Tensor) and torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            if torch._C._functorch.is_functionaltensor(tensor):
                fail(UnsupportedError, f"torch.func.functionalize cannot take {name}, which writes an argument")
            tensor = torch._C._functorch.get_unwrapped(tensor)


def _getter(function: Callable[..., Any], names: Sequence[str]) -> Callable[[Sequence[Any], dict[str, Any]], Any]:
    order = list(inspect.signature(function).parameters)
    places = [(order.index(name), name) for name in names]
    return lambda args, kwargs: tuple(args[index] if index < len(args) else kwargs.get(name) for index, name in places)


def custom_op(
    name: str,
    *,
    mutates_args: Sequence[str] = (),
    returns_args: Sequence[str] = (),
    fake: Callable[..., Any] | None = None,
) -> Callable[[Callable[_Parameters, _Result]], CustomOp[_Parameters, _Result]]:
    """Registers a function, which checks its arguments, allocates results and calls kernels, as `torch.ops.space.name`.

    Its gradients are those of the kernels and the PyTorch operations that the function calls.

    Args:
        name: As `"space::name"`. The schema comes from the function's annotations.
        mutates_args: The parameters that it writes.
        returns_args: Those of them that a call returns, ahead of the function's own results. PyTorch forbids the
            function itself to return them, so `torch.ops` leaves them out.
        fake: Gives empty results of the right shapes. By default that is the function, with its kernels skipped.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        fail(KernelValueError, f"custom_op takes a name such as 'my_library::softmax', not {name!r}")
    if isinstance(mutates_args, str) or isinstance(returns_args, str):
        fail(KernelTypeError, "mutates_args and returns_args are lists of names, such as ['cache']")
    if not set(returns_args) <= set(mutates_args):
        fail(KernelValueError, "each name in returns_args must also be in mutates_args")
    import torch

    _core.require_torch()

    def decorate(function: Callable[..., Any]) -> Any:
        if not inspect.isfunction(function):
            fail(KernelTypeError, f"custom_op takes a plain function that calls kernels, not {function!r}")
        definition, overload = _register(torch, name, function, mutates_args)
        definition.register_fake(fake or without_launches(function))
        is_compiling, is_watched = torch.compiler.is_compiling, _watcher(torch, definition, name)
        written_args, returned_args = _getter(function, mutates_args), _getter(function, returns_args)
        result_count = len(overload._schema.returns)

        def call(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                results = overload(*args, **kwargs)
            elif is_watched((*args, *kwargs.values())):
                if mutates_args and torch._C._are_functorch_transforms_active():
                    _refuse_functionalising(torch, name, written_args(args, kwargs))
                results = overload(*args, **kwargs)
            elif current.watch is None:
                results = function(*args, **kwargs)
            else:
                results = current.watch.call_operator(name, function, args, kwargs)
            if not returns_args:
                return results
            own = (results,) if result_count == 1 else tuple(results[index] for index in range(result_count))
            everything = returned_args(args, kwargs) + own
            return everything[0] if len(everything) == 1 else everything

        # Dynamo keeps its compiled code, and its limit on recompiling, with a function's code object.
        call.__code__ = call.__code__.replace(co_name=name.partition("::")[2])
        functools.update_wrapper(call, function)
        vars(call).update(overload=overload, register_autograd=definition.register_autograd)
        return call

    return decorate
