"""Plain PyTorch that the references of DeepSeek V4's operators share."""

import torch

from .._plain import formulas


def rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """In place, on the last channels of an FP32 tensor."""
    formulas.rotate_in_place(x[..., x.shape[-1] - cos.shape[-1] :], cos[..., ::2], sin[..., ::2], "pair")
    return x
