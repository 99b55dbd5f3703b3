"""LLaDA2-MoE, which transformers lacks. Its layers are GLM-4.5's under other names, so it needs no remote code."""

import json
import re
from typing import Any

from transformers import GenerationConfig, Glm4MoeConfig, Glm4MoeForCausalLM
from transformers.conversion_mapping import get_checkpoint_conversion_mapping, register_checkpoint_conversion_mapping
from transformers.core_model_loading import Concatenate, ConversionOps, WeightConverter, WeightRenaming

from ._diffusion import block_causal_mask, denoise
from ._errors import ModelError
from ._fused_modules.mixer import cache_in
from ._json_files import JsonFile

_DEFAULTS = {
    "rms_norm_eps": 1e-6,
    "use_qk_norm": True,
    "mask_token_id": 156895,
    "eos_token_id": 156892,
    "block_length": 32,
    "n_group": 8,
    "topk_group": 4,
    "routed_scaling_factor": 2.5,
}
_SETTINGS = {
    "num_experts": "n_routed_experts",
    "num_shared_experts": "n_shared_experts",
    "use_qkv_bias": "attention_bias",
}
# GLM-4.5's layers have no such settings, and behave as these values say.
_ONLY_VALUES: dict[str, tuple[Any, ...]] = {
    "use_bias": (False,),
    "use_rmsnorm": (True,),
    "use_sliding_window": (False,),
    "using_split_qkv_in_self_attention": (False,),
    "norm_head": (False,),
    "norm_softmax": (False,),
    "score_function": ("sigmoid",),
    "scoring_func": ("sigmoid",),
    "topk_method": ("noaux_tc",),
    "router_dtype": ("fp32", "float32"),
    "moe_router_enable_expert_bias": (True,),
    "moe_layer_freq": (1,),
    "delete_token_id": (),
    "split_token_id": (),
}
# Later releases keep the `model_type` and the weights' names, and add fields that route tokens in other ways.
_ABOUT_ROUTING = re.compile("expert|moe|rout|gat(e|ing)|top_?k|group|capacity|block|scor(e|ing)")
# These say how the model was trained or run, or give a size that its weights must have anyway.
_WITHOUT_EFFECT = re.compile("_.*|.*_loss_.*|moe_shared_expert_intermediate_size")
_NAMES = {
    "word_embeddings": "embed_tokens",
    "attention.dense": "self_attn.o_proj",
    "attention.query_layernorm": "self_attn.q_norm",
    "attention.key_layernorm": "self_attn.k_norm",
    "mlp.gate.expert_bias": "mlp.gate.e_score_correction_bias",
}


class LLaDA2MoeConfig(Glm4MoeConfig):  # type: ignore[misc]
    model_type = "llada2_moe"


def refuse_ignored_fields(file: JsonFile) -> None:
    heeded = {*Glm4MoeConfig().to_dict(), *Glm4MoeConfig.attribute_map, *GenerationConfig().to_dict()}
    heeded |= {*_DEFAULTS, *_SETTINGS}
    for name, value in file.settings.items():
        if value is None or name in heeded or _WITHOUT_EFFECT.fullmatch(name):
            continue
        allowed = _ONLY_VALUES.get(name, () if _ABOUT_ROUTING.search(name) else (value,))
        if value not in allowed:
            cause = f"only {json.dumps(allowed[0])} is" if allowed else "the field would be ignored"
            raise file.error(f"a LLaDA2 model with {name}={value!r} is not supported: {cause}", (name,))


def config_of(settings: dict[str, Any]) -> Any:
    """From what config.json holds."""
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

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.loss_type = "ForMaskedLM"  # Each label is compared with the logits at its own position.

    def forward(self, input_ids: Any = None, attention_mask: Any = None, *, labels: Any = None, **options: Any) -> Any:
        if attention_mask is None or attention_mask.dim() == 2:
            if attention_mask is not None and not attention_mask.all():
                raise ModelError("padding would shift LLaDA2's blocks. Pass a 4-D mask, or one sequence at a time")
            cache = cache_in(options)
            seen = 0 if cache is None else cache.get_seq_length()
            length = (options["inputs_embeds"] if input_ids is None else input_ids).shape[1]
            attention_mask = block_causal_mask(seen, length, self.config.block_length, self.dtype, self.device)
        labels = None if labels is None else labels.contiguous()
        return super().forward(input_ids=input_ids, attention_mask=attention_mask, labels=labels, **options)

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
