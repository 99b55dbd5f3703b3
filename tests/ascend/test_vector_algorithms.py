"""What the vector unit has no single instruction for: sorts, scans, trigonometry, 8-bit floats and INT64."""

import math

import pytest
import torch
from breaches import notes_of

import pypto
from helpers import assert_close, interpreting

Matrix = pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC])
LARGEST = torch.finfo(torch.float32).max


def on_vector_unit(chip, function, *arguments):
    compiled = pypto.frontend.jit(function).compile(*arguments, target=chip)
    assert "scalar unit" not in notes_of(compiled)
    assert compiled.estimate().limiting_pipe != "AIV.S"
    return compiled


def with_ties(*shape, specials=(math.nan, math.inf, -math.inf, 0.0, -0.0)):
    x = (torch.randn(shape) * 20).round()
    for special in specials:
        x[torch.rand(shape) < 0.02] = special
    return x


def order_of(x, dim=-1, descending=True):
    return x.sort(dim=dim, descending=descending, stable=True).indices.int()


@pytest.mark.parametrize("descending", [True, False])
def test_one_top_k_takes_rows_of_any_length(chip, descending):
    def best(x: Matrix):
        return pypto.topk(x, 40, largest=descending)[1]

    compiled = on_vector_unit(chip, best, with_ties(50, 300))
    for shape in [(9, 40), (5, 512), (2, 513), (2, 4096), (3, 5001)]:
        x = with_ties(*shape)
        assert torch.equal(compiled.simulate(x), order_of(x, descending=descending)[:, :40])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32, torch.int64])
def test_a_long_row_is_sorted_in_passes(dtype):
    x = (with_ties(2, 4500) if dtype.is_floating_point else with_ties(2, 4500, specials=())).to(dtype)
    compiled = on_vector_unit("ascend910b", lambda x: pypto.argsort(x, -1, descending=False), x)
    assert torch.equal(compiled.simulate(x), order_of(x, descending=False))


@pytest.mark.parametrize("shape", [(70, 5), (2100, 2)])
def test_a_sort_along_the_first_dim(shape):
    x = with_ties(*shape)
    compiled = pypto.frontend.jit(lambda x: pypto.argsort(x, 0, descending=True)).compile(x, target="ascend910b")
    assert torch.equal(compiled.simulate(x), order_of(x, 0))


@pytest.mark.parametrize("length", [100, 2100])
def test_elements_that_share_a_key_are_still_ordered(length):
    kernel = pypto.frontend.jit(lambda x: pypto.topk(x, 30)[1])
    floats = with_ties(3, length, specials=(LARGEST, math.nan, math.inf, math.nextafter(LARGEST, 0) * (1 - 2**-24)))
    for x in (floats, torch.randint(2**30, 2**30 + 50, (3, length), dtype=torch.int32)):
        assert torch.equal(kernel.compile(x, target="ascend910b").simulate(x), order_of(x)[:, :30])


@pytest.mark.parametrize("example", [(64, 100), (16, 1000), (2, 20_000)])
def test_one_scan_takes_rows_of_any_length(chip, example):
    def sums(x: Matrix):
        return pypto.cumsum(x, 1)

    compiled = on_vector_unit(chip, sums, torch.empty(example))
    for shape in [(3, 1), (5, 17), (19, 256), (3, 1025), (2, 9001)]:
        x = torch.randint(-9, 10, shape).float()
        assert torch.equal(compiled.simulate(x), x.cumsum(1))


@pytest.mark.parametrize(("shape", "dim"), [((300, 70), 0), ((3, 37, 50), 1), ((70, 50), 1), ((7, 2000), 1)])
def test_scans_along_any_dim(shape, dim):
    x = 1 + torch.randn(shape) / 100
    compiled = on_vector_unit("ascend910b", lambda x: (pypto.cumsum(x, dim), pypto.cumprod(x, dim)), x)
    sums, products = compiled.simulate(x)
    assert_close(sums, x.double().cumsum(dim))
    assert_close(products, x.double().cumprod(dim))


def test_a_scan_of_integers_wraps():
    x = torch.randint(-(2**31), 2**31, (5, 700), dtype=torch.int32)
    compiled = on_vector_unit("ascend910b", lambda x: pypto.cast(pypto.cumsum(x, 1), pypto.DT_INT32), x)
    assert torch.equal(compiled.simulate(x), x.cumsum(1).int())


