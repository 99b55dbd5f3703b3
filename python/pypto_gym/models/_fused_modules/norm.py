"""Norms."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from ..._kernels.norm import Norm, rms_norm
from .._errors import Decline
from .._rules import Builder
from .base import FusedModule, rows_of, shaped_like, takes_only_hidden_states


class RmsNorm(FusedModule):
    """`x / rms(x) * (offset + weight)`. The module has `variance_epsilon` or `eps`, and need not have a `weight`."""

    def __init__(self, module: nn.Module, builder: Builder, *, offset: float = 0.0) -> None:
        super().__init__(module, builder)
        self._known.add("weight")
        self._offset = float(offset)
        self._eps_name = "variance_epsilon" if self._has("variance_epsilon") else "eps"
        if not self._has(self._eps_name):
            raise Decline("it has neither 'variance_epsilon' nor 'eps'")
        if self._gain is not None and (self._gain.dim() != 1 or len(self._gain) == 1):
            raise Decline("its weight is not a vector")

    def _applies(self, *args: Any, **kwargs: Any) -> bool:
        return takes_only_hidden_states(*args, **kwargs)

    @property
    def _gain(self) -> torch.Tensor | None:
        return getattr(self.module, "weight", None)

    @property
    def _config(self) -> Norm:
        return Norm(float(getattr(self.module, self._eps_name)), self._offset)

    def _arguments(self) -> tuple[Norm, torch.Tensor | None]:
        """For a kernel that applies this norm to its input."""
        return self._config, self._gain

    def __call__(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return shaped_like(hidden_states, self._run(rows_of(hidden_states)))

    def _run(
        self, x: torch.Tensor, residual: torch.Tensor | None = None, factor: torch.Tensor | None = None
    ) -> torch.Tensor:
        return rms_norm(x, *self._config, self._gain, residual, factor)
