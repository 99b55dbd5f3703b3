"""The built-in rules: for each architecture, the fused module of each of its classes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from ._fused_modules.attention import Attention, VisionAttention
from ._fused_modules.delta import GatedDeltaNet
from ._fused_modules.experts import Mixture
from ._fused_modules.feed_forward import GatedMlp
from ._fused_modules.latent import LatentAttention
from ._fused_modules.layer import DecoderLayer
from ._fused_modules.linear import Linear, PatchEmbedding, TransposedLinear
from ._fused_modules.lora import LoraLinear
from ._fused_modules.norm import RmsNorm
from ._fused_modules.stack import DecoderStack
from ._packed_modules import PackedLinear
from ._peft import LORA_LINEAR
from ._rules import Block, Rule

_Rows = dict[str, Callable[..., Block]]

# A star stands for the prefix of the architecture's classes.
_DENSE: _Rows = {
    "*RMSNorm": RmsNorm,
    "*MLP": GatedMlp,
    "*Attention": Attention,
    "*DecoderLayer": DecoderLayer,
    "*Model": DecoderStack,
}
_SPARSE: _Rows = {"*Model": partial(DecoderStack, result="MoeModelOutputWithPast")}
_HYBRID: _Rows = {
    "*RMSNorm": partial(RmsNorm, offset=1.0),
    "*Attention": partial(Attention, gated=True),
    "*GatedDeltaNet": GatedDeltaNet,
}
_WINDOW_IN_CONFIG: _Rows = {"*Attention": partial(Attention, window_in_config=True)}
_OFFSET_NORMS: _Rows = {"*RMSNorm": partial(RmsNorm, offset=1.0)}
_VISION: _Rows = {"*VisionAttention": VisionAttention, "*VisionPatchEmbed": PatchEmbedding}


def _adapter(folder: str, prefix: str, *tables: _Rows, text_model: str | None = None) -> tuple[str, list[Rule]]:
    """Later tables overrule earlier ones. With `text_model`, that is the decoder, and `*Model` only holds it."""
    rows = {name: fused for table in (_DENSE, *tables) for name, fused in table.items()}
    if text_model:
        rows[text_model] = rows.pop("*Model")
    path = f"transformers.models.{folder}.modeling_{folder}."
    return folder, [Rule(path + name.replace("*", prefix), fused) for name, fused in rows.items()]


ADAPTERS = dict(
    [
        _adapter("llama", "Llama"),
        _adapter("qwen2", "Qwen2"),
        _adapter("qwen3", "Qwen3"),
        _adapter("mistral", "Mistral", _WINDOW_IN_CONFIG),
        _adapter("smollm3", "SmolLM3"),
        _adapter("granite", "Granite"),
        _adapter("olmo2", "Olmo2", {"*Attention": partial(Attention, norms_span_heads=True)}),
        _adapter("phi3", "Phi3", _WINDOW_IN_CONFIG, {"*MLP": partial(GatedMlp, activation="activation_fn")}),
        _adapter("gemma2", "Gemma2", _OFFSET_NORMS),
        _adapter(
            "gemma3",
            "Gemma3",
            _OFFSET_NORMS,
            {"*Model": partial(DecoderStack, rotates_by_layer_type=True)},
            text_model="*TextModel",
        ),
        _adapter(
            "gemma4",
            "Gemma4Text",
            {"Gemma4RMSNorm": RmsNorm, "*Attention": partial(Attention, may_average=True)},
            {"*Model": partial(DecoderStack, result="Gemma4TextModelOutputWithPast", rotates_by_layer_type=True)},
        ),
        _adapter(
            "mixtral", "Mixtral", _SPARSE, _WINDOW_IN_CONFIG, {"*SparseMoeBlock": partial(Mixture, renormalise=True)}
        ),
        _adapter(
            "gpt_oss",
            "GptOss",
            _SPARSE,
            {"*Attention": partial(Attention, table_by_pair=True)},
            {"*MLP": partial(Mixture, renormalise=True, router="router", biased_logits=True, returns_weights=True)},
        ),
        _adapter("qwen3_moe", "Qwen3Moe", _SPARSE, {"*SparseMoeBlock": Mixture}),
        _adapter("deepseek_v2", "DeepseekV2", _SPARSE, {"*Attention": LatentAttention, "*Moe": Mixture}),
        _adapter(
            "glm4_moe",
            "Glm4Moe",
            _SPARSE,
            {"*MoE": partial(Mixture, scoring="sigmoid", bias="gate.e_score_correction_bias")},
        ),
        _adapter(
            "minimax_m2",
            "MiniMaxM2",
            _SPARSE,
            {"*Attention": partial(Attention, norms_span_heads=True)},
            {"*SparseMoeBlock": partial(Mixture, scoring="sigmoid", renormalise=True, bias="e_score_correction_bias")},
        ),
        _adapter("qwen3_next", "Qwen3Next", _SPARSE, _HYBRID, {"*SparseMoeBlock": Mixture}),
        _adapter("qwen3_5", "Qwen3_5", _HYBRID, _VISION, text_model="*TextModel"),
        _adapter(
            "qwen3_5_moe",
            "Qwen3_5Moe",
            _SPARSE,
            _HYBRID,
            _VISION,
            {"*SparseMoeBlock": partial(Mixture, renormalise=True)},
            text_model="*TextModel",
        ),
        _adapter(
            "qwen2_5_vl",
            "Qwen2_5_VL",
            _VISION,
            {"Qwen2MLP": GatedMlp, "Qwen2_5_VisionPatchEmbed": PatchEmbedding},
            text_model="*TextModel",
        ),
        _adapter(
            "qwen3_vl",
            "Qwen3VLText",
            {"Qwen3VLVisionAttention": VisionAttention, "Qwen3VLVisionPatchEmbed": PatchEmbedding},
        ),
    ]
)

RULES = [
    Rule(nn.Linear, Linear),
    Rule(PackedLinear, Linear),
    Rule("transformers.models.falcon.modeling_falcon.FalconLinear", Linear),
    Rule("transformers.pytorch_utils.Conv1D", TransposedLinear),
    Rule(LORA_LINEAR, LoraLinear),
]
RULES += [rule for adapter in ADAPTERS.values() for rule in adapter]


def has_adapter(config: Any) -> bool:
    homes = [kind.__module__ for kind in type(config).__mro__]
    is_remote = homes[0].startswith("transformers_modules")
    return not is_remote and any(home.startswith(f"transformers.models.{name}.") for name in ADAPTERS for home in homes)
