"""Reading and writing at positions that come from a tensor. An index out of range raises IndexError."""

from __future__ import annotations

from collections.abc import Sequence

from pypto import _symbolic
from pypto._types import (
    DT_INT8,
    DT_INT16,
    DT_INT32,
    DT_INT64,
    ScatterMode,
)
from tilewright._core import Combiner, ErrorKind

from .binary import scaled
from .core import (
    Int,
    Operand,
    Tensor,
    as_tensor,
    axis_of,
    builder,
    constant,
    fail,
    operand,
    product,
    relabel,
    sym,
    value_of,
    wrap,
)
from .layout import reshape, reshape_corner
from .unary import clone

_COMBINERS = {
    None: Combiner.Replace,
    "add": Combiner.Sum,
    "multiply": Combiner.Prod,
    ScatterMode.NONE: Combiner.Replace,
    ScatterMode.ADD: Combiner.Sum,
    ScatterMode.MULTIPLY: Combiner.Prod,
}


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """A tensor shaped like `index`, whose elements come from the positions along `dim` that `index` gives."""
    return wrap(builder().gather(value_of(input), constant(dim, "dim"), value_of(index)))


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that `index` names. The dims of `index`, however many, take the place of `dim`."""
    return take(input, [constant(dim, "dim")], [index])


def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Operand, *, reduce: str | ScatterMode | None = None
) -> Tensor:
    """In place, the inverse of `gather`. Returns `input`.

    `reduce` is "add" or "multiply". Without it, the last of several equal indices wins.
    """
    if not isinstance(reduce, (str, ScatterMode, type(None))) or reduce not in _COMBINERS:
        fail(ErrorKind.Value, f"reduce must be None, 'add' or 'multiply', not {reduce!r}")
    builder().scatter(value_of(input), constant(dim, "dim"), value_of(index), operand(src), _COMBINERS[reduce])
    return input


def scatter(input: Tensor, dim: int, index: Tensor, src: Operand, *, reduce: str | ScatterMode | None = None) -> Tensor:
    """`scatter_` on a copy."""
    return scatter_(clone(input), dim, index, src, reduce=reduce)


def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1) -> Tensor:
    """In place, adds `alpha` times slice `i` of `source` to slice `index[i]` along `dim`. Returns `input`."""
    put(input, [axis_of(input, dim)], [index], scaled(source, alpha), accumulate=True)
    return input


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1) -> Tensor:
    """`index_add_` on a copy."""
    return index_add_(clone(input), dim, index, source, alpha=alpha)


index_add_ub = index_add
index_add__ub = index_add_


def index_put_(input: Tensor, indices: Sequence[Tensor], values: Operand, accumulate: bool = False) -> None:
    """In place, `input[indices] = values`, or `+=` with `accumulate`. `indices` has a tensor for each leading dim."""
    if not isinstance(indices, (list, tuple)) or not 0 < len(indices) <= as_tensor(input).dim:
        fail(
            ErrorKind.Index, f"indices must be a tuple of 1 to {as_tensor(input).dim} tensors, one for each leading dim"
        )
    positions = [from_either_end(index, size) for index, size in zip(indices, input.shape)]
    put(input, list(range(len(indices))), positions, values, accumulate=bool(accumulate))


def scatter_update(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """In place, writes rows into a paged cache, and returns it. `index` is `[b, s]`, and `dim` is -2.

    A 2-D cache `[rows, d]` takes `src` as `[b * s, d]`. A 4-D one, `[blocks, block_size, n, d]`, takes `[b, s, n, d]`,
    and `index` counts rows through all its blocks.
    """
    if as_tensor(input).dim not in (2, 4) or axis_of(input, dim) != input.dim - 2:
        fail(ErrorKind.Shape, f"scatter_update takes dim -2 of a 2-D or 4-D cache, not dim {dim} of {input.shape}")
    if input.dim == 2:
        _put_rows(input, as_tensor(index), as_tensor(src))
    else:
        blocks, block_size = input.shape[:2]
        builder().check_indices(value_of(index), sym(blocks * block_size), "a cache of {} rows")
        rows = relabel(index, DT_INT64)
        put(input, [0, 1], [rows // _symbolic.max(block_size, 1), rows % _symbolic.max(block_size, 1)], src)
    return input


def _put_rows(cache: Tensor, index: Tensor, rows: Tensor) -> None:
    """There is a row for each of the index's places or, if a reshape has packed them, for each that is valid."""
    shape, valid = [*index.shape, cache.shape[1]], index.valid_shape
    has_gaps = product(valid[1:]) != product(index.shape[1:])
    if has_gaps is False or rows.dim != 2:
        put(cache, [0], [index], reshape_corner(rows, shape))
        return
    builder().open_branch(sym(has_gaps * (rows.valid_shape[0] == product(valid))))
    put(cache, [0], [index], reshape(rows, shape, [*valid, rows.valid_shape[1]]))
    builder().open_else()
    put(cache, [0], [index], reshape_corner(rows, shape))
    builder().close_construct()


def from_either_end(index: Tensor, size: Int) -> Tensor:
    """Counts negative indices from the end, as PyTorch's subscripts do."""
    if as_tensor(index).dtype not in (DT_INT8, DT_INT16, DT_INT32, DT_INT64):
        return index
    wide = relabel(index, DT_INT64)
    return wide + relabel((wide < 0) & (wide >= -size), DT_INT64) * size


def take(source: Tensor, dims: list[int], indices: Sequence[Tensor]) -> Tensor:
    """Reads at the positions that the indices give along those dims, and all along the others."""
    return wrap(builder().index_select(value_of(source), dims, [value_of(index) for index in indices]))


def put(target: Tensor, dims: list[int], indices: Sequence[Tensor], values: Operand, accumulate: bool = False) -> None:
    """Writes at the positions that the indices give along those dims, and all along the others."""
    combiner = Combiner.Sum if accumulate else Combiner.Replace
    builder().index_put(value_of(target), dims, [value_of(index) for index in indices], operand(values), combiner)
