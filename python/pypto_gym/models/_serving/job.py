"""What the model is to do for one request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .._sampling_settings import Sampling


@dataclass(frozen=True)
class Job:
    prompt: list[int]
    max_tokens: int
    sampling: Sampling = field(default_factory=Sampling)
    seed: int | None = None
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    end_tokens: Sequence[int] = ()
    stop: Sequence[str] = ()
    continues_text: bool = False
    """The answer follows on from the prompt, so that a space at its start counts."""
