"""Flash-Decoding: attention of a few queries to a long cache.

Dao et al., "Flash-Decoding for long-context inference" (2023). The keys are cut into splits, which threads take
separately, so that even one head of one sequence keeps them all busy. The heads that share keys are the rows of one
matmul, so the cache is read once. Paged caches are those of Kwon et al., "Efficient Memory Management for Large
Language Model Serving with PagedAttention" (2023).
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pypto
from pypto import DT_FP32, SymbolicScalar, Tensor
from pypto._algorithms.patterns import apply_mask
from pypto._algorithms.softmax import NEG_INF, reciprocal_or_zero, soft_capped, unnormalised_softmax, with_sink

from .annotations import Batches, Fixed, Heads, Mask, Rows
from .checks import check_pages, paged_length
from .kv_cache import span_of
from .tensors import fp32, materialise

SPLIT = 512
# For more rows, a matmul first packs the keys, and waits for memory meanwhile.
_STREAMED_ROWS = 8

Reader = Callable[[Any, Any], Tensor]
"""From a position and a count, those keys or values as [head, position, channel]."""


def page_reader(cache: Tensor, block_table: Tensor, sequence: Any) -> Reader:
    """`cache` is [page, head, position, channel]. No read may cross the end of a page."""
    page_size = cache.shape[2]

    def read(position: Any, count: Any) -> Tensor:
        first = position % page_size
        return cache[block_table[sequence, position // page_size], :, first : first + count]

    return read


def whole_pages(page_size: int) -> int:
    """The size of a split that cuts no page."""
    return math.ceil(SPLIT / page_size) * page_size


def dot_scores(queries: Tensor, keys: Reader, cap: float | None = None) -> Reader:
    return lambda position, count: soft_capped(queries @ keys(position, count).mT, cap)


def sinks_of(sinks: Tensor | None, heads: slice) -> Tensor | None:
    """As [head, 1]."""
    return None if sinks is None else fp32(sinks[heads])[:, None]


def decode(
    queries: Tensor,
    score: Reader,
    values: Reader,
    length: Any,
    page_size: int,
    split_size: int,
    seen: Tensor | None = None,
    rounding: Callable[[Tensor], Tensor] | None = None,
    sink: Tensor | None = None,
) -> Tensor:
    """The results, in FP32, for `queries` of [head, row, channel]. A row that sees no key gets zeros.

    Args:
        score: Gives the scores of a run of keys, as [head, row, position].
        seen: [row, 1]. How many keys each row sees, if that is not always `length`.
        rounding: Changes a split's weights after they are summed, and before they multiply the values.
        sink: [row, 1]. The score of a further key, whose value is zero.
    """
    heads, rows, width = queries.shape
    run, splits = math.gcd(page_size, split_size), (length + split_size - 1) // split_size
    row_maxes, row_sums, accs = (pypto.tensor([splits, heads, rows, last], DT_FP32) for last in (1, 1, width))
    for split in pypto.loop(splits):
        first = split * split_size
        count = pypto.min(split_size, length - first)
        scores = pypto.tensor([heads, rows, count], DT_FP32)
        for at in pypto.loop(0, count, run):
            scores[:, :, at:] = score(first + at, pypto.min(run, count - at))
        visible = scores if seen is None else pypto.where(pypto.arange(count) < seen - first, scores, NEG_INF)
        weights, row_max = unnormalised_softmax(visible)
        row_maxes[split], row_sums[split] = row_max, pypto.sum(weights, -1, keepdim=True)
        if rounding:
            weights = rounding(weights)
        acc = pypto.zeros(heads, rows, width)
        for at in pypto.loop(0, count, run):
            filled = pypto.min(run, count - at)
            acc += weights[:, :, at : at + filled] @ values(first + at, filled)
        accs[split] = acc
    return _join_splits(row_maxes, row_sums, accs, sink)


def _join_splits(row_maxes: Tensor, row_sums: Tensor, accs: Tensor, sink: Tensor | None) -> Tensor:
    row_max = pypto.amax(row_maxes, 0)
    rescale = pypto.exp(row_maxes - row_max)
    row_sum = with_sink(pypto.sum(row_sums * rescale, 0), row_max, sink)
    return pypto.sum(accs * rescale, 0) * reciprocal_or_zero(row_sum)


def decode_head(pairs: list[tuple[Tensor, Tensor]], values: Tensor, mask: Tensor | None) -> Tensor:
    """One token's heads that share their keys. The scores add up over pairs of queries and keys.

    The first queries are as wide as the values. `mask` is [key].
    """

    def score(first: Any, count: Any) -> Tensor:
        scores, *more = (queries @ keys[first : first + count].T for queries, keys in pairs)
        scores = sum(more, scores)
        return (scores if mask is None else apply_mask(scores, mask[first : first + count]))[None]

    def read(first: Any, count: Any) -> Tensor:
        return values[None, first : first + count]

    return decode(pairs[0][0][None], score, read, values.shape[0], SPLIT, SPLIT)[0]


def _decode_tokens(
    queries: Tensor, cache: list[Tensor], mask: Tensor | None, cap: float | None, sink: Tensor | None
) -> Tensor:
    """`queries` and the result are [token, head, channel], for heads that share their keys. `mask` is [token, key].

    `cache` has those keys, their values and, if they are integers, the scales of each.
    """
    tokens, group, width = queries.shape
    length, rows, is_scaled = cache[0].shape[0], tokens * group, len(cache) > 2
    # A matmul widens bytes in its registers only if they are too many to store.
    size = 2**17 // width if is_scaled else SPLIT
    splits = (length + size - 1) // size
    queries = materialise(pypto.reshape(queries, [rows, width]))
    row_maxes, row_sums, accs = (pypto.tensor([splits, rows, last], DT_FP32) for last in (1, 1, width))
    for split in pypto.loop(splits):
        own = slice(split * size, split * size + pypto.min(size, length - split * size))
        keys, values, *scales = (each[own] for each in cache)
        scores = soft_capped((queries @ fp32(keys).T) * scales[0].T if is_scaled else queries @ keys.T, cap)
        if mask is not None:
            by_token = pypto.reshape(scores, [tokens, group, scores.shape[1]])
            scores = pypto.reshape(materialise(apply_mask(by_token, mask[:, None, own])), scores.shape)
        weights, row_max = unnormalised_softmax(scores)
        row_maxes[split], row_sums[split] = row_max, pypto.sum(weights, -1, keepdim=True)
        accs[split] = (weights * scales[1].T) @ fp32(values) if is_scaled else weights @ values
    if sink is not None:
        sink = pypto.reshape(pypto.expand_clone(sink[None], [tokens, group, 1]), [rows, 1])
    return pypto.reshape(_join_splits(row_maxes, row_sums, accs, sink), [tokens, group, width])


@pypto.frontend.jit
def flash_decode(
    q: Batches,
    cache: Sequence[Heads],
    start: SymbolicScalar,
    end: SymbolicScalar,
    scale: float,
    mask: Mask = None,
    cap: float | None = None,
    sinks: Fixed = None,
) -> Any:
    """A few tokens' attention to the positions from `start` to `end` of a cache that lies in order.

    `q` and the result are [batch, token, head, channel]. Only the mask hides a token from those before it.
    `cache` has the buffers of keys and of values, and then any scales.
    """
    spans = [span_of(buffer, start, end) for buffer in cache]
    group = q.shape[2] // cache[0].shape[1]
    at_once = max(_STREAMED_ROWS // group, 1)
    out = pypto.tensor(q.shape, q.dtype)
    for sequence in pypto.loop(q.shape[0]):
        for head in pypto.loop(cache[0].shape[1]):
            own, heads = [span[sequence, head] for span in spans], slice(head * group, (head + 1) * group)
            softmax = cap, sinks_of(sinks, heads)
            if mask is None:
                out[sequence, :, heads] = _decode_tokens(fp32(q[sequence, :, heads]) * scale, own, None, *softmax)
            else:
                for first in pypto.loop(0, q.shape[1], at_once):
                    tokens = slice(first, first + pypto.min(at_once, q.shape[1] - first))
                    queries = fp32(q[sequence, tokens, heads]) * scale
                    out[sequence, tokens, heads] = _decode_tokens(queries, own, mask[sequence, tokens], *softmax)
    return out


@pypto.frontend.jit
def paged_flash_decode(q: Rows, k: Rows, v: Rows, block_table: Batches, kv_len: Rows, scale: float, o: Rows) -> None:
    """`q` and `o` are [batch, head, channel]. The caches are [page, head, position, channel], with any strides."""
    pages, kv_heads, page_size, width = k.shape
    check_pages(block_table, kv_len, pages, page_size)
    for sequence in pypto.loop(q.shape[0]):
        queries = pypto.reshape(fp32(q[sequence]) * scale, [kv_heads, -1, width])
        keys, values = (page_reader(cache, block_table, sequence) for cache in (k, v))
        length = paged_length(block_table, kv_len, page_size, sequence)
        out = decode(queries, dot_scores(queries, keys), values, length, page_size, whole_pages(page_size))
        o[sequence] = pypto.reshape(out, q.shape[1:])
