"""Where the native launch hands over a call that autograd, a transform or a tracer has to know of."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from tilewright._interop.gradients import refuse_tangents
from tilewright._interop.tracers import refuse_tracers

from ..notes import Notes
from . import node, transforms
from .arguments import Form, is_tensor


def differentiate(notes: Notes, values: Sequence[Any], form: tuple[Any, ...], may_be_intercepted: bool) -> Any:
    """Gives None for a plain launch, the results, or the function that the launch must pass those through."""
    if may_be_intercepted:
        subject = f"the kernel '{notes.kernel}'"
        refuse_tracers(subject)
        refuse_tangents(
            subject, [(name, each, False) for name, each in zip(notes.arguments, values) if is_tensor(each)]
        )
        if transforms.are_active() and (form[0] or any(map(transforms.is_wrapper, values))):
            return transforms.call(notes, values, Form(*form))
        _announce_writes(notes, values)
    return node.join(notes, values, form) if form[0] else None


def _announce_writes(notes: Notes, values: Sequence[Any]) -> None:
    """`allow_mutation_on_saved_tensors` turns off the check of versions, and copies only what an operator writes."""
    torch = sys.modules["torch"]
    if not torch.autograd.graph._allow_mutation_on_saved_tensors_enabled:
        return
    for value, parameter in zip(values, notes.program.parameters):
        if parameter.is_written and is_tensor(value):
            with torch.no_grad():
                value.copy_(value)
