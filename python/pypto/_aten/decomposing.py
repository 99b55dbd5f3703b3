"""Which of PyTorch's decompositions serve the operators that have no lowering."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.utils import _pytree

from . import dtypes
from .table import DECOMPOSITIONS, LOWERINGS

aten = torch.ops.aten

_BEYOND_CORE = [
    aten._adaptive_avg_pool2d,
    aten._batch_norm_no_update,
    aten._batch_norm_with_update_functional,
    aten._log_softmax,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten._softmax,
    aten._upsample_nearest_exact1d,
    aten._upsample_nearest_exact2d,
    aten._upsample_nearest_exact3d,
    aten.batch_norm_backward,
    aten.dist,
    aten.lcm,
    aten.ldexp,
    aten.narrow_copy,
    aten.native_batch_norm,
    aten.native_group_norm,
    aten.native_layer_norm,
    aten.new_empty_strided,
    aten.permute_copy,
    aten.tril_indices,
    aten.triu_indices,
    aten.upsample_bicubic2d,
    aten.upsample_nearest1d,
    aten.upsample_nearest2d,
    aten.upsample_nearest3d,
    aten.view_copy,
    aten.unbind_copy,
]
"""Operators that are core ATen themselves, or that PyTorch keeps whole for export."""

_KEPT_WHOLE = {"special_log_ndtr", "resize_as"}
"""Their decompositions end in operators that PyTorch would have to run anyway."""


def _is_wanted(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable or op.overloadpacket.__name__ in _KEPT_WHOLE:
        return False
    # Random numbers are PyTorch's, so that a seed gives eager's. Attention has the tag for its dropout.
    return torch.Tag.nondeterministic_seeded not in op.tags or "attention" in op.name()


def _suits_kernels(given: Any) -> bool:
    if isinstance(given, torch.Tensor):
        return dtypes.is_supported(given.dtype) and given.layout is torch.strided
    return dtypes.is_supported(given) if isinstance(given, torch.dtype) else not isinstance(given, complex)


def _where_it_helps(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """One operator in PyTorch is faster than all its parts in PyTorch, as they would be for complex numbers."""

    @functools.wraps(decomposition)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        is_suited = all(map(_suits_kernels, _pytree.tree_leaves((args, kwargs))))
        return decomposition(*args, **kwargs) if is_suited else NotImplemented

    return guarded


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Functions of PyTorch's tensors, for operators with no lowering. One may decline with `NotImplemented`."""
    theirs = {**core_aten_decompositions(), **get_decompositions(_BEYOND_CORE)}
    chosen = {op: function for op, function in theirs.items() if _is_wanted(op)} | DECOMPOSITIONS
    return {op: _where_it_helps(function) for op, function in chosen.items() if op not in LOWERINGS}
