"""Chooses one request's tokens.

transformers' continuous batching draws all requests' tokens from one generator, so that none can have a seed, and
sorts the whole vocabulary for each filter, which on a CPU takes longer than the model does.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from .job import Job

Floats = NDArray[np.float32]

_BLOCK = 512


def add_biases(scores: Floats, job: Job, counts: Mapping[int, int]) -> None:
    """OpenAI's, in place. `counts` says how often each token is in the answer so far."""
    if job.logit_bias:
        scores[list(job.logit_bias)] += np.array(list(job.logit_bias.values()), np.float32)
    if counts and (job.frequency_penalty or job.presence_penalty):
        scores[list(counts)] -= (
            np.array(list(counts.values()), np.float32) * job.frequency_penalty + job.presence_penalty
        )


def _least_in_nucleus(weights: Floats, top_p: float) -> float:
    """The largest weight is 1."""
    total = float(weights.sum())
    # Those left out add up to less than 1 - top_p, so there is no need to sort them.
    likely = np.sort(weights[weights >= min((1 - top_p) * total / len(weights), 1.0)])[::-1]
    last = np.searchsorted(np.cumsum(likely, dtype=np.float64), top_p * total)
    return float(likely[min(int(last), len(likely) - 1)])


class Sampler:
    def __init__(self, job: Job) -> None:
        self._job, self._random = job, np.random.default_rng(job.seed)
        self._counts: collections.Counter[int] = collections.Counter()
        self._prompt = set(job.prompt) if job.sampling.repetition_penalty != 1 else set()

    def choose(self, scores: Floats) -> int:
        """Overwrites `scores`."""
        if self._prompt:
            seen, penalty = list(self._prompt.union(self._counts)), self._job.sampling.repetition_penalty
            scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
        add_biases(scores, self._job, self._counts)
        token = int(scores.argmax())
        if not np.isfinite(scores[token]):
            raise FloatingPointError("the model's logits are not finite")
        if self._job.sampling.temperature:
            scores -= scores[token]
            token = self._sample(scores)
        self._counts[token] += 1
        return token

    def _sample(self, scores: Floats) -> int:
        sampling, tokens = self._job.sampling, None
        if 0 < sampling.top_k < len(scores):
            tokens = np.flatnonzero(scores >= np.partition(scores, -sampling.top_k)[-sampling.top_k])
            scores = scores[tokens]
        with np.errstate(over="ignore"):
            weights = np.exp(scores / np.float32(sampling.temperature))
        if least := max(sampling.min_p, _least_in_nucleus(weights, sampling.top_p) if sampling.top_p < 1 else 0):
            weights *= weights >= least
        # A block first, since a running sum over the whole vocabulary is not vectorised.
        first = _BLOCK * self._draw(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        index = first + self._draw(weights[first : first + _BLOCK])
        return index if tokens is None else int(tokens[index])

    def _draw(self, weights: Floats) -> int:
        sums = np.cumsum(weights, dtype=np.float64)
        return int(np.searchsorted(sums, (1 - self._random.random()) * sums[-1]))
