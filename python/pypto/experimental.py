"""Building blocks of attention kernels: paged gathers, the online softmax, and a batched matmul."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright._core import ErrorKind

from ._ops.binary import maximum
from ._ops.casting import cast
from ._ops.core import (
    Int,
    Operand,
    as_tensor,
    axis_of,
    builder,
    check_rank,
    check_shape,
    fail,
    relabel,
    require,
    sym,
    widened,
)
from ._ops.creation import zeros
from ._ops.indexing import index_select
from ._ops.layout import transpose
from ._ops.matrix import matmul
from ._ops.reduction import amax, sum
from ._ops.unary import exp
from ._options import get_operation_options, set_operation_options
from ._tensor import Tensor
from ._types import DT_BF16, DT_INT32, DT_INT64, DataType

__all__ = [
    "gather_in_l1",
    "gather_in_ub",
    "get_operation_options",
    "nop",
    "online_softmax",
    "online_softmax_update",
    "set_operation_options",
    "transposed_batchmatmul",
]


def gather_in_ub(param: Tensor, indices: Tensor, block_table: Tensor, block_size: Int, axis: int = -2) -> Tensor:
    """The rows of a paged `[tokens, h]` cache at the logical positions `indices`, which is `[1, k]`.

    Position `t` is row `block_table[0, t // block_size] * block_size + t % block_size`.
    """
    check_rank(param, range(2, 3), "the cache")
    if axis_of(param, axis) != 0:
        fail(ErrorKind.Value, f"a paged gather selects rows, so axis must be -2, not {axis}")
    for name, table in (("indices", indices), ("block_table", block_table)):
        check_rank(table, range(2, 3), name)
        check_shape(table, [1, table.shape[1]], name)
    require(block_size > 0, ErrorKind.Value, "block_size must be positive, but it is {}", block_size)
    covered = block_table.valid_shape[1] * block_size
    builder().check_indices(indices._value, sym(covered), "a block table that covers {} positions")
    positions = relabel(indices[0], DT_INT64)
    blocks = index_select(block_table[0], 0, positions // block_size)
    builder().check_indices(blocks._value, sym((param.shape[0] + block_size - 1) // block_size), "a cache of {} blocks")
    return index_select(param, 0, relabel(blocks, DT_INT64) * block_size + positions % block_size)


def gather_in_l1(
    src: Tensor, indices: Tensor, block_table: Tensor, block_size: Int, size: Int, is_b_matrix: bool, is_trans: bool
) -> Tensor:
    """`gather_in_ub` of the first `size` columns, as `[k, size]`.

    The two flags are hints about the `matmul` that follows, which still needs its own `a_trans` or `b_trans`.
    """
    check_rank(src, range(2, 3), "the cache")
    return gather_in_ub(src[:, :size], indices, block_table, block_size)


def nop(in_tensors: Sequence[Tensor]) -> Tensor:
    """A `[1, 1]` INT32 zero, which PyPTO's programs use to order work after those tensors. Here order is never lost."""
    for tensor in in_tensors if isinstance(in_tensors, list | tuple) else [in_tensors]:
        as_tensor(tensor)
    return zeros(1, 1, dtype=DT_INT32)


def online_softmax(scores: Tensor, scale: Operand) -> tuple[Tensor, Tensor, Tensor]:
    """One block of a softmax down the columns of `scores * scale`.

    Returns `exp(scaled - max)` as BF16, each column's maximum, and each column's sum before rounding. A column of -inf
    gives zeros.
    """
    scaled = widened(scores) * scale
    column_max = amax(scaled, 0, keepdim=True)
    weights = exp(scaled - _finite(column_max))
    return cast(weights, DT_BF16), column_max, sum(weights, 0, keepdim=True)


def online_softmax_update(
    previous_max: Tensor,
    previous_sum: Tensor,
    previous_output: Tensor,
    current_max: Tensor,
    current_sum: Tensor,
    current_output: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Merges two blocks of an online softmax into their maximum, sum and output. The output is not yet normalised."""
    column_max = maximum(previous_max, current_max)
    old, new = exp(previous_max - _finite(column_max)), exp(current_max - _finite(column_max))
    return column_max, old * previous_sum + new * current_sum, old * previous_output + new * current_output


def _finite(column_max: Tensor) -> Tensor:
    """A maximum of -inf would turn its column into NaN."""
    return column_max.where(column_max != float("-inf"), 0)


def transposed_batchmatmul(tensor_a: Tensor, tensor_b: Tensor, out_dtype: DataType) -> Tensor:
    """`[M, B, K]` times `[B, K, N]`, as `[M, B, N]`."""
    check_rank(tensor_a, range(3, 4), "tensor_a")
    check_rank(tensor_b, range(3, 4), "tensor_b")
    return transpose(matmul(transpose(tensor_a, 0, 1), tensor_b, out_dtype), 0, 1)
