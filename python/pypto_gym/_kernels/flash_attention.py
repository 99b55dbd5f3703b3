"""FlashAttention, forward and backward: attention over keys that lie in order, holding one tile of scores at a time.

Dao et al., "FlashAttention" (2022). The forward pass has the loop order of Dao, "FlashAttention-2" (2023).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pypto
from pypto import DT_BOOL, Tensor

from .annotations import Heads, Mask, Rows
from .checks import check_lengths, check_prefix_sums
from .patterns import Causal, Masked, Pattern, is_seen
from .softmax import NEG_INF, OnlineSoftmax, reciprocal_or_zero
from .tensors import fp32, materialise


def tile_at(start: Any, size: int, end: Any) -> slice:
    return slice(start, start + pypto.min(size, end - start))


def _attend(q: Tensor, k: Tensor, v: Tensor, rows: slice, scale: float, pattern: Pattern) -> tuple[Tensor, ...]:
    """For some rows of the heads that share these keys: the results, `row_max` and `row_sum`."""
    queries = fp32(q[..., rows, :]) * scale
    softmax = OnlineSoftmax(queries.shape[:-1], v.shape[-1])
    limit = pattern.key_limit(rows, k.shape[0])
    for column in pypto.loop(0, limit, pattern.tile_columns):
        columns = tile_at(column, pattern.tile_columns, limit)
        if pattern.sees(rows, columns):
            weights, rescale = softmax.add_scores(pattern.modify_scores(queries @ k[columns].T, rows, columns))
            softmax.add_values(pattern.dropout(weights, rows, columns), rescale, v[columns])
    return softmax.result(), *softmax.statistics()


def _store(outputs: Sequence[Tensor | None], at: tuple[Any, ...], values: Sequence[Any]) -> None:
    for output, value in zip(outputs, values):
        if output is not None:
            output[at] = value


class KeyValueGradients:
    """Sums the gradients of one head of keys and values, over the queries that read it.

    The sums are kept transposed, so that no tile of scores has to be.
    """

    def __init__(self, k: Tensor, v: Tensor, scale: float) -> None:
        self.k, self.v, self.scale = k, v, scale
        self.dk_t, self.dv_t = pypto.zeros(k.shape[1], k.shape[0]), pypto.zeros(v.shape[1], v.shape[0])

    def add_rows(self, saved: Sequence[Tensor], rows: slice, pattern: Pattern) -> Tensor:
        """Adds the share of some rows, and returns their `dq`. `saved` is a head's `q`, `do` and forward results."""
        q, do, o, row_max, row_sum = (each[rows] for each in saved)
        queries = fp32(q) * self.scale
        # Dividing here spares each weight its division.
        grad_out = fp32(do) * reciprocal_or_zero(row_sum)
        delta = pypto.sum(grad_out * fp32(o), -1, keepdim=True)
        shift = pypto.where(row_max == NEG_INF, 0.0, row_max)
        queries_t, grad_out_t = materialise(queries.T), materialise(grad_out.T)
        dq = pypto.zeros(*queries.shape)
        limit = pattern.key_limit(rows, self.k.shape[0])
        for column in pypto.loop(0, limit, pattern.tile_columns):
            columns = tile_at(column, pattern.tile_columns, limit)
            if pattern.sees(rows, columns):
                keys, values = self.k[columns], self.v[columns]
                weights = pypto.exp(pattern.modify_scores(queries @ keys.T, rows, columns) - shift)
                self.dv_t[:, columns] += grad_out_t @ pattern.dropout(weights, rows, columns)
                dscores = weights * (pattern.dropout(grad_out @ values.T, rows, columns) - delta)
                self.dk_t[:, columns] += queries_t @ dscores
                dq += dscores @ keys
        return dq * self.scale


def _length_of(padded: Tensor, lengths: Tensor | None, sequence: Any) -> Any:
    return padded.shape[2] if lengths is None else lengths[sequence]


