"""What a user of Triton would write, for the `cuda` suite to race against."""

from typing import Any

import triton
import triton.language as tl


@triton.jit
def _softmax(x: tl.tensor, y: tl.tensor, width: tl.constexpr) -> None:
    at = tl.program_id(0) * width + tl.arange(0, width)
    row = tl.load(x + at)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, weights / tl.sum(weights))


@triton.jit
def _add_rms_norm(x: tl.tensor, residual: tl.tensor, gain: tl.tensor, y: tl.tensor, width: tl.constexpr) -> None:
    at = tl.program_id(0) * width + tl.arange(0, width)
    summed = tl.load(x + at).to(tl.float32) + tl.load(residual + at).to(tl.float32)
    scale = tl.rsqrt(tl.sum(summed * summed) / width + 1e-6)
    tl.store(y + at, summed * scale * tl.load(gain + tl.arange(0, width)).to(tl.float32))


@triton.jit
def _swiglu(gate: tl.tensor, up: tl.tensor, y: tl.tensor, block: tl.constexpr) -> None:
    at = tl.program_id(0) * block + tl.arange(0, block)
    gates = tl.load(gate + at).to(tl.float32)
    tl.store(y + at, gates * tl.sigmoid(gates) * tl.load(up + at).to(tl.float32))


@triton.jit
def _linear(x: tl.tensor, weights: tl.tensor, y: tl.tensor, size: tl.constexpr, tile: tl.constexpr) -> None:
    rows = (tl.program_id(0) * tile + tl.arange(0, tile))[:, None]
    columns = (tl.program_id(1) * tile + tl.arange(0, tile))[None, :]
    acc = tl.zeros((tile, tile), tl.float32)
    for start in range(0, size, 64):
        k = start + tl.arange(0, 64)
        left, right = tl.load(x + rows * size + k[None, :]), tl.load(weights + columns * size + k[:, None])
        acc = tl.dot(left, right, acc)
    tl.store(y + rows * size + columns, acc)


# The suite's sizes are powers of two, so none of these needs a mask.


def softmax(x: Any, y: Any) -> None:
    _softmax[(len(x),)](x, y, x.shape[1], num_warps=8)


def add_rms_norm(x: Any, residual: Any, gain: Any, y: Any) -> None:
    _add_rms_norm[(len(x),)](x, residual, gain, y, x.shape[1], num_warps=8)


def swiglu(gate: Any, up: Any, y: Any) -> None:
    _swiglu[(gate.numel() // 2048,)](gate, up, y, 2048)


def linear(x: Any, weights: Any, y: Any) -> None:
    _linear[(len(x) // 128,) * 2](x, weights, y, len(x), 128, num_warps=8, num_stages=3)
