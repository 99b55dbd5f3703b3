"""The `overhead` suite: what launching, compiling and sharing threads cost."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import torch

import pypto

from . import first_call
from .baselines import OURS, Tensors, check
from .kernels import attention, matmul, vector
from .suite import Row, Settings
from .timing import Ratio, race, sampler, seconds_per_call, take_turns

Samples = dict[str, list[float]]


def _row(
    name: str, samples: Samples, baseline: str, target: str, least_speedup: float, most_seconds: float = 1e9
) -> Row:
    ours, theirs = statistics.median(samples[OURS]), statistics.median(samples[baseline])
    speedup = Ratio.of(samples[baseline], samples[OURS])
    met = speedup.median >= least_speedup and ours <= most_seconds
    return Row(name, ours, target, met, baseline, theirs, speedup, samples=samples)


def _warm_launch(name: str, settings: Settings) -> Row:
    a, b, y = torch.randn(3, 8).unbind()
    ours, theirs = vector.add, torch.add
    ours(a, b, y)
    check(y, a.double() + b.double(), 0)
    samples = race({OURS: lambda: ours(a, b, y), "torch.add": lambda: theirs(a, b, out=y)}, settings.rounds)
    return _row(name, samples, "torch.add", "0.67x", 1 / 1.5)


def _replay(name: str, settings: Settings) -> Row:
    """Each launch adds to the last one's output. The target is half a microsecond a launch, kernel included."""
    count = 100
    step, *totals = (torch.randn(8) for _ in range(count + 2))
    pairs, add = list(itertools.pairwise(totals)), vector.add

    def one_by_one() -> None:
        for before, after in pairs:
            add(before, step, after)

    with pypto.capture() as graph:
        one_by_one()
    totals[0].normal_()
    graph.replay()
    check(totals[-1], totals[0].double() + count * step.double(), 1e-4)
    samples = race({OURS: graph.replay, "one by one": one_by_one}, settings.rounds)
    return _row(name, samples, "one by one", "50 us", 1, count * 0.5e-6)


def _cold_compile(
    name: str,
    settings: Settings,
    kernel: Callable[..., object],
    formula: Callable[..., torch.Tensor],
    inputs_for: Callable[[int], Tensors],
    most_seconds: float,
) -> Row:
    """Each round has a new width, so each contender starts from Python source. Start-up is left out for both."""
    our_rounds, their_rounds = itertools.count(), itertools.count()

    def ours() -> float:
        inputs = inputs_for(next(our_rounds))
        y = torch.full_like(inputs[0], float("nan"))
        with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, TILEWRIGHT_CACHE_DIR=empty):
            seconds = seconds_per_call(lambda: kernel(*inputs, y))
        check(y, formula(*(tensor.double() for tensor in inputs)), 1e-4)
        return seconds

    def theirs() -> float:
        inputs = inputs_for(next(their_rounds))
        torch.compiler.reset()
        return seconds_per_call(lambda: torch.compile(formula, dynamic=False, fullgraph=True)(*inputs))

    samplers = {OURS: ours, "compile": theirs} if settings.compile_baselines else {OURS: ours}
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=empty):
        take_turns(samplers, 1)
        samples = take_turns(samplers, settings.rounds)
    if settings.compile_baselines:
        return _row(name, samples, "compile", f"{most_seconds} s, 5x", 5, most_seconds)
    seconds = statistics.median(samples[OURS])
    return Row(name, seconds, f"{most_seconds} s", seconds <= most_seconds, samples=samples)


def _cold_softmax(name: str, settings: Settings) -> Row:
    def inputs_for(turn: int) -> Tensors:
        return [torch.randn(32, 32, 1, 272 + 16 * turn)]

    return _cold_compile(name, settings, vector.batched_softmax, lambda x: torch.softmax(x, -1), inputs_for, 0.5)


def _cold_attention(name: str, settings: Settings) -> Row:
    def formula(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        hidden = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).triu(1)
        return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(hidden, float("-inf")).softmax(-1) @ v

    def inputs_for(turn: int) -> Tensors:
        return [torch.randn(2, 150, 64 + 16 * turn) for _ in range(3)]

    return _cold_compile(name, settings, attention.causal_attention, formula, inputs_for, 3)


def _second_process(name: str, settings: Settings) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-m", first_call.__name__], os.environ | {"TILEWRIGHT_CACHE_DIR": cache}
        _, *later = [subprocess.check_output(command, env=environment).split() for _ in range(settings.rounds + 1)]
    seconds, runs = [float(line[0]) for line in later], sum(int(line[1]) for line in later)
    figures = {"compiler runs": float(runs)}
    return Row(name, statistics.median(seconds), "no compiler run", runs == 0, figures=figures, samples={OURS: seconds})


def _two_threads(name: str, settings: Settings) -> Row:
    times = 8
    x, y = torch.randn(2, 256, 1024)
    vector.repeated_tanh(x, y, times)
    expected = x.double()
    for _ in range(times):
        expected = expected.tanh()
    check(y, expected, 1e-5)
    sample, threads = sampler(lambda: vector.repeated_tanh(x, y, times)), torch.get_num_threads()

    def on(count: int) -> float:
        torch.set_num_threads(count)
        try:
            return sample()
        finally:
            torch.set_num_threads(threads)

    samples = take_turns({OURS: lambda: on(2), "1 thread": lambda: on(1)}, settings.rounds)
    return _row(name, samples, "1 thread", "1.8x", 1.8)


def _alternating(name: str, settings: Settings) -> Row:
    x, y, a, b = torch.randn(4, 64, 1024)
    vector.softmax(x, y)
    check(y, x.double().softmax(-1), 1e-5)
    calls = {"kernel": lambda: vector.softmax(x, y), "op": lambda: torch.sigmoid(a, out=b)}
    samples = race(calls | {OURS: lambda: (vector.softmax(x, y), torch.sigmoid(a, out=b))}, settings.rounds)
    samples["each alone"] = [kernel + op for kernel, op in zip(samples["kernel"], samples["op"])]
    return _row(name, samples, "each alone", "0.87x", 1 / 1.15)


def _few_rows(name: str, settings: Settings) -> Row:
    x, weights, bias, y = (torch.randn(shape) for shape in [(250, 1024), (2048, 1024), (2048,), (250, 2048)])
    matmul.layer_by_rows(x, weights, bias, y)
    check(y, torch.rms_norm(x.double(), [1024], eps=1e-6) @ weights.double().T + bias, 1e-5)
    calls = {OURS: matmul.layer_by_rows, "no loop": matmul.layer}
    samples = race({label: partial(call, x, weights, bias, y) for label, call in calls.items()}, settings.rounds)
    return _row(name, samples, "no loop", "0.87x", 1 / 1.15)


ROWS = {
    "warm launch, 3 tiny tensors": _warm_launch,
    "replay of 100 tiny launches": _replay,
    "cold compile of softmax": _cold_softmax,
    "cold compile of attention": _cold_attention,
    "first call in a second process": _second_process,
    "2 threads, compute-bound": _two_threads,
    "alternating with a PyTorch op": _alternating,
    "a loop over 4 rows at a time": _few_rows,
}


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    for name in names:
        torch.manual_seed(0)
        yield ROWS[name](name, settings)
