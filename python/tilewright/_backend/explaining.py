"""`tilewright.explain`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tilewright import KernelTypeError
from tilewright._caller import fail

from . import backend
from .report import Report, Summary, graphs_seen


def explain(model: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Report:
    """Compiles a module or a function, calls it once, and says what was fused and what was left to PyTorch.

    The call is a real one, in the current grad mode. A later `torch.compile` reuses what it compiled.
    """
    if not callable(model):
        fail(
            KernelTypeError,
            f"explain takes a module or a function, and then its inputs, but got {type(model).__name__}",
        )
    seen: list[Summary] = []
    token = graphs_seen.set(seen)
    try:
        torch.compile(model, backend=backend)(*inputs, **keywords)
    finally:
        graphs_seen.reset(token)
    return Report(seen)
