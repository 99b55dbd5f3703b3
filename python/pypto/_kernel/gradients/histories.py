"""An output buffer that serves call after call must not chain their graphs together.

A write keeps the history of the old contents, in case it leaves some in place. That would hold every earlier
call's saved tensors, and lead each backward into the graph of the step before.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from .derivative import Slots


def sizes_of(values: Sequence[Any]) -> list[Any]:
    """With the recording, they decide which elements a kernel replaces, unless its data does."""
    return [None if type(value) is float else getattr(value, "shape", value) for value in values]


def _can_cut(tensor: Any) -> bool:
    return tensor._base is None and not tensor.retains_grad


def cut_if_replaced(tensor: Any, slot: int, notes: object, sizes: list[Any]) -> bool:
    """Does so if all of its history is one call that wrote the very elements which this call replaces."""
    earlier = getattr(tensor.grad_fn, "call", None)
    plan = getattr(earlier, "plan", None)
    if earlier is None or plan is None or plan.notes is not notes or earlier.sizes != sizes or not _can_cut(tensor):
        return False
    if plan.outputs[tensor.output_nr] != slot or slot in plan.wanted:
        return False
    tensor.detach_()
    return True


def note_if_spent(context: Any) -> None:
    """For a node that writes, when its backward runs."""
    context.is_spent = not sys.modules["torch"]._C._autograd._get_current_graph_task_keep_graph()


def cut_spent(slots: Slots, tensors: Sequence[Any]) -> Slots:
    """Cuts the histories that have been freed. The backward must then check that no gradient reaches them."""
    spent = []
    for slot, tensor in zip(slots, tensors):
        if getattr(tensor.grad_fn, "is_spent", False) and _can_cut(tensor):
            tensor.detach_()
            spent.append(slot)
    return tuple(spent)
