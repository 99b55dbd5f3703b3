"""What the attention operators make of their arguments."""

from typing import Any

import torch

from ._arguments import FLOATS, INDICES, Dtypes, match, require_groups, require_shape
from ._results import new_result

MASKS = (torch.bool, torch.uint8, torch.int8, *INDICES, *FLOATS)


def scale_for(width: int, scale: float | None) -> float:
    require_shape(width > 0, "a head must have at least one channel")
    return width**-0.5 if scale is None else float(scale)


def match_heads(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **others: tuple[torch.Tensor | None, str, Dtypes]
) -> dict[str, Any]:
    """`match`, for a padded batch whose heads share keys in groups."""
    size = match(q=(q, "B N S D", FLOATS), k=(k, "B Nk L D", FLOATS), v=(v, "B Nk L D", FLOATS), **others)
    require_groups(size["N"], size["Nk"])
    return size


def new_results(q: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Room for the results, and for two FP32 statistics of each row."""
    rows = *q.shape[:-1], 1
    return new_result(q, q.shape), new_result(q, rows, torch.float32), new_result(q, rows, torch.float32)


def new_gradients(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    return new_result(q, q.shape), new_result(k, k.shape), new_result(v, v.shape)
