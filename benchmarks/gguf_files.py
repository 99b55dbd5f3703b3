"""Writes models as GGUF files, and has llama.cpp quantise them."""

import contextlib
import ctypes
import importlib
import os
import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from pypto_gym import models
from pypto_gym.models._packed_weight import PackedWeight

from .. import _core
from . import checkpoints, llama_cpp_baseline
from .suite import FILES, BenchmarkError

ARCHITECTURES = {"llama": "LLAMA", "qwen3": "QWEN3", "qwen3_moe": "QWEN3MOE", "qwen3_5_text": "QWEN35"}

Weights = Iterable[tuple[str, torch.Tensor]]

_SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_LONGEST_TOKEN = 12  # Their mean length is then about that of Qwen3's.


def can_write(model: Any) -> bool:
    is_plain = model.config.model_type in ARCHITECTURES and model.config.rope_parameters["rope_type"] == "default"
    has_floats = not any(isinstance(module, PackedWeight) for module in model.modules())
    return is_plain and has_floats and model.dtype != torch.float32


def _add_random_vocabulary(writer: Any, size: int) -> None:
    """A byte-level BPE that takes as long to read as a real one of its size."""
    from tokenizers.pre_tokenizers import ByteLevel

    tokens, merges, draw = sorted(ByteLevel.alphabet()), [], random.Random(0).random
    known = set(tokens)
    while len(tokens) < size - len(_SPECIAL_TOKENS):
        left, right = (tokens[int(len(tokens) * draw() ** 3)] for _ in range(2))
        if len(left + right) <= _LONGEST_TOKEN and left + right not in known:
            known.add(left + right)
            tokens.append(left + right)
            merges.append(f"{left} {right}")
    kinds = importlib.import_module("gguf").TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([*tokens, *_SPECIAL_TOKENS])
    writer.add_token_types([int(kinds.NORMAL)] * len(tokens) + [int(kinds.CONTROL)] * len(_SPECIAL_TOKENS))
    writer.add_token_merges(merges)
    writer.add_pad_token_id(len(tokens))
    writer.add_eos_token_id(size - 1)
    writer.add_add_bos_token(False)
    writer.add_chat_template(_CHAT_TEMPLATE)


def _describe(writer: Any, config: Any) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if config.model_type == "qwen3_moe":
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    if config.model_type == "qwen3_5_text":
        writer.add_rope_dimension_count(int(config.head_dim * config.rope_parameters["partial_rotary_factor"]))
        writer.add_rope_dimension_sections([*config.rope_parameters.get("mrope_section", [11, 11, 10]), 0])
        writer.add_full_attention_interval(config.layer_types.index("full_attention") + 1)
        writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
        writer.add_ssm_state_size(config.linear_key_head_dim)
        writer.add_ssm_group_count(config.linear_num_key_heads)
        writer.add_ssm_time_step_rank(config.linear_num_value_heads)
        writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)


def _as_delta_net_expects(name: str, weight: torch.Tensor, config: Any) -> tuple[str, torch.Tensor]:
    """llama.cpp has no offset in its norms, and gives the heads of values to those of keys in turn."""
    heads = config.linear_num_value_heads
    order = torch.arange(heads).view(config.linear_num_key_heads, -1).T.flatten()

    def dealt(x: torch.Tensor, dim: int = 0) -> torch.Tensor:
        return x.unflatten(dim, (heads, -1)).index_select(dim, order).flatten(dim, dim + 1)

    if "linear_attn" not in name:
        return name, weight.float() + 1 if name.endswith("norm.weight") else weight
    if "in_proj_qkv" in name or "conv1d" in name:
        keys = 2 * config.linear_num_key_heads * config.linear_key_head_dim
        weight = torch.cat([weight[:keys], dealt(weight[keys:])])
        return name, weight[:, 0].float() if "conv1d" in name else weight
    if name.endswith("A_log"):
        return name, -dealt(weight).float().exp()
    if not name.endswith("norm.weight"):
        weight = dealt(weight, 1 if "out_proj" in name else 0)
    return name.replace("dt_bias", "dt_proj.bias"), weight


def _tensors(weights: Weights, config: Any) -> Weights:
    for name, weight in weights:
        weight = weight.detach()
        if config.model_type == "qwen3_5_text":
            name, weight = _as_delta_net_expects(name, weight, config)
        if config.model_type == "llama" and (".q_proj." in name or ".k_proj." in name):
            # llama.cpp rotates neighbouring channels, and not the two halves of a head.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate_proj", "up_proj"), weight.chunk(2, 1)):
                yield name.replace("gate_up_proj", f"{part}.weight"), half
        else:
            is_wide = weight.dim() == 1 or name.endswith("mlp.gate.weight")
            yield name + ".weight" * name.endswith("experts.down_proj"), weight.float() if is_wide else weight


def write(path: Path, config: Any, weights: Weights, dtype: torch.dtype) -> None:
    gguf: Any = importlib.import_module("gguf")
    architecture = gguf.MODEL_ARCH[ARCHITECTURES[config.model_type]]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture], use_temp_file=True)
    _describe(writer, config)
    _add_random_vocabulary(writer, config.vocab_size)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, weight in _tensors(weights, config):
        theirs = names.get_name(name, try_suffixes=(".weight", ".bias"))
        weight = (weight if weight.dtype == torch.float32 else weight.to(dtype)).contiguous()
        if weight.dtype == torch.bfloat16:
            writer.add_tensor(theirs, weight.view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(theirs, weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(source: Path, path: Path, kind: str) -> None:
    """`kind` is llama.cpp's name for a mix of formats, such as Q4_K_M."""
    library = llama_cpp_baseline.library()
    options = library.llama_model_quantize_default_params()
    options.ftype, options.nthread = getattr(library, f"LLAMA_FTYPE_MOSTLY_{kind.upper()}"), torch.get_num_threads()
    if library.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)) != 0:
        raise BenchmarkError(f"llama.cpp could not quantise {source} to {kind}")


@contextlib.contextmanager
def _published(path: Path) -> Iterator[Path]:
    """So that a run that is stopped leaves no half of a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _cached(title: str, kind: str, write_bf16: Callable[[Path], None]) -> Path:
    """Made once, and kept in the cache's folder."""
    path = _core.Cache().folder / FILES / f"{re.sub('[ ,]+', '-', title)}-{kind}.gguf".lower()
    if not path.exists():
        original = None if kind == "bf16" else _cached(title, "bf16", write_bf16)
        print(f"making {path}", file=sys.stderr, flush=True)
        with _published(path) as draft:
            quantise(original, draft, kind) if original else write_bf16(draft)
    return path


def random_file(title: str, kind: str) -> Path:
    """Of one of `checkpoints.SIZES`."""

    def write_bf16(path: Path) -> None:
        model = checkpoints.empty_model(checkpoints.SIZES[title])
        write(path, model.config, checkpoints.random_weights(model), torch.bfloat16)

    return _cached(title, kind, write_bf16)


def trained_file(source: str, kind: str) -> Path:
    """With the weights of a model on the hub, but not its vocabulary."""

    def write_bf16(path: Path) -> None:
        model = models.load(source)
        write(path, model.config, model.named_parameters(), torch.bfloat16)

    return _cached(source.rpartition("/")[2], kind, write_bf16)
