"""Our perplexity against llama.cpp's, on the same file and the same tokens."""

import contextlib
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch

from .llama_cpp_baseline import LlamaCpp

_WINDOWS, _WINDOW = 4, 512


def perplexities(model: Any, tokenizer: Any, path: Path) -> tuple[float, float]:
    """On Python's language reference, which every installation has."""
    text = "\n\n".join(topics[name] for name in ("execmodel", "objects", "compound"))
    ids = tokenizer(text, add_special_tokens=False, verbose=False, return_tensors="pt").input_ids
    losses = []
    with contextlib.closing(LlamaCpp(path, 1, _WINDOW, True)) as baseline:
        for window in ids.split(_WINDOW, 1)[:_WINDOWS]:
            both = model(input_ids=window).logits, baseline.logits(window, _WINDOW)
            losses.append([torch.nn.functional.cross_entropy(each[0, :-1].float(), window[0, 1:]) for each in both])
    ours, theirs = torch.tensor(losses).mean(0).exp().tolist()
    return ours, theirs
