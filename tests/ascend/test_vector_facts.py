"""What the real vector and scalar units demand: the emitted code meets it, and the simulator catches a breach."""

import re

import pytest
import torch
from ascend_kernels import softmax
from breaches import assert_refused, edited, notes_of

import pypto
import tilewright
from helpers import assert_close, interpreting, raises_at

OLDER = "ascend910b"


def compiled_for(chip, function, *arguments):
    return pypto.frontend.jit(function).compile(*arguments, target=chip)


def test_a_gather_by_pattern_fills_its_rows(chip):
    x = torch.randn(6, 50)
    compiled = compiled_for(chip, lambda x: x[:, 0:42:2] + 1.0, x)
    assert torch.equal(compiled.simulate(x), x[:, 0:42:2] + 1)
    narrower = r"\2.SetValidCol(21); \3.SetValidCol(42); \1(\2, \3);"
    assert_refused(compiled, [x], r"(TGATHER<.*>)\((\w+), (\w+)\);", narrower, "back to back")


def test_a_tile_has_at_most_255_rows():
    x = torch.randn(1000, 8)
    compiled = softmax.compile(x, target=OLDER)
    assert max(map(int, re.findall(r"Vec<float, (\d+),", compiled.source))) <= 255
    assert "part_of" not in compiled.source, "the steps still meet in UB"
    assert_close(compiled.simulate(x), x.double().softmax(-1))
    tall = r"Vec<float, 256, 8> tall(1, 8); TASSIGN(tall, 0); TADD(tall, tall, tall); \g<0>"
    assert_refused(compiled, [x], r"TEXP<.*", tall, "more than 255 rows")


def test_a_tile_shape_of_more_rows_is_changed_or_if_forced_refused():
    def tall(force):
        def kernel(x, scales):
            pypto.set_vec_tile_shapes(300, 8, force=force)
            return x * scales + x

        return kernel

    x, scales = torch.randn(700, 8), torch.randn(700, 1)
    compiled = compiled_for(OLDER, tall(False), x, scales)
    assert "at most 255 rows, and not 300" in notes_of(compiled)
    assert_close(compiled.simulate(x, scales), x.double() * scales + x)
    with raises_at(ValueError, "x * scales", match="at most 255 rows"):
        compiled_for(OLDER, tall(True), x, scales)


def test_a_selection_leaves_the_scalar_unit_out():
    x = torch.randn(9, 21)
    compiled = compiled_for(OLDER, lambda x: pypto.where(x.exp() > 1, x, 2.0), x)
    assert torch.equal(compiled.simulate(x), torch.where(x > 0, x, 2))
    with_scalar = r"Vec<float, 1, 16> tmp(1, 16); TASSIGN(tmp, 100000); TSELS(\1, tmp, 2.0F); pipe_barrier(PIPE_V);"
    select = r"TSEL\((\w+, \w+, \w+),.*"
    assert torch.equal(edited(compiled, select, with_scalar).simulate(x), torch.where(x > 0, x, 2))
    assert_refused(compiled, [x], select, with_scalar + r" TSELS(\1, tmp, 3.0F);", "TSELS on PIPE_S writes")


def test_shifts_are_by_a_scalar_count():
    x = torch.randint(-(2**31), 2**31, (64, 128), dtype=torch.int32)
    compiled = compiled_for(OLDER, lambda x: (x << 3) >> 5, x)
    assert torch.equal(compiled.simulate(x), (x << 3) >> 5)
    by_tiles = edited(compiled, r"(TSH[LR])S\((\w+), (\w+), \d+\)", r"\1(\2, \3, \3)")
    assert by_tiles.estimate(x).seconds > 10 * compiled.estimate(x).seconds


def test_reductions_that_end_on_the_scalar_unit_take_its_first_flag():
    x = torch.rand(16, 64) + 0.5
    compiled = compiled_for(OLDER, lambda x: x.prod(1), x)
    assert_close(compiled.simulate(x), x.double().prod(1))
    flagged = r"set_flag(PIPE_V, PIPE_S, EVENT_ID0); \g<0> wait_flag(PIPE_V, PIPE_S, EVENT_ID0);"
    assert_refused(compiled, [x], r"TROWPROD.*", flagged, "uses the flag .*EVENT_ID0")
    assert compiled.estimate(x).seconds > edited(compiled, "TROWPROD", "TROWSUM").estimate(x).seconds


@pytest.mark.parametrize("rows", [1, 3, 8])
def test_a_sum_of_rows_has_one_capacity_on_both_sides(rows):
    x = torch.randn(rows, 100)
    compiled = compiled_for(OLDER, lambda x: x.sum(1), x)
    assert_close(compiled.simulate(x), x.double().sum(1))
    if rows == 8:
        longer = r"Column<float, 16> longer(8); TASSIGN(longer, 100000); TROWSUM(longer"
        assert_refused(compiled, [x], r"TROWSUM\(\w+", longer, "one capacity in rows")


