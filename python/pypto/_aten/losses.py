"""The negative log-likelihood. Cross-entropy reaches ATen as that of a `log_softmax`.

Both stay in their parts. AOTAutograd then saves the logits and two numbers for each row, and the compiler computes only
the log-probabilities that the targets pick.
"""

from __future__ import annotations

from typing import Any

import torch

from .table import decomposes

aten = torch.ops.aten

_NONE, _MEAN = 0, 1


@decomposes(aten.nll_loss.default)
def nll_loss(self: Any, target: Any, weight: Any = None, reduction: int = _MEAN, ignore_index: int = -100) -> Any:
    """PyTorch's decomposition in Python would let a negative target count from the end."""
    return aten.nll_loss_forward(self, target, weight, reduction, ignore_index)[0]


@decomposes(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    grad_output: Any, self: Any, target: Any, weight: Any, reduction: int, ignore_index: int, total_weight: Any
) -> Any:
    """A comparison fuses with the gradient of the softmax, where PyTorch's scatter would fill a whole tensor."""
    dim = min(self.dim() - 1, 1)
    target = target.long().reshape(*self.shape[:dim], 1, *self.shape[dim + 1 :])
    counts = target != ignore_index
    grad = grad_output.unsqueeze(dim) if reduction == _NONE and self.dim() > 1 else grad_output.reshape(())
    if reduction == _MEAN:
        grad = grad / total_weight.reshape(())
    if weight is not None:
        grad = grad * weight[torch.where(counts, target, 0)]
    classes = torch.arange(self.shape[dim], dtype=torch.int32, device=self.device)
    is_target = classes.reshape(-1, *[1] * (self.dim() - dim - 1)) == target.int()
    return torch.where(is_target, torch.where(counts, -grad, 0), 0)
