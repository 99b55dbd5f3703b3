"""Gives a helper its own backward."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar

from pypto._recording import hooks
from pypto._recording.overloads.gradient_rules import Rule, floats_in, map_tensors, needs_rule, snapshot
from pypto._session import context
from pypto._tensor import Tensor
from tilewright._core import ErrorKind

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result", covariant=True)
_Backward = TypeVar("_Backward", bound=Callable[..., Any])


class CustomBackward(Protocol[_Parameters, _Result]):
    """The decorated helper."""

    def __call__(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result: ...

    def backward(self, function: _Backward, /) -> _Backward:
        """Decorates its backward."""


def _labelled(bound: inspect.BoundArguments) -> list[str]:
    """What to call each positional argument."""
    labels: list[str] = []
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            labels += [f"`{name}[{position}]`" for position in range(len(bound.arguments[name]))]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            labels.append(f"`{name}`")
    return labels


def _record(helper: Any, backward: Any, bound: inspect.BoundArguments) -> Any:
    name, forward = helper.__name__, hooks.callee(helper)
    if not needs_rule(helper):
        return snapshot(forward(*bound.args, **bound.kwargs))
    if floats_in(bound.kwargs):
        context.fail(ErrorKind.Type, f"'{name}' has its own backward, so a tensor of floats cannot be keyword-only")
    args, kwargs = snapshot((bound.args, bound.kwargs))
    # One tensor that is returned twice is two outputs, each with its own gradient.
    returned = snapshot(forward(*bound.args, **bound.kwargs))
    outputs = floats_in(returned)

    def like_returned(floats: list[Tensor], other: Callable[[Tensor], Any]) -> Any:
        known = dict(zip(map(id, outputs), floats))
        return map_tensors(lambda tensor: known[id(tensor)] if id(tensor) in known else other(tensor), returned)

    def call_backward(grads: list[Tensor], copies: list[Tensor]) -> Any:
        grad, output = like_returned(grads, lambda _: None), like_returned(copies, snapshot)
        found = hooks.callee(backward)(grad, output, *snapshot(args), **snapshot(kwargs))
        is_bare = not isinstance(found, tuple) or (len(args) == 1 and isinstance(args[0], tuple))
        return (found,) if is_bare else found

    code = getattr(inspect.unwrap(backward), "__code__", None)
    where = (code.co_filename, code.co_firstlineno) if code else context.position()
    rule = Rule(helper, name, where, [*zip(_labelled(bound), args)])
    return like_returned(rule.record(outputs, call_backward), lambda tensor: tensor)


def custom_backward(helper: Callable[_Parameters, _Result]) -> CustomBackward[_Parameters, _Result]:
    """Marks a function that kernels call, and whose gradient is not to be derived from its code.

    Decorate the backward with `@helper.backward`. That takes `grad`, `output` and then the helper's arguments, as they
    were before the call. `output` is what the helper returned, and `grad` has the same structure. It returns a gradient
    for each positional argument, in that argument's shape, or None.
    """
    if not inspect.isfunction(helper):
        context.fail(ErrorKind.Type, f"custom_backward takes a plain function, not {helper!r:.80}")
    signature = inspect.signature(helper)

    @functools.wraps(helper)
    def call(*args: Any, **kwargs: Any) -> Any:
        context.session()
        # It is an attribute, which guards see, so that kernels are recorded again when it changes.
        backward = vars(call)["backward_function"]
        if backward is None:
            name = helper.__name__
            context.fail(ErrorKind.Value, f"'{name}' has no backward yet. Decorate one with @{name}.backward")
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return _record(helper, backward, bound)

    def set_backward(function: _Backward, /) -> _Backward:
        if not callable(function):
            context.fail(ErrorKind.Type, f"a backward is a function, not {function!r:.80}")
        vars(call)["backward_function"] = function
        return function

    vars(call).update(backward=set_backward, backward_function=None)
    return call  # type: ignore[return-value]
