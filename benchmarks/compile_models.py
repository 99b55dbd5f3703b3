"""The models of `bench compile`, with their trained weights.

Run as a program, it compiles one, and prints the seconds of the first call and how often our compiler ran.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

from .. import _core
from .timing import seconds_per_call

_TOKENS = 128
_IDS = range(1000, 30_000)  # Ordinary tokens in every one of the vocabularies.
_SHAPES = {"pixel_values": (3, 224, 224), "input_features": (80, 3000)}
_TEXT = ("input_ids", "attention_mask")


@dataclass(frozen=True)
class Model:
    source: str
    auto_class: str
    input_names: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)

    def load(self, dtype: torch.dtype) -> Callable[..., Any]:
        """Its forward pass, which takes `inputs`. The first result is the one to check."""
        model = getattr(transformers, self.auto_class).from_pretrained(self.source, dtype=dtype).eval()

        def forward(*inputs: torch.Tensor) -> Any:
            return model(**dict(zip(self.input_names, inputs)), **self.options)

        return forward

    def inputs(self, batch: int, dtype: torch.dtype) -> list[torch.Tensor]:
        generator = torch.Generator().manual_seed(0)

        def make(name: str) -> torch.Tensor:
            if name in _SHAPES:
                return torch.randn(batch, *_SHAPES[name], generator=generator).to(dtype)
            if name == "attention_mask":
                return torch.ones(batch, _TOKENS, dtype=torch.long)
            return torch.randint(_IDS.start, _IDS.stop, (batch, _TOKENS), generator=generator)

        return [make(name) for name in self.input_names]


_NO_CACHE = {"use_cache": False}
MODELS = {
    "gpt2": Model("openai-community/gpt2", "AutoModelForCausalLM", _TEXT, _NO_CACHE),
    "bert-base-uncased": Model("google-bert/bert-base-uncased", "AutoModel", _TEXT),
    "all-MiniLM-L6-v2": Model("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", _TEXT),
    "t5-small": Model("google-t5/t5-small", "AutoModelForSeq2SeqLM", (*_TEXT, "decoder_input_ids"), _NO_CACHE),
    "whisper-tiny": Model(
        "openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", ("input_features", "decoder_input_ids"), _NO_CACHE
    ),
    "vit-base-patch16-224": Model("google/vit-base-patch16-224", "AutoModelForImageClassification", ("pixel_values",)),
    "resnet-50": Model("microsoft/resnet-50", "AutoModelForImageClassification", ("pixel_values",)),
    # A prefill, as `generate` runs it.
    "SmolLM2-135M": Model(
        "HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", _TEXT, {"use_cache": True, "logits_to_keep": 1}
    ),
}


def compiled(forward: Callable[..., Any], backend: str) -> Any:
    """With `fullgraph`, no part can run eagerly unnoticed."""
    return torch.compile(forward, backend=backend, fullgraph=True, dynamic=False)


if __name__ == "__main__":
    model, backend = MODELS[sys.argv[1]], sys.argv[2]
    forward, inputs = model.load(torch.float32), model.inputs(1, torch.float32)
    with torch.no_grad():
        seconds = seconds_per_call(lambda: compiled(forward, backend)(*inputs))
    print(seconds, _core.build_counts()[0])
