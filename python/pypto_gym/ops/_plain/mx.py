"""MXFP8: 8-bit floats, of which each 32 along one axis share a power of two.

Scales come in pairs. With `axis=-1`, [..., K] has [..., K / 64, 2]; with -2, [..., K, N] has [..., K / 64, N, 2].
"""

import math

import torch

BLOCK = 32
SCALE_DTYPE = getattr(torch, "float8_e8m0fnu", torch.uint8)  # PyTorch 2.6 has only the bytes.


def quantise(
    x: torch.Tensor, axis: int = -1, dtype: torch.dtype = torch.float8_e4m3fn
) -> tuple[torch.Tensor, torch.Tensor]:
    """Contiguous elements, and E8M0 scales. A block with a NaN or an infinity is all NaN."""
    largest = torch.finfo(dtype).max
    blocks = x.float().unflatten(axis, (-1, BLOCK))
    absmax = blocks.abs().amax(axis, keepdim=True)
    exponent = (absmax.frexp().exponent - math.frexp(largest)[1]).where(absmax > 0, -127).clamp(-127, 127)
    factors = torch.exp2(-exponent.float()).where(absmax.isfinite(), math.nan)
    elements = (blocks * factors).clamp_(-largest, largest).to(dtype)
    pairs = (
        (exponent + 127)
        .where(absmax.isfinite(), 255)
        .to(torch.uint8)
        .squeeze(axis)
        .unflatten(axis, (-1, 2))
        .movedim(axis, -1)
    )
    return elements.flatten(axis - 1, axis).contiguous(), pairs.contiguous().view(SCALE_DTYPE)


def dequantise(elements: torch.Tensor, scale: torch.Tensor, axis: int = -1) -> torch.Tensor:
    """FP32. The scales may also be given as bytes."""
    codes = scale.view(torch.uint8).movedim(-1, axis).flatten(axis - 1, axis)
    factors = torch.exp2(codes.float() - 127).masked_fill(codes == 255, math.nan)
    return (elements.float().unflatten(axis, (-1, BLOCK)) * factors.unsqueeze(axis)).flatten(axis - 1, axis)
