"""Joins backward operators and autograd, in either direction."""

from collections.abc import Callable
from typing import Any

import torch


def derived_gradients(kernel: Any, *arguments: torch.Tensor | float, dy: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The gradients of the tensors among `arguments`, where `kernel(*arguments, y)` writes `y`."""
    y = dy.new_empty(dy.shape)
    examples = (each.detach() if isinstance(each, torch.Tensor) else each for each in arguments)
    return tuple(kernel.backward(*examples, y)(*arguments, y, dy))


def fake_gradients(count: int) -> Callable[..., tuple[torch.Tensor, ...]]:
    """For an operator that takes `dy`, and returns the gradients of the `count` arguments after it."""
    return lambda _dy, *arguments: tuple(each.new_empty(each.shape) for each in arguments[:count])


class _HandWritten(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, backward: Callable[..., Any], o: torch.Tensor, *arguments: Any) -> torch.Tensor:
        ctx.operator = backward
        ctx.constants = [None if isinstance(each, torch.Tensor) else each for each in arguments]
        ctx.save_for_backward(o, *(each if isinstance(each, torch.Tensor) else None for each in arguments))
        return o.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        o, *tensors = ctx.saved_tensors
        arguments = [constant if tensor is None else tensor for tensor, constant in zip(tensors, ctx.constants)]
        found = ctx.operator(*gradients, o, *arguments)
        return None, None, *found, *[None] * (len(arguments) - len(found))


def with_backward(backward: Callable[..., Any], o: torch.Tensor, *arguments: Any) -> torch.Tensor:
    """A kernel's result, for which `backward(do, o, *arguments)` gives the gradients of the leading arguments.

    A hand-written backward reads the results, where the derived one computes them again. The kernel's other results
    keep the derived backward, and a second derivative passes through that.
    """
    if not o.requires_grad:
        return o
    result: torch.Tensor = _HandWritten.apply(backward, o, *arguments)
    return result
