"""A kernel's call under the transforms of torch.func, where it is a function with no side effects and then copies."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tilewright import KernelValueError, UnsupportedError
from tilewright._caller import fail

from ..notes import Notes
from . import arguments
from .arguments import Form, is_tensor
from .derivative import Slots, derivative_of, flat_kernel
from .node import Tensors, dense


def are_active() -> bool:
    return "torch" in sys.modules and sys.modules["torch"]._C._are_functorch_transforms_active()


def is_wrapper(value: object) -> bool:
    """Whether it is a tensor of `grad` or `vmap`, which has no memory of its own."""
    functorch = sys.modules["torch"]._C._functorch
    return is_tensor(value) and bool(functorch.is_batchedtensor(value) or functorch.is_gradtrackingtensor(value))


def example_in(tensor: Any, subject: str) -> Any:
    """The plain tensor in a wrapper, or the first of its batch. The launch finds the recording from that."""
    if not is_wrapper(tensor):
        return tensor
    native = sys.modules["torch"]._C
    inner = example_in(native._functorch.get_unwrapped(tensor), subject)
    if not native._functorch.is_batchedtensor(tensor):
        return inner
    dim = native._functorch.maybe_get_bdim(tensor)
    if inner.shape[dim] == 0:
        fail(UnsupportedError, f"{subject} is mapped over an empty batch, which kernels do not support")
    with native._DisableFuncTorch():
        return inner.detach().select(dim, 0)


@dataclass(frozen=True)
class _Call:
    notes: Notes
    same_as: Slots

    def is_repeat(self, slot: int) -> bool:
        return bool(self.same_as) and self.same_as[slot] >= 0

    def whole(self, values: Sequence[Any]) -> list[Any]:
        """The function is given None for an argument that repeats an earlier one."""
        return [values[self.same_as[slot]] if self.is_repeat(slot) else value for slot, value in enumerate(values)]


def call(notes: Notes, given: Sequence[Any], form: Form) -> Tensors:
    """Gives the results."""
    problem = _problem(notes, given, form)
    if problem:
        fail(UnsupportedError, problem)
    pure, layout = _Call(notes, form.same_as), derivative_of(notes, (), form.same_as)
    values, written = list(given), layout.written
    for slot in form.foreign:
        values[slot] = arguments.as_tensor(values[slot], layout.parameters[slot], is_read=True)
    targets = [values[slot] for slot in written]
    for slot in written:
        if sys.modules["torch"].is_grad_enabled():
            arguments.check_writable(notes, slot, values[slot])
        values[slot] = values[slot].clone()
    outputs: Tensors = _function().apply(
        pure, *(None if pure.is_repeat(at) else each for at, each in enumerate(values))
    )
    for slot, target, content in zip(written, targets, outputs):
        try:
            target.copy_(content)
        except RuntimeError:
            fail(
                KernelValueError,
                f"the kernel '{notes.kernel}' writes '{notes.arguments[slot]}', which torch.func's transform does not "
                "follow. Make it inside the function from a tensor that is mapped over, as torch.empty_like(x) does",
            )
    return outputs[len(written) :]


def _problem(notes: Notes, values: Sequence[Any], form: Form) -> str | None:
    if not form.is_replaceable:
        return (
            f"under torch.func's transforms, the kernel '{notes.kernel}' can only be called, not captured or simulated"
        )
    written = [slot for slot in notes.tensors if notes.program.parameters[slot].is_written]
    for slot in written:
        if not is_tensor(values[slot]):
            return f"under torch.func, the argument '{notes.arguments[slot]}' of '{notes.kernel}' must be a tensor"
    overlapping = set(form.overlapping)
    for slot, earlier in enumerate(form.same_as):
        if earlier >= 0 and values[slot] is not values[earlier]:
            overlapping |= {slot, earlier}
    if overlapping:
        return arguments.overlap_problem(notes, overlapping)
    return arguments.dtype_problem(notes, values, form.foreign)


def _forward(pure: _Call, *given: Any) -> Tensors:
    """Gives the new contents of the written arguments, and then the results."""
    values, written = list(given), derivative_of(pure.notes, (), pure.same_as).written
    for slot in written:
        values[slot] = values[slot].clone()
    results = flat_kernel(pure.notes)(*pure.whole(values))
    if results is None:
        fail(UnsupportedError, f"the kernel '{pure.notes.kernel}' was not run, so it has no results to transform")
    return (*(values[slot] for slot in written), *results)


def _setup_context(context: Any, inputs: Sequence[Any], _outputs: Any) -> None:
    context.pure, *values = inputs
    context.numbers = [None if is_tensor(value) else value for value in values]
    context.set_materialize_grads(False)
    context.save_for_backward(*(value if is_tensor(value) else None for value in values))


def _backward(context: Any, *gradients: Any) -> Tensors:
    pure: _Call = context.pure
    values = [number if saved is None else saved for number, saved in zip(context.numbers, context.saved_tensors)]
    wanted = tuple(slot for slot, is_needed in enumerate(context.needs_input_grad[1:]) if is_needed)
    derivative = derivative_of(pure.notes, wanted, pure.same_as)
    given = zip(derivative.written + derivative.results, gradients)
    seeds = {slot: dense(gradient) for slot, gradient in given if gradient is not None and slot in derivative.varying}
    if seeds:
        kernel = derivative.backward(tuple(seeds), uses_residuals=False).kernel
        found = dict(zip(derivative.wanted, kernel(*pure.whole(values), *seeds.values())))
    else:
        found = {slot: sys.modules["torch"].zeros_like(values[slot]) for slot in derivative.wanted}
    return (None, *map(found.get, range(len(values))))


def _vmap(batch: Any, dims: Sequence[int | None], *inputs: Any) -> tuple[Tensors, int]:
    """A launch for each member of the batch."""
    members = [
        _function().apply(*(each if dim is None else each.select(dim, index) for each, dim in zip(inputs, dims)))
        for index in range(batch.batch_size)
    ]
    return tuple(map(sys.modules["torch"].stack, zip(*members))), 0


def _refuse_tangents(context: Any, *_: Any) -> NoReturn:
    fail(UnsupportedError, f"the kernel '{context.pure.notes.kernel}' has no forward-mode derivative")


@functools.cache
def _function() -> Any:
    base = sys.modules["torch"].autograd.Function
    rules: dict[str, Callable[..., Any]] = {
        "forward": _forward,
        "setup_context": _setup_context,
        "backward": _backward,
        "vmap": _vmap,
        "jvp": _refuse_tangents,
    }
    return type(base)("Kernel", (base,), {name: staticmethod(rule) for name, rule in rules.items()})
