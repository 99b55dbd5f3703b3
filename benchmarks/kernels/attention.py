"""Launches the attention kernels that `patch` and the operators run, with the arguments that the suites have."""

from typing import Any

from pypto_gym._kernels.flash_attention import flash_attention, varlen_flash_attention
from pypto_gym._kernels.flash_decoding import paged_flash_decode


def causal_attention(q: Any, k: Any, v: Any, y: Any) -> None:
    """Each tensor is [heads, length, width]."""
    flash_attention(q[None], k[None], v[None], y[None], q.shape[-1] ** -0.5, True)


def ragged_attention(q: Any, k: Any, v: Any, starts: Any, y: Any) -> None:
    """Causal. Each tensor is [tokens, heads, width], and `starts` holds the prefix sums of the sequences' lengths."""
    varlen_flash_attention(q, k, v, starts, starts, y, q.shape[-1] ** -0.5, True)


def paged_decode(q: Any, k: Any, v: Any, pages: Any, lengths: Any, y: Any) -> None:
    """`q` and `y` are [batch, heads, width], and the caches `k` and `v` are [page, position, heads, width]."""
    paged_flash_decode(q, k.swapaxes(1, 2), v.swapaxes(1, 2), pages, lengths, q.shape[-1] ** -0.5, y)
