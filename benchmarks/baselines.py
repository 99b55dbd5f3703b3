"""Racing a kernel against the best that PyTorch can do."""

import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _core
from .suite import BenchmarkError, Row, Settings
from .timing import Call, Ratio, race, seconds_per_call

Tensors = Sequence[torch.Tensor]

# A model's activations of this size have left the cache by the time they are read; smaller ones have not.
CACHED_BYTES = 8 << 20
ROTATED_BYTES = 256 << 20

OURS, OURS_FRESH, COPY = "tilewright", "tilewright, fresh", "copy"


@dataclass(frozen=True)
class Workload:
    kernel: Callable[..., object]
    """Takes the inputs, then the outputs."""
    inputs: Callable[[], Tensors]
    formula: Callable[..., Any]
    """The same in PyTorch, with its fused ops, for inputs of any float type. Returns the outputs."""
    formula_into: Callable[..., object] | None = None
    """The formula called as the kernel is, where PyTorch's last op can write to a given tensor."""
    reference: Callable[..., Any] | None = None
    """What to check against, where the formula would round or break ties differently."""
    tolerance: float = 1e-5
    flops: float = 0


@dataclass(frozen=True)
class Outcome:
    samples: dict[str, list[float]]
    baseline: str
    rival: str
    """Our entry that allocates as the baseline does."""
    speedup: Ratio
    bytes_moved: int

    def seconds(self, contender: str) -> float:
        return statistics.median(self.samples[contender])

    def row(self, name: str, target: str, met: bool, figures: dict[str, float]) -> Row:
        ours, theirs = self.seconds(self.rival), self.seconds(self.baseline)
        return Row(name, ours, target, met, self.baseline, theirs, self.speedup, figures, self.samples)


