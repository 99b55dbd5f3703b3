"""Whole models under `torch.compile(backend="tilewright")`, against the faster of eager PyTorch and Inductor."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import torch

import tilewright

from . import compile_models
from .baselines import OURS
from .compile_models import MODELS, Model, compiled
from .suite import BenchmarkError, Row, Settings
from .timing import Call, Ratio, sampler, seconds_per_call, take_turns

_EAGER, _INDUCTOR = "eager", "inductor"
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
_LEAST, _LEAST_MEAN = 0.95, 1.3
_FP32_ERROR = 1e-4
_LONG_CALL_SECONDS = 0.1

_SPEEDS = {
    f"{model} {dtype} batch {batch}": (model, _DTYPES[dtype], batch)
    for model, dtype, batch in itertools.product(MODELS, _DTYPES, (1, 8))
}
_STARTS = {f"{model} start": model for model in MODELS}
ROWS = [*_SPEEDS, *_STARTS]


def _errors(actual: torch.Tensor, expected: torch.Tensor) -> tuple[float, float]:
    """The relative error of a token's or an image's results: the mean, and the worst."""
    errors = (actual.float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    return errors.mean().item(), errors.max().item()


def check(name: str, actual: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor) -> None:
    """`actual` may be about twice as far from the FP32 result as eager's is. The worst token varies more."""
    if (actual.shape, actual.dtype) != (eager.shape, eager.dtype):
        raise BenchmarkError(f"{name} gives {actual.dtype}{list(actual.shape)}, not {eager.dtype}{list(eager.shape)}")
    for error, eagers, factor in zip(_errors(actual, exact), _errors(eager, exact), (2, 4)):
        if not error <= factor * eagers + _FP32_ERROR:
            raise BenchmarkError(f"{name} gives a wrong result: its error is {error:.2g}, and eager's {eagers:.2g}")


def _sampler(call: Call) -> Callable[[], float]:
    """A long call gains nothing from what the one before it left in the processor's caches, so it needs no warm-up."""
    return partial(seconds_per_call, call) if seconds_per_call(call) > _LONG_CALL_SECONDS else sampler(call)


def _speed(name: str, model: Model, dtype: torch.dtype, batch: int, settings: Settings) -> Row:
    torch.compiler.reset()  # Otherwise its limit on recompiling one function is reached.
    forward, inputs = model.load(dtype), model.inputs(batch, dtype)
    report = tilewright.explain(forward, *inputs)
    if report.graph_breaks or not report.kernels:
        raise BenchmarkError(f"{name} is not compiled as one graph:\n{report}")
    fallbacks = len(report.fallbacks)
    eager = forward(*inputs)[0]
    exact = eager if dtype == torch.float32 else model.load(torch.float32)(*model.inputs(batch, torch.float32))[0]
    contenders = {OURS: torch.compile(forward, backend=OURS)}  # With no options, it is what `explain` compiled.
    if settings.compile_baselines:
        contenders[_INDUCTOR] = compiled(forward, _INDUCTOR)
    for each, function in contenders.items():
        check(f"{name}: {each}", function(*inputs)[0], eager, exact)
    calls = {each: partial(function, *inputs) for each, function in (contenders | {_EAGER: forward}).items()}
    del eager, exact

    samples = take_turns({each: _sampler(call) for each, call in calls.items()}, settings.rounds)
    seconds = {each: statistics.median(samples[each]) for each in calls}
    ours = seconds.pop(OURS)
    baseline = min(seconds, key=seconds.__getitem__)
    speedup = Ratio.of(samples[baseline], samples[OURS])
    figures = {f"{each} s": value for each, value in seconds.items()} | {"left to PyTorch": fallbacks}
    met = speedup.median >= _LEAST and not fallbacks
    return Row(name, ours, f">= {_LEAST}x, none left", met, baseline, seconds[baseline], speedup, figures, samples)


def _summary(rows: list[Row]) -> Iterator[Row]:
    speedups = {row.name: row.speedup.median for row in rows if row.speedup}
    mean, worst = statistics.geometric_mean(speedups.values()), min(speedups, key=speedups.__getitem__)
    name = f"geometric mean of {len(rows)}"
    yield Row(name, None, f">= {_LEAST_MEAN}x", mean >= _LEAST_MEAN, figures={"speed-up": mean})
    yield Row("worst", None, f">= {_LEAST}x", speedups[worst] >= _LEAST, figures={worst + ":": speedups[worst]})


def _first_call(model: str, backend: str, cache: str) -> tuple[float, int]:
    """Inductor keeps its precompiled headers elsewhere, so it has them even when `cache` is empty."""
    folders = {"TILEWRIGHT_CACHE_DIR": f"{cache}/tilewright", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
    command = [sys.executable, "-m", compile_models.__name__, model, backend]
    done = subprocess.run(command, env=os.environ | folders, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise BenchmarkError(f"a new process could not compile {model} with {backend}: {done.stderr[-300:]}")
    seconds, compiler_runs = done.stdout.split()[-2:]
    return float(seconds), int(compiler_runs)


def _start(name: str, model: str, settings: Settings) -> Iterator[Row]:
    """FP32 and a batch of 1. Each figure is one sample, from a process of its own."""
    with tempfile.TemporaryDirectory() as cache:
        (cold, cold_runs), (warm, warm_runs) = _first_call(model, OURS, cache), _first_call(model, OURS, cache)
    figures: dict[str, float] = {"compiler runs": cold_runs}
    if settings.compile_baselines:
        with tempfile.TemporaryDirectory() as cache:
            theirs, _ = _first_call(model, _INDUCTOR, cache)
        figures["of Inductor's"] = cold / theirs
        yield Row(f"{name}, cold", cold, "half the time", cold <= theirs / 2, _INDUCTOR, theirs, figures=figures)
    else:
        yield Row(f"{name}, cold", cold, "(no target)", True, figures=figures)
    yield Row(f"{name}, warm", warm, "no compiler run", warm_runs == 0, figures={"compiler runs": warm_runs})


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    rows = []
    for name in (name for name in names if name in _SPEEDS):
        model, dtype, batch = _SPEEDS[name]
        with torch.no_grad():
            rows.append(_speed(name, MODELS[model], dtype, batch, settings))
        yield rows[-1]
    if len(rows) > 1:
        yield from _summary(rows)
    for name in (name for name in names if name in _STARTS):
        yield from _start(name, _STARTS[name], settings)
