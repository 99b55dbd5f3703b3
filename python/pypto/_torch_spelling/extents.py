"""Tensors with a valid shape. PyTorch has none, so most operators are given the valid part as the whole tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from pypto import _symbolic
from pypto._ops import core, windows
from pypto._ops.core import Int, Tensor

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


def _is_ragged(value: Any) -> bool:
    return isinstance(value, Proxy) and not same_sizes(value.value.valid_shape, value.value.shape)


def needs_cropping(op: Any, arguments: Any) -> bool:
    is_aware = torch.Tag.pointwise in op.tags or op.overloadpacket in _BY_SHAPE
    is_aware |= op.is_view and op.overloadpacket not in _VIEWS_OF_THE_VALID_PART
    return not is_aware and any(map(_is_ragged, leaves(arguments)))


def _corner(tensor: Tensor, shape: Sequence[Int]) -> Tensor:
    return tensor if same_sizes(tensor.shape, shape) else windows.view(tensor, shape, [0] * tensor.dim)


def _labels(op: Any, args: Sequence[Any]) -> list[tuple[Proxy, str]]:
    """Operands with letters for their last dims, which are equal where the operator pairs two dims up."""
    if op.overloadpacket is aten.scaled_dot_product_attention:
        return [(each, text) for each, text in zip(args, ("qd", "kd", "kv", "qk")) if each is not None]
    if op.overloadpacket is aten.einsum:
        terms = args[0].replace(" ", "").partition("->")[0].split(",")
        return [(each, text.rpartition(".")[2]) for each, text in zip(args[1], terms)]
    return []


def cropped(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The arguments, with each tensor cut to its valid part. Dims that are paired up take the smaller extent."""
    extents = {id(each): each.value.valid_shape for each in leaves((args, kwargs)) if isinstance(each, Proxy)}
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
        return type(result)(map(padded, result, expected))
    if not isinstance(result, Proxy):
        return result
    return Proxy(_corner(from_torch(result), [numbers.from_torch(size) for size in expected.shape]))
