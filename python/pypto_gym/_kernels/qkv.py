"""From a layer's projections to what attention reads: the heads' norms, RoPE, and the KV cache.

Caches are [batch, head, position, channel], and the new tokens are their last positions.
"""

from typing import Any, NamedTuple

import pypto
from pypto import Tensor

from .annotations import Batches, Fixed, Heads, Rows
from .flash_attention import varlen_flash_attention
from .norm import rms
from .rope import rotate_half, rotate_leading
from .tensors import as_heads, fp32


class Norm(NamedTuple):
    eps: float
    offset: float


class HeadConfig(NamedTuple):
    """What is done to each head. With `mean_heads`, so many neighbouring heads of keys and of values become one."""

    q_norm: Norm | None
    k_norm: Norm | None
    v_norm: Norm | None
    has_gate: bool
    mean_heads: int


def append(cache: Tensor, x: Tensor, mean_heads: int = 1) -> None:
    """`x` is [batch, token, head, channel]."""
    if mean_heads > 1:
        x = pypto.mean(pypto.reshape(fp32(x), [*x.shape[:2], cache.shape[1], mean_heads, x.shape[3]]), 3)
    cache[:, :, cache.shape[2] - x.shape[1] :] = pypto.permute(x, [0, 2, 1, 3])


@pypto.frontend.jit
def prepare_heads(
    q: Batches,
    k: Batches,
    v: Batches,
    cos: Batches,
    sin: Batches,
    keys: Heads,
    values: Heads,
    config: HeadConfig,
    q_gain: Fixed = None,
    k_gain: Fixed = None,
) -> Any:
    """Normalises and rotates the projections, and stores keys and values. Returns the queries, and any gates."""

    def normed(x: Tensor, norm: Norm | None, gain: Tensor | None) -> Tensor:
        return x if norm is None else rms(x, gain, norm.eps, norm.offset)

    def rotated(x: Tensor) -> Tensor:
        return rotate_leading(x, cos[:, :, None], sin[:, :, None], cos.shape[2])

    width = keys.shape[3]
    kv_heads = k.shape[2] // width
    append(keys, rotated(normed(as_heads(k, kv_heads), config.k_norm, k_gain)), config.mean_heads)
    append(values, normed(as_heads(v, kv_heads), config.v_norm, None), config.mean_heads)
    both = as_heads(q, q.shape[2] // (2 * width if config.has_gate else width))
    queries = pypto.cast(rotated(normed(both[..., :width], config.q_norm, q_gain)), q.dtype)
    return queries, both[..., width:] if config.has_gate else None


@pypto.frontend.jit
def vision_attention(qkv: Rows, cos: Rows, sin: Rows, starts: Rows, scale: float) -> Any:
    """With no cache: each patch of an image sees the others of its run. `qkv` is [patch, 3, head, channel]."""
    q, k = (rotate_half(qkv[:, part], cos[:, None], sin[:, None]) for part in range(2))
    out = pypto.tensor(q.shape, qkv.dtype)
    varlen_flash_attention(q, k, qkv[:, 2], starts, starts, out, scale, False)
    return out
