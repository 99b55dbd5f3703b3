"""From a layer's projections to what attention reads: the heads' norms, RoPE, and the KV cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pypto
from pypto import SymbolicScalar, Tensor

from .annotations import Batches, Fixed, Heads, Rows
from .flash_attention import varlen_flash_attention
from .kv_cache import store
from .norm import Norm, normed
from .rope import rotate_half, rotate_leading
from .tensors import as_heads, fp32


class HeadConfig(NamedTuple):
    """What is done to each head. With `mean_heads`, so many neighbouring heads of keys and of values become one.

    The first `rotated` channels are rotated.
    """

    q_norm: Norm | None
    k_norm: Norm | None
    v_norm: Norm | None
    has_gate: bool
    mean_heads: int
    rotated: int


def _mean_of_heads(x: Tensor, count: int) -> Tensor:
    if count == 1:
        return x
    return pypto.mean(pypto.reshape(fp32(x), [*x.shape[:2], x.shape[2] // count, count, x.shape[3]]), 3)


@pypto.frontend.jit
def prepare_heads(
    q: Batches,
    k: Batches,
    v: Batches,
    cos: Batches,
    sin: Batches,
    cache: Sequence[Heads],
    end: SymbolicScalar,
    config: HeadConfig,
    q_gain: Fixed = None,
    k_gain: Fixed = None,
) -> Any:
    """Normalises and rotates the projections, and stores keys and values before `end`. Returns queries, and any gates.

    `cache` has the buffers of keys and of values, and then any scales.
    """

    def rotated(x: Tensor) -> Tensor:
        return rotate_leading(x, cos[:, :, None], sin[:, :, None], config.rotated) if config.rotated else x

    width = cache[0].shape[3]
    kv_heads = k.shape[2] // width
    keys = rotated(normed(as_heads(k, kv_heads), config.k_norm, k_gain))
    values = normed(as_heads(v, kv_heads), config.v_norm, None)
    for buffer, scales, new in zip(cache, cache[2:] or (None, None), (keys, values)):
        store(buffer, scales, _mean_of_heads(new, config.mean_heads), end)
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
