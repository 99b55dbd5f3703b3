"""One ATen graph, from AOTAutograd to something that runs."""

from __future__ import annotations

import math
import os
from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch import fx

from tilewright import _core

from . import host, report
from .layouts import Layouts
from .nodes import example, signature
from .partition import Partition
from .recording import Recorded, Refused, Subgraph, recorded
from .regions import compile_bodies
from .rewrites import rewrite
from .roles import Roles
from .symbols import Symbols
from .wrapper import Kernels, write_wrapper


class CompiledGraph:
    def __init__(self, module: fx.GraphModule, direction: str, graph_break: report.GraphBreak | None = None) -> None:
        self._boxed_call = True  # It takes a list. AOTAutograd copies only an instance's attributes to its wrappers.
        compile_bodies(module, lambda body: CompiledGraph(body, "a branch, a loop or a region"))
        rewrite(module)
        roles, partition, layouts, kernels = _plan(module.graph)
        if not _core.interpreter_requested():
            _compile(kernels.values(), roles)
        self._run = write_wrapper(module, roles, partition, layouts, kernels)
        self._kernels = [kernel for _, kernel in kernels.values()]
        self._summary = report.summarise(direction, roles, partition, kernels, graph_break)

    def __call__(self, arguments: list[Any]) -> Any:
        if (seen := report.graphs_seen.get()) is not None:
            seen.append(self._summary)
        return self._run(arguments)


def _plan(graph: fx.Graph) -> tuple[Roles, Partition, Layouts, Kernels]:
    """Only recording shows that a lowering lacks a case. The graph is then cut again, with that node left out."""
    refusals: dict[Hashable, str] = {}
    earlier: list[Kernels] = []  # So that their kernels are not recorded again.
    while True:
        roles = Roles(graph, refusals)
        partition = Partition(graph, roles)
        layouts = Layouts(graph, roles.lowered - roles.exposed, roles.symbols)
        kernels, known = {}, len(refusals)
        for group in partition.groups:
            subgraph = Subgraph(group, partition, layouts, roles.symbols)
            try:
                kernels[group] = subgraph, recorded(subgraph)
            except Refused as refused:
                refusals |= dict.fromkeys(map(signature, refused.nodes), str(refused))
                if len(refusals) == known:
                    raise
        if len(refusals) == known:
            return roles, partition, layouts, kernels
        earlier.append(kernels)


def _examples(subgraph: Subgraph, roles: Roles) -> list[tuple[list[int], list[int]]]:
    symbols: Symbols = roles.symbols
    examples: list[tuple[list[int], list[int]]] = [([symbols.example_of(atom)], []) for atom in subgraph.integers]
    examples += [([], [])] * len(subgraph.floats)
    for node, order in zip(subgraph.operands, subgraph.orders):
        tensor = example(node)
        shape = [symbols.example_of(tensor.shape[dim]) for dim in order]
        strides = [symbols.example_of(tensor.stride(dim)) for dim in order]
        if node in roles.lowered:
            strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
        examples.append((shape, strides))
    return examples


def _compile(kernels: Iterable[tuple[Subgraph, Recorded]], roles: Roles) -> None:
    """A call would compile them too, but one at a time."""
    distinct = {kernel: subgraph for subgraph, kernel in kernels}
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        jobs = [
            pool.submit(
                _core.compile_ahead, kernel.kernel, host.Host, _examples(subgraph, roles), host.gpu_of(subgraph.device)
            )
            for kernel, subgraph in distinct.items()
        ]
        for job in jobs:
            job.result()
    finally:
        pool.shutdown(cancel_futures=True)
