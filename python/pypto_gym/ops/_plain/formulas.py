"""Steps of references. Float results are FP32."""

import torch
import torch.nn.functional as F


def rms(x: torch.Tensor, gain: torch.Tensor | None, eps: float) -> torch.Tensor:
    return F.rms_norm(x.float(), x.shape[-1:], None if gain is None else gain.float(), eps)


def swiglu(both: torch.Tensor) -> torch.Tensor:
    gate, up = both.float().chunk(2, -1)
    return F.silu(gate) * up


def quantise_int8(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return (x.float() / scale).nan_to_num(0).round().clamp(-127, 127).to(torch.int8), scale


def nan_unless_finite(x: torch.Tensor) -> torch.Tensor:
    """For each row, 0 or NaN."""
    return torch.where(x.isfinite().all(-1, keepdim=True), 0, torch.nan)


def int8_matmul(
    codes: torch.Tensor, scale: torch.Tensor, weights: torch.Tensor, weight_scale: torch.Tensor
) -> torch.Tensor:
    """In FP32, since PyTorch's integer matmuls are very slow. Sums past 2^24 are rounded."""
    return codes.float() @ weights.float() * scale * weight_scale.float().flatten()


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, layout: str) -> torch.Tensor:
    """`layout` is "half", "pair" or "split". The tables have one entry for each pair."""
    x, cos, sin = x.float(), cos.float(), sin.float()
    u, v = x.chunk(2, -1) if layout == "half" else x.unflatten(-1, (-1, 2)).unbind(-1)
    rotated = u * cos - v * sin, v * cos + u * sin
    return torch.stack(rotated, -1).flatten(-2) if layout == "pair" else torch.cat(rotated, -1)


def rotate_in_place(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, layout: str) -> None:
    is_saved = x.requires_grad or cos.requires_grad or sin.requires_grad
    x.copy_(rotate(x.clone() if is_saved else x, cos, sin, layout))


def softmax_or_zeros(scores: torch.Tensor) -> torch.Tensor:
    is_empty = scores.isneginf().all(-1, keepdim=True)
    return scores.masked_fill(is_empty, 0).softmax(-1).masked_fill(is_empty, 0)


def straight_through(rounded: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """The value of `rounded`, whose gradient goes to `x` unchanged."""
    return rounded.detach() + (x - x.detach()).nan_to_num(0) if x.requires_grad else rounded


def clamp_through(x: torch.Tensor, lo: float, hi: float) -> torch.Tensor:
    """An element that is on a bound keeps its gradient, as in PyTorch's fake quantisation."""
    clamped = x.clamp(lo, hi)
    return x.where(clamped == x, clamped.detach()) if x.requires_grad else clamped
