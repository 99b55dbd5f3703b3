"""One new token of each sequence attends to a paged cache. The two operators differ only in the cache's layout."""

from collections.abc import Sequence
from typing import Any

import torch

import pypto

from ..._kernels.flash_decoding import paged_flash_decode
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, INDICES, match, require_groups, require_shape
from .._attention_arguments import scale_for
from .._plain import inputs
from .._results import new_result
from . import _plain_cache as plain


def _launch(arguments: Arguments, head_major: bool) -> torch.Tensor:
    q, k_cache, v_cache, block_table, kv_len, scale = arguments
    layout = "pages Nk P D" if head_major else "pages P Nk D"
    size = match(
        q=(q, "B N D", FLOATS),
        k_cache=(k_cache, layout, FLOATS),
        v_cache=(v_cache, layout, FLOATS),
        block_table=(block_table, "B max_pages", INDICES),
        kv_len=(kv_len, "B", INDICES),
    )
    require_groups(size["N"], size["Nk"])
    require_shape(size["P"] > 0, "a page must have at least one position")
    k, v = (cache if head_major else cache.transpose(1, 2) for cache in (k_cache, v_cache))
    o = new_result(q, q.shape)
    paged_flash_decode(q, k, v, block_table, kv_len, scale_for(size["D"], scale), o)
    return o


@pypto.custom_op("pypto_gym::attention")
def attention(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    kv_len: torch.Tensor,
    scale: float | None = None,
) -> torch.Tensor:
    """`softmax(scale * q @ kᵀ) @ v` for one query of each sequence, over its first `kv_len` cached positions.

    Args:
        q: float [B, N, D].
        k_cache, v_cache: float [pages, P, Nk, D]. Each head serves `N / Nk` neighbouring heads of `q`.
        block_table: int [B, max_pages]. Position `j` is in page `block_table[b, j // P]`.
        kv_len: int [B]. It counts the new token. No slot or entry of the table past it is read.
        scale: By default `D ** -0.5`.

    Returns:
        o: like `q`. Zeros where `kv_len` is 0.
    """
    return _launch((q, k_cache, v_cache, block_table, kv_len, scale), head_major=False)


@pypto.custom_op("pypto_gym::incre_flash_attention")
def incre_flash_attention(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    kv_len: torch.Tensor,
    scale: float | None = None,
) -> torch.Tensor:
    """`attention`, on caches whose pages hold one head after another.

    Args:
        q: float [B, N, D].
        k_cache, v_cache: float [pages, Nk, P, D].
        block_table: int [B, max_pages].
        kv_len: int [B].
        scale: By default `D ** -0.5`.

    Returns:
        o: like `q`.
    """
    return _launch((q, k_cache, v_cache, block_table, kv_len, scale), head_major=True)


def reference(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    kv_len: torch.Tensor,
    scale: float | None = None,
) -> torch.Tensor:
    k, v = (plain.gathered(cache, block_table, kv_len) for cache in (k_cache, v_cache))
    return plain.attend(q[:, :, None], k, v, kv_len, scale)[:, :, 0]


def head_major_reference(
    q: torch.Tensor, k_cache: torch.Tensor, v_cache: torch.Tensor, *others: Any, **options: Any
) -> torch.Tensor:
    return reference(q, k_cache.transpose(1, 2), v_cache.transpose(1, 2), *others, **options)


def arguments(lengths: Sequence[int], heads: int = 6, kv_heads: int = 2, width: int = 20) -> Arguments:
    k, v, block_table, kv_len = plain.random_caches(lengths, 128, kv_heads, width)
    return inputs.normal(len(lengths), heads, width), k.bfloat16(), v.bfloat16(), block_table, kv_len


def head_major(token_major: Arguments) -> Arguments:
    q, k, v, *tables = token_major
    return q, k.transpose(1, 2).contiguous(), v.transpose(1, 2).contiguous(), *tables


def example() -> Arguments:
    return arguments([1100, 1, 0, 128, 203])


def head_major_example() -> Arguments:
    return head_major(example())


def workload() -> Workload:
    batch, length, heads, width = 8, 16384, 12, 128
    return Workload(
        arguments([length] * batch, heads, 1, width),
        f"{batch} x {length} keys, {heads}/1 heads of {width}",
        4 * batch * length * heads * width,
        peer=lambda q, k, v, *_: plain.fused(q, plain.in_order(k, batch), plain.in_order(v, batch)),
    )


def head_major_workload() -> Workload:
    batch, length, heads, kv_heads, width = 4, 4096, 32, 8, 128
    return Workload(
        head_major(arguments([length] * batch, heads, kv_heads, width)),
        f"{batch} x {length} keys, {heads}/{kv_heads} heads of {width}",
        4 * batch * length * heads * width,
        peer=lambda q, k, v, *_: plain.fused(q, plain.heads_in_order(k, batch), plain.heads_in_order(v, batch)),
    )


OPERATORS = [
    Operator("glm_v4_5", "attention", attention, reference, example, workload),
    Operator(
        "experimental/attention",
        "incre_flash_attention",
        incre_flash_attention,
        head_major_reference,
        head_major_example,
        head_major_workload,
    ),
]
