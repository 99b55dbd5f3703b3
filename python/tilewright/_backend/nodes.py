"""What a node of an ATen graph says about itself."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.fx import Node

import pypto
from pypto._aten import LOWERINGS, Kind

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_FRAME = re.compile(r'File "(.*)", line (\d+), in ')
_LIBRARIES = tuple(f"{package.__path__[0]}/" for package in (torch, pypto))


def example(node: Node) -> Any:
    """Its fake result."""
    return node.meta.get("val")


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def is_number(node: Node) -> bool:
    return isinstance(example(node), (*SYMBOLIC, int, float))


def operands(node: Node) -> list[Node]:
    """The nodes that it takes, less the numbers."""
    return [each for each in node.all_input_nodes if not is_number(each)]


def is_item(node: Node) -> bool:
    """Whether it picks one of an operator's results."""
    return node.target is operator.getitem


def operator_node(node: Node) -> Node:
    return operator_node(node.args[0]) if is_item(node) else node


def kind_of(node: Node) -> Kind:
    return LOWERINGS[operator_node(node).target].kind


def is_alias(node: Node) -> bool:
    """Whether, in PyTorch, its result shares the memory of its argument."""
    target = operator_node(node).target
    return target is aten._unsafe_view.default or getattr(target, "is_view", False)


def mutates(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return isinstance(node.target, torch._ops.OpOverload) and schema is not None and schema.is_mutable


def name_of(node: Node) -> str:
    call = operator_node(node)
    # Operators with side effects, and those that write their arguments, come inside higher-order ones.
    target = next((each for each in call.args if isinstance(each, torch._ops.OpOverload)), call.target)
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket)
    return getattr(target, "__name__", str(target))


def users_kernel(node: Node) -> str | None:
    """The name of the `pypto.jit` kernel or the derived backward that it calls, if it calls one."""
    if not is_item(node) and name_of(node).startswith("tilewright.derived_backward"):
        return f"{node.args[0]}_backward"
    if is_item(node) or not name_of(node).startswith("tilewright.launch_"):
        return None
    call: str = node.kwargs.get("call") or node.args[0]
    return call.partition(".")[0]


def line_of(node: Node) -> tuple[str, int]:
    """The innermost line outside PyTorch and the language that led to it."""
    while not node.meta.get("stack_trace") and node.users:  # AOTAutograd adds nodes that have none.
        node = next(iter(node.users))
    frames = [(file, int(number)) for file, number in _FRAME.findall(node.meta.get("stack_trace") or "")]
    outside = [frame for frame in frames if not frame[0].startswith(_LIBRARIES)]
    return (outside or frames or [("<torch.compile>", 0)])[-1]


def key_of(value: Any, key_of_node: Callable[[Node], Hashable]) -> Hashable:
    """Equal only for arguments that mean the same: 1, 1.0 and True all differ, as do 0.0 and -0.0."""
    if isinstance(value, Node):
        return key_of(example(value), key_of_node) if is_number(value) else key_of_node(value)
    if isinstance(value, (list, tuple)):
        return tuple(key_of(item, key_of_node) for item in value)
    if isinstance(value, dict):
        return tuple((name, key_of(item, key_of_node)) for name, item in sorted(value.items()))
    if isinstance(value, torch.Tensor):
        return value.dtype, value.device, key_of(value.shape, key_of_node)
    if isinstance(value, SYMBOLIC):
        return "symbolic", value.node.expr
    return repr(value)


def call_key(node: Node, key_of_node: Callable[[Node], Hashable]) -> Hashable:
    return node.target, key_of(node.args, key_of_node), key_of(node.kwargs, key_of_node)


def signature(node: Node) -> Hashable:
    """Equal for nodes that are lowered alike."""
    return call_key(node, lambda each: key_of(example(each), id))
