"""The sum of the tokens' losses. Its gradients are made along with it, a tile of rows at a time.

That takes three matmuls, or two with a frozen head. A backward that computed the logits again would take one more.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ..._kernels.cross_entropy import token_losses, token_losses_with_gradients
from ..._kernels.operands import Operand
from .head import Template, taken_apart

# For SmolLM2's head on Zen 5, 128 rows take a fifth longer than 256 if the head is trained, and 512 gain nothing.
_FEWEST_ROWS, _MOST_ROWS, _FEWEST_TILES = 128, 256, 8
# Most probabilities are below FP16's normal numbers, and the scale of a GradScaler comes only with the backward.
_FP16_GAIN = 2.0**14

_Gradients = list[torch.Tensor | None]


class Scaling(NamedTuple):
    """The logits are `factor * z`, or with a cap `cap * tanh(factor * z)`."""

    factor: float = 1.0
    cap: float | None = None


def _tiles(rows: int) -> Iterator[slice]:
    length = min(max(rows // _FEWEST_TILES, _FEWEST_ROWS), _MOST_ROWS)
    return (slice(start, start + length) for start in range(0, rows, length))


def _is_plain(operand: Operand) -> bool:
    return operand.words is None and operand.scale is None and not operand.rounding and not operand.updates


def _narrowed(operand: Operand, x: torch.Tensor) -> Operand:
    """Under autocast, the weight is rounded once and not for each tile."""
    return operand._replace(elements=operand.data.to(x.dtype)) if _is_plain(operand) and len(x) else operand


def _total(losses: list[torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    return torch.cat(losses).sum() if losses else x.new_zeros((), dtype=torch.float32)


def _by_one_kernel(
    labels: torch.Tensor, scaling: Scaling, x: torch.Tensor, operand: Operand, grads: _Gradients
) -> tuple[torch.Tensor, float]:
    """It adds the weight's gradient in place. The derived backward would make a matrix of that size for each tile."""
    gain, (grad_x, *others), operand = _FP16_GAIN if x.dtype is torch.float16 else 1.0, grads, _narrowed(operand, x)
    losses = [
        token_losses_with_gradients(
            x[tile], operand, labels[tile], *scaling, gain, None if grad_x is None else grad_x[tile], *others
        )
        for tile in _tiles(len(x))
    ]
    return _total(losses, x), scaling.factor * (1.0 if scaling.cap is None else scaling.cap) / gain


def _by_derived_backward(
    labels: torch.Tensor, scaling: Scaling, x: torch.Tensor, operand: Operand, grads: _Gradients
) -> tuple[torch.Tensor, float]:
    """For a head that is quantised, or has adapters."""
    gain, losses, (template, tensors) = _FP16_GAIN if x.dtype is torch.float16 else 1.0, [], taken_apart(operand)
    # These graphs end here, so the hooks of checkpointing and offloading have no business with them.
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach):
        for tile in _tiles(len(x)):
            totals = [None if grads[0] is None else grads[0][tile], *grads[1:]]
            inputs = [
                each.detach().requires_grad_(total is not None) for each, total in zip((x[tile], *tensors), totals)
            ]
            loss = token_losses(inputs[0], template.filled(inputs[1:]), labels[tile], *scaling)
            wanted = [each for each in inputs if each.requires_grad]
            parts = torch.autograd.grad(loss, wanted, torch.full_like(loss, gain))
            for total, part in zip((each for each in totals if each is not None), parts):
                total.add_(part)
            losses.append(loss.detach())
    return _total(losses, x), 1 / gain


def _with_gradients(
    ctx: Any, labels: torch.Tensor, inputs: Sequence[torch.Tensor]
) -> tuple[torch.Tensor, _Gradients, float]:
    """The gradients are in FP32, and must still be multiplied by the last result."""
    grads = [
        torch.zeros(each.shape, dtype=torch.float32, device=each.device) if is_needed else None
        for each, is_needed in zip(inputs, ctx.needs_input_grad[-len(inputs) :])
    ]
    operand = ctx.template.filled(inputs[1:])
    compute = _by_one_kernel if _is_plain(operand) else _by_derived_backward
    total, factor = compute(labels, ctx.scaling, inputs[0], operand, grads)
    return total, grads, factor


class _Summed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, labels: torch.Tensor, scaling: Scaling, template: Template, *inputs: torch.Tensor) -> Any:
        ctx.scaling, ctx.template = scaling, template
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(labels, *inputs)
        total, *ctx.made = _with_gradients(ctx, labels, inputs)
        return total

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor | None) -> tuple[Any, ...]:
        made, ctx.made = ctx.made, None  # They are scaled in place, so a second backward makes them again.
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        labels, *inputs = ctx.saved_tensors
        grads, factor = made or _with_gradients(ctx, labels, inputs)[1:]
        # The mean of no losses has an infinite factor, and in PyTorch still a gradient of zero.
        factor = grad * factor if len(labels) else 0.0
        if torch._C._functorch.is_legacy_batchedtensor(grad) or torch._C._functorch.is_batchedtensor(grad):
            return None, None, None, *(each if each is None else each * factor for each in grads)
        return None, None, None, *(each if each is None else each.mul_(factor) for each in grads)


def summed_loss(x: torch.Tensor, operand: Operand, labels: torch.Tensor, scaling: Scaling) -> torch.Tensor:
    """Each row has a label."""
    template, tensors = taken_apart(operand)
    if torch.is_grad_enabled() and any(each.requires_grad for each in (x, *tensors)):
        return _Summed.apply(labels, scaling, template, x, *tensors)
    operand = _narrowed(operand, x)
    return _total([token_losses(x[tile], operand, labels[tile], *scaling) for tile in _tiles(len(x))], x)
