"""Keeps autograd right around a kernel, or an operator, that has no backward.

When a tensor argument requires grad, the float outputs join the graph through a node whose backward raises. So
inference code works without `no_grad`, and training code fails instead of getting wrong gradients.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tilewright._caller import Line, calling_line, fail
from tilewright._errors import KernelValueError, UnsupportedError
from tilewright._interop.tracers import hidden_from_dynamo, refuse_tracers

_ADVICE = "Call it under torch.no_grad(), or from a torch.autograd.Function that supplies its derivative"


def node_maker(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """The `apply` of an autograd function that, like PyTorch's own nodes, acts on one level of torch.func at a time."""
    torch = sys.modules["torch"]
    base = torch.autograd.function._SingleLevelFunction
    function = type(base)(name, (base,), {"forward": staticmethod(forward), "backward": staticmethod(backward)})
    functorch = torch._C._functorch

    def apply(*arguments: Any) -> Any:
        if not torch._C._are_functorch_transforms_active():
            return function.apply(*arguments)
        was_allowed = functorch.get_single_level_autograd_function_allowed()
        functorch.set_single_level_autograd_function_allowed(True)
        try:
            return function.apply(*map(_without_ended_levels, arguments))
        finally:
            functorch.set_single_level_autograd_function_allowed(was_allowed)

    return apply


def _without_ended_levels(value: Any) -> Any:
    torch = sys.modules["torch"]
    return torch._C._functorch.unwrap_if_dead(value) if isinstance(value, torch.Tensor) else value


@functools.cache
def zero_or_refusal() -> Any:
    """An operator that raises an error unless a gradient is zero, and gives a zero of rank 0.

    torch.compile traces each backward, whether or not it will run, so there the error has to wait in the graph.
    """
    torch = sys.modules["torch"]

    def check(gradient: Any, message: str, file: str, line: int) -> Any:
        if gradient.float().any():
            fail(UnsupportedError, message, Line.at(file, line))
        return gradient.new_zeros(())

    schema = "(Tensor gradient, str message, str file, int line) -> Tensor"
    definition = torch.library.custom_op("tilewright::zero_or_refusal", check, mutates_args=(), schema=schema)
    definition.register_fake(lambda gradient, *_: gradient.new_empty(()))
    return torch.ops.tilewright.zero_or_refusal.default


class MissingBackward:
    """The backward of a call that has none."""

    def __init__(self, message: str, inputs: Sequence[Any], line: Line | None = None) -> None:
        self._message, self._line = message, line or calling_line()
        self._forms = [
            (each.shape, each.dtype, each.device) if getattr(each, "requires_grad", False) else None for each in inputs
        ]

    def __call__(self, gradients: Sequence[Any]) -> tuple[Any, ...]:
        torch = sys.modules["torch"]
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is None:
            fail(UnsupportedError, self._message, self._line)
        zero = sum(zero_or_refusal()(each, self._message, *self._line[:2]) for each in gradients if each is not None)
        return tuple(form and torch.as_tensor(zero).to(form[2], form[1]).expand(form[0]) for form in self._forms)


def is_differentiable(value: Any) -> bool:
    """Whether it is a tensor of a dtype that can have a gradient."""
    return isinstance(value, sys.modules["torch"].Tensor) and (value.is_floating_point() or value.is_complex())


def placeholder_for(tensor: Any) -> Any:
    """Has its shape but no elements of its own. Autograd needs no more to route a gradient."""
    return tensor.new_empty(()).expand(tensor.shape).detach()


@functools.cache
def _history_taker() -> Callable[..., Any]:
    def forward(context: Any, target: Any, _source: Any) -> Any:
        context.mark_dirty(target)
        context.set_materialize_grads(False)
        context.is_view = target._base is not None
        return target

    def backward(context: Any, gradient: Any) -> tuple[Any, Any]:
        # Given None for a view, older releases drop the gradient of the rest of its base.
        needs_zeros = context.is_view and gradient is not None
        return gradient.new_zeros(()).expand(gradient.shape) if needs_zeros else None, gradient

    return node_maker("Overwritten", forward, backward)


def take_history(target: Any, source: Any) -> Any:
    """What `target.copy_(source)` does to autograd's graph. The elements are left alone."""
    return _history_taker()(target, source)


def take_history_of_write(subject: str, name: str, target: Any, source: Any, line: Line | None = None) -> None:
    try:
        take_history(target, source)
    except RuntimeError as error:
        fail(KernelValueError, f"autograd forbids {subject} to write the argument '{name}': {error} {_ADVICE}", line)


@functools.cache
def _refuser() -> Callable[..., Any]:
    def forward(context: Any, made: tuple[MissingBackward, Any], *_inputs: Any) -> Any:
        context.missing, output = made
        return output

    return node_maker("Kernel", forward, lambda context, gradient: (None, *context.missing([gradient])))


def refusing_gradients(message: str, inputs: Sequence[Any], line: Line | None, output: Any) -> Any:
    """Gives `output`, which must be a new tensor, a history that leads to `inputs` through an error."""
    if not is_differentiable(output):
        return output
    return _refuser()((MissingBackward(message, inputs, line), output), *inputs)


def refuse_tangents(subject: str, arguments: Sequence[tuple[str, Any, bool]]) -> None:
    forward_ad = sys.modules["torch"].autograd.forward_ad
    for name, tensor, _ in arguments if forward_ad._current_level >= 0 else ():
        if forward_ad.unpack_dual(tensor).tangent is not None:
            fail(UnsupportedError, f"the argument '{name}' has a tangent, but {subject} has no forward-mode derivative")


def refuse_writing_leaves(subject: str, arguments: Sequence[tuple[str, Any, bool]], line: Line | None = None) -> None:
    for name, tensor, is_written in arguments:
        if is_written and any(each.is_leaf and each.requires_grad for each in (tensor, base_of(tensor))):
            fail(
                KernelValueError,
                f"{subject} writes the argument '{name}', which is a leaf that requires grad, or a view "
                "of one. Call it under torch.no_grad(), or pass a clone",
                line,
            )


def base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def version_of(tensor: Any) -> int:
    return 0 if tensor.is_inference() else tensor._version


def mark_writes(
    subject: str, arguments: Sequence[tuple[str, Any, bool]], line: Line | None = None, message: str | None = None
) -> Callable[[Any], Any]:
    """Takes each tensor argument's name, value and whether it is written. Gives a function to apply to each result."""
    is_recorded = sys.modules["torch"].is_grad_enabled()
    inputs = [tensor for _, tensor, _ in arguments if is_recorded and tensor.requires_grad]
    if not inputs:
        return lambda result: result
    refuse_writing_leaves(subject, arguments, line)
    message = message or f"{subject} has no backward, but a gradient reached it. {_ADVICE}"
    attach = functools.partial(hidden_from_dynamo(refusing_gradients), message, inputs, line)
    for name, tensor, is_written in arguments:
        if is_written and is_differentiable(tensor):
            take_history_of_write(subject, name, tensor, attach(placeholder_for(tensor)), line)
    return attach


def guard_gradients(kernel: str, arguments: Sequence[tuple[str, Any, bool]]) -> Callable[[Any], Any]:
    """`mark_writes` for a launch, after refusing the tracers and tangents that it would be hidden from."""
    finish: Callable[[Any], Any] = hidden_from_dynamo(_guard)(f"the kernel '{kernel}'", arguments)
    return finish


def _guard(subject: str, arguments: Sequence[tuple[str, Any, bool]]) -> Callable[[Any], Any]:
    refuse_tracers(subject)
    refuse_tangents(subject, arguments)
    return mark_writes(subject, arguments)