def test_a_product_survives_segments_that_leave_the_range():
    x = torch.ones(3, 512)
    x[0, 3], x[0, 100:] = 0, 1e10
    x[1, 0], x[1, 64:66] = 1e-30, 1e25
    x[2, 0], x[2, 64:66] = 1e30, 1e-25
    products = pypto.frontend.jit(lambda x: pypto.cumprod(x, 1)).compile(x, target="ascend910b").simulate(x)
    torch.testing.assert_close(products[1:].double(), x[1:].double().cumprod(1), rtol=1e-6, atol=0)
    assert products[0].tolist() == [1] * 3 + [0] * 509


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_trigonometry_is_within_4_ulp(chip, name):
    quarter_turns = (torch.randint(1_400_000, (4000,)).double() * (math.pi / 2)).float()
    spread = 2 ** (torch.rand(4000) * 30 - 9)
    x = torch.cat([quarter_turns, spread, -spread, torch.tensor([0, -0.0, 1e-40, 1e30, -LARGEST, math.inf, math.nan])])
    result = on_vector_unit(chip, lambda x: getattr(pypto, name)(x), x).simulate(x)
    exact = getattr(x.double(), name)()
    assert torch.equal(result.isnan(), exact.isnan())
    ulp = 2.0 ** (exact.frexp().exponent - 24).clamp(min=-149).double()
    assert ((result - exact).abs() / ulp)[:-2].max() <= 4
    assert torch.equal(result.signbit()[:-2], exact.signbit()[:-2])


@pytest.mark.parametrize("format_name", ["DT_FP8E4M3", "DT_FP8E5M2", "DT_HF8"])
def test_8_bit_floats_are_converted_where_the_chip_has_none(format_name):
    """Every FP32 with up to five digits of fraction, and its neighbours, covers each format's values and ties."""
    dtype = getattr(pypto, format_name)

    def convert(x, codes):
        rounded = [pypto.cast(x, dtype, satmode=mode) for mode in (pypto.SaturationMode.OFF, pypto.SaturationMode.ON)]
        decoded = pypto.cast(pypto.view(codes, dtype=dtype), pypto.DT_FP32)
        return *rounded, decoded

    x = ((torch.arange(2**14)[:, None] << 18) + torch.arange(-1, 2)).int().view(torch.float).flatten()
    codes = torch.arange(256, dtype=torch.uint8)
    with interpreting():
        *encoded, decoded = pypto.frontend.jit(convert)(x, codes)
    *ours, ours_decoded = on_vector_unit("ascend910b", convert, x, codes).simulate(x, codes)
    torch.testing.assert_close(ours_decoded, decoded, rtol=0, atol=0, equal_nan=True)
    for pair in zip(ours, encoded, strict=True):
        actual, expected = (each.view(torch.uint8) for each in pair)
        assert torch.equal(decoded[actual.long()].isnan(), decoded[expected.long()].isnan())
        assert ((actual == expected) | decoded[expected.long()].isnan()).all()


@pytest.mark.parametrize("kind", ["comparisons", "arithmetic"])
def test_64_bit_integers_are_computed_in_words(chip, kind):
    def compute(a, b, library=pypto):
        if kind == "comparisons":
            return a < b, a <= b, a == b, a != b, a >= 2**32 + 5
        return a + b, 7 - a - b, a * b, library.maximum(a, b), library.where(a < b, -a, b & a)

    edges = torch.tensor([0, 2**31, -(2**31), 2**32, -(2**32), 2**32 + 5, 2**63 - 2, 1 - 2**63, 0x1234FEDCBA987654])
    a = (edges[:, None] + torch.arange(-1, 2)).flatten()
    a, b = a[:, None].expand(27, 27).contiguous(), a[None].expand(27, 27).contiguous()
    results = on_vector_unit(chip, lambda a, b: compute(a, b), a, b).simulate(a, b)
    for ours, expected in zip(results, compute(a, b, torch), strict=True):
        assert torch.equal(ours, expected)


@pytest.mark.parametrize(("shape", "dim"), [((3, 900), 1), ((9001,), 0), ((300, 70), 0)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_sums_of_integers_have_64_bits(shape, dim, dtype):
    x = torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, shape, dtype=dtype)
    running, totals = on_vector_unit("ascend910b", lambda x: (pypto.cumsum(x, dim), pypto.sum(x, dim)), x).simulate(x)
    assert torch.equal(running, x.cumsum(dim)) and torch.equal(totals, x.sum(dim))


def test_scattered_elements_keep_their_order():
    @pypto.frontend.jit
    def put(out, places, values):
        out[places] = values

    out, values = torch.zeros(1000), torch.arange(300.0)
    rising, colliding = torch.arange(300, dtype=torch.int32) * 3, torch.arange(300, dtype=torch.int32) % 7
    compiled = put.compile(out, rising, values, target="ascend910b")
    compiled.simulate(out, rising, values)
    assert torch.equal(out[:900:3], values)
    compiled.simulate(out, colliding, values)
    assert out[:7].tolist() == [294, 295, 296, 297, 298, 299, 293]
