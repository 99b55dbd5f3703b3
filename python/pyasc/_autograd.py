"""Joins to PyTorch's autograd a call that is not a kernel's: one run as Python, or one with its own `backward`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from pypto._recording.objects import structure
from tilewright import KernelTypeError, UnsupportedError
from tilewright._caller import fail
from tilewright._interop import arrays
from tilewright._interop.gradients import node_maker, refuse_tangents, refuse_writing_leaves

from ._foreign import refuse_unseen
from ._methods import Method, outputs_of
from ._overloads import backward_sources
from ._tensor import Tensor

Backward = Callable[[Sequence[Any], Collection[int], Sequence[Any], Mapping[int, Any]], Mapping[int, Any]]
"""As `_derived.gradients_of`, after its first two arguments."""


def _is_tensor(value: Any) -> bool:
    return arrays.is_instance(value, "torch", "Tensor")


def wants_gradients(arguments: Sequence[Any]) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return False
    return any(isinstance(each, torch.Tensor) and each.requires_grad for each in arguments)


class _Made(NamedTuple):
    backward: Backward
    returned: list[int]  # For each tensor that the call returns, its place among the node's outputs.
    unreturned: dict[int, int]  # The same for the other inputs that it writes, by position.
    fills_gradients: bool


def _forward(context: Any, made: _Made, outputs: Sequence[Any], *inputs: Any) -> tuple[Any, ...]:
    context.made, context.others = made, [None if _is_tensor(each) else each for each in inputs]
    context.forms = [(each.shape, each.dtype, each.device) for each in outputs]
    context.set_materialize_grads(False)
    context.save_for_backward(*(each if _is_tensor(each) else None for each in inputs))
    return tuple(outputs)


def _backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
    made, torch = context.made, sys.modules["torch"]
    inputs = [other if saved is None else saved for saved, other in zip(context.saved_tensors, context.others)]
    wanted = [at for at, is_needed in enumerate(context.needs_input_grad[2:]) if is_needed]
    of_outputs = []
    for at, place in enumerate(made.returned):
        gradient = gradients[place] if made.returned.index(place) == at else None
        shape, dtype, device = context.forms[place]
        is_filled = gradient is None and made.fills_gradients
        of_outputs.append(torch.zeros(shape, dtype=dtype, device=device) if is_filled else gradient)
    of_written = {at: gradients[place] for at, place in made.unreturned.items() if gradients[place] is not None}
    found = made.backward(inputs, wanted, of_outputs, of_written)
    return None, None, *(found.get(at) if at in wanted else None for at in range(len(inputs)))


@functools.cache
def _node() -> Callable[..., Any]:
    return node_maker("Operator", _forward, _backward)


def call_with_history(
    name: str,
    run: Callable[..., Any],
    backward: Backward,
    inputs: Sequence[Any],
    *,
    may_write: Collection[int] | None = None,
    fills_gradients: bool = False,
) -> Any:
    """Gives `run(*inputs)`. With `fills_gradients`, `backward` gets zeros for an output that has no gradient."""
    torch, subject = sys.modules["torch"], f"the operator '{name}'"
    tensors = {at: each for at, each in enumerate(inputs) if _is_tensor(each)}
    refuse_tangents(subject, [(f"input {at}", each, False) for at, each in tensors.items()])
    if torch._C._are_functorch_transforms_active():
        refuse_unseen(subject, [*tensors.values()])
    with torch.no_grad():
        copies = {at: each.clone() for at, each in tensors.items() if may_write is None or at in may_write}
        versions = {at: each._version for at, each in copies.items()}
        returned = run(*(copies.get(at, each) for at, each in enumerate(inputs)))
    written = {at: each for at, each in copies.items() if each._version != versions[at]}
    refuse_writing_leaves(subject, [(f"input {at}", inputs[at], True) for at in written])

    leaves: list[Any] = []
    structure.map_leaves(returned, leaves.append, objects=False)
    results = [*filter(_is_tensor, leaves)]
    outputs = {id(each): each for each in (*results, *written.values())}
    places = {identity: place for place, identity in enumerate(outputs)}
    unreturned = {at: places[id(each)] for at, each in written.items() if not any(each is other for other in results)}
    made = _Made(backward, [places[id(each)] for each in results], unreturned, fills_gradients)
    old = [each.clone() if at in written else each for at, each in enumerate(inputs)]
    joined = dict(zip(outputs, _node()(made, [*outputs.values()], *old)))
    for at, each in written.items():
        joined[id(each)] = inputs[at].copy_(joined[id(each)])
    return structure.map_leaves(returned, lambda leaf: joined.get(id(leaf), leaf), objects=False)


def own_gradients(
    forward: Method,
    backward: Method,
    run: Callable[..., Any],
    inputs: Sequence[Any],
    _wanted: Collection[int],
    of_outputs: Sequence[Any],
    of_written: Mapping[int, Any],
) -> dict[int, Any]:
    """A `Backward`, once given the methods and what runs the second."""
    if of_written:
        text = f"a gradient reached an input that '{forward.operator_name}' writes, but `backward` gets none for that"
        fail(UnsupportedError, f"{text}. Return it from `forward`", forward.line)
    given = [*of_outputs, *(inputs[at] for at in backward_sources(forward, backward, len(of_outputs)))]
    # It may write its arguments, which autograd shares.
    gradients = outputs_of(run(*(each.clone() if _is_tensor(each) else each for each in given)))
    positions = [at for at, each in enumerate(forward.inputs) if each.kind is Tensor]
    if len(gradients) != len(positions):
        text = f"`backward` must return a gradient, or None, for each of the {len(positions)} tensor inputs"
        fail(KernelTypeError, text, backward.line)
    return dict(zip(positions, gradients))
