"""What PyTorch's OpInfos do not sample: errors that depend on data, rounding, and sizes that change between calls."""

import math

import pytest
import torch
import torch.nn.functional as F

import tilewright

pytestmark = pytest.mark.usefixtures("interpreted")


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="tilewright", fullgraph=True, **options)


def assert_lowered_like_eager(function, *inputs, **tolerances):
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs), equal_nan=True, **tolerances)
    report = tilewright.explain(function, *inputs)
    assert report.kernels
    assert not report.fallbacks, report


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, i: x[i], -3, -4),
        (lambda x, i: x.index_put((i,), x[0]), -3, 3),
        (lambda x, i: F.embedding(i, x), 2, -1),
        (lambda x, i: x.gather(0, i[None]), 2, -1),
        (lambda x, i: x.scatter(0, i[None], 1.0), 2, 3),
        (lambda x, i: x.index_add(0, i, x[:1]), 2, 3),
    ],
)
def test_an_index_is_in_range_where_pytorch_says_so(function, good, bad):
    x, ours = torch.randn(3, 4), compiled(function)
    torch.testing.assert_close(ours(x, torch.tensor([good])), function(x, torch.tensor([good])))
    with pytest.raises((IndexError, RuntimeError)):
        function(x, torch.tensor([bad]))
    with pytest.raises(IndexError, match=f"test_lowerings.py.*index {bad} is out of range"):
        ours(x, torch.tensor([bad]))


def test_other_errors_in_data_raise():
    with pytest.raises(ZeroDivisionError):
        compiled(lambda a, b: a.div(b, rounding_mode="trunc"))(torch.tensor([1, 2]), torch.tensor([1, 0]))
    with pytest.raises(RuntimeError, match="fewer elements"):
        compiled(torch.masked_scatter)(torch.zeros(3), torch.ones(3, dtype=torch.bool), torch.ones(2))
    with pytest.raises(RuntimeError, match="sum of the repeats"):
        compiled(lambda counts: torch.repeat_interleave(counts, output_size=4))(torch.tensor([1, 2]))


def test_a_number_is_converted_as_in_eager():
    def function(small, flags):
        return small == -1, small < 300, small - 200, small.masked_fill(flags, -1), flags + 2**40, flags * 0.5

    assert_lowered_like_eager(
        function, torch.tensor([0, 44, 255], dtype=torch.uint8), torch.tensor([True, False, True])
    )


def test_a_number_that_overflows_raises():
    with pytest.raises(RuntimeError, match="without overflow"):
        compiled(lambda x: x.masked_fill(x > 0, -1e9))(torch.ones(2, dtype=torch.float16))


def test_steps_and_comparisons_see_the_rounded_bf16():
    def function(x):
        y = x * 1.01
        return y == x, y.floor(), y.long(), y.argmax(), y.sort(stable=True).indices

    assert_lowered_like_eager(function, torch.randn(2000).bfloat16() * 30, rtol=0, atol=0)


def test_addmm_rounds_once():
    bias, a, b = (torch.randint(-40, 40, shape).bfloat16() for shape in ([9], [7, 33], [33, 9]))
    exact = torch.addmm(bias.float(), a.float(), b.float())
    assert torch.equal(compiled(torch.addmm)(bias, a, b), exact.bfloat16())


def test_a_beta_of_zero_ignores_nan():
    inputs = torch.full([2, 2], math.nan), torch.randn(2, 3), torch.randn(3, 2)
    assert_lowered_like_eager(lambda c, a, b: torch.addmm(c, a, b, beta=0, alpha=2), *inputs)


def test_special_functions_keep_their_digits():
    def function(x, unit):
        return x.lgamma(), x.digamma(), unit.erfinv(), x.nextafter(x.flip(0))

    x = torch.tensor([0.0, -0.0, 1, 2, 1.001, 1e-30, -1e-30, -1, -2.5, -7.001, 9.99, 1e30, math.inf, math.nan]).double()
    unit = torch.tensor([0.0, 1e-200, 1e-4, 0.002, -0.3, 0.5, 0.9, 1 - 1e-15, 1, -1, 1.5], dtype=torch.float64)
    assert_lowered_like_eager(function, x, unit, rtol=1e-10, atol=0)


def test_integers_take_the_default_float_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        assert_lowered_like_eager(lambda i: (i / 3, i.exp(), i * 0.1), torch.arange(1, 5), rtol=1e-14, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_slices_are_clamped_at_each_size():
    def function(x):
        y = x * 2
        shifted = torch.slice_scatter(y, y[:, :-2], 1, 2) + F.pad(y, (-1, 1))
        return y[:, -3:] + 1, y[1:, :100:2] + 1, y[:, x.shape[0] - 6] + 1, shifted, y.diagonal(1) + 1, y.repeat(2, 2)

    ours = compiled(function, dynamic=True)
    for shape in ((4, 7), (3, 8), (5, 120), (9, 5)):
        x = torch.randn(shape)
        torch.testing.assert_close(ours(x), function(x))


def test_as_strided_reads_the_storage_that_eager_reads():
    def function(x):
        y = x.t() * 2
        return (
            y.as_strided([2, 3, 2], [1, 0, 5], 3) + 1,
            y[1:].as_strided([4], [1], 0) + 1,
            x.as_strided([3], [2], 1) + 1,
        )

    ours, storage = compiled(function), torch.randn(30)
    for start in (0, 7):
        x = storage[start : start + 12].view(3, 4)
        torch.testing.assert_close(ours(x), function(x))
