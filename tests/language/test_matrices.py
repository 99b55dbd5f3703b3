"""Matmuls, convolutions, quantisation and random numbers."""

import math

import pytest
import torch
import torch.nn.functional as F
from op_cases import DTYPES, FLOATS, INTEGERS, both_ways, check, compare, run, sample

import pypto
from helpers import assert_close, assert_same
from pypto import DT_FP32


@both_ways(FLOATS + INTEGERS, always_compiled=[torch.float32, torch.bfloat16, torch.int8])
def test_matmul_of_every_dtype(dtype, mode):
    total = torch.float32 if dtype.is_floating_point else torch.int32
    total = dtype if dtype.itemsize >= 4 else total
    wide = torch.float64 if dtype.is_floating_point else torch.int64
    cases = {
        "plain": (lambda a, b: pypto.matmul(a, b, DTYPES[total]), lambda a, b: (a.to(wide) @ b.to(wide)).to(total)),
        "transposed": (
            lambda a, b: pypto.matmul(b, a, DTYPES[total], a_trans=True, b_trans=True),
            lambda a, b: (a.to(wide) @ b.to(wide)).T.to(total),
        ),
    }
    check(cases, sample(dtype, 7, 35), sample(dtype, 35, 19), dynamic=True)


def test_batches_vectors_and_mixed_dtypes(mode):
    cases = {
        "batches broadcast": lambda a, b: a @ b,
        "matrix on the right": lambda a, b: a @ b[0],
        "vector on the left": lambda a, b: a[0, 0, 0] @ b,
        "vector on the right": lambda a, b: a @ b[0, :, 0],
        "nothing to sum": lambda a, b: a[..., :0] @ b[:, :0],
        "fp32 by bf16": (lambda a, b: a @ b.to(pypto.DT_BF16), lambda a, b: a @ b.bfloat16().float()),
        "fp32 by int8": (lambda a, b: a @ b.to(pypto.DT_INT8), lambda a, b: a @ b.trunc()),
        "rounded operand": (
            lambda a, b: pypto.matmul(a.to(pypto.DT_BF16) * 1.1, b, DT_FP32),
            lambda a, b: (a.bfloat16().float() * 1.1).bfloat16().float() @ b,
        ),
        "batch in the middle": (
            lambda a, b: pypto.experimental.transposed_batchmatmul(a[:, 0, :3], b, DT_FP32),
            lambda a, b: torch.einsum("mbk,bkn->mbn", a[:, 0, :3], b),
        ),
    }
    check(cases, torch.randn(2, 1, 5, 9), torch.randn(3, 9, 4))


def ten_bits(x):
    return (x.float().view(torch.int32) & ~0x1FFF).view(torch.float32)


def test_extend_params(mode):
    def body(a, b, bias, scales):
        relu = pypto.ReLuType.RELU
        return {
            "bias": pypto.matmul(a, b, pypto.DT_INT32, extend_params={"bias_tensor": bias, "relu_type": relu}),
            "scale": pypto.matmul(a, b, pypto.DT_FP16, extend_params={"scale": 0.0123}),
            "columns": pypto.matmul(a, b, pypto.DT_INT8, extend_params={"scale_tensor": scales, "bias_tensor": bias}),
        }

    a, b, bias = sample(torch.int8, 5, 33), sample(torch.int8, 33, 7), sample(torch.int32, 1, 7) * 50
    factors = torch.rand(1, 7) / 100
    total = a.int() @ b.int()
    expected = {
        "bias": (total + bias).relu(),
        "scale": (total * ten_bits(torch.tensor(0.0123))).half(),
        "columns": ((total + bias) * ten_bits(factors)).round().clamp(-128, 127).to(torch.int8),
    }
    compare(run(body, a, b, bias, factors.view(torch.int32).long() | 1 << 46), expected, tolerance=0)


def test_tf32_rounding(mode):
    def body(x):
        return [pypto.matmul(x, pypto.ones(1, 1), DT_FP32, extend_params={"trans_mode": m}) for m in pypto.TransMode]

    x = 1 + torch.tensor([[1], [3], [1.5]]) * 2**-11
    full, even, away = ((each.flatten() - 1) * 2**11 for each in run(body, x))
    assert (full.tolist(), even.tolist(), away.tolist()) == ([1, 3, 1.5], [0, 4, 2], [2, 4, 2])


@pytest.mark.parametrize("upper", [False, True])
def test_solve_triangular(upper, mode):
    def both(**options):
        pick = (lambda b: b) if options.get("left", True) else (lambda b: b.mT)
        return (
            lambda a, b: pypto.solve_triangular(a, pick(b), upper=upper, **options),
            lambda a, b: torch.linalg.solve_triangular(a.double(), pick(b).double(), upper=upper, **options).float(),
        )

    cases = {"left": both(), "right, unit": both(left=False, unitriangular=True)}
    check(cases, torch.randn(2, 13, 13) / 4 + 2 * torch.eye(13), torch.randn(13, 5), dynamic=True)


