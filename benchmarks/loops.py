"""The `loops` suite: reduction loops and indexing, each against what it should be as fast as."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import torch

from .baselines import check
from .kernels import loops as kernels
from .suite import Row, Settings
from .timing import Call, Ratio, race, sampler, take_turns

Measure = Callable[[str, Settings], Row]
OURS = "tilewright"


def _row(name: str, baseline: str, target: float, samples: dict[str, list[float]]) -> Row:
    speedup = Ratio.of(samples[baseline], samples[OURS])
    ours, theirs = statistics.median(samples[OURS]), statistics.median(samples[baseline])
    return Row(name, ours, f"{target}x", speedup.median >= target, baseline, theirs, speedup, samples=samples)


def _scaling(name: str, settings: Settings, call: Callable[[], torch.Tensor], expected: torch.Tensor) -> Row:
    check(call(), expected, 1e-4)
    sample, before = sampler(call), torch.get_num_threads()

    def on_threads(count: int) -> float:
        torch.set_num_threads(count)
        return sample()

    try:
        samplers = {OURS: partial(on_threads, 2), "one thread": partial(on_threads, 1)}
        return _row(name, "one thread", 1.7, take_turns(samplers, settings.rounds))
    finally:
        torch.set_num_threads(before)


def _sum_of_tanh(name: str, settings: Settings) -> Row:
    x = torch.randn(8191, 256)
    return _scaling(name, settings, partial(kernels.sum_of_tanh, x), x.double().tanh().sum(0))


def _control(name: str, settings: Settings) -> Row:
    """The same work in an independent loop, which shows how far the two cores scale at all."""
    x, y = torch.randn(8192, 256), torch.empty(512, 256)

    def call() -> torch.Tensor:
        kernels.sums_of_tanh(x, y)
        return y

    return _scaling(name, settings, call, x.double().tanh().view(512, 16, 256).sum(1))


def _sums_by_label(name: str, settings: Settings) -> Row:
    x, labels = torch.randn(32749, 64), torch.randint(100, (32749,))
    expected = torch.zeros(100, 64).double().index_add_(0, labels, x.double())
    return _scaling(name, settings, partial(kernels.sums_by_label, x, labels), expected)


def _histogram(name: str, settings: Settings) -> Row:
    weights, bins = torch.rand(1_000_003), torch.randint(1000, (1_000_003,))
    expected = torch.bincount(bins, weights.double(), 1000)
    return _scaling(name, settings, partial(kernels.histogram, weights, bins), expected)


def _sliced(kernel: Callable[..., torch.Tensor], rows: int, dtype: torch.dtype) -> Measure:
    def measure(name: str, settings: Settings) -> Row:
        a, b = torch.randn(rows, 2048).to(dtype), torch.randn(2048, 1024).to(dtype)
        check(kernel(a, b), a.double() @ b.double(), 1e-4)
        contenders: dict[str, Call] = {OURS: partial(kernel, a, b), "no loop": partial(kernels.matmul, a, b)}
        return _row(name, "no loop", 0.95, race(contenders, settings.rounds))

    return measure


def _pick(count: int) -> Measure:
    def measure(name: str, settings: Settings) -> Row:
        logits, rows, labels = torch.randn(2048, 32000), torch.randint(2048, (count,)), torch.randint(32000, (count,))
        check(kernels.pick(logits, rows, labels), logits[rows, labels], 0)
        contenders: dict[str, Call] = {
            OURS: partial(kernels.pick, logits, rows, labels),
            "eager": lambda: logits[rows, labels],
        }
        return _row(name, "eager", 1.0, race(contenders, settings.rounds))

    return measure


def _rebinding(name: str, settings: Settings) -> Row:
    y, positions, x = torch.randn(20_000, 64), torch.randint(20_000, (20_000,)), torch.randn(20_000, 64)
    check(kernels.rebinding_index_add(y, positions, x), y.double().index_add(0, positions, x.double()), 1e-5)
    contenders: dict[str, Call] = {
        OURS: partial(kernels.rebinding_index_add, y, positions, x),
        "eager, no loop": partial(y.index_add, 0, positions, x),
    }
    return _row(name, "eager, no loop", 1.0, race(contenders, settings.rounds))


ROWS: dict[str, Measure] = {
    "an independent loop, as a control": _control,
    "total += sum(tanh(rows)) [8191,256]": _sum_of_tanh,
    "index_add_ in a loop [32749,64] to 100": _sums_by_label,
    "histogram of 1000003 in 1000": _histogram,
    "slices of K, fp32 1024x1024x2048": _sliced(kernels.matmul_by_slices, 1024, torch.float32),
    "slices of K, bf16 1024x1024x2048": _sliced(kernels.matmul_by_slices, 1024, torch.bfloat16),
    "slices of K, fp32 1x1024x2048": _sliced(kernels.matmul_by_slices, 1, torch.float32),
    "tiles and slices of K, fp32 1024x1024x2048": _sliced(kernels.matmul_by_tiles, 1024, torch.float32),
    "x[i, j], 2048 of [2048,32000]": _pick(2048),
    "x[i, j], 1000003 of [2048,32000]": _pick(1_000_003),
    "y = index_add(y, ...) in a loop [20000,64]": _rebinding,
}


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    for name in names:
        yield ROWS[name](name, settings)
