"""Scaled dot-product attention, forward and backward, as each of PyTorch's fused operators has it.

They differ in the shape of the logsumexp, which the backward pass takes, and in what it is for a row that sees no key.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from pypto._algorithms.flash_attention import PaddedBatch, dense_batch
from pypto._algorithms.patterns import Causal
from pypto._ops.binary import where
from pypto._ops.core import Int, Operand, Tensor, is_constant, widened
from pypto._ops.creation import full, ones, zeros
from pypto._ops.layout import pad, reshape
from pypto._ops.unary import log, rsqrt
from pypto._tensor import tensor
from pypto._types import DT_INT64, DT_UINT64

from .table import Kind, NotLowered, lowers

aten = torch.ops.aten

Gradients = tuple[Tensor, Tensor, Tensor]


def _batch(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout_p: Operand, is_causal: bool, scale: Operand | None
) -> PaddedBatch:
    if not is_constant(dropout_p, 0):
        raise NotLowered("its dropout is random")
    if q.dim != 4:
        raise NotLowered(f"its tensors have rank {q.dim}")
    if scale is None:
        width = q.shape[-1]
        scale = max(width, 1) ** -0.5 if isinstance(width, int) else rsqrt(full([], width, widened(q).dtype))
    return dense_batch(q, k, v, scale, is_causal, mask)


def _flash_batch(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: Operand, is_causal: bool, scale: Operand | None
) -> PaddedBatch:
    """CUDA's FlashAttention alone takes causal queries for the last tokens."""
    batch = _batch(q, k, v, None, dropout_p, False, scale)
    if is_causal:
        batch.pattern_of = lambda _sequence, _head: Causal(k.shape[2] - q.shape[2])
    return batch


def _forward(batch: PaddedBatch, masked_logsumexp: float = 0.0) -> tuple[Tensor, Tensor]:
    rows = batch.q.shape[:3]
    out = tensor([*rows, batch.v.shape[-1]], batch.q.dtype)
    row_max, row_sum = (tensor([*rows, 1], widened(batch.q).dtype) for _ in range(2))
    batch.forward(out, row_max, row_sum)
    return out, where(row_sum == 0, masked_logsumexp, row_max + log(row_sum))[..., 0]


def _backward(batch: PaddedBatch, grad_out: Tensor, out: Tensor, logsumexp: Tensor) -> Gradients:
    shift = reshape(logsumexp[:, :, : batch.q.shape[2]], [*batch.q.shape[:3], 1])
    dq, dk, dv = (tensor(each.shape, each.dtype) for each in (batch.q, batch.k, batch.v))
    # With the logsumexp taken off the scores, their weights add up to 1.
    batch.backward(grad_out, out, shift, ones(shift.shape, dtype=shift.dtype), dq, dk, dv)
    return dq, dk, dv


@lowers(Kind.MATMUL, aten._scaled_dot_product_flash_attention_for_cpu.default)
def cpu_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: Operand = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: Operand | None = None,
) -> tuple[Tensor, Tensor]:
    return _forward(_batch(query, key, value, attn_mask, dropout_p, is_causal, scale))


@lowers(Kind.MATMUL, aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def cpu_attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: Operand,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: Operand | None = None,
) -> Gradients:
    return _backward(_batch(query, key, value, attn_mask, dropout_p, is_causal, scale), grad_out, out, logsumexp)


@lowers(Kind.MATMUL, aten._scaled_dot_product_flash_attention.default)
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: Operand = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: Operand | None = None,
) -> tuple[Any, ...]:
    if return_debug_mask:
        raise NotLowered("it returns its weights")
    results = _forward(_flash_batch(query, key, value, dropout_p, is_causal, scale), math.inf)
    random_state = zeros(2, dtype=DT_UINT64), zeros(dtype=DT_UINT64)
    return *results, None, None, query.shape[2], key.shape[2], *random_state, zeros(0, dtype=query.dtype)


@lowers(Kind.MATMUL, aten._scaled_dot_product_flash_attention_backward.default)
def flash_attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    cum_seq_q: Tensor | None,
    cum_seq_k: Tensor | None,
    max_q: Int,
    max_k: Int,
    dropout_p: Operand,
    is_causal: bool,
    philox_seed: Tensor,
    philox_offset: Tensor,
    *,
    scale: Operand | None = None,
) -> Gradients:
    return _backward(_flash_batch(query, key, value, dropout_p, is_causal, scale), grad_out, out, logsumexp)


@lowers(Kind.MATMUL, aten._scaled_dot_product_efficient_attention.default)
def efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: Operand = 0.0,
    is_causal: bool = False,
    *,
    scale: Operand | None = None,
) -> tuple[Tensor, ...]:
    out, logsumexp = _forward(_batch(query, key, value, attn_bias, dropout_p, is_causal, scale))
    padded = pad(logsumexp, [0, -query.shape[2] % 32], value=math.inf) if compute_log_sumexp else logsumexp[..., :0]
    return out, padded, zeros(dtype=DT_INT64), zeros(dtype=DT_INT64)


@lowers(Kind.MATMUL, aten._scaled_dot_product_efficient_attention_backward.default)
def efficient_attention_backward(
    grad_out_: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    out: Tensor,
    logsumexp: Tensor,
    philox_seed: Tensor,
    philox_offset: Tensor,
    dropout_p: Operand,
    grad_input_mask: Sequence[bool],
    is_causal: bool = False,
    *,
    scale: Operand | None = None,
) -> tuple[Tensor | None, ...]:
    if attn_bias is not None and grad_input_mask[3]:
        raise NotLowered("it gives the gradient of its bias")
    batch = _batch(query, key, value, attn_bias, dropout_p, is_causal, scale)
    return *_backward(batch, grad_out_, out, logsumexp), None


@lowers(Kind.MATMUL, aten._scaled_dot_product_cudnn_attention.default)
def cudnn_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: Operand = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: Operand | None = None,
) -> tuple[Any, ...]:
    if return_debug_mask:
        raise NotLowered("it returns its weights")
    out, logsumexp = _forward(_batch(query, key, value, attn_bias, dropout_p, is_causal, scale))
    random_state = zeros(dtype=DT_INT64), zeros(dtype=DT_INT64)
    return out, logsumexp[..., None], None, None, query.shape[2], key.shape[2], *random_state, None


@lowers(Kind.MATMUL, aten._scaled_dot_product_cudnn_attention_backward.default)
def cudnn_attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    philox_seed: Tensor,
    philox_offset: Tensor,
    attn_bias: Tensor | None,
    cum_seq_q: Tensor | None,
    cum_seq_k: Tensor | None,
    max_q: Int,
    max_k: Int,
    dropout_p: Operand,
    is_causal: bool,
    *,
    scale: Operand | None = None,
) -> Gradients:
    return _backward(_batch(query, key, value, attn_bias, dropout_p, is_causal, scale), grad_out, out, logsumexp)
