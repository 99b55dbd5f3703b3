"""The gated delta network of Qwen3-Next and Qwen3.5."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ..._kernels.delta_net import Sizes, convolve, regroup
from ..._kernels.delta_rule import chunked_delta_rule, recurrent_delta_rule
from ..._kernels.norm import gated_rms_norm
from .._errors import Decline
from .._modes import narrowed, needs_gradients
from .._rules import Builder
from .caches import Recurrence, Slot
from .linear import Linear
from .mixer import Mixer, MixerInputs, by_name

# With these, transformers keeps packed sequences apart if it has the libraries for that, and otherwise raises an error.
# Positions that start again do not separate them.
_PACKING = "cu_seq_lens_q", "cu_seqlens", "seq_idx"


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
        self._sizes = Sizes(module.num_k_heads, module.head_k_dim, module.num_v_heads, module.head_v_dim)

    def __call__(self, hidden_states: torch.Tensor, *args: Any, **options: Any) -> torch.Tensor:
        return self._call(hidden_states, by_name(self, args, options))

    def _reserve(self, cache: Any, batch: int, tokens: int, like: torch.Tensor, *, windowed: bool = False) -> Slot:
        return self._recurrence(cache, batch, tokens, like, copies=False)

    def _reserve_out_of_place(self, cache: Any, batch: int, tokens: int, like: torch.Tensor) -> Slot:
        return self._recurrence(cache, batch, tokens, like, copies=True)

    def _recurrence(self, cache: Any, batch: int, tokens: int, like: torch.Tensor, copies: bool) -> Slot:
        module, sizes = self.module, self._sizes
        shapes = (batch, module.conv_dim, module.conv_kernel_size), (batch, sizes.heads, sizes.key_width, sizes.width)
        return Recurrence(cache, module.layer_idx, shapes, like, tokens, copies)

    def _describe(self, slot: Slot, batch: int, tokens: int, options: dict[str, Any]) -> MixerInputs:
        for name in _PACKING:
            if options.get(name) is not None:
                raise Decline(f"it is given '{name}'")
        mask = options.get("attention_mask")
        if mask is not None and (
            not isinstance(mask, torch.Tensor) or mask.shape not in ((batch, tokens), (1, tokens))
        ):
            raise Decline("its mask is not [batch, tokens]")
        return MixerInputs(batch, tokens, slot.tensors, mask=mask)

    def _run(self, x: torch.Tensor, inputs: MixerInputs, residual: torch.Tensor | None = None) -> torch.Tensor:
        x = narrowed(x)
        if inputs.mask is not None:
            # As in transformers, padding is a token of zeros: it has a place in the convolution, and the state decays.
            x = (x.view(inputs.batch, inputs.tokens, -1) * inputs.mask[..., None]).to(x.dtype).view(x.shape)
        parts = [layer._run(x) for layer in self._inputs]
        qkv, z, b, a = parts if len(parts) == 4 else regroup(*parts, self._sizes)
        projections = [part.view(inputs.batch, inputs.tokens, -1) for part in (qkv, b, a)]
        out = self._scan(projections, *inputs.state)
        norm, width = self.module.norm, self._sizes.width
        normed = gated_rms_norm(out.view(-1, width), z.view(-1, width), norm.weight, float(norm.variance_epsilon))
        return self._output._run(normed.view(len(x), -1), residual)

    def _scan(self, projections: Sequence[torch.Tensor], conv_state: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        module = self.module
        given = convolve(*projections, conv_state, module.conv1d.weight, module.A_log, module.dt_bias, self._sizes)
        tokens, is_saved = projections[0].shape[1], needs_gradients(given, state)
        if tokens == 1 and not is_saved:
            return recurrent_delta_rule(*given, state)
        rows = [each.flatten(0, 1) for each in given]
        out, final = rows[2].new_empty(rows[2].shape), state.new_empty(state.shape)
        chunked_delta_rule(*rows, out, final, tokens, state.clone() if is_saved else state)
        state.copy_(final)
        return out
