"""Records an operator for autograd, in place of `torch.library`'s way.

That drops tangents, leaves an argument that was written with the history of its old value, and fails under torch.func.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tilewright import KernelTypeError, KernelValueError
from tilewright._caller import Line, fail
from tilewright._interop.gradients import (
    base_of,
    mark_writes,
    node_maker,
    refuse_tangents,
    refuse_writing_leaves,
    version_of,
)

from .arguments import Lengths, Tensors, flattened, nested, tensor_arguments, tensors_in, with_tensors
from .hiding import call_recorded
from .schema import refuse_onnx
from .taped import Callee, TapedOperator, below_autograd, needs_tape


class _Call(NamedTuple):
    keys: Any
    kwargs: dict[str, Any]
    given: int  # The dispatcher leaves out arguments that have their defaults.
    lengths: Lengths
    result_lengths: Lengths  # Filled by `forward`.
    wants_tangents: bool


class AutogradRule:
    """`record` serves autograd's dispatch keys. `definition` holds what `register_autograd` was given."""

    def __init__(self, definition: Any, overload: Any, function: Callable[..., Any]) -> None:
        self._definition, self._overload, self._function = definition, overload, function
        self._parameters = overload._schema.arguments
        self._subject = "the operator torch.ops." + overload.name().replace("::", ".")
        self._line = Line.at(function.__code__.co_filename, function.__code__.co_firstlineno)
        self._apply = node_maker(overload.name().replace("::", "_"), self._forward, self._backward)

    def record(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled() and torch.autograd.forward_ad._current_level < 0:
            return below_autograd(self._overload, keys, args, kwargs)
        tensors = tensor_arguments(self._parameters, args)
        refuse_tangents(self._subject, tensors)
        if not torch.is_grad_enabled() or not any(tensor.requires_grad for _, tensor, _ in tensors):
            return below_autograd(self._overload, keys, args, kwargs)
        refuse_writing_leaves(self._subject, tensors)
        if any(is_written for _, _, is_written in tensors):
            refuse_onnx(self._overload.name())
        before = [version_of(tensor) for _, tensor, _ in tensors]
        if self._definition._backward_fn is not None:
            results = self._by_formula(keys, args, kwargs)
        elif obstacle := self._obstacle(tensors):
            message = f"a gradient reached {self._subject}, which needs register_autograd because {obstacle}"
            finish = mark_writes(self._subject, tensors, message=message)
            results = below_autograd(self._overload, keys, args, kwargs)
            results = with_tensors(results, map(finish, tensors_in(results)))
        elif needs_tape(tensors):
            results = self._taped(Callee(self._function.__name__, self._subject, self._line), args, kwargs)
        else:
            results = self._by_function(*args, **kwargs)
        self._refuse_undeclared_writes(tensors, before)
        return results

    def _obstacle(self, tensors: Tensors) -> str | None:
        """Why something other than the function may compute the results."""
        if len(self._definition._backend_fns) > 1:
            return "register_kernel has replaced its function"
        subclasses = filter(
            torch.utils._python_dispatch.is_traceable_wrapper_subclass, (each for _, each, _ in tensors)
        )
        return next((f"it was given a {type(each).__name__}" for each in subclasses), None)

    @functools.cached_property
    def _taped(self) -> TapedOperator:
        return TapedOperator(self._definition._lib, self._overload, self._by_function)

    def _by_function(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors = tensor_arguments(self._parameters, args)
        return call_recorded(self._subject, self._line, tensors, functools.partial(self._function, *args, **kwargs))

    def _by_formula(self, keys: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        schema = self._overload._schema
        whole, kwargs = torch._library.utils.fill_defaults(schema, args, kwargs)
        flat, lengths = flattened(whole)
        call = _Call(keys, kwargs, len(args), lengths, [], torch._C._is_fwd_grad_enabled())
        results = nested(self._apply(*flat, call), call.result_lengths)
        return results if len(schema.returns) > 1 else results[0]

    def _refuse_undeclared_writes(self, tensors: Tensors, before: list[int]) -> None:
        for (name, tensor, _), old in zip(tensors, before):
            if old != version_of(tensor) and not any(
                is_written and (base_of(tensor) is base_of(other) or torch._C._is_alias_of(tensor, other))
                for _, other, is_written in tensors
            ):
                fail(KernelValueError, f"{self._subject} wrote its argument '{name}'. List that in mutates_args")

    def _forward(self, context: Any, *given: Any) -> tuple[Any, ...]:
        *flat, call = given
        args = nested(flat, call.lengths)
        # Autograd has turned both off, but the outer levels of torch.func have yet to see the call.
        with torch.enable_grad(), torch.autograd.forward_ad._set_fwd_grad_enabled(call.wants_tangents):
            results = below_autograd(self._overload, call.keys, args, call.kwargs)
        context._call = call
        if setup := self._definition._setup_context_fn:
            keywords = {"keyword_only_inputs": call.kwargs} if call.kwargs else {}
            setup(ctx=context, inputs=args, output=results, **keywords)
        flat, call.result_lengths[:] = flattened(results if isinstance(results, tuple) else [results])
        return tuple(flat)

    def _backward(self, context: Any, *gradients: Any) -> tuple[Any, ...]:
        call, needs = context._call, context.needs_input_grad
        context.needs_input_grad = nested(needs, call.lengths)
        try:
            returned = self._definition._backward_fn(context, *nested(gradients, call.result_lengths))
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
