"""Attention in any model that takes its attention function from transformers' `AttentionInterface`.

The module's own `forward` runs, with an interface of its own. The config still says `sdpa` or `eager`, so the masks,
the branches on that name and all that is saved stay as they are, and so do other models with the same config.
"""

from __future__ import annotations

import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..._kernels.any_attention import any_attention, decode_heads
from ..._kernels.flash_decoding import flash_decode
from .._eager_attention import Meaning, meaning_of
from .._errors import Decline
from .._guard import check_tensor
from .._modes import autocast_dtype, narrowed, needs_gradients
from .._purity import written_by
from .._rules import Block, Builder
from .._snapshot import recorder_of
from .._stock_code import stock_code_of
from .._verifying import Verifier, untested_version

_INTERFACE = "ALL_ATTENTION_FUNCTIONS"
_SDPA = Meaning(frozenset({"position_bias"}), has_sinks=False)


def uses_the_interface(module: nn.Module) -> bool:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and _INTERFACE in code.co_names


def _with_globals(function: Any, changes: dict[str, Any]) -> Any:
    """A copy, inside copies of its decorators."""
    namespace, cells, inner = function.__globals__, function.__closure__, getattr(function, "__wrapped__", None)
    if inner is None:
        namespace = namespace | changes
    elif isinstance(inner, types.FunctionType) and any(cell.cell_contents is inner for cell in cells or ()):
        own = types.CellType(_with_globals(inner, changes))
        cells = tuple(own if cell.cell_contents is inner else cell for cell in cells)
    else:
        raise Decline("its forward has a decorator that hides it")
    copy = types.FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _for_each_head(scores: torch.Tensor | None, shape: tuple[int, ...], dtypes: tuple[Any, ...]) -> torch.Tensor | None:
    if scores is None:
        return None
    fits = scores.shape == shape or (scores.dim() == 4 and all(a in (1, b) for a, b in zip(scores.shape, shape)))
    if not fits or scores.dtype not in dtypes:
        raise Decline("its mask or its bias is not of the shape and dtype of its scores")
    return scores if scores.shape == shape else scores.expand(shape)


