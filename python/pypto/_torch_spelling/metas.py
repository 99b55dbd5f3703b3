"""PyTorch's meta functions, which check an operator's arguments and give the dtypes of its results."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from . import guards, numbers
from .composites import COMPOSITES
from .proxies import leaves, map_leaves

aten = torch.ops.aten

# The builder checks all that these do, and has less trouble with run-time sizes.
_SELF_CHECKING = {aten.view.default, aten._unsafe_view.default, aten.slice.Tensor, aten.select.int, aten.expand.default}


def _on_meta(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return torch.device("meta") if isinstance(value, torch.device) else numbers.for_meta(value)


def _is_symbolic(value: Any) -> bool:
    return any(map(_is_symbolic, value.shape)) if isinstance(value, torch.Tensor) else isinstance(value, torch.SymInt)


def is_composite(op: Any) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return key in op.py_kernels or bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def _by_its_parts(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = COMPOSITES[op](*args, **kwargs) if op in COMPOSITES else NotImplemented
    return op.decompose(*args, **kwargs) if result is NotImplemented else result


def results_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], *, is_exact: bool) -> Any:
    """Meta tensors. With `is_exact` their shapes are right, and not only their dtypes."""

    def run() -> Any:
        with torch._C._EnablePythonDispatcher():
            return function(*map_leaves(_on_meta, args), **map_leaves(_on_meta, kwargs))

    return guards.accepted(run, is_exact=is_exact)


def expected(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], *, is_exact: bool = False) -> Any:
    """`results_of` for an operator."""
    if op in _SELF_CHECKING and not is_exact and any(map(_is_symbolic, leaves(args))):
        return args[0]
    if any(each.name == "device" and each.kwarg_only for each in op._schema.arguments):
        kwargs = {**kwargs, "device": torch.device("meta")}
    return results_of(functools.partial(_by_its_parts, op) if is_composite(op) else op, args, kwargs, is_exact=is_exact)
