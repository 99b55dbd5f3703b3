"""Attention patterns: which keys each query sees, and what is done to its scores."""

from dataclasses import dataclass
from typing import Any

import pypto
from pypto import DT_BOOL, Tensor

from .softmax import NEG_INF
from .tensors import fp32

# transformers masks a key by adding its dtype's lowest number. This is fp16's.
_MASKING_BIAS = -65504.0


class Pattern:
    """Each query sees every key, and subclasses change that.

    `rows` and `columns` are the slices of queries and of keys that a tile of scores spans.
    """

    tile_rows, tile_columns = 192, 256

    def key_limit(self, rows: slice, keys: Any) -> Any:
        """No key from here on is seen."""
        return keys

    def sees(self, rows: slice, columns: slice) -> Any:
        """If not, the tile is skipped."""
        return True

    def modify_scores(self, scores: Tensor, rows: slice, columns: slice) -> Tensor:
        """Adds a bias, or masks scores."""
        return scores

    def dropout(self, weights: Tensor, rows: slice, columns: slice) -> Tensor:
        """Scales the weights after the softmax."""
        return weights


@dataclass
class Causal(Pattern):
    """Query `i` sees the keys up to `i + offset`."""

    offset: Any

    # Half of each tile on the diagonal is wasted, so they are lower.
    tile_rows = 96

    def key_limit(self, rows: slice, keys: Any) -> Any:
        return pypto.min(rows.stop + self.offset, keys)

    def modify_scores(self, scores: Tensor, rows: slice, columns: slice) -> Tensor:
        last_seen = pypto.arange(scores.shape[-2])[:, None] + (rows.start + self.offset - columns.start)
        return pypto.where(pypto.arange(scores.shape[-1]) <= last_seen, scores, NEG_INF)


def is_seen(mask: Tensor) -> Tensor:
    return mask if mask.dtype == DT_BOOL else fp32(mask) > _MASKING_BIAS


def apply_mask(scores: Tensor, mask: Tensor) -> Tensor:
    """A row that floats mask wholly still attends, as in PyTorch, where rounding leaves all its scores equal."""
    if mask.dtype == DT_BOOL:
        return pypto.where(mask, scores, NEG_INF)
    biased = scores + fp32(mask)
    return pypto.where(is_seen(mask), biased, fp32(pypto.cast(biased, mask.dtype)))


@dataclass
class Masked(Pattern):
    """For a mask of floats, `sees_any` says which rows have a key left. The others need every tile."""

    mask: Tensor
    sees_any: Tensor | None

    tile_rows = Causal.tile_rows

    def sees(self, rows: slice, columns: slice) -> Any:
        is_needed = pypto.any(is_seen(self.mask[rows, columns]))
        return is_needed if self.sees_any is None else pypto.logical_or(is_needed, ~pypto.all(self.sees_any[rows]))

    def modify_scores(self, scores: Tensor, rows: slice, columns: slice) -> Tensor:
        return apply_mask(scores, self.mask[rows, columns])
