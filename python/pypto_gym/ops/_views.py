"""Shapes under which one compiled kernel serves many calls."""

import torch


def as_rows(x: torch.Tensor, kept: int = 1) -> torch.Tensor:
    """Merges all but the last `kept` dims. That may copy, so do not use it on an argument that is written."""
    return x.unsqueeze(0) if x.dim() == kept else x.flatten(0, -kept - 1)
