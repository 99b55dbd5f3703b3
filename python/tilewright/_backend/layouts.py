"""The order in which a tensor's dims lie in memory, from the outermost."""

from __future__ import annotations

from collections.abc import Collection

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils._sympy import functions

from .nodes import example
from .symbols import Symbols, expression_of

Order = tuple[int, ...]


def order_of(tensor: torch.Tensor, symbols: Symbols) -> Order:
    """A dim of size 1 or of stride 0 keeps its place."""
    strides = [symbols.example_of(stride) for stride in tensor.stride()]
    moved = [dim for dim, size in enumerate(tensor.shape) if strides[dim] and expression_of(size) != 1]
    places = dict(zip(moved, sorted(moved, key=lambda dim: -strides[dim])))
    return tuple(places.get(dim, dim) for dim in range(tensor.dim()))


def is_dense(tensor: torch.Tensor, symbols: Symbols) -> bool:
    """Whether its elements fill its memory, at every size."""
    sizes = [expression_of(size) for size in tensor.shape]
    if 0 in sizes:
        return True
    count = sympy.Integer(1)
    for dim in reversed(order_of(tensor, symbols)):
        stride = expression_of(tensor.stride(dim))
        # An empty dim counts as 1 in strides.
        stride = stride.replace(lambda each: isinstance(each, functions.Max) and each.args[0] == 1, _less_the_one)
        if sizes[dim] != 1 and stride != count and sympy.expand(stride - count) != 0:
            return False
        count *= sizes[dim].replace(lambda each: isinstance(each, functions.Max) and each.args[0] == 1, _less_the_one)
    return bool(expression_of(tensor.storage_offset()) == 0)


def _less_the_one(largest: sympy.Expr) -> sympy.Expr:
    return functions.Max(*largest.args[1:])


class Layouts:
    """`hidden` are the results of kernels that PyTorch never sees, whose order is thus free. Others have eager's."""

    def __init__(self, graph: Graph, hidden: Collection[Node], symbols: Symbols) -> None:
        self._symbols = symbols

    def order(self, node: Node) -> Order:
        return order_of(example(node), self._symbols)
