"""Attention with no mask, on sequences that are packed one after another."""

# ruff: noqa: E741

from collections.abc import Sequence
from typing import Any

import torch

import pypto
from pypto._algorithms.flash_attention import KeyValueGradients, tile_at
from pypto._algorithms.patterns import Pattern

from ..._kernels.annotations import Rows
from ..._kernels.checks import check_lengths
from ..._kernels.flash_attention import varlen_flash_attention
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, FP32, INDICES, match, require_shape
from .._attention_arguments import new_results, scale_for
from .._gradients import with_backward
from .._plain import dense_attention as plain
from .._plain import inputs
from .._results import new_result


@pypto.frontend.jit
def backward(
    q: Rows,
    k: Rows,
    v: Rows,
    o: Rows,
    do: Rows,
    l: Rows,
    m: Rows,
    q_len: Rows,
    kv_len: Rows,
    scale: float,
    dq: Rows,
    dk: Rows,
    dv: Rows,
) -> None:
    for lengths, packed in ((q_len, q), (kv_len, k)):
        check_lengths(lengths, packed.shape[0])
        added = pypto.sum(pypto.cast(lengths, pypto.DT_INT64))
        pypto.check(added == packed.shape[0], "the lengths must add up to the number of rows")
    first_query, first_key = 0, 0
    for sequence in pypto.loop(q_len.shape[0]):
        # The bound tells a device how much workspace the sums can need.
        end, keys = first_query + q_len[sequence], slice(first_key, first_key + pypto.min(kv_len[sequence], k.shape[0]))
        for head in pypto.loop(q.shape[1]):
            sums = KeyValueGradients(k[keys, head], v[keys, head], scale)
            for row in pypto.loop(first_query, end, Pattern.tile_rows):
                rows = tile_at(row, Pattern.tile_rows, end)
                dq[rows, head] = sums.add_rows([each[:, head] for each in (q, do, o, m, l)], rows, Pattern())
            dk[keys, head], dv[keys, head] = sums.dk_t.T, sums.dv_t.T
        first_query, first_key = end, keys.stop


