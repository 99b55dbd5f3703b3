"""Copies sequences out of a paged cache."""

from collections.abc import Sequence
from typing import Any

import torch

import pypto

from ..._kernels.annotations import Batches, Rows
from ..._kernels.checks import check_lengths, check_prefix_sums
from ..._kernels.tensors import prefix_sums
from ..._operator import Arguments, Operator, Workload
from .._arguments import BYTES, FLOATS, FP8, INDICES, INT8, match, require, require_shape
from .._plain import inputs
from .._results import new_result

_STORED = (*FLOATS, *FP8, *INT8, *BYTES)
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


@pypto.frontend.jit
def copy_pages(
    k_cache: Rows, v_cache: Rows, table: Batches, lengths: Rows, summed: bool, k: Rows, v: Rows, offsets: Rows = None
) -> None:
    pages, page_size = k_cache.shape[:2]
    starts = lengths if summed else prefix_sums(lengths)
    check_prefix_sums(starts, k.shape[0])
    for sequence in pypto.loop(table.shape[0]):
        first, length = starts[sequence], starts[sequence + 1] - starts[sequence]
        skipped = 0 if offsets is None else offsets[sequence] // page_size
        pypto.check(skipped >= 0, "an offset is negative")
        check_lengths(length, pypto.max(table.shape[1] - skipped, 0) * page_size)
        for position in pypto.loop(0, length, page_size):
            page = table[sequence, skipped + position // page_size]
            pypto.check(page >= 0 and page < pages, "a page in the block table is out of range")
            filled = pypto.min(length - position, page_size)
            k[first + position :] = k_cache[page, :filled]
            v[first + position :] = v_cache[page, :filled]


def _empty_results(k_cache: torch.Tensor, v_cache: torch.Tensor, tokens: int) -> tuple[torch.Tensor, torch.Tensor]:
    return new_result(k_cache, [tokens, *k_cache.shape[2:]]), new_result(v_cache, [tokens, *v_cache.shape[2:]])


def _as_copied(cache: torch.Tensor, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Integers keep the bits of a NaN on every target, but carry no gradient."""
    if cache.requires_grad and torch.is_grad_enabled():
        return cache, rows
    return cache.view(_BITS[cache.element_size()]), rows.view(_BITS[cache.element_size()])


def _fake(
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    lengths: torch.Tensor,
    seq_offset: torch.Tensor | None = None,
    tokens: int | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    return _empty_results(k_cache, v_cache, torch.library.get_ctx().new_dynamic_size() if tokens is None else tokens)


@pypto.custom_op("pypto_gym::gather_pa_kv_cache", fake=_fake)
def gather_pa_kv_cache(
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    lengths: torch.Tensor,
    seq_offset: torch.Tensor | None = None,
    tokens: int | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Packs the sequences' keys and values, bit for bit.

    Row `j` of sequence `b` comes from page `block_table[b, seq_offset[b] // P + j // P]`, at `j % P`.

    Args:
        k_cache: float, FP8 or 8-bit [pages, P, Nk, Dk].
        v_cache: the same [pages, P, Nv, Dv].
        block_table: int [B, max_pages].
        lengths: int [B], or their prefix sums [B + 1].
        seq_offset: int [B], or None. Only whole pages of it count.
        tokens: T, the sum of the lengths. If it is not given, the host reads it from `lengths`.

    Returns:
        k: [T, Nk, Dk].
        v: [T, Nv, Dv].
    """
    size = match(
        k_cache=(k_cache, "pages P Nk Dk", _STORED),
        v_cache=(v_cache, "pages P Nv Dv", _STORED),
        block_table=(block_table, "B max_pages", INDICES),
        lengths=(lengths, "count", INDICES),
        seq_offset=(seq_offset, "B", INDICES),
    )
    summed = size["count"] == size["B"] + 1
    require_shape(summed or size["count"] == size["B"], "`lengths` must be [B], or prefix sums [B + 1]")
    if tokens is None:
        tokens = int(lengths[-1]) if summed else sum(lengths.tolist())
    room = size["B"] * size["max_pages"] * size["P"]
    require(0 <= tokens <= room, "a length is negative, or past the end of its cache")
    results = _empty_results(k_cache, v_cache, tokens)
    (k_source, k), (v_source, v) = map(_as_copied, (k_cache, v_cache), results)
    copy_pages(k_source, v_source, block_table, lengths, summed, k, v, seq_offset)
    return results


def reference(
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    lengths: torch.Tensor,
    seq_offset: torch.Tensor | None = None,
    tokens: int | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    page_size = k_cache.shape[1]
    counts = (lengths.diff() if len(lengths) > len(block_table) else lengths).long()
    sequence = torch.repeat_interleave(counts, output_size=tokens)
    position = torch.arange(len(sequence)) - (counts.cumsum(0) - counts)[sequence]
    column = position // page_size + (0 if seq_offset is None else seq_offset[sequence] // page_size)
    slots = block_table[sequence, column] * page_size + position % page_size
    return k_cache.flatten(0, 1).index_select(0, slots), v_cache.flatten(0, 1).index_select(0, slots)


def arguments(lengths: Sequence[int], skipped: Sequence[int], page_size: int, *shapes: Any) -> Arguments:
    table, pages = inputs.block_table([sum(both) for both in zip(lengths, skipped)], page_size)
    caches = [inputs.normal(pages, page_size, *shape) for shape in shapes]
    return *caches, table, inputs.prefix_sums(lengths), inputs.indices(skipped)


def example() -> Arguments:
    return arguments([37, 0, 5, 16], [0, 3, 21, 32], 16, (2, 19), (1, 7))


def workload() -> Workload:
    lengths = [4000, 1500, 3333, 77, 2048, 1042]
    given = arguments(lengths, [0] * 6, 128, (1, 512), (1, 64))
    return Workload((*given, sum(lengths)), "12,000 rows of 512 + 64", bytes_moved=4 * 576 * sum(lengths))


OPERATORS = [Operator("experimental/vector", "GatherPaKvCache", gather_pa_kv_cache, reference, example, workload, 0)]
