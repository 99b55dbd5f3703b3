"""`apply` of a `torch.autograd.Function`, on a kernel's tensors."""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from pypto._ops import core, creation, gradients, reduction
from pypto._recording.objects import structure, values
from pypto._recording.overloads.gradient_rules import Rule, is_float, map_tensors, needs_rule, snapshot
from pypto._session import context
from pypto._tensor import Tensor
from tilewright._core import ErrorKind


class _Context(types.SimpleNamespace):
    """The `ctx` of PyTorch's. The rest of its state is the user's attributes."""

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """A gradient is never None here."""

    def save_for_forward(self, *tensors: Any) -> None:
        """It serves only `jvp`."""


def is_apply(function: Any) -> bool:
    """PyTorch's own, which is native in some versions."""
    if not isinstance(function, types.MethodType | types.BuiltinMethodType) or not isinstance(function.__self__, type):
        return False
    base = getattr(sys.modules.get("torch.autograd"), "Function", None)
    if base is None or not issubclass(function.__self__, base) or function.__name__ != "apply":
        return False
    return getattr(function, "__func__", None) is getattr(base.apply, "__func__", None)


def _has_recorded_value(given: Any) -> bool:
    found: list[Any] = []
    structure.map_leaves(given, lambda leaf: found.append(values.is_recorded(leaf)))
    return any(found)


def _summed_to(gradient: Any, value: Any) -> Any:
    """PyTorch takes a gradient that has the shape of a broadcast."""
    if not is_float(gradient) or not is_float(value) or gradient.dim < value.dim:
        return gradient
    if added := gradient.dim - value.dim:
        gradient = reduction.sum(gradient, range(added))
    ones = [dim for dim, size in enumerate(value.shape) if core.is_constant(size, 1)]
    stretched = [dim for dim in ones if not core.is_constant(gradient.shape[dim], 1)]
    return reduction.sum(gradient, stretched, keepdim=True) if stretched else gradient


def apply(kind: Any, member: Callable[[str], Any], plain: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """`member` gives what to call for one of the class's methods, and `plain` is PyTorch's `apply`."""
    if not _has_recorded_value((arguments, named)):
        return plain(*arguments, **named)
    torch = sys.modules["torch"]
    has_setup = kind.setup_context is not torch.autograd.Function.setup_context
    if has_setup or named:
        bound = inspect.signature(kind.forward).bind(*[None][has_setup:], *arguments, **named)
        if has_setup:
            bound.apply_defaults()
        if bound.kwargs:
            context.fail(ErrorKind.Type, f"pass the arguments of {kind.__name__}.apply by position")
        arguments = bound.args[not has_setup :]
    needs = tuple(map(is_float, arguments))
    ctx = _Context(needs_input_grad=needs, saved_tensors=(), dirty_tensors=(), non_differentiable=())
    inputs = [snapshot(each) if isinstance(each, Tensor) else None for each in arguments]
    with torch.no_grad() if needs_rule(kind) else torch.set_grad_enabled(torch.is_grad_enabled()):
        returned = member("forward")(*[ctx][has_setup:], *arguments)
        if has_setup:
            member("setup_context")(ctx, arguments, returned)
    if not needs_rule(kind):
        return returned
    results = returned if isinstance(returned, tuple) else (returned,)
    constants, dirty = ({*map(id, each)} for each in (ctx.non_differentiable, ctx.dirty_tensors))
    outputs = [each for each in results if is_float(each) and id(each) not in constants]
    method = "backward" if kind.backward is not torch.autograd.Function.backward else "vjp"
    if getattr(kind, method) is getattr(torch.autograd.Function, method):
        context.fail(ErrorKind.Unsupported, f"{kind.__name__} has no backward; call its code directly, or give it one")

    def backward(grads: list[Tensor], copies: list[Tensor]) -> Any:
        # Saved inputs and outputs stay in the graph, as a second derivative needs.
        known = {id(each): output for each, output in zip(outputs, copies)}
        known |= {id(each): snapshot(old) for each, old in zip(arguments, inputs) if id(each) not in dirty}
        saved = map_tensors(lambda tensor: known[id(tensor)] if id(tensor) in known else snapshot(tensor), vars(ctx))
        rest, given = iter(grads), []
        for each in results:
            is_output = any(each is output for output in outputs)
            zeros = creation.zeros(each.shape, dtype=each.dtype) if isinstance(each, Tensor) and not is_output else None
            given.append(next(rest) if is_output else zeros)
        found = member(method)(_Context(**saved), *given)
        found = [*found] if isinstance(found, tuple) else [found]
        while len(found) > len(inputs) and found[-1] is None:
            found.pop()
        return [*map(_summed_to, found, inputs), *found[len(inputs) :]]

    code = inspect.unwrap(getattr(kind, method)).__code__
    labelled = [(f"argument {position}", each) for position, each in enumerate(inputs)]
    rule = Rule(kind, kind.__name__, (code.co_filename, code.co_firstlineno), labelled)
    attached = iter(rule.record(outputs, backward))

    def result_for(each: Any) -> Any:
        if not any(each is output for output in outputs):
            return map_tensors(gradients.detach, each)
        return core.update(each, next(attached)) if id(each) in dirty else next(attached)

    final = tuple(map(result_for, results))
    return final if isinstance(returned, tuple) else final[0]
