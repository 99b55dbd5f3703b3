"""A small model of each architecture, with random weights. They share their sizes, and so their compiled kernels."""

import copy
import statistics

import tokenizers
import torch
import transformers

import pypto_gym

VOCABULARY, WIDTH, IMAGE, VISION_START = 211, 52, 200, 201
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 76,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 20,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
EXPERTS = {"moe_intermediate_size": 28, "num_experts_per_tok": 3}
# Sizes that quantised formats need.
ALIGNED = {"hidden_size": 64, "intermediate_size": 64, "moe_intermediate_size": 64, "head_dim": 16}
# Rounding activations to int8 makes an error of about 0.05 in the logits. A wrong weight makes one of more than 1.
ACTIVATIONS_IN_INT8 = 0.2
HALF_ROTATED = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.4}
LINEAR = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 20,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": HALF_ROTATED,
}
QWEN3_5 = SIZES | LINEAR | {"rope_parameters": HALF_ROTATED | {"mrope_section": [2, 1, 1], "mrope_interleaved": True}}
SHARED_EXPERT = EXPERTS | {"num_experts": 8, "shared_expert_intermediate_size": 36}
GEMMA = SIZES | {
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 6,
    "global_head_dim": 24,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 30.0,
}
WINDOWS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 6}
GEMMA2 = SIZES | WINDOWS | {"query_pre_attn_scalar": 9, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
LOCAL_AND_GLOBAL = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    "full_attention": {"rope_type": "linear", "rope_theta": 1e4, "factor": 8.0},
}
GEMMA3 = GEMMA2 | {"rope_parameters": LOCAL_AND_GLOBAL}  # Its attention holds the cap, and does not apply it.
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "attention_multiplier": 0.4, "logits_scaling": 1.7}
LOCAL_EXPERTS = SIZES | {"num_local_experts": 8, "num_experts_per_tok": 3}
GLM = SIZES | EXPERTS | {"n_routed_experts": 8, "n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 40.0, "mscale": 0.707, "mscale_all_dim": 0.707}
DEEPSEEK = (SIZES | EXPERTS) | {
    "num_key_value_heads": 4,
    "n_routed_experts": 8,
    "first_k_dense_replace": 1,
    "kv_lora_rank": 24,
    "q_lora_rank": None,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
    "v_head_dim": 20,
    "max_position_embeddings": 1280,
    "rope_parameters": YARN | {"original_max_position_embeddings": 32},
}
TOWER = {"depth": 2, "hidden_size": 48, "intermediate_size": 44, "num_heads": 4, "patch_size": 4}
TOWER |= {"out_hidden_size": WIDTH}


def with_tower(text, **tower):
    tokens = {"image_token_id": IMAGE, "video_token_id": IMAGE + 2, "vision_start_token_id": VISION_START}
    return {"text_config": text, "vision_config": TOWER | tower, "vision_end_token_id": IMAGE + 3, **tokens}


def in_space(*section):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": list(section)}}


# The class of each model, and its config.
MODELS = {
    "llama": ("LlamaForCausalLM", SIZES | {"attention_bias": True, "mlp_bias": True}),
    "qwen2": ("Qwen2ForCausalLM", SIZES | {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}),
    "qwen3": ("Qwen3ForCausalLM", SIZES | {"tie_word_embeddings": True}),
    "phi3": ("Phi3ForCausalLM", SIZES | {"sliding_window": 9}),
    "mistral": ("MistralForCausalLM", SIZES | {"sliding_window": 6}),
    "smollm3": (
        "SmolLM3ForCausalLM",
        SIZES | {"no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 6},
    ),
    "granite": ("GraniteForCausalLM", SIZES | GRANITE),
    "olmo2": ("Olmo2ForCausalLM", SIZES),
    "gemma2": ("Gemma2ForCausalLM", GEMMA2),
    "gemma3_text": ("Gemma3ForCausalLM", GEMMA3),
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        {
            "text_config": GEMMA3,
            "vision_config": {"hidden_size": 48, "intermediate_size": 44, "num_hidden_layers": 1, "patch_size": 4}
            | {"num_attention_heads": 4, "image_size": 24, "vision_use_head": False},
            "mm_tokens_per_image": 9,
            "image_token_index": IMAGE,
        },
    ),
    "gemma4_text": ("Gemma4ForCausalLM", GEMMA),
    "gemma4": (
        "Gemma4ForConditionalGeneration",
        {
            "text_config": GEMMA | {"use_bidirectional_attention": "vision"},
            "vision_config": {"hidden_size": 48, "intermediate_size": 44, "num_hidden_layers": 1, "patch_size": 4}
            | {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 12, "position_embedding_size": 16},
            "image_token_id": IMAGE,
        },
    ),
    "mixtral": ("MixtralForCausalLM", LOCAL_EXPERTS | {"intermediate_size": 28, "sliding_window": 6}),
    "gpt_oss": ("GptOssForCausalLM", LOCAL_EXPERTS | WINDOWS | {"swiglu_limit": 0.8}),
    "qwen3_moe": ("Qwen3MoeForCausalLM", SIZES | EXPERTS | {"num_experts": 8, "norm_topk_prob": True}),
    "deepseek_v2": ("DeepseekV2ForCausalLM", DEEPSEEK),
    "deepseek_v2_grouped": (
        "DeepseekV2ForCausalLM",
        DEEPSEEK | {"q_lora_rank": 28, "topk_method": "group_limited_greedy", "n_group": 4, "topk_group": 2},
    ),
    "glm4_moe": ("Glm4MoeForCausalLM", GLM | {"use_qk_norm": True, "attention_bias": True}),
    "minimax_m2": (
        "MiniMaxM2ForCausalLM",
        SIZES
        | {"intermediate_size": 28, "num_experts_per_tok": 3}
        | {"num_local_experts": 8, "rope_parameters": HALF_ROTATED},
    ),
    "qwen3_next": ("Qwen3NextForCausalLM", SIZES | LINEAR | SHARED_EXPERT),
    "qwen3_5_text": ("Qwen3_5ForCausalLM", QWEN3_5),
    "qwen3_5": ("Qwen3_5ForConditionalGeneration", with_tower(QWEN3_5, num_position_embeddings=16)),
    "qwen3_5_moe": ("Qwen3_5MoeForCausalLM", QWEN3_5 | SHARED_EXPERT),
    "qwen2_5_vl": (
        "Qwen2_5_VLForConditionalGeneration",
        with_tower(
            SIZES | in_space(4, 3, 3) | {"hidden_size": 80},
            out_hidden_size=80,
            window_size=16,
            fullatt_block_indexes=[1],
        ),
    ),
    "qwen3_vl": (
        "Qwen3VLForConditionalGeneration",
        with_tower(SIZES | in_space(4, 3, 3), num_position_embeddings=16, deepstack_visual_indexes=[0]),
    ),
}


def randomise(model):
    """Norms start as ones or zeros, and biases as zeros, which would hide a mistake."""
    for name, tensor in model.state_dict().items():
        if name.endswith("bias"):
            tensor.normal_(0, 0.2)
        elif name.endswith("sinks"):
            tensor.uniform_(-1, 3)
        elif name.endswith("A_log"):
            tensor.uniform_(-5, -2)  # A slow decay, so that what entered a state by mistake still shows.
        elif tensor.dim() == 1:
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(0, tensor[0].numel() ** -0.5 if "experts." not in name else tensor.shape[-1] ** -0.5)
    return model.eval()


def tiny(name, dtype=torch.float32, **changes):
    """The same weights on each call."""
    class_name, settings = MODELS[name]
    kind = getattr(transformers, class_name)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return randomise(kind._from_config(kind.config_class(**copy.deepcopy(settings | changes)), dtype=dtype))


def tokens(batch, length):
    return torch.randint(1, IMAGE, (batch, length))


def left_padded(*lengths):
    mask = torch.arange(max(lengths)) >= max(lengths) - torch.tensor(lengths)[:, None]
    return tokens(*mask.shape) * mask, mask.long()


@torch.no_grad()
def logits_in_chunks(model, ids, chunks, mask=None, cache=None, **options):
    """Feeds the tokens in runs of these lengths, through a cache."""
    logits, end = [], 0
    for length in chunks:
        start, end = end, end + length
        if mask is not None:
            options |= {"attention_mask": mask[:, :end], "position_ids": (mask.cumsum(1) - 1).clamp(0)[:, start:end]}
        result = model(input_ids=ids[:, start:end], cache=cache, use_cache=True, **options)
        logits.append(result.logits)
        cache = result.cache
    return torch.cat(logits, 1)


def error(actual, expected):
    """The largest difference, in units of the RMS."""
    return float((actual.double() - expected.double()).abs().max() / expected.double().square().mean().sqrt())


def median_error(actual, expected):
    """Over the tokens, since rounding may send one to another expert."""
    return statistics.median(error(*rows) for rows in zip(actual.flatten(0, 1), expected.flatten(0, 1)))


def assert_close(actual, expected, tolerance=1e-4):
    assert actual.shape == expected.shape and actual.dtype == expected.dtype
    assert error(actual, expected) < tolerance


def assert_alike(actual, expected, tolerance=1e-4):
    """For gradients by name. Some are zero but for rounding, as is that of the keys' bias if nothing rotates them."""
    assert actual.keys() == expected.keys() and len(expected) > 1
    floor = 1e-2 * torch.stack([each.float().norm() for each in expected.values()]).median()
    for name, theirs in expected.items():
        assert actual[name].dtype == theirs.dtype, name
        assert (actual[name].float() - theirs.float()).norm() <= tolerance * max(theirs.float().norm(), floor), name


def pair(name, dtype=torch.float32, **options):
    """A patched model, a stock copy, and the report."""
    model = tiny(name, dtype)
    return model, tiny(name, dtype), pypto_gym.patch(model, **options)


def with_image(model, before=3, after=4):
    """Inputs with one image of 4 by 6 patches, for Gemma 3 of 6 by 6, and for Gemma 4 of 6 by 9."""
    if model.config.model_type == "gemma3":
        image, count = {"pixel_values": torch.rand(1, 3, 24, 24)}, 9
    elif model.config.model_type == "gemma4":
        places = torch.cartesian_prod(torch.arange(6), torch.arange(9)).flip(1)
        image, count = {"pixel_values": torch.rand(1, 54, 3 * 16), "image_position_ids": places[None]}, 6
    else:
        image, count = {"pixel_values": torch.randn(24, 3 * 2 * 16), "image_grid_thw": torch.tensor([[1, 4, 6]])}, 6
    ids = torch.cat([tokens(1, before), torch.tensor([[VISION_START] + [IMAGE] * count]), tokens(1, after)], 1)
    return {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "token_type_ids" if model.config.model_type == "gemma3" else "mm_token_type_ids": (ids == IMAGE).int(),
        **image,
    }


def save_with_tokenizer(model, folder):
    """A token is a byte, so any script can be spelled. The model needs a vocabulary of 260."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    coder = tokenizers.Tokenizer(tokenizers.models.BPE({letter: code for code, letter in enumerate(alphabet)}, []))
    coder.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    coder.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=coder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>"]})
    tokenizer.chat_template = (
        "{% set said = messages[0].content %}U:{% for part in ([{'text': said}] if said is string else said) %}"
        "{{ part.text if 'text' in part else '<|vision_start|><|image_pad|>' }}{% endfor %} A:"
    )
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return tokenizer
