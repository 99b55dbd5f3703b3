"""The autograd node of a kernel's call. Every call that records one runs this, so a `Plan` has all that is fixed."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tilewright import UnsupportedError
from tilewright._caller import Line, fail, position
from tilewright._errors import StaleValueError
from tilewright._interop.gradients import node_maker, take_history
from tilewright._interop.tracers import hidden_from_dynamo

from ..notes import Notes
from . import arguments, histories
from .arguments import Form, placeholder
from .covers import Cover, cover_of
from .derivative import Backward, Slots, derivative_of

Tensors = tuple[Any, ...]

_NO_BACKWARD = Backward(None, ())


class Plan:
    """How the calls of one recording and one form join autograd."""

    def __init__(self, notes: Notes, values: Sequence[Any], form: Form, problem: str | None) -> None:
        self.notes, self.problem, self.is_recorded = notes, problem, bool(form.wanted)
        self.derivative = derivative = derivative_of(notes, *((form.wanted, form.same_as) if not problem else ((),)))
        self.wanted = form.wanted if problem else derivative.wanted
        self.varying = frozenset(derivative.outputs if problem else derivative.varying)
        self.unsaved = tuple(slot for slot in notes.tensors if slot not in derivative.saved)
        self.overwritten = tuple(slot for slot in derivative.written if arguments.is_tensor(values[slot]))
        self.written = tuple(
            slot for slot in self.overwritten if values[slot].is_floating_point() and self._joins(slot)
        )
        self.results = tuple(at for at, slot in enumerate(derivative.results) if slot in derivative.outputs)
        self.outputs = (*self.written, *(derivative.results[at] for at in self.results))
        # PyTorch requires a view that is written to be the first input.
        self.inputs = (*self.written, *(slot for slot in form.wanted if slot not in self.written))
        self.replaced = tuple(
            slot
            for slot in (() if problem or form.same_as else self.written)
            if slot not in derivative.read and derivative.parameters[slot].has_fixed_writes
        )
        is_plain = form.is_replaceable and all(arguments.is_tensor(values[slot]) for slot in form.foreign)
        can_save = is_plain and not notes.stops
        self.saved_outputs = derivative.saved_outputs if can_save else ()
        self.has_residuals = bool(derivative.residuals) and can_save and not self.saved_outputs
        self.lacks_residuals = bool(derivative.residuals) and not can_save

    def _joins(self, slot: int) -> bool:
        """A statistic that is updated from detached values stays out, or its history would grow with every step."""
        return slot in self.varying or slot in self.wanted or slot not in self.derivative.read


def _plan_for(notes: Notes, values: Sequence[Any], form: tuple[Any, ...], problem: str | None) -> Plan:
    # Among the foreign arguments, it matters which are tensors.
    key = (form, problem, *[arguments.is_tensor(values[slot]) for slot in form[3]]) if form[3] or problem else form
    plan: Plan | None = notes.derivatives.get(key)
    if plan is None:
        plan = notes.derivatives[key] = Plan(notes, values, Form(*form), problem)
    return plan


class Call:
    """What the node keeps of one call, besides the tensors that autograd keeps for it."""

    covers: Mapping[int, Cover] = {}  # For the written arguments whose bases take their places.
    sizes: list[Any] | None = None
    spent: Slots = ()
    versions: list[tuple[weakref.ref[Any], int]]
    output_versions: Sequence[tuple[weakref.ref[Any], int]] = ()

    def __init__(self, plan: Plan, values: list[Any]) -> None:
        self.plan, self.values, self.position = plan, values, position()

    def fail(self, kind: Any, message: str) -> NoReturn:
        fail(kind, message, Line.at(*self.position))


def join(notes: Notes, given: Sequence[Any], form: tuple[Any, ...]) -> Tensors | Callable[[Tensors], Tensors] | None:
    """Gives the results if it has run the kernel, and otherwise what the launch must pass them through."""
    values, problem = list(given), None
    if form[1] or form[2] or form[3]:
        form, problem = _regularise(notes, values, Form(*form))
    call = Call(_plan_for(notes, values, form, problem), values)
    inputs = _writing_inputs(call, Form(*form)) if call.plan.overwritten else [values[at] for at in call.plan.inputs]
    plan = call.plan
    if not plan.outputs or not plan.is_recorded:
        return None
    for slot in form[3]:
        parameter = plan.derivative.parameters[slot]
        values[slot] = arguments.as_tensor(values[slot], parameter, slot not in plan.unsaved)
    saved = _to_save(plan, values)
    if not plan.has_residuals:
        attach = _attach_saving_outputs if plan.saved_outputs else _attach
        return functools.partial(hidden_from_dynamo(attach), call, inputs, saved)
    with _Unrecorded():
        results = plan.derivative.forward(*values)
    count = len(plan.derivative.results)
    return _attach(call, inputs, [*saved, *results[count:]], results[:count])


class _Unrecorded:
    """`torch.no_grad()` takes longer than a launch."""

    def __enter__(self) -> None:
        sys.modules["torch"]._C._set_grad_enabled(False)

    def __exit__(self, *_: object) -> None:
        sys.modules["torch"]._C._set_grad_enabled(True)


def _regularise(notes: Notes, values: list[Any], form: Form) -> tuple[Form, str | None]:
    """Also gives the reason, if no gradient can pass."""
    overlapping = form.overlapping + arguments.merge_aliases(notes, values, form.same_as)
    if overlapping:
        return form, arguments.overlap_problem(notes, overlapping)
    if problem := arguments.dtype_problem(notes, values, form.foreign):
        return form, problem
    wanted = tuple(slot for slot in form.wanted if not form.same_as or form.same_as[slot] < 0)
    return form._replace(wanted=wanted), None


def _writing_inputs(call: Call, form: Form) -> list[Any]:
    """The node's inputs, for a kernel that writes. Where a history is cut, the call gets another plan."""
    plan, values = call.plan, call.values
    targets = list(values)
    for slot in plan.written:
        tensor = values[slot]
        arguments.check_writable(plan.notes, slot, tensor)
        if tensor._base is not None and not plan.problem and (cover := cover_of(tensor)):
            call.covers, targets[slot] = {**call.covers, slot: cover}, tensor._base
    if plan.replaced:
        call.sizes = [*histories.sizes_of(values), call.covers]
        cut = [
            slot
            for slot in plan.replaced
            if slot in form.wanted and histories.cut_if_replaced(targets[slot], slot, plan.notes, call.sizes)
        ]
        if cut:
            form = form._replace(wanted=tuple(slot for slot in form.wanted if slot not in cut))
            call.plan = plan = _plan_for(plan.notes, values, form, None)
    # The node is made after the write, when autograd would no longer follow a view such as `split` gives.
    for slot in plan.inputs[len(plan.written) :]:
        if arguments.is_protected_view(values[slot]) and _is_overwritten(plan, values, values[slot]):
            targets[slot] = values[slot].clone()
    return [targets[slot] for slot in plan.inputs]


