"""Lets a custom operator write a tensor where it lies. AOTAutograd has it write a copy, and copies that back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2, auto_functionalized_v2_dense
from torch.fx import Graph, Node, map_arg

from pypto._aten import LOWERINGS, Kind

from .nodes import aten, is_alias, is_item, is_number, operator_node


def call_in_place(operator: Any, copied: tuple[int, ...], /, **kwargs: Any) -> Any:
    """Nothing that reads what it writes may move past it."""
    return auto_functionalized_v2_dense(operator, copied, **kwargs)


def may_share_memory(node: Node) -> bool:
    """Whether a result that PyTorch computes may lie in one of its arguments."""
    return is_alias(node) or operator_node(node).target is call_in_place


def _with_views(node: Node, *, recomputed: bool) -> Iterator[Node]:
    """The nodes that share its memory and, if asked, those that a later kernel would compute from it again."""
    yield node
    for user in node.users:
        lowering = LOWERINGS.get(operator_node(user).target)
        if is_alias(user) or (recomputed and lowering and lowering.kind is Kind.VIEW):
            yield from _with_views(user, recomputed=recomputed)


def _is_last_use(call: Node, base: Node, final: Node | None, positions: dict[Node, int]) -> bool:
    views = set(_with_views(base, recomputed=True))
    taken: list[Node] = []
    map_arg(call.kwargs, taken.append)
    users = {user for view in views for user in view.users if not is_number(user)} - {call, final}
    return sum(each in views for each in taken) == 1 and all(positions[user] < positions[call] for user in users)


def _is_returned(node: Node) -> bool:
    return any(user.op == "output" for view in _with_views(node, recomputed=False) for user in view.users)


def write_in_place(graph: Graph) -> None:
    """Needs a graph that writes its arguments only at its end."""
    positions = {node: position for position, node in enumerate(graph.nodes)}
    # For each value that lies in an argument which is written, the copy that ends the graph.
    finals = {write.args[0]: write for write in graph.find_nodes(op="call_function", target=aten.copy_.default)}
    for call in graph.find_nodes(op="call_function", target=auto_functionalized_v2):
        if not isinstance(call.args[0], torch._ops.OpOverload):
            continue
        bases, copied = call.kwargs["_all_bases"], []
        first = len(call.meta["val"]) - len(bases)
        for number, base in enumerate(bases):
            results = [user for user in call.users if is_item(user) and user.args[1] == first + number]
            final = finals.get(base)
            if final:
                is_ours = final.args[1] is not base and (
                    final.args[1] in results or not any(map(_is_returned, results))
                )
            else:
                is_ours = base.op == "call_function" and not is_alias(base)
            if not is_ours or not _is_last_use(call, base, final, positions):
                copied.append(number)
            elif final:
                finals |= dict.fromkeys(results, final)
        if len(copied) < len(bases):
            call.target, call.args = call_in_place, (call.args[0], tuple(copied))
    for final in [final for value, final in finals.items() if value is final.args[1]]:
        final.replace_all_uses_with(final.args[0])
        graph.erase_node(final)