@dataclass(frozen=True)
class Peaks:
    bytes_per_second: float
    flops: float

    @staticmethod
    def measure() -> "Peaks":
        read, flops = _core.measure_peaks()
        source, copy = torch.ones(2, ROTATED_BYTES // 4)
        copying = min(seconds_per_call(lambda: copy.copy_(source)) for _ in range(7))
        return Peaks(max(read, 2 * source.nbytes / copying), flops).remeasured().remeasured()

    def remeasured(self) -> "Peaks":
        """The best seen so far. On a shared host, a single measurement can be half of the truth."""
        read, flops = _core.measure_peaks()
        return Peaks(max(self.bytes_per_second, read), max(self.flops, flops))

    def roofline_seconds(self, bytes_moved: float, flops: float) -> float:
        return max(bytes_moved / self.bytes_per_second, flops / self.flops)


def require_vectorised_inductor() -> None:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not pick_vec_isa():
        raise BenchmarkError(
            "torch.compile emits scalar code on this machine, so beating it would prove nothing. "
            "Check that it can find a C++ compiler, or pass --eager"
        )


def check(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> None:
    """Allows for one rounding to the result's type, and beyond that `tolerance` of the value or of the typical one."""
    if actual.shape != expected.shape:
        raise BenchmarkError(f"wrong result: the shape is {list(actual.shape)}, not {list(expected.shape)}")
    if not expected.is_floating_point():
        tolerance = 0  # A share of a large index would excuse its neighbours.
    expected = expected.double()
    if actual.is_floating_point():
        rounding = torch.finfo(actual.dtype).eps / 2
        allowed = expected.abs() * (rounding + tolerance) + expected.abs().mean() * tolerance
    else:
        allowed = 0.5 + expected.abs() * tolerance
    wrong = ~((actual.double() - expected).abs() <= allowed)
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        raise BenchmarkError(f"wrong result: element {list(at)} is {actual[at].item()}, not {expected[at].item()}")


def as_tuple(results: Any) -> tuple[torch.Tensor, ...]:
    return tuple(results) if isinstance(results, tuple) else (results,)


def _floats_as(tensors: Tensors, dtype: torch.dtype) -> Tensors:
    return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]


def checked_outputs(workload: Workload, inputs: Tensors) -> Tensors:
    outputs = [
        # Our indices are 32 bits wide.
        torch.empty(like.shape, dtype=torch.int32 if like.dtype == torch.int64 else like.dtype)
        for like in as_tuple(workload.formula(*inputs))
    ]
    for output in outputs:
        output.fill_(float("nan") if output.is_floating_point() else -1)
    workload.kernel(*inputs, *outputs)
    expected = (workload.reference or workload.formula)(*_floats_as(inputs, torch.float64))
    for output, wanted in zip(outputs, as_tuple(expected), strict=True):
        check(output, wanted, workload.tolerance)
    return outputs


def in_rotation(function: Callable[..., object], *tensors: torch.Tensor, cached_bytes: int = CACHED_BYTES) -> Call:
    """A model's weights have left the cache by the time they are used again."""
    size = sum(tensor.nbytes for tensor in tensors)
    copies = 1 if size <= cached_bytes else -(-ROTATED_BYTES // size)
    sets = itertools.cycle([[tensor.clone() for tensor in tensors] for _ in range(copies)])
    return lambda: function(*next(sets))


class _Rotation:
    """Enough copies of a call's tensors that each call finds them where a model would."""

    def __init__(self, inputs: Tensors, outputs: Tensors, copies: int) -> None:
        self._count = len(inputs)
        self._outputs = [(output.shape, output.dtype) for output in outputs]
        sets = [[tensor.clone() for tensor in (*inputs, *outputs)] for _ in range(copies)]
        self._next = itertools.cycle(sets).__next__

    def into(self, function: Callable[..., object]) -> Call:
        return lambda: function(*self._next())

    def returning(self, function: Callable[..., object]) -> Call:
        return lambda: function(*self._next()[: self._count])

    def into_fresh(self, function: Callable[..., object]) -> Call:
        return lambda: function(
            *self._next()[: self._count], *[torch.empty(shape, dtype=dtype) for shape, dtype in self._outputs]
        )


def _baselines(workload: Workload, inputs: Tensors, copies: int, settings: Settings) -> dict[str, Call]:
    tensors = _Rotation(inputs, as_tuple(workload.formula(*inputs)), copies)
    baselines = {"eager, fresh": tensors.returning(workload.formula)}
    if workload.formula_into:
        baselines["eager"] = tensors.into(workload.formula_into)
    if settings.compile_baselines:
        formula, count = workload.formula, len(inputs)

        def stored(*arguments: torch.Tensor) -> None:
            for output, result in zip(arguments[count:], as_tuple(formula(*arguments[:count]))):
                output.copy_(result)

        baselines["compile, fresh"] = tensors.returning(torch.compile(formula, dynamic=False, fullgraph=True))
        baselines["compile"] = tensors.into(torch.compile(stored, dynamic=False, fullgraph=True))
    return baselines


def contest(workload: Workload, settings: Settings) -> Outcome:
    """Checks the kernel, and races it against the fastest baseline."""
    torch.manual_seed(0)
    if settings.compile_baselines:
        torch.compiler.reset()  # Otherwise its limit on recompiling one function is reached.
    inputs = workload.inputs()
    outputs = checked_outputs(workload, inputs)
    bytes_moved = sum(tensor.nbytes for tensor in (*inputs, *outputs))
    copies = 1 if bytes_moved <= CACHED_BYTES else -(-ROTATED_BYTES // bytes_moved)

    baselines = _baselines(workload, inputs, copies, settings)
    if any(tensor.dtype in (torch.bfloat16, torch.float16) for tensor in inputs):
        widened = _baselines(workload, _floats_as(inputs, torch.float32), copies, settings)
        baselines |= {f"fp32 {name}": call for name, call in widened.items()}
    ours = _Rotation(inputs, outputs, copies)
    half = torch.ones(bytes_moved // 8)
    contenders = {
        OURS: ours.into(workload.kernel),
        OURS_FRESH: ours.into_fresh(workload.kernel),
        COPY: _Rotation([half], [half], copies).into(torch.Tensor.copy_),
    }
    samples = race(contenders | baselines, settings.rounds)

    baseline = min(baselines, key=lambda name: statistics.median(samples[name]))
    rival = OURS_FRESH if baseline.endswith("fresh") else OURS
    return Outcome(samples, baseline, rival, Ratio.of(samples[baseline], samples[rival]), bytes_moved)
