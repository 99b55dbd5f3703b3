"""What the prologs of DeepSeek V3.2 and V4 share."""

from collections.abc import Callable

import pypto
from pypto import Tensor

from .linear import project
from .quantisation import int8_matmul, quantise_int8
from .tensors import as_heads, fp32


def hadamard_quantise(x: Tensor, hadamard: Tensor) -> tuple[Tensor, Tensor]:
    """The Hadamard matrix spreads an outlier over all channels, so that it does not set the scale alone."""
    return quantise_int8(project(x, hadamard))


def indexer_queries(
    codes: Tensor, scale: Tensor, w_q: Tensor, w_q_scale: Tensor, rotate: Callable[[Tensor], Tensor], hadamard: Tensor
) -> tuple[Tensor, Tensor]:
    """Codes [tokens, heads, width] and scales [tokens, heads, 1]."""
    queries = as_heads(int8_matmul(codes, fp32(scale), w_q, w_q_scale), w_q.shape[1] // hadamard.shape[0])
    return hadamard_quantise(rotate(queries), hadamard)


def head_weights(x: Tensor, w_weights: Tensor, width: int) -> Tensor:
    return pypto.mul(project(x, w_weights), (w_weights.shape[1] * width) ** -0.5)


def write_slots(cache: Tensor, slots: Tensor, rows: Tensor) -> None:
    """`cache` is [pages, page size, 1, width], and `rows` is [tokens, width]."""
    pypto.scatter_update(cache, -2, slots[None], pypto.cast(rows, cache.dtype)[None, :, None])
