"""Runs Hugging Face models on fused kernels. docs/models.md is the guide."""

from ._comparing import Comparison, Measurement, compare
from ._errors import Decline, ModelError
from ._fused_modules.attention import Attention
from ._fused_modules.delta import GatedDeltaNet
from ._fused_modules.experts import Mixture
from ._fused_modules.feed_forward import GatedMlp
from ._fused_modules.latent import LatentAttention
from ._fused_modules.layer import DecoderLayer
from ._fused_modules.linear import Linear
from ._fused_modules.norm import RmsNorm
from ._fused_modules.stack import DecoderStack
from ._loading import load
from ._patching import patch, unpatch
from ._prompts import load_tokenizer
from ._report import Report
from ._rules import Block, Builder, Rule

__all__ = [
    "Attention",
    "Block",
    "Builder",
    "Comparison",
    "Decline",
    "DecoderLayer",
    "DecoderStack",
    "GatedDeltaNet",
    "GatedMlp",
    "LatentAttention",
    "Linear",
    "Measurement",
    "Mixture",
    "ModelError",
    "Report",
    "RmsNorm",
    "Rule",
    "compare",
    "load",
    "load_tokenizer",
    "patch",
    "unpatch",
]
