import pytest
import torch
from operator_checks import (
    assert_each_refused,
    assert_lengths_only_launch,
    assert_near,
    entry_of,
    relative_error,
    with_last,
)

from pypto_gym.ops import quant_matmul as ops
from pypto_gym.ops._plain import inputs, mx
from pypto_gym.ops.quant_matmul import (
    _grouped_matmul_finalize_routing,
    _quant_batch_matmul,
    _quant_grouped_matmul_inplace_add,
    _quant_matmul_reduce_sum,
    _transpose_quant_batch_matmul,
)
from pypto_gym.ops.quant_matmul._plain_operands import random_groups, random_mx

pytestmark = pytest.mark.model("experimental/matmul")


def example(name):
    return entry_of("quant_matmul", name).example()


def rows(elements, scale):
    """[..., K] in fp64, by PyTorch's casts and the rule for element `k`."""
    k = torch.arange(elements.shape[-1])
    factors = torch.exp2(scale.double() - 127) if scale.dtype == torch.uint8 else scale.double()
    return elements.double() * factors[..., k // 64, k // 32 % 2]


def columns(elements, scale):
    """[..., K, N]."""
    return rows(elements.mT, scale.transpose(-2, -3)).mT


def grouped(a, b, a_scale, b_scale, counts):
    return torch.einsum("mk,mkn->mn", rows(a, a_scale), columns(b, b_scale).repeat_interleave(counts, 0))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_a_grouped_matmul_in_both_layouts(dtype):
    (a, a_scale), (b, b_scale) = random_mx(103, 192, dtype=dtype), random_mx(4, 192, 150, axis=-2, dtype=dtype)
    counts = inputs.indices([3, 0, 70, 30])
    expected = grouped(a, b, a_scale, b_scale, counts)
    assert_near(ops.gmm_mxfp8(a, b, a_scale, b_scale, counts), expected, 1e-5)
    b, b_scale = b.mT.contiguous(), b_scale.transpose(1, 2).contiguous()
    assert_near(ops.gmm_mxfp8(a, b, a_scale, b_scale.view(torch.uint8), counts, True), expected, 1e-5)


def test_scales_at_the_ends_of_their_range_cancel():
    a, b, a_scale, b_scale, counts = example("gmm_mxfp8")
    a_scale.view(torch.uint8).fill_(127 + 110)
    b_scale.view(torch.uint8).fill_(127 - 115)
    assert_near(ops.gmm_mxfp8(a, b, a_scale, b_scale, counts), grouped(a, b, a_scale, b_scale, counts), 1e-5)


def test_quantised_floats_come_back():
    a, b = torch.randn(40, 192), torch.randn(1, 192, 150)
    (a8, a_scale), (b8, b_scale) = mx.quantise(a), mx.quantise(b, -2)
    assert relative_error(ops.gmm_mxfp8(a8, b8, a_scale, b_scale, inputs.indices([40])), a @ b[0]) < 0.05


def test_swiglu_is_quantised_to_the_nearest_code():
    arguments = example("grouped_matmul_swiglu_quant")
    gate, up = grouped(*arguments).chunk(2, 1)
    expected = gate * gate.sigmoid() * up
    codes, scale = ops.grouped_matmul_swiglu_quant(*arguments)
    assert_near(scale, expected.abs().amax(1) / 127, 1e-5)
    assert (codes - expected / scale[:, None]).abs().max() < 0.501


@pytest.mark.parametrize("one_scale", [False, True])
def test_routing_adds_to_rows_that_repeat(one_scale):
    a, b, a_scale, b_scale, counts, logit, index, out, shared, weight, offset = example(
        "grouped_matmul_finalize_routing"
    )
    b_scale = b_scale[0] if one_scale else b_scale
    products = grouped(a, b, a_scale, b_scale.expand(5, 3, 150, 2), counts)
    expected = out.double().index_add_(0, index, products * logit[:, None])
    expected[offset : offset + len(shared)] += weight * shared.double()
    routing = logit, index, out, shared, weight, offset
    assert ops.grouped_matmul_finalize_routing(a, b, a_scale, b_scale, counts, *routing) is out
    assert_near(out, expected, 1e-5)


def test_accumulating_skips_the_spare_row_of_scales():
    a, b, a_scale, b_scale, y = arguments = example("quant_grouped_matmul_inplace_add")
    expected = y.double()
    for group in range(3):
        run, scales = slice(128 * group, 128 * group + 128), slice(3 * group, 3 * group + 2)
        expected[group] += columns(a[run], a_scale[scales]).T @ columns(b[run], b_scale[scales])
    assert ops.quant_grouped_matmul_inplace_add(*arguments) is y
    assert_near(y, expected, 1e-5)


def test_a_matmul_for_each_head_in_both_layouts():
    x1, x2, x1_scale, x2_scale = arguments = example("transpose_quant_batch_matmul")
    expected = torch.einsum("mbk,bkn->mbn", rows(x1, x1_scale), columns(x2, x2_scale))
    assert_near(ops.transpose_quant_batch_matmul(*arguments), expected, 1e-5)
    transposed = x1, x2.mT.contiguous(), x1_scale, x2_scale.transpose(1, 2).contiguous(), True, torch.float16
    assert_near(ops.transpose_quant_batch_matmul(*transposed), expected, 1e-5)


def test_the_scale_keeps_ten_bits_and_the_result_saturates():
    x1, x2, _, _ = example("quant_batch_matmul")
    scale = 2.0**-9
    out = ops.quant_batch_matmul(x1, x2, None, torch.tensor([scale * (1 + 2**-10 - 2**-20)]))
    assert (out - (x1.double() @ x2.double().mT * scale).clamp(-128, 127)).abs().max() < 0.501
    assert out.min() == -128 and out.max() == 127


def test_int8_matmuls_are_exact():
    x1, x2, s1, s2 = example("quant_matmul_reduce_sum")
    x1[0, 0], x2[0, :, 0] = -128, -128
    expected = (x1.double() @ x2.double() * s1[..., None]).sum(0) * s2
    assert_near(ops.quant_matmul_reduce_sum(x1, x2, s1, s2), expected, 1e-6)


def groups_of(length):
    return random_groups([length // 3, 0, length - length // 3], 192, 150)


def routed(length):
    return *groups_of(length), *_grouped_matmul_finalize_routing.random_routing(length, length + 9, 150, 7)


@pytest.mark.parametrize(
    ("name", "arguments_of"),
    [
        ("gmm_mxfp8", groups_of),
        ("grouped_matmul_swiglu_quant", groups_of),
        ("grouped_matmul_finalize_routing", routed),
        ("quant_grouped_matmul_inplace_add", lambda n: _quant_grouped_matmul_inplace_add.example(1 + n % 3, 64 * n)),
        ("transpose_quant_batch_matmul", _transpose_quant_batch_matmul.example),
        ("quant_batch_matmul", lambda length: _quant_batch_matmul.example(1 + length % 3, length)),
        ("quant_matmul_reduce_sum", lambda length: _quant_matmul_reduce_sum.example(1 + length % 3, length)),
    ],
)
def test_any_length_only_launches(name, arguments_of):
    assert_lengths_only_launch(entry_of("quant_matmul", name), arguments_of)


def test_a_refused_call_leaves_the_sums_unchanged():
    arguments = example("grouped_matmul_finalize_routing")
    cases = [
        (4, with_last(arguments[4], 8), "must add up"),
        (4, inputs.indices([3, -1, 2, 29, 7]), "negative"),
        (6, with_last(arguments[6], 13), "row_index is out of range"),
        (6, with_last(arguments[6], -1), "row_index is out of range"),
        (10, 7, "must fit"),
        (2, arguments[2][:, :2], "'b_scale' must be"),
    ]
    assert_each_refused(ops.grouped_matmul_finalize_routing, arguments, cases)
    arguments = example("quant_grouped_matmul_inplace_add")
    assert_each_refused(ops.quant_grouped_matmul_inplace_add, arguments, [(4, arguments[4][:2], "K / 64 \\+ G")])
