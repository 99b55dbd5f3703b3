"""Allocates what an operator's kernels write, where they check data and so may stop before writing it all."""

from collections.abc import Sequence

import torch


def _raises_late(tensor: torch.Tensor) -> bool:
    """On a GPU or an NPU, the caller has the results before a failed check is raised."""
    return not tensor.is_cpu


def new_result(like: torch.Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> torch.Tensor:
    """As `like.new_empty`, but what the allocator left there is never handed out."""
    return like.new_zeros(shape, dtype=dtype) if _raises_late(like) else like.new_empty(shape, dtype=dtype)
