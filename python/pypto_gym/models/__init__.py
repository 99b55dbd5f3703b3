"""Runs Hugging Face models on fused kernels. docs/models.md is the guide."""

from ._blocks.attention import Attention
from ._blocks.base import Block
from ._blocks.delta import GatedDeltaNet
from ._blocks.experts import Mixture
from ._blocks.feed_forward import GatedMlp
from ._blocks.latent import LatentAttention
from ._blocks.layer import DecoderLayer
from ._blocks.linear import Linear
from ._blocks.norm import RmsNorm
from ._blocks.stack import DecoderStack
from ._comparing import Comparison, Measurement, compare
from ._errors import Decline, ModelError
from ._loading import load
from ._patching import patch, unpatch
from ._report import Report
from ._rules import Builder, Rule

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
    "patch",
    "unpatch",
]
