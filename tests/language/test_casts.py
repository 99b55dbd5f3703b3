"""Conversions by value and by bits, and the formats of eight and four bits."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch
from op_cases import DTYPES, E8M0, both_ways, check, compare, run, sample

import pypto
from helpers import assert_same
from pypto import CastMode, SaturationMode

ROUNDERS = {
    CastMode.CAST_RINT: round,
    CastMode.CAST_ROUND: lambda x: int(math.copysign(math.floor(abs(Fraction(x)) + Fraction(1, 2)), x)),
    CastMode.CAST_FLOOR: math.floor,
    CastMode.CAST_CEIL: math.ceil,
    CastMode.CAST_TRUNC: math.trunc,
}
CODES = torch.arange(256).to(torch.uint8)


@both_ways(DTYPES, always_compiled=[torch.float32, torch.int64])
def test_every_pair_of_dtypes(dtype, mode):
    x = torch.tensor([1, 2, 4, 64, 1.25, 3.5, 7, 13, 27.75, 100, 5]).to(dtype)
    targets = [target for target in DTYPES if target != E8M0]
    check({t: (lambda x, t=t: pypto.cast(x, DTYPES[t]), lambda x, t=t: x.double().to(t)) for t in targets}, x)


def test_rounding_to_integers(mode):
    values = [0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.49999997, 2.7, -2.7, 8388609.0, 200.0, -129.5]
    x = torch.tensor(values)

    def body(x):
        results = {"default": pypto.cast(x, pypto.DT_INT32)}
        for how in ROUNDERS:
            results[how, "int32"] = pypto.cast(x, pypto.DT_INT32, how)
            results[how, "fp32"] = pypto.cast(x, pypto.DT_FP32, how)
            results[how, "wraps"] = pypto.cast(x, pypto.DT_INT8, how)
            results[how, "clamps"] = pypto.cast(x, pypto.DT_INT8, how, SaturationMode.ON)
        return results

    expected = {"default": x.int()}
    for how, rounder in ROUNDERS.items():
        exact = torch.tensor([rounder(value) for value in x.tolist()])
        expected |= {(how, "int32"): exact.int(), (how, "fp32"): exact.float(), (how, "wraps"): exact.to(torch.int8)}
        expected[how, "clamps"] = exact.clamp(-128, 127).to(torch.int8)
    compare(run(body, x), expected, tolerance=0)


def neighbour(value, grid, how):
    """Rounds to a sorted grid in which zero has an even position."""
    above = min(int(np.searchsorted(grid, value)), len(grid) - 1)
    below = above if grid[above] <= value else max(above - 1, 0)
    zero = int(np.searchsorted(grid, 0))
    even, odd = (below, above) if (below - zero) % 2 == 0 else (above, below)
    inner, outer = (below, above) if value > 0 else (above, below)
    gap = (value - grid[below]) - (grid[above] - value)
    nearest = below if gap < 0 else above
    picks = {"FLOOR": below, "CEIL": above, "TRUNC": inner, "ODD": odd}
    picks |= {"RINT": nearest if gap else even, "ROUND": nearest if gap else outer}
    return grid[picks.get(how.name.removeprefix("CAST_"), picks["RINT"])]


@pytest.mark.parametrize(
    ("dtype", "format"),
    [
        (pypto.DT_FP16, np.float16),
        (pypto.DT_BF16, ml_dtypes.bfloat16),
        (pypto.DT_FP8E4M3, ml_dtypes.float8_e4m3fn),
        (pypto.DT_FP8E5M2, ml_dtypes.float8_e5m2),
        (pypto.DT_FP4E2M1, ml_dtypes.float4_e2m1fn),
    ],
)
def test_rounding_to_narrow_floats(dtype, format, mode):
    bits = ml_dtypes.finfo(format).bits
    with np.errstate(invalid="ignore"):
        grid = np.arange(2**bits, dtype=f"u{(bits + 7) // 8}").view(format).astype("d")
    grid = np.unique(grid[np.isfinite(grid) & (abs(grid) < 1e30)])
    start = np.random.default_rng(0).integers(len(grid) - 1, size=60)
    values = np.concatenate([grid[start] + (grid[start + 1] - grid[start]) * part for part in (0, 0.25, 0.5, 0.75)])
    results = run(
        lambda x: {how: pypto.cast(x, dtype, how).to(pypto.DT_FP32) for how in CastMode}, torch.tensor(values).float()
    )
    expected = {how: torch.tensor([neighbour(value, grid, how) for value in values]).float() for how in CastMode}
    compare(results, expected, tolerance=0)


def test_saturation_and_modes_that_do_not_apply(mode):
    def body(x, n):
        narrow = pypto.cast(x, pypto.DT_BF16)
        return {
            "fp16": pypto.cast(x, pypto.DT_FP16, satmode=SaturationMode.ON),
            "e4m3": pypto.cast(x, pypto.DT_FP8E4M3, satmode=SaturationMode.ON),
            "int16": pypto.cast(n, pypto.DT_INT16, satmode=SaturationMode.ON),
            "uint8": pypto.cast(n, pypto.DT_UINT8, satmode=SaturationMode.ON),
            "widening": pypto.cast(narrow * 1, pypto.DT_FP32, CastMode.CAST_FLOOR),
            "narrow to itself": pypto.cast(narrow * 1, pypto.DT_BF16, CastMode.CAST_FLOOR),
        }

    x, n = torch.tensor([1e6, -1e6, 1.5, math.nan]), torch.tensor([70000, -70000, 5]).int()
    expected = {
        "fp16": x.clamp(-65504, 65504).half(),
        "e4m3": x.clamp(-448, 448).to(torch.float8_e4m3fn),
        "int16": n.clamp(-32768, 32767).short(),
        "uint8": n.clamp(0, 255).byte(),
        "widening": x.bfloat16().float(),
        "narrow to itself": x.bfloat16(),
    }
    compare(run(body, x, n), expected, tolerance=0)


@pytest.mark.parametrize("dtype", [pypto.DT_FP8E4M3, pypto.DT_FP8E5M2, pypto.DT_FP8E8M0, pypto.DT_HF8])
def test_the_bits_of_every_8_bit_code(dtype, mode):
    def body(stored, codes):
        return stored.to(pypto.DT_FP32), codes.view(dtype).to(pypto.DT_FP32), pypto.pack(stored)

    formats = {ours: theirs for theirs, ours in DTYPES.items()}
    stored = CODES.view(formats.get(dtype, torch.uint8))
    values, decoded, encoded = run(body, stored, CODES, dtypes=[dtype, pypto.DT_UINT8])
    assert_same(decoded, values)
    assert torch.equal(encoded[~values.isnan()], CODES[~values.isnan()])
    if dtype in formats:
        assert_same(values, stored.float())
        assert encoded.view(formats[dtype]).float()[values.isnan()].isnan().all()


def test_bytes_read_as_other_dtypes(mode):
    targets = [torch.int32, torch.uint8, torch.int16, torch.int64, torch.float64, torch.bfloat16]
    cases = {t: (lambda x, t=t: pypto.view(x, dtype=DTYPES[t]), lambda x, t=t: x.view(t)) for t in targets}
    cases["pack"] = (pypto.pack, lambda x: x.view(torch.uint8).flatten())
    cases["unpack"] = (lambda x: pypto.unpack(pypto.pack(x), pypto.DT_FP32), torch.flatten)
    cases["rounds first"] = (
        lambda x: (x.to(pypto.DT_FP16) * 1.1).view(pypto.DT_INT16),
        lambda x: (x.half().float() * 1.1).half().view(torch.int16),
    )
    check(cases, sample(torch.bfloat16, 3, 10).float(), dynamic=True, tolerance=0)


def nibbles(packed, format):
    codes = np.stack([packed.numpy() & 15, packed.numpy() >> 4], -1).reshape(*packed.shape[:-1], -1)
    return torch.from_numpy(codes.view(format).astype("f"))


FOUR_BITS = [(pypto.DT_INT4, ml_dtypes.int4), (pypto.DT_FP4_E2M1X2, ml_dtypes.float4_e2m1fn)]


@pytest.mark.parametrize(("dtype", "format"), FOUR_BITS)
def test_four_bit_arguments_and_results(dtype, format, mode):
    def body(x):
        assert x.dtype is dtype and x[1:].dtype is dtype
        return x.to(pypto.DT_FP32), x * 2.0, pypto.clone(x), x[2:4, 3:9], x.T, x.view(pypto.DT_UINT8)

    packed = CODES.reshape(16, 16)
    values = nibbles(packed, format)
    wide, doubled, copy, window, transposed, raw = run(body, packed, dtypes=[dtype])
    assert_same(wide, values)
    assert_same(doubled, values * 2)
    assert_same(copy.view(torch.uint8), packed)
    assert_same(raw, packed)
    assert_same(nibbles(window.view(torch.uint8), format), values[2:4, 3:9])
    assert_same(nibbles(transposed.view(torch.uint8), format), values.T)


@pytest.mark.parametrize(("dtype", "format"), FOUR_BITS)
def test_four_bit_stores_keep_their_neighbours(dtype, format, mode):
    def body(out, x, rows):
        out[0, 1:] = x[:4]
        out[1, 2:] = x[:3]
        out[2, ::3] = x[:4]
        out[3:, 5] = x[:2]
        out[rows] = 2
        out[4, 8:5:-1] = x[1:]
        out[4, 0] = 3
        out.reshape([-1, 3], inplace=True)[13:, 0:] = x.reshape(2, 2)
        out.scatter_(1, rows[None] + 6, -1)

    packed, x = CODES[100:136].reshape(6, 6).clone(), torch.tensor([1.0, -2, 3, -4])
    expected = nibbles(packed, format)
    expected[0, 1:5], expected[1, 2:5], expected[2, ::3], expected[3:5, 5], expected[5] = x, x[:3], x, x[:2], 2
    expected[4, 6:9], expected[4, 0], expected[0, 11] = x[1:].flip(0), 3, -1
    expected.view(-1, 3)[13:15, :2] = x.reshape(2, 2)
    run(body, packed, x, torch.tensor([5]), dtypes=[dtype, pypto.DT_FP32, pypto.DT_INT64])
    assert_same(nibbles(packed, format), expected)


def test_four_bit_overflow(mode):
    def body(x):
        saturated = pypto.cast(x, pypto.DT_INT4, CastMode.CAST_RINT, SaturationMode.ON)
        return [each.to(pypto.DT_FP32) for each in (x.to(pypto.DT_INT4), saturated, x.to(pypto.DT_FP4E2M1))]

    wrapped, saturated, fp4 = run(body, torch.tensor([7.9, 8, -9, 300, math.nan]))
    assert wrapped.tolist() == [7, -8, 7, -4, 0]
    assert saturated.tolist() == [7, 7, -8, 7, 0]
    assert fp4.tolist() == [6, 6, -6, 6, 0]


def test_bytes_of():
    assert [pypto.bytes_of(ours) for ours in DTYPES.values()] == [theirs.itemsize for theirs in DTYPES]
    assert str(pypto.data_type.DT_FP32) == "DataType.DT_FP32"
