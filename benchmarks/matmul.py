"""Matmuls in each type and weight layout, against PyTorch and against the machine's limits."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch.nn import functional as F

from . import narrow_weights
from .baselines import OURS, Peaks, Tensors, check, in_rotation
from .kernels import layers
from .kernels import matmul as kernels
from .suite import Row, Settings
from .timing import Call, Ratio, race, seconds_per_call

Formula = Callable[..., torch.Tensor]

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.int8}
WIDTH, HIDDEN = 2048, 6144
MANY_ROWS = 128
CHECKED_ROWS = 64

# Without hardware for it, PyTorch's bf16 or int8 matmul takes seconds a call. A trial on a few rows shows that.
TRIAL_ROWS = 64
HOPELESS = 2


@dataclass(frozen=True)
class Matmul:
    kernel: Callable[..., object]
    formula: Formula
    """The same in PyTorch, for any type. It takes `out`."""
    dtype: torch.dtype
    shapes: tuple[tuple[int, ...], ...]
    """Of the activations, then of the weights."""
    flops: int
    tolerance: float = 1e-5

    @property
    def is_fused(self) -> bool:
        return len(self.shapes) > 2

    def inputs(self) -> Tensors:
        if self.dtype == torch.int8:
            return [torch.randint(-128, 128, shape, dtype=self.dtype) for shape in self.shapes]
        return [torch.randn(shape).to(self.dtype) for shape in self.shapes]

    def targets(self) -> tuple[float, float]:
        """The least speed-up, and the least part of the roofline."""
        rows = self.shapes[0][-2]
        if rows == 1:
            return 1.7 if self.dtype == torch.bfloat16 else 1.0, 0.8
        if rows >= MANY_ROWS:
            return 1.1 if self.dtype == torch.int8 else 1.0, 0.6
        return 1.0, 0


def _matmul(x: torch.Tensor, weights: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
    return (torch._int_mm if x.dtype == torch.int8 else torch.matmul)(x, weights, out=out)


def _linear(x: torch.Tensor, weights: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
    return _matmul(x, weights.mT, out)


def _feed_forward(
    x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor, down: torch.Tensor, out: torch.Tensor | None = None
) -> torch.Tensor:
    return _linear(F.silu(_linear(x, gate), inplace=True).mul_(_linear(x, up)), down, out)


def _rows() -> Iterator[tuple[str, Matmul]]:
    sizes = [(1, m, HIDDEN, WIDTH) for m in (1, 8, 128, 1024)] + [(1, 1000, 1000, 1000), (64, 128, 128, 128)]
    for (count, m, n, k), (name, dtype) in itertools.product(sizes, DTYPES.items()):
        batch = (count,) if count > 1 else ()
        title = f"{name} {'x'.join(map(str, (*batch, m, n, k)))}"
        flops = 2 * count * m * n * k
        yield f"{title} [K,N]", Matmul(kernels.matmul, _matmul, dtype, ((*batch, m, k), (*batch, k, n)), flops)
        yield f"{title} [N,K]", Matmul(kernels.linear, _linear, dtype, ((*batch, m, k), (*batch, n, k)), flops)
    tokens = 256
    shapes = ((tokens, WIDTH), (HIDDEN, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN))
    # The reference does not round the hidden values.
    for name, tolerance in (("fp32", 1e-5), ("bf16", 2e-2)):
        layer = Matmul(layers.feed_forward, _feed_forward, DTYPES[name], shapes, 6 * tokens * WIDTH * HIDDEN, tolerance)
        yield f"{name} FFN with SwiGLU, {tokens} tokens", layer


_MATMULS = dict(_rows())
ROWS = _MATMULS | narrow_weights.ROWS


def _checked_output(case: Matmul, inputs: Tensors) -> torch.Tensor:
    x, *weights = inputs
    rows = torch.linspace(0, x.shape[-2] - 1, CHECKED_ROWS).long().unique()
    expected = case.formula(x[..., rows, :].double(), *(tensor.double() for tensor in weights))
    exact = case.dtype == torch.int8
    output = torch.ones(*x.shape[:-1], expected.shape[-1], dtype=torch.int32 if exact else case.dtype)
    case.kernel(*inputs, output)
    check(output[..., rows, :], expected, 0 if exact else case.tolerance)
    return output


def _is_hopeless(formula: Formula, inputs: Tensors, widened: Tensors) -> bool:
    if inputs[0].dtype == torch.int8 and inputs[0].ndim > 2:
        return True  # PyTorch has no such matmul.

    def trial(x: torch.Tensor, *weights: torch.Tensor) -> float:
        return min(seconds_per_call(lambda: formula(x[..., :TRIAL_ROWS, :], *weights)) for _ in range(2))

    return trial(*inputs) > HOPELESS * trial(*widened)


def _baselines(case: Matmul, inputs: Tensors, output: torch.Tensor, settings: Settings) -> dict[str, Call]:
    operands = {"": (*inputs, output)}
    if case.dtype != torch.float32:
        operands["fp32 "] = tuple(tensor.float() for tensor in operands[""])
        if _is_hopeless(case.formula, inputs, operands["fp32 "][:-1]):
            del operands[""]
    formulas = {"eager": case.formula}
    # For a lone matmul, torch.compile calls the same library.
    if settings.compile_baselines and case.is_fused:
        formulas["compile"] = torch.compile(case.formula, dynamic=False, fullgraph=True)
    return {
        prefix + name: in_rotation(formula, *tensors)
        for (prefix, tensors), (name, formula) in itertools.product(operands.items(), formulas.items())
    }


def _measure(name: str, peaks: Peaks, settings: Settings) -> Row:
    case = _MATMULS[name]
    torch.manual_seed(0)
    inputs = case.inputs()
    output = _checked_output(case, inputs)
    baselines = _baselines(case, inputs, output, settings)
    samples = race({OURS: in_rotation(case.kernel, *inputs, output)} | baselines, settings.rounds)
    speedups = {baseline: Ratio.of(samples[baseline], samples[OURS]) for baseline in baselines}
    baseline = min(speedups, key=lambda contender: speedups[contender].median)
    seconds = statistics.median(samples[OURS])
    of_roofline = peaks.roofline_seconds(sum(tensor.nbytes for tensor in (*inputs, output)), case.flops) / seconds
    least_speedup, least_roofline = case.targets()
    return Row(
        name,
        seconds,
        f"{least_speedup}x" + (f", roofline {least_roofline}" if least_roofline else ""),
        speedups[baseline].median >= least_speedup and of_roofline >= least_roofline,
        baseline,
        statistics.median(samples[baseline]),
        speedups[baseline],
        {"roofline": of_roofline, "GFLOP/s": case.flops / seconds / 1e9},
        samples,
    )


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    peaks = Peaks.measure()
    for name in names:
        yield _measure(name, peaks, settings) if name in _MATMULS else narrow_weights.measure(name, settings)
