"""The `vector` suite: kernels with no matmul, which memory should bound."""

import statistics
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F

from .baselines import COPY, OURS, Peaks, Tensors, Workload, contest
from .kernels import layers
from .kernels import vector as kernels
from .suite import Row, Settings
from .timing import Ratio

EACH_SPEEDUP = 1.1
MEAN_SPEEDUP = 2.5
OF_ROOFLINE = {"column sums fp32 [8192,1024]": 0.8}


def _random(*shapes: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Callable[[], Tensors]:
    return lambda: [torch.randn(shape).to(dtype) for shape in shapes]


def _softmax(kernel: Callable[..., object], *shape: int) -> Workload:
    return Workload(kernel, _random(shape), lambda x: torch.softmax(x, -1), lambda x, y: torch.softmax(x, -1, out=y))


def _add_rms_norm(rows: int, width: int) -> Workload:
    return Workload(
        layers.add_rms_norm,
        _random((rows, width), (rows, width), (width,), dtype=torch.bfloat16),
        lambda x, residual, gain: F.rms_norm(x + residual, [width], gain, 1e-6),
    )


def _rope_terms(x: torch.Tensor, gain: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> Tensors:
    normed = F.rms_norm(x, gain.shape, gain, 1e-6)
    first, second = normed.chunk(2, -1)
    return normed * cos, torch.cat([-second, first], -1), sin


def _scaled_to_int8(x: torch.Tensor) -> Tensors:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    absmax = x.abs().amax(-1, keepdim=True).to(wide.dtype).clamp(min=1e-12)
    return wide * (127 / absmax), absmax / 127


def _quantise(x: torch.Tensor) -> Tensors:
    scaled, scales = _scaled_to_int8(x)
    return scaled.round_().to(torch.int8), scales


def _quantise_into(x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor) -> None:
    scaled, factors = _scaled_to_int8(x)
    codes.copy_(scaled.round_())
    scales.copy_(factors)


ROWS = {
    "softmax fp32 [32,32,1,256]": _softmax(kernels.batched_softmax, 32, 32, 1, 256),
    "softmax fp32 [4096,4096]": _softmax(kernels.softmax, 4096, 4096),
    "add + RMSNorm bf16 [1,2048]": _add_rms_norm(1, 2048),
    "add + RMSNorm bf16 [2048,2048]": _add_rms_norm(2048, 2048),
    "LayerNorm + GELU fp32 [1024,1000]": Workload(
        kernels.layer_norm_gelu,
        _random((1024, 1000), (1000,), (1000,)),
        lambda x, gain, bias: F.gelu(F.layer_norm(x, gain.shape, gain, bias)),
        lambda x, gain, bias, y: F.gelu(F.layer_norm(x, gain.shape, gain, bias), out=y),
    ),
    "SwiGLU bf16 [512,6144]": Workload(
        layers.swiglu,
        _random((512, 6144), (512, 6144), dtype=torch.bfloat16),
        lambda gate, up: F.silu(gate) * up,
        lambda gate, up, y: torch.ops.aten.silu.out(gate, out=y).mul_(up),
    ),
    "RMSNorm + RoPE bf16 [512,16,128]": Workload(
        layers.rms_norm_rope,
        _random((512, 16, 128), (128,), (512, 1, 128), (512, 1, 128), dtype=torch.bfloat16),
        lambda *inputs: torch.addcmul(*_rope_terms(*inputs)),
        lambda x, gain, cos, sin, y: torch.addcmul(*_rope_terms(x, gain, cos, sin), out=y),
    ),
    "int8 quantisation of bf16 [1024,7168]": Workload(
        layers.quantise_rows,
        _random((1024, 7168), dtype=torch.bfloat16),
        _quantise,
        _quantise_into,
        reference=_scaled_to_int8,
    ),
    "column sums fp32 [8192,1024]": Workload(
        kernels.column_sums, _random((8192, 1024)), lambda x: x.sum(0), lambda x, y: torch.sum(x, 0, out=y)
    ),
    "transpose fp32 [2048,2048]": Workload(
        kernels.transpose, _random((2048, 2048)), lambda x: x.T.contiguous(), lambda x, y: y.copy_(x.T), tolerance=0
    ),
    "top 8 of fp32 [4096,256]": Workload(
        kernels.top_k,
        _random((4096, 256)),
        lambda x: torch.topk(x, 8),
        lambda x, values, indices: torch.topk(x, 8, out=(values, indices)),
        reference=lambda x: tuple(part[:, :8] for part in x.sort(descending=True, stable=True)),
        tolerance=0,
    ),
}


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    peaks = Peaks.measure()
    speedups = []
    for name in names:
        outcome = contest(ROWS[name], settings)
        speedups.append(outcome.speedup.median)
        of_roofline = peaks.roofline_seconds(outcome.bytes_moved, ROWS[name].flops) / outcome.seconds(OURS)
        yield outcome.row(
            name,
            f"{EACH_SPEEDUP}x" + (f", roofline {OF_ROOFLINE[name]}" if name in OF_ROOFLINE else ""),
            outcome.speedup.median >= EACH_SPEEDUP and of_roofline >= OF_ROOFLINE.get(name, 0),
            {"roofline": of_roofline, "copy": Ratio.of(outcome.samples[COPY], outcome.samples[OURS]).median},
        )
    mean = statistics.geometric_mean(speedups)
    figures = {"speedup": mean, "GB/s": peaks.bytes_per_second / 1e9, "GFLOP/s": peaks.flops / 1e9}
    yield Row("geometric mean; the machine's peaks", None, f"{MEAN_SPEEDUP}x", mean >= MEAN_SPEEDUP, figures=figures)
