"""The few of PyTorch's operations that a device needs, and that its CPU kernels do not give."""

from __future__ import annotations

import torch
from torch import Tensor

_aten = torch.library.Library("aten", "IMPL")


def _native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """The CPU's kernel would draw from the CPU's generator."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    keep = torch.empty_like(x).bernoulli_(1 - p)
    return x * keep * (0.0 if p == 1 else 1 / (1 - p)), keep.bool()


def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return new + (input_update + hidden_update).sigmoid() * (hidden - new), new


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _can_share_data(tensor: Tensor, other: Tensor) -> bool:
    """Otherwise `Module.to` would make new parameters, which unties tied weights and strands an optimiser."""
    return all(each.layout == torch.strided and each.device.type in ("cpu", "npu") for each in (tensor, other))


def register() -> None:
    _aten.impl("native_dropout", _native_dropout, "PrivateUse1")
    _aten.impl("record_stream", lambda tensor, stream: None, "PrivateUse1")
    # At the second key, autograd follows the steps, and needs no fused backward.
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        _aten.impl("_has_compatible_shallow_copy_type", _can_share_data, key)
        _aten.impl("_thnn_fused_lstm_cell", _lstm_cell, key)
        _aten.impl("_thnn_fused_gru_cell", _gru_cell, key)