class _Attend:
    """An attention function, which gives what `stock` would. `eager` is None if that is transformers' `sdpa`."""

    def __init__(self, fused: AttentionFunction, stock: Callable[..., Any], eager: Meaning | None) -> None:
        self._fused, self._stock, self._eager = weakref.proxy(fused), stock, eager
        self._meaning, version = eager or _SDPA, untested_version()
        self._verifier = version and Verifier(self._on_kernels, f"transformers {version}")

    def __call__(self, *args: Any, **options: Any) -> Any:
        try:
            if self._verifier:
                self._verifier.check(self._stock, args, options)
            return self._on_kernels(*args, **options)
        except Decline as decline:
            self._fused._note(str(decline))  # The cache already has the new keys, so the module cannot start again.
        return self._stock(*args, **options)

    def _on_kernels(
        self,
        module: nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        *others: Any,
        **options: Any,
    ) -> tuple[torch.Tensor, None]:
        heeded, has_sinks = self._meaning
        bias = options.get("position_bias") if "position_bias" in heeded else None
        cap = options.get("softcap") if "softcap" in heeded else None
        sinks = module.sinks if has_sinks else None
        self._check_options(module, others, options)
        self._check_tensors(query, key, value, attention_mask, bias, sinks)
        is_training = bool(autocast_dtype(query)) or needs_gradients(query, key, value, attention_mask, bias, sinks)
        query, key, value = map(narrowed, (query, key, value))
        shape = batch, heads, queries, keys = self._shape_of_scores(query, key, value)
        width, value_width, scale = query.shape[3], value.shape[3], options.get("scaling")
        scale, floats = width**-0.5 if scale is None else float(scale), (query.dtype, torch.float32)
        # Eager attention would add a mask of bools to the scores.
        mask = _for_each_head(attention_mask, shape, floats if self._eager else (*floats, torch.bool))
        bias = _for_each_head(bias, shape, floats)
        lowest = 0.0 if bias is None or mask is None else max(torch.finfo(each.dtype).min for each in (key, bias))
        if queries == 1 and value_width == width and not is_training:
            if key.shape[1] == heads and cap is None and sinks is None:
                return decode_heads(query, key, value, scale, mask, bias, lowest), None
            if bias is None and (mask is None or mask.stride(1) == 0):
                rows = None if mask is None else mask[:, 0].contiguous()
                by_token = query.transpose(1, 2).contiguous()
                return flash_decode(by_token, (key, value), 0, keys, scale, rows, cap, sinks), None
        is_causal = options.get("is_causal")
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        is_causal = bool(is_causal and mask is None and queries > 1 and not self._eager)
        out = query.new_empty(batch, queries, heads, value_width)
        rounds = is_training and query.dtype != torch.float32
        any_attention(query, key, value, out, scale, is_causal, mask, bias, lowest, cap, sinks, rounds)
        return out, None

    def _check_options(self, module: nn.Module, others: tuple[Any, ...], options: dict[str, Any]) -> None:
        """The stock functions pass over the options that this does, such as a window, which the mask also has."""
        if others or not isinstance(options.get("scaling"), (int, float, types.NoneType)):
            raise Decline("its attention function is given further arguments")
        if options.get("dropout") and (module.training or not self._eager):
            raise Decline("dropout is active")
        if options.get("output_attentions"):
            raise Decline("output_attentions is set")
        if not self._eager and options.get("softcap") is not None:
            raise Decline("its attention is sdpa, which has no soft cap")
        if self._eager and options.get("scaling") is None:
            raise Decline("its attention is eager, and is given no scale")
        for hook in module._forward_hooks.values() if self._eager else ():
            if (recorder := recorder_of(hook)) is None:
                raise Decline("its attention is eager, and a hook may want the weights")
            if recorder[1] in (recorder[0].get() or ()) and "hidden_states" not in recorder[1]:
                raise Decline(f"output_{recorder[1]} is set")

    def _check_tensors(self, query: Any, key: Any, value: Any, *others: Any) -> None:
        tensors = [query, key, value, *[each for each in others if each is not None]]
        for each in tensors:
            if not isinstance(each, torch.Tensor) or not (
                (each.is_cpu and query.is_cpu) or each.device == query.device
            ):
                raise Decline("its attention function is not given tensors on one device")
            check_tensor(each)

    def _shape_of_scores(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> tuple[int, int, int, int]:
        q, k, v = tuple(query.shape), tuple(key.shape), tuple(value.shape)
        fits = len(q) == len(k) == len(v) == 4 and (q[0], q[3]) == (k[0], k[3]) and k[:3] == v[:3]
        if not fits or 0 in q or 0 in k or q[1] % k[1] or not query.dtype == key.dtype == value.dtype:
            raise Decline("its queries, keys and values are not batches of heads, of one dtype")
        return q[0], q[1], q[2], k[2]


class AttentionFunction(Block):
    """The rest of the module, with its cache and its rotation, is the stock code."""

    differentiable = True
    _follows_autocast = True
    _checks_its_tensors = True
    _follows_changes = True

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        self._called = tuple(module._modules)
        forward = inspect.unwrap(type(module).forward)
        stock, names = forward.__globals__.get(_INTERFACE), forward.__code__.co_names
        # Only the globals of code that the snapshot has read are known to stay as they are copied.
        if _INTERFACE not in stock_code_of(module).names or not hasattr(stock, "_local_mapping"):
            raise Decline("its attention function does not come from transformers")
        if written := written_by(forward.__code__):
            raise Decline(f"it sets '{written}'")
        interface = type(stock)()
        interface.update(stock._local_mapping)
        # A snapshot watches the function that this field selects.
        implementation = getattr(vars(module).get("config"), "_attn_implementation_internal", None)
        eager = [forward.__globals__.get(name) for name in names if "eager_attention" in name]
        if implementation == "sdpa":
            interface["sdpa"] = _Attend(self, stock["sdpa"], None)
        elif implementation == "eager" and len(eager) == 1 and "eager" not in stock:
            interface["eager"] = _Attend(self, eager[0], meaning_of(eager[0]))
        else:
            raise Decline(f"its attention is {implementation}, for which there is no kernel")
        self._forward = _with_globals(type(module).forward, {_INTERFACE: interface})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._forward(self._module(), *args, **kwargs)
