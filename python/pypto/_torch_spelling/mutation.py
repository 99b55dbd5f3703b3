"""In-place and `out=` operators, as their functional forms and a store."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from pypto._aten import dtypes
from pypto._ops import core

from .proxies import Proxy, same_sizes

_PLACEMENT = {"dtype", "layout", "device", "pin_memory"}


def _inputs(op: Any) -> list[tuple[str, bool]]:
    kept = (each for each in op._schema.arguments if not (each.is_out or (each.kwarg_only and each.name in _PLACEMENT)))
    return [(str(each.type), each.kwarg_only) for each in kept]


@functools.cache
def functional_form(op: Any) -> Any:
    """None if it has none."""
    name = op.overloadpacket.__name__
    packet = getattr(torch.ops.aten, name.removesuffix("_"), None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet is not None else []
    return next((each for each in overloads if not each._schema.is_mutable and _inputs(each) == _inputs(op)), None)


def outputs(op: Any) -> list[str]:
    return [each.name for each in op._schema.arguments if each.is_out]


def store(op: Any, target: Proxy, result: Proxy) -> None:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {target.dtype}")
    value = core.relabel(result.value, dtypes.from_torch(target.dtype))
    shape: Sequence[Any] = target.value.shape
    is_resized = outputs(op) and any(core.is_constant(size, 0) for size in shape)
    if torch.Tag.inplace_view in op.tags or (is_resized and not same_sizes(value.shape, shape)):
        target.become(value)
    else:
        core.check_shape(value, shape, f"what {op.overloadpacket.__name__} stores")
        target.store(value)
