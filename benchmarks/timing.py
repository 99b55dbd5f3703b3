"""Timing that holds up on a noisy machine: contenders take turns, and results are medians and ratios."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

Call = Callable[[], object]
_Sample = TypeVar("_Sample")

SAMPLE_SECONDS = 0.01


@dataclass(frozen=True)
class Ratio:
    """The median of the rounds' ratios, and their quartiles."""

    median: float
    low: float
    high: float

    @staticmethod
    def of(numerators: Sequence[float], denominators: Sequence[float]) -> "Ratio":
        ratios = [above / below for above, below in zip(numerators, denominators, strict=True)]
        low, median, high = statistics.quantiles(ratios, method="inclusive")
        return Ratio(median, low, high)

    def __str__(self) -> str:
        return f"{self.median:.2f}x ({self.low:.2f}-{self.high:.2f})"


def seconds_per_call(call: Call, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def _repeats_per_sample(call: Call) -> int:
    call()  # The first call may compile.
    repeats = 1
    while seconds_per_call(call, repeats) * repeats < SAMPLE_SECONDS:
        repeats *= 2
    return repeats


def take_turns(samplers: Mapping[str, Callable[[], _Sample]], rounds: int) -> dict[str, list[_Sample]]:
    """Takes one sample from each in every round. The order is reversed each time, so that drift favours none."""
    samples: dict[str, list[_Sample]] = {name: [] for name in samplers}
    order = list(samplers)
    for _ in range(rounds):
        for name in order:
            samples[name].append(samplers[name]())
        order.reverse()
    return samples


def sampler(call: Call) -> Callable[[], float]:
    """Warms a call up, and returns a function that measures its seconds."""
    repeats = _repeats_per_sample(call)

    def sample() -> float:
        call()  # The previous contender has displaced this one's data from the cache.
        gc.disable()
        try:
            return seconds_per_call(call, repeats)
        finally:
            gc.enable()

    return sample


def race(contenders: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """The seconds that one call of each contender took, in each round."""
    return take_turns({name: sampler(call) for name, call in contenders.items()}, rounds)


def format_seconds(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"
