"""A small model of any of transformers' types, from its default config, with inputs for it."""

import inspect

import torch
import transformers
from tiny_models import randomise

_SIZES = {
    32: "hidden_size d_model n_embd dim embed_dim embedding_size emb_dim projection_dim word_embed_proj_dim",
    48: "intermediate_size d_ff ffn_dim n_inner hidden_dim encoder_ffn_dim decoder_ffn_dim ffn_hidden_size"
    " moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size pooler_hidden_size",
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers depth"
    " num_key_value_heads num_experts_per_tok",
    4: "num_attention_heads num_heads n_head n_heads encoder_attention_heads decoder_attention_heads"
    " num_experts num_local_experts n_routed_experts",
    8: "head_dim d_kv rotary_dim",
    5: "sliding_window",
    1: "n_group topk_group",
    99: "vocab_size",
}
_SMALL = {name: size for size, names in _SIZES.items() for name in names.split()}
_KEYWORDS = {"input_ids", "pixel_values", "input_values", "input_features", "decoder_input_ids", "attention_mask"}


def _shrunk(settings):
    small = {}
    for name, value in settings.items():
        if isinstance(value, dict) and "model_type" in value:
            value = _shrunk(value)
        elif name in _SMALL and type(value) is int and value > 0:
            value = min(value, _SMALL[name])
        elif name.endswith("token_id") and value is not None:
            value = 0
        elif name.endswith("layer_types") and value:
            value = [value[0], value[-1]]
        small[name] = value
    if "num_key_value_heads" in small and settings["num_key_value_heads"] == settings.get("num_attention_heads"):
        small["num_key_value_heads"] = small["num_attention_heads"]
    return small


def small_config(model_type, **changes):
    kind = transformers.CONFIG_MAPPING[model_type]
    return kind.from_dict(_shrunk(kind().to_dict()) | changes)


def small_model(config, auto=transformers.AutoModel, **options):
    """The same weights on each call."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = auto.from_config(config, **options)
        randomise(
            torch.nn.ParameterDict(
                {
                    name.replace(".", "/"): each
                    for name, each in model.named_parameters()
                    if each.dim() and each.numel() and each.is_floating_point()
                }
            )
        )
    return model.eval()


def inputs_for(model):
    """A batch of two, in which one text is padded."""
    config, wanted = model.config, _KEYWORDS & inspect.signature(model.forward).parameters.keys()
    vision, main = getattr(config, "vision_config", None) or config, model.main_input_name
    inputs = {}
    if "input_ids" in wanted and main in ("input_ids", "pixel_values"):
        inputs = {"input_ids": torch.randint(1, 30, (2, 12)), "attention_mask": torch.ones(2, 12, dtype=torch.long)}
        inputs["attention_mask"][0, 9:] = 0
    if "pixel_values" in wanted and (main == "pixel_values" or hasattr(model, "text_projection")):
        size = getattr(vision, "image_size", 32)
        inputs["pixel_values"] = torch.randn(2, 3, *([size] * 2 if isinstance(size, int) else size))
    if main == "input_values":
        inputs[main] = torch.randn(2, 2000)
    if main == "input_features":
        inputs[main] = torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions)
    if "decoder_input_ids" in wanted:
        inputs["decoder_input_ids"] = torch.randint(1, 30, (2, 5))
    return {name: each.to(model.dtype) if each.is_floating_point() else each for name, each in inputs.items()}
