"""The kernels' rows of the `training` suite: derived backward programs, against hand-written ones and PyTorch.

Every contender goes through autograd and allocates its results.
"""

import ctypes
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from pypto_gym._kernels.delta_rule import chunked_delta_rule

from .baselines import OURS, Tensors, check
from .kernels import training as kernels
from .suite import BenchmarkError, Row, Settings
from .timing import SAMPLE_SECONDS, Ratio, take_turns

Forward = Callable[..., torch.Tensor]

BY_HAND = "hand-written"
OF_HAND_WRITTEN = 0.8
RECURRENCE_SPEEDUP = 3.0
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Case:
    kernel: Forward
    formula: Forward
    """The same in PyTorch, for inputs of any float type."""
    inputs: Callable[[], Tensors]
    """Those that require grad get a gradient."""
    by_hand: Forward | None = None
    """With one, the backward is timed alone. With none, the forward is timed too."""
    rounds_early: bool = False
    """Whether values are rounded to bf16 before they cancel, which only the error of a whole gradient can allow for."""


class _RmsNorm(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: torch.Tensor, gain: torch.Tensor) -> Any:
        context.save_for_backward(x, gain)
        return kernels.rms_norm(x, gain)

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> Any:
        return kernels.rms_norm_backward(*context.saved_tensors, *grads)


