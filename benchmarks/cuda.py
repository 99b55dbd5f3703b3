"""The `cuda` suite: the same kernels on a GPU, against eager PyTorch, `torch.compile` and Triton."""

import functools
import importlib
import importlib.util
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from .baselines import COPY, OURS, check
from .kernels import attention, layers, matmul, vector
from .suite import BenchmarkError, Row, Settings
from .timing import Call, Ratio, take_turns

_CALLS_PER_SAMPLE = 10
_EAGER = "eager"


@dataclass(frozen=True)
class _Workload:
    kernel: Callable[..., object]
    shapes: tuple[tuple[int, ...], ...]
    """Of the inputs. They are larger than a GPU's cache, or the work is bound by arithmetic."""
    dtype: torch.dtype
    formula: Callable[..., Any]
    yardstick: str = COPY
    share: float = 0.85
    """Of the yardstick's speed, which is the target."""


def _causal(*tensors: torch.Tensor) -> torch.Tensor:
    q, k, v = (each[None] for each in tensors)
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)[0]


_WIDE, _SQUARE = (16384, 4096), (4096, 4096)
ROWS = {
    "softmax fp32 [16384,4096]": _Workload(vector.softmax, (_WIDE,), torch.float32, lambda x: x.softmax(-1)),
    "add + RMSNorm bf16 [16384,4096]": _Workload(
        layers.add_rms_norm,
        (_WIDE, _WIDE, (4096,)),
        torch.bfloat16,
        lambda x, residual, gain: F.rms_norm(x + residual, gain.shape, gain, 1e-6),
    ),
    "SwiGLU bf16 [16384,4096]": _Workload(layers.swiglu, (_WIDE,) * 2, torch.bfloat16, lambda x, up: F.silu(x) * up),
    "matmul bf16 4096^3": _Workload(matmul.linear, (_SQUARE,) * 2, torch.bfloat16, F.linear, _EAGER, 0.6),
    "causal attention bf16 [32,2048,128]": _Workload(
        attention.causal_attention, ((32, 2048, 128),) * 3, torch.bfloat16, _causal, _EAGER, 0.6
    ),
}


def _sampler(call: Call) -> Callable[[], float]:
    """Times a CUDA graph, so that the host's share counts for no contender."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_CALLS_PER_SAMPLE):
            call()

    def sample() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000 / _CALLS_PER_SAMPLE

    return sample


def _in_triton(kernel: Any) -> Any:
    if not importlib.util.find_spec("triton"):
        return None
    return getattr(importlib.import_module(".kernels.triton_baselines", __package__), kernel.__name__, None)


def _row(name: str, settings: Settings) -> Row:
    workload = ROWS[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=workload.dtype, device="cuda") for shape in workload.shapes]
    expected = workload.formula(*(each.double() for each in inputs))
    output = torch.empty_like(expected, dtype=workload.dtype)
    contenders: dict[str, Call] = {OURS: functools.partial(workload.kernel, *inputs, output)}
    if triton := _in_triton(workload.kernel):
        contenders["triton"] = functools.partial(triton, *inputs, output)
    for call in contenders.values():
        output.fill_(float("nan"))
        call()
        check(output, expected, 1e-4)

    contenders[_EAGER] = functools.partial(workload.formula, *inputs)
    if settings.compile_baselines:
        contenders["compile"] = functools.partial(torch.compile(workload.formula, dynamic=False), *inputs)
    source, copy = torch.ones(2, sum(each.nbytes for each in (*inputs, output)) // 8, device="cuda")
    contenders[COPY] = functools.partial(copy.copy_, source)
    samples = take_turns({contender: _sampler(call) for contender, call in contenders.items()}, settings.rounds)

    seconds = {contender: statistics.median(times) for contender, times in samples.items()}
    speedups = {other: Ratio.of(samples[other], samples[OURS]) for other in samples if other != OURS}
    baseline = min(speedups.keys() - {COPY}, key=seconds.__getitem__)
    target, met = f"{workload.share} of {workload.yardstick}", speedups[workload.yardstick].median >= workload.share
    figures = {other: ratio.median for other, ratio in speedups.items()}
    return Row(name, seconds[OURS], target, met, baseline, seconds[baseline], speedups[baseline], figures, samples)


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise BenchmarkError("the `cuda` suite needs a GPU, and PyTorch finds none")
    for name in names:
        yield _row(name, settings)
