"""The lightning indexers, which choose the keys that sparse attention reads."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

import pypto

from ..._kernels.annotations import Batches, Heads, Rows
from ..._kernels.checks import check_pages, paged_length
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, INDICES, INT8, match, require, require_shape, rows_per_sequence
from .._plain import formulas, inputs
from .._plain.latent import gathered, paged_rows
from .._results import new_result


def best(scores: pypto.Tensor, count: int) -> pypto.Tensor:
    """The positions of each row's highest scores, and -1 once there are no more."""
    rows, length = scores.shape
    _, positions = pypto.topk(pypto.view(scores, [rows, max(length, count)], [0, 0]), count)
    return pypto.fillpad(positions, value=-1)


@pypto.frontend.jit
def choose_from_pages(
    q: Batches,
    q_scale: Batches,
    k_cache: Rows,
    k_scale: Rows,
    w: Batches,
    block_table: Batches,
    kv_len: Rows,
    idx: Batches,
) -> None:
    pages, page_size, _ = k_cache.shape
    check_pages(block_table, kv_len, pages, page_size)
    for sequence in pypto.loop(q.shape[0]):
        length = paged_length(block_table, kv_len, page_size, sequence)
        for step in pypto.loop(q.shape[1]):
            token, seen = (sequence, step), max(length - q.shape[1] + step + 1, 0)
            weights = fp32(w[token]) * fp32(q_scale[token])
            scores = pypto.zeros(1, seen)
            for start in pypto.loop(0, seen, page_size):
                page = block_table[sequence, start // page_size]
                logits = pypto.matmul(q[token], k_cache[page], pypto.DT_INT32, b_trans=True)
                summed = pypto.sum(fp32(pypto.relu(logits)) * weights[:, None], 0, keepdim=True)
                scores[:, start:] = summed * fp32(k_scale[page])
            idx[token] = best(scores, idx.shape[-1])


@pypto.frontend.jit
def choose_for_heads(q: Heads, k: Heads, w: Heads, idx: Heads) -> None:
    for sequence in pypto.loop(q.shape[0]):
        for head in pypto.loop(q.shape[1]):
            logits = pypto.matmul(q[sequence, head], k[sequence, head], pypto.DT_FP32, b_trans=True)
            idx[sequence, head] = best(pypto.relu(logits) * fp32(w[sequence, head]), idx.shape[-1])


@pypto.custom_op("pypto_gym::lightning_indexer_quant")
def lightning_indexer_quant(
    q: torch.Tensor,
    q_scale: torch.Tensor,
    k_cache: torch.Tensor,
    k_scale: torch.Tensor,
    w: torch.Tensor,
    block_table: torch.Tensor,
    kv_len: torch.Tensor,
    topk: int = 2048,
) -> torch.Tensor:
    """For each token, the positions `j` up to its own with the highest `k_scale[j] * Σ w * q_scale * relu(q·k[j])`.

    The sum is over heads. The best comes first, and of equal scores the lower position.

    Args:
        q: int8 [T, N, D]. Each of the B sequences has T / B tokens, which are its last.
        q_scale: float [T, N, 1].
        k_cache: int8 [pages, P, 1, D].
        k_scale: float [pages, P, 1, 1].
        w: float [T, N].
        block_table: int [B, M].
        kv_len: int [B].

    Returns:
        idx: int32 [T, 1, topk]. Padded with -1.
    """
    size = match(
        q=(q, "T N D", INT8),
        q_scale=(q_scale, "T N 1", FLOATS),
        k_cache=(k_cache, "pages P 1 D", INT8),
        k_scale=(k_scale, "pages P 1 1", FLOATS),
        w=(w, "T N", FLOATS),
        block_table=(block_table, "B M", INDICES),
        kv_len=(kv_len, "B", INDICES),
    )
    tokens, batch = size["T"], size["B"]
    steps = rows_per_sequence("q", tokens, batch)
    require_shape(size["P"] > 0, "the pages of 'k_cache' must not be empty")
    require(topk > 0, "'topk' must be positive")
    idx = new_result(q, [tokens, 1, topk], torch.int32)
    q, q_scale, w, lists = (each.unflatten(0, (batch, steps)) for each in (q, q_scale[..., 0], w, idx))
    choose_from_pages(q, q_scale, k_cache[:, :, 0], k_scale[:, :, 0, 0], w, block_table, kv_len, lists)
    return idx


@pypto.custom_op("pypto_gym::lightning_indexer")
def lightning_indexer(q: torch.Tensor, k: torch.Tensor, w: torch.Tensor, topk: int = 8) -> torch.Tensor:
    """For each query and head, the keys `j` with the highest `w * relu(q·k[j])`. There is no mask.

    The best comes first, and of equal scores the lower index.

    Args:
        q: float [B, S, N, D].
        k: float [B, L, N, D].
        w: float [B, N, S, 1].

    Returns:
        idx: int32 [B, S, N, topk]. Padded with -1.
    """
    size = match(q=(q, "B S N D", FLOATS), k=(k, "B L N D", FLOATS), w=(w, "B N S 1", FLOATS))
    require(topk > 0, "'topk' must be positive")
    idx = new_result(q, [size["B"], size["S"], size["N"], topk], torch.int32)
    choose_for_heads(q.transpose(1, 2), k.transpose(1, 2), w, idx.transpose(1, 2))
    return idx


def ranked(scores: torch.Tensor, topk: int) -> torch.Tensor:
    """A score of -inf marks a key that cannot be chosen."""
    values, positions = F.pad(scores, (0, topk), value=-torch.inf).sort(dim=-1, descending=True, stable=True)
    return positions.masked_fill(values.isneginf(), -1)[..., :topk].int()


def assert_as_good(actual: torch.Tensor, expected: torch.Tensor, scores: torch.Tensor) -> None:
    """The same list, except that keys whose scores differ by a rounding error may change places."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype or not torch.equal(actual < 0, expected < 0):
        raise AssertionError("the lists have the wrong shape, dtype or lengths")
    ordered = actual.sort(-1).values
    if ((ordered[..., 1:] == ordered[..., :-1]) & (ordered[..., 1:] >= 0)).any() or (actual < -1).any():
        raise AssertionError("a list repeats a key, or is padded with something other than -1")
    if (actual >= scores.shape[-1]).any():
        raise AssertionError("a list holds a key that does not exist")
    padded = F.pad(scores, (1, 0))
    ours, theirs = (padded.gather(-1, each.long() + 1) for each in (actual, expected))
    allowed = 1e-5 * padded.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True)
    if not ((ours - theirs).abs() <= allowed).all():
        raise AssertionError("a list holds a key that does not belong in its place")


def paged_scores(*given: torch.Tensor) -> torch.Tensor:
    q, q_scale, k_cache, k_scale, w, block_table, kv_len = given
    page_size, steps = k_cache.shape[1], len(q) // max(len(kv_len), 1)
    scores = torch.full((len(q), 1, block_table.shape[1] * page_size), -torch.inf)
    for token in range(len(q)):
        sequence, step = divmod(token, steps)
        seen = max(int(kv_len[sequence]) - steps + step + 1, 0)
        slots = inputs.slots_of(block_table[sequence], torch.arange(seen), page_size)
        logits = k_cache.flatten(0, 2)[slots].float() @ q[token].float().T
        summed = logits.relu() @ (w[token].float() * q_scale[token, :, 0].float())
        scores[token, 0, :seen] = summed * k_scale.flatten()[slots].float()
    return scores


def quant_reference(
    q: torch.Tensor,
    q_scale: torch.Tensor,
    k_cache: torch.Tensor,
    k_scale: torch.Tensor,
    w: torch.Tensor,
    block_table: torch.Tensor,
    kv_len: torch.Tensor,
    topk: int = 2048,
) -> torch.Tensor:
    return ranked(paged_scores(q, q_scale, k_cache, k_scale, w, block_table, kv_len), topk)


def quant_arguments(
    lengths: Sequence[int] = (333, 15, 1), heads: int = 5, width: int = 44, page_size: int = 24, topk: int = 37
) -> Arguments:
    """Two tokens for each sequence."""
    table, keys = paged_rows(lengths, page_size, width)
    q, q_scale = formulas.quantise_int8(torch.randn(2 * len(lengths), heads, width))
    k_cache, k_scale = formulas.quantise_int8(keys[:, :, None])
    w = inputs.normal(len(q), heads, dtype=torch.float16)
    return q, q_scale.half(), k_cache, k_scale.half(), w, table, inputs.indices(lengths), topk


def quant_workload() -> Workload:
    batch, length = 4, 32768

    def baseline(*given: Any) -> torch.Tensor:
        """A sequence at a time, which keeps the matmuls in the cache. Every sequence fills its pages."""
        q, q_scale, k_cache, k_scale, w, block_table, _, topk = given
        weights = (w.float() * q_scale[..., 0].float()).view(batch, 2, 1, -1)
        scores = []
        for queries, weight, pages in zip(q.float().split(2), weights, block_table):
            logits = queries.flatten(0, 1) @ gathered(k_cache, pages).flatten(0, 2).float().T
            scores.append(weight @ logits.relu_().view(2, -1, length) * gathered(k_scale, pages).flatten())
        stacked = torch.cat(scores)
        stacked[::2, :, -1] = -torch.inf
        return stacked.topk(topk).indices

    given = quant_arguments([length] * batch, 64, 128, 128, 2048)
    return Workload(
        given, f"{batch} x 2 tokens, 2048 of {length} keys", 2 * batch * 2 * 64 * 128 * length, peer=baseline
    )


def head_scores(q: torch.Tensor, k: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return ((q.transpose(1, 2) @ k.permute(0, 2, 3, 1)).relu() * w).transpose(1, 2)


def reference(q: torch.Tensor, k: torch.Tensor, w: torch.Tensor, topk: int = 8) -> torch.Tensor:
    return ranked(head_scores(q.float(), k.float(), w.float()), topk)


def example() -> Arguments:
    return inputs.normal(2, 19, 3, 44), inputs.normal(2, 71, 3, 44), inputs.normal(2, 3, 19, 1)


def workload() -> Workload:
    batch = 32
    return Workload(
        (inputs.normal(batch, 64, 8, 128), inputs.normal(batch, 64, 8, 128), inputs.gain(batch, 8, 64, 1)),
        f"[{batch}, 64, 8, 128]",
        flops=2 * batch * 8 * 64 * 64 * 128,
        peer=lambda q, k, w: head_scores(q, k, w).topk(8).indices,
    )


def compare_paged(actual: torch.Tensor, expected: torch.Tensor, given: Arguments) -> None:
    assert_as_good(actual, expected, paged_scores(*given[:7]))


def compare_heads(actual: torch.Tensor, expected: torch.Tensor, given: Arguments) -> None:
    assert_as_good(actual, expected, head_scores(*(each.float() for each in given[:3])))


OPERATORS = [
    Operator(
        "deepseek_v32_exp",
        "lightning_indexer_quant",
        lightning_indexer_quant,
        quant_reference,
        quant_arguments,
        quant_workload,
        compare=compare_paged,
        differentiable=False,
    ),
    Operator(
        "experimental/ops_transformer",
        "lightning_indexer",
        lightning_indexer,
        reference,
        example,
        workload,
        compare=compare_heads,
        differentiable=False,
    ),
]
