"""The operators over lists that optimisers use, as one operator for each tensor, so that a step fuses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .table import decomposes

aten = torch.ops.aten

_SAME_NAME = (
    "abs add ceil clamp_max clamp_min cos div erf exp expm1 floor lerp log log1p mul neg pow reciprocal round rsqrt "
    "sigmoid sign sin sqrt sub tanh trunc"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(torch, name) for name in _SAME_NAME.split()} | {
    "addcmul": lambda input, a, b, value=1: input + value * a * b,
    "addcdiv": lambda input, a, b, value=1: input + value * a / b,
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda input, ord=2, dtype=None: torch.linalg.vector_norm(input, ord, dtype=dtype),
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any]) -> Callable[..., Any]:
    def decomposition(*args: Any, **kwargs: Any) -> Any:
        lists = [each for each in args if isinstance(each, Sequence)]
        if not all(tensor.is_floating_point() for tensor in lists[0]):
            return NotImplemented  # These promote in ways of their own.
        columns = [each if isinstance(each, Sequence) else [each] * len(lists[0]) for each in args]
        return [function(*row, **kwargs) for row in zip(*columns, strict=True)]

    return decomposition


for _name, _function in _FUNCTIONS.items():
    _packet = getattr(aten, f"_foreach_{_name}")
    # In that overload, one tensor has a number for each item.
    _skipped = {"Tensor"} if _name.startswith("addc") else set()
    _names = [each for each in _packet.overloads() if not each.endswith("out") and each not in _skipped]
    decomposes(*(getattr(_packet, each) for each in _names))(_for_each(_function))
