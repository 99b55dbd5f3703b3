"""Attention on whole matrices of scores, and PyTorch's fused form of it. Tensors are [..., head, position, channel]."""

import torch
import torch.nn.functional as F

Tensors = tuple[torch.Tensor, ...]


def for_each_head(shared: torch.Tensor, heads: int) -> torch.Tensor:
    return shared.float().repeat_interleave(heads // shared.shape[-3], -3)


def factor(q: torch.Tensor, scale: float | None) -> float:
    return float(q.shape[-1] ** -0.5) if scale is None else scale


def scores(q: torch.Tensor, k: torch.Tensor, scale: float | None) -> torch.Tensor:
    return q.float() @ for_each_head(k, q.shape[-3]).mT * factor(q, scale)


def within(padded: torch.Tensor, lengths: torch.Tensor | None) -> torch.Tensor:
    """Which positions are not padding, as [batch, 1, position, 1]."""
    positions = torch.arange(padded.shape[2]).view(1, 1, -1, 1)
    return positions < (padded.shape[2] if lengths is None else lengths.view(-1, 1, 1, 1))


def cleared(padded: torch.Tensor, lengths: torch.Tensor | None) -> torch.Tensor:
    return padded.where(within(padded, lengths), 0)


def forward(z: torch.Tensor, v: torch.Tensor, kept: torch.Tensor | float = 1.0) -> Tensors:
    """From the scores `z`: the results in FP32, the largest scores, and the sums of weights."""
    row_max = F.pad(z, (0, 1), value=-torch.inf).amax(-1, keepdim=True)
    weights = (z - row_max.nan_to_num(neginf=0)).exp()
    row_sum = weights.sum(-1, keepdim=True)
    return weights / row_sum.where(row_sum != 0, 1) * kept @ for_each_head(v, z.shape[-3]), row_max, row_sum


def backward(z: torch.Tensor, saved: Tensors, scale: float | None, kept: torch.Tensor | float = 1.0) -> Tensors:
    """`dq`, `dk` and `dv`. `saved` is `q`, `k`, `v`, `do`, and the results of `forward`."""
    q, k, v, do, o, row_max, row_sum = saved
    keys, values, do = for_each_head(k, q.shape[-3]), for_each_head(v, q.shape[-3]), do.float()
    p = (z - row_max.nan_to_num(neginf=0)).exp() / row_sum.where(row_sum != 0, 1)
    dz = p * (do @ values.mT * kept - (do * o.float()).sum(-1, keepdim=True)) * factor(q, scale)
    dk, dv = (each.unflatten(-3, (k.shape[-3], -1)).sum(-3) for each in (dz.mT @ q.float(), (p * kept).mT @ do))
    return (dz @ keys).to(q.dtype), dk.to(k.dtype), dv.to(v.dtype)


def fused_forward(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor | None = None) -> Tensors:
    """The routine behind `scaled_dot_product_attention`, which also returns each row's log-sum-exp."""
    return tuple(torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=bias))


def fused_backward(saved: Tensors, bias: torch.Tensor | None = None) -> Tensors:
    q, k, v, do, o, row_max, row_sum = saved
    lse = (row_max + row_sum.log()).squeeze(-1)
    routine = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    return tuple(routine(do, q, k, v, o, lse, 0.0, False, attn_mask=bias))
