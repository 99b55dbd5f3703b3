"""The order in which a tensor's dims lie in memory, from the outermost."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection
from typing import Any

import sympy
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, Node, map_arg
from torch.utils._sympy import functions

from pypto._aten import Kind

from .nodes import aten, example, is_alias, is_number, kind_of, operands, operator_node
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
    """Tensors have eager's order, unless they are `hidden` from PyTorch and come from a convolution.

    A convolution computes with its channels last, so its result is stored so, and what follows keeps that order.
    """

    def __init__(self, graph: Graph, hidden: Collection[Node], symbols: Symbols) -> None:
        self._symbols = symbols
        self._moved: dict[Node, Any] = {}
        """Meta tensors with the chosen strides, at the sizes of the example."""
        for node in graph.nodes:
            if node in hidden and (moved := self._follow(node)) is not None:
                self._moved[node] = moved

    def order(self, node: Node) -> Order:
        return order_of(self._moved.get(node, example(node)), self._symbols)

    def _follow(self, node: Node) -> Any:
        if is_alias(node):
            return self._view(node) if all(each in self._moved for each in operands(node)) else None
        result = example(node)
        if not isinstance(result, torch.Tensor) or node.kwargs.get("memory_format") is torch.contiguous_format:
            return None
        if node.target is aten.convolution.default and self._puts_channels_last(node):
            return self._laid_out(result, (0, *range(2, result.dim()), 1))
        source = self._main_operand(operator_node(node))
        if source not in self._moved or example(source).dim() != result.dim():
            return None
        return self._laid_out(result, self.order(source))

    def _main_operand(self, node: Node) -> Any:
        """The one whose order the result is cheapest to store in."""
        if kind_of(node) is Kind.MATMUL:
            return node.args[0] if node.target is aten.convolution.default else None
        if self._moved.keys().isdisjoint(operands(node)):
            return None
        return max(operands(node), key=lambda each: (math.prod(self._sizes(example(each))), each in self._moved))

    def _sizes(self, tensor: torch.Tensor) -> list[int]:
        return [self._symbols.example_of(size) for size in tensor.shape]

    def _puts_channels_last(self, node: Node) -> bool:
        """Depthwise and pointwise convolutions keep their input's order."""
        channels, *taps = self._sizes(example(node.args[1]))[1:]
        is_depthwise = channels == 1 and node.args[8] != 1
        return not is_depthwise and (math.prod(taps) > 1 or any(step != 1 for step in node.args[3]))

    def _laid_out(self, tensor: torch.Tensor, order: Order) -> torch.Tensor:
        with unset_fake_temporarily():
            return torch.empty_permuted(self._sizes(tensor), order, device="meta")

    def _view(self, node: Node) -> Any:
        args, kwargs = map_arg(
            (node.args, node.kwargs),
            lambda each: self._symbols.example_of(example(each)) if is_number(each) else self._moved[each],
        )
        # In the new order, some reshapes are no views.
        with unset_fake_temporarily(), contextlib.suppress(RuntimeError):
            return node.target(*args, **kwargs)
        return None
