"""What `tilewright.explain` says."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from torch import fx

from pypto._aten import Kind

from .nodes import is_item, kind_of, line_of, name_of, users_kernel
from .partition import Partition
from .roles import Roles
from .wrapper import Kernels


class FusedKernel(NamedTuple):
    operators: tuple[str, ...]
    """Less the views, unless there is nothing else."""
    launches: int
    file: str
    line: int


class Fallback(NamedTuple):
    operator: str
    reason: str
    calls: int
    file: str
    line: int


class GraphBreak(NamedTuple):
    reason: str
    file: str
    line: int


@dataclass(frozen=True, eq=False)
class Summary:
    """Of one graph."""

    direction: str
    native_calls: int
    kernels: list[FusedKernel]
    fallbacks: list[Fallback]
    graph_break: GraphBreak | None


graphs_seen: ContextVar[list[Summary] | None] = ContextVar("graphs_seen", default=None)
"""While it is a list, each graph that runs adds itself."""


def graph_break_of(module: fx.GraphModule) -> GraphBreak | None:
    """Why Dynamo ended this graph before the function's end."""
    cause = getattr(module, "compile_subgraph_reason", None)
    if cause is None or not cause.graph_break or not cause.user_stack:
        return None
    frame = cause.user_stack[-1]
    return GraphBreak(cause.reason.strip().partition("\n")[0], frame.filename, frame.lineno)


def summarise(
    direction: str, roles: Roles, partition: Partition, kernels: Kernels, graph_break: GraphBreak | None
) -> Summary:
    launches = Counter(kernel for _, kernel in kernels.values())
    fused = []
    for subgraph, kernel in kernels.values():
        if kernel not in launches:
            continue
        calls = [node for node in subgraph.body if not is_item(node)]
        shown = [node for node in calls if kind_of(node) is not Kind.VIEW] or calls
        operators = tuple(map(name_of, shown)) + ("aten.copy_",) * len(subgraph.writes)
        fused.append(FusedKernel(operators, launches.pop(kernel), *line_of((shown or subgraph.inputs)[0])))
    own = Counter((users_kernel(node), line_of(node)) for node in roles.fallbacks if users_kernel(node) is not None)
    fused += [FusedKernel((f"the kernel '{name}'",), calls, *line) for (name, line), calls in own.items()]
    left = Counter((name_of(node), reason, line_of(node)) for node, reason in roles.fallbacks.items() if reason)
    fallbacks = [Fallback(operator, reason, calls, *line) for (operator, reason, line), calls in left.items()]
    return Summary(direction, sum(isinstance(step, list) for step in partition.steps), fused, fallbacks, graph_break)


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number} {noun}{'' if number == 1 else plural}"


def _place(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}"


def _lines(number: int, graph: Summary) -> Iterable[str]:
    launches = _count(sum(kernel.launches for kernel in graph.kernels), "launch", "es")
    kernels, calls = _count(len(graph.kernels), "kernel"), _count(graph.native_calls, "native call")
    yield f"Graph {number}, {graph.direction}: {launches} of {kernels}, in {calls}"
    for kernel in graph.kernels:
        operators = ", ".join(name.removeprefix("aten.") for name in kernel.operators)
        yield f"  {kernel.launches:3} x  {_place(kernel.file, kernel.line)}: {operators}"
    yield "  Left to PyTorch:" if graph.fallbacks else "  Nothing is left to PyTorch."
    for each in graph.fallbacks:
        yield f"  {each.calls:3} x  {_place(each.file, each.line)}: {each.operator}, because {each.reason}"
    if graph.graph_break:
        reason, file, line = graph.graph_break
        yield f"  It ends in a graph break, at {_place(file, line)}: {reason}"


class Report:
    """What ran for one call. Print it, or read the lists.

    Attributes:
        kernels: Each distinct kernel: its `operators`, its number of `launches`, and its first `file` and `line`.
        fallbacks: Each `operator` that PyTorch ran, with the `reason`, its number of `calls`, and `file` and `line`.
        graph_breaks: Where Dynamo ended a graph and went back to Python, each with `reason`, `file` and `line`.
    """

    def __init__(self, seen: Iterable[Summary]) -> None:
        self._graphs = list(dict.fromkeys(seen))
        self.kernels = [kernel for graph in self._graphs for kernel in graph.kernels]
        self.fallbacks = [fallback for graph in self._graphs for fallback in graph.fallbacks]
        self.graph_breaks = [graph.graph_break for graph in self._graphs if graph.graph_break]

    def __repr__(self) -> str:
        if not self._graphs:
            return 'Dynamo compiled no graph, so PyTorch ran everything. TORCH_LOGS="graph_breaks,recompiles" says why.'
        return "\n".join(line for number, graph in enumerate(self._graphs, 1) for line in _lines(number, graph))
