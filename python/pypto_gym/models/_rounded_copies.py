"""The rounded copies of weights. A copy is kept only while every write to its weight would be seen."""

import threading
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from .._kernels.operands import Operand
from . import _memory as memory
from ._quantising import quantise


class _Copy(NamedTuple):
    layout: tuple[Any, ...]
    format: str
    operand: Operand


_copies: weakref.WeakKeyDictionary[torch.UntypedStorage, _Copy] = weakref.WeakKeyDictionary()
_lock = threading.Lock()
_copies_made = 0


def _layout_of(weight: torch.Tensor, is_transposed: bool) -> tuple[Any, ...]:
    return weight.dtype, weight.shape, weight.stride(), weight.storage_offset(), is_transposed


def _take_charge_of(weight: torch.Tensor) -> bool:
    """A view that exists already may be a raw pointer, through which a write would go unseen."""
    if memory.has_other_views(weight):
        return False
    if memory.watch_for_writes(weight):
        return True
    if not weight.is_cpu or not memory.is_mapped_privately(weight):
        return False
    memory.move_to_own_memory(weight)
    return True


def copy_of(weight: torch.Tensor, format: str, is_transposed: bool = False) -> Operand | None:
    """None if the weight must be rounded afresh for each use. The copy is always [outputs, inputs]."""
    global _copies_made
    with _lock:
        copy, layout = _copies.get(weight.untyped_storage()), _layout_of(weight, is_transposed)
        if copy is None or not memory.is_unwritten(weight) or copy[:2] != (layout, format):
            if copy is not None:
                del _copies[weight.untyped_storage()], copy
                _copies_made += 1
            if not _take_charge_of(weight):
                return None
            copy = _Copy(layout, format, quantise(weight.detach().mT if is_transposed else weight.detach(), format))
            memory.watch_for_writes(weight)  # The launch counted as one.
            _copies[weight.untyped_storage()] = copy
            _copies_made += 1
    return copy.operand


def stamp(weights: Iterable[torch.Tensor]) -> tuple[Any, ...]:
    """It changes if a copy of one of these goes out of date."""
    return _copies_made, list(map(memory.is_unwritten, weights))


def forget(weight: torch.Tensor) -> None:
    with _lock:
        if weight.untyped_storage() in _copies:
            del _copies[weight.untyped_storage()]
            weight.data_ptr()  # This clears the mark.
