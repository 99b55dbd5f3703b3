"""Tensors with a valid shape. PyTorch has none, so most operators are given the valid part as the whole tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pypto import _symbolic
from pypto._ops import core, windows
from pypto._ops.core import Int, Tensor
from pypto._session import context

from . import numbers
from .proxies import Proxy, from_torch, leaves, map_leaves, same_sizes

aten = torch.ops.aten

_BY_SHAPE = {
    getattr(aten, name)
    for names in (
        "_to_copy to type_as clone contiguous copy fill where masked_fill clamp clip lerp isclose dropout",
        "multiply divide true_divide floor_divide subtract rsub __and__ __or__ __xor__ greater less not_equal",
        "greater_equal less_equal new_zeros new_ones new_full new_empty _unsafe_view reshape_as",
        "mm bmm mv addmm baddbmm addmv matmul linear outer cat concat concatenate stack",
        "gather index_select embedding index scatter scatter_add scatter_reduce index_put index_add index_copy",
        "sum amax amin max min argmax argmin topk",
    )
    for name in names.split()
}
"""Each ends in the language's operations, which know of valid shapes, and takes no size for a count of elements."""

_VIEWS_OF_THE_VALID_PART = {aten.diagonal, aten.unfold, aten.as_strided}
_COUNTING = ("_loss", "kl_div", "linear_cross_entropy", "interpolate", "embedding_bag", "attention_forward")


def _valid_shape(tensor: Tensor) -> list[Int]:
    """With the size itself for each dim that is sure to be whole, since PyTorch needs many of them to be known."""
    session, shape = context.session(), tensor.shape
    is_nested = session.builder.depth > 0
    if session.builder.has_late_ragged_dims or (is_nested and not session.attempt.trusts_whole_dims):
        return tensor.valid_shape
    session.has_trusted_whole_dims |= is_nested
    ragged = core.builder().ragged_dims_of(tensor._value)
    valid = tensor.valid_shape if ragged else shape
    return [valid[dim] if ragged >> dim & 1 else size for dim, size in enumerate(shape)]


def goes_by_shape(op: Any) -> bool:
    is_plain_view = op.is_view and op.overloadpacket not in _VIEWS_OF_THE_VALID_PART
    return is_plain_view or torch.Tag.pointwise in op.tags or op.overloadpacket in _BY_SHAPE


def counts_elements(function: Any) -> bool:
    """Whether it is one of PyTorch's Python functions that compute with a size before they call an operator."""
    name = getattr(function, "__name__", "")
    return getattr(function, "__module__", "") == "torch.nn.functional" and name.endswith(_COUNTING)


def are_ragged(arguments: Any) -> bool:
    tensors = [each.value for each in leaves(arguments) if isinstance(each, Proxy)]
    return not all(same_sizes(_valid_shape(each), each.shape) for each in tensors)


def _corner(tensor: Tensor, shape: Sequence[Int]) -> Tensor:
    return tensor if same_sizes(tensor.shape, shape) else windows.view(tensor, shape, [0] * tensor.dim)


def _labels(op: Any, args: Sequence[Any]) -> list[tuple[Proxy, str]]:
    """Operands with letters for their last dims, which are equal where the operator pairs two dims up."""
    if op is aten.scaled_dot_product_attention:
        return [(each, text) for each, text in zip(args, ("qd", "kd", "kv", "qk")) if each is not None]
    if op is aten.einsum:
        terms = args[0].replace(" ", "").partition("->")[0].split(",")
        return [(each, text.rpartition(".")[2]) for each, text in zip(args[1], terms)]
    return []


def cropped(args: Sequence[Any], kwargs: dict[str, Any], op: Any = None) -> Any:
    """The arguments, with each tensor cut to its valid part. Dims that are paired up take the smaller extent."""
    extents = {id(each): _valid_shape(each.value) for each in leaves((args, kwargs)) if isinstance(each, Proxy)}
    paired: dict[str, list[tuple[list[Int], int]]] = {}
    for operand, letters in _labels(op, args):
        for dim, letter in zip(reversed(range(operand.ndim)), reversed(letters)):
            if not core.is_constant(operand.value.shape[dim], 1):
                paired.setdefault(letter, []).append((extents[id(operand)], dim))
    for places in paired.values():
        least = core.integer(_symbolic.min(2**62, *(valid[dim] for valid, dim in places)))
        for valid, dim in places:
            valid[dim] = least

    def crop(value: Any) -> Any:
        return Proxy(_corner(value.value, extents[id(value)])) if isinstance(value, Proxy) else value

    return map_leaves(crop, (args, kwargs))


def padded(result: Any, expected: Any) -> Any:
    """Gives the results of cropped arguments the shapes that the whole ones would have given."""
    if isinstance(result, list | tuple):
        return (list if isinstance(result, list) else tuple)(map(padded, result, expected))
    if not isinstance(result, Proxy):
        return result
    return Proxy(_corner(from_torch(result), [numbers.from_torch(size) for size in expected.shape]))
