"""The `ops` suite: each operator of the catalogue at its model's sizes, against PyTorch's fastest way."""

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from pypto_gym import Operator, Workload
from pypto_gym._checking import as_tuple, check, copied
from pypto_gym._operator import Arguments

from .baselines import CACHED_BYTES, OURS, ROTATED_BYTES, Peaks
from .suite import BenchmarkError, Row, Settings
from .timing import Call, Ratio, race, seconds_per_call

MEAN = "geometric mean"
LEAST_SPEEDUP, LEAST_MEAN = 1.0, 3.0
LEAST_SPEEDUPS = {"gated_delta_rule": 4.0}
LEAST_ROOFLINES = {"moe_grouped_gemm": 0.8}

# A baseline that is this many times slower than the best is not worth more rounds.
_HOPELESS = 2.0
_NARROW = (torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int8)


def bytes_of(values: Sequence[Any]) -> int:
    return sum(value.nbytes for value in values if isinstance(value, torch.Tensor))


def _widened(arguments: Arguments) -> Arguments | None:
    narrow = [isinstance(each, torch.Tensor) and each.dtype in _NARROW for each in arguments]
    return tuple(each.float() if widen else each for each, widen in zip(arguments, narrow)) if any(narrow) else None


def _rotation(arguments: Arguments) -> Callable[[], Arguments]:
    """Gives each call its tensors where a model would find them."""
    size = bytes_of(arguments)
    copies = 1 if size <= CACHED_BYTES else -(-ROTATED_BYTES // size)
    return itertools.cycle([arguments, *(copied(arguments) for _ in range(copies - 1))]).__next__


def _calling(function: Callable[..., Any], arguments: Callable[[], Arguments]) -> Call:
    return lambda: function(*arguments())


def _finalists(baselines: dict[str, Call]) -> dict[str, Call]:
    seconds = {name: min(seconds_per_call(call) for _ in range(3)) for name, call in baselines.items()}
    return {name: baselines[name] for name, taken in seconds.items() if taken < _HOPELESS * min(seconds.values())}


def _baselines(
    entry: Operator, workload: Workload, given: Callable[[], Arguments], settings: Settings
) -> dict[str, Call]:
    formula = workload.peer or entry.reference
    forms = {"": given}
    if widened := _widened(workload.arguments):
        forms["fp32 "] = _rotation(widened)
    functions = {"eager": formula}
    if settings.compile_baselines:
        torch.compiler.reset()  # Otherwise its limit on recompiling one function is reached.
        functions["compile"] = torch.compile(formula, dynamic=False)
    baselines = {
        form + name: _calling(function, arguments)
        for form, arguments in forms.items()
        for name, function in functions.items()
    }
    return _finalists(baselines | dict(workload.rivals))


def _measure(entry: Operator, peaks: Peaks, settings: Settings) -> Row:
    workload = entry.workload() if entry.workload else Workload(entry.example())
    try:
        check(entry, workload.arguments)
    except AssertionError as error:
        raise BenchmarkError(f"{entry.path}: {error}") from None
    bytes_moved = workload.bytes_moved or bytes_of((*workload.arguments, *as_tuple(entry.op(*workload.arguments))))
    given = _rotation(workload.arguments)
    baselines = _baselines(entry, workload, given, settings)
    samples = race({OURS: _calling(entry.op, given)} | baselines, settings.rounds)

    seconds = {name: statistics.median(taken) for name, taken in samples.items()}
    baseline = min(baselines, key=seconds.__getitem__)
    speedup = Ratio.of(samples[baseline], samples[OURS])
    of_roofline = peaks.roofline_seconds(bytes_moved, workload.flops) / seconds[OURS]
    least, least_roofline = LEAST_SPEEDUPS.get(entry.name, LEAST_SPEEDUP), LEAST_ROOFLINES.get(entry.name, 0)
    target = f"{least}x" + (f", roofline {least_roofline}" if least_roofline else "")
    met = speedup.median >= least and of_roofline >= least_roofline
    figures = {"roofline": of_roofline}
    return Row(
        entry.path, seconds[OURS], target, met, baseline, seconds[baseline], speedup, figures, samples, workload.sizes
    )


def measure(entries: Sequence[Operator], settings: Settings) -> Iterator[Row]:
    peaks = Peaks.measure()
    speedups = []
    for entry in entries:
        peaks = peaks.remeasured()
        with torch.no_grad():
            row = _measure(entry, peaks, settings)
        speedups += [row.speedup.median] if row.speedup else []
        yield row
    if len(speedups) > 1:
        mean = statistics.geometric_mean(speedups)
        yield Row(f"{MEAN} of {len(speedups)}", None, f"{LEAST_MEAN}x", mean >= LEAST_MEAN, figures={"speed-up": mean})


class Suite:
    """As the other suites' modules, for a choice of operators."""

    def __init__(self, entries: Sequence[Operator]) -> None:
        self.ROWS = {entry.path: entry for entry in entries}

    def run(self, names: list[str], settings: Settings) -> Iterator[Row]:
        return measure([self.ROWS[name] for name in names], settings)