class _Softmax(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> Any:
        y = kernels.softmax(x)
        context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> Any:
        return kernels.softmax_backward(*context.saved_tensors, *grads)


class _SwiGlu(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, gate: torch.Tensor, up: torch.Tensor) -> Any:
        context.save_for_backward(gate, up)
        return kernels.swiglu(gate, up)

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> Any:
        results = tuple(map(torch.empty_like, context.saved_tensors))
        kernels.swiglu_backward(*context.saved_tensors, *grads, *results)
        return results


class _Rope(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> Any:
        context.save_for_backward(cos, sin)
        return kernels.rope(x, cos, sin)

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> Any:
        grad_x = torch.empty_like(grads[0])
        kernels.rope_backward(*context.saved_tensors, *grads, grad_x)
        return grad_x, None, None


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Any:
        saved = q, k, v, torch.empty_like(q), torch.empty(*q.shape[:3], 1), torch.empty(*q.shape[:3], 1)
        kernels.flash_attention(*saved)
        context.save_for_backward(*saved)
        return saved[3]

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> Any:
        return kernels.flash_attention_backward(*context.saved_tensors, *grads)


def _rms_norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    return F.rms_norm(x, gain.shape, gain, kernels.EPSILON)


def _softmax(x: torch.Tensor) -> torch.Tensor:
    return torch.softmax(x, -1)


def _swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(gate) * up


def _rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def _attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def _random(dtype: torch.dtype, trained: int, *shapes: tuple[int, ...]) -> Callable[[], Tensors]:
    return lambda: [torch.randn(shape).to(dtype).requires_grad_(place < trained) for place, shape in enumerate(shapes)]


def _backward_rows() -> Iterator[tuple[str, Case]]:
    for name, dtype in DTYPES.items():
        # A hand-written backward starts from a rounded result, and bf16 matmuls round their operands.
        rounded = dtype == torch.bfloat16
        random = partial(_random, dtype)
        yield (
            f"RMSNorm backward {name} [2048,2048]",
            Case(kernels.rms_norm, _rms_norm, random(2, (2048, 2048), (2048,)), _RmsNorm.apply),
        )
        yield (
            f"softmax backward {name} [4096,1024]",
            Case(kernels.softmax, _softmax, random(1, (4096, 1024)), _Softmax.apply, rounded),
        )
        yield (
            f"SwiGLU backward {name} [2048,1536]",
            Case(kernels.swiglu, _swiglu, random(2, (2048, 1536), (2048, 1536)), _SwiGlu.apply),
        )
        yield (
            f"RoPE backward {name} [2048,16,128]",
            Case(kernels.rope, _rope, random(1, (2048, 16, 128), (2048, 1, 128), (2048, 1, 128)), _Rope.apply),
        )
        heads = random(3, (2, 9, 1024, 64), (2, 3, 1024, 64), (2, 3, 1024, 64))
        yield (
            f"causal attention backward {name} [2,9,1024,64]",
            Case(kernels.causal_attention, _attention, heads, _Attention.apply, rounded),
        )


def _delta_rule(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, g: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
    out, state = torch.empty_like(v[0]), torch.empty(1, v.shape[2], k.shape[3], v.shape[3])
    chunked_delta_rule(q[0], k[0], v[0], g[0], beta[0], out, state, v.shape[1])
    return out[None]


def _stock_delta_rule(*inputs: torch.Tensor) -> Any:
    from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

    return torch_chunk_gated_delta_rule(*inputs, use_qk_l2norm_in_kernel=True)[0]


def _delta_rule_inputs() -> Tensors:
    q, k, v = (torch.randn(1, 1024, 16, 128) for _ in range(3))
    g, beta = -0.2 * torch.rand(1, 1024, 16), torch.rand(1, 1024, 16)
    return [each.requires_grad_() for each in (q, k, v, g, beta)]


def _stock_selective_scan(x: torch.Tensor, dt: torch.Tensor, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> Any:
    """The loop of transformers' Mamba. It unbinds its steps, since indexing them makes the backward quadratic."""
    decays = torch.exp(a * dt[..., None])
    written = dt[..., None] * b[:, :, None] * x[..., None]
    state, outputs = torch.zeros_like(decays[:, 0]), []
    for decay, addend, read in zip(decays.unbind(1), written.unbind(1), c.unbind(1)):
        state = decay * state + addend
        outputs.append((state @ read[..., None])[..., 0])
    return torch.stack(outputs, 1)


def _selective_scan_inputs() -> Tensors:
    x, dt, a = torch.randn(1, 512, 1536), 0.1 * torch.rand(1, 512, 1536), -torch.arange(1.0, 17).repeat(1536, 1)
    return [each.requires_grad_() for each in (x, dt, a, torch.randn(1, 512, 16), torch.randn(1, 512, 16))]


ROWS = dict(_backward_rows()) | {
    "gated delta rule, both passes [1024,16,128]": Case(_delta_rule, _stock_delta_rule, _delta_rule_inputs),
    "selective scan, both passes [512,1536,16]": Case(
        kernels.selective_scan, _stock_selective_scan, _selective_scan_inputs
    ),
}


def _gradients(result: torch.Tensor, inputs: Tensors, grad_out: torch.Tensor) -> Tensors:
    return tuple(torch.autograd.grad(result, [each for each in inputs if each.requires_grad], grad_out))


def _check(actual: torch.Tensor, expected: torch.Tensor, rounds_early: bool) -> None:
    if not rounds_early:
        check(actual, expected, 1e-4)
    elif not (error := (actual - expected).norm() / expected.norm()) <= torch.finfo(actual.dtype).eps:
        raise BenchmarkError(f"wrong result: a gradient has a relative error of {error:.2g}")


def _sampler(forward: Forward, inputs: Tensors, grad_out: torch.Tensor, times_forward: bool) -> Callable[[], float]:
    """Each backward follows a forward of its own, so that `torch.compile` may overwrite what it saved."""

    def step() -> float:
        before = time.perf_counter()
        result = forward(*inputs)
        between = time.perf_counter()
        _gradients(result, inputs, grad_out)
        return time.perf_counter() - (before if times_forward else between)

    step()  # The first call may compile.
    repeats = max(round(SAMPLE_SECONDS / step()), 1)

    def sample() -> float:
        step()  # The previous contender has displaced this one's data from the cache.
        gc.disable()
        try:
            return statistics.mean(step() for _ in range(repeats))
        finally:
            gc.enable()

    return sample


def _keep_freed_memory() -> None:
    """Whether glibc returns it to the system is a matter of chance, and the page faults take longer than a backward."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_trim_threshold, -1)
    libc.mallopt(m_mmap_max, 0)


def measure(name: str, settings: Settings) -> Row:
    case = ROWS[name]
    _keep_freed_memory()
    torch.manual_seed(0)
    inputs = case.inputs()
    exact = [each.detach().double().requires_grad_(each.requires_grad) for each in inputs]
    result = case.formula(*exact)
    grad_out = torch.randn(result.shape).to(inputs[0].dtype)
    expected = _gradients(result, exact, grad_out.double())
    ours = {OURS: case.kernel} | ({BY_HAND: case.by_hand} if case.by_hand else {})
    for forward in ours.values():
        for actual, wanted in zip(_gradients(forward(*inputs), inputs, grad_out), expected, strict=True):
            _check(actual, wanted, case.rounds_early)

    theirs = {"eager": case.formula}
    # A recurrence's loop would be unrolled, which takes many minutes to compile.
    if settings.compile_baselines and case.by_hand:
        torch.compiler.reset()
        theirs["compile"] = torch.compile(case.formula, dynamic=False, fullgraph=True)
    samplers = {key: _sampler(each, inputs, grad_out, not case.by_hand) for key, each in (ours | theirs).items()}
    samples = take_turns(samplers, settings.rounds)

    seconds = {key: statistics.median(each) for key, each in samples.items()}
    baseline = min(theirs, key=seconds.__getitem__)
    speedup = Ratio.of(samples[baseline], samples[OURS])
    if case.by_hand:
        share = Ratio.of(samples[BY_HAND], samples[OURS]).median
        target, figures = f"1.0x, {BY_HAND} {OF_HAND_WRITTEN}", {BY_HAND: share}
        met = speedup.median >= 1 and share >= OF_HAND_WRITTEN
    else:
        target, figures, met = f"{RECURRENCE_SPEEDUP}x", {}, speedup.median >= RECURRENCE_SPEEDUP
    return Row(name, seconds[OURS], target, met, baseline, seconds[baseline], speedup, figures, samples)


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    for name in names:
        yield measure(name, settings)
