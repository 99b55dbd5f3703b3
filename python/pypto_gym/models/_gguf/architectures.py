"""For each of llama.cpp's architectures: transformers' config, and how to undo what its converter does to weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._errors import ModelError
from .._requirements import import_transformers
from .file import GgufFile
from .header import Array, damaged
from .rope import rope_parameters

Settings = dict[str, Any]


def _as_it_is(name: str, rows: torch.Tensor, config: Any) -> torch.Tensor:
    return rows


def _in_order(name: str, config: Any) -> torch.Tensor | None:
    return None


class Architecture(NamedTuple):
    model_type: str
    settings: Callable[[GgufFile], Settings]
    restore: Callable[[str, torch.Tensor, Any], torch.Tensor] = _as_it_is
    """Takes a weight's name in transformers, and its rows, which for a quantised matrix are bytes."""
    column_order: Callable[[str, Any], torch.Tensor | None] = _in_order
    """For each stored column, the input that it multiplies."""


def _has(file: GgufFile, name: str) -> bool:
    return f"blk.0.{name}" in file.tensors


def _decoder(file: GgufFile) -> Settings:
    hidden, heads = file.setting("embedding_length"), file.setting("attention.head_count")
    head_dim, layers = file.setting("attention.key_length", int, hidden // heads), file.setting("block_count")
    if layers > len(file.tensors):
        raise damaged(file.path, f"it has {len(file.tensors)} tensors for {layers} layers")
    return {
        "vocab_size": file.tensor("token_embd.weight").shape[0],
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": file.setting("attention.head_count_kv", int, heads),
        "head_dim": head_dim,
        "rms_norm_eps": file.setting("attention.layer_norm_rms_epsilon", float),
        "max_position_embeddings": file.setting("context_length"),
        "rope_parameters": rope_parameters(file, head_dim),
        "tie_word_embeddings": "output.weight" not in file.tensors,
    }


def _dense(file: GgufFile) -> Settings:
    if file.setting("expert_count", int, 0):
        raise ModelError(f"'{file.path}' is a {file.architecture} model with experts, for which there is no adapter")
    return _decoder(file) | {"intermediate_size": file.setting("feed_forward_length")}


def _with_full_rope(file: GgufFile, settings: Settings) -> Settings:
    if "partial_rotary_factor" in settings["rope_parameters"]:
        raise ModelError(f"'{file.path}' rotates only a part of each head, which {file.architecture} cannot")
    return settings


def _qwen2(file: GgufFile) -> Settings:
    return _with_full_rope(file, _dense(file))


def _qwen3(file: GgufFile) -> Settings:
    return _qwen2(file) | {"attention_bias": _has(file, "attn_output.bias")}


def _with_biases(file: GgufFile) -> Settings:
    return _qwen3(file) | {"mlp_bias": _has(file, "ffn_down.bias")}


def _refuse_own_scale(file: GgufFile) -> None:
    if file.setting("attention.scale", float, None):
        raise ModelError(f"'{file.path}' has its own scale of attention, which transformers' Llama cannot have")


def _llama(file: GgufFile) -> Settings:
    _refuse_own_scale(file)
    return _with_biases(file)


def _restore_llama(name: str, rows: torch.Tensor, config: Any) -> torch.Tensor:
    """llama.cpp rotates neighbouring channels, and transformers the two halves of a head."""
    if ".q_proj." not in name and ".k_proj." not in name:
        return rows
    return rows.unflatten(0, (-1, config.head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)


def _mixtral(file: GgufFile) -> Settings:
    _refuse_own_scale(file)
    return _with_full_rope(file, _decoder(file)) | _local_experts(file)


def _granite(file: GgufFile) -> Settings:
    if not file.setting("rope.scaling.finetuned", bool, True):
        raise ModelError(f"'{file.path}' has no RoPE, which transformers' Granite cannot do without")
    settings = _with_biases(file)
    return settings | {
        "attention_multiplier": file.setting("attention.scale", float, settings["head_dim"] ** -0.5),
        "embedding_multiplier": file.setting("embedding_scale", float, 1.0),
        "residual_multiplier": file.setting("residual_scale", float, 1.0),
        "logits_scaling": file.setting("logit_scale", float),
    }


def _olmo2(file: GgufFile) -> Settings:
    if file.setting("attention.sliding_window", int, None):
        raise ModelError(f"'{file.path}' has sliding windows, as OLMo 3 does, for which there is no adapter")
    return _qwen3(file)


def _windows(file: GgufFile, window: int | None, period: int) -> Settings:
    """Unless the file lists the sliding layers, the last of each period is the one that does not slide."""
    name, layers = "attention.sliding_window_pattern", file.setting("block_count")
    if isinstance(file.fields.get(f"{file.architecture}.{name}"), Array):
        slides = file.setting(name, Array).numbers().tolist()
    else:
        period = file.setting(name, int, period)
        slides = [(layer + 1) % period for layer in range(layers)]
    kinds = ["sliding_attention" if each and window else "full_attention" for each in slides]
    return {"layer_types": kinds, "sliding_window": window or file.setting("context_length")}


def _gemma(file: GgufFile, layers_of_27b: int) -> Settings:
    """Files do not hold the scale of attention, which only the largest model takes from its width."""
    settings = _qwen2(file)
    is_27b = settings["num_hidden_layers"] == layers_of_27b
    scalar = settings["hidden_size"] // settings["num_attention_heads"] if is_27b else settings["head_dim"]
    return settings | {"query_pre_attn_scalar": scalar}


def _require_one_rope(file: GgufFile, settings: Settings) -> Settings:
    theta = settings["rope_parameters"]["rope_theta"]
    if file.setting("rope.freq_base_swa", float, theta) != theta:
        raise ModelError(f"'{file.path}' has another RoPE in its sliding layers, which {file.architecture} cannot")
    return settings


def _gemma2(file: GgufFile) -> Settings:
    settings = _require_one_rope(file, _gemma(file, 46))
    settings |= _windows(file, file.setting("attention.sliding_window", int, 4096), 2)
    caps = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
    return settings | {name: file.setting(name, float, usual) for name, usual in caps.items()}


def _gemma3(file: GgufFile) -> Settings:
    settings = _gemma(file, 62) | _windows(file, file.setting("attention.sliding_window", int, None), 6)
    local = {"rope_type": "default", "rope_theta": file.setting("rope.freq_base_swa", float, 1e4)}
    return settings | {
        "rope_parameters": {"full_attention": settings["rope_parameters"], "sliding_attention": local},
        "final_logit_softcapping": file.setting("final_logit_softcapping", float, None),
    }


def _restore_gemma(name: str, rows: torch.Tensor, config: Any) -> torch.Tensor:
    """llama.cpp has no offset in its norms."""
    return rows.float() - 1 if name.endswith("norm.weight") else rows


def _gpt_oss(file: GgufFile) -> Settings:
    settings = _require_one_rope(file, _with_full_rope(file, _decoder(file)))
    if settings["rope_parameters"]["rope_type"] == "yarn":
        settings["rope_parameters"].setdefault("truncate", False)  # As in the original model.
    return settings | _local_experts(file) | _windows(file, file.setting("attention.sliding_window"), 2)


def _phi3(file: GgufFile) -> Settings:
    settings = _dense(file) | {"sliding_window": file.setting("attention.sliding_window", int, None)}
    original = file.setting("rope.scaling.original_context_length", int, settings["max_position_embeddings"])
    return settings | {"original_max_position_embeddings": original}


def _experts(file: GgufFile) -> Settings:
    experts, chosen = file.setting("expert_count"), file.setting("expert_used_count")
    if chosen > experts:
        raise damaged(file.path, f"it chooses {chosen} of {experts} experts")
    width = file.tensor("blk.0.ffn_down_exps.weight").shape[-1]
    return {"num_experts": experts, "num_experts_per_tok": chosen, "moe_intermediate_size": width}


def _local_experts(file: GgufFile) -> Settings:
    """As Mixtral's config names them."""
    return dict(zip(("num_local_experts", "num_experts_per_tok", "intermediate_size"), _experts(file).values()))


def _qwen3_moe(file: GgufFile) -> Settings:
    return _with_full_rope(file, _decoder(file)) | _experts(file) | {"norm_topk_prob": True}


def _hybrid(file: GgufFile) -> Settings:
    settings, heads = _decoder(file), file.setting("ssm.time_step_rank")
    layers = settings["num_hidden_layers"] - file.setting("nextn_predict_layers", int, 0)
    sections = file.setting("rope.dimension_sections", Array).numbers()[:3].tolist()
    rope = {"partial_rotary_factor": 1.0, "mrope_section": sections, "mrope_interleaved": True}
    return settings | {
        "num_hidden_layers": layers,
        "layer_types": [
            "linear_attention" if f"blk.{layer}.ssm_a" in file.tensors else "full_attention" for layer in range(layers)
        ],
        "rope_parameters": rope | settings["rope_parameters"],
        "linear_conv_kernel_dim": file.setting("ssm.conv_kernel"),
        "linear_key_head_dim": file.setting("ssm.state_size"),
        "linear_value_head_dim": file.setting("ssm.inner_size") // heads,
        "linear_num_key_heads": file.setting("ssm.group_count"),
        "linear_num_value_heads": heads,
    }


def _qwen3_5(file: GgufFile) -> Settings:
    return _hybrid(file) | {"intermediate_size": file.setting("feed_forward_length")}


def _qwen3_5_moe(file: GgufFile) -> Settings:
    shared = file.tensor("blk.0.ffn_down_shexp.weight").shape[-1]
    return _hybrid(file) | _experts(file) | {"shared_expert_intermediate_size": shared}


def _restore_qwen3_5(name: str, rows: torch.Tensor, config: Any) -> torch.Tensor:
    """llama.cpp has no offset in its norms, and gives the heads of values to those of keys in turn."""
    if ".linear_attn." not in name:
        return _restore_gemma(name, rows, config)
    if ".norm." in name or ".out_proj." in name:
        return rows
    key_heads, value_heads = config.linear_num_key_heads, config.linear_num_value_heads
    first = 2 * key_heads * config.linear_key_head_dim if "in_proj_qkv" in name or "conv1d" in name else 0
    values = rows[first:].unflatten(0, (value_heads // key_heads, key_heads, -1)).transpose(0, 1).flatten(0, 2)
    return (-values).log() if name.endswith("A_log") else torch.cat([rows[:first], values])


def _qwen3_5_columns(name: str, config: Any) -> torch.Tensor | None:
    key_heads, value_heads = config.linear_num_key_heads, config.linear_num_value_heads
    if ".out_proj." not in name or key_heads == value_heads:
        return None
    inputs = torch.arange(value_heads * config.linear_value_head_dim)
    return inputs.view(key_heads, value_heads // key_heads, -1).transpose(0, 1).flatten()


ARCHITECTURES = {
    "llama": Architecture("llama", _llama, _restore_llama),
    "qwen2": Architecture("qwen2", _qwen2),
    "qwen3": Architecture("qwen3", _qwen3),
    "qwen3moe": Architecture("qwen3_moe", _qwen3_moe),
    "qwen35": Architecture("qwen3_5_text", _qwen3_5, _restore_qwen3_5, _qwen3_5_columns),
    "qwen35moe": Architecture("qwen3_5_moe_text", _qwen3_5_moe, _restore_qwen3_5, _qwen3_5_columns),
    "phi3": Architecture("phi3", _phi3),
    "smollm3": Architecture("smollm3", _llama, _restore_llama),
    "granite": Architecture("granite", _granite, _restore_llama),
    "olmo2": Architecture("olmo2", _olmo2),
    "gemma2": Architecture("gemma2", _gemma2, _restore_gemma),
    "gemma3": Architecture("gemma3_text", _gemma3, _restore_gemma),
    "gpt-oss": Architecture("gpt_oss", _gpt_oss),
}
_LLAMA_WITH_EXPERTS = Architecture("mixtral", _mixtral, _restore_llama)


def architecture_of(file: GgufFile) -> Architecture:
    if (kind := file.get("general.type", str, "model")) != "model":
        raise ModelError(f"'{file.path}' is not a whole model: its type is {kind!r}")
    if file.architecture not in ARCHITECTURES:
        raise ModelError(
            f"'{file.path}' has the architecture {file.architecture!r}. "
            f"GGUF files are read for {', '.join(ARCHITECTURES)}"
        )
    is_mixtral = file.architecture == "llama" and file.setting("expert_count", int, 0)
    return _LLAMA_WITH_EXPERTS if is_mixtral else ARCHITECTURES[file.architecture]


def read_config(file: GgufFile) -> Any:
    architecture = architecture_of(file)
    with file.explained("config"):
        settings = architecture.settings(file)
        for ours, theirs in (("bos", "bos"), ("eos", "eos"), ("pad", "padding")):
            settings[f"{ours}_token_id"] = file.token_id(theirs, settings["vocab_size"])
        config = import_transformers().CONFIG_MAPPING[architecture.model_type](**settings)
    config.name_or_path = str(file.path)
    return config
