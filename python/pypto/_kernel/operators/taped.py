"""An operator's derived backward, where a tracer, a transform or a dispatch mode sees each operator.

The call becomes `NAME__taped`, which also returns the token of a `Tape`, and its backward becomes
`tilewright::derived_backward`. Both are opaque. So the function's Python runs on real tensors, as it does eagerly, and
a graph from PyTorch's disk caches assumes nothing about what the function computes or saves.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tilewright import Error, KernelValueError, UnsupportedError
from tilewright._caller import Line, fail
from tilewright._errors import StaleValueError
from tilewright._interop.gradients import (
    base_of,
    is_differentiable,
    node_maker,
    placeholder_for,
    refuse_tangents,
    refusing_gradients,
    take_history_of_write,
    version_of,
    zero_or_refusal,
)
from tilewright._interop.tracers import is_intercepted

from ..capturing.torch_watch import current
from .arguments import Tensors, tensor_arguments, tensors_in, with_tensors
from .batching import call_for_each, results_for_each, stacked
from .tape import OverwrittenError, Tape, keeping, tape_of, unshared

_CALLEE = "str tape_name, str tape_subject, str tape_file, int tape_line"
_library = torch.library.Library("tilewright", "FRAGMENT")
zero_or_refusal()  # A backward graph that PyTorch has cached may call it.


class Callee(NamedTuple):
    """How reports and errors speak of the call."""

    name: str
    subject: str
    line: Line


class _Head(NamedTuple):
    """The companion's own parameters. Each list has an entry for each tensor argument."""

    name: str
    subject: str
    file: str
    line: int
    wanted: list[bool]
    comes_back: list[bool]  # Whether the backward is given it.
    joins: list[bool]  # Whether it gets a new history, if it is written.


def _split(given: Sequence[Any]) -> tuple[_Head, Sequence[Any]]:
    count = len(_Head._fields)
    return _Head(*given[:count]), given[count:]


def below_autograd(operator: Any, keys: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)


def needs_tape(tensors: Tensors) -> bool:
    """If not, autograd can record the function's own steps."""
    return (
        torch._C._are_functorch_transforms_active()
        or (is_intercepted() and torch._C._len_torch_dispatch_stack() > (current.watch is not None))
        or any(each.is_meta or isinstance(each, torch._subclasses.FakeTensor) for _, each, _ in tensors)
    )


@dataclass
class _Call:
    keys: Any
    head: _Head
    args: Sequence[Any]
    kwargs: dict[str, Any]
    written: list[int]
    wants_tangents: bool
    results: Any = None  # Filled by `_forward`.


