"""Elementwise and reduction kernels, which need no PyTorch. layers.py has those that a model's layer runs."""

import pypto
from pypto import DT_FP32, DT_INT32, DYNAMIC, Tensor


def normalise(scores: Tensor) -> Tensor:
    weights = pypto.exp(scores - pypto.amax(scores, -1, keepdim=True))
    return weights / pypto.sum(weights, -1, keepdim=True)


def mean(x: Tensor) -> Tensor:
    return pypto.sum(x, -1, keepdim=True) / x.shape[-1]


@pypto.frontend.jit
def batched_softmax(x: Tensor([DYNAMIC, ...], DT_FP32), y: Tensor([DYNAMIC, ...], DT_FP32)) -> None:
    """One batch at a time, with a tile shape, in the style of a kernel written for an NPU."""
    pypto.set_vec_tile_shapes(1, 4, 1, 64)
    for batch in pypto.loop(x.shape[0]):
        y[batch:, ...] = normalise(x[batch : batch + 1, ...])


@pypto.frontend.jit
def softmax(x: Tensor([DYNAMIC, ...], DT_FP32), y: Tensor([DYNAMIC, ...], DT_FP32)) -> None:
    y[:] = normalise(x)


@pypto.frontend.jit
def layer_norm_gelu(
    x: Tensor([DYNAMIC, ...], DT_FP32),
    gain: Tensor([...], DT_FP32),
    bias: Tensor([...], DT_FP32),
    y: Tensor([DYNAMIC, ...], DT_FP32),
) -> None:
    centred = x - mean(x)
    normed = centred * pypto.rsqrt(mean(centred * centred) + 1e-5) * gain + bias
    y[:] = normed * 0.5 * (pypto.erf(normed * 0.5**0.5) + 1.0)


@pypto.frontend.jit
def column_sums(x: Tensor([DYNAMIC, ...], DT_FP32), y: Tensor([...], DT_FP32)) -> None:
    y[:] = pypto.sum(x, 0)


@pypto.frontend.jit
def transpose(x: Tensor([...], DT_FP32), y: Tensor([...], DT_FP32)) -> None:
    y[:] = pypto.transpose(x, 0, 1)


@pypto.frontend.jit
def top_k(
    x: Tensor([DYNAMIC, ...], DT_FP32),
    values: Tensor([DYNAMIC, ...], DT_FP32),
    indices: Tensor([DYNAMIC, ...], DT_INT32),
) -> None:
    values[:], indices[:] = pypto.topk(x, values.shape[-1], -1)


@pypto.frontend.jit
def add(a: Tensor([DYNAMIC], DT_FP32), b: Tensor([DYNAMIC], DT_FP32), y: Tensor([DYNAMIC], DT_FP32)) -> None:
    y[:] = a + b


@pypto.frontend.jit
def repeated_tanh(x: Tensor([DYNAMIC, ...], DT_FP32), y: Tensor([DYNAMIC, ...], DT_FP32), times: int) -> None:
    """Bound by arithmetic, and not by memory."""
    for _ in range(times):
        x = pypto.tanh(x)
    y[:] = x