def test_only_static_tiles_get_the_fast_reduction():
    x = torch.randn(64, 128)
    compiled = compiled_for(OLDER, lambda x: x.amax(1), x)

    def seconds_with(source_tile):
        others = "Vec<float, 64, 128> tmp(64, 128); Column<float, 64> tops(64);"
        placed = "TASSIGN(source, 0); TASSIGN(tmp, 32768); TASSIGN(tops, 65536);"
        reductions = f"{{ {source_tile}; {others} {placed} for (int i = 0; i < 9; ++i) TROWMAX(tops, source, tmp); }}"
        return edited(compiled, r"TROWMAX.*", reductions).estimate(x).seconds

    assert seconds_with("Tile<TileType::Vec, float, 64, 128> source") < seconds_with(
        "Vec<float, 64, 128> source(64, 128)"
    )


def around_overflow(dtype):
    """Also the ties and the subnormals, where a second rounding would show."""
    info = torch.finfo(dtype)
    half_step = 2.0 ** (15 if dtype == torch.half else 127) * info.eps / 2
    points = [info.max, info.max + half_step, 1 + info.eps / 2, 2 - info.eps / 2, info.tiny * info.eps * 1.5, 1e30]
    near = (torch.tensor(points).view(torch.int32)[:, None] + torch.arange(-2, 3, dtype=torch.int32)).view(torch.float)
    x = torch.cat([near.flatten(), torch.tensor([0, torch.inf, torch.nan, 3.4e38])])
    return torch.stack([x, -x])


@pytest.mark.parametrize(("dtype", "name"), [(torch.half, pypto.DT_FP16), (torch.bfloat16, pypto.DT_BF16)])
def test_narrow_floats_overflow_though_conversions_saturate(dtype, name):
    modes = [pypto.CastMode.CAST_RINT, pypto.CastMode.CAST_ROUND, pypto.CastMode.CAST_FLOOR, pypto.CastMode.CAST_TRUNC]
    kernel = pypto.frontend.jit(lambda x: [pypto.cast(x, name, mode) for mode in modes])
    x = around_overflow(dtype)
    with interpreting():
        expected = kernel(x)
    compiled = kernel.compile(x, target=OLDER)
    for ours, theirs in zip(compiled.simulate(x), [x.to(dtype), *expected[1:]], strict=True):
        assert torch.equal(ours.isnan(), theirs.isnan())
        assert torch.equal(ours.view(torch.int16)[~ours.isnan()], theirs.view(torch.int16)[~ours.isnan()])
    only_converted = edited(compiled, r"TMAX\((\w+), (\w+), \w+\)", r"TMOV(\1, \2)")
    assert not only_converted.simulate(x)[0].isinf().any()


def test_a_value_that_cannot_overflow_is_only_converted():
    x = torch.empty(64, 128)
    compiled = compiled_for(OLDER, lambda x: pypto.cast(((x - x.amax(1, True)) * 0.3).exp(), pypto.DT_FP16), x)
    assert compiled.source.count("TCVT") == 1


def test_a_bounded_value_that_overflows_stays_infinite():
    def twice_narrowed(x):
        large = pypto.where(x > 0, 1.0, pypto.where(x == 0, torch.nan, x.tanh() * 1e6))
        return pypto.cast(pypto.cast(large, pypto.DT_FP16), pypto.DT_BF16)

    x = torch.tensor([1.0, -5.0])
    assert compiled_for(OLDER, twice_narrowed, x).simulate(x).tolist() == [1, -torch.inf]


def test_casts_to_integers_rely_on_no_guess(chip):
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, 2.0**31, -(2.0**40) - 2**20, 2.0**63, 300.7, -129.5])
    saturated = pypto.SaturationMode.ON
    wrapped, clamped = compiled_for(
        chip, lambda x: (pypto.cast(x, pypto.DT_INT32), pypto.cast(x, pypto.DT_INT8, satmode=saturated)), x
    ).simulate(x)
    assert wrapped.tolist() == [0, 0, 0, -(2**31), -(2**20), 0, 300, -129]
    assert clamped.tolist() == [0, 127, -128, 127, -128, 127, 127, -128]


def test_a_scalar_store_is_sent_on_and_waited_for():
    def checked(x):
        pypto.check(x[0] > 0, "x must start above zero")
        return x + 1

    x = torch.zeros(8, dtype=torch.int32)
    compiled = compiled_for(OLDER, checked, x)
    with pytest.raises(tilewright.CheckError):
        compiled.simulate(x)
    store = "sim::write(failure_flag(workspace, 0), i64{1});"
    assert_refused(compiled, [x], r"record_failure.*", store, "no dcci and dsb follow it")
    sent = store + " dcci(failure_flag(workspace, 0), SINGLE_CACHE_LINE);"
    assert_refused(compiled, [x], r"record_failure.*", sent, "no dsb follows")
