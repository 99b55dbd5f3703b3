"""Shapes under which one compiled kernel serves many calls."""

import math

import torch


def as_rows(x: torch.Tensor, kept: int = 1) -> torch.Tensor:
    """Merges all but the last `kept` dims. That may copy, so do not use it on an argument that is written."""
    return x.unsqueeze(0) if x.dim() == kept else x.flatten(0, -kept - 1)


def new_rows(like: torch.Tensor) -> torch.Tensor:
    """Room for a result in the shape of `as_rows(like)`. If a kernel wrote a view, autograd would copy its gradient."""
    return like.new_empty(math.prod(like.shape[:-1]), like.shape[-1])
