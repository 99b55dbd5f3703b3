"""Composite operators whose own definitions would ask for a run-time size, or would pick a slower form."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

aten = torch.ops.aten


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The streaming form, which PyTorch keeps for tensors of rank 4."""
    rank, dtype = query.ndim, query.dtype
    is_alike = all(each.ndim == rank and each.dtype is dtype for each in (key, value)) and dtype.is_floating_point
    if not is_alike or not 2 <= rank <= 4 or dropout_p != 0 or (attn_mask is not None and is_causal):
        return NotImplemented
    query, key, value = (each[(None,) * (4 - rank)] for each in (query, key, value))
    heads = query.size(1)
    if key.shape[:3] != value.shape[:3] or key.size(0) != query.size(0) or key.size(3) != query.size(3):
        return NotImplemented
    if heads % key.size(1) != 0 if enable_gqa else key.size(1) != heads:
        return NotImplemented
    if attn_mask is not None:
        if attn_mask.dtype not in (torch.bool, torch.float32, dtype) or attn_mask.ndim > rank:
            return NotImplemented
        if attn_mask.dtype is torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, -math.inf).to(dtype)
        attn_mask = attn_mask[(None,) * (4 - attn_mask.ndim)]
    streamed = aten._scaled_dot_product_flash_attention_for_cpu.default
    return streamed(query, key, value, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0][(0,) * (4 - rank)]


def _einsum(equation: str, tensors: Sequence[Any], *, path: Any = None) -> Any:
    """A matmul that keeps its batch dims apart, where PyTorch would merge them."""
    terms = re.fullmatch(r"([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]*)", equation.replace(" ", ""))
    if terms is None or len(tensors) != 2 or any(len(set(each)) != len(each) for each in terms.groups()):
        return NotImplemented
    (a, b), (left, right, result) = tensors, terms.groups()
    if (a.ndim, b.ndim) != (len(left), len(right)) or a.dtype is not b.dtype:
        return NotImplemented
    batch = [each for each in result if each in left and each in right]
    rows, columns = [each for each in left if each not in right], [each for each in right if each not in left]
    summed = [each for each in left if each in right and each not in result]
    sizes = dict(zip(right, b.shape)) | dict(zip(left, a.shape))
    if not summed or {*batch, *rows, *columns} != set(result):
        return NotImplemented
    if any(sizes[each] != b.size(right.index(each)) for each in summed):
        return NotImplemented

    def matrices(operand: Any, letters: str, first: list[str], second: list[str]) -> Any:
        moved = operand.permute([letters.index(each) for each in batch + first + second])
        merged = [math.prod(sizes[each] for each in group) for group in (first, second)]
        return moved.reshape([*moved.shape[: len(batch)], *merged])

    product = torch.matmul(matrices(a, left, rows, summed), matrices(b, right, summed, columns))
    product = product.reshape([*product.shape[:-2], *(sizes[each] for each in rows + columns)])
    return product.permute([(batch + rows + columns).index(each) for each in result])


def _chunk(input: Any, chunks: int, dim: int = 0) -> Any:
    if chunks <= 0 or input.ndim == 0 or isinstance(size := input.size(dim), int):
        return NotImplemented
    length = (size + chunks - 1) // chunks
    torch._check((chunks - 1) * length < size)
    return [aten.slice(input, dim, part * length, (part + 1) * length) for part in range(chunks)]


def _take_along_dim(input: Any, indices: Any, dim: int | None = None) -> Any:
    if dim is None or input.ndim != indices.ndim or indices.dtype is not torch.int64 or input.ndim == 0:
        return NotImplemented
    others = torch.broadcast_shapes(*([*each.shape[:dim], 1, *each.shape[dim:][1:]] for each in (input, indices)))
    input, indices = (each.expand(*others[:dim], -1, *others[dim:][1:]) for each in (input, indices))
    return input.gather(dim, indices + (indices < 0) * input.size(dim))


def _max_pool1d(
    input: Any,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Any:
    sizes = [1, *kernel_size], [1, *(stride or kernel_size)], [0, *padding], [1, *dilation]
    return aten.max_pool2d(input.unsqueeze(-2), *sizes, ceil_mode).squeeze(-2)


def _batch_norm(input: Any, weight: Any, bias: Any, running_mean: Any, running_var: Any, *options: Any) -> Any:
    functional = aten._native_batch_norm_legit_functional.default
    *results, new_mean, new_var = functional(input, weight, bias, running_mean, running_var, *options)
    if options[0]:
        running_mean.copy_(new_mean)
        running_var.copy_(new_var)
    return tuple(results)


COMPOSITES: dict[Any, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten.einsum.default: _einsum,
    aten.chunk.default: _chunk,
    aten.take_along_dim.default: _take_along_dim,
    aten.max_pool1d.default: _max_pool1d,
    aten._native_batch_norm_legit.default: _batch_norm,
}
"""Each takes proxies, and may decline with `NotImplemented`."""
