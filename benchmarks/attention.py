"""The `attention` suite: the library's attention kernels, against PyTorch's own fused routine."""

import itertools
from collections.abc import Iterator

import torch
import torch.nn.functional as F

from .baselines import OURS, Peaks, Tensors, Workload, contest
from .kernels import attention as kernels
from .suite import Row, Settings

HEADS, KV_HEADS, WIDTH = 16, 8, 128
PROMPT = 1024
BATCH, CONTEXT, PAGE = 4, 4096, 128
RAGGED = (700, 37, 1, 260, 1024, 129, 411, 90)
STARTS = (0, *itertools.accumulate(RAGGED))


def _causal(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True, enable_gqa=True)[0]


def _causal_flops(length: int) -> float:
    return 2 * HEADS * WIDTH * length * (length + 1)


def _prefill(dtype: torch.dtype) -> Workload:
    def inputs() -> Tensors:
        return [torch.randn(heads, PROMPT, WIDTH).to(dtype) for heads in (HEADS, KV_HEADS, KV_HEADS)]

    return Workload(kernels.causal_attention, inputs, _causal, flops=_causal_flops(PROMPT))


def _paged_inputs() -> Tensors:
    pages = BATCH * CONTEXT // PAGE
    k, v = (torch.randn(pages, PAGE, KV_HEADS, WIDTH).bfloat16() for _ in range(2))
    table = torch.randperm(pages).view(BATCH, -1).int()
    return [torch.randn(BATCH, HEADS, WIDTH).bfloat16(), k, v, table, torch.full([BATCH], CONTEXT).int()]


def _unpaged(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_tables: torch.Tensor) -> torch.Tensor:
    """PyTorch takes the pages as if they were in order, since gathering them would cost it more than attending.

    The heads of a group are the rows of one query, so it reads each key once.
    """
    keys, values = (cache.view(BATCH, CONTEXT, -1, WIDTH).transpose(1, 2) for cache in (k, v))
    return F.scaled_dot_product_attention(q.view(BATCH, KV_HEADS, -1, WIDTH), keys, values).reshape(q.shape)


def _paged(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, pages: torch.Tensor, _full: torch.Tensor) -> torch.Tensor:
    return _unpaged(q, k[pages], v[pages])


def _ragged_inputs() -> Tensors:
    q, k, v = (torch.randn(STARTS[-1], heads, WIDTH).bfloat16() for heads in (HEADS, KV_HEADS, KV_HEADS))
    return [q, k, v, torch.tensor(STARTS).int()]


def _ragged(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, _starts: torch.Tensor) -> torch.Tensor:
    sequences = zip(*(tensor.transpose(0, 1).split(RAGGED, 1) for tensor in (q, k, v)))
    return torch.cat([_causal(*sequence).transpose(0, 1) for sequence in sequences])


# Each with its least speed-up.
ROWS = {
    f"causal prefill fp32, {PROMPT} tokens": (_prefill(torch.float32), 1.4),
    f"causal prefill bf16, {PROMPT} tokens": (_prefill(torch.bfloat16), 1.4),
    f"ragged prefill bf16, {len(RAGGED)} sequences": (
        Workload(kernels.ragged_attention, _ragged_inputs, _ragged, flops=sum(map(_causal_flops, RAGGED))),
        1.4,
    ),
    f"paged decode bf16, {BATCH} x {CONTEXT} tokens": (
        Workload(
            kernels.paged_decode, _paged_inputs, _unpaged, reference=_paged, flops=4 * BATCH * HEADS * CONTEXT * WIDTH
        ),
        3.0,
    ),
}


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    peaks = Peaks.measure()
    for name in names:
        workload, target = ROWS[name]
        outcome = contest(workload, settings)
        of_roofline = peaks.roofline_seconds(outcome.bytes_moved, workload.flops) / outcome.seconds(OURS)
        yield outcome.row(name, f"{target}x", outcome.speedup.median >= target, {"roofline": of_roofline})
