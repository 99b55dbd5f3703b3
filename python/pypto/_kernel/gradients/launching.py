"""Where the native launch hands over a call that autograd, a transform or a tracer has to know of."""

from __future__ import annotations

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
    return node.join(notes, values, form) if form[0] else None
