"""The server's sampler draws from the distribution that transformers' filters leave."""

import numpy as np
import pytest
import torch
import transformers

from pypto_gym.models._sampling_settings import Sampling
from pypto_gym.models._serving.job import Job
from pypto_gym.models._serving.sampler import Sampler


@pytest.mark.parametrize(
    "sampling",
    [Sampling(0.7), Sampling(1.3, top_k=7), Sampling(1.0, top_p=0.8), Sampling(1.5, 40, 0.9, 0.1), Sampling(1.0, 5000)],
)
def test_the_distribution_is_that_of_transformers(sampling):
    logits = 3 * torch.randn(1, 1300, generator=torch.Generator().manual_seed(0))
    filters = transformers.LogitsProcessorList([transformers.TemperatureLogitsWarper(sampling.temperature)])
    filters += [transformers.TopKLogitsWarper(sampling.top_k)] if sampling.top_k else []
    filters += [transformers.TopPLogitsWarper(sampling.top_p), transformers.MinPLogitsWarper(sampling.min_p)]
    expected = filters(None, logits).softmax(-1)[0].numpy()
    sampler, draws = Sampler(Job([1], 1, sampling, seed=0)), 4000
    counts = np.bincount([sampler.choose(logits[0].numpy().copy()) for _ in range(draws)], minlength=1300)
    assert not counts[expected == 0].any() and counts[expected > 0.004].all()
    assert np.abs(np.cumsum(counts / draws - expected)).max() < 0.03  # Kolmogorov-Smirnov, at about 0.1%.


def test_penalties_count_only_the_answer():
    sampler = Sampler(Job([0], 9, frequency_penalty=0.5, presence_penalty=1.0))
    assert [sampler.choose(np.array([3.2, 1.5, 0.9], np.float32)) for _ in range(5)] == [0, 0, 1, 0, 2]
