"""The gated feed-forward layer, and weights for it."""

import types
from typing import Any

import torch

from . import inputs
from .formulas import int8_matmul, quantise_int8, swiglu


def expert(x: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor) -> torch.Tensor:
    hidden = swiglu(x.float() @ w13.float()).to(x.dtype)
    return (hidden.float() @ w2.float()).to(x.dtype)


def int8_expert(
    x: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor, w13_scale: torch.Tensor, w2_scale: torch.Tensor
) -> torch.Tensor:
    hidden = swiglu(int8_matmul(*quantise_int8(x), w13, w13_scale))
    return int8_matmul(*quantise_int8(hidden), w2, w2_scale).to(x.dtype)


def int8_expert_weights(hidden: int, inner: int) -> tuple[torch.Tensor, ...]:
    (w13, w13_scale), (w2, w2_scale) = inputs.int8_weights(hidden, 2 * inner), inputs.int8_weights(inner, hidden)
    return w13, w2, w13_scale.bfloat16(), w2_scale.bfloat16()


def as_in_linear(weights: torch.Tensor) -> torch.Tensor:
    """The same [..., inputs, outputs], laid out in memory as `nn.Linear` has them."""
    return weights.mT.contiguous().mT


def stock_mlp(kind: Any, w_gate: torch.Tensor, w_up: torch.Tensor, w_down: torch.Tensor) -> Any:
    """An MLP of transformers with these weights."""
    config = types.SimpleNamespace(hidden_size=len(w_gate), intermediate_size=len(w_down), hidden_act="silu")
    with torch.device("meta"):
        module = kind(config)
    named = {"gate_proj.weight": w_gate, "up_proj.weight": w_up, "down_proj.weight": w_down}
    module.load_state_dict({name: weights.T.contiguous() for name, weights in named.items()}, assign=True)
    return module
