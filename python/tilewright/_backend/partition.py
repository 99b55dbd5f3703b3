"""Cuts a graph into kernels, and lists those and PyTorch's operators in the order that they run.

A kernel has one matmul, or the two of attention, and the pointwise work and the reductions that follow. Kernels that
small come out alike in each layer of a model, and so are compiled once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, Node

from pypto._aten import Kind

from .in_place import call_in_place
from .nodes import aten, example, is_item, kind_of, mutates, operands, tensors_in
from .roles import Roles

# A compiler's time grows faster than a kernel's size, and a GPU takes only 4 KB of arguments.
_MOST_NODES = 48
_MOST_REDUCTIONS = 4
_MOST_INPUTS = 32
_FEW_USERS = 3


@dataclass(eq=False)
class Group:
    """The nodes of one kernel."""

    device: torch.device
    nodes: list[Node] = field(default_factory=list)
    """Less those that each kernel computes again."""
    inputs: set[Node] = field(default_factory=set)
    results: list[Node] = field(default_factory=list)
    writes: dict[Node, Node] = field(default_factory=dict)
    """The value that goes into each of these arguments of the graph."""

    def count(self, kind: Kind) -> int:
        return sum(kind_of(node) is kind and not is_item(node) for node in self.nodes)


Segment = list[Group]
"""Kernels that run as one graph of launches."""


class Partition:
    def __init__(self, graph: Graph, roles: Roles) -> None:
        self.steps: list[Segment | Node] = []
        self.kept_in: dict[Node, Node] = {}
        """The values that later kernels read from the argument that they were written into."""
        self._roles = roles
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._sources: dict[Node, list[Node]] = {}
        self._users: dict[Node, list[Node]] = {}
        self._groups: dict[Node, Group] = {}
        self._open: Segment = []
        self._waiting: dict[Group, None] = {}
        """Groups that have no place yet, since they may join the kernel that first needs them."""
        self._written = {write.args[1] for write in roles.writes}
        last = []
        for node in graph.nodes:
            if node in roles.fallbacks and mutates(node) and not roles.has_early_writes:
                last.append(node)
            elif node in roles.fallbacks:
                self._add_fallback(node)
            elif node in roles.lowered and not self.is_recomputed(node):
                self._add_lowered(node)
        self._close()
        self._add_writes()
        self.steps += last
        self._find_results()

    @property
    def groups(self) -> list[Group]:
        return [group for step in self.steps if isinstance(step, list) for group in step]

    def is_recomputed(self, node: Node) -> bool:
        if is_item(node) and node.args[0] in self._groups:
            return False
        return self._roles.is_recomputed(node) and node not in self._written

    def _sources_of(self, node: Node) -> list[Node]:
        """The tensors that it reads, through views."""
        if node not in self._sources:
            found = (self._sources_of(each) if self.is_recomputed(each) else [each] for each in operands(node))
            self._sources[node] = list(dict.fromkeys(itertools.chain.from_iterable(found)))
        return self._sources[node]

    def _groups_of(self, nodes: Iterable[Node]) -> list[Group]:
        return list(dict.fromkeys(self._groups[node] for node in nodes if node in self._groups))

    def _latest(self, groups: Iterable[Group]) -> Group | None:
        """Of those in the open segment."""
        wanted = set(groups)
        return next((group for group in reversed(self._open) if group in wanted), None)

    def _add_fallback(self, node: Node) -> None:
        """It goes before the open segment, unless it needs that."""
        needed = self._groups_of(self._sources_of(node))
        for group in needed:
            self._place(group)
        if mutates(node) or node.target is call_in_place:
            self._close()
        elif self._latest(needed):
            self._end_segment()
        self.steps.append(node)

    def _add_lowered(self, node: Node) -> None:
        if is_item(node) and node.args[0] in self._groups:
            self._groups[node] = self._groups[node.args[0]]
            self._groups[node].nodes.append(node)
            return
        sources = self._sources_of(node)
        group = self._groups[node] = Group(tensors_in(example(node))[0].device, [node], set(sources))
        is_matmul = kind_of(node) is Kind.MATMUL
        if scores := self._scores_for(node):
            self._open.remove(scores)
            self._merge(scores, group)
        own = self._groups_of(each for each in sources if not self._is_shared(each, node))
        follows_open = not is_matmul and self._latest(own) and not self._expands(node, sources)
        for earlier in self._groups_of(sources):
            if earlier not in self._waiting:
                continue
            is_welcome = self._only_feeds(earlier, node) and not earlier.count(Kind.REDUCTION) if is_matmul else True
            if is_welcome and earlier in own and self._fit(earlier, group):
                del self._waiting[earlier]
                self._merge(earlier, group)
            else:
                self._place(earlier, before=self._latest(own) if follows_open else None)
        self._waiting[group] = None
        latest = self._latest(self._groups_of(group.inputs)) if follows_open else None
        if latest and self._fit(group, latest):
            del self._waiting[group]
            self._merge(group, latest)
        elif is_matmul:
            self._place(group)

    def _scores_for(self, node: Node) -> Group | None:
        """Where attention is spelt out, the kernel of its first matmul. With the second, it needs a tile of scores."""
        if node.target is not aten.bmm.default:
            return None
        weights = node.args[0]
        scores = self._latest(self._groups_of(self._sources_of(weights) if self.is_recomputed(weights) else [weights]))
        if scores is None or scores.count(Kind.MATMUL) != 1 or not self._fit(scores, self._groups[node]):
            return None
        is_batched = any(each.target in (aten.bmm.default, aten.baddbmm.default) for each in scores.nodes)
        return scores if is_batched and self._only_feeds(scores, node) else None

    def _expands(self, node: Node, sources: Iterable[Node]) -> bool:
        """Such a result is better computed where it is used."""
        return kind_of(node) is not Kind.REDUCTION and self._count(node) > 2 * sum(map(self._count, sources))

    def _is_shared(self, source: Node, user: Node) -> bool:
        """Such as a RoPE table, or a learning rate. Its many users would not come out alike, if one computed it."""
        return len(self._users_of(source)) > _FEW_USERS and self._count(source) < self._count(user)

    def _count(self, node: Node) -> int:
        shapes = (map(self._roles.symbols.example_of, tensor.shape) for tensor in tensors_in(example(node)))
        return sum(map(math.prod, shapes))

    def _users_of(self, node: Node) -> list[Node]:
        """Through views."""
        if node not in self._users:
            found = (self._users_of(each) if self.is_recomputed(each) else [each] for each in node.users)
            self._users[node] = list(dict.fromkeys(itertools.chain.from_iterable(found)))
        return self._users[node]

    def _only_feeds(self, group: Group, user: Node) -> bool:
        users = (each for node in group.nodes for each in self._users_of(node))
        return all(each is user or self._groups.get(each) is group for each in users)

    @staticmethod
    def _fit(a: Group, b: Group) -> bool:
        return (
            len(a.nodes) + len(b.nodes) <= _MOST_NODES
            and a.count(Kind.REDUCTION) + b.count(Kind.REDUCTION) <= _MOST_REDUCTIONS
            and len(a.inputs | b.inputs) <= _MOST_INPUTS
        )

    def _merge(self, group: Group, into: Group) -> None:
        into.nodes = sorted(into.nodes + group.nodes, key=self._positions.__getitem__)
        into.inputs = (into.inputs | group.inputs).difference(into.nodes)
        self._groups.update(dict.fromkeys(group.nodes, into))

    def _place(self, group: Group, before: Group | None = None) -> None:
        """No group that waits needs another that does. It goes last, or before that one if its inputs allow."""
        if group not in self._waiting:
            return
        del self._waiting[group]
        if self._open and self._open[0].device != group.device:
            self._end_segment()
        position = self._open.index(before) if before in self._open else len(self._open)
        is_ready = set(self._open[position:]).isdisjoint(self._groups_of(group.inputs))
        self._open.insert(position if is_ready else len(self._open), group)

    def _end_segment(self) -> None:
        if self._open:
            self.steps.append(self._open)
        self._open = []

    def _close(self) -> None:
        for group in list(self._waiting):
            self._place(group)
        self._end_segment()

    def _add_writes(self) -> None:
        """The kernel that computes a value writes it, unless something later needs the argument's old elements."""
        groups = self.groups
        positions = {group: position for position, group in enumerate(groups)}
        last_reads = {node: positions[group] for group in groups for node in group.inputs}
        self._open = self.steps.pop() if self.steps and isinstance(self.steps[-1], list) else []
        for write in self._roles.writes:
            argument, value = write.args[:2]
            group = self._groups.get(value)
            old, new = example(argument), example(value)
            roles, is_last = self._roles, group in self._open
            is_needed = argument in (roles.viewed_by_fallbacks if is_last else roles.read_by_fallbacks)
            if group and not is_needed and last_reads.get(argument, 0) <= positions[group]:
                group.writes[argument] = value
                if old.dtype == new.dtype and str(old.shape) == str(new.shape):
                    self.kept_in[value] = argument
            else:
                self._waiting[Group(old.device, inputs={value}, writes={argument: value})] = None
        self._close()

    def _find_results(self) -> None:
        read = {node for group in self.groups for node in group.inputs}.difference(self.kept_in)
        for node, group in sorted(self._groups.items(), key=lambda item: self._positions[item[0]]):
            if isinstance(example(node), torch.Tensor) and (node in read or self._roles.is_exposed_result(node)):
                group.results.append(node)
        for step in self.steps:
            if isinstance(step, list):
                step[:] = [group for group in step if group.results or group.writes]
        self.steps = [step for step in self.steps if not isinstance(step, list) or step]
