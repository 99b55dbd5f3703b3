"""Refuses PyTorch's tensors where its tracers and transforms would not see what becomes of them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from tilewright import UnsupportedError
from tilewright._caller import fail
from tilewright._interop import arrays
from tilewright._interop.tracers import is_intercepted, refuse_tracers


def refuse_unseen(subject: str, tensors: Sequence[Any]) -> None:
    torch = sys.modules.get("torch")
    if torch is None:
        return
    if is_intercepted():
        refuse_tracers(subject)
        if torch._C._are_functorch_transforms_active():
            fail(UnsupportedError, f"{subject} cannot run under torch.func's transforms")
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor) and (
            tensor.is_meta or type(tensor) not in (torch.Tensor, torch.nn.Parameter)
        ):
            arrays.adapt(tensor, f"an input of {subject}", is_tensor=True)
        if isinstance(tensor, torch.Tensor) and torch._C._functorch.is_legacy_batchedtensor(tensor):
            arrays.refuse_unreadable(tensor, f"an input of {subject}")
