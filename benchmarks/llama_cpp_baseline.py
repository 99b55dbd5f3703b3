"""llama.cpp as a baseline, on the same weights. It needs the packages `llama-cpp-python` and `gguf`."""

import ctypes
import importlib
import importlib.util
import platform
import time
from pathlib import Path
from typing import Any

import torch

from .suite import BenchmarkError

_ARCHITECTURES = {"qwen3": "QWEN3", "qwen3_moe": "QWEN3MOE", "qwen3_5_text": "QWEN35"}


def obstacle(model: Any) -> str | None:
    if not all(map(importlib.util.find_spec, ("llama_cpp", "gguf"))):
        return "pip install llama-cpp-python gguf"
    if model.config.model_type not in _ARCHITECTURES or model.dtype == torch.float32:
        return f"only 16-bit models of the types {', '.join(_ARCHITECTURES)} are converted for it"
    return None


def _describe(writer: Any, config: Any) -> None:
    writer.add_tokenizer_model("none")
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


def _tensors(model: Any) -> dict[str, torch.Tensor]:
    tensors = {}
    for name, weight in model.named_parameters():
        weight = weight.detach()
        if model.config.model_type == "qwen3_5_text":
            name, weight = _as_delta_net_expects(name, weight, model.config)
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate_proj", "up_proj"), weight.chunk(2, 1)):
                tensors[name.replace("gate_up_proj", f"{part}.weight")] = half
        else:
            is_wide = weight.dim() == 1 or name.endswith("mlp.gate.weight")
            tensors[name + ".weight" * name.endswith("experts.down_proj")] = weight.float() if is_wide else weight
    return tensors


def write_gguf(model: Any, path: Path, dtype: torch.dtype) -> None:
    gguf: Any = importlib.import_module("gguf")
    architecture = gguf.MODEL_ARCH[_ARCHITECTURES[model.config.model_type]]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture], use_temp_file=True)
    _describe(writer, model.config)
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    for name, weight in _tensors(model).items():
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


class LlamaCpp:
    """One context, through the C interface, with greedy decoding."""

    def __init__(self, path: Path, batch: int, length: int, has_flash_attention: bool) -> None:
        self._library = library = importlib.import_module("llama_cpp")
        importlib.import_module("llama_cpp._logger").set_verbose(False)
        features = library.llama_print_system_info().decode()
        if platform.machine() == "x86_64" and not ("AVX2 = 1" in features and "FMA = 1" in features):
            raise BenchmarkError(
                f"llama.cpp was not built for this processor, so beating it proves nothing: {features}"
            )
        library.llama_backend_init()
        self._model = library.llama_model_load_from_file(bytes(path), library.llama_model_default_params())
        if not self._model:
            raise BenchmarkError("llama.cpp could not load the converted model")
        options = library.llama_context_default_params()
        options.n_ctx, options.n_seq_max = batch * length, batch
        options.n_batch = batch * length
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.flash_attn_type = int(has_flash_attention)
        self._context = library.llama_init_from_model(self._model, options)
        self._batch = library.llama_batch_init(batch * length, 0, 1)
        self._vocabulary = library.llama_vocab_n_tokens(library.llama_model_get_vocab(self._model))
        self._kept = 0

    def close(self) -> None:
        self._library.llama_batch_free(self._batch)
        self._library.llama_free(self._context)
        self._library.llama_model_free(self._model)

    def _feed(self, ids: torch.Tensor, first: int) -> torch.Tensor:
        """The logits of each sequence's last token."""
        batch, length = self._batch, ids.shape[1]
        batch.n_tokens = ids.numel()
        for index, token in enumerate(ids.flatten().tolist()):
            batch.token[index], batch.pos[index] = token, first + index % length
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, index // length
            batch.logits[index] = index % length == length - 1
        if self._library.llama_decode(self._context, batch) != 0:
            raise BenchmarkError("llama.cpp could not run the converted model")
        start = ctypes.addressof(self._library.llama_get_logits(self._context).contents)
        logits = (ctypes.c_float * (len(ids) * self._vocabulary)).from_address(start)
        return torch.frombuffer(logits, dtype=torch.float32).view(len(ids), -1)

    def keep(self, ids: torch.Tensor) -> None:
        """Later prompts begin with these tokens, which are not fed again."""
        self._feed(ids, 0)
        self._state = (ctypes.c_uint8 * self._library.llama_state_get_size(self._context))()
        self._library.llama_state_get_data(self._context, self._state, len(self._state))
        self._kept = ids.shape[1]

    def _restart(self) -> None:
        self._library.llama_memory_clear(self._library.llama_get_memory(self._context), True)
        if self._kept:
            self._library.llama_state_set_data(self._context, self._state, len(self._state))

    def last_logits(self, ids: torch.Tensor) -> torch.Tensor:
        self._restart()
        return self._feed(ids[:, self._kept :], self._kept).clone()

    def time(self, ids: torch.Tensor, new_tokens: int) -> tuple[float, float]:
        """The seconds to the first token, and for each later one."""
        self._restart()
        start = time.perf_counter()
        chosen = self._feed(ids[:, self._kept :], self._kept).numpy().argmax(1)
        first = time.perf_counter()
        for position in range(ids.shape[1], ids.shape[1] + new_tokens - 1):
            chosen = self._feed(torch.from_numpy(chosen)[:, None], position).numpy().argmax(1)
        return first - start, (time.perf_counter() - first) / (new_tokens - 1)
