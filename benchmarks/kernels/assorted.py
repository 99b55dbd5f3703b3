"""Kernels of other kinds than those of the other suites."""

from typing import Any

import pypto
from pypto import DT_FP32, DYNAMIC, Tensor

Rows: Any = Tensor([DYNAMIC, ...])
Fixed: Any = Tensor([...])


@pypto.frontend.jit
def cross_entropy(logits: Rows, labels: Rows, losses: Rows) -> None:
    row_max = pypto.amax(logits, -1, keepdim=True)
    lse = pypto.log(pypto.sum(pypto.exp(logits - row_max), -1, keepdim=True)) + row_max
    losses[:] = (lse - pypto.gather(logits, 1, pypto.unsqueeze(labels, 1)))[:, 0]


@pypto.frontend.jit
def blur(image: Rows, taps: Fixed, y: Rows) -> None:
    """A 3 by 3 filter for each channel, without padding. `image` is [channels, height, width]."""
    _, height, width = y.shape
    y[:] = sum(
        image[:, down : down + height, right : right + width] * taps[:, down : down + 1, right : right + 1]
        for down in range(3)
        for right in range(3)
    )


@pypto.frontend.jit
def nearest_centres(points: Rows, centres: Fixed, nearest: Rows) -> None:
    differences = pypto.unsqueeze(points, 1) - centres
    nearest[:] = pypto.argmin(pypto.sum(differences * differences, -1), -1)


@pypto.frontend.jit
def gated_recurrence(gates: Rows, x: Rows, y: Rows) -> None:
    """Each tensor is [batch, time, width]."""
    for sequence in pypto.loop(x.shape[0]):
        state = pypto.zeros(x.shape[2])
        for step in pypto.loop(x.shape[1]):
            kept = pypto.sigmoid(gates[sequence, step])
            state = kept * state + (1.0 - kept) * x[sequence, step]
            y[sequence, step] = state


@pypto.frontend.jit
def embedding_bags(table: Rows, ids: Rows, starts: Rows, y: Rows) -> None:
    for bag in pypto.loop(y.shape[0]):
        y[bag] = pypto.sum(pypto.index_select(table, 0, ids[starts[bag] : starts[bag + 1]]), 0)


@pypto.frontend.jit
def batch_norm(x: Rows, y: Rows) -> None:
    """`x` is [batch, channels, height, width]."""
    centred = x - pypto.mean(x, [0, 2, 3], keepdim=True)
    y[:] = centred * pypto.rsqrt(pypto.mean(centred * centred, [0, 2, 3], keepdim=True) + 1e-5)


@pypto.frontend.jit
def dequantised_linear(x: Rows, codes: Fixed, scales: Fixed, y: Rows) -> None:
    """`codes` is [outputs, inputs] in int8, with a scale for each 64 inputs."""
    groups = pypto.reshape(pypto.cast(codes, DT_FP32), [codes.shape[0], -1, 64]) * pypto.unsqueeze(scales, 2)
    y[:] = pypto.matmul(x, pypto.reshape(groups, codes.shape), y.dtype, b_trans=True)