@dataclass
class PaddedBatch:
    """Sequences whose tensors are `Heads`. Each has the whole length, unless `q_len` or `kv_len` gives it less.

    `pattern_of` takes a sequence and a head.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    scale: float
    pattern_of: Callable[[Any, Any], Pattern]
    q_len: Tensor | None = None
    kv_len: Tensor | None = None

    def __post_init__(self) -> None:
        self.group = self.q.shape[1] // self.k.shape[1]
        for lengths, padded in ((self.q_len, self.q), (self.kv_len, self.k)):
            if lengths is not None:
                check_lengths(lengths, padded.shape[2])

    def forward(self, o: Tensor, row_max: Tensor | None, row_sum: Tensor | None) -> None:
        outputs = o, row_max, row_sum
        for sequence in pypto.loop(self.q.shape[0]):
            queries, keys = _length_of(self.q, self.q_len, sequence), _length_of(self.k, self.kv_len, sequence)
            for head in pypto.loop(self.q.shape[1]):
                k, v = (each[sequence, head // self.group, :keys] for each in (self.k, self.v))
                pattern = self.pattern_of(sequence, head)
                for row in pypto.loop(0, queries, pattern.tile_rows):
                    rows = tile_at(row, pattern.tile_rows, queries)
                    results = _attend(self.q[sequence, head], k, v, rows, self.scale, pattern)
                    _store(outputs, (sequence, head, rows), results)
                if self.q_len is not None:
                    _store(outputs, (sequence, head, slice(queries, None)), (0.0, NEG_INF, 0.0))

    def backward(
        self, do: Tensor, o: Tensor, row_max: Tensor, row_sum: Tensor, dq: Tensor, dk: Tensor, dv: Tensor
    ) -> None:
        for sequence in pypto.loop(self.q.shape[0]):
            queries, keys = _length_of(self.q, self.q_len, sequence), _length_of(self.k, self.kv_len, sequence)
            for kv_head in pypto.loop(self.k.shape[1]):
                own = sequence, kv_head, slice(None, keys)
                sums = KeyValueGradients(self.k[own], self.v[own], self.scale)
                for member in pypto.loop(self.group):
                    head = kv_head * self.group + member
                    pattern = self.pattern_of(sequence, head)
                    for row in pypto.loop(0, queries, pattern.tile_rows):
                        rows = tile_at(row, pattern.tile_rows, queries)
                        saved = [each[sequence, head] for each in (self.q, do, o, row_max, row_sum)]
                        dq[sequence, head, rows] = sums.add_rows(saved, rows, pattern)
                    if self.q_len is not None:
                        dq[sequence, head, queries:] = 0.0
                dk[own], dv[own] = sums.dk_t.T, sums.dv_t.T
                if self.kv_len is not None:
                    dk[sequence, kv_head, keys:], dv[sequence, kv_head, keys:] = 0.0, 0.0


def prompts(
    q: Tensor, k: Tensor, v: Tensor, scale: Any, causal: bool, q_len: Tensor | None, kv_len: Tensor | None
) -> PaddedBatch:
    """A sequence's queries are its last tokens."""

    def pattern_of(sequence: Any, _head: Any) -> Pattern:
        return Causal(_length_of(k, kv_len, sequence) - _length_of(q, q_len, sequence)) if causal else Pattern()

    return PaddedBatch(q, k, v, scale, pattern_of, q_len, kv_len)


@pypto.frontend.jit
def flash_attention(
    q: Heads,
    k: Heads,
    v: Heads,
    o: Heads,
    scale: float,
    causal: bool,
    q_len: Rows = None,
    kv_len: Rows = None,
    row_max: Heads = None,
    row_sum: Heads = None,
) -> None:
    """Prefill of a padded batch."""
    prompts(q, k, v, scale, causal, q_len, kv_len).forward(o, row_max, row_sum)


@pypto.frontend.jit
def masked_flash_attention(q: Heads, k: Heads, v: Heads, o: Heads, scale: float, mask: Mask) -> None:
    """Prefill under a mask of transformers."""
    sees_any = None if mask.dtype == DT_BOOL else pypto.any(is_seen(mask), -1)

    def pattern_of(sequence: Any, _head: Any) -> Pattern:
        return Masked(mask[sequence], None if sees_any is None else sees_any[sequence])

    PaddedBatch(q, k, v, scale, pattern_of).forward(o, None, None)


@pypto.frontend.jit
def varlen_flash_attention(
    q: Rows,
    k: Rows,
    v: Rows,
    cu_q: Rows,
    cu_k: Rows,
    o: Rows,
    scale: float,
    causal: bool,
    row_max: Rows = None,
    row_sum: Rows = None,
) -> None:
    """Prefill of packed sequences. The tensors are [token, head, channel], and `cu_q` and `cu_k` are prefix sums."""
    check_prefix_sums(cu_q, q.shape[0])
    check_prefix_sums(cu_k, k.shape[0])
    group = q.shape[1] // k.shape[1]
    for sequence in pypto.loop(cu_q.shape[0] - 1):
        end, keys = cu_q[sequence + 1], slice(cu_k[sequence], cu_k[sequence + 1])
        pattern = Causal(keys.stop - keys.start - end) if causal else Pattern()
        # The heads of a group are one matmul, which packs their keys once.
        tile_rows = pattern.tile_rows if group == 1 else max(128 // group, 1)
        for head in pypto.loop(k.shape[1]):
            heads = slice(head * group, (head + 1) * group)
            queries = pypto.transpose(q[:, heads], 0, 1)
            for row in pypto.loop(cu_q[sequence], end, tile_rows):
                rows = tile_at(row, tile_rows, end)
                results = _attend(queries, k[keys, head], v[keys, head], rows, scale, pattern)
                _store((o, row_max, row_sum), (rows, heads), [pypto.transpose(each, 0, 1) for each in results])
