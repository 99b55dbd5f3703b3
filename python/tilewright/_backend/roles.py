"""Decides which nodes kernels compute, which PyTorch does, and which tensors pass between the two."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import torch
from torch.fx import Graph, Node

from pypto._aten import LOWERINGS, Kind, NotLowered, dtypes

from .in_place import may_share_memory
from .layouts import is_dense
from .nodes import (
    aten,
    example,
    is_alias,
    is_item,
    is_number,
    kind_of,
    operands,
    operator_node,
    signature,
    tensors_in,
    users_kernel,
)
from .regions import only_calls_bodies
from .rewrites import writes_before_the_end
from .symbols import Symbols, symbolic_in

_SIZE_QUERIES = {
    aten.sym_size.int,
    aten.sym_stride.int,
    aten.sym_numel.default,
    aten.sym_storage_offset.default,
}


def is_size_query(node: Node) -> bool:
    return node.target in _SIZE_QUERIES


def _tensor_obstacle(tensor: torch.Tensor) -> str | None:
    if tensor.device.type not in ("cpu", "cuda") or (tensor.is_cuda and torch.version.hip):
        return f"it has a tensor on {tensor.device}"
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        return "it has a sparse, a nested or a lazily negated tensor"
    try:
        dtypes.from_torch(tensor.dtype)
    except NotLowered:
        return f"it has a tensor of {tensor.dtype}"
    return None


class Roles:
    """`refusals` has the reason for each signature whose lowering has failed."""

    def __init__(self, graph: Graph, refusals: Mapping[Hashable, str]) -> None:
        self.symbols = Symbols()
        self.lowered: set[Node] = set()
        self.fallbacks: dict[Node, str] = {}
        """What PyTorch runs, in the graph's order, and why. The reason is empty where PyTorch computes no tensor."""
        self.writes: list[Node] = []
        """The copies into arguments that kernels make, once nothing needs the old values."""
        self.exposed: set[Node] = set()
        """What PyTorch reads or returns. If that is a view, PyTorch takes it of its base, which is exposed too."""
        self.read_by_fallbacks: set[Node] = set()
        self.viewed_by_fallbacks: set[Node] = set()
        self.has_early_writes = writes_before_the_end(graph)
        self._refusals = refusals
        for node in graph.nodes:
            self._assign(node)
        for node in reversed(graph.nodes):
            self._expose_operands(node)

    def is_recomputed(self, node: Node) -> bool:
        """Whether each kernel that needs it computes it again."""
        if node not in self.lowered or kind_of(node) is not Kind.VIEW:
            return False
        return is_alias(node) or not (self.has_early_writes or operator_node(node) in self.exposed)

    def is_exposed_result(self, node: Node) -> bool:
        return node in self.exposed and not is_alias(node)

    def _assign(self, node: Node) -> None:
        if node.op == "output":
            return
        if node.op in ("placeholder", "get_attr") or self._follows_from_numbers(node):
            self.symbols.learn(node)
            return
        obstacle = self._obstacle(node)
        if obstacle is not None:
            self.fallbacks[node] = obstacle
            self.symbols.learn(node)
        elif node.target is aten.copy_.default:
            self.writes.append(node)
        else:
            self.lowered.add(node)

    def _follows_from_numbers(self, node: Node) -> bool:
        if not is_number(node):
            return False
        if is_size_query(node) or (is_item(node) and node.args[0] in self.lowered):
            return self.symbols.knows(example(node))
        return not operands(node) and not isinstance(node.target, torch._ops.OpOverload)

    def _obstacle(self, node: Node) -> str | None:
        if is_item(node):
            return None if node.args[0] in self.lowered else ""
        if only_calls_bodies(node) or (not tensors_in(example(node)) and (is_size_query(node) or not operands(node))):
            return ""
        if users_kernel(node) is not None:
            return ""
        is_write = node.target is aten.copy_.default and not self.has_early_writes
        if node.target not in LOWERINGS and not is_write:
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            return "it draws from PyTorch's generator" if is_random else "it has no lowering"
        given = [example(each) for each in node.all_input_nodes]
        used = [example(user) for user in node.users] if isinstance(example(node), (list, tuple)) else example(node)
        tensors = tensors_in([given, used])
        if len({tensor.device for tensor in tensors}) > 1:
            return "its tensors are on several devices"
        if not all(map(self.symbols.knows, symbolic_in([given, used]))):
            return "its sizes depend on data"
        if any(isinstance(each, torch.SymBool) for each in given):
            return "it takes a truth value that follows from sizes"
        found = next(filter(None, map(_tensor_obstacle, tensors)), None)
        return found or (self._refusals.get(signature(node)) if self._refusals else None)

    def _expose_operands(self, node: Node) -> None:
        """The node's users have been through this."""
        if node in self.lowered and not is_item(node) and not is_alias(node) and not self._can_expose(node):
            self._fall_back(node, "its result has gaps in memory")
        passes_on = node in self.exposed and node in self.lowered and (is_alias(node) or is_item(node))
        if node in self.fallbacks or node.op == "output" or passes_on:
            self.exposed.update(operands(node))
        if node in self.fallbacks or (passes_on and node in self.read_by_fallbacks):
            self.read_by_fallbacks.update(operands(node))
        if may_share_memory(node) and (node in self.fallbacks or node in self.viewed_by_fallbacks):
            self.viewed_by_fallbacks.update(operands(node))

    def _can_expose(self, node: Node) -> bool:
        parts = [user for user in node.users if is_item(user)] or [node]
        exposed = tensors_in([example(each) for each in parts if each in self.exposed])
        return all(is_dense(tensor, self.symbols) for tensor in exposed)

    def _fall_back(self, node: Node, reason: str) -> None:
        items = [user for user in node.users if is_item(user)]
        self.lowered -= {node, *items}
        self.fallbacks |= {node: reason, **dict.fromkeys(items, "")}
