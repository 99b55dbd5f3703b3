"""Reductions, scans and sorting. All of them see only the valid part of a tensor."""

from __future__ import annotations

import math
from typing import NamedTuple

from pypto._types import (
    DT_BOOL,
    DT_INT64,
    TopKAlgo,
)
from tilewright._core import Combiner

from .binary import where
from .core import (
    Dims,
    Int,
    Operand,
    Tensor,
    apply,
    as_tensor,
    axis_of,
    builder,
    constant,
    integer,
    product,
    real,
    relabel,
    sym,
    value_of,
    wrap,
)
from .creation import full
from .gradients import detach, with_gradient_of
from .layout import fillpad, reshape_corner
from .windows import view


class Sorted(NamedTuple):
    """Elements in order, and their INT32 positions in the input."""

    values: Tensor
    indices: Tensor


def _dims(input: Tensor, dim: Dims) -> list[int]:
    if dim is None:
        return list(range(max(as_tensor(input).dim, 1)))
    return [constant(each, "dim") for each in (dim if isinstance(dim, (list, tuple, range)) else [dim])]


def _reduce(combiner: Combiner, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return wrap(builder().reduce(combiner, value_of(input), _dims(input, dim), bool(keepdim)))


def _count(input: Tensor, dim: Dims) -> Int:
    valid = input.valid_shape or [1]
    return product([valid[each] for each in _dims(input, dim)])


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The sum over one dim, several or all. Integers and BOOL give INT64."""
    return _reduce(Combiner.Sum, input, dim, keepdim)


def prod(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The product over one dim, several or all. Integers and BOOL give INT64."""
    return _reduce(Combiner.Prod, input, dim, keepdim)


def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest element over one dim, several or all, or NaN if there is one."""
    return _reduce(Combiner.Max, input, dim, keepdim)


def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest element over one dim, several or all, or NaN if there is one."""
    return _reduce(Combiner.Min, input, dim, keepdim)


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is non-zero."""
    return amax(relabel(input, DT_BOOL), dim, keepdim)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    return amin(relabel(input, DT_BOOL), dim, keepdim)


def mean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The sum divided by the number of valid elements. Integers give FP32."""
    return sum(real(input), dim, keepdim) / _count(input, dim)


def var(input: Tensor, dim: Dims = None, *, correction: Operand = 1, keepdim: bool = False) -> Tensor:
    """The squared distances from the mean, summed and divided by `max(0, N - correction)`."""
    x = real(input)
    axes = [axis_of(x, each) for each in _dims(x, dim)] if x.dim else []
    # Distances from one of the elements are small enough to add up whenever the variance fits.
    first = view(x, [1 if axis in axes else size for axis, size in enumerate(x.shape)], [0] * x.dim)
    shifted = x - fillpad(detach(first))
    centre = mean(shifted, dim, keepdim=True)
    # Where they are not, finite elements give an infinite variance, and others NaN.
    deviation = shifted - where(abs(centre) < math.inf, centre, sum(x * 0.0, dim, keepdim=True))
    surplus = apply("sub", full([], _count(x, dim), DT_INT64), correction)
    freedom = relabel(apply("maximum", surplus, 0), x.dtype)
    # The squares may overflow before they are divided, so they are also added at a smaller scale.
    total, shrunk = (sum(each * each, dim, keepdim) for each in (deviation, deviation * 2.0**-32))
    plain = sum((shifted - centre) ** 2, dim, keepdim) / freedom
    return with_gradient_of(where(total == math.inf, shrunk / freedom * 2.0**64, total / freedom), plain)


def _arg_reduce(combiner: Combiner, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is not None:
        return wrap(builder().arg_reduce(combiner, value_of(input), constant(dim, "dim"), bool(keepdim)))
    position = _arg_reduce(combiner, reshape_corner(input, [-1]), 0, False)
    return reshape_corner(position, [1] * input.dim) if keepdim else position


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The INT32 position of the first largest element, or of the first NaN. With no `dim`, in row-major order."""
    return _arg_reduce(Combiner.Max, input, dim, keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The INT32 position of the first smallest element, or of the first NaN. With no `dim`, in row-major order."""
    return _arg_reduce(Combiner.Min, input, dim, keepdim)


def cumsum(input: Tensor, dim: int) -> Tensor:
    """The running sum along `dim`. Integers and BOOL give INT64."""
    return wrap(builder().scan(Combiner.Sum, value_of(input), constant(dim, "dim")))


def cumprod(input: Tensor, dim: int) -> Tensor:
    """The running product along `dim`. Integers and BOOL give INT64."""
    return wrap(builder().scan(Combiner.Prod, value_of(input), constant(dim, "dim")))


def _sort(input: Tensor, dim: int | None, descending: bool, count: Int | None) -> Sorted:
    axis = -1 if dim is None else constant(dim, "dim")
    values, indices = builder().sort(value_of(input), axis, bool(descending), None if count is None else sym(count))
    return Sorted(wrap(values), wrap(indices))


def topk(
    input: Tensor, k: Int, dim: int | None = None, largest: bool = True, algo: TopKAlgo = TopKAlgo.MERGE_SORT
) -> Sorted:
    """The `k` largest or smallest elements along `dim` (by default the last), best first. Ties go to the first."""
    return _sort(input, dim, largest, integer(k))


def sort(input: Tensor, dim: int | None = None, descending: bool = False) -> Sorted:
    """A stable sort along `dim` (by default the last), ascending by default. NaN is the largest."""
    return _sort(input, dim, descending, None)


def argsort(input: Tensor, dim: int | None = None, descending: bool = True) -> Tensor:
    """The INT32 positions in stable sorted order. Unlike PyTorch's, the order is **descending** by default."""
    return _sort(input, dim, descending, None).indices
