"""Changes to an ATen graph before it is cut into kernels."""

from __future__ import annotations

import operator
from collections.abc import Hashable

import torch
from torch.fx import Graph, GraphModule, Node

from pypto._aten import LOWERINGS, Kind

from .in_place import may_share_memory, write_in_place
from .nodes import aten, call_key, example, is_alias, is_item, mutates, operands, operator_node


def _describe_constants(module: GraphModule) -> None:
    for node in module.graph.find_nodes(op="get_attr"):
        value = operator.attrgetter(node.target)(module)
        if isinstance(value, torch.Tensor) and example(node) is None:
            node.meta["val"] = value


def _move_scalars(graph: Graph) -> None:
    """PyTorch lets a CPU tensor of rank 0 meet a GPU's tensors, and Dynamo makes such tensors of floats."""
    moved: dict[tuple[Node, torch.device], Node] = {}
    for node in graph.nodes:
        result = example(node)
        if node.target not in LOWERINGS or torch.Tag.pointwise not in node.target.tags or result.device.type == "cpu":
            continue
        for each in operands(node):
            scalar = example(each)
            if scalar.dim() > 0 or scalar.device.type != "cpu":
                continue
            if (each, result.device) not in moved:
                with graph.inserting_before(node):
                    copy = graph.call_function(aten._to_copy.default, (each,), {"device": result.device})
                with result.fake_mode:
                    copy.meta = node.meta | {"val": result.new_empty((), dtype=scalar.dtype)}
                moved[each, result.device] = copy
            node.replace_input_with(each, moved[each, result.device])


def _outputs_and_their_bases(graph: Graph) -> set[Node]:
    found: set[Node] = set()
    pending = [each for node in graph.find_nodes(op="output") for each in node.all_input_nodes]
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            # An operator that we do not know may return its argument.
            may_share = is_item(node) or is_alias(node) or node.target not in LOWERINGS
            pending += operands(node) if may_share else []
    return found


def _merge_repeats(graph: Graph) -> None:
    """Common subexpressions, such as the mask that each layer converts. Outputs keep memory of their own."""
    kept = _outputs_and_their_bases(graph)
    first: dict[Hashable, Node] = {}
    for node in list(graph.nodes):
        if operator_node(node).target not in LOWERINGS or node in kept:
            continue
        same = first.setdefault(call_key(node, id), node)
        if same is not node:
            node.replace_all_uses_with(same)
            graph.erase_node(node)


def writes_before_the_end(graph: Graph) -> bool:
    """Whether the graph does more than compute values and then copy some of them into its arguments."""
    written: set[Node] = set()
    for node in graph.nodes:
        if node.op == "output":
            break
        if not written.isdisjoint(node.all_input_nodes):
            return True
        if mutates(node):
            if node.target is not aten.copy_.default or node.args[0].op != "placeholder":
                return True
            written |= {node, node.args[0]}
    return False


def _clone_written_values(graph: Graph) -> None:
    """Each value that goes into an argument gets a node of its own, which no write can change."""
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        value = write.args[1]
        lowering = LOWERINGS.get(operator_node(value).target)
        is_new = (
            lowering.kind is not Kind.VIEW if lowering else value.op == "call_function" and not may_share_memory(value)
        )
        if isinstance(example(value), torch.Tensor) and not is_new:
            with graph.inserting_before(write):
                clone = graph.call_function(aten.clone.default, (value,))
            with example(write.args[0]).fake_mode:
                clone.meta = write.meta | {"val": example(value).clone()}
            write.update_arg(1, clone)


def rewrite(module: GraphModule) -> None:
    _describe_constants(module)
    _move_scalars(module.graph)
    if not writes_before_the_end(module.graph):
        _merge_repeats(module.graph)
        write_in_place(module.graph)
        _clone_written_values(module.graph)
