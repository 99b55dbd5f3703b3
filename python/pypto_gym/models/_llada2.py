"""LLaDA2-MoE, which transformers lacks. Its layers are GLM-4.5's under other names, so it needs no remote code."""

from typing import Any

from transformers import Glm4MoeConfig, Glm4MoeForCausalLM
from transformers.conversion_mapping import get_checkpoint_conversion_mapping, register_checkpoint_conversion_mapping
from transformers.core_model_loading import Concatenate, ConversionOps, WeightConverter, WeightRenaming

from ._diffusion import block_causal_mask, denoise
from ._errors import ModelError

_DEFAULTS = {
    "rms_norm_eps": 1e-6,
    "use_qk_norm": True,
    "mask_token_id": 156895,
    "eos_token_id": 156892,
    "block_length": 32,
}
_SETTINGS = {
    "num_experts": "n_routed_experts",
    "num_shared_experts": "n_shared_experts",
    "use_qkv_bias": "attention_bias",
}
_ONLY_VALUES = {"use_bias": False, "norm_head": False, "score_function": "sigmoid", "use_sliding_window": False}
_NAMES = {
    "word_embeddings": "embed_tokens",
    "attention.dense": "self_attn.o_proj",
    "attention.query_layernorm": "self_attn.q_norm",
    "attention.key_layernorm": "self_attn.k_norm",
    "mlp.gate.expert_bias": "mlp.gate.e_score_correction_bias",
}


class LLaDA2MoeConfig(Glm4MoeConfig):  # type: ignore[misc]
    model_type = "llada2_moe"


def read_config(settings: dict[str, Any]) -> Any:
    """From what config.json holds."""
    for name, value in _ONLY_VALUES.items():
        if settings.get(name, value) != value:
            raise ModelError(f"a LLaDA2 model with {name}={settings[name]!r} is not supported")
    # Without use_sliding_window, the window has no effect, but transformers' caches would heed it.
    kept = {name: value for name, value in settings.items() if name not in ("auto_map", "sliding_window")}
    return LLaDA2MoeConfig.from_dict(_DEFAULTS | {_SETTINGS.get(name, name): value for name, value in kept.items()})


class _SplitHeads(ConversionOps):  # type: ignore[misc]
    """The rows of the queries, the keys and the values, of which the last two are fewer."""

    def convert(self, tensors: dict[str, Any], target_patterns: list[str], config: Any, **_: Any) -> dict[str, Any]:
        ((whole,),) = tensors.values()
        heads = config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads
        return dict(zip(target_patterns, whole.split([len(whole) // sum(heads) * count for count in heads])))

    @property
    def reverse_op(self) -> Any:
        return Concatenate(0)


class LLaDA2MoeForCausalLM(Glm4MoeForCausalLM):  # type: ignore[misc]
    """A token sees all of its own block and the earlier ones. The logits at a position are for that position."""

    config_class = LLaDA2MoeConfig

    def forward(self, input_ids: Any = None, attention_mask: Any = None, **options: Any) -> Any:
        if attention_mask is None or attention_mask.dim() == 2:
            if attention_mask is not None and not attention_mask.all():
                raise ModelError("padding would shift LLaDA2's blocks. Pass a 4-D mask, or one sequence at a time")
            cache = options.get("cache")
            seen = 0 if cache is None else cache.get_seq_length()
            length = (options["inputs_embeds"] if input_ids is None else input_ids).shape[1]
            attention_mask = block_causal_mask(seen, length, self.config.block_length, self.dtype, self.device)
        return super().forward(input_ids=input_ids, attention_mask=attention_mask, **options)

    generate = denoise


register_checkpoint_conversion_mapping(
    LLaDA2MoeForCausalLM.__name__,
    [
        *(WeightRenaming(theirs, ours) for theirs, ours in _NAMES.items()),
        *(
            WeightConverter(
                f"attention.query_key_value.{kind}",
                [f"self_attn.{part}_proj.{kind}" for part in "qkv"],
                [_SplitHeads()],
            )
            for kind in ("weight", "bias")
        ),
        *get_checkpoint_conversion_mapping("qwen2_moe"),
    ],
    overwrite=True,
)
