"""Sorting, and what follows from it. Every sort is stable."""

from __future__ import annotations

import torch

from pypto._ops import reduction
from pypto._ops.core import Int, Tensor

from .operands import rounded
from .table import Kind, lowers

aten = torch.ops.aten


@lowers(Kind.REDUCTION, aten.sort.default, aten.sort.stable)
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Tensor, Tensor]:
    return reduction.sort(rounded(input), dim, descending)


@lowers(Kind.REDUCTION, aten.topk.default)
def topk(input: Tensor, k: Int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    return reduction.topk(rounded(input), k if input.dim else 1, dim, largest)
