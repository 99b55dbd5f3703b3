"""One call of a head, which can be made later."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _pytree as pytree

from ..._kernels.linear import linear, partial_linear
from ..._kernels.operands import Operand
from .._errors import ModelError
from .._memory import address_of

_CHANGED = (
    "these logits were left for later, since the call had labels, and the head's weights have changed since. "
    "Read them before the change, as with outputs.logits.clone()"
)


class Template(NamedTuple):
    """An operand without its tensors, which autograd takes one by one."""

    leaves: list[Any]
    structure: Any

    def filled(self, tensors: Sequence[torch.Tensor | None]) -> Operand:
        remaining = iter(tensors)
        leaves = [next(remaining) if each is torch.Tensor else each for each in self.leaves]
        return pytree.tree_unflatten(leaves, self.structure)


def taken_apart(operand: Operand) -> tuple[Template, list[torch.Tensor]]:
    leaves, structure = pytree.tree_flatten(operand)
    template = Template([torch.Tensor if isinstance(each, torch.Tensor) else each for each in leaves], structure)
    return template, [each for each in leaves if isinstance(each, torch.Tensor)]


class HeadCall:
    """`linear(x, operand)`, with the weights as they are now.

    Attributes:
        x, tensors: the rows and the operand's tensors, as autograd knows them.
        has_loss: whether the model has taken its cross-entropy, so that any further use is the caller's.
    """

    def __init__(self, x: torch.Tensor, operand: Operand) -> None:
        self.x = x.clone()  # The caller may get the hidden states too, and write to them.
        self.columns, self.has_loss = operand.shape[0], False
        self.template, self.tensors = taken_apart(operand)
        self._rows, *self._weights = (each.detach() for each in (self.x, *self.tensors))
        self._kept: torch.Tensor | None = None
        self._fingerprint = self._present_fingerprint()
        if any(each.requires_grad for each in self.tensors):
            with _lock:
                _watch_optimisers()
                _pending.add(self)

    def _present_fingerprint(self) -> torch.Tensor:
        """One row of logits. A version counter would miss writes through `.data`, and by fused optimisers."""
        probe = torch.arange(self._rows.shape[1], device=self._rows.device).cos().to(self._rows.dtype)
        return partial_linear(probe[None], self.template.filled(self._weights)).view(torch.int32)

    def _is_unchanged(self) -> bool:
        return bool(torch.equal(self._present_fingerprint(), self._fingerprint))

    def logits(self) -> torch.Tensor:
        if self._kept is not None:
            return self._kept.clone()
        if not self._is_unchanged():
            raise ModelError(_CHANGED)
        return linear(self._rows, self.template.filled(self._weights))

    def outlast_writes_to(self, addresses: set[int]) -> None:
        """Keeps a copy of the weights there, or the logits if those are smaller."""
        written = sum(each.nbytes for each in self._weights if address_of(each) in addresses)
        if written <= len(self._rows) * self.columns * self._rows.element_size():
            self._weights = [each.clone() if address_of(each) in addresses else each for each in self._weights]
        elif self._kept is None and self._is_unchanged():
            self._kept = self.logits()


_pending: weakref.WeakSet[HeadCall] = weakref.WeakSet()
_lock = threading.Lock()


def _before_step(optimiser: Any, *_: Any) -> None:
    """A training loop may read its logits after the step. Only one that still holds them pays for a copy."""
    with _lock:
        calls = list(_pending)
    if calls:
        stepped = (each for group in optimiser.param_groups for each in group["params"])
        addresses = {address_of(each) for each in stepped if type(each) is torch.nn.Parameter}
        for call in calls:
            call.outlast_writes_to(addresses)


@functools.cache
def _watch_optimisers() -> None:
    register_optimizer_step_pre_hook(torch.compiler.disable(_before_step))