def _is_overwritten(plan: Plan, values: Sequence[Any], tensor: Any) -> bool:
    """Whether the kernel writes it or another view of its memory, which gives it a new version too."""
    is_alias = sys.modules["torch"]._C._is_alias_of
    return any(is_alias(tensor, values[slot]) for slot in plan.overwritten)


def _to_save(plan: Plan, values: Sequence[Any]) -> list[Any]:
    """A tensor from inference mode has no version, so nothing would notice a change to it."""
    saved = [values[slot] for slot in plan.derivative.saved]
    for at, tensor in enumerate(saved):
        if tensor.is_inference() or (plan.overwritten and _is_overwritten(plan, values, tensor)):
            saved[at] = tensor.clone()
    return saved


def _attach(call: Call, inputs: list[Any], saved: list[Any], results: Tensors) -> Tensors:
    plan, values = call.plan, call.values
    call.versions = [(weakref.ref(tensor), tensor._version) for tensor in saved]
    for slot in plan.unsaved:
        tensor = values[slot]
        values[slot] = placeholder(tensor.shape, tensor.dtype, tensor.device)
    for slot in plan.derivative.saved:
        values[slot] = None
    outputs = [results[at] for at in plan.results]
    apply = _node()
    if not plan.written:  # An output that is no input keeps its identity.
        apply(*inputs, (call, saved, (), outputs))
        return results
    written = inputs[: len(plan.written)]
    call.spent = histories.cut_spent(plan.written, written)
    is_single = len(plan.outputs) == 1
    if is_single or (not plan.problem and all(tensor._base is None for tensor in written)):
        apply(*inputs, (call, saved, written, outputs))
        return results
    # A node that writes a view can have no other output, so each write gets a node of its own.
    contents = apply(*inputs, (call, saved, (), [*(tensor.detach() for tensor in written), *outputs]))
    for tensor, content in zip(written, contents):
        take_history(tensor, content)
    return results


def _attach_saving_outputs(call: Call, inputs: list[Any], saved: list[Any], results: Tensors) -> Tensors:
    by_slot = (*call.values, *results)
    aliases = [by_slot[slot].detach() for slot in call.plan.saved_outputs]
    results = _attach(call, inputs, [*saved, *aliases], results)
    call.output_versions = [(weakref.ref(alias), alias._version) for alias in aliases]
    return results


def _has_its_outputs(call: Call) -> bool:
    """The caller is free to change an output. If a hook took it, nothing would say so, and it is computed again too."""
    return all(
        (alias := reference()) is not None and alias._version == version for reference, version in call.output_versions
    )


