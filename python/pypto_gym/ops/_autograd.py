"""Gives an operator its backward pass."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright import UnsupportedError
from tilewright._interop.gradients import zero_or_refusal

from ._arguments import caller, fail


def _first_gradient(op: str, first: torch.Tensor, gradients: Sequence[torch.Tensor | None]) -> torch.Tensor:
    gradient, *others = gradients
    gradient = torch.zeros_like(first) if gradient is None else gradient
    message = f"{op} has a gradient only through its first result, but one reached another. Detach that"
    for other in others:
        if other is not None:
            gradient = gradient + zero_or_refusal()(other.detach(), message, *caller()).to(gradient.dtype)
    return gradient


def register_backward(
    op: Any, backward: Callable[..., Any], grads: str = "dy", results: str = "", constants: str = ""
) -> None:
    """`backward` is called by keyword, and returns the gradients of the leading arguments of `op`.

    Only the arguments and results that it has parameters for are saved. Each string holds names with spaces between.

    Args:
        grads: Its names for the gradients of the results: all of them, or only the first, and then the other results
            refuse a gradient.
        results: Its names for the results, if it needs them.
        constants: Float arguments that have no gradient, and must not pass for having a zero one.
    """
    arguments, wanted = list(inspect.signature(op).parameters), inspect.signature(backward).parameters
    grad_names, result_names = grads.split(), results.split()
    has_statistics = len(result_names) > len(grad_names)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        named = [*zip(arguments, inputs), *zip(result_names, output if isinstance(output, tuple) else [output])]
        tensors = {name: value for name, value in named if name in wanted and isinstance(value, torch.Tensor)}
        ctx.others = {name: value for name, value in named if name in wanted and name not in tensors}
        ctx.tensor_names = list(tensors)
        ctx.save_for_backward(*tensors.values())
        ctx.set_materialize_grads(not has_statistics)

    def differentiate(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        for name in constants.split():
            if ctx.needs_input_grad[arguments.index(name)]:
                fail(UnsupportedError, f"{op.__name__} has no gradient for '{name}', which requires one. Detach it")
        saved = dict(zip(ctx.tensor_names, ctx.saved_tensors))
        if has_statistics:
            gradients = (_first_gradient(op.__name__, saved[result_names[0]], gradients),)
        found = backward(**dict(zip(grad_names, gradients)), **saved, **ctx.others)
        found = found if isinstance(found, tuple) else (found,)
        return *found, *[None] * (len(arguments) - len(found))

    op.register_autograd(differentiate, setup_context=save)
