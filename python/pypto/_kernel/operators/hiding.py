"""Runs an operator's function under autograd, and notices where it hides its work from that.

A function written for `no_grad` may go through NumPy or a pointer. It still runs, and its outputs refuse a gradient.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tilewright import Error
from tilewright._caller import Line, calling_line
from tilewright._interop.gradients import (
    base_of,
    is_differentiable,
    refusing_gradients,
    take_history_of_write,
    version_of,
)
from tilewright._library_code import is_own_namespace

from .arguments import Tensors, tensors_in, with_tensors

# These give away a tensor's elements. Code detaches a tensor for them out of habit, so that is no sign of intent.
_EXPORTS = frozenset(
    {
        "numpy",
        "tolist",
        "data_ptr",
        "const_data_ptr",
        "storage",
        "untyped_storage",
        "__array__",
        "__dlpack__",
        "__cuda_array_interface__",
    }
)
# On a detached tensor, these give the constant that the user has asked for.
_READS = frozenset({"data", "item", "__float__", "__complex__", "detach_"})
_CUTS = frozenset({"detach", "_set_grad_enabled", "tensor", "new_tensor"})
_NOTED = _EXPORTS | _READS | _CUTS


def _is_called_by_us() -> bool:
    frame = sys._getframe(3)
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).partition(".")[0] == "torch":
        frame = frame.f_back
    return is_own_namespace(frame.f_globals)


class _Watch(TorchFunctionMode):  # type: ignore[misc]
    hiding: tuple[str, Line] | None = None
    """The first thing that autograd could not follow."""
    _has_detached = False

    def __torch_function__(self, function: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        name = getattr(function.__self__, "__name__", "") if name == "__get__" else name
        # Forward mode is off inside a `torch.autograd.Function`, which answers for its own derivative.
        if name in _NOTED and torch._C._is_fwd_grad_enabled():
            self._note(name, args[0] if args else None)
        try:
            returned = function(*args, **(kwargs or {}))
        except RuntimeError as error:
            if isinstance(error, Error) or not torch.is_grad_enabled():
                raise
            return self._despite(error, function, args, kwargs or {})
        if type(returned) is tuple:
            _allow_writes(returned)
        return returned

    def _note(self, name: str, subject: Any) -> None:
        if _is_called_by_us():
            return
        if name in _CUTS:
            self._has_detached |= name == "_set_grad_enabled" or getattr(subject, "requires_grad", False)
        elif is_differentiable(subject) and (subject.requires_grad or (self._has_detached and name in _EXPORTS)):
            self._hide(f"uses a tensor's `{name}` here")

    def _hide(self, how: str) -> None:
        self.hiding = self.hiding or (how, calling_line())

    def _despite(self, error: Exception, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Makes a call that has failed, if it was only autograd that objected."""
        out = kwargs.get("out")
        # A view passes for a leaf after a write to another part of its base, until it is asked for its `grad_fn`.
        if [each for each in tensors_in([args, out]) if each._base is not None and each.grad_fn is not None]:
            with contextlib.suppress(RuntimeError):
                return function(*args, **kwargs)
        if isinstance(out, torch.Tensor):
            value = function(*args, **{key: each for key, each in kwargs.items() if key != "out"})
            if (value.shape, value.dtype) == (out.shape, out.dtype):
                return out.copy_(value)
        with torch.no_grad():
            returned = function(*args, **kwargs)
        self._hide(f"does what autograd refuses ({str(error).rstrip('.')})")
        return returned


def _allow_writes(returned: tuple[Any, ...]) -> None:
    """Autograd forbids writing the views that `split` and its like give, but can treat them as it does slices."""
    autograd = torch._C._autograd
    for each in returned:
        is_view = isinstance(each, torch.Tensor) and each._base is not None
        if is_view and autograd._get_creation_meta(each) == autograd.CreationMeta.MULTI_OUTPUT_NODE:
            autograd._set_creation_meta(each, autograd.CreationMeta.DEFAULT)


def _unreached(inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor], first_node: int) -> list[torch.Tensor]:
    """The inputs to which no path leads back from the outputs, along the nodes that are numbered from `first_node`."""
    pending, seen = [each.grad_fn for each in outputs], {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if node._sequence_nr() >= first_node:
                pending += [earlier for earlier, _ in node.next_functions]
    leaves = {id(getattr(node, "variable", None)) for node in seen}
    return [each for each in inputs if (id(each) not in leaves if each.is_leaf else each.grad_fn not in seen)]


def _with_zero_gradients(results: Any, inputs: Sequence[torch.Tensor]) -> Any:
    """A compiled graph cannot leave the gradient of an unused argument None, and `opcheck` compares the two."""
    if not inputs:
        return results
    zero: Any = sum(each[None][:0].sum().cpu() for each in inputs)
    outputs = tensors_in(results)
    joined = next((each for each in outputs if each.requires_grad), None)
    takers = [each is joined if joined is not None else is_differentiable(each) for each in outputs]
    return with_tensors(results, (each - zero.to(each) if takes else each for each, takes in zip(outputs, takers)))


def call_recorded(subject: str, defined_at: Line, arguments: Tensors, call: Callable[[], Any]) -> Any:
    """Gives what `call` does. Some of its `arguments` require grad."""
    inputs = [tensor for _, tensor, _ in arguments if tensor.requires_grad]
    written = [(name, tensor) for name, tensor, is_written in arguments if is_written and is_differentiable(tensor)]
    before = [(base_of(tensor).grad_fn, version_of(tensor)) for _, tensor in written]
    first_node = torch._C._autograd._get_sequence_nr()
    with torch.autograd.forward_ad._set_fwd_grad_enabled(True), _Watch() as watch:
        results = call()

    outputs, hiding = tensors_in(results), watch.hiding
    is_recorded = any(each.requires_grad for each in outputs)
    for (name, tensor), (node, version) in zip(written, before):
        if base_of(tensor).grad_fn is not node:
            is_recorded = True
        elif tensor.requires_grad and version_of(tensor) != version:
            hiding = hiding or (f"writes '{name}' with gradients off", defined_at)
    # With nothing to compute, a function may return early.
    everything = [*outputs, *(tensor for _, tensor in written)]
    if not is_recorded and all(any(each.numel() for each in tensors) for tensors in (inputs, everything)):
        hiding = hiding or ("computes no output in a way that autograd records", defined_at)
    if hiding is None:
        return results if written else _with_zero_gradients(results, _unreached(inputs, outputs, first_node))

    how, line = hiding
    message = f"a gradient reached {subject}, whose function {how}. Give it a formula with register_autograd"
    for name, tensor in written:
        take_history_of_write(subject, name, tensor, refusing_gradients(message, inputs, line, tensor.detach()))
    return with_tensors(results, (refusing_gradients(message, inputs, line, each.detach()) for each in outputs))