def _by_head(x: torch.Tensor, heads: int) -> torch.Tensor:
    return x.unflatten(1, (heads, x.shape[1] // heads))


@pypto.custom_op("pypto_gym::flash_attention_mha")
def flash_attention_mha(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_q: torch.Tensor,
    cu_k: torch.Tensor,
    num_heads: int = 8,
    scale: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """`softmax(z) @ v` with `z = scale * q @ kᵀ`, for each head of each packed sequence.

    Args:
        q: float [Tq, N * D].
        k, v: float [Tk, N * D].
        cu_q, cu_k: int [B + 1]. Prefix sums of the lengths, from 0 to `Tq` and to `Tk`.
        num_heads: `N`.
        scale: By default `D ** -0.5`.

    Returns:
        o: like `q`. Zeros for a sequence with no keys.
        l: fp32 [Tq, N]. Each row's sum of `exp(z - m)`.
        m: fp32 [Tq, N]. Each row's largest `z`, or `-inf`.
    """
    size = match(
        q=(q, "Tq N*D", FLOATS),
        k=(k, "Tk N*D", FLOATS),
        v=(v, "Tk N*D", FLOATS),
        cu_q=(cu_q, "B+1", INDICES),
        cu_k=(cu_k, "B+1", INDICES),
    )
    require_shape(num_heads > 0 and size["N*D"] % num_heads == 0, "the width of 'q' must be a multiple of 'num_heads'")
    q, k, v = (_by_head(each, num_heads) for each in (q, k, v))
    o, m, l = new_results(q)
    varlen_flash_attention(q, k, v, cu_q, cu_k, o, scale_for(q.shape[2], scale), False, m, l)
    o = with_backward(_backward, o, q, k, v, l, m, cu_q, cu_k, scale)
    return o.flatten(1), l.squeeze(2), m.squeeze(2)


@pypto.custom_op("pypto_gym::flash_attention_mha_grad")
def flash_attention_mha_grad(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    o: torch.Tensor,
    do: torch.Tensor,
    l: torch.Tensor,
    m: torch.Tensor,
    q_len: torch.Tensor,
    kv_len: torch.Tensor,
    scale: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The backward pass of `flash_attention_mha`. It takes the heads as a dim, and plain lengths.

    Args:
        q, o, do: float [Tq, N, D].
        k, v: float [Tk, N, D].
        l, m: fp32 [Tq, N, 1]. From the forward pass.
        q_len, kv_len: int [B]. They add up to `Tq` and to `Tk`.
        scale: By default `D ** -0.5`.

    Returns:
        dq: [Tq, N * D], in the dtype of `q`.
        dk, dv: [Tk, N * D], in the dtypes of `k` and `v`.
    """
    size = match(
        q=(q, "Tq N D", FLOATS),
        k=(k, "Tk N D", FLOATS),
        v=(v, "Tk N D", FLOATS),
        o=(o, "Tq N D", FLOATS),
        do=(do, "Tq N D", FLOATS),
        l=(l, "Tq N 1", FP32),
        m=(m, "Tq N 1", FP32),
        q_len=(q_len, "B", INDICES),
        kv_len=(kv_len, "B", INDICES),
    )
    dq, dk, dv = (new_result(each, [each.shape[0], size["N"] * size["D"]]) for each in (q, k, v))
    gradients = dq.view(q.shape), dk.view(k.shape), dv.view(v.shape)
    backward(q, k, v, o, do, l, m, q_len, kv_len, scale_for(size["D"], scale), *gradients)
    return dq, dk, dv


def _backward(do: torch.Tensor, o: torch.Tensor, *arguments: Any) -> plain.Tensors:
    q, k, v, l, m, cu_q, cu_k, scale = arguments
    gradients = flash_attention_mha_grad(q, k, v, o, do, l, m, cu_q.diff(), cu_k.diff(), scale)
    return tuple(_by_head(each, q.shape[1]) for each in gradients)


def _unpacked(x: torch.Tensor, lengths: torch.Tensor) -> plain.Tensors:
    return x.transpose(0, 1).split(lengths.tolist(), 1)


def _packed(sequences: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.cat(sequences, 1).transpose(0, 1).flatten(1)


def reference(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_q: torch.Tensor,
    cu_k: torch.Tensor,
    num_heads: int = 8,
    scale: float | None = None,
) -> plain.Tensors:
    parts = (_unpacked(x.unflatten(1, (num_heads, -1)), cu.diff()) for x, cu in ((q, cu_q), (k, cu_k), (v, cu_k)))
    results = [plain.forward(plain.scores(queries, keys, scale), values) for queries, keys, values in zip(*parts)]
    o, m, l = map(_packed, zip(*results))
    return o.to(q.dtype), l, m


def grad_reference(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    o: torch.Tensor,
    do: torch.Tensor,
    l: torch.Tensor,
    m: torch.Tensor,
    q_len: torch.Tensor,
    kv_len: torch.Tensor,
    scale: float | None = None,
) -> plain.Tensors:
    parts = map(_unpacked, (q, k, v, do, o, m, l), (q_len, kv_len, kv_len, q_len, q_len, q_len, q_len))
    results = [plain.backward(plain.scores(saved[0], saved[1], scale), saved, scale) for saved in zip(*parts)]
    return tuple(map(_packed, zip(*results)))


def arguments(q_len: Sequence[int], kv_len: Sequence[int], heads: int = 3, width: int = 20) -> Arguments:
    q, k, v = (inputs.normal(sum(lengths), heads * width) for lengths in (q_len, kv_len, kv_len))
    return q, k, v, inputs.prefix_sums(q_len), inputs.prefix_sums(kv_len), heads


def grad_arguments(forward_arguments: Arguments) -> Arguments:
    q, k, v, cu_q, cu_k, heads = forward_arguments
    o, l, m = reference(*forward_arguments)
    tensors = (x.unflatten(1, (heads, -1)).contiguous() for x in (q, k, v, o, torch.randn_like(o), l, m))
    return *tensors, cu_q.diff(), cu_k.diff()


def example() -> Arguments:
    return arguments([5, 0, 203, 3, 1], [37, 4, 291, 0, 1])


def grad_example() -> Arguments:
    return grad_arguments(example())


BATCH, HEADS, LENGTH, WIDTH = 8, 8, 320, 64
SIZES = f"{BATCH} x {LENGTH} tokens, {HEADS} heads of {WIDTH}"
MATMUL_FLOPS = 2 * BATCH * HEADS * LENGTH * LENGTH * WIDTH


def _batched(*packed: torch.Tensor) -> plain.Tensors:
    """The lengths are equal, so PyTorch can take all sequences in one call."""
    return tuple(x.view(BATCH, LENGTH, HEADS, -1).transpose(1, 2) for x in packed)


def workload() -> Workload:
    return Workload(
        arguments([LENGTH] * BATCH, [LENGTH] * BATCH, HEADS, WIDTH),
        SIZES,
        2 * MATMUL_FLOPS,
        peer=lambda q, k, v, *_: plain.fused_forward(*_batched(q, k, v)),
    )


def grad_workload() -> Workload:
    return Workload(
        grad_arguments(workload().arguments),
        SIZES,
        5 * MATMUL_FLOPS,
        peer=lambda q, k, v, o, do, l, m, *_: plain.fused_backward(_batched(q, k, v, do, o, m, l)),
    )


GROUP = "experimental/ops_transformer"
OPERATORS = [
    Operator(GROUP, "flash_attention_mha", flash_attention_mha, reference, example, workload),
    Operator(GROUP, "flash_attention_mha_grad", flash_attention_mha_grad, grad_reference, grad_example, grad_workload),
]