CONVOLUTIONS = {
    "1-D": ((2, 3, 17), (4, 3, 3), [2], [1, 2], [1], 1, False),
    "depthwise": ((2, 5, 19), (5, 1, 4), [1], [3, 0], [1], 5, False),
    "2-D, grouped": ((1, 4, 9, 8), (6, 2, 3, 2), [2, 1], [1, 0, 2, 1], [1, 2], 2, False),
    "3-D": ((1, 2, 4, 5, 6), (2, 2, 2, 3, 2), [1, 2, 1], [0, 1, 1, 1, 0, 0], [2, 1, 1], 1, False),
    "transposed": ((2, 4, 5, 6), (4, 3, 3, 2), [2, 3], [1, 1, 2, 2], [2, 1], 2, True),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_conv(name, mode):
    shape, filters, strides, paddings, dilations, groups, transposed = CONVOLUTIONS[name]
    x, w = torch.randn(shape), torch.randn(filters)
    bias = torch.randn(filters[1] * groups if transposed else filters[0])

    def body(x, w, bias):
        params = {"bias_tensor": bias, "relu_type": pypto.ConvReLuType.RELU}
        options = {"groups": groups, "transposed": transposed, "output_paddings": [1, 0], "extend_params": params}
        return pypto.conv(x, w, DT_FP32, strides, paddings, dilations, **options)

    if transposed:
        expected = F.conv_transpose2d(x, w, bias, strides, paddings[::2], [1, 0], groups, dilations)
    else:
        padded = F.pad(x, [amount for dim in reversed(range(len(strides))) for amount in paddings[2 * dim :][:2]])
        expected = getattr(F, f"conv{len(strides)}d")(padded, w, bias, strides, 0, dilations, groups)
    assert_close(run(body, x, w, bias, dynamic=name == "1-D"), expected.relu())


@both_ways(FLOATS + INTEGERS, always_compiled=[])
def test_conv_and_solve_of_every_dtype(dtype, mode):
    def body(x, w):
        return {
            "dense": pypto.conv(x, w, DT_FP32, [1], [1, 1], [1]),
            "depthwise": pypto.conv(x, w[:, :1], DT_FP32, [1], [1, 1], [1], groups=3),
            "solve": pypto.solve_triangular(w[0], x, upper=True, unitriangular=True).to(DT_FP32),
        }

    x, w = torch.randint(8, (2, 3, 11)).float(), torch.randint(8, (3, 3, 3)).float()
    expected = {
        "dense": F.conv1d(x, w, padding=1),
        "depthwise": F.conv1d(x, w[:, :1], padding=1, groups=3),
        "solve": torch.linalg.solve_triangular(w[0], x, upper=True, unitriangular=True),
    }
    compare(run(body, x.to(dtype), w.to(dtype)), expected)


def test_quantize_and_dequantize(mode):
    def body(x, rows, columns):
        signed = pypto.quantize(x, rows, pypto.DT_INT8, -1, None)
        return {
            "signed": signed,
            "unsigned": pypto.quantize(x, columns, pypto.DT_UINT8, -2, columns),
            "back": pypto.dequantize(signed, rows[:, None], DT_FP32, -1, rows),
        }

    x, rows, columns = sample(torch.int8, 5, 19) / 4, torch.arange(1.0, 6) * 2, torch.arange(19.0)
    signed = (x * rows[:, None]).round().clamp(-128, 127)
    expected = {
        "signed": signed.to(torch.int8),
        "unsigned": (x * columns + columns).round().clamp(0, 255).byte(),
        "back": (signed + rows[:, None]) * rows[:, None],
    }
    compare(run(body, x, rows, columns), expected)


def mx_exponents(x, largest, up):
    peaks = F.pad(x.double(), [0, -x.shape[-1] % 64]).unflatten(-1, (-1, 32)).abs().amax(-1)
    exponents = (peaks / largest).log2().ceil() if up else peaks.log2().floor() - math.floor(math.log2(largest))
    return exponents.clamp(-127, 127)


@pytest.mark.parametrize(("dtype", "up"), [(torch.float8_e4m3fn, False), (torch.float8_e5m2, True)])
def test_quant_mx(dtype, up, mode):
    def body(x):
        rounding = pypto.ROUND_UP if up else pypto.ROUND_DOWN
        return *pypto.quant_mx(x, DTYPES[dtype], rounding), *pypto.quant_mx(x.T, DTYPES[dtype], rounding, axis=-2)

    x = torch.randn(6, 100) * torch.tensor([1, 1e-20, 1e20, 0, 7, 300])[:, None]
    largest = torch.finfo(dtype).max
    exponents = mx_exponents(x, largest, up)
    expected = (x / 2 ** exponents.repeat_interleave(32, -1)[:, :100]).clamp(-largest, largest).to(dtype)
    elements, scale, down_columns, column_scale = run(body, x)
    assert_same(elements, expected)
    assert_same(scale.view(torch.uint8), (exponents + 127).byte().reshape(6, 2, 2))
    assert_same(down_columns, expected.T)
    assert_same(column_scale.view(torch.uint8), scale.view(torch.uint8).transpose(0, 1))


@pytest.mark.parametrize("dtype", [pypto.DT_FP8E4M3, pypto.DT_FP4_E2M1X2])
def test_scaled_mm(dtype, mode):
    def body(a, b):
        (qa, sa), (qb, sb) = pypto.quant_mx(a, dtype), pypto.quant_mx(b, dtype, axis=-2)
        turned = {"a_trans": True, "b_trans": True, "scale_a_trans": True, "scale_b_trans": True}
        return (
            pypto.scaled_mm(qa, qb, DT_FP32, sa, sb),
            pypto.scaled_mm(qa.T, qb.T, DT_FP32, sa.transpose(0, 1), sb.transpose(0, 1), **turned),
            qa.to(DT_FP32),
            qb.to(DT_FP32),
        )

    a, b = torch.randn(5, 96) * torch.arange(96) / 96, torch.randn(96, 7)
    product, turned, qa, qb = run(body, a, b)
    largest = 448 if dtype is pypto.DT_FP8E4M3 else 6
    left, right = (
        q * 2 ** mx_exponents(x, largest, False).repeat_interleave(32, -1)[:, :96] for q, x in [(qa, a), (qb.T, b.T)]
    )
    assert (left - a).abs().max() <= a.abs().max() / 4
    assert_close(product, left @ right.T)
    assert_close(turned, left @ right.T)


def test_online_softmax_with_a_masked_first_block(mode):
    def body(scores, values):
        blocks = []
        for rows in (slice(0, 4), slice(4, 9)):
            weights, row_max, row_sum = pypto.experimental.online_softmax(scores[rows], 0.5)
            blocks += [row_max, row_sum, pypto.matmul(values[rows], weights, DT_FP32, a_trans=True)]
        _, total, output = pypto.experimental.online_softmax_update(*blocks)
        return output / total

    scores, values = torch.randn(9, 3), torch.rand(9, 5)
    scores[:4, 0] = -math.inf
    assert_close(run(body, scores, values), values.T @ (scores * 0.5).softmax(0), 2**-8)  # The weights are BF16.


def philox(counter, key):
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(counter[0] * 0xD2511F53, 2**32), divmod(counter[2] * 0xCD9E8D57, 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def test_random_numbers_are_philox(mode):
    # The known answer that Random123 publishes for an all-zero counter and key.
    assert philox([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]

    def body(seed):
        shape, key, counter = [3, 7], [seed[0]], [99, 5]
        dtypes = (DT_FP32, pypto.DT_BF16)
        return *(pypto.uniform(shape, key, counter, [1], d) for d in dtypes), pypto.normal(shape, key, counter, [3])

    uniform, narrow, normal = run(body, torch.tensor([2**32 * 6 + 1234]))
    words = torch.tensor([philox([block, 0, 5, 0], [1234, 6]) for block in range(6)]).flatten()
    fractions = (words & 0x7FFFFF) / 2**23
    radius, angle = (-2 * fractions[::2].double().log()).sqrt(), 2 * math.pi * fractions[1::2].double()
    assert_same(uniform.flatten(), fractions[:21])
    assert_same(narrow.flatten(), ((words & 0x7F) / 2**7)[:21].bfloat16())
    assert_close(normal.flatten(), torch.stack([radius * angle.sin(), radius * angle.cos()], 1).flatten()[:21])


def test_four_bit_weights_by_a_batch(mode):
    @pypto.jit
    def project(x, codes: pypto.Tensor([...], pypto.DT_INT4), scale):
        groups = pypto.reshape(pypto.cast(codes, DT_FP32), [*scale.shape, -1]) * scale[:, :, None]
        return pypto.matmul(x, pypto.cast(pypto.reshape(groups, codes.shape), x.dtype), DT_FP32, b_trans=True)

    pairs, scale = torch.randint(256, (131, 256), dtype=torch.uint8), 2.0 ** torch.randint(-2, 3, (131, 16))
    codes = (torch.stack([pairs & 15, pairs >> 4], -1).flatten(1).int() + 8) % 16 - 8
    x = torch.randint(-4, 5, (2, 2, 512)).bfloat16()
    assert_same(project(x, pairs, scale), x.float() @ (codes * scale.repeat_interleave(32, 1)).T)
