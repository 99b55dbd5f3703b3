"""Records an operator for autograd, in place of `torch.library`'s way.

That drops tangents, leaves an argument that was written with the history of its old value, and fails under torch.func.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tilewright import KernelTypeError, KernelValueError
from tilewright._caller import fail
from tilewright._interop.gradients import MissingBackward, mark_writes, node_maker, refuse_tangents

from .schema import tensor_arguments

_Lengths = list[int | None]


def _flattened(values: Iterable[Any]) -> tuple[list[Any], _Lengths]:
    """Autograd does not look inside lists of tensors. Gives the length of each, and None for other values."""
    tensor_type = sys.modules["torch"].Tensor
    flat: list[Any] = []
    lengths: _Lengths = []
    for value in values:
        is_list = isinstance(value, list) and any(isinstance(each, tensor_type) for each in value)
        flat += value if is_list else [value]
        lengths.append(len(value) if is_list else None)
    return flat, lengths


def _nested(flat: Iterable[Any], lengths: _Lengths) -> tuple[Any, ...]:
    rest = iter(flat)
    return tuple(next(rest) if length is None else list(itertools.islice(rest, length)) for length in lengths)


class _Call(NamedTuple):
    keys: Any
    kwargs: dict[str, Any]
    given: int  # The dispatcher leaves out arguments that have their defaults.
    lengths: _Lengths
    result_lengths: _Lengths  # Filled by `forward`.
    wants_tangents: bool


class AutogradRule:
    """`record` serves autograd's dispatch keys. `definition` holds what `register_autograd` was given."""

    def __init__(self, definition: Any, overload: Any) -> None:
        self._definition, self._overload = definition, overload
        self._subject = "the operator torch.ops." + overload.name().replace("::", ".")
        self._apply = node_maker(overload.name().replace("::", "_"), self._forward, self._backward)

    def record(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        torch, schema = sys.modules["torch"], self._overload._schema
        if not torch.is_grad_enabled() and torch.autograd.forward_ad._current_level < 0:
            return self._below_autograd(keys, args, kwargs)
        tensors = tensor_arguments(schema, args)
        refuse_tangents(self._subject, tensors)
        if not torch.is_grad_enabled() or not any(tensor.requires_grad for _, tensor, _ in tensors):
            return self._below_autograd(keys, args, kwargs)
        mark_writes(self._subject, tensors)
        whole, kwargs = torch._library.utils.fill_defaults(schema, args, kwargs)
        flat, lengths = _flattened(whole)
        call = _Call(keys, kwargs, len(args), lengths, [], torch._C._is_fwd_grad_enabled())
        before = _versions(tensors)
        results = _nested(self._apply(*flat, call), call.result_lengths)
        self._refuse_undeclared_writes(tensors, before)
        return results if len(schema.returns) > 1 else results[0]

    def _refuse_undeclared_writes(self, tensors: Sequence[tuple[str, Any, bool]], before: list[int]) -> None:
        is_alias = sys.modules["torch"]._C._is_alias_of
        for (name, tensor, _), old, new in zip(tensors, before, _versions(tensors)):
            if old != new and not any(is_written and is_alias(tensor, other) for _, other, is_written in tensors):
                fail(KernelValueError, f"{self._subject} wrote its argument '{name}'. List that in mutates_args")

    def _below_autograd(self, keys: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        native = sys.modules["torch"]._C
        with native._AutoDispatchBelowAutograd():
            return self._overload.redispatch(keys & native._after_autograd_keyset, *args, **kwargs)

    def _forward(self, context: Any, *given: Any) -> tuple[Any, ...]:
        torch = sys.modules["torch"]
        *flat, call = given
        args = _nested(flat, call.lengths)
        # Autograd has turned both off, but the outer levels of torch.func have yet to see the call.
        with torch.enable_grad(), torch.autograd.forward_ad._set_fwd_grad_enabled(call.wants_tangents):
            results = self._below_autograd(call.keys, args, call.kwargs)
        context._call, context._missing = call, None
        if self._definition._backward_fn is None:
            message = (
                f"{self._subject} has no autograd formula, but a gradient reached it. "
                "Call it under torch.no_grad(), or give it one with register_autograd"
            )
            context._missing = MissingBackward(message, flat)
        elif setup := self._definition._setup_context_fn:
            keywords = {"keyword_only_inputs": call.kwargs} if call.kwargs else {}
            setup(ctx=context, inputs=args, output=results, **keywords)
        flat, call.result_lengths[:] = _flattened(results if isinstance(results, tuple) else [results])
        return tuple(flat)

    def _backward(self, context: Any, *gradients: Any) -> tuple[Any, ...]:
        if context._missing is not None:
            return (*context._missing(gradients), None)
        call, needs = context._call, context.needs_input_grad
        context.needs_input_grad = _nested(needs, call.lengths)
        try:
            returned = self._definition._backward_fn(context, *_nested(gradients, call.result_lengths))
        finally:
            context.needs_input_grad = needs
        returned = returned if isinstance(returned, tuple) else (returned,)
        if not call.given <= len(returned) <= len(call.lengths):
            fail(
                KernelTypeError,
                f"the backward of {self._subject} must return {len(call.lengths)} gradients, not {len(returned)}",
            )
        flat: list[Any] = []
        for gradient, length in itertools.zip_longest(returned, call.lengths):
            flat += [gradient] if length is None else [None] * length if gradient is None else gradient
        return (*flat, None)


def _versions(tensors: Sequence[tuple[str, Any, bool]]) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for _, tensor, _ in tensors]
