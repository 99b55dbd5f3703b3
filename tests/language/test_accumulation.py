"""Sums are formed wide enough for their results, and quantising hides no NaN."""

import math
import re

import pytest
import torch

import pypto
import tilewright
from helpers import assert_close, assert_same, raises_at

jit = pypto.jit
Rows = pypto.Tensor([pypto.DYNAMIC, ...])


def extremes(dtype, *shape):
    if dtype is torch.bool:
        return torch.rand(shape) < 0.9
    return torch.iinfo(dtype).max - torch.randint(0, 9, shape, dtype=dtype)


def test_integer_sums_and_products_are_pytorchs(mode):
    def totals(flags: Rows, u8: Rows, i8: Rows, i16: Rows, i32: Rows):
        sums = flags.sum(-1), u8.sum(), i8.sum(0), i16.sum(-1), i32.sum(-1)
        return *sums, flags.prod(0), u8[:, :3].prod(-1), i32[:, :2].prod(-1), u8.cumsum(1), i16[:, :4].cumprod(1)

    given = [extremes(dtype, 5, 301) for dtype in (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32)]
    for actual, expected in zip(jit(totals)(*given), totals(*given), strict=True):
        assert_same(actual, expected)


def test_a_static_sum_of_16_bit_integers_may_pass_32_bits(mode):
    x = torch.full([2**15 + 1], 2**16 - 1, dtype=torch.uint16)
    results = jit(lambda x: (x.sum(), x[1:].sum()))(x)
    assert [each.item() for each in results] == [(2**15 + 1) * (2**16 - 1), 2**15 * (2**16 - 1)]


def into_narrow_outputs(x: Rows, rows: Rows, low, carried):
    rows[:] = x.sum(-1) * 3 - 2**40 + x.prod(-1)
    low[:] = x.sum(0)
    total = pypto.zeros(x.shape[1], dtype=pypto.DT_INT32)
    for top in pypto.loop(0, x.shape[0], 2):
        total = total + x[top : top + 2].sum(0)
    carried[:] = total


def narrow_outputs():
    return torch.empty(5, dtype=torch.int32), torch.empty(37, dtype=torch.int8), torch.empty(37, dtype=torch.int32)


def test_a_narrow_output_gets_the_low_bits_of_a_sum(mode):
    x, outputs = extremes(torch.int32, 5, 37) | 1, narrow_outputs()
    jit(into_narrow_outputs)(x, *outputs)
    for actual, expected in zip(outputs, [x.sum(-1) * 3 + x.prod(-1), x.sum(0), x.sum(0)], strict=True):
        assert_same(actual, expected.to(actual.dtype))


def test_a_sum_whose_low_bits_alone_are_stored_stays_narrow():
    graphs = jit(into_narrow_outputs).compile(torch.ones(5, 37, dtype=torch.int32), *narrow_outputs()).graphs
    assert "reduce_into" in str(graphs["execute"])
    assert not re.search(r": i64\b", str(graphs["execute"]))


def test_whatever_depends_on_the_high_bits_of_a_sum_gets_them(mode):
    @jit
    def kernel(x, out):
        total = x.sum(-1)
        uses = [total, total >> 32, total // 7, total > 2**32, pypto.maximum(total, 5), abs(total) % 11]
        for row, use in enumerate([*uses, pypto.cast(total, pypto.DT_INT32, satmode=pypto.SaturationMode.ON)]):
            out[row] = use
        return pypto.cast(total, pypto.DT_BOOL), total * 1.0

    x, out = torch.tensor([[2**30] * 4 + [0], [2**31 - 1] * 5], dtype=torch.int32), torch.empty(7, 2, dtype=torch.int32)
    truth, real = kernel(x, out)
    total = x.sum(-1)
    uses = [total, total >> 32, total // 7, total > 2**32, total, total % 11, total.clamp(max=2**31 - 1)]
    assert_same(out, torch.stack(uses).int())
    assert_same(truth, total.bool())
    assert_same(real, total.float())


@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.bfloat16, pypto.DYNAMIC), (torch.half, 7), (torch.float8_e4m3fn, pypto.DYNAMIC)]
)
def test_sums_by_index_round_once(mode, dtype, size):
    @jit
    def kernel(base: pypto.Tensor([size, 3]), index, rows, factors, added, scattered, put, paired):
        spread = pypto.expand_clone(index[:, None], rows.shape)
        pypto.index_add_(added, 0, index, rows)
        pypto.scatter_(scattered, 0, spread, rows, reduce="add")
        pypto.index_put_(put, [index.reshape(2, -1)], rows.reshape(2, -1, 3), accumulate=True)
        pypto.index_put_(paired, [index[:, None], pypto.arange(3)], rows, accumulate=True)
        copies = pypto.index_add(base, 0, index, rows), pypto.scatter(base, 0, spread, rows, reduce="add")
        return *copies, pypto.scatter(base, 0, spread, factors, reduce="multiply")

    # Each term is too small to move a rounded total, and FP32 holds their sums exactly.
    unit = torch.finfo(dtype).eps / 4
    base, index = torch.randint(8, 16, (7, 3)).div(8).to(dtype), torch.randint(0, 3, (150,)) * 3
    rows, factors = torch.randint(0, 2, (150, 3)).mul(unit).to(dtype), torch.full((150, 3), 1 + unit / 4)
    targets = [base.clone() for _ in range(4)]
    *copies, product = kernel(base, index, rows, factors, *targets)
    for actual in (*targets, *copies):
        assert_same(actual, base.float().index_add(0, index, rows.float()).to(dtype))
    assert_close(product, base.double() * (1 + unit / 4) ** index.bincount(minlength=7)[:, None].double())


