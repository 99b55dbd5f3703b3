"""Distances between rows. The differences are never stored, since they fuse into the sum."""

from __future__ import annotations

import torch

from .table import decomposes

aten = torch.ops.aten


@decomposes(aten._cdist_forward.default)
def cdist(x1: torch.Tensor, x2: torch.Tensor, p: float, compute_mode: int | None) -> torch.Tensor:
    differences = x1.unsqueeze(-2) - x2.unsqueeze(-3)
    # Some norms refuse an empty tensor.
    return (torch.linalg.vector_norm(differences, p, -1) if differences.numel() else differences.sum(-1)).contiguous()


@decomposes(aten._pdist_forward.default)
def pdist(input: torch.Tensor, p: float = 2) -> torch.Tensor:
    count = input.shape[0]
    first, second = torch.triu_indices(count, count, 1, device=input.device)
    return cdist(input[first].unsqueeze(1), input[second].unsqueeze(1), p, None).view(-1)
