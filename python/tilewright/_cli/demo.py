"""Compile a softmax, check it, and time it beside PyTorch's."""

import argparse
import inspect
import statistics
from typing import Any

import numpy as np

from .. import _core
from .._benchmarks.timing import Ratio, format_seconds, race, seconds_per_call
from . import host

_SHAPE = (32, 32, 1, 256)
_MOST_ERROR = 1e-6
_ROUNDS = 15


def _numpy_softmax(x: Any, out: Any = None) -> Any:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.divide(weights, weights.sum(-1, keepdims=True), out=out)


def run(_options: argparse.Namespace) -> int:
    from .._benchmarks.kernels.vector import batched_softmax, normalise

    scores = np.random.default_rng(0).standard_normal(_SHAPE, np.float32)
    result = np.full_like(scores, np.nan)
    x, y, baseline, baseline_softmax = scores, result, "NumPy", _numpy_softmax
    if host.has_torch():
        import torch

        x, y = torch.from_numpy(scores), torch.from_numpy(result)
        baseline, baseline_softmax = "PyTorch", lambda x, out=None: torch.softmax(x, -1, out=out)

    print(inspect.getsource(normalise), inspect.getsource(batched_softmax), sep="\n")
    runs, hits = _core.build_counts()
    first_call = seconds_per_call(lambda: batched_softmax(x, y))
    runs_after, hits_after = _core.build_counts()
    origin = "compiled" if runs_after > runs else "loaded from the cache" if hits_after > hits else "interpreted"
    error = np.abs(result - _numpy_softmax(scores.astype(np.float64))).max()
    print(f"input       fp32 {list(_SHAPE)}; {_core.host_isa()}; threads: {_core.thread_count()}")
    print(f"first call  {format_seconds(first_call)} ({origin})")
    print(f"error       {error:.1e} at most, against fp64")
    if not error <= _MOST_ERROR:
        print(f"That is wrong: it should be under {_MOST_ERROR}.")
        return 1

    samples = race({"Tilewright": lambda: batched_softmax(x, y), baseline: lambda: baseline_softmax(x, y)}, _ROUNDS)
    for name, seconds in samples.items():
        print(f"{name:<11} {format_seconds(statistics.median(seconds))} a call")
    print(f"speed-up    {Ratio.of(samples[baseline], samples['Tilewright'])}")
    return 0
