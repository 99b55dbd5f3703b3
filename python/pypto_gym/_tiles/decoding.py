"""Attention of a few queries to a long cache.

The heads that share keys are the rows of one product, so the cache is read once. The keys are cut into parts, which
threads take separately, so that even one head of one sequence keeps them all busy.
"""

import math
from collections.abc import Callable
from typing import Any

import pypto
from pypto import DT_FP32, Tensor

from .streaming import HIDDEN, LOWEST

PART = 512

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
    """The size of a part that cuts no page."""
    return math.ceil(PART / page_size) * page_size


def decode(
    queries: Tensor,
    score: Reader,
    values: Reader,
    length: Any,
    page_size: int,
    part_size: int,
    seen: Tensor | None = None,
    rounding: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """The results, in FP32, for `queries` of [head, row, channel]. A row that sees no key gets zeros.

    Args:
        score: Gives the scores of a run of keys, as [head, row, position].
        seen: [row, 1]. How many keys each row sees, if that is not always `length`.
        rounding: Changes a part's weights after they are summed, and before they meet the values.
    """
    heads, rows, width = queries.shape
    run, parts = math.gcd(page_size, part_size), (length + part_size - 1) // part_size
    peaks, totals, mixes = (pypto.tensor([parts, heads, rows, last], DT_FP32) for last in (1, 1, width))
    for part in pypto.loop(parts):
        first = part * part_size
        count = pypto.min(part_size, length - first)
        scores = pypto.tensor([heads, rows, count], DT_FP32)
        for at in pypto.loop(0, count, run):
            scores[:, :, at:] = score(first + at, pypto.min(run, count - at))
        visible = scores if seen is None else pypto.where(pypto.arange(count) < seen - first, scores, HIDDEN)
        peak = pypto.maximum(pypto.amax(visible, -1, keepdim=True), LOWEST)
        weights = pypto.exp(visible - peak)
        peaks[part], totals[part] = peak, pypto.sum(weights, -1, keepdim=True)
        if rounding:
            weights = rounding(weights)
        mixed = pypto.zeros(heads, rows, width)
        for at in pypto.loop(0, count, run):
            filled = pypto.min(run, count - at)
            mixed += weights[:, :, at : at + filled] @ values(first + at, filled)
        mixes[part] = mixed
    shares = pypto.exp(peaks - pypto.amax(peaks, 0))
    total = pypto.sum(totals * shares, 0)
    return pypto.sum(mixes * shares, 0) * pypto.where(total == 0, 0.0, 1.0 / total)


def products(queries: Tensor, keys: Reader) -> Reader:
    return lambda position, count: queries @ keys(position, count).mT
