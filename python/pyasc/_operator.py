"""The decorator that makes a class an operator."""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from pypto._kernel.export.saving import checked_name
from pypto._recording import hooks
from pypto._session import context
from tilewright import KernelTypeError
from tilewright._caller import fail

from ._arrays import as_arrays, call_on_tensors
from ._autograd import call_with_history, own_gradients, wants_gradients
from ._compiling import CompiledOperator, compile_op
from ._config import CompileConfig
from ._derived import derived_backward, gradients_of, has_own_backward
from ._eager import interpret
from ._methods import Method, inside
from ._nested import record_with_backward

_METHODS = "forward", "backward"

_Class = TypeVar("_Class", bound=type)


def _taking_arrays(method: Callable[..., Any], key: str) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if context.active():
            with inside(args[0]) as is_its_own_call:
                if is_its_own_call or key != "forward" or not has_own_backward(args[0]):
                    return hooks.callee(method)(*args, **kwargs)
                forward, backward = (Method.of(args[0], args[0]._operator_name, each) for each in _METHODS)
                run = functools.partial(hooks.callee(method), args[0])
                return record_with_backward(forward, backward, run, forward.bind(args[1:], kwargs))

        def by_position(*given: Any) -> Any:
            return method(*given[: len(args)], **dict(zip(kwargs, given[len(args) :])))

        given = [*args, *kwargs.values()]
        if not wants_gradients(given):
            return call_on_tensors(method.__qualname__, by_position, given)
        operator = copy.copy(args[0])
        is_own = key == "forward" and has_own_backward(operator)
        return call_with_history(
            method.__qualname__,
            lambda *inputs: call_on_tensors(method.__qualname__, by_position, [args[0], *inputs]),
            functools.partial(_eager_gradients, operator, key, types.MethodType(call, operator), [*kwargs]),
            given[1:],
            fills_gradients=is_own,
        )

    return call


def _eager_gradients(
    operator: Any,
    key: str,
    bound: Any,
    keywords: Sequence[str],
    given: Sequence[Any],
    wanted: Collection[int],
    of_outputs: Sequence[Any],
    of_written: Mapping[int, Any],
) -> dict[int, Any]:
    """The method is read only now, since one that cannot be compiled may still run eagerly."""
    method, count = Method.of(operator, operator._operator_name, key, bound), len(given) - len(keywords)
    inputs = method.bind(given[:count], dict(zip(keywords, given[count:])))
    places = [*range(count), *map([*method.signature.parameters].index, keywords)]
    rest = [places[at] for at in wanted], of_outputs, {places[at]: each for at, each in of_written.items()}
    if key == "forward" and has_own_backward(operator):
        backward = Method.of(operator, operator._operator_name, "backward")
        found = own_gradients(method, backward, operator.backward, inputs, *rest)
    else:
        found = gradients_of(method, interpret, as_arrays(inputs), *rest)
    return {at: found.get(place) for at, place in enumerate(places)}


class Operator:
    """A class need not derive from this to be an operator."""

    @staticmethod
    def register(name: str) -> Callable[[_Class], _Class]:
        """Names an operator class: one with `forward`, and maybe `backward`, `infer_shape`, `infer_dtype`, `get_attrs`.

        Its `forward` and `backward` then also run eagerly on PyTorch tensors and NumPy arrays. A class with no
        `backward` is given the one that is derived from `forward`.
        """
        if not isinstance(name, str):
            fail(KernelTypeError, 'Operator.register takes a name, as in @Operator.register("MyOp")')
        checked_name(name)

        def decorate(operator: _Class) -> _Class:
            if not isinstance(operator, type) or not callable(getattr(operator, "forward", None)):
                fail(KernelTypeError, f"the operator '{name}' must be a class that has a method `forward`")
            for key in _METHODS:
                if inspect.isfunction(vars(operator).get(key)) and vars(operator)[key] is not derived_backward:
                    setattr(operator, key, _taking_arrays(vars(operator)[key], key))
            if not hasattr(operator, "backward"):
                operator.backward = derived_backward  # type: ignore[attr-defined]
            operator._operator_name = name  # type: ignore[attr-defined]
            return operator

        return decorate

    @staticmethod
    def compile(op: Any, config: CompileConfig | None = None) -> CompiledOperator:
        """The same as `compile_op`."""
        return compile_op(op, config)
