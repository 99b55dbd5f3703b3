"""The negative log-likelihood, forward and backward. Cross-entropy reaches ATen as that of a `log_softmax`."""

from __future__ import annotations

import torch

from pypto._ops import reduction
from pypto._ops.binary import where
from pypto._ops.core import Int, Tensor, builder, relabel, sym, value_of, widened
from pypto._ops.creation import ramp, zeros
from pypto._ops.indexing import gather, index_select
from pypto._ops.layout import reshape, squeeze, unsqueeze
from pypto._types import DT_INT32, DT_INT64

from .table import Kind, lowers

aten = torch.ops.aten

_NONE, _MEAN = 0, 1


def _targets(self: Tensor, target: Tensor, weight: Tensor | None, ignore_index: Int) -> tuple[Tensor, Tensor, Tensor]:
    """Each target's class and weight, and whether it counts. They have a dim of size 1 where `self` has classes."""
    dim = _class_dim(self)
    target = relabel(reshape(target, [*self.shape[:dim], 1, *self.shape[dim + 1 :]]), DT_INT64)
    counts = target != ignore_index
    classes = where(counts, target, 0)
    builder().check_indices(value_of(classes), sym(self.shape[dim]), "{} classes")
    if weight is None:
        return classes, relabel(counts, widened(self).dtype), counts
    return classes, where(counts, widened(index_select(weight, 0, classes)), 0.0), counts


def _class_dim(self: Tensor) -> int:
    return min(self.dim - 1, 1)


@lowers(Kind.REDUCTION, aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(
    self: Tensor, target: Tensor, weight: Tensor | None, mode: int, ignore_index: Int
) -> tuple[Tensor, Tensor]:
    dim = _class_dim(self)
    classes, weights, counts = _targets(self, target, weight, ignore_index)
    losses = where(counts, -widened(gather(self, dim, classes)) * weights, 0.0)
    if mode == _NONE and self.dim > 1:
        return squeeze(losses, dim), zeros(dtype=self.dtype)
    total, total_weight = reduction.sum(losses), reduction.sum(weights)
    return total / total_weight if mode == _MEAN else total, total_weight


@lowers(Kind.POINTWISE, aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    mode: int,
    ignore_index: Int,
    total_weight: Tensor,
) -> Tensor:
    dim, grad = _class_dim(self), widened(grad_output)
    classes, weights, counts = _targets(self, target, weight, ignore_index)
    grad = unsqueeze(grad, dim) if mode == _NONE and self.dim > 1 else reshape(grad, [])
    if mode == _MEAN:
        grad = grad / reshape(widened(total_weight), [])
    each_class = ramp([self.shape[dim], *[1] * (self.dim - dim - 1)], [1, *[0] * (self.dim - dim - 1)])
    return where(each_class == relabel(classes, DT_INT32), where(counts, -grad * weights, 0.0), 0.0)