@functools.cache
def _node() -> Callable[..., Any]:
    return node_maker("Kernel", _forward, _backward)


def _forward(context: Any, *given: Any) -> Tensors:
    """The kernel has already run."""
    context.call, saved, written, outputs = given[-1]
    context.set_materialize_grads(False)
    context.save_for_backward(*saved)
    if written:
        context.mark_dirty(*written)
    return (*written, *outputs)


def _backward(context: Any, *gradients: Any) -> Tensors:
    found: Tensors = hidden_from_dynamo(_input_gradients)(context, gradients)
    return found


def _input_gradients(context: Any, gradients: Tensors) -> Tensors:
    torch = sys.modules["torch"]
    call: Call = context.call
    plan = call.plan
    if plan.written:
        histories.note_if_spent(context)
    seeded, seeds = [], []
    for slot, gradient in zip(plan.outputs, gradients):
        if gradient is not None and slot in plan.varying:
            seeded.append(slot)
            seeds.append(call.covers[slot].to_view(dense(gradient)) if slot in call.covers else dense(gradient))
    is_reached = seeded or any(gradient is not None for gradient in gradients)
    if is_reached and plan.problem:
        call.fail(UnsupportedError, plan.problem)
    needed = plan.wanted
    if len(needed) > 1 and not torch.autograd._is_checkpoint_valid():  # The caller has named the inputs.
        needed = _asked_for(context, plan)
    if not is_reached or not needed:
        return (None,) * (len(plan.inputs) + 1)

    saved_slots, values = plan.derivative.saved, call.values.copy()
    # A second derivative cannot see through residuals.
    uses_residuals = not plan.lacks_residuals and not torch.is_grad_enabled() and _has_its_outputs(call)
    kernel, reads = plan.derivative.backward(tuple(seeded), uses_residuals, needed) if seeded else _NO_BACKWARD
    try:
        saved = context.saved_tensors
    except RuntimeError as error:
        saved = _unchanged(call, reads, error)
    for slot, tensor in zip(saved_slots, saved):
        values[slot] = tensor
    if uses_residuals:
        values += saved[len(saved_slots) :]
    computed = kernel(*values, *seeds) if seeded else [torch.zeros_like(values[slot]) for slot in needed]
    found = dict(zip(needed, computed))
    for slot in call.spent:
        _require_zero(call, slot, found[slot])
    for slot in call.covers.keys() & found.keys() if call.covers else ():
        found[slot] = call.covers[slot].to_base(found[slot])
    return (*map(found.get, plan.inputs), None)


def _asked_for(context: Any, plan: Plan) -> Slots:
    """`needs_input_grad` says only which inputs required grad in the forward."""

    def is_used(node: Any) -> bool:
        try:
            return node is None or sys.modules["torch"]._C._will_engine_execute_node(node)
        except RuntimeError:  # It declines to say for a leaf whose gradient `torch.autograd.grad` returns.
            return True

    nodes = dict(zip(plan.inputs, context.next_functions))
    return tuple(slot for slot in plan.wanted if slot in plan.written or is_used(nodes[slot][0]))


def dense(gradient: Any) -> Any:
    """One pass to fill an expanded gradient costs less than a variant of the backward that gathers from it."""
    torch = sys.modules["torch"]
    if gradient.layout != torch.strided:
        return gradient.to_dense()
    if gradient._is_zerotensor():
        return torch.zeros(gradient.shape, dtype=gradient.dtype, device=gradient.device)
    return gradient if gradient.is_contiguous() or gradient.stride(-1) else gradient.contiguous()


def _unchanged(call: Call, reads: Sequence[bool], error: RuntimeError) -> list[Any]:
    """PyTorch gives no saved tensor once one has changed, even if this backward does not read that."""
    tensors: list[Any] = [reference() for reference, _ in call.versions]
    if "inplace operation" not in str(error) or any(tensor is None for tensor in tensors):
        raise error
    notes = call.plan.notes
    for slot, tensor, (_, version) in zip(call.plan.derivative.saved, tensors, call.versions):
        if tensor._version != version and reads and reads[slot]:
            call.fail(
                StaleValueError,
                f"the backward of the kernel '{notes.kernel}' needs the argument '{notes.arguments[slot]}', which has "
                "been modified by an inplace operation since this call. Pass a clone, or change it after the backward",
            )
    return tensors


def _require_zero(call: Call, slot: int, gradient: Any) -> None:
    notes = call.plan.notes
    if gradient.ne(0).any():
        call.fail(
            StaleValueError,
            f"a gradient reached what the argument '{notes.arguments[slot]}' of '{notes.kernel}' held before this "
            "call, and would go backward through its graph a second time. Detach it first, or use retain_graph",
        )
