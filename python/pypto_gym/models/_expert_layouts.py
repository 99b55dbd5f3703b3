"""The two ways in which transformers stacks the weights of experts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import nn

STACKS = "gate_up_proj", "down_proj"
BIASES = "gate_up_proj_bias", "down_proj_bias"

# The flags with which transformers describes them.
_PLAIN = {"has_gate": True, "is_concatenated": True, "has_bias": False, "is_transposed": False}
_PLAIN["has_post_expert_norm"] = False
_CLAMPED = _PLAIN | {"is_concatenated": False, "has_bias": True, "is_transposed": True}
FLAGS = tuple(_PLAIN)


def _gate_of(module: nn.Module) -> str:
    return str(getattr(getattr(module, "_apply_gate", None), "__qualname__", ""))


def is_clamped(module: nn.Module) -> bool:
    """Whether these are gpt-oss's experts: transposed, with biases, and with a clamped gate in the even outputs."""
    return _gate_of(module) == "GptOssExperts._apply_gate"


def has_usual_flags(module: nn.Module, _value: Any = None) -> bool:
    usual = _CLAMPED if is_clamped(module) else _PLAIN
    return all(bool(getattr(module, flag, value)) == value for flag, value in usual.items())


def is_known(module: nn.Module) -> bool:
    """Whether these are experts of either kind, and hold nothing else."""
    held = {name for name, _ in (*module.named_parameters(), *module.named_children())}
    if is_clamped(module):
        return has_usual_flags(module) and held == {*STACKS, *BIASES}
    return _gate_of(module) == "_default_apply_gate" and has_usual_flags(module) and held == {*STACKS, "act_fn"}


def is_transposed(model: nn.Module, name: str) -> bool:
    """Whether the weight of that name is a stack of [inputs, outputs]."""
    path, _, attribute = name.rpartition(".")
    return attribute in STACKS and is_clamped(model.get_submodule(path))


def outputs_by_inputs(model: nn.Module, name: str, shape: Sequence[int]) -> tuple[int, ...]:
    return (shape[0], shape[2], shape[1]) if is_transposed(model, name) else tuple(shape)
