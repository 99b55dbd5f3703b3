"""Optimisers on fused kernels. docs/training.md is the guide."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright._interop.tracers import hidden_from_dynamo

from ._kernels.adamw import adamw_for_rank, coefficients

__all__ = ["AdamW"]

# Threads share out the parameters of one launch. For LoRA's on two Zen 5 cores, 4 save a third, and 8 no more.
_PARAMETERS_PER_LAUNCH = 4


def _refuse_unsupported(group: dict[str, Any]) -> None:
    for option in ("capturable", "differentiable"):
        if group.get(option):
            raise ValueError(f"this AdamW does not take {option}=True. Use torch.optim.AdamW")


def _in_memory_order(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """As vectors if their layouts allow it, so that nearly all parameters share one kernel."""
    if tensors[0].is_complex():
        tensors = [torch.view_as_real(each.resolve_conj()) for each in tensors]
    if not all(map(torch.Tensor.is_contiguous, tensors)):
        order = sorted(range(tensors[0].dim()), key=tensors[0].stride, reverse=True)
        tensors = [each.permute(order) for each in tensors]
        if not all(map(torch.Tensor.is_contiguous, tensors)):
            return tensors
    return list(map(torch.Tensor.ravel, tensors))


class AdamW(torch.optim.AdamW):  # type: ignore[misc]
    """`torch.optim.AdamW`, with its arguments and its state. A step is one pass over each parameter.

    `foreach` and `fused` have no effect. `capturable` and `differentiable` are refused.
    """

    def __init__(self, *args: Any, foreach: bool | None = None, fused: bool | None = None, **options: Any) -> None:
        super().__init__(*args, **options)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):
            _refuse_unsupported(self.defaults | param_group)
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            for group in self.param_groups:
                hidden_from_dynamo(AdamW._update)(self, group)
        return loss

    def _update(self, group: dict[str, Any]) -> None:
        _refuse_unsupported(group)
        lists: list[list[torch.Tensor]] = [[] for _ in range(6)]
        self._init_group(group, *lists)
        *operands, steps = lists  # Only AMSGrad fills the last of the operands.
        if not steps:
            return
        torch._foreach_add_(steps, torch.ones((), device="cpu"), alpha=1)
        alike = defaultdict(list)
        for step, *tensors in zip(map(float, steps), *filter(None, operands)):
            tensors = _in_memory_order(tensors)
            alike[step, tensors[0].dim(), tensors[0].dtype, tensors[0].device].append(tensors)
        settings = tuple(map(float, (group["lr"], *group["betas"], group["eps"], group["weight_decay"])))
        for (step, rank, *_), parameters in alike.items():
            kernel, arguments = adamw_for_rank(rank), (bool(group["maximize"]), *coefficients(step, *settings))
            # Each mixture of strides would be a kernel of its own.
            batched = len(parameters) - len(parameters) % _PARAMETERS_PER_LAUNCH if rank == 1 else 0
            for start in range(0, batched, _PARAMETERS_PER_LAUNCH):
                kernel(parameters[start : start + _PARAMETERS_PER_LAUNCH], *arguments)
            for tensors in parameters[batched:]:
                kernel([tensors], *arguments)
