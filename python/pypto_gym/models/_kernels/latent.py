"""DeepSeek's attention, whose cache holds one latent and one rotary key for all heads.

`spread` is [head, channel, latent]: it makes a head's key, and then its value, of a latent.
"""

from typing import Any

import pypto
from pypto import DT_FP32, Tensor

from ..._tiles.annotations import Batches, Fixed, Rows
from ..._tiles.dense_attention import Heads
from ..._tiles.numbers import rms, wide
from ..._tiles.rotary import rotate_pair
from .attention import Mask, append, decode_head


@pypto.frontend.jit
def prepare_latents(
    q: Batches, kv: Batches, cos: Batches, sin: Batches, latents: Heads, ropes: Heads, gain: Fixed, eps: float
) -> Any:
    """Stores the new tokens, and returns the queries with their last channels rotated."""

    def rotated(x: Tensor) -> Tensor:
        return rotate_pair(x, cos[:, :, None], sin[:, :, None])

    rank, plain = latents.shape[3], q.shape[3] - ropes.shape[3]
    append(latents, rms(kv[:, :, None, :rank], gain, eps))
    append(ropes, rotated(kv[:, :, None, rank:]))
    return pypto.cast(pypto.concat([wide(q[..., :plain]), rotated(q[..., plain:])], -1), q.dtype)


@pypto.frontend.jit
def spread_latents(latents: Heads, ropes: Heads, spread: Fixed, plain: int) -> Any:
    """Each head's keys and values. For many queries that costs less than attending to the latents."""
    batch, _, length, _ = latents.shape
    heads, width, _ = spread.shape
    keys = pypto.tensor([batch, heads, length, plain + ropes.shape[3]], latents.dtype)
    values = pypto.tensor([batch, heads, length, width - plain], latents.dtype)
    for sequence in pypto.loop(batch):
        for head in pypto.loop(heads):
            both = pypto.matmul(latents[sequence, 0], spread[head].T, DT_FP32)
            keys[sequence, head, :, :plain], keys[sequence, head, :, plain:] = both[:, :plain], ropes[sequence, 0]
            values[sequence, head] = both[:, plain:]
    return keys, values


@pypto.frontend.jit
def attend_to_latents(q: Rows, latents: Heads, ropes: Heads, spread: Fixed, scale: float, mask: Mask = None) -> Any:
    """For one token, `spread` is applied to its queries and its results, and not to the whole cache."""
    batch, _, heads, width = q.shape
    plain = width - ropes.shape[3]
    queries = pypto.permute(wide(q[:, 0]) * scale, [1, 0, 2])
    absorbed = queries[..., :plain] @ spread[:, :plain]
    mixed = pypto.tensor([heads, batch, latents.shape[3]], DT_FP32)
    for sequence in pypto.loop(batch):
        own = latents[sequence, 0]
        pairs = [(absorbed[:, sequence], own), (queries[:, sequence, plain:], ropes[sequence, 0])]
        mixed[:, sequence] = decode_head(pairs, own, None if mask is None else mask[sequence, 0])
    return pypto.cast(pypto.permute(mixed @ spread[:, plain:].mT, [1, 0, 2]), q.dtype)