def test_sums_by_index_keep_to_the_valid_part_and_go_through_an_alias(mode):
    @jit
    def kernel(base: Rows, index: Rows, rows: Rows, count: pypto.SymbolicScalar, whole):
        part = pypto.view(base, [40, 2], [0, 0], valid_shape=[count, 2])
        pypto.index_add_(part, 0, index, pypto.view(rows, valid_shape=[count, 2]))
        pypto.index_add_(pypto.reshape(whole, [40, 2], inplace=True), 0, index, rows)
        return pypto.fillpad(part)

    base, index, rows = torch.full((40, 2), 256.0).bfloat16(), torch.tensor([1, 39, 1, 1, 30, 1]), torch.ones(6, 2)
    for count in (0, 3, 35):
        whole = base.flatten().clone()
        expected = base.float().index_add(0, index[:count], rows[:count]) * (torch.arange(40) < count)[:, None]
        assert_same(kernel(base, index, rows.bfloat16(), count, whole), expected.bfloat16())
        assert_same(whole.view(40, 2), base.float().index_add(0, index, rows).bfloat16())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.half])
def test_a_variance_that_fits_is_finite_and_keeps_its_dtype(mode, dtype):
    top, signs = torch.finfo(dtype).max, torch.tensor([1.0, -1.0]).repeat(501)
    spike = torch.zeros(1002).index_fill(0, torch.tensor(7), top**0.5 * 20)
    rows = [signs * top**0.5 / 2, signs * 0 + top, signs * 0 + top / 7, spike, signs * top, torch.randn(1002) + 1000]
    x = torch.stack([*rows, signs * torch.finfo(dtype).tiny ** 0.5 * 1.1]).to(dtype)
    by_row, of_one, biased = jit(lambda x: (x.var(-1), x[0].var(), x.T.var(0, correction=0.5, keepdim=True)))(x)
    wide = x.double()
    for actual, expected in [
        (by_row, wide.var(-1)),
        (of_one, wide[0].var()),
        (biased, wide.var(-1, correction=0.5)[None]),
    ]:
        torch.testing.assert_close(actual, expected.to(dtype), rtol=max(torch.finfo(dtype).eps, 1e-5), atol=0)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_quantising_shows_what_is_not_finite(mode, bad):
    @jit
    def shown(x):
        scale = 127 / pypto.amax(abs(x), -1)
        restored = pypto.dequantize(pypto.quantize(x, scale, pypto.DT_INT8, -1), 1 / scale, pypto.DT_FP32, -1)
        return restored, *(
            pypto.quantize(x, 2.0, each, -1).to(pypto.DT_FP32) for each in (pypto.DT_FP8E4M3, pypto.DT_HF8)
        )

    def to_int8(x):
        return pypto.quantize(x, 2.0, pypto.DT_INT8, -1)

    def to_fp4(x):
        return pypto.quantize(x, 2.0, pypto.DT_FP4E2M1, -1).to(pypto.DT_FP32)

    def product(x):
        return pypto.matmul(x, x.T, pypto.DT_INT8)

    def scaled_product(x):
        return pypto.matmul(
            x.to(pypto.DT_INT8), x.T.to(pypto.DT_INT8), pypto.DT_INT8, extend_params={"scale_tensor": x[1, 5:8]}
        )

    x = torch.randn(3, 34) * torch.tensor([[1], [1], [0]])
    x[1, 5] = bad
    for result in shown(x):
        assert result[1, 5].isnan() and result[::2].isfinite().all()
    for function in (to_int8, to_fp4, product, scaled_product):
        with raises_at(tilewright.CheckError, "pypto.", "NaN or an infinity"):
            jit(function)(x)
