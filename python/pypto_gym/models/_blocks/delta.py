"""The gated delta network of Qwen3-Next and Qwen3.5."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ...ops.linear_attention import gated_delta_rule
from .._errors import Decline
from .._kernels import delta, dense
from .caches import Recurrence, Slot
from .linear import Linear
from .mixer import Mixer, Setting, by_name, cache_in

if TYPE_CHECKING:
    from .._rules import Builder


def _borders(batch: int, tokens: int, options: dict[str, Any]) -> torch.Tensor | None:
    """[batch, token]: where a packed sequence starts. Positions say so under the same conditions as for attention."""
    starts, positions = options.get("cu_seq_lens_q"), options.get("position_ids")
    if starts is not None:
        return torch.isin(torch.arange(batch * tokens, device=starts.device), starts).view(batch, tokens)
    if positions is None or positions.dim() != 2 or cache_in(options) is not None:
        return None
    return (positions.diff(prepend=positions[:, :1] - 1) != 1).expand(batch, tokens)


def _find_runs(batch: int, tokens: int, options: dict[str, Any]) -> list[Sequence[torch.Tensor]] | None:
    mask = options.get("attention_mask")
    if mask is not None:
        if not isinstance(mask, torch.Tensor) or mask.shape != (batch, tokens):
            raise Decline("its mask is not [batch, tokens]")
        return [[row.nonzero()[:, 0]] for row in mask]
    borders = _borders(batch, tokens, options) if tokens > 1 else None
    if borders is None or not borders[:, 1:].any():
        return None
    return [
        torch.arange(tokens, device=row.device).tensor_split((row[1:].nonzero()[:, 0] + 1).tolist()) for row in borders
    ]


class GatedDeltaNet(Mixer):
    """Linear attention: projections, a short convolution, the gated delta rule, and a gated norm."""

    _is_recurrent = True

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        kinds = ("qkvz", "ba") if self._has("in_proj_qkvz") else ("qkv", "z", "b", "a")
        self._inputs = [self._part(f"in_proj_{kind}", Linear) for kind in kinds]
        self._output = self._part("out_proj", Linear)
        self._known |= {"A_log", "dt_bias"}
        self._read_directly("conv1d", "weight")
        self._read_directly("norm", "weight")
        if {module.activation, module.norm.activation} - {"silu", "swish"}:
            raise Decline("its activation is not SiLU")
        self._sizes = delta.Sizes(module.num_k_heads, module.head_k_dim, module.num_v_heads, module.head_v_dim)

    def __call__(self, hidden_states: torch.Tensor, *args: Any, **options: Any) -> torch.Tensor:
        return self._call(hidden_states, by_name(self, args, options))

    def _reserve(self, cache: Any, batch: int, tokens: int, like: torch.Tensor, *, windowed: bool = False) -> Slot:
        module, sizes = self.module, self._sizes
        shapes = (batch, module.conv_dim, module.conv_kernel_size), (batch, sizes.heads, sizes.key_width, sizes.width)
        return Recurrence(cache, module.layer_idx, shapes, like, tokens)

    def _describe(self, slot: Slot, batch: int, tokens: int, options: dict[str, Any]) -> Setting:
        return Setting(batch, tokens, slot.tensors, runs=_find_runs(batch, tokens, options))

    def _run(self, x: torch.Tensor, setting: Setting, residual: torch.Tensor | None = None) -> torch.Tensor:
        parts = [layer._run(x) for layer in self._inputs]
        qkv, z, b, a = parts if len(parts) == 4 else delta.regroup(*parts, self._sizes)
        inputs = [part.view(setting.batch, setting.tokens, -1) for part in (qkv, b, a)]
        mixed = self._scan(inputs, *setting.state) if setting.runs is None else self._scan_runs(inputs, setting)
        norm, width = self.module.norm, self._sizes.width
        normed = dense.gated_norm(mixed.view(-1, width), z.view(-1, width), norm.weight, float(norm.variance_epsilon))
        return self._output._run(normed.view(len(x), -1), residual)

    def _scan(self, inputs: Sequence[torch.Tensor], recent: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        module = self.module
        given = delta.convolve(*inputs, recent, module.conv1d.weight, module.A_log, module.dt_bias, self._sizes)
        if inputs[0].shape[1] == 1:
            return delta.step(*given, state)
        q, k, v, g, beta = given
        mixed, final = gated_delta_rule(q, k, v, g, beta, state)
        state.copy_(final)
        return mixed

    def _scan_runs(self, inputs: Sequence[torch.Tensor], setting: Setting) -> torch.Tensor:
        """Padding is left out, so it enters neither state. Each run after a row's first starts afresh."""
        mixed = inputs[0].new_zeros(setting.batch, setting.tokens, *self._sizes[2:])
        for row, runs in enumerate(setting.runs or ()):
            states = [each[row, None] for each in setting.state]
            for number, positions in enumerate(runs):
                for state in states if number > 0 else ():
                    state.zero_()
                if len(positions):
                    mixed[row, positions] = self._scan([each[row, positions][None] for each in inputs], *states)[0]
        return mixed
