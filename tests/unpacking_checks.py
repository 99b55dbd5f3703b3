"""Kernels that divide positions along their vectors, and their checks. `launch` runs one on some processor."""

import torch

import pypto
from helpers import Guarded, assert_same
from pypto import DT_BF16, DT_FP32, DT_INT32, DYNAMIC, Tensor

Matrix = Tensor([DYNAMIC, DYNAMIC])


def whole(*shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(-4, 5, shape).to(dtype)


def repeated(x, times):
    return pypto.reshape(pypto.expand_clone(x[:, :, None], [*x.shape, times]), [x.shape[0], x.shape[1] * times])


@pypto.jit
def rearranged(x: Matrix, raw: Matrix, pairs: Matrix, odd: Matrix, threes: Matrix, groups: Matrix, words: Matrix):
    pairs[:] = repeated(x, 2)
    odd[:] = repeated(raw, 8)[:, 3:]
    threes[:] = repeated(x, 3)[:, 1:]
    groups[:] = repeated(x, 24)[:, : groups.shape[1]]
    words[:] = pypto.view(raw, dtype=DT_INT32)


def check_rearranging(launch):
    for width in (1, 23, 100):
        x, raw = torch.randn(3, width).bfloat16(), torch.randint(256, (3, 4 * width), dtype=torch.uint8)
        expected = [
            x.repeat_interleave(2, 1),
            raw.repeat_interleave(8, 1)[:, 3:],
            x.repeat_interleave(3, 1)[:, 1:],
            x.repeat_interleave(24, 1)[:, :-5],
            raw.view(torch.int32),
        ]
        outputs = [Guarded(*each.shape, dtype=each.dtype) for each in expected]
        launch(rearranged, x, raw, *(output.tensor for output in outputs))
        for output, wanted in zip(outputs, expected):
            assert_same(output.checked(), wanted)


@pypto.jit
def nibble_linear(x: Matrix, pairs: Matrix, scale: Matrix, y: Matrix):
    codes = pypto.reshape(pypto.stack([pairs & 15, pairs >> 4], -1), [pairs.shape[0], 2 * pairs.shape[1]])
    weights = (pypto.cast(codes, DT_FP32) - 8) * repeated(scale, 32)[:, : codes.shape[1]]
    y[:] = pypto.matmul(x, pypto.cast(weights, DT_BF16), DT_FP32, b_trans=True)


def check_nibbles(launch):
    for columns, k in [(37, 2), (70, 1102)]:
        pairs, scale = torch.randint(256, (columns, k // 2), dtype=torch.uint8), 2.0 ** whole(columns, -(-k // 32))
        codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten(1)
        weights = (codes.double() - 8) * scale.repeat_interleave(32, 1)[:, :k]
        for rows in (1, 3, 9, 17, 70):
            x, y = whole(rows, k, dtype=torch.bfloat16), Guarded(rows, columns)
            launch(nibble_linear, x, pairs, scale, y.tensor)
            assert_same(y.checked(), (x.double() @ weights.T).float())
