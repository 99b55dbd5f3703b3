"""A file's RoPE settings, as transformers' `rope_parameters`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._errors import ModelError
from .file import GgufFile
from .header import damaged

_LLAMA3_CONTEXT, _LLAMA3_LOW, _LLAMA3_HIGH = 8192, 1.0, 4.0


def _factors(file: GgufFile, name: str, pairs: int) -> np.ndarray:
    """What each frequency is divided by."""
    tensor = file.tensor(f"{name}.weight")
    factors = np.fromfile(tensor.path, np.float32, pairs, offset=tensor.offset)
    if (tensor.kind, tensor.shape) != ("F32", (pairs,)) or not ((factors > 0) & np.isfinite(factors)).all():
        raise damaged(tensor.path, f"the tensor {tensor.name!r} does not hold {pairs} positive numbers")
    return factors


def _longrope(short: np.ndarray, long: np.ndarray, context: int, attention_factor: float) -> dict[str, Any]:
    factors = {"short_factor": short.tolist(), "long_factor": long.tolist(), "attention_factor": attention_factor}
    return {"rope_type": "longrope", "original_max_position_embeddings": context, **factors}


def _from_factors(factors: np.ndarray, theta: float, context: int) -> dict[str, Any]:
    """The file keeps only the outcome of Llama 3's scaling. Any other outcome is a LongRoPE that never switches."""
    wavelengths = 2 * math.pi * theta ** (np.arange(len(factors)) / len(factors))
    unscaled = np.clip((_LLAMA3_CONTEXT / wavelengths - _LLAMA3_LOW) / (_LLAMA3_HIGH - _LLAMA3_LOW), 0, 1)
    factor = float(factors[-1])
    if context > _LLAMA3_CONTEXT and np.allclose(1 / factors, unscaled + (1 - unscaled) / factor, rtol=1e-5, atol=0):
        bounds = {"low_freq_factor": _LLAMA3_LOW, "high_freq_factor": _LLAMA3_HIGH}
        return {"rope_type": "llama3", "factor": factor, "original_max_position_embeddings": _LLAMA3_CONTEXT, **bounds}
    return _longrope(factors, factors, context, 1.0) | {"factor": 1.0}


def _yarn(file: GgufFile, factor: float, context: int) -> dict[str, Any]:
    given = {
        "attention_factor": file.setting("rope.scaling.yarn_attn_factor", float, None),
        "beta_fast": file.setting("rope.scaling.yarn_beta_fast", float, None),
        "beta_slow": file.setting("rope.scaling.yarn_beta_slow", float, None),
        "truncate": file.setting("rope.scaling.yarn_truncate", bool, None),
    }
    yarn = {"rope_type": "yarn", "factor": factor, "original_max_position_embeddings": context}
    return yarn | {name: value for name, value in given.items() if value is not None}


def _scaling(file: GgufFile, theta: float, pairs: int) -> dict[str, Any]:
    context = file.setting("context_length")
    original = file.setting("rope.scaling.original_context_length", int, context)
    kind = file.setting("rope.scaling.type", str, "linear")
    factor = file.setting("rope.scaling.factor", float, file.setting("rope.scale_linear", float, 1.0))
    attention_factor = file.setting("rope.scaling.attn_factor", float, 1.0)
    is_scaled = kind != "none" and factor != 1
    if "rope_factors_long.weight" in file.tensors and not is_scaled:
        short, long = (_factors(file, f"rope_factors_{name}", pairs) for name in ("short", "long"))
        return _longrope(short, long, original, attention_factor) | {"factor": context / original}
    has_factors = "rope_freqs.weight" in file.tensors or "rope_factors_long.weight" in file.tensors
    if attention_factor != 1 or (is_scaled and (has_factors or kind not in ("linear", "yarn"))):
        raise ModelError(f"'{file.path}' scales RoPE in a way that is not supported, of the type {kind!r}")
    if has_factors:
        return _from_factors(_factors(file, "rope_freqs", pairs), theta, context)
    if not is_scaled:
        return {"rope_type": "default"}
    return _yarn(file, factor, original) if kind == "yarn" else {"rope_type": "linear", "factor": factor}


def rope_parameters(file: GgufFile, head_dim: int) -> dict[str, Any]:
    theta = file.setting("rope.freq_base", float, 10000.0)
    rotated = file.setting("rope.dimension_count", int, head_dim)
    if rotated > head_dim or rotated % 2:
        raise damaged(file.path, f"it rotates {rotated} channels of heads that have {head_dim}")
    # transformers rounds the product with the head's size down.
    share = rotated / head_dim if int(rotated / head_dim * head_dim) == rotated else (rotated + 0.5) / head_dim
    partial = {"partial_rotary_factor": share} if share < 1 else {}
    return {"rope_theta": theta, **partial, **_scaling(file, theta, rotated // 2)}
