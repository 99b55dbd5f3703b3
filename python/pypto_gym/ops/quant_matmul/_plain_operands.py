"""MXFP8 operands for references, examples and workloads."""

import torch

from ..._operator import Arguments
from .._plain import inputs, mx


def random_mx(
    *shape: int, axis: int = -1, dtype: torch.dtype = torch.float8_e4m3fn
) -> tuple[torch.Tensor, torch.Tensor]:
    """Neighbouring scales differ, so that taking the wrong one would show."""
    largest = torch.finfo(dtype).max
    elements = torch.randn(shape).mul_(largest / 4).clamp_(-largest, largest).to(dtype)
    pairs = list(shape)
    pairs[axis] //= 2 * mx.BLOCK
    scale = 127 - int(largest).bit_length() + torch.randint(-2, 2, (*pairs, 2))
    return elements, scale.to(torch.uint8).view(mx.SCALE_DTYPE)


def weights_of(b: torch.Tensor, b_scale: torch.Tensor, transposed: bool) -> torch.Tensor:
    """FP32 [..., K, N]."""
    return mx.dequantise(b, b_scale).mT if transposed else mx.dequantise(b, b_scale, -2)


def random_groups(counts: list[int], k: int, n: int) -> Arguments:
    (a, a_scale), (b, b_scale) = random_mx(sum(counts), k), random_mx(len(counts), k, n, axis=-2)
    return a, b, a_scale, b_scale, inputs.indices(counts)


def dequantised_groups(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    group_list: torch.Tensor,
    transposed: bool = False,
) -> tuple[torch.Tensor, torch.Tensor, list[int]]:
    return mx.dequantise(a, a_scale), weights_of(b, b_scale, transposed), group_list.tolist()


def grouped_matmul(a: torch.Tensor, b: torch.Tensor, counts: list[int]) -> torch.Tensor:
    return torch.cat([rows @ weights for rows, weights in zip(a.split(counts), b)])
