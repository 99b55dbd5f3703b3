"""Attention over keys that lie in order, forward and backward. Neither holds more than a tile of scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pypto
from pypto import DYNAMIC, STATIC, Tensor

from .checks import check_lengths
from .memory import stored
from .numbers import wide
from .streaming import HIDDEN, RunningSoftmax

Heads: Any = Tensor([DYNAMIC, STATIC, DYNAMIC, ...])
"""[batch, head, position, channel]"""


class Pattern:
    """What one head's queries make of the keys. Here each sees them all, and subclasses change that.

    `rows` and `columns` are the slices of queries and of keys that a tile of scores spans.
    """

    tile_rows, tile_columns = 192, 256

    def reach(self, rows: slice, keys: Any) -> Any:
        """No key from here on is seen."""
        return keys

    def sees(self, rows: slice, columns: slice) -> Any:
        """If not, the tile is skipped."""
        return True

    def adjust(self, scores: Tensor, rows: slice, columns: slice) -> Tensor:
        """Adds a bias, or hides scores."""
        return scores

    def drop(self, weights: Tensor, rows: slice, columns: slice) -> Tensor:
        """Scales the weights after the softmax."""
        return weights


@dataclass
class Causal(Pattern):
    """Query `i` sees the keys up to `i + lead`."""

    lead: Any
    # Half of each tile on the diagonal is wasted, so they are lower.
    tile_rows = 96

    def reach(self, rows: slice, keys: Any) -> Any:
        return pypto.min(rows.stop + self.lead, keys)

    def adjust(self, scores: Tensor, rows: slice, columns: slice) -> Tensor:
        last_seen = pypto.arange(scores.shape[0])[:, None] + (rows.start + self.lead - columns.start)
        return pypto.where(pypto.arange(scores.shape[1]) <= last_seen, scores, HIDDEN)


def window(start: Any, size: int, end: Any) -> slice:
    return slice(start, start + pypto.min(size, end - start))


def attend(
    q: Tensor, k: Tensor, v: Tensor, rows: slice, scale: float, pattern: Pattern
) -> tuple[Tensor, Tensor, Tensor]:
    """For some rows of one head: the results, the largest scores, and the sums of `exp(score - largest)`."""
    queries = wide(q[rows]) * scale
    softmax = RunningSoftmax(queries.shape[:1], v.shape[-1])
    reach = pattern.reach(rows, k.shape[0])
    for column in pypto.loop(0, reach, pattern.tile_columns):
        columns = window(column, pattern.tile_columns, reach)
        if pattern.sees(rows, columns):
            weights, fade = softmax.weigh(pattern.adjust(queries @ k[columns].T, rows, columns))
            softmax.mixed[0:] = softmax.mixed * fade + pattern.drop(weights, rows, columns) @ v[columns]
    return softmax.result(), pypto.where(softmax.total == 0, HIDDEN, softmax.peak), softmax.total


class Backward:
    """Sums the gradients of one head of keys and values, over the queries that read it.

    The sums are kept transposed, so that no tile of scores has to be.
    """

    def __init__(self, k: Tensor, v: Tensor, scale: float) -> None:
        self.k, self.v, self.scale = k, v, scale
        self.dk_t, self.dv_t = pypto.zeros(k.shape[1], k.shape[0]), pypto.zeros(v.shape[1], v.shape[0])

    def pull(self, saved: Sequence[Tensor], rows: slice, pattern: Pattern) -> Tensor:
        """Adds the share of some rows, and returns their `dq`. `saved` is a head's `q`, `do` and forward results."""
        q, do, o, peak, total = (each[rows] for each in saved)
        queries = wide(q) * self.scale
        # Dividing here spares each weight its division.
        pulls = wide(do) * pypto.where(total == 0, 0.0, 1.0 / total)
        delta = pypto.sum(pulls * wide(o), -1, keepdim=True)
        shift = pypto.where(peak == HIDDEN, 0.0, peak)
        queries_t, pulls_t = stored(queries.T), stored(pulls.T)
        dq = pypto.zeros(*queries.shape)
        reach = pattern.reach(rows, self.k.shape[0])
        for column in pypto.loop(0, reach, pattern.tile_columns):
            columns = window(column, pattern.tile_columns, reach)
            if pattern.sees(rows, columns):
                keys, values = self.k[columns], self.v[columns]
                weights = pypto.exp(pattern.adjust(queries @ keys.T, rows, columns) - shift)
                self.dv_t[:, columns] += pulls_t @ pattern.drop(weights, rows, columns)
                dscores = weights * (pattern.drop(pulls @ values.T, rows, columns) - delta)
                self.dk_t[:, columns] += queries_t @ dscores
                dq += dscores @ keys
        return dq * self.scale