class TapedOperator:
    """Defines the companion of `overload` in `library`. Under autograd, `function` does what the operator does."""

    def __init__(self, library: Any, overload: Any, function: Callable[..., Any]) -> None:
        self._overload, self._function, self._parameters = overload, function, overload._schema.arguments
        self._result_count = len(overload._schema.returns)
        space, _, name = f"{overload.name()}__taped".partition("::")
        head, _, results = str(overload._schema).rpartition(" -> ")
        results = ", ".join(filter(None, [results.strip("()"), "Tensor"]))
        own = f"{_CALLEE}, bool[] tape_wanted, bool[] tape_comes_back, bool[] tape_joins"
        library.define(f"{name}({own}, {head.partition('(')[2]} -> ({results})", tags=overload.tags)
        self._operator = getattr(getattr(torch.ops, space), name).default
        self._apply = node_maker(overload.name().replace("::", "_"), self._forward, _backward)
        library.impl(name, torch._disable_dynamo(lambda *a, **k: self._run(*a, **k)), "CompositeExplicitAutograd")
        library.impl(name, torch._disable_dynamo(lambda *a, **k: self._record(*a, **k)), "Autograd", with_keyset=True)
        torch.library.register_fake(self._operator, self._fake, lib=library)
        torch.library.register_vmap(self._operator, self._for_each, lib=library)

    def __call__(
        self,
        callee: Callee,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        is_saved: Sequence[bool] = (),
        joins: Sequence[bool] = (),
    ) -> Any:
        """Gives the operator's results. Unless the lists say more, the backward needs each tensor, and each joins."""
        tensors = tensor_arguments(self._parameters, args)
        everything = [True] * len(tensors)
        written = [base_of(tensor) for _, tensor, is_written in tensors if is_written]
        comes_back = [
            is_needed and not any(base_of(tensor) is each for each in written)
            for (_, tensor, _), is_needed in zip(tensors, is_saved or everything)
        ]
        head = _Head(
            callee.name, callee.subject, *callee.line[:2], [False] * len(tensors), comes_back, [*(joins or everything)]
        )
        returned = self._operator(*head, *args, **kwargs)
        return None if not self._result_count else returned[0] if self._result_count == 1 else tuple(returned[:-1])

    def _with_token(self, results: Any, token: torch.Tensor) -> Any:
        return token if not self._result_count else (results, token) if self._result_count == 1 else (*results, token)

    def _run(self, /, *given: Any, **kwargs: Any) -> Any:
        (head, args), tape = _split(given), Tape()
        arguments = tensor_arguments(self._parameters, args)

        def call(tensors: Sequence[torch.Tensor]) -> Any:
            results = self._function(*with_tensors(args, tensors), **kwargs)
            if any(each.requires_grad and not joins for each, joins in zip(tensors, head.joins)):
                message = (
                    f"what {head.subject} writes has a gradient, unlike when this graph was traced. Trace it again"
                )
                fail(KernelValueError, message, Line.at(head.file, head.line))
            return results

        results = tape.record(call, arguments, head.wanted, head.comes_back)
        return self._with_token(results, tape.token())

    def _fake(self, /, *given: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            results = self._overload(*_split(given)[1], **kwargs)
        return self._with_token(results, torch.empty(1, dtype=torch.float64, device="cpu"))

    def _for_each(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        members = results_for_each(self._operator, *args, **kwargs)
        results, dims = stacked(self._overload.name(), members)
        keeping(tensors_in(results)[-1], [tensors_in(each)[-1].detach() for each in members])
        return results, dims

    def _record(self, keys: Any, /, *given: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled() and torch.autograd.forward_ad._current_level < 0:
            return below_autograd(self._operator, keys, given, kwargs)
        head, args = _split(given)
        tensors = tensor_arguments(self._parameters, args)
        refuse_tangents(head.subject, tensors)
        if not torch.is_grad_enabled() or not any(tensor.requires_grad for _, tensor, _ in tensors):
            return below_autograd(self._operator, keys, given, kwargs)
        # Each level of torch.func adds what it wants.
        head = head._replace(
            wanted=[flag or tensor.requires_grad for flag, (_, tensor, _) in zip(head.wanted, tensors)]
        )
        written = [at for at, (_, _, is_written) in enumerate(tensors) if is_written]
        call = _Call(keys, head, args, kwargs, written, torch._C._is_fwd_grad_enabled())
        outputs = self._apply(call, *(tensor for _, tensor, _ in tensors))
        *results, token = outputs[: len(outputs) - len(call.written)]
        for at, source in zip(call.written, outputs[len(results) + 1 :]):
            parameter, target, _ = tensors[at]
            if is_differentiable(target) and head.joins[at]:
                take_history_of_write(head.subject, parameter, target, source, Line.at(head.file, head.line))
            else:
                torch.autograd.graph.increment_version(target)
        return with_tensors(call.results, [*results, token])

    def _forward(self, context: Any, call: _Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Gives the results, the token, and a placeholder for the new value of each written argument."""
        args = *call.head, *with_tensors(call.args, tensors)
        # Autograd has turned both off, but the outer levels of torch.func have yet to see the call.
        with torch.enable_grad(), torch.autograd.forward_ad._set_fwd_grad_enabled(call.wants_tangents):
            call.results = below_autograd(self._operator, call.keys, args, call.kwargs)
        *results, token = tensors_in(call.results)
        context.callee, comes_back = call.head[:4], call.head.comes_back
        context.set_materialize_grads(False)
        context.save_for_backward(token)
        context.token_position = len(results)
        context.forms = [(each.dtype, each.device, each.shape) for each in tensors]
        # Autograd would refuse a saved tensor that has changed, even one that the backward turns out not to read.
        context.arguments = {at: (each.detach(), version_of(each)) for at, each in enumerate(tensors) if comes_back[at]}
        return *results, token, *(placeholder_for(tensors[at]) for at in call.written)


def _backward(context: Any, *gradients: torch.Tensor | None) -> tuple[Any, ...]:
    outputs = gradients[: context.token_position] + gradients[context.token_position + 1 :]
    seeds = {at: each for at, each in enumerate(outputs) if each is not None}
    if not seeds:
        return (None,) * len(context.needs_input_grad)
    arguments = {at: tensor for at, (tensor, version) in context.arguments.items() if version_of(tensor) == version}
    wanted = [at for at, is_needed in enumerate(context.needs_input_grad[1:]) if is_needed]
    forms = [context.forms[at] for at in wanted]
    found = _derived_backward(
        *context.callee,
        *context.saved_tensors,
        [*arguments],
        [*arguments.values()],
        [*seeds],
        [*seeds.values()],
        wanted,
        ",".join(f"{str(dtype).partition('.')[2]} {device} {len(shape)}" for dtype, device, shape in forms),
        [size for _, _, shape in forms for size in shape],
    )
    return None, *map(dict(zip(wanted, found)).get, range(len(context.forms)))


def _forms(text: str, sizes: Sequence[Any]) -> list[dict[str, Any]]:
    """For each gradient, the arguments of `torch.empty`."""
    rest = iter(sizes)
    return [
        {"size": [*itertools.islice(rest, int(rank))], "dtype": getattr(torch, dtype), "device": device}
        for dtype, device, rank in map(str.split, text.split(","))
    ]


def _play_back(_name: str, subject: str, file: str, line: int, token: torch.Tensor, *operands: Any) -> list[Any]:
    positions, arguments, seeded, gradients, wanted, forms, sizes = operands
    tape, seeds = tape_of(token), dict(zip(seeded, gradients))
    if tape is None:
        message = f"what {subject} saved for its backward is lost: in a graph, a hook must not copy or offload that"
        fail(UnsupportedError, message, Line.at(file, line))
    given = {at: each.detach() for at, each in zip(positions, arguments)}
    try:
        try:
            found = tape.gradients(given, seeds, wanted)
        except (Error, OverwrittenError):
            # A compiled graph gives zeros to the outputs that no gradient has reached.
            nonzero = {at: each for at, each in seeds.items() if (each != 0).any()}
            if len(nonzero) == len(seeds):
                raise
            found = tape.gradients(given, nonzero, wanted)
    except OverwrittenError:
        message = f"the backward of {subject} needs a tensor that has since been modified in place. Modify a clone"
        fail(StaleValueError, message, Line.at(file, line))
    dense = [
        torch.zeros(**form) if each is None else each.contiguous() for each, form in zip(found, _forms(forms, sizes))
    ]
    return unshared([each.clone() if each.storage_offset() else each for each in dense], [*arguments, *gradients])


def _refuse_second_derivative(keys: Any, *args: Any) -> list[torch.Tensor]:
    """The token stands for the arguments: it requires grad if any of them does."""
    _, subject, file, line, *_ = args
    tensors = tensors_in(args)
    refuse_tangents(f"the backward of {subject}", [("gradient", each, False) for each in tensors])
    found = below_autograd(_derived_backward, keys, args, {})
    inputs = [each for each in tensors if each.requires_grad and torch.is_grad_enabled()]
    message = f"{subject} has no second derivative under a tracer, a dispatch mode or torch.func. Use torch.autograd"
    return [refusing_gradients(message, inputs, Line.at(file, line), each) for each in found] if inputs else found


_library.define(
    f"derived_backward({_CALLEE}, Tensor token, int[] positions, Tensor[] arguments, int[] seeded, Tensor[] gradients,"
    " int[] wanted, str forms, SymInt[] sizes) -> Tensor[]"
)
_derived_backward = torch.ops.tilewright.derived_backward.default
_library.impl("derived_backward", torch._disable_dynamo(_play_back), "CompositeExplicitAutograd")
_library.impl("derived_backward", torch._disable_dynamo(_refuse_second_derivative), "Autograd", with_keyset=True)
torch.library.register_fake(
    _derived_backward, lambda *args: [torch.empty(**form) for form in _forms(*args[-2:])], lib=_library
)
torch.library.register_vmap(_derived_backward, functools.partial(call_for_each, _derived_backward), lib=_library)
