"""The bodies of PyTorch's higher-order operators, which are graphs of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

# These only call their bodies. Others, such as flex_attention, trace them again.
_CALLERS = ("cond", "while_loop", "invoke_subgraph")


class _Body(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, compiled: Callable[[list[Any]], Any]) -> None:
        super().__init__()
        self._compiled = compiled

    def forward(self, *arguments: Any) -> Any:
        return self._compiled(list(arguments))


def only_calls_bodies(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name() in _CALLERS


def compile_bodies(module: fx.GraphModule, compile: Callable[[fx.GraphModule], Callable[[list[Any]], Any]]) -> None:
    for node in module.graph.find_nodes(op="get_attr"):
        body = getattr(module, node.target, None)
        if isinstance(body, fx.GraphModule) and all(map(only_calls_bodies, node.users)):
            setattr(module, node.target, _Body(compile(body)))