class PaddedBatch:
    """Sequences whose tensors are `Heads`. Each has the whole length, unless `q_len` or `kv_len` gives it less.

    `pattern_of` takes a sequence and a head.
    """

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        scale: float,
        pattern_of: Callable[[Any, Any], Pattern],
        q_len: Tensor | None = None,
        kv_len: Tensor | None = None,
    ) -> None:
        self.q, self.k, self.v, self.scale, self.pattern_of = q, k, v, scale, pattern_of
        self.q_len, self.kv_len = q_len, kv_len
        self.group = q.shape[1] // k.shape[1]
        for lengths, padded in ((q_len, q), (kv_len, k)):
            if lengths is not None:
                check_lengths(lengths, padded.shape[2])

    def forward(self, o: Tensor, peak: Tensor, total: Tensor) -> None:
        for sequence in pypto.loop(self.q.shape[0]):
            queries, keys = length_of(self.q, self.q_len, sequence), length_of(self.k, self.kv_len, sequence)
            for head in pypto.loop(self.q.shape[1]):
                k, v = (each[sequence, head // self.group, :keys] for each in (self.k, self.v))
                pattern = self.pattern_of(sequence, head)
                for row in pypto.loop(0, queries, pattern.tile_rows):
                    rows = window(row, pattern.tile_rows, queries)
                    at = sequence, head, rows
                    o[at], peak[at], total[at] = attend(self.q[sequence, head], k, v, rows, self.scale, pattern)
                if self.q_len is not None:
                    padding = sequence, head, slice(queries, None)
                    o[padding], peak[padding], total[padding] = 0.0, HIDDEN, 0.0

    def backward(self, do: Tensor, o: Tensor, peak: Tensor, total: Tensor, dq: Tensor, dk: Tensor, dv: Tensor) -> None:
        for sequence in pypto.loop(self.q.shape[0]):
            queries, keys = length_of(self.q, self.q_len, sequence), length_of(self.k, self.kv_len, sequence)
            for shared in pypto.loop(self.k.shape[1]):
                sums = Backward(self.k[sequence, shared, :keys], self.v[sequence, shared, :keys], self.scale)
                for member in pypto.loop(self.group):
                    head = shared * self.group + member
                    pattern = self.pattern_of(sequence, head)
                    for row in pypto.loop(0, queries, pattern.tile_rows):
                        rows = window(row, pattern.tile_rows, queries)
                        saved = [each[sequence, head] for each in (self.q, do, o, peak, total)]
                        dq[sequence, head, rows] = sums.pull(saved, rows, pattern)
                    if self.q_len is not None:
                        dq[sequence, head, queries:] = 0.0
                dk[sequence, shared, :keys], dv[sequence, shared, :keys] = sums.dk_t.T, sums.dv_t.T
                if self.kv_len is not None:
                    dk[sequence, shared, keys:], dv[sequence, shared, keys:] = 0.0, 0.0


def length_of(padded: Tensor, lengths: Tensor | None, sequence: Any) -> Any:
    return padded.shape[2] if lengths is None else lengths[sequence]
