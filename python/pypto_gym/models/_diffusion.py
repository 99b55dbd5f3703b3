"""Generation by masked diffusion, a block of tokens at a time."""

import importlib
from typing import Any

import torch

from ._errors import ModelError


def block_causal_mask(seen: int, length: int, block: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For `length` tokens after `seen` cached ones, as numbers to add to the scores."""
    blocks = torch.arange(seen + length, device=device) // block
    hidden = blocks > blocks[seen:, None]
    return torch.zeros(hidden.shape, dtype=dtype, device=device).masked_fill(hidden, torch.finfo(dtype).min)[None, None]


def _propose(logits: torch.Tensor, temperature: float) -> tuple[torch.Tensor, torch.Tensor]:
    """A token for each position, and its probability."""
    probabilities = (logits.float() / (temperature or 1.0)).softmax(-1)
    chosen = torch.multinomial(probabilities, 1) if temperature else probabilities.argmax(-1, keepdim=True)
    return chosen[:, 0], probabilities.gather(-1, chosen)[:, 0]


def _check(input_ids: torch.Tensor, attention_mask: Any, counts: tuple[int, ...], temperature: float) -> None:
    if input_ids.dim() != 2 or len(input_ids) != 1 or (attention_mask is not None and not attention_mask.all()):
        raise ModelError("diffusion decodes one sequence at a time, with no padding")
    if min(counts) < 1 or temperature < 0:
        raise ModelError("max_new_tokens, block_length and steps must be positive, and temperature not negative")


@torch.no_grad()  # type: ignore[untyped-decorator]
def denoise(
    model: Any,
    input_ids: torch.Tensor,
    *,
    attention_mask: torch.Tensor | None = None,
    max_new_tokens: int = 256,
    block_length: int | None = None,
    steps: int = 32,
    threshold: float = 0.95,
    temperature: float = 0.0,
    streamer: Any = None,
) -> torch.Tensor:
    """Returns the prompt and the new tokens, up to the first that ends the text.

    Each block starts as masks. A round commits the tokens whose probability is above `threshold`, and at least its
    share of the block, so that there are at most `steps` rounds. No block sees a later one, so finished blocks are
    cached.
    """
    config, prompt = model.config, input_ids.shape[1]
    block = config.block_length if block_length is None else block_length
    _check(input_ids, attention_mask, (max_new_tokens, block, steps), temperature)
    stop = prompt + max_new_tokens
    tokens = torch.nn.functional.pad(input_ids[0], (0, -(-stop // block) * block - prompt), value=config.mask_token_id)
    ends = torch.tensor([] if config.eos_token_id is None else config.eos_token_id, device=tokens.device)
    cache = importlib.import_module("transformers").DynamicCache(config=config)
    if streamer:
        streamer.put(input_ids.cpu())

    for start in range(prompt // block * block, len(tokens), block):
        current = tokens[start : start + block]
        is_open = torch.arange(start, start + block, device=tokens.device) >= prompt
        for step in range(min(steps, block)):
            seen = cache.get_seq_length()
            mask = block_causal_mask(seen, start + block - seen, block, model.dtype, tokens.device)
            given = tokens[None, seen : start + block]
            logits = model(given, mask, cache=cache, use_cache=True, logits_to_keep=block).logits[0]
            cache.crop(-block)
            proposed, confidence = _propose(logits, temperature)
            confidence = confidence.masked_fill(~is_open, -1.0)
            quota = min(block // steps + (step < block % steps), int(is_open.sum()))
            accepted = confidence.topk(max(quota, int((is_open & (confidence > threshold)).sum()))).indices
            current[accepted], is_open[accepted] = proposed[accepted], False
            if not is_open.any():
                break
        first = max(start, prompt)
        endings = torch.isin(tokens[first : start + block], ends).nonzero()
        stop = min(stop, first + int(endings[0]) + 1) if len(endings) else stop
        if streamer:
            streamer.put(tokens[first : min(stop, start + block)].cpu())
        if stop <= start + block:
            break
    if streamer:
        streamer.end()
    return tokens[None, :stop]
