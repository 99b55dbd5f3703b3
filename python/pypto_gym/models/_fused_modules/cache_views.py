"""Hides from users that a cache's layer holds views of larger buffers.

Kernels add tokens in place, so between steps a layer's keys and values are views with room to spare. Users expect what
the stock code leaves: contiguous tensors of their own, which safetensors accepts and which never change. Copying at
each step would cost more than attention does. So a layer that holds views has a subclass of its class, under which
the first look at its keys or values copies them, and gives the layer its own class back. If the views
are codes of 8 bits, that look makes floats of them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .kv_buffers import KvBuffers

OWNER = "_owner_of_views"
_TENSORS = "keys", "values"
# `generate` calls these at each step, and none of them hands a tensor out.
_METHODS_FOR_VIEWS = "get_seq_length", "crop"
_METHODS_FOR_FLOAT_VIEWS = "reorder_cache", "batch_repeat_interleave", "batch_select_indices"


def stock_class(layer: Any) -> type:
    kind: type = vars(type(layer)).get("_stock_class", type(layer))
    return kind


def hold_views(layer: Any, owner: KvBuffers) -> None:
    """`vars(layer)` has the views under their usual names and, until they are copied, their `owner` under `OWNER`."""
    held = vars(layer)
    if OWNER not in held:
        layer.__class__ = _subclass_of(stock_class(layer))
    held["keys"], held["values"], held[OWNER] = owner.shown[0], owner.shown[1], owner


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes:
        return tensor
    with torch.inference_mode(tensor.is_inference()):
        return tensor.clone(memory_format=torch.contiguous_format)


def _in_floats(held: dict[str, Any], name: str) -> torch.Tensor:
    owner = held.get(OWNER)
    return held[name] if owner is None else owner.in_floats(held[name], _TENSORS.index(name))


def _catch_up(layer: Any) -> None:
    owner = None if torch.compiler.is_compiling() else vars(layer).get(OWNER)
    if owner is not None and owner.catch_up is not None:
        owner.catch_up()


def _copy_views(layer: Any) -> None:
    if torch.compiler.is_compiling():  # It cannot trace a change of class, and the stock code only reads the views.
        return
    _catch_up(layer)
    held = vars(layer)
    held.update({name: _compact(_in_floats(held, name)) for name in _TENSORS})
    held.pop(OWNER, None)
    layer.__class__ = stock_class(layer)


def _property(name: str, before: Callable[[Any], None]) -> property:
    def read(layer: Any) -> Any:
        before(layer)
        return _in_floats(layer.__dict__, name) if name in _TENSORS else layer.__dict__[name]

    def write(layer: Any, value: Any) -> None:
        before(layer)
        layer.__dict__[name] = value

    return property(read, write)


def _run_on_views(stock: type, name: str) -> Callable[..., Any]:
    def method(layer: Any, *args: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            return getattr(stock, name)(layer, *args, **options)
        _catch_up(layer)
        held = vars(layer)
        owner = held.get(OWNER)
        if owner and owner.form.is_int8 and name in _METHODS_FOR_FLOAT_VIEWS:
            _copy_views(layer)
        is_cropped_in_place = name == "crop" and owner and owner.shows(held["keys"], held["values"])
        alias: Any = object.__new__(stock)
        alias.__dict__ = held
        result = getattr(stock, name)(alias, *args, **options)
        if owner and is_cropped_in_place:
            owner.follow(held["keys"], held["values"])
        return result

    return method


def _reduce(layer: Any, protocol: int) -> Any:
    _copy_views(layer)
    return layer.__reduce_ex__(protocol)


@functools.cache
def _subclass_of(stock: type) -> type:
    members: dict[str, Any] = {"_stock_class": stock, "__reduce_ex__": _reduce, "__module__": __name__}
    members |= {name: _property(name, _copy_views) for name in _TENSORS}
    if getattr(stock, "is_sliding", False):
        members["cumulative_length"] = _property("cumulative_length", _catch_up)
    members |= {name: _run_on_views(stock, name) for name in (*_METHODS_FOR_VIEWS, *_METHODS_FOR_FLOAT_VIEWS)}
    return type(stock.__name__, (stock,), members)
