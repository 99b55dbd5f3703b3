"""Times `generate` from the outside."""

import time
from typing import Any, NamedTuple

import torch


class Generation(NamedTuple):
    tokens: torch.Tensor
    """Only the new ones."""
    first_seconds: float
    seconds_per_token: float
    """Of those after the first. 0 if there are none."""


class Clock:
    """A streamer. The first thing that it is given is the prompt."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.times: list[float] = []

    def put(self, tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())
        if self.inner:
            self.inner.put(tokens)

    def end(self) -> None:
        if self.inner:
            self.inner.end()


def is_diffusion(model: Any) -> bool:
    return bool(model.config.model_type == "llada2_moe")


def generate_greedily(model: Any, new_tokens: int, streamer: Any = None, **inputs: Any) -> Generation:
    options = {} if is_diffusion(model) else {"do_sample": False, "num_beams": 1}
    return time_generation(model, new_tokens, streamer, **inputs, **options)


def time_generation(model: Any, new_tokens: int, streamer: Any = None, **inputs: Any) -> Generation:
    clock, start = Clock(streamer), time.perf_counter()
    tokens = model.generate(**inputs, max_new_tokens=new_tokens, streamer=clock)
    tokens = tokens[:, inputs["input_ids"].shape[1] :]
    first, last = clock.times[1], clock.times[-1]
    # Diffusion gives its tokens a block at a time, so its rate is over the whole run.
    rate = (last - start) / tokens.shape[1] if is_diffusion(model) else (last - first) / max(tokens.shape[1] - 1, 1)
    return Generation(tokens, first - start, rate)
