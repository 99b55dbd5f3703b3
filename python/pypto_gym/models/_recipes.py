"""The values of `weights=`, and the format that each gives to each of a model's matrices.

The mixes are those of llama.cpp's files of the same names.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from torch import nn

from .._kernels.quantisers import QUANTISERS
from ._errors import ModelError, warn
from ._expert_layouts import outputs_by_inputs
from ._peft import is_low_rank

WEIGHTS = ("int8", "q8_0", "q4_0", "q4_k_m")

_FOR_SHORT_ROWS = {"q4_k": "q5_0", "q6_k": "q8_0"}
_SENSITIVE = re.compile(r"layers\.(\d+)\..*\b(v_proj|qkv_proj|in_proj_qkvz?|down_proj)\b")
_ROUTER = re.compile(r"\.(gate|router|shared_expert_gate)\.")
_ENDS = re.compile(r"\b(lm_head|embed_tokens)\.weight")


def check_weights(weights: object) -> None:
    if weights is not None and weights not in WEIGHTS:
        raise ModelError(f"weights must be None or one of {', '.join(map(repr, WEIGHTS))}, not {weights!r}")


@dataclass(frozen=True)
class Recipe:
    """
    Attributes:
        decoder: how the names of the language model's weights start. A vision tower's do not.
        is_tied: whether the embedding is also the head.
    """

    name: str
    decoder: str
    layers: int
    is_tied: bool

    def format_for(self, weight: str, columns: int) -> str | None:
        """For the weight of that name, or None if it stays in floats."""
        format = self._first_choice(weight)
        while format in QUANTISERS and columns % QUANTISERS[format].block:
            format = _FOR_SHORT_ROWS.get(format)
        return format

    def _first_choice(self, weight: str) -> str | None:
        if is_low_rank(weight):
            return None
        if self.name == "int8":
            return self.name
        end = _ENDS.search(weight.replace(".base_layer", ""))
        if not (end or weight.startswith(self.decoder)) or _ROUTER.search(weight):
            return None
        if self.name == "q8_0":
            return self.name
        if end and (end[1] == "lm_head" or self.is_tied):
            return "q6_k"
        if self.name == "q4_0":
            return self.name
        sensitive = _SENSITIVE.search(weight)
        return "q6_k" if sensitive and self._has_more_bits(int(sensitive[1])) else "q4_k"

    def _has_more_bits(self, layer: int) -> bool:
        """The first and the last eighth of the layers, and every third one between."""
        first, last = self.layers // 8, self.layers * 7 // 8
        return layer not in range(first, last) or (layer - first) % 3 == 2

    def warn_of_unfit_rows(self, model: nn.Module) -> None:
        inputs = {
            name: outputs_by_inputs(model, name, each.shape)[-1]
            for name, each in model.named_parameters()
            if each.dim() in (2, 3) and "conv" not in name and not name.endswith("bias")
        }
        unfit = [name for name in inputs if self._first_choice(name) and not self.format_for(name, inputs[name])]
        if unfit:
            warn(f"{len(unfit)} weights stay in floats, such as {unfit[0]}: {self.name} needs rows that 32 divides")


def recipe_for(model: nn.Module, weights: str) -> Recipe:
    modules = dict(model.named_modules())
    embedding, head = (
        next((name for name in modules if name.rpartition(".")[2] == end), None) for end in ("embed_tokens", "lm_head")
    )
    has_two_halves = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    decoder = "" if has_two_halves else (embedding or "").removesuffix("embed_tokens")
    ends = [getattr(modules.get(name), "weight", None) for name in (embedding, head)]
    return Recipe(weights, decoder, len(modules.get(f"{decoder}layers", ())), ends[0] is ends[1])
