"""Softmax attention. Caches are [batch, head, position, channel], and the new tokens are their last positions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pypto
from pypto import DT_BOOL, Tensor

from ..._tiles.annotations import Batches, Fixed, Rows
from ..._tiles.checks import check_prefix_sums
from ..._tiles.decoding import PART, decode
from ..._tiles.dense_attention import Causal, Heads, Pattern, attend, window
from ..._tiles.numbers import wide
from ..._tiles.streaming import HIDDEN
from .dense import normed

Mask: Any = Tensor([pypto.DYNAMIC] * 3)
"""[batch, query, key]. True where a key is seen, or floats to add to the scores."""

# transformers hides a key by adding its dtype's lowest number. This is fp16's.
HIDING = -65504.0


class Norm(NamedTuple):
    eps: float
    offset: float


class HeadStyle(NamedTuple):
    """What is done to each head. With `mean_heads`, so many neighbouring heads of keys and of values become one."""

    q_norm: Norm | None
    k_norm: Norm | None
    v_norm: Norm | None
    has_gate: bool
    mean_heads: int


def split_heads(x: Tensor, width: int) -> Tensor:
    return pypto.reshape(x, [*x.shape[:-1], x.shape[-1] // width, width])


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """`x` is [..., head, channel]. Channels past those of `cos` stay as they are."""
    width = cos.shape[-1]
    first, second = slice(0, width // 2), slice(width // 2, width)
    a, b, cos, sin = wide(x[..., first]), wide(x[..., second]), wide(cos[..., None, :]), wide(sin[..., None, :])
    # A table usually has the same angles in both halves, but a module of the user's own need not make one that does.
    turned = pypto.concat([a * cos[..., first] - b * sin[..., first], b * cos[..., second] + a * sin[..., second]], -1)
    return turned if width == x.shape[-1] else pypto.concat([turned, wide(x[..., width:])], -1)


def append(cache: Tensor, x: Tensor, mean_heads: int = 1) -> None:
    """`x` is [batch, token, head, channel]."""
    if mean_heads > 1:
        x = pypto.mean(pypto.reshape(wide(x), [*x.shape[:2], cache.shape[1], mean_heads, x.shape[3]]), 3)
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
    style: HeadStyle,
    q_gain: Fixed = None,
    k_gain: Fixed = None,
) -> Any:
    """Normalises and rotates the projections, and stores keys and values. Returns the queries, and any gates."""

    def heads(x: Tensor, norm: Norm | None, gain: Tensor | None) -> Tensor:
        return x if norm is None else normed(x, gain, norm.offset, norm.eps)

    width = keys.shape[3]
    append(keys, rotated(heads(split_heads(k, width), style.k_norm, k_gain), cos, sin), style.mean_heads)
    append(values, heads(split_heads(v, width), style.v_norm, None), style.mean_heads)
    both = split_heads(q, 2 * width if style.has_gate else width)
    queries = pypto.cast(rotated(heads(both[..., :width], style.q_norm, q_gain), cos, sin), q.dtype)
    return queries, both[..., width:] if style.has_gate else None


def is_seen(mask: Tensor) -> Tensor:
    return mask if mask.dtype == DT_BOOL else wide(mask) > HIDING


def masked(scores: Tensor, mask: Tensor) -> Tensor:
    """A row that floats hide wholly still attends, as in PyTorch, where rounding leaves all its scores equal."""
    if mask.dtype == DT_BOOL:
        return pypto.where(mask, scores, HIDDEN)
    biased = scores + wide(mask)
    return pypto.where(is_seen(mask), biased, wide(pypto.cast(biased, mask.dtype)))


@dataclass
class Masked(Pattern):
    """For a mask of floats, `sees_any` says which rows have a key left. The others need every tile."""

    mask: Tensor
    sees_any: Tensor | None
    tile_rows = Causal.tile_rows

    def sees(self, rows: slice, columns: slice) -> Any:
        is_needed = pypto.any(is_seen(self.mask[rows, columns]))
        return is_needed if self.sees_any is None else pypto.logical_or(is_needed, ~pypto.all(self.sees_any[rows]))

    def adjust(self, scores: Tensor, rows: slice, columns: slice) -> Tensor:
        return masked(scores, self.mask[rows, columns])


@pypto.frontend.jit
def attend_many(q: Batches, keys: Heads, values: Heads, scale: float, causal: bool, mask: Mask = None) -> Any:
    """`q` and the result are [batch, token, head, channel]. A mask takes the place of `causal`."""
    batch, tokens, heads, _ = q.shape
    out = pypto.tensor([batch, tokens, heads, values.shape[3]], q.dtype)
    for sequence in pypto.loop(batch):
        if mask is not None:
            sees_any = None if mask.dtype == DT_BOOL else pypto.any(is_seen(mask[sequence]), -1)
            pattern: Pattern = Masked(mask[sequence], sees_any)
        else:
            pattern = Causal(keys.shape[2] - tokens) if causal else Pattern()
        for head in pypto.loop(heads):
            k, v = (cache[sequence, head // (heads // keys.shape[1])] for cache in (keys, values))
            for row in pypto.loop(0, tokens, pattern.tile_rows):
                rows = window(row, pattern.tile_rows, tokens)
                out[sequence, rows, head] = attend(q[sequence, :, head], k, v, rows, scale, pattern)[0]
    return out


def decode_head(pairs: list[tuple[Tensor, Tensor]], values: Tensor, mask: Tensor | None) -> Tensor:
    """One token's heads that share their keys. The scores add up over pairs of queries and keys.

    The first queries are as wide as the values. `mask` is [key].
    """

    def score(first: Any, count: Any) -> Tensor:
        scores, *more = (queries @ keys[first : first + count].T for queries, keys in pairs)
        scores = sum(more, scores)
        return (scores if mask is None else masked(scores, mask[first : first + count]))[None]

    def read(first: Any, count: Any) -> Tensor:
        return values[None, first : first + count]

    return decode(pairs[0][0][None], score, read, values.shape[0], PART, PART)[0]


@pypto.frontend.jit
def attend_one(q: Rows, keys: Heads, values: Heads, scale: float, mask: Mask = None) -> Any:
    """As `attend_many`, for one token."""
    group = q.shape[2] // keys.shape[1]
    out = pypto.tensor(q.shape, q.dtype)
    for sequence in pypto.loop(q.shape[0]):
        for head in pypto.loop(keys.shape[1]):
            served = sequence, 0, slice(head * group, (head + 1) * group)
            pairs = [(wide(q[served]) * scale, keys[sequence, head])]
            out[served] = decode_head(pairs, values[sequence, head], None if mask is None else mask[sequence, 0])
    return out


@pypto.frontend.jit
def attend_within(qkv: Rows, cos: Rows, sin: Rows, starts: Rows, scale: float) -> Any:
    """Each patch of an image sees the others of its run. `qkv` is [patch, 3, head, channel]."""
    patches, _, heads, width = qkv.shape
    check_prefix_sums(starts, patches)
    q, k = (rotated(qkv[:, part], cos, sin) for part in range(2))
    out = pypto.tensor([patches, heads, width], qkv.dtype)
    for run in pypto.loop(starts.shape[0] - 1):
        first, end = starts[run], starts[run + 1]
        for head in pypto.loop(heads):
            own = [each[first:end, head] for each in (q, k, qkv[:, 2])]
            for row in pypto.loop(0, end - first, Pattern.tile_rows):
                rows = window(row, Pattern.tile_rows, end - first)
                out[first + row :, head, :] = attend(own[0], own[1], own[2], rows, scale, Pattern())[0]
    return out
