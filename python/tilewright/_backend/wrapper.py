"""The Python that runs a partitioned graph: it allocates what PyTorch will see, and calls each step in turn."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch.fx import Node

from tilewright import _core

from . import host
from .layouts import Layouts, Order
from .nodes import example, is_item, is_number
from .partition import Group, Partition, Segment
from .recording import Recorded, Subgraph
from .roles import Roles, is_size_query
from .symbols import Expression, as_function, expression_of, unknowns_in

Kernels = Mapping[Group, tuple[Subgraph, Recorded]]


def _launcher(graph: _core.LaunchGraph) -> Callable[[tuple[Any, ...]], None]:
    run = graph.run

    def launch(operands: tuple[Any, ...]) -> None:
        run(host.Host, operands)

    return launch


class _Writer:
    def __init__(self, roles: Roles, partition: Partition, layouts: Layouts, kernels: Kernels) -> None:
        self.graph = fx.Graph()
        self._roles, self._partition, self._layouts, self._kernels = roles, partition, layouts, kernels
        self._values: dict[Node, Any] = {}
        self._expressions: dict[Expression, Any] = {}
        self._last_segments = {
            node: segment
            for segment in partition.steps
            if isinstance(segment, list)
            for group in segment
            for node in kernels[group][0].operands
        }

    def write(self, source: fx.Graph) -> None:
        # The caller's list is emptied, so that each tensor is freed after its last use.
        arguments = self.graph.placeholder("arguments")
        for position, node in enumerate(source.find_nodes(op="placeholder")):
            self._values[node] = self.graph.call_function(operator.getitem, (arguments, position))
        self.graph.call_method("clear", (arguments,))
        for step in self._partition.steps:
            if isinstance(step, list):
                self._launch(step)
            else:
                self._value(step)
        (output,) = source.find_nodes(op="output")
        self.graph.output(fx.map_arg(output.args[0], self._value))

    def _value(self, node: Node) -> Any:
        """Views, numbers and constants are made when they are first needed."""
        if node in self._values:
            return self._values[node]
        is_ours = node not in self._roles.fallbacks
        if node in self._roles.writes:
            value = self._value(node.args[0])
        elif is_ours and is_number(node) and (is_size_query(node) or is_item(node)):
            value = self._number(example(node))
        elif is_ours and is_item(node) and example(node) is None:
            value = None
        else:
            args, kwargs = fx.map_arg((node.args, node.kwargs), self._value)
            value = self.graph.create_node(node.op, node.target, args, kwargs)
        self._values[node] = value
        return value

    def _number(self, number: Any) -> Any:
        return number if isinstance(number, (int, float)) else self._evaluate(expression_of(number))

    def _evaluate(self, expression: Expression) -> Any:
        if expression not in self._expressions:
            if expression in self._roles.symbols.sources:
                node, method, dim = self._roles.symbols.sources[expression]
                value = self.graph.call_method(method, (self._value(node), dim)) if method else self._value(node)
            else:
                unknowns = sorted(unknowns_in(expression), key=str)
                function, given = as_function(expression, unknowns), tuple(map(self._evaluate, unknowns))
                value = self.graph.call_function(function, given) if given else function()
            self._expressions[expression] = value
        return self._expressions[expression]

    def _allocate(self, node: Node) -> Node:
        tensor = example(node)
        shape, kind = [self._number(size) for size in tensor.shape], {"dtype": tensor.dtype, "device": tensor.device}
        if self._roles.is_exposed_result(node):
            strides = [self._number(stride) for stride in tensor.stride()]
            return self.graph.call_function(torch.empty_strided, (shape, strides), kind)
        return self.graph.call_function(torch.empty_permuted, (shape, list(self._layouts.order(node))), kind)

    def _launch(self, segment: Segment) -> None:
        kernels = [self._kernels[group] for group in segment]
        results = [node for subgraph, _ in kernels for node in subgraph.results]
        temporaries = dict.fromkeys(
            node for node in results if node not in self._roles.exposed and self._last_segments[node] is segment
        )
        self._values.update({node: self._allocate(node) for node in results if node not in temporaries})
        given: dict[Any, tuple[Any, Order | None]] = {}
        for subgraph, _ in kernels:
            given |= {atom: (self._evaluate(atom), None) for atom in subgraph.integers}
            # From their nodes, since SymPy may have reordered their arithmetic.
            given |= {number: (self._value(node), None) for number, node in subgraph.floats.items()}
            for node, order in zip(subgraph.operands + subgraph.results, subgraph.orders + subgraph.result_orders):
                if node not in temporaries:
                    given[node] = self._value(node), order
        ids = {operand: position for position, operand in enumerate((*given, *temporaries))}
        launches = [
            (recorded.kernel, [ids[each] for each in (*part.integers, *part.floats, *part.operands, *part.results)])
            for part, recorded in kernels
        ]
        graph = _core.LaunchGraph(launches, [order for _, order in given.values()], host.gpu_of(segment[0].device))
        self.graph.call_function(_launcher(graph), (tuple(value for value, _ in given.values()),))


def write_wrapper(
    module: fx.GraphModule, roles: Roles, partition: Partition, layouts: Layouts, kernels: Kernels
) -> Callable[[list[Any]], Any]:
    writer = _Writer(roles, partition, layouts, kernels)
    writer.write(module.graph)
    forward: Callable[[list[Any]], Any] = fx.GraphModule(module, writer.graph).forward
    return forward
