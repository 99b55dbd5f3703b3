"""Runs a model in every way that needs a compiled kernel of its own."""

import itertools
from typing import Any

import torch

from ._timing import is_diffusion


def _ids(batch: int, length: int) -> torch.Tensor:
    return torch.arange(1, batch * length + 1).view(batch, length)


@torch.no_grad()  # type: ignore[untyped-decorator]
def exercise(model: Any) -> None:
    """Lengths do not count, except for 1. Nor does the size of a batch, except for 1."""
    if is_diffusion(model):
        model.generate(_ids(1, 3), max_new_tokens=2 * model.config.block_length, steps=2)
        return
    for batch, length, padding in itertools.product((1, 2), (1, 5), (0, 1, 4)):
        if padding >= length:
            continue
        ids, mask = _ids(batch, length), torch.ones(batch, length + 4, dtype=torch.long)
        mask[0, :padding] = 0
        cache = model(input_ids=ids, attention_mask=mask[:, :length], use_cache=True).cache
        for end, more in ((length + 1, 1), (length + 4, 3)):
            given = {"input_ids": _ids(batch, more), "attention_mask": mask[:, :end], "logits_to_keep": 1}
            model(**given, position_ids=torch.arange(end - more, end).expand(batch, -1), cache=cache, use_cache=True)
