"""`torch.nn.functional.cross_entropy` of logits that have not been computed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from .recipes import Recipe
from .summed import summed_loss


@dataclass
class Observers:
    """Whether anything asks for the gradient of one call's logits, as a hook on them does."""

    exist: bool = False


class _Detour(torch.autograd.Function):  # type: ignore[misc]
    """Sends the gradient through the logits after all, if it is observed there or is to be differentiated."""

    @staticmethod
    def forward(ctx: Any, total: torch.Tensor, logits: torch.Tensor, target: torch.Tensor, *others: Any) -> Any:
        ctx.ignore_index, ctx.observers = others
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(logits, target)
        return total.clone()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor | None) -> tuple[Any, ...]:
        keeps_graph = torch.is_grad_enabled()
        if grad is None or not (ctx.observers.exist or keeps_graph):
            return grad, None, None, None, None
        logits, target = ctx.saved_tensors
        with torch.enable_grad():
            alias = logits.view_as(logits)
            total = torch.nn.functional.cross_entropy(
                alias.float(), target, ignore_index=ctx.ignore_index, reduction="sum"
            )
        return None, *torch.autograd.grad(total, alias, grad, create_graph=keeps_graph), None, None, None


def fused_cross_entropy(
    logits: torch.Tensor,
    recipe: Recipe,
    observers: Observers,
    target: torch.Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    **others: Any,
) -> torch.Tensor | None:
    """None if the kernel does not compute such a loss."""
    head, rows = recipe.head, recipe.rows_of(logits, 1) if logits.dim() > 1 else None
    if rows is None or reduction not in ("mean", "sum") or label_smoothing:
        return None
    if any(each is not None for each in others.values()) or type(target) is not torch.Tensor:
        return None
    if (target.dtype, target.shape, target.device) != (torch.int64, rows.shape, rows.device):
        return None
    counts = target != ignore_index
    labels = target[counts]
    if len(outside := labels[(labels < 0) | (labels >= head.columns)]):
        raise IndexError(f"Target {int(outside[0])} is out of bounds. The head has {head.columns} classes")
    with torch.set_grad_enabled(torch.is_grad_enabled() and logits.requires_grad):
        x = head.x.index_select(0, rows[counts])
        total = summed_loss(x, head.template.filled(head.tensors), labels, recipe.scaling)
    if total.requires_grad:
        total = _Detour.apply(total, logits, target, ignore_index, observers)
    loss = total / len(labels) if reduction == "mean" else total
    return loss if torch.is_autocast_enabled(logits.device.type) else loss.to(logits.dtype)
